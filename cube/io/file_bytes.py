"""A local or remote file's bytes for a parser, which tells a failed request from damage."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from embercube.cube.errors import SourceError
from embercube.zarr_store.location import Location

HEAD_BYTES = 32 << 10


class CorruptFile(SourceError):
    """The file arrived, but its content is unusable. Asking again will not help."""


class FileBytes:
    """A file's bytes, fetched on demand. It remembers a failed request, which parsers would swallow."""

    def __init__(self, location: Location, head: bytes, size: int) -> None:
        self.location, self.head, self.size = location, head, size
        self.pieces = [(0, head)]
        self.failure: OSError | None = None

    def get(self, start: int, end: int) -> bytes:
        for first, data in self.pieces:
            if first <= start and end <= first + len(data):
                return data[start - first : end - first]
        try:
            data = bytes(self.location.read_range(start, min(max(end, start + 4 * HEAD_BYTES), self.size)))
        except OSError as error:
            self.failure = error
            return b""
        self.pieces[1:] = [(start, data), *self.pieces[1:4]]
        return data[: end - start]

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Raise a failed request as such, and any other error as damage."""
        try:
            yield
        except (CorruptFile, MemoryError):
            if self.failure is None:
                raise
        except Exception as error:
            if self.failure is None:
                raise CorruptFile(f"{self.location} is not a readable image: {error}") from None
        if self.failure is not None:
            raise self.failure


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
