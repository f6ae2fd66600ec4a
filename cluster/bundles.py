"""Decide what goes to the cluster next: quick items in bundles, and the last slow ones to free workers."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Generic, TypeVar

from embercube.cluster.task import BUNDLE_SECONDS

T = TypeVar("T")
LARGEST = 16
MIN_WINDOW = 16


class Bundles(Generic[T]):
    """The items that wait, drawn from an iterator at most a window ahead."""

    def __init__(self, items: Iterator[T]) -> None:
        self._items, self._size = items, 1
        self._drawn: deque[T] = deque()
        self._returned: deque[T] = deque()

    def _has(self, count: int) -> bool:
        self._drawn.extend(itertools.islice(self._items, max(count - len(self._drawn), 0)))
        return len(self._drawn) >= count

    def take(self, running: int, slots: int) -> list[T]:
        """Return the items of one more task, or none if enough are running.

        Dask queues tasks on workers that are still busy, which at the end would leave others idle.
        """
        window = max(MIN_WINDOW, 3 * slots)
        if running >= (window if self._size > 1 or self._has(window) else slots):
            return []
        if self._returned:
            return [self._returned.popleft()]
        self._has(self._size)
        return [self._drawn.popleft() for _ in range(min(self._size, len(self._drawn)))]

    def timed(self, count: int, seconds: float) -> None:
        """Size the next bundles by the time that some items took."""
        self._size = max(1, min(int(count * BUNDLE_SECONDS / max(seconds, 1e-6)), 2 * self._size, LARGEST))

    def put_back(self, items: list[T]) -> None:
        """Have items go next, each alone."""
        self._returned.extend(items)


class OneByOne(Bundles[T]):
    """Items to run again after their workers died, so few at once that each has a worker to itself."""

    def take(self, running: int, slots: int) -> list[T]:
        if running > slots // 8:
            return []
        return [self._returned.popleft()] if self._returned else list(itertools.islice(self._items, 1))
