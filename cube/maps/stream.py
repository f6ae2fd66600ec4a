"""Read a map's tiles from several sources at once, with no cube."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from shapely.geometry.base import BaseGeometry

from embercube.cube.batches import batches
from embercube.cube.grid import Window
from embercube.cube.maps.design import Pixels
from embercube.cube.maps.land import Land, near
from embercube.cube.sampling.labels import covered
from embercube.cube.sources.base import Found, Source
from embercube.zarr_store.layer import VALUES

MASK = "label"
"""The name, which no descriptor can have, of the source that tells what cannot burn."""


@dataclass
class Ground:
    """One tile. `skipped` holds, by descriptor, the inputs that its source left out."""

    tile: Window
    pixels: Pixels
    inside: np.ndarray
    non_burnable: np.ndarray
    skipped: dict[str, dict[str, str]]


@dataclass(frozen=True)
class Feed:
    """Tiles of some land, and the sources that describe it.

    Parameters
    ----------
    non_burnable
        The codes of the source `MASK` that cannot burn; None stands for every value but zero.
    """

    land: Land
    sources: Mapping[str, tuple[Source, Found]]
    non_burnable: tuple[int, ...] | None = None

    def split(self, tiles: Sequence[Window], slots: int) -> list["Feed"]:
        """Share some of the tiles out among tasks, each with only its part of the outline."""
        side, feeds = min(source.task_tiles for source, _ in self.sources.values()), []
        for batch in batches(tiles, [list(range(len(tiles)))], side, slots) if tiles else []:
            own = [tiles[number] for number in batch]
            window = Window.hull(*own)
            for outline in near([self.land.outline], window):
                feeds.append(replace(self, land=Land(outline, window, own)))
        return feeds

    def __iter__(self) -> Iterator[Ground]:
        """Sources yield tiles in orders of their own, so all but the widest wait on this machine's disk."""
        *early, last = sorted(
            self.sources, key=lambda name: (name != MASK, len(self.sources[name][1].layer.bands))
        )
        skipped: dict[Window, dict[str, dict[str, str]]] = {tile: {} for tile in self.land.tiles}
        with tempfile.TemporaryDirectory(prefix="embercube-tiles-") as folder:

            def path(name: str, tile: Window, array: str) -> Path:
                return Path(folder, f"{name}.{tile.top}.{tile.left}.{array}.npy")

            for name in [*early, last]:
                source, found = self.sources[name]
                for read in source.read(found, self.land.tiles):
                    tile = read.window
                    skipped[tile][name] = read.skipped
                    if name != last:
                        for array in self._needed(name):
                            np.save(path(name, tile, array), read.arrays[array])
                    else:
                        pixels = {n: {a: np.load(path(n, tile, a)) for a in self._needed(n)} for n in early}
                        pixels[last] = {array: read.arrays[array] for array in self._needed(last)}
                        inside = cover([self.land.outline], tile)
                        yield Ground(tile, pixels, inside, self._mask(tile, pixels), skipped.pop(tile))
                        pixels.clear()
                    del read
        if skipped:
            raise RuntimeError(f"the source of {last} yielded no tile for {next(iter(skipped))}")

    def _needed(self, name: str) -> list[str]:
        return [VALUES, "scale"] if self.sources[name][1].layer.encoding == "scaled" else [VALUES]

    def _mask(self, tile: Window, pixels: dict[str, dict[str, np.ndarray]]) -> np.ndarray:
        if MASK not in pixels:
            return np.zeros(tile.shape, bool)
        values = np.nan_to_num(self.sources[MASK][1].layer.decode(pixels.pop(MASK))[0])
        return values != 0 if self.non_burnable is None else np.isin(values, self.non_burnable)


def cover(shapes: Sequence[BaseGeometry], tile: Window) -> np.ndarray:
    """Return the pixels whose centres lie in any of the shapes, which may be far larger than the tile."""
    return covered(near(shapes, tile), tile)
