"""Read a map's tiles from several sources at once, with no cube."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from embercube.cube.grid import Window
from embercube.cube.maps.design import Pixels
from embercube.cube.sources import any_grid
from embercube.cube.sources.base import Found, Source
from embercube.zarr_store.layer import VALUES

Skipped = dict[str, dict[str, str]]
"""By descriptor, why its source left some inputs out."""


def read_together(
    sources: Mapping[str, tuple[Source, Found]], tiles: Sequence[Window]
) -> Iterator[tuple[Window, Pixels, Skipped]]:
    """Yield each tile with the arrays of all sources.

    Sources yield tiles in orders of their own, so all but the widest wait on this machine's disk.
    """
    skipped: dict[Window, Skipped] = {tile: {} for tile in tiles}
    if not sources:
        yield from ((tile, {}, {}) for tile in tiles)
        return
    layers = {name: found.layer for name, (_, found) in sources.items()}
    needed = {name: [VALUES, *["scale"] * (layer.encoding == "scaled")] for name, layer in layers.items()}
    *early, last = sorted(sources, key=lambda name: len(layers[name].bands))
    with tempfile.TemporaryDirectory(prefix="embercube-tiles-") as folder:

        def path(name: str, tile: Window, array: str) -> Path:
            return Path(folder, f"{name}.{tile.top}.{tile.left}.{array}.npy")

        for name in [*early, last]:
            for read in any_grid.read(*sources[name], tiles):
                tile = read.window
                skipped[tile][name] = read.skipped
                if name != last:
                    for array in needed[name]:
                        np.save(path(name, tile, array), read.arrays[array])
                else:
                    pixels = {n: {a: np.load(path(n, tile, a)) for a in needed[n]} for n in early}
                    pixels[last] = {array: read.arrays[array] for array in needed[last]}
                    yield tile, pixels, skipped.pop(tile)
                    pixels.clear()
                del read
    if skipped:
        raise RuntimeError(f"the source of {last} yielded no tile for {next(iter(skipped))}")
