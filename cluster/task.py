"""What happens around each task on a worker."""

import pickle
import traceback
from typing import Any

from threadpoolctl import threadpool_limits


def call(check: bytes, payload: bytes) -> tuple[Any, Exception | None]:
    """Run a pickled function on its item, and return the value or the error.

    An error is returned because Dask logs a raised one together with the task's arguments.
    """
    try:
        pickle.loads(check)()
        function, item = pickle.loads(payload)
        threadpool_limits(1)  # never undone here, since the worker's other threads may be mid-task
        return function(item), None
    except Exception as error:
        try:
            portable = pickle.loads(pickle.dumps(error))
        except Exception:
            portable = RuntimeError(f"{type(error).__name__}: {error}")
        portable.add_note("".join(traceback.format_tb(error.__traceback__)))
        return None, portable
