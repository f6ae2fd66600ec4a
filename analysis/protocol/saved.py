"""The fitted weights that an evaluation keeps for each fire, as JSON."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from embercube.analysis.models.linear import LinearModel
from embercube.analysis.protocol.shelf import Shelf


def folders(experiment: str) -> list[str]:
    """Return the folders in which an experiment's tasks keep files."""
    return [f"results/probes/{experiment}", *["results/scores"] * (experiment == "within")]


def scores_path(slug: str) -> str:
    return f"results/scores/{slug}.parquet"


def probe_path(slug: str, experiment: str) -> str:
    return f"results/probes/{experiment}/{slug}.json"


def dump_probes(models: Mapping[str, Mapping[str, Any]], **more: Any) -> bytes:
    """Return the file for fields of `Probes`, given by descriptor."""
    return json.dumps({"descriptors": models, **more}, default=LinearModel.to_dict).encode()


@dataclass(frozen=True)
class Probes:
    """The models of one fire and descriptor. One that the data could not give is empty or None.

    Parameters
    ----------
    folds, fold_of_block
        Model `k` of the first allocation never saw the blocks whose fold is `k`.
    neighbours, held_out
        Trained on other fires of the region, and on other regions.
    """

    folds: list[LinearModel] = field(default_factory=list)
    fold_of_block: dict[Any, int] = field(default_factory=dict)
    neighbours: LinearModel | None = None
    held_out: LinearModel | None = None


def load_probes(shelf: Shelf, slug: str) -> dict[str, Probes]:
    """Return what `within` and `transfer` saved for a fire, by descriptor."""
    found: dict[str, dict[str, Any]] = {}
    for experiment in ("within", "transfer"):
        try:
            saved = json.loads(shelf.read(probe_path(slug, experiment)))
        except FileNotFoundError:
            continue
        for descriptor, models in saved["descriptors"].items():
            entry = found.setdefault(descriptor, {})
            if experiment == "within":
                entry["folds"] = [LinearModel.from_dict(model) for model in models["folds"]]
                entry["fold_of_block"] = dict(saved["fold_of_block"])
            else:
                entry |= {kind: LinearModel.from_dict(model) for kind, model in models.items()}
    return {descriptor: Probes(**entry) for descriptor, entry in found.items()}
