"""Local files, through the standard library."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import BinaryIO

TEMPORARY = ".embercube-*.tmp"
"""The name of a file while it is written, beside its target. Only a killed process leaves one behind."""
ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


def reading(path: str) -> BinaryIO:
    try:
        return open(path, "rb")  # noqa: PTH123
    except ABSENT:
        raise FileNotFoundError(f"{path} does not exist") from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a new file that takes the place of `path` once it is whole, and is removed otherwise."""
    temporary = path.with_name(TEMPORARY.replace("*", secrets.token_hex(8)))
    try:
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("xb") as file:
            yield file
        temporary.replace(path)
    except BaseException as error:
        with suppress(OSError):
            temporary.unlink()
        if not isinstance(error, OSError):
            raise
        failure = OSError(f"{path} could not be written: {error.strerror or error}")
        failure.errno = error.errno
        raise failure from None


def move(origin: str, target: str) -> None:
    try:
        os.replace(origin, target)  # noqa: PTH105
    except FileNotFoundError:
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        Path(origin).replace(target)


def remove_temporary(folder: str) -> None:
    """Remove the unfinished files below a folder."""
    with suppress(*ABSENT, PermissionError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                remove_temporary(entry.path)
            elif fnmatchcase(entry.name, TEMPORARY):
                Path(entry.path).unlink(missing_ok=True)


def walk(folder: str, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Yield the relative path, with forward slashes, and the status of each finished file below a folder."""
    try:
        entries = list(os.scandir(folder))
    except ABSENT:
        return
    for entry in entries:
        if entry.is_dir():
            yield from walk(entry.path, f"{prefix}{entry.name}/")
        elif not fnmatchcase(entry.name, TEMPORARY):
            with suppress(FileNotFoundError):  # Deleted meanwhile.
                yield prefix + entry.name, entry.stat()


def version(status: os.stat_result) -> str:
    return f"{status.st_size}-{status.st_mtime_ns}"
