"""Ask a data service for several things at once, and report its failures."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from embercube.cube.errors import InputError, SourceError

T = TypeVar("T")
R = TypeVar("R")


@contextmanager
def service(name: str) -> Iterator[None]:
    """Report any failure to fetch or decode as that of the named service."""
    try:
        yield
    except SourceError:
        raise
    except OSError as error:
        raise SourceError(f"{name} could not be read: {error}") from error


def missing_year(name: str, year: int, years: Iterable[int]) -> InputError:
    """Return the error for a descriptor year that a source lacks."""
    return InputError(
        f"{name} has no data for {year} here; it has {', '.join(map(str, sorted(years))) or 'no year'}. "
        "A fire's descriptors come from the year before it. Leave out that fire or year, or this descriptor."
    )


def at_once(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map concurrently on threads of its own, so that the function may itself wait for the request pool."""
    with ThreadPoolExecutor(16, thread_name_prefix="embercube-source") as pool:
        return list(pool.map(function, items))


def ahead(fetch: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[T, R]]:
    """Yield each item with its result, fetching the next while the caller works on this one."""
    with ThreadPoolExecutor(1, thread_name_prefix="embercube-ahead") as pool:
        waiting = []
        for item in items:
            waiting.append((item, pool.submit(fetch, item)))
            if len(waiting) == 2:
                yield waiting[0][0], waiting.pop(0)[1].result()
        while waiting:
            yield waiting[0][0], waiting.pop(0)[1].result()
