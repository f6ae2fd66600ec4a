"""An array buffer that spills to disk past a memory budget."""

import tempfile
import threading
from collections import defaultdict
from typing import IO, NamedTuple

import numpy as np

from embercube.cube.errors import SourceError


class Spilled(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


Handle = np.ndarray | Spilled


def _slot(size: int) -> int:
    """Round a size up so that freed space fits later arrays. The unused end is a hole in the file."""
    return 1 << max(size - 1, 4095).bit_length()


class SpillBuffer:
    """`put` an array and `take` it back once. Safe for threads."""

    def __init__(self, memory: int) -> None:
        self._room = memory
        self._file: IO[bytes] | None = None
        self._end = 0
        self._free: dict[int, list[int]] = defaultdict(list)
        self._lock = threading.Lock()

    def put(self, array: np.ndarray) -> Handle:
        with self._lock:
            if array.nbytes <= max(self._room, 0):
                self._room -= array.nbytes
                return array.copy()
            free = self._free[_slot(array.nbytes)]
            if not free:
                free.append(self._end)
                self._end += _slot(array.nbytes)
            handle = Spilled(free.pop(), array.shape, array.dtype)
            try:
                self._file = self._file or tempfile.TemporaryFile(prefix="embercube-")  # noqa: SIM115
                self._file.seek(handle.offset)
                self._file.write(np.ascontiguousarray(array).data)
                self._file.flush()
            except OSError as error:
                raise SourceError(
                    f"Cannot write a scratch file in {tempfile.gettempdir()}: {error.strerror}. "
                    "Set TMPDIR to a folder with more room."
                ) from None
            return handle

    def take(self, handle: Handle, out: np.ndarray | None = None) -> np.ndarray:
        """Return the array, in `out` if that is given."""
        with self._lock:
            if isinstance(handle, np.ndarray):
                self._room += handle.nbytes
                array = handle
            else:
                direct = out is not None and out.flags.c_contiguous and out.dtype == handle.dtype
                array = out if direct and out is not None else np.empty(handle.shape, handle.dtype)
                self._file.seek(handle.offset)  # type: ignore[union-attr]
                self._file.readinto(array.data)  # type: ignore[union-attr]
                self._free[_slot(array.nbytes)].append(handle.offset)
        if out is None or out is array:
            return array
        out[...] = array
        return out

    def close(self) -> None:
        if self._file:
            self._file.close()
