"""A scar moved about its cube, and the burned and control pixels of each placement.

The scar moves by whole pixels, so one stencil of candidate pixels, drawn around the real scar, serves every
placement. A placement keeps its first usable candidates, and is admissible if it has enough of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from embercube.cube.cube_grid import cube_window
from embercube.cube.grid import PIXEL_M, Window
from embercube.cube.sampling.labels import Label, Scar, blocks
from embercube.cube.sampling.sample import feature_columns, tickets
from embercube.cube.sampling.settings import LabelSettings
from embercube.cube.scatter import Scatter
from embercube.zarr_store.cube import Cube

REACH = 0.35
"""The radius of the disc of placements, as a share of the margin."""
RING = 0.3
"""How far a placement's controls reach, as a share of the margin. With twice `REACH` it fills the margin."""
CANDIDATES = {Label.BURNED: 2, Label.CONTROL: 3}
"""Candidates for each pixel wanted. So half of a placement's scar and a third of its ring must be usable."""
TRIES = 20
"""Places tried for each placement wanted."""
BYTES_AT_ONCE = 400_000_000
PIXELS_AT_ONCE = 1_000_000


class NoPlacement(ValueError):
    """The real scar is not admissible. The message says why."""


class Placement(NamedTuple):
    """How far the scar was moved, and its pixels. `names` are the columns of `values`."""

    east_m: float
    north_m: float
    x: np.ndarray
    y: np.ndarray
    block: np.ndarray
    burned: np.ndarray
    values: np.ndarray
    names: list[str]


@dataclass(frozen=True, eq=False)
class Stencil:
    """The real scar's candidates in the order of their tickets, burned ones first, and the numbers wanted."""

    rows: np.ndarray
    columns: np.ndarray
    block: np.ndarray
    burned: np.ndarray
    sizes: tuple[int, int]

    @classmethod
    def draw(
        cls, scar: Scar, grid: Window, settings: LabelSettings, sizes: tuple[int, int], seed: int
    ) -> "Stencil":
        """Draw candidates for at most `sizes` burned and control pixels."""
        near = settings.model_copy(update={"margin_m": RING * settings.margin_m})
        alone = Scar(scar.perimeter)
        leading = {label: [np.empty(0, np.uint64), *np.empty((3, 0), np.int64)] for label in CANDIDATES}
        for tile in Window.around(grid.epsg, scar.perimeter.bounds, near.margin_m).tiles():
            if not shapely.dwithin(scar.perimeter, shapely.box(*tile.bounds), near.margin_m):
                continue
            labels, block = alone.labels(tile, near), blocks(tile, grid, settings.block_m)
            for (label, factor), size in zip(CANDIDATES.items(), sizes, strict=True):
                rows, columns = np.nonzero(labels == label.value)
                held = tickets(rows + tile.top, columns + tile.left, tile.epsg, seed)
                best = _lowest(held, factor * size)
                rows, columns = rows[best], columns[best]
                found = held[best], rows + tile.top, columns + tile.left, block[rows, columns]
                both = [np.concatenate(pair) for pair in zip(leading[label], found, strict=True)]
                best = _lowest(both[0], factor * size)
                leading[label] = [values[best] for values in both]
        ones, zeros = (len(leading[label][0]) for label in CANDIDATES)
        _, rows, columns, block = map(np.concatenate, zip(*leading.values(), strict=True))
        wanted = -(-ones // CANDIDATES[Label.BURNED]), -(-zeros // CANDIDATES[Label.CONTROL])
        return cls(rows, columns, block, np.arange(ones + zeros) < ones, wanted)

    def admits(self, usable: np.ndarray) -> np.ndarray:
        """Tell, from a (placements, candidates) mask, which placements have enough of both classes."""
        ones = np.count_nonzero(usable & self.burned, axis=1)
        return (ones >= self.sizes[0]) & (np.count_nonzero(usable, axis=1) - ones >= self.sizes[1])

    def pick(self, usable: np.ndarray) -> np.ndarray:
        """Return the candidates that one admissible placement keeps."""
        classes = zip((self.burned, ~self.burned), self.sizes, strict=True)
        return np.concatenate([np.flatnonzero(usable & members)[:size] for members, size in classes])


def _lowest(values: np.ndarray, count: int) -> np.ndarray:
    best = np.argpartition(values, count)[:count] if len(values) > count else np.arange(len(values))
    return best[np.argsort(values[best])]


def draw_shifts(radius: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return no shift, then `count` shifts in whole pixels, as rows of (down, right).

    A hub is drawn within `radius` pixels of the real place, and the others within `radius` of the hub. Seen
    from the hub, the real place is then one more draw like them.
    """
    found = np.empty((0, 2), np.int64)
    while len(found) <= count:
        square = rng.integers(-int(radius), int(radius), (1024, 2), endpoint=True)
        found = np.vstack([found, square[np.hypot(*square.T) <= radius]])
    return found[: count + 1] - found[0]


def draw_placements(
    cube: Cube,
    scar: Scar,
    settings: LabelSettings,
    sizes: tuple[int, int],
    count: int,
    rng: np.random.Generator,
) -> Iterator[Placement]:
    """Yield the real placement and then `count` moved ones, or as many as are admissible.

    All have the same numbers of burned and control pixels, at most `sizes`. The blocks move with the scar.
    """
    if RING * settings.margin_m <= settings.exclusion_m + PIXEL_M:
        raise NoPlacement(
            f"its controls reach {RING:g} of the margin, which the exclusion zone fills. "
            f"Raise labels.margin_m well above {settings.exclusion_m / RING:,.0f}"
        )
    stencil = Stencil.draw(scar, cube_window(cube), settings, sizes, int(rng.integers(2**63)))
    shifts = draw_shifts(REACH * settings.margin_m / PIXEL_M, TRIES * count, rng)
    pixel = sum(values.nbytes for layer in cube.descriptors.values() for values in layer.empty((1,)).values())
    most = max(1, min(PIXELS_AT_ONCE, BYTES_AT_ONCE // pixel) // len(stencil.rows))
    on_land = _on_land(cube, scar, stencil, shifts, min(most, count + 1 + count // 10))
    kept = tried = 0
    while kept <= count:
        # A pass decodes most of the cube however few placements it serves, so it takes some to spare.
        wanted = min(most, (count + 1 - kept) * (tried + 1) // (kept + 1) + count // 10)
        batch = [found for _, found in zip(range(wanted), on_land, strict=False)]
        for number, placement in _read(cube, stencil, shifts, batch) if batch else ():
            if number and not kept:
                break
            yield placement
            if (kept := kept + 1) > count:
                return
        if not kept:
            raise NoPlacement(
                "water, other fires or missing data cover over half of the scar, or over two thirds "
                f"of the land within {RING * settings.margin_m:g} m of it"
            )
        if len(batch) < wanted:
            return
        tried += len(batch)


def _moved(cube: Cube, stencil: Stencil, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray, Scatter]:
    """Return the (placements, candidates) eastings and northings, and those pixels of the cube."""
    rows, columns, grid = stencil.rows + shifts[:, :1], stencil.columns + shifts[:, 1:], cube_window(cube)
    return (columns + 0.5) * PIXEL_M, -(rows + 0.5) * PIXEL_M, Scatter(rows - grid.top, columns - grid.left)


def _on_land(
    cube: Cube, scar: Scar, stencil: Stencil, shifts: np.ndarray, step: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the number and usable candidates of each shift that water and other fires leave admissible."""
    water = cube.array("label", "water")
    shapely.prepare([*scar.earlier, *scar.later])
    for first in range(0, len(shifts), step):
        x, y, pixels = _moved(cube, stencil, shifts[first : first + step])
        usable = pixels.read_by_chunk(water)[pixels.place] == 0
        for burns, barred in ((scar.earlier, True), (scar.later, ~stencil.burned)):
            for burn in burns:
                west, south, east, north = burn.bounds
                near = usable & barred & (x >= west) & (x <= east) & (y >= south) & (y <= north)
                usable[near] = ~shapely.contains_xy(burn, x[near], y[near])
        for offset in np.flatnonzero(stencil.admits(usable)).tolist():
            yield first + offset, usable[offset]


def _read(
    cube: Cube, stencil: Stencil, shifts: np.ndarray, batch: list[tuple[int, np.ndarray]]
) -> Iterator[tuple[int, Placement]]:
    """Yield the number and pixels of each of some shifts that missing data leaves admissible."""
    numbers, usable = map(np.array, zip(*batch, strict=True))
    x, y, pixels = _moved(cube, stencil, shifts[numbers])
    stored = {
        name: {array: pixels.read_by_chunk(cube.array(name, array), "F").T for array in layer.dtypes}
        for name, layer in cube.descriptors.items()
    }
    names = [column for name, layer in cube.descriptors.items() for column in feature_columns(name, layer)]
    for k, number in enumerate(numbers.tolist()):
        decoded = [
            layer.decode(
                {array: values.take(pixels.place[k], axis=0).T for array, values in stored[name].items()}
            ).T
            for name, layer in cube.descriptors.items()
        ]
        values = np.hstack(decoded)
        usable[k] &= np.isfinite(values).all(axis=1)
        if stencil.admits(usable[[k]])[0]:
            kept, (down, right) = stencil.pick(usable[k]), shifts[number].tolist()
            own = (array.take(kept, axis=0) for array in (x[k], y[k], stencil.block, stencil.burned, values))
            yield number, Placement._make((right * PIXEL_M, -down * PIXEL_M, *own, names))
