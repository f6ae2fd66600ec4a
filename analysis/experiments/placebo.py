"""Whether the real scar scores higher than made-up scars in the same landscape.

A scar is one connected patch, and smooth features tell any patch from its surroundings. So chance for this
design is the AUC of a made-up scar, which may be far above 0.5.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from embercube.analysis.errors import Unsupported
from embercube.analysis.protocol.design import StudyDesign
from embercube.analysis.protocol.scar_samples import ScarSample, scar_samples
from embercube.analysis.protocol.settings import DETAILED, HELD_OUT
from embercube.analysis.protocol.target import TargetFire
from embercube.analysis.stats.folds import Folds, fewest_blocks
from embercube.analysis.stats.metrics import auc, aucs
from embercube.analysis.stats.seeds import stream

VERSION = 2
SETTINGS = (*DETAILED, *HELD_OUT, "c", "max_neighbours", "placebos", "placebo_rows", "reference")
SLOW = True
_TEST = ("p_value", "placebo_low", "placebo_high", "placebos", "method", "model")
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
OWN, NEAREST = "own blocks", "nearest fires"
LEVEL = 0.05
FEWEST_PLACEBOS = 19
"""With fewer, no p-value could reach `LEVEL`."""
FEWEST_FOLDS = 3
Scored = tuple[ScarSample, dict[str, float], dict[str, Any]]
"""A scar, its AUC by descriptor, and its other columns of `placebo_placements`."""


def run(fire: TargetFire) -> None:
    fire.require_detailed()
    wanted = fire.settings.placebos
    method = PATCHES if fire.data.placements is None else MOVED
    scored = _by_own_blocks(fire) if fire.has_folds else _by_nearest_fires(fire)
    found: list[dict[str, float]] = []
    for scar, own, facts in islice(scored, wanted + 1):
        east, north = scar.offset
        place = {"placement": len(found), "east_m": east, "north_m": north}
        fire.add("placebo_placements", **place, descriptor=list(own), auc=list(own.values()), **facts)
        found.append(own)
        sizes = {"burned": scar.burned.sum(), "controls": (~scar.burned).sum()}
    if len(found) <= wanted:
        reason = f"only {len(found) - 1} of {wanted} made-up scars found enough burned and control pixels"
        if len(found) <= FEWEST_PLACEBOS:
            raise Unsupported(reason)
        fire.skip(reason)

    scores = {descriptor: np.array([own[descriptor] for own in found]) for descriptor in found[0]}
    reference = fire.study.features.reference(fire.settings.reference)
    for descriptor, values in scores.items():
        labels = {"descriptor": descriptor, "method": method, "model": OWN if fire.has_folds else NEAREST}
        fire.add("placebo", **labels, **sizes, **_compare(values, "auc"))
        if descriptor != reference and reference in scores:
            gain = _compare(values - scores[reference], "difference")
            fire.add("placebo_differences", **labels, reference=reference, **gain)


def _by_own_blocks(fire: TargetFire) -> Iterator[Scored]:
    """Cross-validate the real scar, then made-up ones, each on fresh folds: fewer if it has few blocks."""
    for number, scar in enumerate(scar_samples(fire, fire.settings.placebos)):
        count = min(fire.settings.folds, max(fewest_blocks(scar.block, scar.burned), FEWEST_FOLDS))
        try:
            folds = Folds.draw(scar.block, scar.burned, count, 1, fire.rng("placebo folds", number))
        except Unsupported as reason:
            if not number:
                raise Unsupported(f"in the test's smaller sample, {reason}") from None
            continue
        scores, converged = {}, []
        for descriptor in fire.descriptors:
            x = fire.study.features.select(descriptor, scar.values)
            fits = fire.fit(x, scar.burned, folds.train, scar.block)
            scores[descriptor] = float(aucs(scar.burned, fits.scores(x.encoded()), folds.test).mean())
            converged.append(bool(fits.converged.all()))
        yield scar, scores, {"folds": folds.count, "converged": converged}


def _by_nearest_fires(fire: TargetFire) -> Iterator[Scored]:
    """Score the real scar, then made-up ones, with one model of other fires for each descriptor."""
    may_train = trainers(fire.study, fire.index)
    if not may_train.any():
        raise Unsupported("it is too small for folds, and no other fire can train for its test")
    scars = scar_samples(fire, fire.settings.placebos + 1)
    real, spare = next(scars), next(scars, None)
    # Land cleared of training rows around the real scar would set that scar apart. So it is cleared around
    # a spare placement, which is not scored. Patches all lie among the fire's rows, so there it stays.
    shift = np.zeros(2) if spare is None or fire.data.placements is None else spare.offset
    moved = tuple(fire.sample.step(shift).tolist())
    fits = {}
    for descriptor in fire.descriptors:
        among = may_train & fire.study.having(descriptor)
        if len(sources := fire.study.nearest(fire.index, among, fire.settings.max_neighbours)):
            rows, _ = fire.models.nearby_rows(fire.index, descriptor, sources, shift=moved)
            fits[descriptor] = fire.fit(rows.x, rows.burned)
        else:
            fire.skip(f"no fire that can train for its test has {descriptor}")
    converged = [bool(fit.converged[0]) for fit in fits.values()]
    for scar in chain([real], scars):
        x = {name: fire.study.features.select(name, scar.values).encoded() for name in fits}
        found = {name: auc(scar.burned, fit.scores(x[name])[0]) for name, fit in fits.items()}
        yield scar, found, {"folds": 0, "converged": converged}


def trainers(study: StudyDesign, target: int) -> np.ndarray:
    """Return the mask of the fires that may train for the test of a fire without folds.

    Two fires that trained for each other would pass or fail together, and their ranks could not be combined.
    So the fires that are tested in this way stand in a seeded order, and none trains for one before it.
    """
    small = sorted(index for index in study.detailed if study.fires[index].no_folds)
    small.sort(key=lambda index: stream(study.seed, "placebo order", study.names[index]).random())
    allowed = study.benchmark | study.region(target)
    allowed[small[small.index(target) :]] = False
    return allowed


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
