"""How well models of other fires score a fire: one by one, its neighbours together, and the other regions."""

from typing import Any

import numpy as np

from embercube.analysis.errors import Unsupported
from embercube.analysis.models.linear import LinearFits
from embercube.analysis.protocol.case import Case
from embercube.analysis.protocol.crew import Trained
from embercube.analysis.protocol.saved import dump_probes, probe_path
from embercube.analysis.protocol.tuning import tune_held_out

PAIRS = True
TABLES = {
    "transfer": [
        *(
            "source",
            "target",
            "descriptor",
            "auc",
            "fold_auc",
            "kind",
            "sources",
            "train_rows",
            "dropped_share",
        ),
        *("distance_km", "years_apart", "converged"),
    ],
    "transfer_sources": ["target", "descriptor", "sources", "draw", "auc", "fold_auc"],
    "transfer_regularisation": ["target", "descriptor", "c", "inner_auc", "chosen", "auc", "fold_auc"],
}
SOURCE_NAMES = {"held_out": "(other regions)", "neighbours": "(neighbours)"}


def run(case: Case) -> None:
    if len(case.study.sites) == 1:
        raise Unsupported("the study has one fire, so no other region was available")
    _pairs(case)
    models: dict[str, dict[str, Any]] = {}
    for descriptor in case.descriptors:
        trained: dict[str, Trained] = {}
        neighbours = case.study.neighbours(case.index, case.study.having(descriptor))
        if len(neighbours):
            with case.part("neighbours"):
                trained["neighbours"] = case.crew.nearby(case.index, descriptor, neighbours)
        with case.part("held out"):
            trained["held_out"] = case.held_out(descriptor)
        for kind, model in trained.items():
            found = case.judge_model(model, descriptor)
            case.add(
                "transfer",
                source=SOURCE_NAMES[kind],
                target=case.name,
                descriptor=descriptor,
                kind=kind,
                **found,
            )
            if isinstance(model.fit, LinearFits):
                models.setdefault(descriptor, {})[kind] = model.fit.model(
                    0, case.study.features.names(descriptor)
                )
        if "held_out" in trained:
            with case.part("number of sources and regularisation"):
                case.require_detailed()
                _by_sources(case, descriptor)
                with case.part("regularisation"):
                    _by_regularisation(case, descriptor)
    if models:
        case.keep(probe_path(case.fire.slug, "transfer"), dump_probes(models))


def _pairs(case: Case) -> None:
    study = case.study
    distances = study.distances(case.index)
    for source in study.partners(case.index).tolist():
        with case.part(f"from {study.names[source]}"):
            for descriptor in case.descriptors:
                if study.having(descriptor)[source]:
                    case.add(
                        "transfer",
                        source=study.names[source],
                        target=case.name,
                        descriptor=descriptor,
                        kind="pair",
                        distance_km=distances[source],
                        years_apart=study.years[case.index] - study.years[source],
                        **case.judge_model(case.crew.single(case.index, descriptor, source), descriptor),
                    )


def source_sets(count: int, draws: int, rng: np.random.Generator) -> list[tuple[int, ...]]:
    """Return up to `draws` different sets of each size: 1, 2, 3, 4, 8, 16, ... and all `count` sources."""
    sizes = sorted({size for size in (3, count, *(2**power for power in range(20))) if size <= count})
    found = []
    for size in sizes:
        drawn = (tuple(sorted(rng.permutation(count)[:size].tolist())) for _ in range(10 * draws))
        found += list(dict.fromkeys(drawn))[:draws]
    return found


def _by_sources(case: Case, descriptor: str) -> None:
    rows = case.held_out_rows(descriptor)
    fires, place = np.unique(rows.fire, return_inverse=True)
    sets = source_sets(len(fires), case.settings.draws, case.rng("sources"))
    train = np.array([np.isin(np.arange(len(fires)), chosen)[place] for chosen in sets])
    sizes = [len(chosen) for chosen in sets]
    for k, scores in enumerate(case.fit(rows.x, rows.burned, train, rows.fire).scores(case.x(descriptor))):
        labels = {"sources": sizes[k], "draw": k - sizes.index(sizes[k])}
        case.add("transfer_sources", target=case.name, descriptor=descriptor, **labels, **case.judge(scores))


def _by_regularisation(case: Case, descriptor: str) -> None:
    case.require_probe()
    tuned = tune_held_out(case, descriptor)
    for k, scores in enumerate(tuned.fits.scores(case.x(descriptor))):
        labels = {"c": tuned.grid[k], "inner_auc": tuned.inner_auc[k], "chosen": k == tuned.best}
        case.add(
            "transfer_regularisation", target=case.name, descriptor=descriptor, **labels, **case.judge(scores)
        )
