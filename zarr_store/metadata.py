"""The Zarr v3 documents of a cube, in the form that xarray and rioxarray read."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from embercube.zarr_store.layer import VALUES, Layer

SHARD = 1024
CHUNK = 64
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
    def x(self) -> np.ndarray:
        return self.west + (np.arange(self.width) + 0.5) * self.pixel

    @property
    def y(self) -> np.ndarray:
        return self.north - (np.arange(self.height) + 0.5) * self.pixel


def array_name(layer_name: str, array: str) -> str:
    return layer_name if array == VALUES else f"{layer_name}_{array}"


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


def pixel_array(name: str, layer: Layer, array: str, grid: Grid) -> dict[str, Any]:
    """Describe one of a layer's sharded arrays."""
    bands = {f"{name}_band": len(layer.bands)} if array == VALUES and layer.bands else {}
    dtype, fill = np.dtype(layer.dtypes[array]), layer.fill(array)
    blosc = {
        "typesize": dtype.itemsize,
        # Embedding codes are close to noise: entropy coding would take half a build's time for little disk.
        "cname": "lz4" if array == VALUES and layer.encoding in ("scaled", "signed-square") else "zstd",
        "clevel": 1,
        "shuffle": "shuffle" if dtype.itemsize > 1 else "noshuffle",
        "blocksize": 0,
    }
    sharding = {
        "chunk_shape": [*bands.values(), CHUNK, CHUNK],
        "codecs": [_BYTES, {"name": "blosc", "configuration": blosc}],
        "index_codecs": [_BYTES, {"name": "crc32c"}],
        "index_location": "end",
    }
    attrs: dict[str, Any] = {"grid_mapping": "spatial_ref", "coordinates": "spatial_ref"}
    if array == VALUES:
        attrs["embercube_encoding"] = layer.encoding
    return _array(
        {**bands, "y": grid.height, "x": grid.width},
        dtype.name,
        "NaN" if np.isnan(fill) else fill,
        [*bands.values(), SHARD, SHARD],
        {"name": "sharding_indexed", "configuration": sharding},
        attrs,
    )


def coordinates(grid: Grid, layers: dict[str, Layer]) -> dict[str, tuple[dict[str, Any], bytes]]:
    """Return the document and the one chunk of each coordinate array."""
    from numcodecs import VLenUTF8
    from pyproj import CRS

    arrays = {}
    for axis, centres in (("x", grid.x), ("y", grid.y)):
        attrs = {"standard_name": f"projection_{axis}_coordinate", "units": "metre", "axis": axis.upper()}
        document = _array({axis: len(centres)}, "float64", "NaN", [len(centres)], _BYTES, attrs)
        arrays[axis] = document, centres.astype("<f8").tobytes()
    wkt = CRS.from_user_input(grid.epsg).to_wkt()
    transform = f"{grid.west} {grid.pixel} 0 {grid.north} 0 {-grid.pixel}"
    attrs = {"crs_wkt": wkt, "spatial_ref": wkt, "GeoTransform": transform}
    code = grid.epsg if isinstance(grid.epsg, int) else 0
    arrays["spatial_ref"] = _array({}, "int32", 0, [], _BYTES, attrs), code.to_bytes(4, "little")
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
