"""The cubes that a query runs over, and reads of single pixels from them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from embercube.cube.cube_grid import cube_window
from embercube.cube.errors import InputError, nearest
from embercube.cube.grid import PIXEL_M, TILE, Window, transformer
from embercube.cube.sampling.labels import LAYERS
from embercube.cube.scatter import Scatter
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import Arrays, Layer
from embercube.zarr_store.location import Location
from embercube.zarr_store.metadata import CHUNK
from embercube.zarr_store.shards import ShardedArray, StoreError

T = TypeVar("T")
U = TypeVar("U")
CODES = {name: replace(layer, extras={}) for name, layer in LAYERS.items()}
"""`label` and `block`, without the arrays that no query returns."""
REMOTE_THREADS = 12
DECIMALS = 5
"""Projected metres are rounded to this, so that a point on a pixel's edge survives a change of CRS."""


class Entry(NamedTuple):
    """What is known of a cube before it is opened."""

    fire: str
    year: int
    """The descriptor year."""
    location: Location
    window: Window
    """The bounding pixels of its data, without the padding of its grid."""
    checked: bool = True
    """False if the last run did not finish the cube, which may then be of other settings than the rest."""


def pixels_at(epsg: int, x: np.ndarray, y: np.ndarray, source: int = 4326) -> tuple[np.ndarray, np.ndarray]:
    """Return the zone's row and column at finite points. A pixel owns its north and west edges."""
    x, y = np.round(transformer(source, epsg).transform(x, y), DECIMALS)
    return np.floor(-y / PIXEL_M).astype(np.int64), np.floor(x / PIXEL_M).astype(np.int64)


def centres(rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eastings and northings of pixels."""
    return (columns + 0.5) * PIXEL_M, -(rows + 0.5) * PIXEL_M


def chunk_keys(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Number the chunks of a zone's pixels in the order in which they are stored."""
    side = TILE // CHUNK
    tile = (rows // TILE << 20) + columns // TILE
    return (tile * side + rows // CHUNK % side) * side + columns // CHUNK % side


class Reader:
    """An open cube, addressed by the rows and columns of its zone. Threads may share it."""

    def __init__(self, cube: Cube, layers: dict[str, Layer], window: Window | None = None) -> None:
        self.cube, self.layers, self.grid = cube, layers | CODES, cube_window(cube)
        self._arrays: dict[tuple[str, str], ShardedArray] = {}
        cells = [path.split("/")[2:] for path in cube.shards or () if path.startswith("block/c/")]
        self._cells = np.array(cells, int)
        self.window = window or self._without_padding()

    def _without_padding(self) -> Window:
        """Find the first row and column that have a block number, from one chunk each."""
        blocks, first = self.array("block"), []
        for axis in (0, 1):
            cell = self._cells[self._cells[:, axis].argmin()]
            corner = cell * TILE + np.argwhere(blocks.sizes(tuple(cell.tolist())))[0] * CHUNK
            values = blocks.read(*(slice(start, start + CHUNK) for start in corner.tolist()))
            first.append(int(corner[axis] + np.argwhere(values >= 0)[0, axis]))
        return self.grid._replace(top=self.grid.top + first[0], left=self.grid.left + first[1])

    @cached_property
    def tiles(self) -> list[Window]:
        """The ground that the cube holds."""
        corners = sorted((self._cells * TILE + (self.grid.top, self.grid.left)).tolist())
        return [self.window.overlap(Window(self.grid.epsg, r, c, r + TILE, c + TILE)) for r, c in corners]

    def holds(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Tell which pixels lie in the cube's study tiles, without reading any."""
        _, top, left, bottom, right = self.window
        held = (rows >= top) & (rows < bottom) & (columns >= left) & (columns < right)
        stored = np.zeros([-(-side // TILE) for side in self.grid.shape], bool)
        stored[*self._cells.T] = True
        held[held] = stored[(rows[held] - self.grid.top) // TILE, (columns[held] - self.grid.left) // TILE]
        return held

    def array(self, name: str, array: str = "values") -> ShardedArray:
        if (name, array) not in self._arrays:
            self._arrays[name, array] = self.cube.array(name, array)
        return self._arrays[name, array]

    def gather(self, names: Iterable[str], rows: np.ndarray, columns: np.ndarray) -> dict[str, Arrays]:
        """Read layers at some pixels as they are stored, decoding each chunk once."""
        names, stored = list(names), {}
        if len(rows) and (held := [name for name in names if name in self.cube.layers]):
            pixels = Scatter(rows - self.grid.top, columns - self.grid.left)
            for name in held:
                stored[name] = {
                    part: pixels.read(self.array(name, part)) for part in self.layers[name].dtypes
                }
        return {name: stored.get(name) or self.layers[name].empty(rows.shape) for name in names}

    def chunks(self, name: str, array: str, window: Window, mask: np.ndarray) -> list[tuple[int, ...]]:
        """List the chunks of an array that hold a window's masked pixels."""
        source, (rows, columns) = self.array(name, array), window.within(self.grid)
        lead = [slice(0, 1)] * (len(source.shape) - 2)
        chunks = source.chunks_in([*lead, rows, columns])
        if mask.all():
            return chunks

        def part(number: int, side: slice) -> slice:
            return slice(max(number * CHUNK - side.start, 0), (number + 1) * CHUNK - side.start)

        return [chunk for chunk in chunks if mask[part(chunk[-2], rows), part(chunk[-1], columns)].any()]

    def read(self, name: str, array: str, window: Window, mask: np.ndarray) -> np.ndarray:
        """Read a window of one array as it is stored; missing wherever `mask` is false."""
        if name not in self.cube.layers:
            return self.layers[name].empty(window.shape)[array]
        source = self.array(name, array)
        fetched = source.fetch(self.chunks(name, array, window, mask))
        values = source.assemble(fetched, *window.within(self.grid))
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
    known: dict[Location, Reader] = field(default_factory=dict)

    @classmethod
    def single(cls, cube: Cube) -> "Cubes":
        reader, layers, attrs = Reader(cube, cube.descriptors), cube.descriptors, cube.attrs
        records = {name: attrs["provenance"].get(name, {}) for name in layers}
        embeddings = [
            name
            for name, layer in layers.items()
            if layer.encoding in ("scaled", "signed-square")
            or records[name].get("settings", {}).get("embedding")
        ]
        return cls(
            str(cube.location),
            [Entry(attrs["fire"], attrs["year"], cube.location, reader.window)],
            layers,
            {name: record.get("identity", "") for name, record in records.items()},
            embeddings,
            attrs.get("data") == "simulated",
            {cube.location: reader},
        )

    def only(self, fires: Sequence[str]) -> "Cubes":
        """Keep the fires named, by name or by the name of their cube; all if none is."""
        wanted = set()
        for fire in map(str, fires):
            matches = [entry for entry in self.entries if entry.fire == fire] or [
                entry
                for entry in self.entries
                if fire.casefold() in (entry.fire.casefold(), slug_of(entry).casefold())
            ]
            if not matches:
                advice = nearest(fire, (entry.fire for entry in self.entries))
                raise InputError(f"{self.label} has no fire {fire!r}. {advice}")
            wanted.update(matches)
        return replace(self, entries=[e for e in self.entries if e in wanted]) if wanted else self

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
            return self.known[entry.location]
        cube = Cube.open(entry.location)
        other = {
            name
            for name in cube.descriptors.keys() & self.layers.keys()
            if cube.descriptors[name].bands != self.layers[name].bands
            or cube.attrs["provenance"][name]["identity"] != self.identities[name]
        }
        grid = cube_window(cube)
        if not other and (grid.epsg, grid[3:]) == (entry.window.epsg, entry.window[3:]):
            return Reader(cube, self.layers, entry.window)
        if entry.checked:
            raise StoreError(f"{entry.location} was built with other settings. Run `embercube build` again.")
        # Its descriptors of other editions read as missing, so that two editions never share a column.
        layers = {name: layer for name, layer in cube.layers.items() if name not in other}
        return Reader(replace(cube, layers=layers), self.layers)

    @cached_property
    def boxes(self) -> np.ndarray:
        """Each cube's west, south, east and north in degrees, with about a kilometre to spare."""
        windows = [entry.window for entry in self.entries]
        return np.array([transformer(w.epsg, 4326).transform_bounds(*w.bounds) for w in windows]) + np.array(
            [-0.01, -0.01, 0.01, 0.01]
        )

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
