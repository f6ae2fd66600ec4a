"""Experiments by name: the built-in ones and those that other packages register."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from importlib.metadata import EntryPoints, entry_points
from typing import Any

from embercube.cube.errors import InputError, nearest

GROUP = "embercube.experiments"
BUILT_IN = (
    *("within", "buffers", "bootstrap", "models", "ablations"),
    *("transfer", "adaptation", "weights", "rank", "forecast", "describe"),
    *("placebo", "baselines", "matched", "decay"),
)
RESERVED = ("all", "backtest", "overview", "folds", "skipped", "summary", "limits", "paper", "maps")
"""Names that the output already uses for something else."""


@dataclass(frozen=True)
class Experiment:
    """What an experiment's module declares. docs/adding-an-experiment.md describes the public fields.

    Parameters
    ----------
    slow
        It works on `StudyDesign.detailed` fires and fits no pooled model, so it gets a task for each fire.
    independent
        It shares no fits with the others, so it gets its own tasks when fires are too few to fill a cluster.
    pairs
        It uses the whole-fire models of `StudyDesign.partners`.
    """

    name: str
    description: str
    version: int
    tables: Mapping[str, Sequence[str]]
    run: Callable[..., None]
    needs: Sequence[str] = ()
    settings: Sequence[str] | None = None
    finish: Callable[..., Mapping[str, Any]] | None = None
    figure: Callable[..., None] | None = None
    slow: bool = False
    independent: bool = False
    pairs: bool = False


def names() -> list[str]:
    """Return the name of every experiment, the built-in ones first."""
    return [*BUILT_IN, *plug_ins()]


def plug_ins() -> list[str]:
    """Return the names of the experiments that other packages register."""
    return sorted(_entry_points(tuple(sys.path)).names - set(BUILT_IN))


@cache
def _entry_points(search_path: tuple[str, ...]) -> EntryPoints:
    """Scan the installed packages once for each search path."""
    return entry_points(group=GROUP)


def load(name: str) -> Experiment:
    """Import an experiment."""
    if name in BUILT_IN:
        return _declared(name, import_module(f"embercube.analysis.experiments.{name}"))
    entry = _entry_points(tuple(sys.path))[checked([name])[0]]
    try:
        experiment = _declared(name, entry.load())
        _check_plug_in(experiment)
    except Exception as error:
        raise InputError(
            f"The experiment {name!r} of {entry.value} cannot be used: {error}. Mend or uninstall its "
            "package, or leave it out with `only`."
        ) from error
    return experiment


def _declared(name: str, module: Any) -> Experiment:
    for required in ("VERSION", "TABLES", "run"):
        if not hasattr(module, required):
            raise ValueError(f"it defines no {required}")
    declared: dict[str, Any] = {"name": name, "description": (module.__doc__ or "").strip()}
    for field in fields(Experiment):
        attribute = field.name if field.name in ("run", "finish", "figure") else field.name.upper()
        if field.name not in declared and hasattr(module, attribute):
            declared[field.name] = getattr(module, attribute)
    return Experiment(**declared)


def _check_plug_in(experiment: Experiment) -> None:
    """Names become file names, so they must be plain and not yet taken."""
    for name in (experiment.name, *experiment.tables):
        if not re.fullmatch("[a-z0-9_]+", name):
            raise ValueError(f"{name!r} is not made of lower-case letters, digits and _")
        if name in RESERVED or name.startswith("backtest_"):
            raise ValueError(f"the name {name!r} is taken")
    if isinstance(experiment.needs, str) or isinstance(experiment.settings, str):
        raise ValueError("NEEDS and SETTINGS must be lists of names")
    for need in sorted(set(experiment.needs) - set(names())):
        raise ValueError(f"it needs {need!r}, which is no experiment")


def split_names(only: str | Iterable[str]) -> list[str]:
    """Return the lower-case names in a text or in several, which commas or spaces separate."""
    texts = [only] if isinstance(only, str) else only
    return [name for text in texts for name in str(text).lower().replace(",", " ").split()]


def checked(asked: Sequence[str]) -> list[str]:
    """Return these names in the order of `names`, after checking that each is an experiment's."""
    known = names()
    for name in asked:
        if name not in known:
            raise InputError(f"There is no experiment {name!r}. {nearest(name, known)}")
    if not asked:
        raise InputError(f"`only` names no experiment. {nearest('', known)}")
    return [name for name in known if name in asked]


def with_needs(asked: Sequence[str]) -> list[Experiment]:
    """Return these experiments and all that they need, each after its needs."""
    found: dict[str, Experiment] = {}
    waiting = list(asked)
    while waiting:
        if (name := waiting.pop()) not in found:
            found[name] = load(name)
            waiting += found[name].needs
    _require_distinct_tables(found.values())
    try:
        order = TopologicalSorter({name: found[name].needs for name in sorted(found)}).static_order()
        others = [name for name in order if name not in BUILT_IN]
    except CycleError as error:
        raise InputError(f"The experiments {' and '.join(error.args[1][1:])} need each other.") from None
    return [found[name] for name in (*BUILT_IN, *others) if name in found]


def _require_distinct_tables(experiments: Iterable[Experiment]) -> None:
    owners = {table: name for name in BUILT_IN for table in load(name).tables}
    for experiment in experiments:
        for table in experiment.tables:
            if (owner := owners.setdefault(table, experiment.name)) != experiment.name:
                raise InputError(
                    f"The experiments {owner!r} and {experiment.name!r} both make a table {table!r}. "
                    "Rename it in one of them."
                )
