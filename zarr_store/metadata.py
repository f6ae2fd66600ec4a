"""The Zarr v3 documents of a cube, in the form that xarray and rioxarray read."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from embercube.zarr_store.layer import VALUES, Layer

SHARD = 1024
CHUNK = 64
MASK = "inside"
"""The layer of an area's cube that marks the pixels within its outline."""
LONG_NAMES = {
    "label": "burned (1), control (0) or left out (negative)",
    "label_water": "water mask",
    "block": "number of the spatial block",
    MASK: "inside the area",
}
_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}


@dataclass(frozen=True)
class Grid:
    """A north-up grid of square pixels, given by its north-west corner."""

    epsg: int | str
    """The EPSG code, or the WKT of a CRS that has none."""
    west: float
    north: float
    height: int
    width: int
    pixel: float = 10

    @property
    def code(self) -> int:
        """The EPSG code, or 0."""
        return self.epsg if isinstance(self.epsg, int) else 0

    @property
    def x(self) -> np.ndarray:
        return self.west + (np.arange(self.width) + 0.5) * self.pixel

    @property
    def y(self) -> np.ndarray:
        return self.north - (np.arange(self.height) + 0.5) * self.pixel


def array_name(layer_name: str, array: str) -> str:
    return layer_name if array == VALUES else f"{layer_name}_{array}"


def year_part(name: str, position: int) -> str:
    """Name the part of a yearly layer that lies at a position on the year axis."""
    return f"{name}/{position}"


def split_part(part: str) -> tuple[str, int | None]:
    """Return a part's layer and its position on the year axis. A static layer is its own only part."""
    name, _, position = part.partition("/")
    return name, int(position) if position else None


def shard_folder(part: str, array: str) -> str:
    """Return the folder that holds the shards of one of a part's arrays."""
    name, position = split_part(part)
    return f"{array_name(name, array)}/c" + ("" if position is None else f"/{position}")


def band_units(layer: Layer, array: str) -> tuple[str, ...]:
    """Return the units of each band of an array. Classes, counts and embeddings have none, written `1`."""
    if array != VALUES or not layer.bands:
        return ("1",)
    default = "unknown" if layer.encoding == "float" else "1"
    return tuple(units or default for units in layer.units or [""] * len(layer.bands))


def long_name(name: str, array: str) -> str:
    variable = array_name(name, array)
    return LONG_NAMES.get(variable, variable.replace("_", " "))


def to_json(document: Any) -> bytes:
    return json.dumps(document, allow_nan=False, separators=(",", ":")).encode()


def _array(
    dims: dict[str, int],
    dtype: str,
    fill: Any,
    chunk: list[int],
    codec: dict[str, Any],
    attrs: dict[str, Any],
) -> dict[str, Any]:
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(dims.values()),
        "dimension_names": list(dims),
        "data_type": dtype,
        "fill_value": fill,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "codecs": [codec],
        "attributes": attrs,
    }


def pixel_array(name: str, layer: Layer, array: str, grid: Grid, years: int = 0) -> dict[str, Any]:
    """Describe one of a layer's sharded arrays. With `years`, each year has shards of its own."""
    axis, one_year = ({"year": years}, [1]) if years else ({}, [])
    bands = {f"{name}_band": len(layer.bands)} if array == VALUES and layer.bands else {}
    dtype, fill = np.dtype(layer.dtypes[array]), layer.fill(array)
    blosc = {
        "typesize": dtype.itemsize,
        # Zstandard would take half of a build's time to save an eighth of the disk.
        "cname": "lz4",
        "clevel": 1,
        "shuffle": "shuffle" if dtype.itemsize > 1 else "noshuffle",
        "blocksize": 0,
    }
    sharding = {
        "chunk_shape": [*one_year, *bands.values(), CHUNK, CHUNK],
        "codecs": [_BYTES, {"name": "blosc", "configuration": blosc}],
        "index_codecs": [_BYTES, {"name": "crc32c"}],
        "index_location": "end",
    }
    attrs: dict[str, Any] = {"grid_mapping": "spatial_ref", "coordinates": "spatial_ref"}
    if array == VALUES:
        attrs["embercube_encoding"] = layer.encoding
    return _array(
        {**axis, **bands, "y": grid.height, "x": grid.width},
        dtype.name,
        "NaN" if np.isnan(fill) else fill,
        [*one_year, *bands.values(), SHARD, SHARD],
        {"name": "sharding_indexed", "configuration": sharding},
        attrs,
    )


def description(name: str, layer: Layer, array: str, grid: Grid) -> dict[str, Any]:
    """Return the attributes that format 2 adds to an array. GDAL takes the CRS from these."""
    attrs: dict[str, Any] = {"long_name": long_name(name, array)}
    if len(units := set(band_units(layer, array))) == 1:
        attrs["units"] = units.pop()
    return attrs | {"proj:wkt2" if isinstance(grid.epsg, str) else "proj:epsg": grid.epsg}


@lru_cache(maxsize=128)
def _wkt(crs: int | str) -> str:
    from pyproj import CRS

    return CRS.from_user_input(crs).to_wkt()


def coordinates(
    grid: Grid, layers: dict[str, Layer], years: Sequence[int] = ()
) -> dict[str, tuple[dict[str, Any], bytes]]:
    """Return the document and the one chunk of each coordinate array."""
    from numcodecs import VLenUTF8

    arrays = {}
    for axis, centres in (("x", grid.x), ("y", grid.y)):
        attrs = {"standard_name": f"projection_{axis}_coordinate", "units": "metre", "axis": axis.upper()}
        document = _array({axis: len(centres)}, "float64", "NaN", [len(centres)], _BYTES, attrs)
        arrays[axis] = document, centres.astype("<f8").tobytes()
    wkt = _wkt(grid.epsg)
    transform = f"{grid.west} {grid.pixel} 0 {grid.north} 0 {-grid.pixel}"
    attrs = {"crs_wkt": wkt, "spatial_ref": wkt, "GeoTransform": transform}
    arrays["spatial_ref"] = _array({}, "int32", 0, [], _BYTES, attrs), grid.code.to_bytes(4, "little")
    if years:
        document = _array(
            {"year": len(years)}, "int32", 0, [len(years)], _BYTES, {"long_name": "year of the data"}
        )
        arrays["year"] = document, np.array(years, "<i4").tobytes()
    for name, layer in layers.items():
        if count := len(layer.bands):
            codec = {"name": "vlen-utf8", "configuration": {}}
            document = _array({f"{name}_band": count}, "string", "", [count], codec, {})
            arrays[f"{name}_band"] = document, bytes(VLenUTF8().encode(np.array(layer.bands, object)))
    return arrays


def group(attrs: dict[str, Any], arrays: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Describe the cube as a whole, with its arrays' documents inline so that it opens in one request."""
    return {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": attrs,
        "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": arrays},
    }
