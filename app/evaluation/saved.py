"""The pixel scores and fitted weights that an evaluation keeps for each fire."""

import json
from typing import Any

from embercube.analysis.models.linear import LinearModel, Probes
from embercube.analysis.protocol.target import ExperimentOutput
from embercube.zarr_store.location import Location


def folders(experiment: str) -> list[str]:
    """Return the folders in which an experiment's tasks keep files."""
    return [f"results/probes/{experiment}", *["results/scores"] * (experiment == "within")]


def probe_path(slug: str, experiment: str) -> str:
    return f"results/probes/{experiment}/{slug}.json"


def save(root: Location, slug: str, experiment: str, output: ExperimentOutput) -> list[str]:
    """Write a fire's scores and models, and return their paths below `root`."""
    files = {}
    if output.scores is not None:
        files[f"results/scores/{slug}.parquet"] = output.scores.to_parquet(index=False)
    if output.probes:
        saved: dict[str, Any] = {"descriptors": {}}
        for descriptor, probes in output.probes.items():
            models = {"folds": probes.folds, "neighbours": probes.neighbours, "held_out": probes.held_out}
            saved["descriptors"][descriptor] = {kind: model for kind, model in models.items() if model}
            if probes.folds:
                saved["fold_of_block"] = list(probes.fold_of_block.items())
        files[probe_path(slug, experiment)] = json.dumps(saved, default=LinearModel.to_dict).encode()
    for path, data in files.items():
        (root / path).write(data)
    return list(files)


def load_probes(root: Location, slug: str) -> dict[str, Probes]:
    """Return what `within` and `transfer` saved for a fire, by descriptor."""
    found: dict[str, Probes] = {}
    for experiment in ("within", "transfer"):
        try:
            saved = json.loads((root / probe_path(slug, experiment)).read())
        except FileNotFoundError:
            continue
        for descriptor, models in saved["descriptors"].items():
            probes = found.setdefault(descriptor, Probes())
            if experiment == "within":
                probes.folds = [LinearModel.from_dict(model) for model in models["folds"]]
                probes.fold_of_block = dict(saved["fold_of_block"])
            else:
                for kind, model in models.items():
                    setattr(probes, kind, LinearModel.from_dict(model))
    return found
