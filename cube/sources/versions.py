"""Notice when a file changes, and cache what is made of it until then."""

import threading
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar

from embercube.zarr_store.location import Location

T = TypeVar("T")
_run_caches: list[Any] = []


def per_run(size: int) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Cache a function's answers until the next run begins, so that each run looks at its inputs once."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        _run_caches.append(cached := lru_cache(size)(function))
        return cached

    return decorate


def begin_run() -> None:
    """Forget what earlier runs in this process saw of their inputs."""
    for cache in _run_caches:
        cache.cache_clear()


@per_run(8192)
def _remote_version(location: Location) -> str | None:
    try:
        return location.version()
    except FileNotFoundError:
        return None


def version_of(location: Location) -> str | None:
    """Return a text that changes with a file, or None if there is no such file."""
    if location.is_local:
        return location.version() if location.exists() else None
    return _remote_version(location)


def per_version(size: int) -> Callable[[Callable[[Location], T]], Callable[[Location], T]]:
    """Cache what a function makes of a file until the file changes. Threads wait for one another's load."""

    def decorate(load: Callable[[Location], T]) -> Callable[[Location], T]:
        cached = lru_cache(size)(lambda location, version: load(location))
        locks = [threading.Lock() for _ in range(64)]

        @wraps(load)
        def current(location: Location) -> T:
            with locks[hash(location) % len(locks)]:
                version = version_of(location)
                if version is None:
                    raise FileNotFoundError(f"{location} does not exist")
                return cached(location, version)

        return current

    return decorate
