"""A cluster of one-thread worker processes on this machine, reachable only from it."""

import asyncio
import logging
import os
import signal
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from types import ModuleType
from typing import Any

import dask
from distributed import Client, LocalCluster, Nanny, Status, Worker

from embercube.cluster import tune_own_process

CONFIG = {
    # Tasks keep their data outside Dask's view, so spilling frees nothing and a paused worker never resumes.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,
    # One heap that keeps its pages. Otherwise each tile's arrays are paid for in page faults.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 512 << 20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_MAX_": 0,
    "distributed.nanny.pre-spawn-environ.MALLOC_ARENA_MAX": 1,
    "distributed.nanny.pre-spawn-environ.ARROW_DEFAULT_MEMORY_POOL": "system",
    # The scheduler's idle checks run on the workers' cores.
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.allowed-failures": 1,  # the runner gives a second chance
    "distributed.scheduler.http.routes": [],
}


class _QuietWorker(Worker):
    """Leaves Ctrl-C to the client."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        tune_own_process()
        super().__init__(*args, **kwargs)


class _Nanny(Nanny):
    """Hides the caller's script and environment changes, which a spawned worker would rerun and leak."""

    starting = 0
    undo = ExitStack()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["worker_class"] = _QuietWorker
        super().__init__(*args, **kwargs)

    async def instantiate(self) -> Any:
        cls = _Nanny
        if not cls.starting:
            cls.undo.enter_context(_restoring(self.pre_spawn_env))
            cls.undo.callback(sys.modules.update, __main__=sys.modules["__main__"])
            sys.modules["__main__"] = ModuleType("__main__")
        cls.starting += 1
        try:
            return await super().instantiate()
        finally:
            cls.starting -= 1
            if not cls.starting:
                cls.undo.close()

    async def kill(self, timeout: float = 5, reason: str = "nanny-kill") -> None:
        """Stop at once: every write is atomic, so a task need not be waited for."""
        if self.process and self.process.process and self.process.status == Status.running:
            await self.process.process.kill()
            await self.process.stopped.wait()
        else:
            await super().kill(timeout, reason)


def _start_quiet_tracker() -> None:
    """Have multiprocessing remove the semaphores of stopped workers without calling them leaked."""
    if os.name == "posix":
        sys.warnoptions.append("ignore:resource_tracker")  # becomes a -W option of the tracker's process
        try:
            resource_tracker.ensure_running()
        finally:
            sys.warnoptions.pop()


def _dask_loggers() -> list[logging.Logger]:
    names = [name for name in list(logging.root.manager.loggerDict) if name.split(".")[0] == "distributed"]
    return list(map(logging.getLogger, names))


@contextmanager
def dask_log_levels(levels: Mapping[str, int]) -> Iterator[None]:
    """Set some loggers' levels, and afterwards put back the level and handlers of all of Dask's.

    A scheduler or nanny adds a handler that Dask removes only when the garbage collector gets to it.
    """
    before = {log: (log.level, list(log.handlers)) for log in _dask_loggers()}
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)
    try:
        yield
    finally:
        for log in _dask_loggers():
            level, handlers = before.get(log, (logging.NOTSET, []))
            log.setLevel(level)
            for handler in set(log.handlers) - set(handlers):
                log.removeHandler(handler)


@contextmanager
def _restoring(names: Iterable[str]) -> Iterator[None]:
    """Put back some environment variables afterwards."""
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


@contextmanager
def embedded_client(workers: int, memory: int, dashboard: bool = False) -> Iterator[Client]:
    """Start the cluster, with a memory limit per worker in bytes, and stop it afterwards."""
    _start_quiet_tracker()
    config = {key: value for key, value in CONFIG.items() if not (dashboard and "http" in key)}
    with (
        dask.config.set(config),
        # A last message to a stopped worker can log a traceback after the cluster's own silencing has ended.
        dask_log_levels({"distributed.batched": logging.WARNING, "distributed.scheduler": logging.CRITICAL}),
        _restoring(["__DASK_PARENT_PID"]),
        tempfile.TemporaryDirectory(prefix="embercube-", ignore_cleanup_errors=True) as scratch,
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=memory,
            worker_class=_Nanny,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": dashboard},
            silence_logs=logging.CRITICAL,
            local_directory=scratch,
            env={"TMPDIR": scratch},  # so that a killed worker's spill files go too
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        try:
            yield client
        finally:
            client.close()
            cluster.sync(_close_all, list(cluster.workers.values()))


async def _close_all(nannies: list[Nanny]) -> None:
    await asyncio.gather(*(nanny.close() for nanny in nannies))
