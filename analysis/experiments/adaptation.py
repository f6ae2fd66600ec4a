"""How many of a fire's own blocks a model needs, alone or added to the rows of other regions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from embercube.analysis.errors import Unsupported
from embercube.analysis.protocol.pooled_rows import TrainingRows
from embercube.analysis.protocol.settings import DETAILED, HELD_OUT
from embercube.analysis.protocol.target import TargetFire, shared
from embercube.analysis.stats.metrics import aucs

VERSION = 1
SETTINGS = (*HELD_OUT, *DETAILED, "c", "local_blocks", "draws")
INDEPENDENT = True
COLUMNS = ["fire", "descriptor", "training", "blocks", "draw", "auc", "local_rows", "redraws"]
TABLES = {"adaptation": COLUMNS}
MOST_REDRAWS = 1000


@dataclass(frozen=True, eq=False)
class BlockDraws:
    """A (draws, rows) mask of local rows, and the table columns that describe each draw."""

    local: np.ndarray
    labels: dict[str, np.ndarray]


def run(fire: TargetFire) -> None:
    fire.require_detailed()
    draws = block_draws(fire)
    for size in fire.settings.local_blocks:
        if size and size not in draws.labels["blocks"]:
            fire.skip(f"no draw of {size} blocks has both classes and leaves both to score")
    for descriptor in fire.descriptors:
        scores = fire.fit(fire.matrix(descriptor), fire.burned, draws.local, fire.block).scores(
            fire.x(descriptor)
        )
        auc = aucs(fire.burned, scores, ~draws.local)
        fire.add("adaptation", descriptor=descriptor, training="local", **draws.labels, auc=auc)
        with fire.part("pooled"):
            found = adapt(fire, descriptor, fire.held_out_rows(descriptor))
            fire.add("adaptation", descriptor=descriptor, training="pooled", **found)


@shared
def block_draws(fire: TargetFire) -> BlockDraws:
    """Draw sets of blocks, the same for every descriptor. Both the set and the rest hold both classes."""
    ones = np.bincount(fire.block, fire.burned)
    zeros = np.bincount(fire.block) - ones
    chosen, labels = [], []
    for size in sorted(size for size in set(fire.settings.local_blocks) if 0 < size < len(ones)):
        rng, draws = fire.rng("adaptation", size), fire.settings.draws
        found: list[tuple[np.ndarray, int]] = []
        redraws = 0
        while len(found) < draws and redraws < MOST_REDRAWS and min(map(np.count_nonzero, (ones, zeros))) > 1:
            blocks = rng.permutation(len(ones))[:size]
            if 0 < ones[blocks].sum() < ones.sum() and 0 < zeros[blocks].sum() < zeros.sum():
                found.append((blocks, redraws))
                redraws = 0
            else:
                redraws += 1
        chosen += [np.isin(np.arange(len(ones)), blocks)[fire.block] for blocks, _ in found]
        labels += [(size, draw, redraws) for draw, (_, redraws) in enumerate(found)]
    if not chosen:
        raise Unsupported("no draw of its blocks has both classes and leaves both to score")
    local = np.array(chosen)
    columns = dict(zip(("blocks", "draw", "redraws"), np.transpose(labels), strict=True))
    return BlockDraws(local, columns | {"local_rows": local.sum(axis=1)})


def adapt(fire: TargetFire, descriptor: str, others: TrainingRows) -> dict[str, Any]:
    """Return the table columns for models of other fires' rows plus each draw, and plus none."""
    draws = block_draws(fire)
    local, labels = draws.local, draws.labels
    if 0 in fire.settings.local_blocks:
        local = np.pad(local, ((1, 0), (0, 0)))
        labels = {name: np.append(0, values) for name, values in labels.items()}
    x = fire.study.features.matrix(descriptor, np.vstack([others.x.values, fire.matrix(descriptor).values]))
    train = np.pad(local, ((0, 0), (len(others), 0)), constant_values=True)
    groups = np.append(-1 - others.fire, fire.block)
    fits = fire.fit(x, np.append(others.burned, fire.burned), train, groups)
    return labels | {"auc": aucs(fire.burned, fits.scores(fire.x(descriptor)), ~local)}
