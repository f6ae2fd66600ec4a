"""Keep two runs off one folder, on disk or in an object store.

Each run announces itself in a file and then looks for others, so of two that start together at least one
sees the other. A run rewrites its file every few seconds; one that has stopped doing so is dead.
"""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from embercube.zarr_store.location import Location

HEARTBEAT_SECONDS = 3.0
MISSED_HEARTBEATS = 8


class Busy(OSError):
    """Another run is using the folder."""


def _machine() -> str:
    """Name the space in which process ids mean something: a host, or a container on it."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.stat().st_ino if namespace.exists() else ''}".strip()


def _is_alive(file: Location) -> bool:
    try:
        first = file.read()
        holder = json.loads(first)
        if holder["machine"] == _machine():
            process = psutil.Process(holder["pid"])
            return abs(process.create_time() - holder["started"]) < 2 and process.status() != "zombie"
        for _ in range(MISSED_HEARTBEATS * 2):
            time.sleep(HEARTBEAT_SECONDS / 2)
            if file.read() != first:
                return True
    except (FileNotFoundError, ValueError, psutil.NoSuchProcess):
        pass
    return False


@contextmanager
def lock(folder: Location) -> Iterator[None]:
    """Hold a folder, or raise `Busy` if a live run does."""
    locks, name = folder / "state/locks", f"{uuid.uuid4().hex}.json"
    holder: dict[str, Any] = {"machine": _machine(), "pid": os.getpid()}
    holder["started"] = psutil.Process().create_time()
    released = threading.Event()

    def announce() -> None:
        (locks / name).write(json.dumps(holder | {"beat": time.time()}).encode())

    def beat() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                announce()

    announce()
    heartbeat = threading.Thread(target=beat, daemon=True)
    heartbeat.start()
    try:
        for other in locks.files().keys() - {name}:
            if _is_alive(locks / other):
                raise Busy(f"Another run is writing to {folder}. Wait for it, or choose another output.")
            (locks / other).delete()
        yield
    finally:
        released.set()
        heartbeat.join(1)
        with suppress(OSError):
            (locks / name).delete()
