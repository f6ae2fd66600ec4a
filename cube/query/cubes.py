"""The cubes that a query runs over, and reads of single pixels from them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from embercube.cube.area import MASK_LAYER
from embercube.cube.cube_grid import cube_window
from embercube.cube.errors import InputError, nearest
from embercube.cube.grid import TILE, Window, transformer
from embercube.cube.polygons import DECIMALS, lonlat_box
from embercube.cube.sampling.labels import LAYERS
from embercube.cube.scatter import Scatter
from embercube.cube.years import years_text
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import Arrays, Layer
from embercube.zarr_store.location import Location
from embercube.zarr_store.metadata import CHUNK, MASK
from embercube.zarr_store.shards import ShardedArray, StoreError

T = TypeVar("T")
U = TypeVar("U")
CODES = {name: replace(layer, extras={}) for name, layer in LAYERS.items()}
"""`label` and `block`, without the arrays that no query returns."""
REMOTE_THREADS = 12


class Entry(NamedTuple):
    """What is known of one year of a cube before it is opened."""

    name: str
    """Of the fire or the area."""
    year: int | None
    """The year of the data. An area's cube has an entry for each of its years, or one without."""
    location: Location
    window: Window
    """The bounding pixels of its data, without the padding of its grid."""
    checked: bool = True
    """False if the last run did not finish the cube, which may then be of other settings than the rest."""


def pixels_at(
    grid: Window, x: np.ndarray, y: np.ndarray, source: int | str = 4326
) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid's row and column at finite points. A pixel owns its north and west edges."""
    x, y = np.round(transformer(source, grid.epsg).transform(x, y), DECIMALS)
    return np.floor(-y / grid.pixel).astype(np.int64), np.floor(x / grid.pixel).astype(np.int64)


def centres(
    rows: np.ndarray, columns: np.ndarray, pixel: float | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the eastings and northings of pixels."""
    return (columns + 0.5) * pixel, -(rows + 0.5) * pixel


def chunk_keys(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Number the chunks of a grid's pixels in the order in which they are stored."""
    side = TILE // CHUNK
    tile = (rows // TILE << 20) + columns // TILE
    return (tile * side + rows // CHUNK % side) * side + columns // CHUNK % side


class Reader:
    """One year of an open cube, addressed by the rows and columns of its grid. Threads may share it."""

    def __init__(self, cube: Cube, layers: dict[str, Layer], year: int | None = None) -> None:
        self.cube, self.grid, self._cells = cube, cube_window(cube), cube.cells()
        self.layers = layers | CODES | ({MASK: MASK_LAYER} if "area" in cube.attrs else {})
        self.parts = cube.parts(year)
        """The cube's part for each layer that it has in this year."""
        self._arrays: dict[tuple[str, str], ShardedArray] = {}

    @cached_property
    def window(self) -> Window:
        """The study area's bounding pixels."""
        top, left = self.cube.corner()
        return self.grid._replace(top=self.grid.top + top, left=self.grid.left + left)

    @cached_property
    def tiles(self) -> list[Window]:
        """The ground that the cube holds."""
        corners = sorted((self._cells * TILE + (self.grid.top, self.grid.left)).tolist())
        return [self.window.overlap(self.grid.at(r, c, r + TILE, c + TILE)) for r, c in corners]

    def holds(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Tell which pixels lie in the cube's study tiles, without reading any."""
        top, left, bottom, right = self.window[1:5]
        held = (rows >= top) & (rows < bottom) & (columns >= left) & (columns < right)
        stored = np.zeros([-(-side // TILE) for side in self.grid.shape], bool)
        stored[*self._cells.T] = True
        held[held] = stored[(rows[held] - self.grid.top) // TILE, (columns[held] - self.grid.left) // TILE]
        return held

    @cached_property
    def _tile_at(self) -> dict[tuple[int, int], Window]:
        return {tile.cell: tile for tile in self.tiles}

    def ground(self, window: Window) -> np.ndarray:
        """Return the pixels of a window that the cube holds."""
        held = np.zeros(window.shape, bool)
        for part in window.tiles():
            if part.cell in self._tile_at and (part := part.overlap(self._tile_at[part.cell])).size:
                held[part.within(window)] = True
        return held

    def array(self, name: str, array: str = "values") -> ShardedArray:
        if (name, array) not in self._arrays:
            self._arrays[name, array] = self.cube.array(self.parts[name], array)
        return self._arrays[name, array]

    def gather(self, names: Iterable[str], rows: np.ndarray, columns: np.ndarray) -> dict[str, Arrays]:
        """Read layers at some pixels as they are stored, decoding each chunk once."""
        names, stored = list(names), {}
        if len(rows) and (held := [name for name in names if name in self.parts]):
            pixels = Scatter(rows - self.grid.top, columns - self.grid.left)
            for name in held:
                stored[name] = {
                    part: pixels.read(self.array(name, part)) for part in self.layers[name].dtypes
                }
        return {name: stored.get(name) or self.layers[name].empty(rows.shape) for name in names}

    def read_chunks(self, name: str, array: str, chunks: np.ndarray) -> np.ndarray:
        """Return (chunk, band, pixel) as stored. Chunks are rows and columns from the CRS's origin."""
        source, corner = self.array(name, array), (self.grid.top // CHUNK, self.grid.left // CHUNK)
        lead = (0,) * (len(source.shape) - 2)
        wanted = [(*lead, *chunk) for chunk in (chunks - corner).tolist()]
        values = np.empty((len(chunks), *source.chunk), source.dtype)
        source.stack(source.fetch(wanted), wanted, values)
        return values.reshape(len(chunks), -1, CHUNK**2)

    def chunks(self, name: str, array: str, window: Window, mask: np.ndarray) -> list[tuple[int, ...]]:
        """List the chunks of an array that hold a window's masked pixels."""
        source, (rows, columns) = self.array(name, array), window.within(self.grid)
        lead = [slice(0, 1)] * (len(source.shape) - 2)
        chunks = source.chunks_in([*lead, rows, columns])
        if mask.all():
            return chunks
        for axis, side in enumerate((rows, columns)):
            starts = np.arange(-(side.start % CHUNK), mask.shape[axis], CHUNK).clip(0)
            mask = np.logical_or.reduceat(mask, starts, axis)
        top, left = rows.start // CHUNK, columns.start // CHUNK
        return [chunk for chunk in chunks if mask[chunk[-2] - top, chunk[-1] - left]]

    def read(self, name: str, array: str, window: Window, mask: np.ndarray) -> np.ndarray:
        """Read a window of one array as it is stored; missing wherever `mask` is false."""
        if name not in self.parts:
            return self.layers[name].empty(window.shape)[array]
        source = self.array(name, array)
        fetched = source.fetch(self.chunks(name, array, window, mask))
        values = source.assemble(fetched, *window.within(self.grid))
        if not mask.all():
            np.copyto(values, source.fill, where=~mask)
        return values


@dataclass(frozen=True, eq=False)
class Cubes:
    """One cube, or those of a study. A cube is opened only when a query reaches it."""

    label: str
    """What messages call them."""
    entries: Sequence[Entry]
    layers: dict[str, Layer]
    """The descriptors that any of them has."""
    identities: dict[str, str]
    embeddings: Sequence[str] = ()
    simulated: bool = False
    known: dict[Location, Cube] = field(default_factory=dict)
    kind: str = "fire"
    """`fire` or `area`, which is also the column that names a row's cube."""
    yearly: frozenset[str] = frozenset()
    """The descriptors that have a year axis."""

    @classmethod
    def of(cls, label: str, cubes: Sequence[Cube]) -> "Cubes":
        """Take one open cube, or those of several areas."""
        kind = "area" if "area" in cubes[0].attrs else "fire"
        entries, layers, embeddings = [], {}, {}
        identities: dict[str, str] = {}
        forms: dict[str, tuple[object, ...]] = {}
        for cube in cubes:
            window = Reader(cube, {}).window
            years: list[Any] = cube.years or [cube.attrs.get("year")]
            entries += [Entry(cube.attrs[kind], year, cube.location, window) for year in years]
            for name, layer in cube.descriptors.items():
                record = cube.provenance(name)
                layers[name], identities[name] = layer, record.get("identity", "")
                form = layer, identities[name], cube.is_yearly(name)
                if forms.setdefault(name, form) != form:
                    raise InputError(
                        f"The areas of {label} differ in their descriptor {name}. Query one cube, such as "
                        f"{cube.location}."
                    )
                is_coded = layer.encoding in ("scaled", "signed-square")
                embeddings[name] = is_coded or record.get("settings", {}).get("embedding")
        return cls(
            label,
            entries,
            layers,
            identities,
            [name for name in layers if embeddings[name]],
            any(cube.attrs.get("data") == "simulated" for cube in cubes),
            {cube.location: cube for cube in cubes},
            kind,
            frozenset(name for cube in cubes for name in cube.descriptors if cube.is_yearly(name)),
        )

    @property
    def codes(self) -> dict[str, Layer]:
        """The layers that every row shows, whatever its descriptors."""
        return CODES if self.kind == "fire" else {MASK: MASK_LAYER}

    def period(self, number: int) -> int | None:
        """Return an entry's place on the year axis. Two entries hold the same pixel only if this is equal."""
        return self.entries[number].year if self.kind == "area" else None

    def only(self, names: Sequence[str], years: Sequence[int] = ()) -> "Cubes":
        """Keep the cubes named, by their own name or that of their folder, and the years given."""
        wanted = set()
        for name in map(str, names):
            matches = [entry for entry in self.entries if entry.name == name] or [
                entry
                for entry in self.entries
                if name.casefold() in (entry.name.casefold(), slug_of(entry).casefold())
            ]
            if not matches:
                advice = nearest(name, (entry.name for entry in self.entries))
                raise InputError(f"{self.label} has no {self.kind} {name!r}. {advice}")
            wanted.update(matches)
        entries = [entry for entry in self.entries if entry in wanted or not wanted]
        held = sorted({entry.year for entry in entries if entry.year})
        # Fires are of scattered years, so a range may pass over some. An area must have all.
        lacking = [year for year in years if year not in held]
        if lacking and (self.kind == "area" or len(lacking) == len(years)):
            raise InputError(
                f"{self.label} has no data of {years_text(lacking)}; it has {years_text(held) or 'no years'}."
                + " A fire's data is of the year before it." * (self.kind == "fire")
            )
        return replace(self, entries=[entry for entry in entries if entry.year in years or not years])

    def descriptors(self, names: Sequence[str]) -> list[str]:
        """Check the names of descriptors; none means all."""
        known = {name.casefold(): name for name in self.layers}
        for name in names:
            if name.casefold() not in known:
                raise InputError(f"{self.label} has no descriptor {name!r}. {nearest(name, self.layers)}")
        return list(dict.fromkeys(known[name.casefold()] for name in names)) or list(self.layers)

    @cached_property
    def open(self) -> Callable[[int], Reader]:
        """Open an entry by its number. The latest readers are kept, with their shard indexes."""
        return lru_cache(256)(self._open)

    def _open(self, number: int) -> Reader:
        entry = self.entries[number]
        if entry.location in self.known:
            return Reader(self.known[entry.location], self.layers, entry.year)
        cube = Cube.open(entry.location)
        other = {
            name
            for name in cube.descriptors.keys() & self.layers.keys()
            if cube.descriptors[name].bands != self.layers[name].bands
            or cube.attrs["provenance"][name]["identity"] != self.identities[name]
        }
        grid = cube_window(cube)
        if not other and (grid.epsg, grid[3:]) == (entry.window.epsg, entry.window[3:]):
            reader = Reader(cube, self.layers)
            reader.window = entry.window  # which a cube of format 1 would have to search for
            return reader
        if entry.checked:
            raise StoreError(f"{entry.location} was built with other settings. Run `embercube build` again.")
        # Its descriptors of other editions read as missing, so that two editions never share a column.
        layers = {name: layer for name, layer in cube.layers.items() if name not in other}
        return Reader(replace(cube, layers=layers), self.layers)

    @cached_property
    def boxes(self) -> np.ndarray:
        """Each cube's west, south, east and north in degrees, with about a kilometre to spare."""
        return np.array([lonlat_box(entry.window) for entry in self.entries])

    def each(self, function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        """Map on threads, in order, working only a little ahead of the consumer."""
        threads = min(os.cpu_count() or 1, 8) if self.entries[0].location.is_local else REMOTE_THREADS
        pool, running = ThreadPoolExecutor(threads), deque[Future[U]]()
        try:
            for item in items:
                running.append(pool.submit(function, item))
                if len(running) > threads + 2:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def slug_of(entry: Entry) -> str:
    return str(entry.location).rpartition("/")[2].removesuffix(".zarr")
