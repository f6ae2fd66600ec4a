"""Hold BLAS and OpenMP to one thread while tasks run, since tasks are the unit of parallelism."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from threadpoolctl import LibController, ThreadpoolController

_lock = threading.Lock()
_running = 0
_before: dict[str, tuple[LibController, int]] = {}


@lru_cache(maxsize=1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """Find the loaded libraries' pools, which takes milliseconds, again only after an import."""
    return ThreadpoolController()


def _set_threads(pool: LibController, threads: int) -> None:
    # From 3.8 on, threadpoolctl heeds only the thread that first set OpenBLAS's limit, until it is cleared.
    clear = getattr(pool, "clear_controlling_thread", lambda force: None)
    clear(force=True)
    pool.set_num_threads(threads)
    clear(force=True)


@contextmanager
def single_threaded() -> Iterator[None]:
    """OpenMP's limit is each thread's own. BLAS's is the process's, so the last task to end restores it."""
    global _running
    pools = _thread_pools(len(sys.modules))
    with _lock:
        _running += 1
        for pool in pools.select(user_api="blas").lib_controllers:
            _before.setdefault(pool.filepath, (pool, pool.num_threads))
            _set_threads(pool, 1)
    try:
        with pools.select(user_api="openmp").limit(limits=1):
            yield
    finally:
        with _lock:
            _running -= 1
            while _before and not _running:
                _set_threads(*_before.popitem()[1])
