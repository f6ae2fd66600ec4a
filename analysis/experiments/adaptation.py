"""How many of a fire's own blocks a model needs, alone or added to the rows of other regions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from embercube.analysis.errors import Unsupported
from embercube.analysis.protocol.case import Case, shared
from embercube.analysis.protocol.pool import Rows
from embercube.analysis.stats.metrics import aucs

APART = True
COLUMNS = ["fire", "descriptor", "training", "blocks", "draw", "auc", "local_rows", "redraws"]
TABLES = {"adaptation": COLUMNS}
MOST_REDRAWS = 1000


@dataclass(frozen=True, eq=False)
class Draws:
    """A (draws, rows) mask of local rows, and the table columns that describe each draw."""

    local: np.ndarray
    labels: dict[str, np.ndarray]


def run(case: Case) -> None:
    case.require_detailed()
    draws = block_draws(case)
    for size in case.settings.local_blocks:
        if size and size not in draws.labels["blocks"]:
            case.skip(f"no draw of {size} blocks has both classes and leaves both to score")
    for descriptor in case.descriptors:
        x = case.x(descriptor)
        scores = case.fit(x, case.burned, draws.local, case.block).scores(x)
        labels = {"fire": case.name, "descriptor": descriptor}
        case.add(
            "adaptation",
            **labels,
            training="local",
            **draws.labels,
            auc=aucs(case.burned, scores, ~draws.local),
        )
        with case.part("pooled"):
            case.add(
                "adaptation",
                **labels,
                training="pooled",
                **adapt(case, descriptor, case.held_out_rows(descriptor)),
            )


@shared
def block_draws(case: Case) -> Draws:
    """Draw sets of blocks, the same for every descriptor. Both the set and the rest hold both classes."""
    ones = np.bincount(case.block, case.burned)
    zeros = np.bincount(case.block) - ones
    chosen, labels = [], []
    for size in sorted(size for size in set(case.settings.local_blocks) if 0 < size < len(ones)):
        rng, draws = case.rng("adaptation", size), case.settings.draws
        found: list[tuple[np.ndarray, int]] = []
        redraws = 0
        while len(found) < draws and redraws < MOST_REDRAWS and min(map(np.count_nonzero, (ones, zeros))) > 1:
            blocks = rng.permutation(len(ones))[:size]
            if 0 < ones[blocks].sum() < ones.sum() and 0 < zeros[blocks].sum() < zeros.sum():
                found.append((blocks, redraws))
                redraws = 0
            else:
                redraws += 1
        chosen += [np.isin(np.arange(len(ones)), blocks)[case.block] for blocks, _ in found]
        labels += [(size, draw, redraws) for draw, (_, redraws) in enumerate(found)]
    if not chosen:
        raise Unsupported("no draw of its blocks has both classes and leaves both to score")
    local = np.array(chosen)
    columns = dict(zip(("blocks", "draw", "redraws"), np.transpose(labels), strict=True))
    return Draws(local, columns | {"local_rows": local.sum(axis=1)})


def adapt(case: Case, descriptor: str, others: Rows) -> dict[str, Any]:
    """Return the table columns for models of other fires' rows plus each draw, and plus none."""
    draws = block_draws(case)
    local, labels = draws.local, draws.labels
    if 0 in case.settings.local_blocks:
        local = np.pad(local, ((1, 0), (0, 0)))
        labels = {name: np.append(0, values) for name, values in labels.items()}
    x = case.x(descriptor)
    train = np.pad(local, ((0, 0), (len(others), 0)), constant_values=True)
    groups = np.append(-1 - others.fire, case.block)
    fits = case.fit(np.vstack([others.x, x]), np.append(others.burned, case.burned), train, groups)
    return labels | {"auc": aucs(case.burned, fits.scores(x), ~local)}
