"""Run a function over many items, on an embedded cluster or any other."""

import itertools
import logging
import os
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import cloudpickle

from embercube.cluster.bundles import Bundles, OneByOne
from embercube.cluster.progress import progress_bar
from embercube.cluster.task import ClusterError, NotAdmitted, call
from embercube.cluster.threads import single_threaded

if TYPE_CHECKING:
    from distributed import Client

    from embercube.cluster.shared import SharedWorkers

T = TypeVar("T")
MOST_THREADS = 8
MANY_ITEMS = 500
MEMORY_PER_WORKER = 2 << 30
"""An embedded cluster has one worker per core, but no more than leaves each this much."""


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """What became of one item."""

    item: T
    value: Any = None
    error: BaseException | None = None

    def result(self) -> Any:
        """Return the value, or raise the task's error."""
        if self.error is not None:
            raise self.error
        return self.value


def _no_check() -> None:
    """Accept any worker."""


class Runner:
    """Submits tasks in a bounded window. The cluster starts with the first task, if there is one.

    Parameters
    ----------
    workers, memory
        Size of the embedded cluster: the number of one-thread processes, and the limit of each ("4GB").
    scheduler
        Address of another cluster, or a `distributed.Client`. By default the active client, if any.
    check
        Runs on every worker before its tasks, and raises `ClusterError` to refuse it.
    """

    def __init__(
        self,
        workers: int | None = None,
        memory: str | int | None = None,
        scheduler: "str | Client | None" = None,
        *,
        progress: bool = True,
        dashboard: bool = False,
        check: Callable[[], None] = _no_check,
    ) -> None:
        if scheduler is not None and (workers is not None or memory is not None):
            raise ValueError("workers and memory size the embedded cluster; leave them out with a scheduler.")
        if scheduler is None and workers is None and memory is None and "distributed" in sys.modules:
            scheduler = sys.modules["distributed"].client._get_global_client()
        self.progress = progress
        self._scheduler, self._dashboard, self._check = scheduler, dashboard, check
        self._workers, self._memory = _checked(workers, memory)
        self._client: Client | None = None
        self._shared: SharedWorkers | None = None
        self._open = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._client = self._shared = None
        self._open.close()

    @property
    def client(self) -> "Client":
        """The Dask client, connected on first use."""
        if self._client is None:
            self._client = self._connect()
            if self._scheduler is not None:
                from embercube.cluster.shared import SharedWorkers

                self._shared = self._open.enter_context(closing(SharedWorkers(self._client)))
                self._shared.require(self._check, ClusterError)
        return self._client

    def _connect(self) -> "Client":
        import dask
        from distributed import Client

        from embercube.cluster.embedded import dask_log_levels, embedded_client

        self._open.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}))
        if self._scheduler is None:
            client = self._open.enter_context(embedded_client(*self._size, self._dashboard))
            if self._dashboard:
                print(f"Dashboard: {client.dashboard_link}", file=sys.stderr)
            return client
        if not isinstance(self._scheduler, str):
            return self._scheduler
        self._open.enter_context(dask_log_levels({"distributed": logging.CRITICAL}))
        try:
            return self._open.enter_context(Client(self._scheduler, timeout=10, set_as_default=False))
        except (OSError, ValueError) as error:
            raise ClusterError(
                f"No Dask scheduler answers at {self._scheduler} ({error}). Start one with `dask scheduler`, "
                "or leave the scheduler out to use this machine."
            ) from None

    @cached_property
    def _size(self) -> tuple[int, int]:
        """The embedded cluster's worker count and bytes per worker."""
        from dask.system import CPU_COUNT
        from distributed.system import MEMORY_LIMIT

        fitting = MEMORY_LIMIT // (self._memory or MEMORY_PER_WORKER)
        workers = self._workers or max(1, min(CPU_COUNT, fitting))
        return workers, self._memory or MEMORY_LIMIT // workers

    @property
    def is_on_this_machine(self) -> bool:
        """Whether the slots are cores of one machine, so that a task may use those of idle workers."""
        return self._scheduler is None

    def _shared_workers(self) -> "SharedWorkers | None":
        """Return the workers of another cluster, connecting if need be; None for the embedded one."""
        return self._shared if self._scheduler is not None and self.client else None

    @property
    def slots(self) -> int:
        """How many tasks run at once."""
        return shared.slots if (shared := self._shared_workers()) else self._size[0]

    def in_this_process(self) -> "Runner":
        """Return a runner for work on data that the caller holds, with a thread for each worker or core."""
        return ThreadRunner(self._workers, progress=self.progress)

    def without_cluster(self) -> "Runner":
        """Return a runner for a job too small to be worth starting a cluster, unless one is asked for."""
        is_asked = self._client or self._scheduler or self._memory or self._dashboard
        return self if is_asked else self.in_this_process()

    def for_quick_items(self, count: int) -> "Runner":
        """Return a runner for items of some milliseconds each, which only many make worth sending out."""
        return self if count >= MANY_ITEMS else InlineRunner()

    def require_of_workers(self, check: Callable[[], None], error: type[Exception]) -> None:
        """Raise an error of this type if the check raises on a worker of another cluster.

        A worker that joins later and fails it is left out. Embedded workers see what the caller sees.
        """
        if shared := self._shared_workers():
            shared.require(check, error)

    def map(
        self, function: Callable[[T], Any], items: Iterable[T], *, label: str, total: int | None = None
    ) -> Iterator[Outcome[T]]:
        """Yield each item's outcome as it ends. Items are drawn only as places in the window come free."""
        total = len(items) if isinstance(items, Sized) else total
        waiting = iter(items)
        first = list(itertools.islice(waiting, 1))
        if first:
            with progress_bar(label, total, self.progress) as advance, single_threaded():
                for outcome in self._run(function, itertools.chain(first, waiting)):
                    advance()
                    yield outcome

    def _run(self, function: Callable[[T], Any], waiting: Iterator[T]) -> Iterator[Outcome[T]]:
        # When a worker dies Dask fails every task that was queued there, so each is run again alone.
        interrupted: list[T] = []
        yield from self._submit(function, Bundles(waiting), interrupted)
        if not interrupted:
            return
        fatal: list[T] = []
        yield from self._submit(function, OneByOne(iter(interrupted)), fatal)
        message = "the task killed several workers, most likely by memory. Give each more memory."
        yield from (Outcome(item, error=MemoryError(message)) for item in fatal)

    def _submit(
        self, function: Callable[[T], Any], bundles: Bundles[T], killed: list[T]
    ) -> Iterator[Outcome[T]]:
        """Keep the cluster busy. Items whose workers die are added to `killed`."""
        from distributed import KilledWorker, as_completed

        client, shared = self.client, self._shared_workers()
        name = getattr(getattr(function, "func", function), "__name__", "task").strip("_")
        work, ending = cloudpickle.dumps(function), as_completed(loop=client.loop)
        running: dict[Any, list[T]] = {}
        order, recount = itertools.count(), 0.0
        try:
            while True:
                self._require_scheduler()
                if time.monotonic() >= recount:  # follow a cluster that grows
                    slots, recount = self.slots, time.monotonic() + 1
                while items := bundles.take(len(running), slots):
                    payload, key = cloudpickle.dumps(items), f"{name}-{uuid.uuid4().hex}"
                    check = cloudpickle.dumps(shared.task_check if shared else self._check)
                    options = {"key": key, "priority": -next(order)} | (
                        shared.restrictions() if shared else {}
                    )
                    future = client.submit(call, check, work, payload, len(items), **options)
                    running[future] = items
                    ending.add(future)
                if not running:
                    return
                future = next(ending)
                items = running.pop(future)
                try:
                    pairs, seconds = future.result()
                except KilledWorker:
                    killed += items
                    continue
                except Exception as lost:
                    self._require_scheduler()
                    raise ClusterError(
                        f"The cluster dropped a task ({lost!r}). Run again to resume."
                    ) from None
                finally:
                    future.release()
                if shared and isinstance(pairs[0][1], NotAdmitted):
                    shared.admit_late()
                    bundles.put_back(items)
                    continue
                bundles.timed(len(pairs), seconds)
                bundles.put_back(items[len(pairs) :])
                for item, (value, error) in zip(items, pairs, strict=False):
                    if isinstance(error, ClusterError):
                        raise error
                    yield Outcome(item, value, error)
        finally:
            for future in running:
                future.release()

    def _require_scheduler(self) -> None:
        if self.client.status != "running":
            raise ClusterError("The Dask scheduler is gone. Finished work is kept: run again to resume.")


class InlineRunner(Runner):
    """The same interface with no cluster: tasks run one by one in this process."""

    def __init__(self, *, progress: bool = False) -> None:
        super().__init__(workers=1, progress=progress)

    @property
    def slots(self) -> int:
        return 1

    def in_this_process(self) -> Runner:
        return self

    def _run(self, function: Callable[[T], Any], waiting: Iterator[T]) -> Iterator[Outcome[T]]:
        return (_outcome(function, item) for item in waiting)


def _outcome(function: Callable[[T], Any], item: T) -> Outcome[T]:
    try:
        with single_threaded():
            return Outcome(item, function(item))
    except Exception as error:
        return Outcome(item, error=error)


class ThreadRunner(Runner):
    """The same interface on threads of this process, for tasks that spend their time outside Python."""

    def __init__(self, threads: int | None = None, *, progress: bool = False) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._threads = threads or min(cores, MOST_THREADS)
        super().__init__(workers=self._threads, progress=progress)

    @property
    def slots(self) -> int:
        return self._threads

    def _run(self, function: Callable[[T], Any], waiting: Iterator[T]) -> Iterator[Outcome[T]]:
        pool = ThreadPoolExecutor(self._threads)
        running: set[Future[Outcome[T]]] = set()
        try:
            while True:
                drawn = itertools.islice(waiting, 2 * self._threads - len(running))
                running |= {pool.submit(_outcome, function, item) for item in drawn}
                if not running:
                    return
                done, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in done)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _checked(workers: int | None, memory: str | int | None) -> tuple[int | None, int | None]:
    """Return the worker count and the bytes per worker that the user asked for."""
    if workers is not None and workers < 1:
        raise ValueError(f"workers is {workers}; give 1 or more.")
    if memory is None:
        return workers, None
    from dask.utils import parse_bytes

    try:
        each = parse_bytes(memory)
    except ValueError:
        each = 0
    if each < 256 << 20:
        raise ValueError(f"memory is {memory!r}; give each worker's limit with a unit, such as 4GB.")
    return workers, each
