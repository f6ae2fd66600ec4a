"""Layers on a grid as a lazy, decoded xarray Dataset."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
import rioxarray  # noqa: F401 (adds .rio)
import xarray as xr
from dask.base import tokenize

from embercube.zarr_store import metadata
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import VALUES, Arrays, Layer
from embercube.zarr_store.location import Location

Read = Callable[[str, Sequence[str], slice, slice], Arrays]
"""Returns some arrays of a layer, as they are stored, in some rows and columns of the grid."""


class _Decoded:
    """One variable, sliced as Dask slices an array. Only the pixels in a slice are read."""

    def __init__(self, read: Read, name: str, layer: Layer, array: str, grid: metadata.Grid) -> None:
        self.read, self.name, self.layer, self.array = read, name, layer, array
        bands = (len(layer.bands),) if array == VALUES and layer.bands else ()
        self.shape, self.ndim = (*bands, grid.height, grid.width), len(bands) + 2
        self.dtype = np.dtype("float32" if bands else layer.dtypes[array])

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        key = (*key, *[slice(None)] * (self.ndim - len(key)))
        box, picks = [], []
        for part, size in zip(key[-2:], self.shape[-2:], strict=True):
            wanted = np.arange(size)[part]
            start, stop = (int(wanted.min()), int(wanted.max()) + 1) if wanted.size else (0, 0)
            box.append(slice(start, stop))
            picks.append(slice(None, None, part.step) if isinstance(part, slice) else 0)
        needed = [VALUES, "scale"] if self.ndim == 3 and self.layer.encoding == "scaled" else [self.array]
        stored = self.read(self.name, needed, box[0], box[1])
        arrays = {array: values[..., *picks] for array, values in stored.items()}
        if self.ndim == 2:
            return arrays[self.array]
        return np.asarray(self.layer.decode(arrays | {VALUES: np.asarray(arrays[VALUES][key[0]])}))


def lazy_dataset(
    grid: metadata.Grid, layers: Mapping[str, Layer], read: Read, attrs: dict[str, Any], side: int, token: str
) -> xr.Dataset:
    """Return a variable for each array of the layers, in chunks of `side` pixels.

    `token` tells these values from all others, for Dask.
    """
    coords: dict[str, Any] = {}
    for name, (document, _) in metadata.coordinates(grid, {}).items():
        coords[name] = document["dimension_names"], getattr(grid, name, grid.epsg), document["attributes"]
    variables = {}
    for name, layer in layers.items():
        if layer.bands:
            coords[f"{name}_band"] = list(layer.bands)
        for array in layer.dtypes:
            variable, source = metadata.array_name(name, array), _Decoded(read, name, layer, array, grid)
            meta, chunks = np.empty((0,) * source.ndim, source.dtype), (*source.shape[:-2], side, side)
            lazy = dask.array.from_array(source, chunks, f"{variable}-{token}", fancy=False, meta=meta)
            flags: dict[str, Any] = {}
            if array == VALUES and layer.classes:
                meanings = " ".join(meaning.replace(" ", "_") for meaning in layer.classes.values())
                flags = {"flag_values": list(layer.classes), "flag_meanings": meanings}
            dims = (f"{name}_band", "y", "x")[-source.ndim :]
            variables[variable] = xr.Variable(dims, lazy, flags, {"grid_mapping": "spatial_ref"})
    return xr.Dataset(variables, coords, attrs)


def _read(cube: Cube, name: str, arrays: Sequence[str], rows: slice, columns: slice) -> Arrays:
    return {array: cube.array(name, array).read(rows, columns) for array in arrays}


def open_cube(path: str | Path | Location) -> xr.Dataset:
    """Open a finished cube, on disk or in an object store.

    Returns
    -------
    xarray.Dataset
        A float32 variable per descriptor with dimensions (`<name>_band`, y, x), NaN where missing; its
        quality arrays; `label` and `block`. Chunks are the cube's shards, and nothing is read yet.
    """
    cube = Cube.open(path)
    attrs = cube.root_attributes()
    del attrs["embercube"]
    token = tokenize(cube.location.address, cube.keys, cube.shards)
    return lazy_dataset(cube.grid, cube.layers, partial(_read, cube), attrs, metadata.SHARD, token)
