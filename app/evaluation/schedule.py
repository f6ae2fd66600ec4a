"""How the experiments are divided into tasks.

A fit's last digits depend on the fits that are solved with it. So the groups of fires whose pooled models are
solved together follow from the study alone. Only the cutting of groups into tasks follows the cluster: each
task of a group solves that whole batch, and results are the same for any number of workers.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

from embercube.analysis.protocol.design import StudyDesign
from embercube.analysis.registry import Experiment

T = TypeVar("T")
MAX_GROUPS = 64
GROUP_VALUES, GROUP_FIRES = 1_200_000, 16
"""Fires are grouped until they reach either, since each task must load rows of other fires."""
TASKS_PER_SLOT = 3


def cut(items: Sequence[T], count: int) -> list[Sequence[T]]:
    """Return at most `count` runs of nearly equal length."""
    count = max(1, min(count, len(items)))
    return [items[a:b] for a, b in pairwise(len(items) * k // count for k in range(count + 1))]


def plan_tasks(
    study: StudyDesign, experiments: Sequence[Experiment], slots: int
) -> Iterator[tuple[list[str], Sequence[int], Sequence[int]]]:
    """Yield each task's experiments, its fires and their group. The longer kinds of task come first."""
    fires, wanted = range(len(study.fires)), TASKS_PER_SLOT * slots
    values = sum(summary.rows for summary in study.fires) * len(study.features.used)
    groups = cut(fires, min(MAX_GROUPS, max(values // GROUP_VALUES, len(fires) // GROUP_FIRES)))
    shares = [(part, group) for group in groups for part in cut(group, -(-wanted // len(groups)))]

    slow = [experiment.name for experiment in experiments if experiment.slow]
    few = slots > 1 and len(fires) < 2 * slots
    apart = [e.name for e in experiments if few and e.independent and not e.slow]
    if together := [e.name for e in experiments if e.name not in {*slow, *apart}]:
        yield from ((together, *share) for share in shares)
    for name in slow:
        # Only the detailed fires cost anything there, so a task ends with each of them.
        ends = [0, *(index + 1 for index in sorted(study.detailed)[:-1]), len(fires)]
        yield from (([name], fires[a:b], fires[a:b]) for a, b in pairwise(ends))
    for name in apart:
        yield from (([name], *share) for share in shares)
