"""Run a command as users do, and watch the memory of its processes."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Watched(NamedTuple):
    seconds: float
    client_gb: float
    """Peak resident memory of the command itself, which holds the embedded scheduler too."""
    worker_gb: float
    """That of the largest worker."""
    client_cpu: float
    """Seconds of processor time, without the workers'."""


def peak_gigabytes(process: psutil.Process | None = None) -> float:
    """Return the kernel's high-water mark where there is one, so that no spike is missed."""
    process = process or psutil.Process()
    status = Path(f"/proc/{process.pid}/status")
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
    return process.memory_info().rss / 1e9


def embercube(*arguments: object, cwd: Path | None = None) -> Watched:
    start, client, worker, cpu = time.perf_counter(), 0.0, 0.0, 0.0
    command = [sys.executable, "-m", "embercube", *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, cwd=cwd) as run:
        while True:
            with suppress(psutil.Error, OSError, IndexError):
                client = max(client, peak_gigabytes(run))
                cpu = sum(run.cpu_times()[:2])
                worker = max([worker, *map(peak_gigabytes, run.children())])
            with suppress(psutil.TimeoutExpired):
                if run.wait(0.1):
                    raise RuntimeError(f"{' '.join(command)} failed")
                return Watched(time.perf_counter() - start, client, worker, cpu)
