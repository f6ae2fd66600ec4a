"""NetCDF files and Zarr stores, read through xarray."""

import itertools
import json
import math
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from embercube.cube.errors import InputError
from embercube.cube.io.archive import open_zip, temporary_copy
from embercube.cube.io.file_bytes import AsFile, FileBytes, parsing
from embercube.cube.io.gdal_file import beside
from embercube.cube.io.quiet import quietly
from embercube.cube.resample import Box
from embercube.cube.sources.raster import cf
from embercube.cube.sources.raster.file import OpenOptions, RasterFile, Steps, reading
from embercube.cube.sources.raster.parts import ZARR_METADATA, version_of_parts
from embercube.cube.sources.versions import version_of
from embercube.zarr_store.location import Location

UNDECODED: dict[str, Any] = dict.fromkeys(("mask_and_scale", "decode_times", "decode_timedelta"), False)
NO_COPIES: dict[str, Any] = {"cache": False, "create_default_indexes": False}
MOST_WATCHED_CHUNKS = 256
"""Of a remote Zarr store, whose chunks cost a request each. They are spread over those that are read."""


@dataclass(frozen=True)
class Container:
    """Where a dataset is, and how it opens."""

    location: Location
    member: str
    engine: str
    """xarray's: `scipy` for classic NetCDF, `h5netcdf` for NetCDF-4, or `zarr`."""
    group: str
    variables: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.location}/{self.member}" if self.member else str(self.location)

    @contextmanager
    def opened(self) -> Iterator[xr.Dataset]:
        """Yield the dataset with its values as they are stored."""
        location, failures = self.location, list[OSError]()
        options: dict[str, Any] = {"group": self.group} if self.group else {}
        with reading(location), ExitStack() as stack:
            source: Any = location.address
            if self.engine == "zarr":
                source = self.store(stack, failures)
            elif self.member or (self.engine == "scipy" and not location.is_local):
                source = temporary_copy(location, self.member)
            elif not location.is_local:
                source = AsFile(FileBytes.of(location, failures))
            with parsing(location, failures):
                with quietly():
                    if self.engine == "scipy":
                        dataset = _map_classic(source)
                    else:
                        dataset = xr.open_dataset(
                            source, engine=self.engine, **UNDECODED, **NO_COPIES, **options
                        )
                with dataset:
                    yield dataset

    def store(self, stack: ExitStack, failures: list[OSError]) -> Any:
        from embercube.cube.io.zarr_reader import FetchedStore

        if self.member:
            archive = stack.enter_context(open_zip(self.location))
            keys = {posixpath.relpath(name, self.member): name for name in archive.namelist()}

            def unpack(key: str, start: int, end: int | None) -> bytes | None:
                if key not in keys:
                    return None
                with archive.open(keys[key]) as file:
                    file.seek(start, 2 if start < 0 else 0)
                    return file.read(-1 if end is None else end - start)

            return FetchedStore(unpack, lambda group: _children(keys, group))
        if self.location.is_local:
            return self.location.address

        def fetch(key: str, start: int, end: int | None) -> bytes | memoryview | None:
            file = self.location / key
            try:
                if end is not None:
                    return file.read_range(start, end)
                return file.read_tail(-start) if start < 0 else file.read()[start:]
            except OSError as error:
                # An unlisted bucket refuses a missing key. For a chunk, that must not pass as fill.
                probed = isinstance(error, PermissionError) and key.endswith((*ZARR_METADATA, ".zattrs"))
                if not (probed or isinstance(error, FileNotFoundError)):
                    failures.append(error)
                    raise
            return None

        return FetchedStore(fetch, lambda group: self._remote_children(group, fetch))

    def _remote_children(self, group: str, fetch: Any) -> Iterable[str]:
        """Name the variables asked for and the arrays they refer to, as a web server lists nothing."""
        if not self.variables:
            if self.location.address.startswith("http"):
                raise InputError(
                    f"{self} has no consolidated metadata to list its arrays. Name one with `variable`."
                )
            return _children(self.location.files(), group)
        names, waiting = set[str](), [*self.variables, "spatial_ref", "crs"]
        while waiting:
            if (name := waiting.pop()) not in names:
                names.add(name)
                path = posixpath.join(group, name)
                stated = json.loads(
                    fetch(f"{path}/zarr.json", 0, None) or fetch(f"{path}/.zattrs", 0, None) or "{}"
                )
                attributes = stated.get("attributes", stated)
                waiting += stated.get("dimension_names") or attributes.get("_ARRAY_DIMENSIONS", [])
                for key in ("coordinates", "grid_mapping", "bounds"):
                    waiting += str(attributes.get(key, "")).replace(":", " ").split()
        return names


def _map_classic(source: Any) -> xr.Dataset:
    """Map a classic NetCDF file into memory, which xarray's own reader does only for one that has a name."""
    from scipy.io import netcdf_file

    def attributes(owner: Any) -> dict[str, Any]:
        stated = owner._attributes.items()
        return {
            key: value.decode(errors="replace") if isinstance(value, bytes) else value
            for key, value in stated
        }

    with netcdf_file(source, mmap=True) as file:  # The arrays keep the mapping open.
        variables = {
            name: (one.dimensions, one.data, attributes(one)) for name, one in file.variables.items()
        }
        return xr.decode_cf(xr.Dataset(variables, attrs=attributes(file)), **UNDECODED)


def _children(keys: Iterable[str], group: str) -> set[str]:
    folders = (posixpath.split(posixpath.dirname(key)) for key in keys if key.endswith(ZARR_METADATA))
    return {name for parent, name in folders if name and parent == group}


def _positions(steps: Steps, box: Box) -> dict[Any, Any]:
    """Return the indexers of a box of a band's steps."""
    slab, positions = steps[0].key, steps[1]
    chosen: dict[Any, Any] = {slab.y: box[0], slab.x: box[1], **dict(slab.fixed)}
    if slab.time is not None:
        in_a_row = (np.diff(positions) == 1).all()
        chosen[slab.time] = slice(int(positions[0]), int(positions[-1]) + 1) if in_a_row else positions
    return chosen


def _read_together(dataset: xr.Dataset, wanted: Sequence[Steps], box: Box) -> Iterator[np.ndarray]:
    """Yield the same steps of some of one variable's bands, from one read of the range that holds them."""
    slab, chosen = wanted[0][0].key, _positions(wanted[0], box)
    others = [dim for dim, _ in slab.fixed]
    places = np.array([[position for _, position in band.key.fixed] for band, _ in wanted], int)
    first, last = places.min(axis=0), places.max(axis=0)
    if len(wanted) > 1 and np.prod(last + 1 - first) > 2 * len(wanted):  # A few bands, far apart.
        for steps in wanted:
            yield from _read_together(dataset, [steps], box)
        return
    for dim, start, end in zip(others, first.tolist(), last.tolist(), strict=True):
        chosen[dim] = slice(start, end + 1)
    data = dataset.variables[slab.variable].isel(chosen).load()
    values = data.transpose(*others, ..., slab.y, slab.x).to_numpy()
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    for place in places - first:
        yield values[tuple(place)].reshape(-1, *values.shape[-2:])


@dataclass(eq=False)
class ArrayFile(RasterFile):
    """A band's key is a `cf.Slab`."""

    container: Container
    layouts: dict[str, tuple[tuple[Any, ...], Any]]
    """For a Zarr store in a folder, each variable's dimensions and Zarr metadata."""

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.location.address,) if self.location.is_local else ()

    def stored(self, wanted: Sequence[Steps], box: Box) -> Iterator[np.ndarray]:
        with self.container.opened() as dataset:
            # The bands of one variable often share chunks, so they are read together.
            for _, group in itertools.groupby(wanted, lambda steps: (steps[0].variable, steps[1].tobytes())):
                yield from _read_together(dataset, list(group), box)

    def version(self, wanted: Sequence[Steps], box: Box) -> str:
        """A Zarr store is watched by the chunks that are read, since it may have millions."""
        keys: dict[str, None] = {}
        for steps in wanted if self.layouts else ():
            name, chosen = steps[0].variable, _positions(steps, box)
            dims, metadata = self.layouts[name]
            keys |= dict.fromkeys(
                _chunk_keys(f"{self.container.group}/{name}", metadata, [chosen[dim] for dim in dims])
            )
        every = 1 if self.location.is_local else max(math.ceil(len(keys) / MOST_WATCHED_CHUNKS), 1)
        return version_of_parts(
            [*self.parts, *(self.container.location / key for key in list(keys)[::every])]
        )


def _chunk_keys(path: str, metadata: Any, indexers: Sequence[Any]) -> Iterator[str]:
    sides = getattr(metadata, "shards", None) or metadata.chunks
    numbers = [
        np.unique(np.arange(size)[indexer] // side).tolist()
        for indexer, size, side in zip(indexers, metadata.shape, sides, strict=True)
    ]
    return (f"{path.strip('/')}/{metadata.encode_chunk_key(chunk)}" for chunk in itertools.product(*numbers))


def _zarr_parts(
    container: Container, dataset: xr.Dataset, names: Sequence[str]
) -> tuple[list[Location], Any]:
    """Return the files that a store's header was made from, and the variables' layouts."""
    import zarr

    with ExitStack() as stack, quietly():
        store = container.store(stack, [])
        group: Any = zarr.open_group(store, mode="r", path=container.group)
        arrays = {str(name): group[name].metadata for name in (*names, *dataset.coords)}
    files = ("zarr.json",) if group.metadata.zarr_format == 3 else (".zmetadata", ".zarray", ".zattrs")
    keys = list(files)
    for name, metadata in arrays.items():
        path = posixpath.join(container.group, name)
        keys += [f"{path}/{file}" for file in files]
        if len(metadata.shape) == 1:
            keys += list(_chunk_keys(path, metadata, [slice(None)]))[-MOST_WATCHED_CHUNKS:]
    layouts = {name: (dataset[name].dims, arrays[name]) for name in names}
    return [container.location / key for key in keys], layouts


def describe_arrays(location: Location, member: str, engine: str, options: OpenOptions) -> ArrayFile:
    """Read a header. A variable in a group is named by its path."""
    asked = options.variables
    root = location
    if engine == "zarr" and not member and _is_array(location):
        root, asked = beside(location, "."), (Path(str(location)).name,)
    groups = {posixpath.dirname(name.strip("/")) for name in asked} or {""}
    if len(groups) > 1:
        raise InputError("`variable` names variables of several groups. Give each group its own descriptor.")
    container = Container(root, member, engine, groups.pop(), tuple(map(posixpath.basename, asked)))
    with container.opened() as dataset:
        names = cf.choose_variables(dataset, container.variables, container)
        grid = cf.grid_of(dataset, names[0], options.crs, container)
        bands = cf.bands_of(dataset, names, engine != "zarr", container)
        parts, layouts = [location], dict[str, Any]()
        if engine == "zarr" and not member:
            parts, layouts = _zarr_parts(container, dataset, names)
    return ArrayFile(location, member, tuple(parts), *grid, bands, container, layouts)


def _is_array(location: Location) -> bool:
    with reading(location), suppress(FileNotFoundError, PermissionError, ValueError):
        if version_of(location / ".zarray"):
            return True
        return json.loads((location / "zarr.json").read()).get("node_type") == "array"
    return False
