"""Read the layers of a vector file, zip or folder, in any CRS, as longitude and latitude."""

import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from embercube.cube import limits
from embercube.cube.crs import BOX, Crs, parse_crs
from embercube.cube.errors import InputError, nearest
from embercube.cube.geometry import batches, repair
from embercube.cube.grid import reproject
from embercube.cube.io import arcgis, replies
from embercube.cube.io.integers import LONGEST_FLOAT, NULLABLE, whole_integers
from embercube.cube.io.packages import SUFFIXES, local_copy, readable_by_gdal, unpacked_size, vector_files
from embercube.cube.io.quiet import quietly
from embercube.cube.polygons import Polygons, parse_boxes, require_on_globe
from embercube.cube.text import known_encoding
from embercube.zarr_store.location import Location
from embercube.zarr_store.retries import RetryPolicy

UNREADABLE = (
    DataSourceError,
    DataLayerError,
    ValueError,
    pa.ArrowException,
    shapely.errors.ShapelyError,
    zipfile.BadZipFile,
)
GDAL_BYTES_PER_VERTEX = 180
COUNTED = (".gpkg", ".gdb", ".shp", ".fgb")
"""Formats that state their number of rows. To count those of another is to read it."""
Columns = Callable[[str], bool] | None
"""Says by its name whether a column is needed. None stands for all."""
_gdal_options = threading.Lock()


@contextmanager
def _gdal_option(name: str, value: int) -> Iterator[None]:
    """Set an option, which pyogrio can do only for the whole process, and put it back."""
    with _gdal_options:
        before = pyogrio.get_gdal_config_option(name)
        pyogrio.set_gdal_config_options({name: value})
        try:
            yield
        finally:
            pyogrio.set_gdal_config_options({name: before})


@dataclass(frozen=True)
class VectorLayer:
    """A layer that has not been read yet."""

    file: Path
    inner: str | None
    name: str
    label: str
    """What messages call it."""
    encoding: str | None = None
    """Of its text, where the file's own word does not hold."""

    def read(
        self, crs: Crs = None, rows: limits.Limit | None = None, columns: Columns = None
    ) -> gpd.GeoDataFrame:
        """Return the rows in EPSG:4326, with dates as the file spells them.

        `rows` limits their number; by default, as for polygons. A shapefile's other `columns` come blank,
        so that text which nobody needs cannot fail to decode.
        """
        rows = rows or limits.POLYGONS
        with _reading(self.label, self.file):
            rows.check(self._stated_rows(), self.label)
            frame = self._frame(rows.most + 1, columns)
            rows.check(len(frame), self.label)
            limits.VERTICES.check(shapely.get_num_coordinates(frame.geometry.to_numpy()).sum(), self.label)
        return to_lonlat(frame, crs, self.label)

    def _stated_rows(self) -> int:
        if (suffix := self.file.suffix.lower()).endswith("parquet"):
            return pq.read_metadata(self.file).num_rows
        return self._info["features"] if suffix in COUNTED else 0

    @cached_property
    def _info(self) -> dict[str, Any]:
        return pyogrio.read_info(self.file, layer=self.inner, encoding=self.encoding)

    def _frame(self, most: int, columns: Columns) -> gpd.GeoDataFrame:
        suffix = self.file.suffix.lower()
        if suffix.endswith("parquet"):
            frame = gpd.read_parquet(self.file, to_pandas_kwargs={"types_mapper": NULLABLE.get})
            return whole_integers(frame).reset_index(drop=True)
        if suffix in (".kml", ".kmz"):  # Folders are only a way to arrange placemarks.
            folders = range(len(pyogrio.list_layers(self.file))) if self.inner is None else [self.inner]
            frames = [self._ogr(folder) for folder in folders]
            frame = pd.concat([frame for frame in frames if len(frame)] or frames, ignore_index=True)
            if "icon" in frame:  # An image overlay comes as a polygon.
                frame = frame[frame["icon"].isna() | (frame.geom_type != "Polygon")]
            return frame
        if suffix == ".shp":
            fields = list(self._info["fields"])
            # GDAL would read a field of 19 digits or more as floats.
            frame = self._ogr(self.inner, ADJUST_TYPE="YES", columns=list(filter(columns, fields)))
            return frame.reindex(columns=[*(name for name in fields if name != "geometry"), "geometry"])
        return self._json(most) if suffix.endswith("json") else self._ogr(self.inner)

    def _json(self, most: int) -> gpd.GeoDataFrame:
        if (results := replies.saved_results(self.file, self.label)) is not None:
            return results
        # By default GDAL stops at 1.2 million vertices a feature, which a scar traced from pixels can have.
        megabytes = limits.FEATURE_VERTICES.most * GDAL_BYTES_PER_VERTEX >> 20
        with _gdal_option("OGR_GEOJSON_MAX_OBJ_SIZE", megabytes):
            # GDAL would read 18/07/23 as a day in 2018.
            frame = self._ogr(self.inner, DATE_AS_STRING="YES", max_features=most)
        replies.require_whole(self.file, len(frame), self.label)
        return frame

    def _ogr(self, layer: str | int | None, **options: Any) -> gpd.GeoDataFrame:
        options |= {"layer": layer, "encoding": self.encoding}
        frame = pyogrio.read_dataframe(
            self.file, force_2d=True, datetime_as_string=True, on_invalid="fix", **options
        )
        if not isinstance(frame, gpd.GeoDataFrame):
            raise ValueError("it has no geometry")
        # pyogrio makes floats of integers that have a blank among them, which rounds a long id.
        for name, values in frame.select_dtypes("float64").items():
            if not (values.hasnans and values.count() and (values.dropna() % 1 == 0).all()):
                continue
            if values.abs().max() < LONGEST_FLOAT:
                frame[name] = values.astype("Int64")
            else:
                _, exact = pyogrio.read_arrow(self.file, **options | {"columns": [name]}, read_geometry=False)
                frame[name] = exact[name].to_pandas(types_mapper=NULLABLE.get)
        return frame


@dataclass(frozen=True)
class ServedLayer(VectorLayer):
    """A layer of an ArcGIS service, which is fetched page by page."""

    address: str = field(default="", repr=False)

    def read(
        self, crs: Crs = None, rows: limits.Limit | None = None, columns: Columns = None
    ) -> gpd.GeoDataFrame:
        frame = arcgis.read_layer(*arcgis.parse_address(self.address), RetryPolicy.from_environment())
        return to_lonlat(frame.convert_dtypes(), crs, self.label)


def _undecodable(label: str, file: Path, error: UnicodeDecodeError) -> InputError:
    other = "write it in the shapefile's .cpg file" if file.suffix.lower() == ".shp" else "save it as UTF-8"
    return InputError(
        f"{label} holds text that is not {error.encoding.upper()}, such as {error.object[:40]!r}. Set "
        f'encoding to the one it is in, such as "cp1252" (western Europe) or "cp1253" (Greek), or {other}.'
    )


@contextmanager
def _reading(label: str, file: Path) -> Iterator[None]:
    try:
        with quietly():
            yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise _undecodable(label, file, error) from None
    except UNREADABLE as error:
        if "OGR_GEOJSON_MAX_OBJ_SIZE" in str(error):
            raise limits.FEATURE_VERTICES.refusal(f"A feature of {label}") from None
        cause = str(error).partition("\n")[0].partition("; It might help")[0]
        if "not recognized as being in a supported" in cause:
            cause = "it is damaged or in another format"
        if ".shx" in cause:
            cause = "a shapefile needs its .shx, .dbf and .prj files beside it"
        if "Missing geo metadata" in cause:
            cause = "it is a Parquet table without geometry"
        cause = replies.not_a_vector_file(file) or cause.rstrip(".")
        raise InputError(
            f"{label} cannot be read as a vector file: {cause}. "
            "Give GeoJSON, a shapefile, GeoPackage, GeoParquet, KML or KMZ, or a zip or folder of these."
        ) from None


def _off_globe(frame: gpd.GeoDataFrame) -> np.ndarray:
    return (np.abs(shapely.bounds(frame.geometry.to_numpy())) > [180.000001, 90, 180.000001, 90]).any(axis=1)


def to_lonlat(frame: gpd.GeoDataFrame, crs: Crs, label: str) -> gpd.GeoDataFrame:
    """Return the rows in EPSG:4326, with the CRS that they were in as `attrs["source_crs"]`.

    `crs` serves where the file states none, or none that can be true.
    """
    if "geometry" not in frame:
        frame = frame.rename_geometry("geometry")
    stated = frame.crs
    if stated is not None and (stated.is_engineering or stated.name.lower().startswith("undefined")):
        stated = None
    # GeoJSON is taken as degrees even when it holds metres.
    if crs is not None and (stated is None or (stated.is_geographic and _off_globe(frame).any())):
        stated = parse_crs(crs)
    if stated is None:
        raise InputError(
            f"{label} has no coordinate reference system (CRS). Set crs, such as EPSG:4326 for longitude "
            "and latitude, or put a shapefile's .prj file beside it."
        )
    shapes = frame.geometry.to_numpy()
    if not stated.equals(4326, ignore_axis_order=True):
        shapes = shapes.copy()
        for batch in batches(shapes):
            shapes[batch] = reproject(shapes[batch], stated, 4326)
    frame = frame.set_geometry(gpd.array.from_shapely(shapes, crs=4326), crs=4326)
    if (off := _off_globe(frame)).any():
        raise InputError(
            f"{label}, row {frame.index[off][0] + 1}: the coordinates are out of range for the CRS "
            f"{stated.name}. Set crs to the one they are in, and check that longitude comes before latitude."
        )
    frame.attrs["source_crs"] = stated.srs
    return frame


def _may_hold(file: Path, layer: str | None) -> bool:
    layered = file.suffix.lower() in (".gpkg", ".gdb", ".kml", ".kmz")
    return layer is None or layered or file.stem.lower() == layer.lower()


def _encodings(files: dict[Path, str], encoding: str | None) -> dict[Path, str | None]:
    """Return what to read each file as. Text is UTF-8 unless the file states otherwise.

    `encoding` overrules the files. Where only some state their own, it serves the others.
    """
    silent = set()
    for file in [file for file in files if file.suffix.lower() == ".shp"]:
        with _reading(files[file], file):
            if pyogrio.read_info(file)["encoding"] != "UTF-8":  # GDAL recodes whatever is stated.
                silent.add(file)
    return {file: (encoding or "utf-8") if file in silent else None if silent else encoding for file in files}


def _layers(file: Path, stem: str, label: str, wanted: str | None, encoding: str | None) -> list[VectorLayer]:
    suffix = file.suffix.lower()
    names = []
    if suffix in (".gpkg", ".gdb") or (wanted and suffix in (".kml", ".kmz")):
        with _reading(label, file):
            names = [name for name, kind in pyogrio.list_layers(file) if kind]
    if len(names) > 1:
        return [VectorLayer(file, name, name, f"{label}, layer {name}", encoding) for name in names]
    inner = names[0] if names else None
    return [VectorLayer(file, inner, inner if wanted and inner else stem, label, encoding)]


def _list_layers(
    top: Path, label: str, layer: str | None, encoding: str | None, scratch: Path
) -> list[VectorLayer]:
    if not top.exists():
        beside = [other.name for other in top.parent.iterdir()] if top.parent.is_dir() else []
        raise InputError(f"{label} does not exist. {nearest(top.name, beside) if beside else ''}".strip())
    if not (members := vector_files(top, label, scratch)):
        raise InputError(f"{label} holds no vector layer. These are read: {', '.join(SUFFIXES)}.")
    wanted = [member for member in members if _may_hold(member, layer)]
    with _reading(label, top):
        limits.VECTOR_BYTES.check(sum(map(unpacked_size, wanted)), label)
    files = {member: readable_by_gdal(member, scratch) for member in wanted}
    encodings = _encodings({file: members[member] for member, file in files.items()}, encoding)
    layers = [
        found
        for member, file in files.items()
        for found in _layers(file, member.stem, members[member], layer, encodings[file])
    ]
    chosen = [found for found in layers if layer is None or found.name.lower() == layer.lower()]
    if not chosen:
        names = [found.name for found in layers] + [member.stem for member in members if member not in files]
        raise InputError(f"{label} has no layer {layer!r}. {nearest(str(layer), names)}")
    return chosen


@contextmanager
def open_layers(
    path: str | Path | Location, layer: str | None = None, encoding: str | None = None
) -> Iterator[list[VectorLayer]]:
    """List the layers of a file, zip, folder, URL or ArcGIS layer, or only the one named."""
    location = Location.of(path, public=True)
    if arcgis.is_layer(location.address):
        yield [ServedLayer(Path(), None, "arcgis", str(location), address=location.address)]
        return
    with tempfile.TemporaryDirectory(prefix="embercube-") as scratch:
        top = Path(location.address) if location.is_local else local_copy(location, Path(scratch))
        yield _list_layers(top, str(location), layer, encoding and known_encoding(encoding), Path(scratch))


def several_layers(path: str | Path, layers: Sequence[VectorLayer], why: str = "") -> InputError:
    """Return the error for a file whose layers cannot be told apart."""
    names = ", ".join(layer.name for layer in layers[:30])
    return InputError(
        f"{Location.of(path)} holds several layers: {names}. Set layer to the one you mean. {why}".strip()
    )


def has_polygons(frame: gpd.GeoDataFrame) -> bool:
    """Say whether any row is a polygon."""
    return bool((shapely.get_dimensions(frame.geometry.to_numpy()) == 2).any())


def read_vector(
    path: str | Path,
    layer: str | None = None,
    crs: Crs = None,
    fits: Callable[[gpd.GeoDataFrame], bool] = has_polygons,
    rows: limits.Limit | None = None,
    *,
    encoding: str | None = None,
    columns: Columns = None,
) -> gpd.GeoDataFrame:
    """Return the only layer, or the only one that `fits`, in EPSG:4326."""
    with open_layers(path, layer, encoding) as layers:
        frames = {found: found.read(crs, rows, columns) for found in layers}
    fitting = [found for found in layers if fits(frames[found])] or layers
    if len(fitting) > 1:
        raise several_layers(path, fitting)
    return frames[fitting[0]]


def as_drawn(frame: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return a file's rows to the file's own CRS, in which their edges are straight."""
    return frame.to_crs(frame.attrs.pop("source_crs", frame.crs))


def polygon_file(
    path: str | Path,
    layer: str | None = None,
    crs: Crs = None,
    *,
    encoding: str | None = None,
    columns: Columns = None,
) -> gpd.GeoDataFrame:
    """Return the rows of a file that holds only polygons, in its own CRS."""
    frame = read_vector(path, layer, crs, encoding=encoding, columns=columns)
    if frame.empty:
        raise InputError(f"{Location.of(path)} has no rows. Give a file of polygons.")
    if (missing := shapely.is_missing(repair(frame.geometry.to_numpy()))).any():
        raise InputError(
            f"{Location.of(path)}, row {frame.index[missing][0] + 1}: the geometry is not a polygon. "
            "Give polygons only."
        )
    return as_drawn(frame).reset_index(drop=True)


def read_areas(
    area: Any, *, layer: str | None = None, crs: Crs = None, label: str = "area", columns: Columns = None
) -> gpd.GeoDataFrame:
    """Return valid polygons in EPSG:4326, with their columns.

    `area` is a file, a GeoDataFrame or GeoSeries, a shape, or west, south, east, north as text or numbers.
    `crs` serves where it states none; shapes and numbers are by default in degrees.
    """
    if isinstance(area, Path) or (isinstance(area, str) and not BOX.fullmatch(area)):
        area = polygon_file(area, layer, crs, columns=columns)
    elif isinstance(area, gpd.GeoSeries):
        area = gpd.GeoDataFrame(geometry=area)
    elif not isinstance(area, gpd.GeoDataFrame):
        given = [area] if isinstance(area, shapely.Geometry) else parse_boxes(area)
        area = gpd.GeoDataFrame(geometry=given, crs=parse_crs(crs))
    if area.crs is None and crs is None:
        raise InputError(f"{label}: give polygons that have a CRS.")
    shapes = Polygons.checked(area.geometry.to_numpy(), area.crs or parse_crs(crs), label).in_degrees()
    if area.empty or shapely.is_missing(shapes).any():
        raise InputError(f"{label}: give one or more polygons, each of which encloses some land.")
    require_on_globe(shapely.bounds(shapes), parse_crs(None), label, widest=180.000001)
    return area.set_geometry(gpd.array.from_shapely(shapes, crs=4326), crs=4326).reset_index(drop=True)


def read_outline(area: Any, *, crs: Crs = None) -> shapely.Geometry:
    """Return the union, in EPSG:4326, of what `read_areas` takes."""
    return read_areas(area, crs=crs, columns=lambda _: False).union_all()
