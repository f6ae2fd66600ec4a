"""Draw a sample from tiles that are built on a worker's own disk and thrown away."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace

from embercube.cube.fill import TileRequest, fill_descriptor
from embercube.cube.grid import Window
from embercube.cube.sampling.labelling import Labelling
from embercube.cube.sampling.sample import Draw, draw_tiles
from embercube.cube.sources.base import Found, Source
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.location import Location


def draw_from_sources(
    cube: Cube,
    descriptors: Mapping[str, tuple[Source, Found]],
    labelling: Labelling,
    tiles: Sequence[Window],
    seed: int,
) -> Draw:
    """Return the draw that the stored cube would give, with each layer's tile markers."""
    with tempfile.TemporaryDirectory(prefix="embercube-tiles-") as folder:
        scratch = replace(cube, location=Location.of(folder))
        labelling.fill(scratch, tiles)
        for name, (source, found) in descriptors.items():
            fill_descriptor(name, source, [TileRequest(scratch, found, tiles)])
        markers = {name: scratch.markers(name) for name in scratch.layers}
        return replace(draw_tiles(scratch, tiles, labelling.settings, seed), markers=markers)
