"""A local or remote file's bytes for a parser, which tells a failed request from damage."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from embercube.cube.errors import InputError, SourceError
from embercube.zarr_store.location import Location, redact

HEAD_BYTES = 32 << 10
LONGEST_AHEAD = 4 << 20


class CorruptFile(SourceError):
    """The file arrived, but its content is unusable. Asking again will not help."""


@contextmanager
def parsing(location: Location, failures: list[OSError]) -> Iterator[None]:
    """Raise a failed request, which parsers would swallow, as such, and any other error as damage."""
    try:
        yield
    except (CorruptFile, InputError, MemoryError):
        if not failures:
            raise
    except Exception as error:
        if not failures:
            reason = redact(str(error.__cause__ or error))
            raise CorruptFile(f"{location} is not a readable image: {reason}") from None
    if failures:
        raise failures.pop()


class FileBytes:
    """A file's bytes, fetched on demand. A failed request is added to `failures`."""

    def __init__(self, location: Location, head: bytes, size: int, failures: list[OSError]) -> None:
        self.location, self.size, self.failures = location, size, failures
        self.pieces = [(0, head)]

    @classmethod
    def of(cls, location: Location, failures: list[OSError] | None = None) -> "FileBytes":
        """Fetch a file's size and first bytes."""
        head, size = location.read_head(HEAD_BYTES)
        return cls(location, bytes(head), size, [] if failures is None else failures)

    def get(self, start: int, end: int) -> bytes:
        length = HEAD_BYTES
        for first, data in self.pieces:
            if first <= start and end <= first + len(data):
                return data[start - first : end - first]
            if first <= start <= first + len(data):  # Requests grow while reading goes straight on.
                length = max(length, min(2 * len(data), LONGEST_AHEAD))
        data = self.read_exactly(start, min(max(end, start + length), self.size))
        self.pieces[1:] = [(start, data), *self.pieces[1:4]]
        return data[: end - start]

    def read_exactly(self, start: int, end: int) -> bytes:
        """Fetch a range with nothing ahead, and keep none of it."""
        try:
            return b"" if self.failures else bytes(self.location.read_range(start, end))
        except OSError as error:
            self.failures.append(error)
            return b""


class AsFile(io.RawIOBase):
    def __init__(self, content: FileBytes) -> None:
        self._content, self._position = content, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._content.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        end = min(self._position + len(view), self._content.size)
        data = self._content.get(self._position, end) if end > self._position else b""
        view[: len(data)] = data
        self._position += len(data)
        return len(data)
