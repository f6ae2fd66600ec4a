"""How well models of other fires score a fire: one by one, its neighbours together, and the other regions."""

import numpy as np

from embercube.analysis.errors import Unsupported
from embercube.analysis.models.linear import LinearFits, Probes
from embercube.analysis.protocol.settings import DETAILED, FOLDS, HELD_OUT
from embercube.analysis.protocol.target import TargetFire
from embercube.analysis.protocol.transfer_models import TransferModel
from embercube.analysis.protocol.tuning import tune_held_out

VERSION = 1
SETTINGS = (*FOLDS, *HELD_OUT, *DETAILED, "c", "c_grid", "draws", "max_pairs", "max_neighbours")
PAIRS = True
TABLES = {
    "transfer": [
        *("source", "target", "descriptor", "auc", "fold_auc", "kind", "sources", "train_rows"),
        *("dropped_share", "distance_km", "years_apart", "converged"),
    ],
    "transfer_sources": ["target", "descriptor", "sources", "draw", "auc", "fold_auc"],
    "transfer_regularisation": ["target", "descriptor", "c", "inner_auc", "chosen", "auc", "fold_auc"],
}
SOURCE_NAMES = {"held_out": "(other regions)", "neighbours": "(neighbours)"}


def run(fire: TargetFire) -> None:
    if len(fire.study.fires) == 1:
        raise Unsupported("the study has one fire, so no other region was available")
    _pairs(fire)
    for descriptor in fire.descriptors:
        if len(neighbours := fire.study.neighbours(fire.index, fire.study.having(descriptor))):
            with fire.part("neighbours"):
                _add(fire, descriptor, "neighbours", fire.models.nearby(fire.index, descriptor, neighbours))
        with fire.part("held out"):
            _add(fire, descriptor, "held_out", fire.held_out(descriptor))
            with fire.part("number of sources and regularisation"):
                fire.require_detailed()
                _by_sources(fire, descriptor)
                with fire.part("regularisation"):
                    _by_regularisation(fire, descriptor)


def _add(fire: TargetFire, descriptor: str, kind: str, model: TransferModel) -> None:
    """Record the scores of a model of several fires, and hand on its weights."""
    (found,) = fire.judge_models([model], descriptor)
    fire.add("transfer", source=SOURCE_NAMES[kind], descriptor=descriptor, kind=kind, **found)
    if isinstance(model.fit, LinearFits):
        probes = fire.output.probes.setdefault(descriptor, Probes())
        setattr(probes, kind, model.fit.model(0, fire.study.features.names(descriptor)))


def _pairs(fire: TargetFire) -> None:
    study = fire.study
    partners = study.partners(fire.index).tolist()
    models: dict[str, dict[int, TransferModel]] = {}
    for source in partners:
        with fire.part(f"from {study.names[source]}"):
            for descriptor in fire.descriptors:
                if study.having(descriptor)[source]:
                    model = fire.models.single(fire.index, descriptor, source)
                    models.setdefault(descriptor, {})[source] = model
    found = {
        descriptor: dict(zip(own, fire.judge_models(list(own.values()), descriptor), strict=True))
        for descriptor, own in models.items()
    }
    distances, years = study.distances(fire.index), study.years[fire.index] - study.years
    for source in partners:
        pair = {"source": study.names[source], "distance_km": distances[source], "years_apart": years[source]}
        for descriptor in fire.descriptors:
            if source in found.get(descriptor, ()):
                fire.add("transfer", descriptor=descriptor, kind="pair", **pair, **found[descriptor][source])


def source_sets(count: int, draws: int, rng: np.random.Generator) -> list[tuple[int, ...]]:
    """Return up to `draws` different sets of each size: 1, 2, 3, 4, 8, 16, ... and all `count` sources."""
    sizes = sorted({size for size in (3, count, *(2**power for power in range(20))) if size <= count})
    found = []
    for size in sizes:
        drawn = (tuple(sorted(rng.permutation(count)[:size].tolist())) for _ in range(10 * draws))
        found += list(dict.fromkeys(drawn))[:draws]
    return found


def _by_sources(fire: TargetFire, descriptor: str) -> None:
    rows = fire.held_out_rows(descriptor)
    counts = np.bincount(rows.fire)
    counts = counts[counts > 0]
    sets = source_sets(len(counts), fire.settings.draws, fire.rng("sources"))
    train = np.array([np.bincount(chosen, minlength=len(counts)) > 0 for chosen in sets]).repeat(
        counts, axis=1
    )
    sizes = [len(chosen) for chosen in sets]
    fits = fire.fit(rows.x, rows.burned, train, rows.fire)
    for k, found in enumerate(fire.scorer.judge_fits(fits, descriptor)):
        labels = {"sources": sizes[k], "draw": k - sizes.index(sizes[k])}
        fire.add("transfer_sources", descriptor=descriptor, **labels, **found)


def _by_regularisation(fire: TargetFire, descriptor: str) -> None:
    fire.require_probe()
    tuned = tune_held_out(fire, descriptor)
    for k, found in enumerate(fire.scorer.judge_fits(tuned.fits, descriptor)):
        labels = {"c": tuned.grid[k], "inner_auc": tuned.inner_auc[k], "chosen": k == tuned.best}
        fire.add("transfer_regularisation", descriptor=descriptor, **labels, **found)
