"""The rule for reruns: what makes each kind of output, and so when it is out of date.

An output's key is the fingerprint of what its row of `RULES` lists. Work whose key is stored is not redone.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import reduce
from typing import Any

from embercube.analysis import registry
from embercube.analysis.protocol.settings import Settings
from embercube.cube.sources.base import Source
from embercube.study.file import Study, public
from embercube.version import VERSION


@dataclass(frozen=True)
class Rule:
    """What makes one kind of output.

    Parameters
    ----------
    version
        Of the method. Raise it when the same settings and inputs would give other values.
    settings
        Fields of the study file.
    inputs
        The names of all else that shapes the values, which the step supplies.
    upstream
        Patterns for the names of the outputs that it is made from. `fires` stands for the study's fires with
        their data, and `credits` for the publishers of their perimeters and descriptors.
    costly
        It may have cost a download, so a new release redoes it only if `version` has risen.
    by_value
        The inputs hold every value that it takes from settings and upstream outputs, so those only tell
        whether it is out of date before its step has run.
    named
        The user asked for it by name. When out of date it stays in place, with a note.
    """

    version: int
    settings: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    upstream: tuple[str, ...] = ()
    costly: bool = False
    by_value: bool = False
    named: bool = False


def _fields(table: str, names: str) -> tuple[str, ...]:
    return tuple(f"{table}.{name}" for name in names.split())


_DISTANCES = _fields("labels", "interior_m exclusion_m margin_m block_m")
_SIZES = ("seed", "labels.burned", "labels.controls")
_FEATURES = ("descriptors", "combinations")
_SAMPLING = ("seed", *_fields("labels", "exclusion_m margin_m"), *_fields("evaluate", "region_km gap_m"))
_TRAINING = (
    *_FEATURES,
    *_SAMPLING,
    "labels.water",
    *_fields("map", "descriptor learner resolution_m crs background non_burnable"),
)
_ARCHIVE = ("burns before *", "file *")
_EVALUATE = tuple(f"evaluate.{name}" for name in Settings.model_fields if name != "only")
_PROBES = (*_FEATURES, "map.descriptor", *_fields("evaluate", "c folds allocations"))
_FIRE_MAP = ("credits", "samples/*", "results/transfer")

RULES = {
    "request": Rule(1, inputs=("source", "tiles", "year"), costly=True),
    "layer": Rule(1, inputs=("request", "method", "identity", "storage", "found"), costly=True),
    "labels": Rule(2, _DISTANCES, ("tiles", "burns", "water"), costly=True),
    "area mask": Rule(1, inputs=("tiles", "outline"), costly=True),
    "sample": Rule(1, _SIZES, ("fire", "layers", "columns"), costly=True),
    "overview": Rule(2, ("seed", "simulated", *_EVALUATE), ("samples", "options"), ("fires", "results/*")),
    "fire map": Rule(3, ("simulated", *_PROBES), ("cube", "models", "tags"), _FIRE_MAP, by_value=True),
    "list of maps": Rule(1, inputs=("rows",), upstream=("fires", "maps/*"), by_value=True),
    "area input": Rule(1, inputs=("layer", "pixels"), costly=True),
    "area model": Rule(
        1,
        (*_SAMPLING, "map.background"),
        ("area", "year", "descriptors", "values", "fires", "points", "learner"),
    ),
    "backtest year": Rule(1, inputs=("plan",), by_value=True),
    "backtest": Rule(2, _TRAINING, ("tables",), _ARCHIVE, by_value=True),
    "area map": Rule(2, ("simulated", "map", *_TRAINING), ("plan",), _ARCHIVE, by_value=True, named=True),
    "area map of a saved model": Rule(1, inputs=("plan",), by_value=True, named=True),
    "zones": Rule(1, inputs=("map", "zones"), named=True),
    "map page": Rule(1, inputs=("files", "fires"), named=True),
    "map on the page": Rule(2, inputs=("plan",), upstream=("samples/*", "maps/*")),
    "report": Rule(
        2,
        tuple(Study.model_fields),
        ("shown", "tables", "problems", "maps"),
        ("fires", "credits", "results/*"),
        by_value=True,
    ),
    "table report": Rule(1, inputs=("run",), upstream=("results/*",)),
    "catalogue": Rule(1, inputs=("documents",), upstream=("fires", "maps/*"), by_value=True),
}
"""Each experiment is a further kind, whose row comes from what the experiment declares."""


def rule_of(kind: str) -> Rule | None:
    """Return a kind's rule; None for an experiment whose package is no longer installed."""
    if kind in RULES or kind not in registry.names():
        return RULES.get(kind)
    experiment = registry.load(kind)
    settings = "seed", *(f"evaluate.{name}" for name in Settings().used_by(kind))
    upstream = "fires", *(f"results/{name}" for name in experiment.needs)
    return Rule(experiment.version, settings, ("samples", "options"), upstream)


def fingerprint(*parts: Any) -> str:
    """Return a short digest of JSON values; dates, paths and bytes count by their text."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def source_settings(study: Study, table: str, source: Source) -> Any:
    """Return the settings that shape a source's values, leaving out defaults so that fields can be added."""
    settings = source.model_dump(mode="json", exclude_defaults=True, exclude=set(source.neutral_settings))
    return study.portable(table, public(settings | {"source": source.source}))


def setting(study: Study, field: str) -> Any:
    """Return a field of the study as JSON values, with no token and no path that a move would change."""
    if field == "descriptors":
        return [
            (name, source_settings(study, f"descriptors.{name}", source))
            for name, source in study.descriptors.items()
        ]
    value = public(reduce(getattr, field.split("."), study))
    return list(value.items()) if field == "combinations" else study.portable(field.partition(".")[0], value)


def settings_key(rule: Rule, study: Study | None) -> str:
    """Return the fingerprint of a rule's method version and of its settings in a study."""
    return fingerprint(rule.version, [setting(study, field) for field in rule.settings] if study else [])


@dataclass(frozen=True)
class Target:
    """An output as it should be. `upstream` holds the keys of what it is made from, by name."""

    name: str
    kind: str
    key: str
    settings: str
    upstream: dict[str, str]

    @classmethod
    def of(
        cls, kind: str, name: str, study: Study | None, upstream: Mapping[str, str], **inputs: Any
    ) -> "Target":
        """Apply a kind's rule, and refuse inputs or upstream outputs that it does not declare."""
        rule = rule_of(kind)
        if rule is None or set(inputs) != set(rule.inputs):
            raise TypeError(f"RULES does not list {', '.join(inputs)} as the inputs of {kind!r}")
        for other in upstream:
            if not any(fnmatchcase(other, pattern) for pattern in rule.upstream):
                raise TypeError(f"RULES does not list {other} as upstream of {kind!r}")
        settings = settings_key(rule, study)
        made_from = rule.version if rule.by_value else (settings, dict(upstream))
        key = fingerprint(kind, None if rule.costly else VERSION, made_from, inputs)
        return cls(name, kind, key, settings, dict(upstream))


def key_of(kind: str, study: Study, **inputs: Any) -> str:
    """Return the key of something that has no record of its own, such as a cube's layer."""
    return Target.of(kind, "", study, {}, **inputs).key
