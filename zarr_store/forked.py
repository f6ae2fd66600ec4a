"""Requests from a forked process, such as a data loader's worker.

obstore's threads do not survive a fork and cannot be started again, so its requests would wait for ever.
A forked process therefore hands them to a helper process of its own, which ends when it does.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Client, Connection, Listener
from typing import Any, TypeVar

T = TypeVar("T")


class _Helper:
    """A process that is started on first use, and calls each function sent to it on a thread."""

    def __init__(self) -> None:
        self._lock, self._key = threading.Lock(), os.urandom(32)
        self._process: subprocess.Popen[bytes] | None = None

    def connect(self) -> Connection:
        with self._lock:
            if self._process is None:
                pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
                environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
                process: Any = subprocess.Popen([sys.executable, "-m", __name__], env=environment, **pipes)
                process.stdin.write(self._key)
                self._address, self._process = pickle.load(process.stdout), process
        return Client(self._address, authkey=self._key)


_helper: _Helper | None = None


def _after_fork() -> None:
    global _helper
    _helper = _Helper()
    if threaded := sys.modules.get("dask.threaded"):
        # Dask would wait for the threads of its pools, which the fork has left behind.
        vars(threaded).update(default_pool=None, pools_lock=threading.Lock())
        threaded.pools.clear()


def is_forked() -> bool:
    return _helper is not None


def call_in_helper(function: Callable[[], T]) -> T:
    """Return what a function returns in the helper process, or raise what it raises."""
    import cloudpickle

    with (_helper or _Helper()).connect() as connection:
        connection.send_bytes(cloudpickle.dumps(function))
        result, error = connection.recv()
    if error:
        raise error
    return result


def _answer(connection: Connection) -> None:
    import cloudpickle

    outcome: tuple[Any, Exception | None]
    with connection:
        try:
            outcome = connection.recv()(), None
        except Exception as error:
            outcome = None, error
        connection.send_bytes(cloudpickle.dumps(outcome))


def _serve() -> None:
    with Listener(authkey=os.read(0, 32), backlog=128) as listener:

        def accept() -> None:
            while True:
                threading.Thread(target=_answer, args=(listener.accept(),), daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        os.write(1, pickle.dumps(listener.address))
        os.read(0, 1)


if __name__ == "__main__":
    _serve()
elif hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
