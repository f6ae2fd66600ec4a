"""Real `embercube`, `dask scheduler` and `dask worker` processes, on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return answer


@contextmanager
def started(module, *arguments, env=None, **options):
    """Start a Python module in a process group of its own, and kill the group afterwards."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    # A shell's background job ignores Ctrl-C, and so would its children.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with psutil.Popen(
        command, env=os.environ | (env or {}), text=True, start_new_session=True, **options
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, 9)


def embercube(*arguments, **options):
    with started("embercube", *arguments, **options) as process:
        stdout, stderr = process.communicate()
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def alive(processes):
    def runs(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != "zombie"

    return list(filter(runs, processes))


@contextmanager
def dask_cluster(folder, workers=2, env=None, worker_options=()):
    """Yield the address and process of a scheduler whose workers have a working folder of their own."""
    folder.mkdir()
    file, loopback = folder / "scheduler.json", ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": folder, "env": env}
    with started(
        "dask", "scheduler", *loopback, "--no-dashboard", "--port", 0, "--scheduler-file", file, **quiet
    ) as scheduler:
        wait_for(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        address = json.loads(file.read_text())["address"]
        sizes = ("--nworkers", workers, "--nthreads", 1, "--no-dashboard", *worker_options)
        with started("dask", "worker", address, *loopback, *sizes, **quiet):
            from distributed import Client

            with Client(address, set_as_default=False) as client:
                client.wait_for_workers(workers, timeout=120)
            yield address, scheduler
