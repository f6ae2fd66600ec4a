"""Read the layers of a vector file, zip or folder, in any CRS, as longitude and latitude."""

import json
import mmap
import re
import tempfile
import threading
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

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
from embercube.cube.errors import InputError, SourceError, nearest
from embercube.cube.geometry import batches, repair
from embercube.cube.grid import reproject
from embercube.cube.polygons import lonlat_polygons, parse_boxes, require_on_globe
from embercube.zarr_store.location import Location
from embercube.zarr_store.retries import TooLarge

# In order of preference, where a package holds one layer in several formats.
SUFFIXES = (".gpkg", ".gdb", ".parquet", ".geoparquet", ".shp", ".fgb", ".geojson", ".json", ".kml", ".kmz")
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

    def read(self, crs: Crs = None, rows: limits.Limit | None = None) -> gpd.GeoDataFrame:
        """Return the rows in EPSG:4326, with dates as the file spells them.

        `rows` limits their number; by default, as for polygons.
        """
        rows = rows or limits.POLYGONS
        with _reading(self.label):
            rows.check(self._stated_rows(), self.label)
            frame = self._frame(rows.most + 1)
            rows.check(len(frame), self.label)
            limits.VERTICES.check(shapely.get_num_coordinates(frame.geometry.to_numpy()).sum(), self.label)
            is_json = self.file.suffix.lower().endswith("json")
            skipped = _skipped_feature(self.file, len(frame)) if is_json else 0
        if skipped:
            raise InputError(
                f'{self.label}, feature {skipped}: its "type" must be exactly "Feature". Correct it.'
            )
        return to_lonlat(frame, crs, self.label)

    def _stated_rows(self) -> int:
        if (suffix := self.file.suffix.lower()).endswith("parquet"):
            return pq.read_metadata(self.file).num_rows
        return pyogrio.read_info(self.file, layer=self.inner)["features"] if suffix in COUNTED else 0

    def _frame(self, most: int) -> gpd.GeoDataFrame:
        suffix = self.file.suffix.lower()
        if suffix.endswith("parquet"):
            return gpd.read_parquet(self.file).reset_index(drop=True)
        if suffix in (".kml", ".kmz"):  # Folders are only a way to arrange placemarks.
            folders = range(len(pyogrio.list_layers(self.file))) if self.inner is None else [self.inner]
            frames = [self._ogr(folder) for folder in folders]
            frame = pd.concat([frame for frame in frames if len(frame)] or frames, ignore_index=True)
            if "icon" in frame:  # An image overlay comes as a polygon.
                frame = frame[frame["icon"].isna() | (frame.geom_type != "Polygon")]
            return frame
        if not suffix.endswith("json"):
            return self._ogr(self.inner)
        # By default GDAL stops at 1.2 million vertices a feature, which a scar traced from pixels can have.
        megabytes = limits.FEATURE_VERTICES.most * GDAL_BYTES_PER_VERTEX >> 20
        with _gdal_option("OGR_GEOJSON_MAX_OBJ_SIZE", megabytes):
            # GDAL would read 18/07/23 as a day in 2018.
            return self._ogr(self.inner, DATE_AS_STRING="YES", max_features=most)

    def _ogr(self, layer: str | int | None, **options: Any) -> gpd.GeoDataFrame:
        frame = pyogrio.read_dataframe(
            self.file, layer=layer, force_2d=True, datetime_as_string=True, on_invalid="fix", **options
        )
        if not isinstance(frame, gpd.GeoDataFrame):
            raise ValueError("it has no geometry")
        return frame


def _skeleton(member: dict[str, Any]) -> dict[str, Any]:
    """Let go of each JSON object's coordinates and properties as soon as it is parsed."""
    return {key: member[key] for key in ("type", "features") if key in member}


def _skipped_feature(file: Path, rows: int) -> int:
    """Return the number, from 1, of the first GeoJSON feature that GDAL passed over in silence, or 0."""
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        keys = len(re.findall(rb'"geometry"\s*:', data))
    if keys <= rows:  # Parsing a large file a second time is slow, so it is done only on suspicion.
        return 0
    try:
        features = json.loads(file.read_bytes(), object_hook=_skeleton).get("features", [])
    except json.JSONDecodeError:  # GDAL also reads a feature a line.
        return 0
    kinds = [feature.get("type") if isinstance(feature, dict) else None for feature in features]
    return next((n for n, kind in enumerate(kinds, 1) if kind != "Feature"), 0) if len(kinds) > rows else 0


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except UNREADABLE as error:
        if "OGR_GEOJSON_MAX_OBJ_SIZE" in str(error):
            raise limits.FEATURE_VERTICES.refusal(f"A feature of {label}") from None
        cause = str(error).partition("\n")[0].partition("; It might help")[0]
        if "not recognized as being in a supported" in cause:
            cause = "it is empty, damaged or in another format"
        if ".shx" in cause:
            cause = "a shapefile needs its .shx, .dbf and .prj files beside it"
        raise InputError(
            f"{label} cannot be read as a vector file: {cause.rstrip('.')}. "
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


def _size(file: Path) -> int:
    """Return a file's bytes, unpacked, and with its table if it is a shapefile."""
    if file.is_dir():
        return sum(member.stat().st_size for member in file.iterdir())
    if file.suffix.lower() in (".zip", ".kmz") and zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            return sum(member.file_size for member in archive.infolist())
    if file.suffix.lower().endswith("parquet"):
        about = pq.read_metadata(file)
        return sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
    table = file.with_suffix({".shp": ".dbf", ".SHP": ".DBF"}.get(file.suffix, file.suffix))
    return sum(part.stat().st_size for part in {file, table} if part.exists())


def _unzip(file: Path, folder: Path, label: str) -> Path:
    try:
        limits.VECTOR_BYTES.check(_size(file), f"{label}, unzipped,")
        with zipfile.ZipFile(file) as archive:
            archive.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise InputError(f"{label} cannot be unzipped: {error}. Download or zip it again.") from None
    return folder


def download(location: Location) -> bytes:
    """Return a vector file's bytes, unless it is past the size limit."""
    try:
        return location.download(limits.VECTOR_BYTES.most)
    except TooLarge:
        raise limits.VECTOR_BYTES.refusal(location) from None
    except FileNotFoundError as error:
        raise InputError(f"{error}. Check the address.") from None
    except OSError as error:
        raise SourceError(str(error)) from None


def _local_copy(location: Location, folder: Path) -> Path:
    file = folder / (Path(urlsplit(location.address).path).name or "download")
    if file.suffix.lower() == ".shp":
        raise InputError(f"{location}: a shapefile is several files. Give the URL of a zip of them.")
    file.write_bytes(download(location))
    return file


def _members(folder: Path) -> list[Path]:
    found: dict[Path, Path] = {}
    files = [file for file in folder.rglob("*") if file.suffix.lower() in SUFFIXES]
    for file in sorted(files, key=lambda file: SUFFIXES.index(file.suffix.lower())):
        if not any(part.startswith((".", "__MACOSX")) for part in file.relative_to(folder).parts):
            found.setdefault(file.with_suffix(""), file)
    return sorted(found.values())


def _may_hold(file: Path, layer: str | None) -> bool:
    layered = file.suffix.lower() in (".gpkg", ".gdb", ".kml", ".kmz")
    return layer is None or layered or file.stem.lower() == layer.lower()


def _layers(file: Path, label: str, wanted: str | None) -> list[VectorLayer]:
    suffix = file.suffix.lower()
    names = []
    if suffix in (".gpkg", ".gdb") or (wanted and suffix in (".kml", ".kmz")):
        with _reading(label):
            names = [name for name, kind in pyogrio.list_layers(file) if kind]
    if len(names) > 1:
        return [VectorLayer(file, name, name, f"{label}, layer {name}") for name in names]
    inner = names[0] if names else None
    return [VectorLayer(file, inner, inner if wanted and inner else file.stem, label)]


@contextmanager
def open_layers(path: str | Path, layer: str | None = None) -> Iterator[list[VectorLayer]]:
    """List the layers of a file, zip, folder or URL, or only the one named."""
    location = Location.of(path, public=True)
    label = str(location)
    with tempfile.TemporaryDirectory(prefix="embercube-") as scratch:
        file = Path(location.address) if location.is_local else _local_copy(location, Path(scratch))
        if not file.exists():
            beside = [other.name for other in file.parent.iterdir()] if file.parent.is_dir() else []
            raise InputError(
                f"{label} does not exist. {nearest(file.name, beside) if beside else ''}".strip()
            )
        if file.suffix.lower() == ".zip" and file.is_file():
            file = _unzip(file, Path(scratch, "unzipped"), label)
        members = {file: label}
        if file.is_dir() and file.suffix.lower() != ".gdb":
            members = {member: f"{label}/{member.relative_to(file).as_posix()}" for member in _members(file)}
        with _reading(label):
            size = sum(_size(member) for member in members if _may_hold(member, layer))
        limits.VECTOR_BYTES.check(size, label)
        layers = [found for member, text in members.items() for found in _layers(member, text, layer)]
        if not layers:
            raise InputError(f"{label} holds no vector layer. These are read: {', '.join(SUFFIXES)}.")
        chosen = [found for found in layers if layer is None or found.name.lower() == layer.lower()]
        if not chosen:
            raise InputError(
                f"{label} has no layer {layer!r}. {nearest(str(layer), (x.name for x in layers))}"
            )
        yield chosen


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
) -> gpd.GeoDataFrame:
    """Return the only layer, or the only one that `fits`, in EPSG:4326."""
    with open_layers(path, layer) as layers:
        frames = {found: found.read(crs, rows) for found in layers}
    fitting = [found for found in layers if fits(frames[found])] or layers
    if len(fitting) > 1:
        raise several_layers(path, fitting)
    return frames[fitting[0]]


def as_drawn(frame: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return a file's rows to the file's own CRS, in which their edges are straight."""
    return frame.to_crs(frame.attrs.pop("source_crs", frame.crs))


def polygon_file(path: str | Path, layer: str | None = None, crs: Crs = None) -> gpd.GeoDataFrame:
    """Return the rows of a file that holds only polygons, in its own CRS."""
    frame = read_vector(path, layer, crs)
    if frame.empty:
        raise InputError(f"{Location.of(path)} has no rows. Give a file of polygons.")
    if (missing := shapely.is_missing(repair(frame.geometry.to_numpy()))).any():
        raise InputError(
            f"{Location.of(path)}, row {frame.index[missing][0] + 1}: the geometry is not a polygon. "
            "Give polygons only."
        )
    return as_drawn(frame).reset_index(drop=True)


def read_areas(
    area: Any, *, layer: str | None = None, crs: Crs = None, label: str = "area"
) -> gpd.GeoDataFrame:
    """Return valid polygons in EPSG:4326, with their columns.

    `area` is a file, a GeoDataFrame or GeoSeries, a shape, or west, south, east, north as text or numbers.
    `crs` serves where it states none; shapes and numbers are by default in degrees.
    """
    if isinstance(area, Path) or (isinstance(area, str) and not BOX.fullmatch(area)):
        area = polygon_file(area, layer, crs)
    elif isinstance(area, gpd.GeoSeries):
        area = gpd.GeoDataFrame(geometry=area)
    elif not isinstance(area, gpd.GeoDataFrame):
        given = [area] if isinstance(area, shapely.Geometry) else parse_boxes(area)
        area = gpd.GeoDataFrame(geometry=given, crs=parse_crs(crs))
    if area.crs is None and crs is None:
        raise InputError(f"{label}: give polygons that have a CRS.")
    shapes = lonlat_polygons(area.geometry.to_numpy(), area.crs or parse_crs(crs), label)
    if area.empty or shapely.is_missing(shapes).any():
        raise InputError(f"{label}: give one or more polygons, each of which encloses some land.")
    require_on_globe(shapely.bounds(shapes), parse_crs(None), label, widest=180.000001)
    return area.set_geometry(gpd.array.from_shapely(shapes, crs=4326), crs=4326).reset_index(drop=True)
