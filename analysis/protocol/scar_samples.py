"""The rows of a fire's real scar and of made-up ones, drawn alike."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from embercube.analysis.protocol.target import TargetFire
from embercube.analysis.stats.folds import fewest_blocks
from embercube.analysis.stats.patches import draw_patches, evenly_dense


@dataclass(frozen=True, eq=False)
class ScarSample:
    """A scar, real or made up: its rows as in `Sample`, and its metres east and north of the real one."""

    offset: np.ndarray
    values: np.ndarray
    burned: np.ndarray
    block: np.ndarray


def scar_samples(fire: TargetFire, count: int) -> Iterator[ScarSample]:
    """Yield the real scar, then made-up ones: `count` moved in its cube, or else patches of its rows."""
    ones = fire.settings.placebo_rows // 4
    sizes = ones, fire.settings.placebo_rows - ones
    return (_patches if fire.data.placements is None else _moved)(fire, sizes, count)


def _moved(fire: TargetFire, sizes: tuple[int, int], count: int) -> Iterator[ScarSample]:
    assert fire.data.placements is not None
    for drawn in fire.data.placements(sizes, count, fire.rng("placebo")):
        # A column that the cube lacks belongs to a descriptor that the fire goes without, and is never used.
        place = {name: index for index, name in enumerate(drawn.names)}
        columns = [place.get(name, 0) for name in fire.study.features.used]
        rows = np.argsort(drawn.block, kind="stable")
        values = drawn.values.take(rows, axis=0).take(columns, axis=1)
        block = np.unique(drawn.block[rows], return_inverse=True)[1]
        yield ScarSample(np.array([drawn.east_m, drawn.north_m]), values, drawn.burned[rows], block)


def _patches(fire: TargetFire, sizes: tuple[int, int], count: int) -> Iterator[ScarSample]:
    kept = evenly_dense(fire.sample.xy, fire.burned, fire.rng("placebo thinning"))
    xy, labels, blocks = fire.sample.xy[kept], fire.burned[kept], fire.block[kept]
    real = xy[labels].mean(axis=0)
    fewest = min(fire.settings.folds, fewest_blocks(blocks, labels)) if fire.has_folds else 1

    def fills_folds(rows: np.ndarray) -> bool:
        return bool(np.count_nonzero(np.bincount(blocks[rows])) >= fewest)

    for centre, rows, burned in draw_patches(xy, labels, sizes, count, fire.rng("placebo"), fills_folds):
        block = np.unique(blocks[rows], return_inverse=True)[1]
        yield ScarSample(centre - real, fire.sample.values[kept[rows]], burned, block)
