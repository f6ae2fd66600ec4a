"""Hand a map's work to a runner."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from embercube.cluster.runner import Runner
from embercube.cube.batches import batches
from embercube.cube.grid import Window

T = TypeVar("T")
R = TypeVar("R")


def share_out(tiles: Sequence[Window], side: int, slots: int) -> list[list[Window]]:
    """Group tiles into squares of at most `side` × `side`, enough to keep every worker busy."""
    groups = batches(tiles, [list(range(len(tiles)))], side, slots) if tiles else []
    return [[tiles[number] for number in group] for group in groups]


def _call(task: tuple[int, Callable[[Any], Any], Any]) -> Any:
    _, function, item = task
    return function(item)


def run_all(runner: Runner, function: Callable[[T], R], items: Sequence[T], label: str) -> list[R]:
    """Return the values in the order of the items. A failure stops no other, so a rerun has less to do."""
    tasks = [(number, function, item) for number, item in enumerate(items)]
    outcomes = sorted(runner.map(_call, tasks, label=label), key=lambda outcome: outcome.item[0])
    return [outcome.result() for outcome in outcomes]
