"""The workers of a cluster that embercube did not start. They may join or leave at any time."""

import asyncio
import logging
import threading
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from distributed import Client, Status, Worker, get_worker

from embercube.cluster.task import ClusterError, NotAdmitted

log = logging.getLogger("embercube")
POLL_SECONDS = 2
Check = Callable[[], None]
"""Runs on a worker, and raises an error that says why it cannot take the job."""


@dataclass
class _WorkerState:
    """Exists while some run uses a worker."""

    pause_fraction: Any
    """The worker's own setting."""
    checks_passed: dict[str, int] = field(default_factory=dict)
    """By run."""


_states: dict[str, _WorkerState] = {}
"""By worker, since several may share a process."""


def _admit(run: str, checks: Sequence[Check], dask_worker: Worker) -> str | None:
    """Return why this worker cannot take the job, or else keep it from pausing until the run ends.

    Tasks hold their data outside Dask's view, so a paused worker has nothing to spill and never resumes.
    """
    try:
        for check in checks:
            check()
    except Exception as error:
        return str(error)
    memory = dask_worker.memory_manager
    state = _states.setdefault(dask_worker.id, _WorkerState(memory.memory_pause_fraction))
    if run not in state.checks_passed:
        dask_worker.loop.add_callback(_release_after, run, dask_worker)
    state.checks_passed[run] = len(checks)
    memory.memory_pause_fraction = False
    if state.pause_fraction and dask_worker.status == Status.paused:
        dask_worker.status = Status.running
    return None


def _release(run: str, dask_worker: Worker) -> None:
    if state := _states.get(dask_worker.id):
        state.checks_passed.pop(run, None)
        if not state.checks_passed:
            dask_worker.memory_manager.memory_pause_fraction = _states.pop(dask_worker.id).pause_fraction


async def _release_after(run: str, worker: Worker) -> None:
    """Release a worker even if the client is killed, since the scheduler then forgets the run's task."""
    with suppress(OSError, RuntimeError):
        while (await worker.scheduler.get_task_status(keys=[run]))[run]:
            await asyncio.sleep(POLL_SECONDS)
    _release(run, worker)


def _require_admitted(run: str, checks: int) -> None:
    state = _states.get(get_worker().id)
    if state is None or state.checks_passed.get(run) != checks:
        raise NotAdmitted


class SharedWorkers:
    """Checks each worker before its first task. Close it to give the workers their settings back."""

    def __init__(self, client: Client) -> None:
        self._client, self._run = client, f"embercube-run-{uuid.uuid4().hex}"
        self._checks: list[Check] = []
        self._admitted: set[str] = set()
        self._refused: dict[str, str] = {}
        self._closed = threading.Event()
        # A task also makes an adaptive cluster ask for its first worker.
        self._first_task = client.submit(int, key=self._run)
        threading.Thread(target=self._warn_while_empty, daemon=True).start()

    def _warn_while_empty(self) -> None:
        empty_polls = 0
        with suppress(Exception):  # The run itself reports a lost scheduler.
            while not self._closed.wait(POLL_SECONDS):
                empty_polls = 0 if self._client.nthreads() else empty_polls + 1
                if empty_polls == 2:
                    log.warning("The cluster has no worker. Waiting for one; Ctrl-C keeps finished work.")

    def _usable(self) -> dict[str, int]:
        """Return the threads of each worker that is not refused."""
        return {worker: n for worker, n in self._client.nthreads().items() if worker not in self._refused}

    @property
    def slots(self) -> int:
        """The threads that are there, or the workers that the client's cluster has asked for if more."""
        asked_for = len(getattr(self._client.cluster, "plan", ())) - len(self._refused)
        return max(1, sum(self._usable().values()), asked_for)

    @property
    def task_check(self) -> Check:
        """Raises `NotAdmitted` on a worker that has not passed every check."""
        return partial(_require_admitted, self._run, len(self._checks))

    def restrictions(self) -> dict[str, Any]:
        """Return the options of `Client.submit` that keep a task from refused workers."""
        return {"workers": list(self._usable()), "allow_other_workers": True} if self._refused else {}

    def _check_new(self) -> list[str]:
        """Check the workers that have not been, and return a sentence on each that fails."""
        new = list(self._usable().keys() - self._admitted)
        if not new:
            return []
        answers = self._client.run(_admit, self._run, self._checks, workers=new, on_error="return")
        self._admitted |= {worker for worker, reason in answers.items() if reason is None}
        failed = (answers.keys() - self._admitted) & self._usable().keys()  # One that left is no failure.
        self._refused |= {
            worker: f"Worker {worker} cannot take this job: {answers[worker]}" for worker in failed
        }
        return [self._refused[worker] for worker in sorted(failed)]

    def require(self, check: Check, error: type[Exception]) -> None:
        """Wait for a first worker, and raise an error of this type if any that is there fails the check."""
        with suppress(Exception):  # The run itself reports a lost scheduler.
            self._first_task.result()
        if self._client.status != "running":
            return
        self._checks.append(check)
        self._admitted.clear()
        if refusals := self._check_new():
            raise error(refusals[0])

    def admit_late(self) -> None:
        """Leave out the new workers that fail a check, and raise `ClusterError` if no other is there."""
        refusals = self._check_new()
        present = self._client.nthreads().keys()
        if present and present <= self._refused.keys():
            raise ClusterError(self._refused[min(present)])
        for refusal in refusals:
            log.warning("%s The run goes on without it.", refusal)

    def close(self) -> None:
        self._closed.set()
        if self._client.status == "running":
            with suppress(OSError):
                if used := list(self._admitted & self._client.nthreads().keys()):
                    self._client.run(_release, self._run, workers=used, on_error="ignore")
        self._first_task.release()
