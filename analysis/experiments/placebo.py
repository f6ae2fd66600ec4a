"""Whether the real scar scores higher than made-up scars in the same landscape.

A scar is one connected patch, and smooth features tell any patch from its surroundings. So chance for this
design is the AUC of a made-up scar, which may be far above 0.5.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from embercube.analysis.errors import Unsupported
from embercube.analysis.protocol.design import StudyDesign
from embercube.analysis.protocol.settings import DETAILED
from embercube.analysis.protocol.target import TargetFire
from embercube.analysis.stats.folds import Folds, fewest_blocks
from embercube.analysis.stats.metrics import aucs
from embercube.analysis.stats.patches import draw_patches, evenly_dense

VERSION = 1
SETTINGS = (*DETAILED, "c", "placebos", "placebo_rows", "reference")
SLOW = True
_TEST = ("p_value", "placebo_low", "placebo_high", "placebos", "method")
TABLES = {
    "placebo": ["fire", "descriptor", "auc", "placebo_auc", *_TEST, "burned", "controls", "verdict"],
    "placebo_differences": [
        *("fire", "descriptor", "reference", "difference", "placebo_difference", *_TEST, "verdict")
    ],
    "placebo_placements": [
        *("fire", "descriptor", "placement", "east_m", "north_m", "folds", "auc", "converged")
    ],
    "placebo_combined": ["descriptor", "reference", "fires", "mean_rank", "p_value", "verdict", "names"],
}
MOVED, PATCHES = "moved scar", "patches"
LEVEL = 0.05
FEWEST_PLACEBOS = 19
"""With fewer, no p-value could reach `LEVEL`."""
FEWEST_FOLDS = 3


@dataclass(frozen=True, eq=False)
class ScarSample:
    """A scar, real or made up: its rows as in `Sample`, and its metres east and north of the real one."""

    offset: np.ndarray
    values: np.ndarray
    burned: np.ndarray
    block: np.ndarray


def run(fire: TargetFire) -> None:
    fire.require_folds()
    fire.require_detailed()
    wanted = fire.settings.placebos
    method = PATCHES if fire.data.placements is None else MOVED
    found: list[list[float]] = []
    for placement, folds in islice(_with_folds(fire, method), wanted + 1):
        found.append(_score(fire, placement, folds, len(found)))
        sizes = {"burned": placement.burned.sum(), "controls": (~placement.burned).sum()}
    if len(found) <= wanted:
        reason = f"only {len(found) - 1} of {wanted} made-up scars found enough burned and control pixels"
        if len(found) <= FEWEST_PLACEBOS:
            raise Unsupported(reason)
        fire.skip(reason)

    scores = dict(zip(fire.descriptors, np.transpose(found), strict=True))
    reference = fire.study.features.reference(fire.settings.reference)
    for descriptor, own in scores.items():
        labels = {"descriptor": descriptor, "method": method}
        fire.add("placebo", **labels, **sizes, **_compare(own, "auc"))
        if descriptor != reference and reference in scores:
            gain = _compare(own - scores[reference], "difference")
            fire.add("placebo_differences", **labels, reference=reference, **gain)


def _with_folds(fire: TargetFire, method: str) -> Iterator[tuple[ScarSample, Folds]]:
    """Yield the real placement, then made-up ones, each with fresh folds: fewer if it has few blocks."""
    ones = fire.settings.placebo_rows // 4
    sizes = ones, fire.settings.placebo_rows - ones
    for number, placement in enumerate((_moved if method == MOVED else _patches)(fire, sizes)):
        blocks = fewest_blocks(placement.block, placement.burned)
        count = min(fire.settings.folds, max(blocks, FEWEST_FOLDS))
        try:
            folds = Folds.draw(placement.block, placement.burned, count, 1, fire.rng("placebo folds", number))
        except Unsupported as reason:
            if not number:
                raise Unsupported(f"in the test's smaller sample, {reason}") from None
        else:
            yield placement, folds


def _moved(fire: TargetFire, sizes: tuple[int, int]) -> Iterator[ScarSample]:
    assert fire.data.placements is not None
    for drawn in fire.data.placements(sizes, fire.settings.placebos, fire.rng("placebo")):
        # A column that the cube lacks belongs to a descriptor that the fire goes without, and is never used.
        place = {name: index for index, name in enumerate(drawn.names)}
        columns = [place.get(name, 0) for name in fire.study.features.used]
        rows = np.argsort(drawn.block, kind="stable")
        values = drawn.values.take(rows, axis=0).take(columns, axis=1)
        block = np.unique(drawn.block[rows], return_inverse=True)[1]
        yield ScarSample(np.array([drawn.east_m, drawn.north_m]), values, drawn.burned[rows], block)


def _patches(fire: TargetFire, sizes: tuple[int, int]) -> Iterator[ScarSample]:
    kept = evenly_dense(fire.sample.xy, fire.burned, fire.rng("placebo thinning"))
    xy, labels, blocks = fire.sample.xy[kept], fire.burned[kept], fire.block[kept]
    real = xy[labels].mean(axis=0)
    fewest = min(fire.settings.folds, fewest_blocks(blocks, labels))

    def fills_folds(rows: np.ndarray) -> bool:
        return bool(np.count_nonzero(np.bincount(blocks[rows])) >= fewest)

    patches = draw_patches(xy, labels, sizes, fire.settings.placebos, fire.rng("placebo"), fills_folds)
    for centre, rows, burned in patches:
        block = np.unique(blocks[rows], return_inverse=True)[1]
        yield ScarSample(centre - real, fire.sample.values[kept[rows]], burned, block)


def _score(fire: TargetFire, placement: ScarSample, folds: Folds, number: int) -> list[float]:
    """Record and return each descriptor's mean test AUC."""
    features, scores, converged = fire.study.features, [], []
    for descriptor in fire.descriptors:
        x = features.encode(descriptor, placement.values.take(features.indices(descriptor), axis=1))
        fits = fire.fit(x, placement.burned, folds.train, placement.block)
        scores.append(float(aucs(placement.burned, fits.scores(x), folds.test).mean()))
        converged.append(bool(fits.converged.all()))
    east, north = placement.offset
    labels = {"placement": number, "east_m": east, "north_m": north, "folds": folds.count}
    fire.add("placebo_placements", **labels, descriptor=fire.descriptors, auc=scores, converged=converged)
    return scores


def _compare(values: np.ndarray, name: str) -> dict[str, Any]:
    """Rank the first value among the others. Ties, and values that are missing, count against it."""
    real, placebos = values[0], values[1:]
    p_value = (1 + np.count_nonzero(~(placebos < real))) / len(values)
    spread = {"placebo_low": placebos.min(), "placebo_high": placebos.max(), "placebos": len(placebos)}
    test = {"p_value": p_value, "verdict": verdict(p_value)}
    return {name: real, f"placebo_{name}": placebos.mean(), **test, **spread}


def verdict(p_value: float) -> str:
    """The test misses most smooth signals, so a large p-value never means that there is no skill."""
    return "above the placebos" if p_value <= LEVEL else "inconclusive"


def finish(tables: Mapping[str, pd.DataFrame], study: StudyDesign) -> dict[str, pd.DataFrame]:
    """Combine the ranks of fires that share no land."""
    rows = []
    for table in (tables["placebo"].assign(reference=""), tables["placebo_differences"]):
        for (descriptor, reference), own in table.groupby(["descriptor", "reference"], sort=False):
            own = own[own["fire"].isin(_apart(study, own["fire"]))]
            p_value = rank_sum_p(own["p_value"].tolist(), own["placebos"].tolist())
            found = len(own), own["p_value"].mean(), p_value, verdict(p_value), "; ".join(own["fire"])
            rows.append((descriptor, reference, *found))
    return {"placebo_combined": pd.DataFrame(rows, columns=TABLES["placebo_combined"])}


def _apart(study: StudyDesign, names: pd.Series) -> list[str]:
    """Choose fires whose rows lie in circles that do not meet, those with the most burned blocks first."""
    chosen: list[int] = []
    among = np.flatnonzero(pd.Series(study.names).isin(names)).tolist()
    for index in sorted(among, key=lambda index: -study.fires[index].burned_blocks):
        if (1000 * study.distances(index)[chosen] > study.radii[chosen] + study.radii[index]).all():
            chosen.append(index)
    return study.names[chosen].tolist()


def rank_sum_p(p_values: Sequence[float], placebos: Sequence[int]) -> float:
    """Return the exact chance of so low a sum of ranks, if each real scar is as likely at any rank."""
    chances, total = np.ones(1), 0
    for p_value, count in zip(p_values, placebos, strict=True):
        chances = np.convolve(chances, np.full(count + 1, 1 / (count + 1)))
        total += round(p_value * (count + 1)) - 1
    return min(1.0, float(f"{chances[: total + 1].sum():.12g}"))
