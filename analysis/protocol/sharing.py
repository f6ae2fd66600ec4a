"""How the experiments are shared out as tasks.

A fit's last digits depend on the fits that are solved with it. So the groups of fires whose pooled models are
solved together follow from the study alone. Only the cutting of groups into tasks follows the cluster: each
task of a group solves that whole batch, and results are the same for any number of workers.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

from embercube.analysis import experiments
from embercube.analysis.protocol.study import Study

T = TypeVar("T")
MAX_GROUPS = 64
GROUP_ROWS = 16_000
"""Small fires are grouped until they hold about this many rows, since each task must load the pool."""
TASKS_PER_SLOT = 3


def cut(items: Sequence[T], count: int) -> list[Sequence[T]]:
    """Return at most `count` runs of nearly equal length."""
    count = max(1, min(count, len(items)))
    return [items[a:b] for a, b in pairwise(len(items) * k // count for k in range(count + 1))]


def share_out(
    study: Study, names: Sequence[str], slots: int
) -> Iterator[tuple[list[str], Sequence[int], Sequence[int]]]:
    """Yield each task's experiments, its fires and their group. The longer kinds of task come first."""
    fires, wanted = range(len(study.sites)), TASKS_PER_SLOT * slots
    groups = cut(fires, min(MAX_GROUPS, sum(site.rows for site in study.sites) // GROUP_ROWS))
    shares = [(part, group) for group in groups for part in cut(group, -(-wanted // len(groups)))]

    alone = [name for name in names if getattr(experiments.load(name), "ALONE", False)]
    few = slots > 1 and len(fires) < 2 * slots
    apart = [name for name in names if few and getattr(experiments.load(name), "APART", False)]
    if together := [name for name in names if name not in {*alone, *apart}]:
        yield from ((together, *share) for share in shares)
    for name in alone:
        # Only the detailed fires cost anything there, so a task ends with each of them.
        ends = [0, *(index + 1 for index in sorted(study.detailed)[:-1]), len(fires)]
        yield from (([name], fires[a:b], fires[a:b]) for a, b in pairwise(ends))
    for name in apart:
        yield from (([name], *share) for share in shares)
