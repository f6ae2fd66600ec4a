"""The experiments. Each is one module here, and one line in `NAMES`.

A module provides:

`TABLES`
    The columns of each table that it makes, by name. Tables whose names start with `_` only feed `finish`.
`run(case)`
    Works on one fire (a `Case`), on a worker. It reports with `case.add` and `case.skip`, or raises
    `Unsupported`.
`finish(tables, study)`, optional
    Returns more tables, derived from the gathered ones.
`ALONE = True`, optional
    The experiment is slow, is for `Study.detailed` fires and uses no pooled model, so it gets a task a fire.
`APART = True`, optional
    It shares no fits with the others, so it gets tasks of its own when fires are too few to fill the cluster.
`PAIRS = True`, optional
    The experiment uses the whole-fire models of `Study.partners`.
"""

from collections.abc import Iterable
from importlib import import_module
from types import ModuleType

from embercube.analysis.errors import BadInput, suggest

NAMES = [
    "within",
    "buffers",
    "bootstrap",
    "models",
    "ablations",
    "transfer",
    "adaptation",
    "weights",
    "rank",
    "forecast",
    "describe",
    "placebo",
    "baselines",
    "matched",
    "decay",
]


def load(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")


def split_names(only: str | Iterable[str]) -> list[str]:
    """Return the lower-case names in a text or in several, which commas or spaces separate."""
    texts = [only] if isinstance(only, str) else only
    return [name for text in texts for name in str(text).lower().replace(",", " ").split()]


def choose(only: str | Iterable[str] | None) -> list[str]:
    """Return the experiments named, or else all, in running order."""
    if only is None:
        return list(NAMES)
    asked = split_names(only)
    for name in asked:
        if name not in NAMES:
            raise BadInput(f"There is no experiment {name!r}. {suggest(name, NAMES)}")
    if not asked:
        raise BadInput(f"`only` names no experiment. {suggest('', NAMES)}")
    return [name for name in NAMES if name in asked]
