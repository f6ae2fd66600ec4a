"""What happens around each task on a worker."""

import pickle
import time
import traceback
from typing import Any, NamedTuple

from embercube.cluster.threads import single_threaded

BUNDLE_SECONDS = 0.25
"""Items that take less travel together, since each Dask task costs the client some milliseconds."""


class ClusterError(OSError):
    """The cluster cannot be reached or used, so no further task can run."""


class NotAdmitted(Exception):
    """The task reached a worker that has not passed the run's checks, and was not started."""


class TaskResults(NamedTuple):
    """The value and the error of each item that was started, and the time that they took."""

    pairs: list[tuple[Any, Exception | None]]
    seconds: float


def _portable(error: Exception) -> Exception:
    try:
        portable = pickle.loads(pickle.dumps(error))
    except Exception:
        portable = RuntimeError(f"{type(error).__name__}: {error}")
    portable.add_note("".join(traceback.format_tb(error.__traceback__)))
    return portable


def call(check: bytes, work: bytes, payload: bytes, count: int) -> TaskResults:
    """Run a pickled function on its `count` items, leaving the rest to other workers if they prove slow.

    An error is returned because Dask logs a raised one together with the task's arguments.
    """
    start = time.perf_counter()
    try:
        pickle.loads(check)()
        function, items = pickle.loads(work), pickle.loads(payload)
    except Exception as error:
        return TaskResults([(None, _portable(error))] * count, time.perf_counter() - start)
    pairs: list[tuple[Any, Exception | None]] = []
    for item in items:
        try:
            with single_threaded():
                pairs.append((function(item), None))
        except Exception as error:
            pairs.append((None, _portable(error)))
        if time.perf_counter() - start > 2 * BUNDLE_SECONDS:
            break
    return TaskResults(pairs, time.perf_counter() - start)
