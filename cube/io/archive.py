"""Zips, and temporary copies for readers that need a whole file on disk."""

import mmap
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, cast

from embercube.cube.io.file_bytes import AsFile, FileBytes, parsing
from embercube.cube.limits import UNPACKED_BYTES
from embercube.zarr_store.location import Location


@contextmanager
def open_zip(location: Location) -> Iterator[zipfile.ZipFile]:
    """Yield a local or remote zip, of which only the parts asked for are read."""
    content = FileBytes.of(location)
    with parsing(location, content.failures), zipfile.ZipFile(cast(IO[bytes], AsFile(content))) as archive:
        yield archive


class TemporaryCopy(AsFile):
    """A file without a name, which the system removes however the process ends."""

    def __init__(self, location: Location, file: IO[bytes], content: mmap.mmap) -> None:
        super().__init__(FileBytes(location, cast(bytes, content), len(content), []))
        self._file = file

    def fileno(self) -> int:
        return self._file.fileno()


def temporary_copy(location: Location, member: str = "") -> TemporaryCopy:
    """Open a file, or a member of a zip. The last few copies are kept while the original is unchanged."""
    return TemporaryCopy(location, *_copy(location, member, location.version()))


@lru_cache(maxsize=16)
def _copy(location: Location, member: str, version: str) -> tuple[IO[bytes], mmap.mmap]:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    if member:
        with open_zip(location) as archive, archive.open(member) as packed:
            UNPACKED_BYTES.check(archive.getinfo(member).file_size, f"{member} in {location}")
            shutil.copyfileobj(packed, file, 4 << 20)
    else:
        content = FileBytes.of(location)
        UNPACKED_BYTES.check(content.size, location)
        with parsing(location, content.failures):
            shutil.copyfileobj(AsFile(content), file, 4 << 20)
    file.flush()
    return file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
