"""Share tiles out among tasks: large enough to fetch each source block once, yet enough for every core."""

import heapq
import itertools
import math
from collections.abc import Sequence

import numpy as np

from embercube.cube.grid import Window


def _cut(tiles: Sequence[Window], members: list[int], side: int) -> list[list[int]]:
    """Halve a set of tiles across its longer extent, at an empty row or column if there is one."""
    cells = np.array([tiles[member].cell for member in members])
    position = cells[:, np.ptp(cells, axis=0).argmax()]
    position -= position.min()
    extent, taken = position.max() + 1, np.unique(position)
    after_gaps = taken[1:][np.diff(taken) > 1]
    if len(after_gaps):
        at = after_gaps[np.abs(after_gaps - extent / 2).argmin()]
    elif extent > side:
        parts = math.ceil(extent / side)
        at = parts // 2 * math.ceil(extent / parts)
    else:
        pixels = np.bincount(position, [tiles[member].size for member in members]).cumsum()
        at = np.abs(pixels[:-1] - pixels[-1] / 2).argmin() + 1
    return [np.array(members)[half].tolist() for half in (position < at, position >= at)]


def _extent(tiles: Sequence[Window], members: list[int]) -> int:
    cells = (tiles[member].cell for member in members)
    return max(max(axis) - min(axis) for axis in zip(*cells, strict=True)) + 1


def batches(
    tiles: Sequence[Window], groups: Sequence[list[int]], side: int, slots: int, rim: int = 0
) -> list[list[int]]:
    """Split groups of tile numbers into batches of at most `side` × `side` lattice cells, largest first.

    Tiles of one cell stay together. The largest batches are halved further until `slots` workers would
    finish within a quarter of an even share. If the source has blocks of `rim` pixels, both halves must
    fetch those on the cut, so halving must save 1 % of the time for each 2 % of work that it adds.
    """
    ready: list[list[int]] = []
    waiting = [group for group in groups if group]
    while waiting:
        members = waiting.pop()
        if _extent(tiles, members) > side:
            waiting += _cut(tiles, members, side)
        else:
            ready.append(members)

    if len(ready) == 1 == slots:
        return ready

    def cost(members: list[int]) -> int:
        height, width = Window.hull(*(tiles[member] for member in members)).shape
        return sum(tiles[member].size for member in members) + rim * (height + width + rim)

    best, least = ready, math.inf
    while True:
        costs = {tuple(members): cost(members) for members in ready}
        ready.sort(key=lambda members: -costs[tuple(members)])
        loads = [0] * slots
        for members in ready:
            heapq.heapreplace(loads, loads[0] + costs[tuple(members)])
        if (price := max(loads) * math.sqrt(sum(loads))) <= least:
            best, least = ready, price
        share = sum(loads) / slots
        large = (one for one in ready if costs[tuple(one)] > share / 4 and _extent(tiles, one) > 1)
        halved = list(itertools.islice(large, max(1, slots - len(ready))))
        if max(loads) <= 1.25 * share or not halved:
            return best
        ready = [members for members in ready if members not in halved]
        ready += [half for members in halved for half in _cut(tiles, members, side)]


def merge_overlaps(windows: Sequence[Window]) -> dict[Window, list[int]]:
    """Return windows that do not overlap, each with the numbers of the given ones that it covers."""
    merged: dict[Window, list[int]] = {}
    for number, window in enumerate(windows):
        members = [number]
        while touched := [other for other in merged if other.overlap(window).size]:
            members += [member for other in touched for member in merged.pop(other)]
            window = window.hull(*touched)
        merged[window] = members
    return merged
