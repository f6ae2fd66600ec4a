"""Layers on a grid as a lazy, decoded xarray Dataset."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import rioxarray  # noqa: F401 (adds .rio)
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from embercube.zarr_store import metadata
from embercube.zarr_store.cube import Cube, checksum
from embercube.zarr_store.layer import VALUES, Arrays, Layer
from embercube.zarr_store.location import Location
from embercube.zarr_store.shards import ShardedArray

Read = Callable[[str, Sequence[str], int | None, slice, slice], Arrays]
"""Returns some arrays of a layer as they are stored, in a year (None if static) and some rows and columns."""
Chunks = int | str | Mapping[str, Any] | None
Pick = int | slice | np.ndarray
PIECE = metadata.SHARD
"""The most rows or columns that are read at once."""
BAND_ATTRS = ("long_name", "units")


def _runs(pick: Pick, size: int) -> list[tuple[slice, slice, slice | np.ndarray]]:
    """Cut rising indices into runs that span at most `PIECE`.

    Returns, for each run, its place in the result, the range to read, and the indices within that range.
    """
    if isinstance(pick, slice) and (span := range(size)[pick]).step == 1 and len(span) <= PIECE:
        return [(slice(0, len(span)), slice(span.start, span.stop), slice(None))] if span else []
    indices = np.atleast_1d(np.arange(size)[pick])
    starts = np.flatnonzero(np.diff(indices // PIECE, prepend=-1)).tolist()
    runs = []
    for start, stop in itertools.pairwise([*starts, len(indices)]):
        first, last = int(indices[start]), int(indices[stop - 1])
        within = (
            slice(None) if isinstance(pick, slice) and pick.step in (None, 1) else indices[start:stop] - first
        )
        runs.append((slice(start, stop), slice(first, last + 1), within))
    return runs


class _Decoded(BackendArray):
    """One variable. Only the tiles that a selection reaches are read, one at a time."""

    def __init__(
        self, read: Read, name: str, layer: Layer, array: str, grid: metadata.Grid, years: Sequence[int]
    ) -> None:
        self.read, self.name, self.layer, self.array, self.years = read, name, layer, array, years
        self.bands = layer.bands if array == VALUES else ()
        sizes = {"year": len(years), f"{name}_band": len(self.bands), "y": grid.height, "x": grid.width}
        self.dims = tuple(dim for dim, size in sizes.items() if size)
        self.shape = tuple(sizes[dim] for dim in self.dims)
        self.dtype = np.dtype("float32" if self.bands else layer.dtypes[array])

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER, self._select
        )

    def _select(self, key: tuple[Pick, ...]) -> np.ndarray:
        years = np.atleast_1d(np.array(self.years)[key[0]]).tolist() if self.years else [None]
        bands = key[-3] if self.bands else slice(None)
        sizes = [np.arange(size)[pick].shape for pick, size in zip(key, self.shape, strict=True)]
        shape = [side for size in sizes for side in size]
        rows, columns = map(_runs, key[-2:], self.shape[-2:])
        if len(years) == len(rows) == len(columns) == 1:
            return self._piece(years[0], bands, rows[0][1:], columns[0][1:]).reshape(shape)
        out = np.empty([size[0] if size else 1 for size in sizes], self.dtype)
        for planes, year in zip(out if self.years else out[None], years, strict=True):
            for down, across in itertools.product(rows, columns):
                planes[..., down[0], across[0]] = self._piece(year, bands, down[1:], across[1:])
        return out.reshape(shape)

    def _piece(
        self, year: int | None, bands: Pick, rows: Sequence[Any], columns: Sequence[Any]
    ) -> np.ndarray:
        needed = self.layer.value_arrays if self.bands else (self.array,)
        stored = self.read(self.name, needed, year, rows[0], columns[0])
        if self.bands:
            stored[VALUES] = stored[VALUES][bands]
        arrays = {array: values[..., rows[1], :][..., columns[1]] for array, values in stored.items()}
        return self.layer.decode(arrays) if self.bands else arrays[self.array]


class _BandedVariable(xr.Variable):
    """A variable whose names and units by band follow a selection of bands.

    `rio.to_raster` takes band names from `long_name`, and refuses one that lists other than its bands.
    """

    __slots__ = ()

    def _with_bands(self, result: Any, pick: Callable[[np.ndarray], Any]) -> Any:
        for name in BAND_ATTRS:
            if isinstance(values := result.attrs.get(name), tuple):
                result.attrs = result.attrs | {
                    name: _one_or_each(name, np.ravel(pick(np.array(values))).tolist())
                }
        return result

    def isel(self, indexers: Any = None, missing_dims: Any = "raise", **more: Any) -> Any:
        result = super().isel(indexers, missing_dims, **more)
        for dim, pick in {**(indexers or {}), **more}.items():
            if dim in self.dims and dim.endswith("_band"):
                return self._with_bands(result, lambda values: values[getattr(pick, "values", pick)])  # noqa: B023
        return result

    def reduce(self, *arguments: Any, **options: Any) -> Any:
        result = super().reduce(*arguments, **options)
        if any(str(dim).endswith("_band") for dim in result.dims):
            return _BandedVariable(result.dims, result.data, result.attrs)
        result.attrs = {name: value for name, value in result.attrs.items() if not isinstance(value, tuple)}
        return result


def _one_or_each(name: str, values: Sequence[str]) -> str | tuple[str, ...]:
    """Return an attribute of the bands as one text where that says all."""
    is_one = len(values) == 1 or (name == "units" and len(set(values)) == 1)
    return values[0] if is_one else tuple(values)


def _attributes(name: str, layer: Layer, array: str) -> dict[str, Any]:
    names = (layer.bands if array == VALUES else ()) or (metadata.long_name(name, array),)
    attrs: dict[str, Any] = {"long_name": _one_or_each("long_name", names)}
    attrs["units"] = _one_or_each("units", metadata.band_units(layer, array))
    if array == VALUES and layer.classes:
        attrs["flag_values"] = list(layer.classes)
        attrs["flag_meanings"] = " ".join(meaning.replace(" ", "_") for meaning in layer.classes.values())
    return attrs


def lazy_dataset(
    grid: metadata.Grid,
    layers: Mapping[str, Layer],
    read: Read,
    attrs: dict[str, Any],
    years: Sequence[int] = (),
    yearly: Collection[str] = (),
) -> xr.Dataset:
    """Return a variable for each array of the layers, without Dask. Those of `yearly` have the year axis."""
    values = {"x": grid.x, "y": grid.y, "year": np.array(years), "spatial_ref": grid.code}
    coords: dict[str, Any] = {
        name: (document["dimension_names"], values[name], document["attributes"])
        for name, (document, _) in metadata.coordinates(grid, {}, years).items()
    }
    variables = {}
    for name, layer in layers.items():
        if layer.bands:
            coords[f"{name}_band"] = list(layer.bands)
        for array in layer.dtypes:
            source = _Decoded(read, name, layer, array, grid, years if name in yearly else ())
            kind = _BandedVariable if source.bands else xr.Variable
            variables[metadata.array_name(name, array)] = kind(
                source.dims,
                indexing.LazilyIndexedArray(source),
                _attributes(name, layer, array),
                {"grid_mapping": "spatial_ref"},
            )
    return xr.Dataset(variables, coords, attrs)


def with_dask(dataset: xr.Dataset, side: int, token: str, chunks: Chunks = None) -> xr.Dataset:
    """Chunk by year and squares of `side` pixels, or as `chunks` says. `token` names these values to Dask."""
    if chunks is None or isinstance(chunks, Mapping):
        usual = {dim: {"year": 1, "y": side, "x": side}.get(str(dim), -1) for dim in dataset.dims}
        chunks = {**usual, **(chunks or {})}  # type: ignore[dict-item]
    chunked = dataset.chunk(chunks, name_prefix="", token=token)
    return chunked.assign_coords(spatial_ref=dataset["spatial_ref"].variable)


@dataclass(frozen=True)
class _CubeReader:
    """Reads a cube's study area, keeping the indexes of the shards that it has met."""

    cube: Cube
    top: int
    left: int
    opened: dict[tuple[str, str], ShardedArray] = field(default_factory=dict)

    def __call__(
        self, name: str, arrays: Sequence[str], year: int | None, rows: slice, columns: slice
    ) -> Arrays:
        part = name if year is None else metadata.year_part(name, self.cube.years.index(year))
        if part not in self.cube.layers:
            return self.cube.variables[name].empty((rows.stop - rows.start, columns.stop - columns.start))
        for array in arrays:
            if (part, array) not in self.opened:
                self.opened[part, array] = self.cube.array(part, array)
        rows = slice(rows.start + self.top, rows.stop + self.top)
        columns = slice(columns.start + self.left, columns.stop + self.left)
        return {array: self.opened[part, array].read(rows, columns) for array in arrays}


def open_cube(path: str | Path | Location, chunks: Chunks = MappingProxyType({})) -> xr.Dataset:
    """Open the study area of a finished cube, on disk or in an object store. No pixel is read yet.

    Parameters
    ----------
    chunks
        Dask's chunks, as in xarray. By default a year, all bands and 1,024 × 1,024 pixels. With None, a
        selection is read and decoded without Dask when its values are used, which is fastest for small ones.

    Returns
    -------
    xarray.Dataset
        A float32 variable per descriptor with dimensions (`<name>_band`, y, x), NaN where missing, and its
        quality arrays. A fire's cube also has `label` and `block`. An area's has `inside`, and `year` as the
        first dimension of its yearly descriptors.
    """
    cube = Cube.open(path)
    attrs, (top, left), grid = cube.root_attributes(), cube.corner(), cube.grid
    token = checksum(f"{cube.location.address} {attrs.pop('embercube')} {cube.years}".encode())
    attrs.pop("years", None)
    west, north = grid.west + left * grid.pixel, grid.north - top * grid.pixel
    grid = replace(grid, west=west, north=north, height=grid.height - top, width=grid.width - left)
    yearly = list(filter(cube.is_yearly, cube.variables))
    dataset = lazy_dataset(grid, cube.variables, _CubeReader(cube, top, left), attrs, cube.years, yearly)
    return dataset if chunks is None else with_dask(dataset, metadata.SHARD, token, chunks)
