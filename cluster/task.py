"""What happens around each task on a worker."""

import pickle
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from threadpoolctl import threadpool_limits

_guard = threading.Lock()
_running: list[Any] = []


@contextmanager
def one_thread() -> Iterator[None]:
    """Hold BLAS and OpenMP to one thread until the last of the tasks in this process ends."""
    with _guard:
        _running.append(threadpool_limits(1))
    try:
        yield
    finally:
        with _guard:
            limits = _running.pop()
            if not _running:
                limits.restore_original_limits()


def call(check: bytes, payload: bytes) -> tuple[Any, Exception | None]:
    """Run a pickled function on its item, and return the value or the error.

    An error is returned because Dask logs a raised one together with the task's arguments.
    """
    try:
        pickle.loads(check)()
        function, item = pickle.loads(payload)
        with one_thread():
            return function(item), None
    except Exception as error:
        try:
            portable = pickle.loads(pickle.dumps(error))
        except Exception:
            portable = RuntimeError(f"{type(error).__name__}: {error}")
        portable.add_note("".join(traceback.format_tb(error.__traceback__)))
        return None, portable
