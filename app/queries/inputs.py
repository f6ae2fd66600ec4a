"""What a query is given: the cubes to read, and points or polygons in any form and CRS."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyproj
import shapely

from embercube.cube.crs import BOX, parse_crs
from embercube.cube.errors import InputError
from embercube.cube.grid import Window, transformer
from embercube.cube.polygons import BOX_FORM, Polygons, parse_boxes, parse_numbers, require_on_globe
from embercube.cube.query.cubes import Cubes, Entry
from embercube.runs.manifest import entries as fire_entries
from embercube.runs.output import MANIFEST, Output
from embercube.zarr_store.cube import Cube, is_cube
from embercube.zarr_store.layer import Layer
from embercube.zarr_store.lifecycle import finished


def open_target(out: Any) -> tuple[Output, dict[str, Any]] | Cube:
    """Return an output with its manifest, or a single cube. `out` may be the result of a run."""
    output = Output.of(getattr(out, "out", out))
    if (output / MANIFEST).exists():
        return output, output.manifest()
    if not is_cube(output.root):
        raise InputError(
            f"{output.root} is neither an embercube output nor a cube. Give the folder that a run wrote, "
            f"which holds {MANIFEST}, or one of its cubes/FIRE.zarr or areas/NAME.zarr."
        )
    return Cube.open(output.root)


def open_cubes(out: Any) -> Cubes:
    """Return the cubes of the fires that an output's last run finished, or else its areas', or one cube."""
    target = open_target(out)
    if isinstance(target, Cube):
        return Cubes.of(str(target.location), [target])
    output, manifest = target
    fires = [fire for fire in fire_entries(manifest) if fire["cube"]]
    stored = () if fires else (finished(output.area(slug)) for slug in sorted(manifest.get("areas", ())))
    if areas := [cube for cube in stored if cube]:
        return Cubes.of(str(output.root), areas)
    if not fires and manifest.get("study", {}).get("table_only"):
        raise InputError(
            f"{output.root} is a table-only output, which has no cubes. Read its pixels.parquet, or run "
            "`embercube build` without --table-only."
        )
    if not fires:
        raise InputError(f"{output.root} has no finished cube. Run `embercube build` first.")
    entries = [
        Entry(
            f["name"],
            int(f["date"][:4]) - 1,
            output.cube(f["slug"]),
            Window.around(f["epsg"], f["bounds"]),
            f["checked"],
        )
        for f in fires
    ]
    records = manifest["descriptors"]
    identities = {name: record.pop("identity") for name, record in records.items()}
    embeddings = [name for name, record in records.items() if record.pop("embedding")]
    layers = {name: Layer.from_json(record) for name, record in records.items()}
    return Cubes(str(output.root), entries, layers, identities, embeddings, manifest["study"]["simulated"])


@dataclass(frozen=True)
class Places:
    """Points or polygons, and the caller's columns for each."""

    own: pd.DataFrame
    shapes: np.ndarray
    """In `crs`. None where a row has no geometry."""
    crs: pyproj.CRS
    geometry_name: str | None = None
    """The column of `own` that holds the shapes, if one does."""

    @property
    def are_points(self) -> bool:
        return bool((shapely.get_dimensions(self.shapes) <= 0).all())

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """Return longitudes and latitudes, NaN for a row without a geometry."""
        counts = shapely.get_num_coordinates(self.shapes)
        if (wrong := np.flatnonzero(counts > 1)).size:
            raise InputError(
                f"Row {wrong[0] + 1} of the points is a {self.shapes[wrong[0]].geom_type}, not one point. "
                "Give areas as polygons."
            )
        x, y = np.full((2, len(counts)), np.nan)
        x[counts == 1], y[counts == 1] = shapely.get_coordinates(self.shapes).T
        require_on_globe(np.c_[x, y, x, y], self.crs, "The points")
        lonlat = np.array(transformer(self.crs.srs, 4326).transform(x, y))
        lon, lat = np.where(np.isfinite(lonlat), lonlat, np.nan)
        return lon, lat

    def polygons(self) -> Polygons:
        return Polygons.checked(self.shapes, self.crs, "The polygons")


def _from_numbers(given: Any, kind: str, crs: Any) -> Places:
    if kind != "polygons":
        point = "a point, longitude,latitude"
        counts, form = ((2,), point) if kind == "points" else ((2, 4), f"{point}, or {BOX_FORM}")
        rows = parse_numbers(given, counts, form)
        if rows.shape[1] == 2:
            own = pd.DataFrame({"point_x": rows[:, 0], "point_y": rows[:, 1]})
            return Places(own, shapely.points(rows), parse_crs(crs))
    boxes = parse_boxes(given)
    return Places(_numbered(len(boxes)), boxes, parse_crs(crs))


def _numbered(count: int) -> pd.DataFrame:
    return pd.DataFrame({"place": np.arange(count) + 1} if count > 1 else {}, index=range(count))


def _from_file(path: str | Path, kind: str, crs: Any, layer: str | None, encoding: str | None) -> Any:
    from embercube.cube.io.vectors import as_drawn, polygon_file, read_vector
    from embercube.tables import read as tables

    if kind == "polygons":
        return polygon_file(path, layer, crs, encoding=encoding)
    if kind == "points":
        return tables.read_points(path, crs=crs, layer=layer, encoding=encoding)
    if Path(path).suffix.lower() in (*tables.TEXT_SUFFIXES, *tables.WORKBOOKS):
        return as_drawn(tables.read_points(path, crs=crs, layer=layer, encoding=encoding))
    return as_drawn(read_vector(path, layer, crs, encoding=encoding))


def read_places(
    given: Any, kind: str = "either", crs: Any = None, layer: str | None = None, encoding: str | None = None
) -> Places:
    """Read `points`, `polygons` or `either` from a file, a table, geometries or plain numbers."""
    if isinstance(given, Path) or (isinstance(given, str) and not BOX.fullmatch(given)):
        given = _from_file(given, kind, crs, layer, encoding)
    if isinstance(given, shapely.Geometry):
        given = [given]
    if isinstance(given, pd.Series) and hasattr(given, "crs"):
        given = given.to_frame("geometry")
    if isinstance(given, pd.DataFrame):
        return _from_table(given, crs)
    if isinstance(given, list | tuple | np.ndarray) and any(
        isinstance(g, shapely.Geometry) for g in given[:1]
    ):
        return Places(_numbered(len(given)), np.array(given, object), parse_crs(crs))
    return _from_numbers(given, kind, crs)


def _from_table(table: Any, crs: Any) -> Places:
    own = pd.DataFrame(table)
    if name := getattr(table, "active_geometry_name", None):
        if table.crs is None and crs is None:
            raise InputError("The geometries have no CRS. Set one on them, or pass crs, such as EPSG:4326.")
        return Places(own, table.geometry.to_numpy(), table.crs or parse_crs(crs), name)
    from embercube.tables.read import coordinate_columns, numeric_column

    x, y = (numeric_column(own, column, "the table") for column in coordinate_columns(own, crs, "the table"))
    return Places(own, shapely.points(x, y), parse_crs(crs))
