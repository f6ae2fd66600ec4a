"""A cube as a lazy, decoded xarray Dataset."""

from pathlib import Path
from typing import Any

import dask.array
import numpy as np
import rioxarray  # noqa: F401 (adds .rio)
import xarray as xr
from dask.base import tokenize

from embercube.zarr_store import metadata
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import VALUES
from embercube.zarr_store.location import Location


class _Decoded:
    """One variable of a cube, sliced as Dask slices an array. Only the chunks in a slice are read."""

    def __init__(self, cube: Cube, name: str, array: str) -> None:
        self.cube, self.name, self.array = cube, name, array
        stored = cube.array(name, array)
        self.shape, self.ndim, self.chunks = stored.shape, len(stored.shape), stored.shard
        self.dtype = np.dtype("float32") if self.ndim == 3 else stored.dtype

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        key = (*key, *[slice(None)] * (self.ndim - len(key)))
        box, picks = [], []
        for part, size in zip(key[-2:], self.shape[-2:], strict=True):
            wanted = np.arange(size)[part]
            start, stop = (int(wanted.min()), int(wanted.max()) + 1) if wanted.size else (0, 0)
            box.append(slice(start, stop))
            picks.append(slice(None, None, part.step) if isinstance(part, slice) else 0)
        if self.ndim == 2:
            return self.cube.array(self.name, self.array).read(*box)[*picks]
        layer = self.cube.layers[self.name]
        needed = [VALUES, "scale"] if layer.encoding == "scaled" else [VALUES]
        arrays = {array: self.cube.array(self.name, array).read(*box)[..., *picks] for array in needed}
        return np.asarray(layer.decode(arrays | {VALUES: np.asarray(arrays[VALUES][key[0]])}))


def open_cube(path: str | Path | Location) -> xr.Dataset:
    """Open a finished cube, on disk or in an object store.

    Returns
    -------
    xarray.Dataset
        A float32 variable per descriptor with dimensions (`<name>_band`, y, x), NaN where missing; its
        quality arrays; `label` and `block`. Chunks are the cube's shards, and nothing is read yet.
    """
    cube = Cube.open(path)
    token = tokenize(cube.location.address, cube.keys, cube.shards)
    coords: dict[str, Any] = {}
    for name, (document, _) in metadata.coordinates(cube.grid, {}).items():
        values = getattr(cube.grid, name, cube.grid.epsg)
        coords[name] = document["dimension_names"], values, document["attributes"]
    variables = {}
    for name, layer in cube.layers.items():
        if layer.bands:
            coords[f"{name}_band"] = list(layer.bands)
        for array in layer.dtypes:
            variable, source = metadata.array_name(name, array), _Decoded(cube, name, array)
            meta = np.empty((0,) * source.ndim, source.dtype)
            lazy = dask.array.from_array(source, source.chunks, f"{variable}-{token}", fancy=False, meta=meta)
            attrs: dict[str, Any] = {}
            if array == VALUES and layer.classes:
                meanings = " ".join(meaning.replace(" ", "_") for meaning in layer.classes.values())
                attrs = {"flag_values": list(layer.classes), "flag_meanings": meanings}
            dims = (f"{name}_band", "y", "x")[-source.ndim :]
            variables[variable] = xr.Variable(dims, lazy, attrs, {"grid_mapping": "spatial_ref"})
    attrs = cube.root_attributes()
    del attrs["embercube"]
    return xr.Dataset(variables, coords, attrs)
