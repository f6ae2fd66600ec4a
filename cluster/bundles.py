"""Group quick items into one Dask task, by the pace of those before them."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Generic, TypeVar

from embercube.cluster.task import BUNDLE_SECONDS

T = TypeVar("T")
LARGEST = 16


class Bundles(Generic[T]):
    """An iterator of lists of items. It may yield again after it has ended, if items are put back."""

    def __init__(self, items: Iterator[T], largest: int = LARGEST) -> None:
        self._items, self._size, self._largest = items, 1, largest
        self._returned: deque[T] = deque()

    def __iter__(self) -> "Bundles[T]":
        return self

    def __next__(self) -> list[T]:
        if self._returned:
            return [self._returned.popleft()]
        if bundle := list(itertools.islice(self._items, self._size)):
            return bundle
        raise StopIteration

    def timed(self, count: int, seconds: float) -> None:
        """Size the next bundles by the time that some items took."""
        fitting = int(count * BUNDLE_SECONDS / max(seconds, 1e-6))
        self._size = max(1, min(fitting, 2 * self._size, self._largest))

    def put_back(self, items: list[T]) -> None:
        """Have items go next, each alone."""
        self._returned.extend(items)
