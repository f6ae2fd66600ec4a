"""What happens around each task on a worker."""

import pickle
import sys
import time
import traceback
from functools import lru_cache
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

BUNDLE_SECONDS = 0.25
"""Items that take less travel together, since each Dask task costs the client some milliseconds."""


class Answers(NamedTuple):
    """The value and the error of each item that was started, and the time that they took."""

    pairs: list[tuple[Any, Exception | None]]
    seconds: float


@lru_cache(maxsize=1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """Find the loaded libraries' pools, which takes milliseconds, again only after an import."""
    return ThreadpoolController()


def _portable(error: Exception) -> Exception:
    try:
        portable = pickle.loads(pickle.dumps(error))
    except Exception:
        portable = RuntimeError(f"{type(error).__name__}: {error}")
    portable.add_note("".join(traceback.format_tb(error.__traceback__)))
    return portable


def call(check: bytes, payload: bytes, count: int) -> Answers:
    """Run a pickled function on its `count` items, leaving the rest to other workers if they prove slow.

    An error is returned because Dask logs a raised one together with the task's arguments.
    """
    start = time.perf_counter()
    try:
        pickle.loads(check)()
        function, items = pickle.loads(payload)
    except Exception as error:
        return Answers([(None, _portable(error))] * count, time.perf_counter() - start)
    pairs: list[tuple[Any, Exception | None]] = []
    for item in items:
        # Never undone here, since the worker's other threads may be mid-task.
        _thread_pools(len(sys.modules)).limit(limits=1)
        try:
            pairs.append((function(item), None))
        except Exception as error:
            pairs.append((None, _portable(error)))
        if time.perf_counter() - start > 2 * BUNDLE_SECONDS:
            break
    return Answers(pairs, time.perf_counter() - start)
