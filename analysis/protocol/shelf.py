"""Where tasks leave files for each other and for the user."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np


class Shelf(Protocol):
    """A picklable folder that every worker can reach."""

    def read(self, path: str) -> bytes: ...

    def write(self, path: str, data: bytes) -> None: ...


@dataclass(frozen=True)
class MemoryShelf:
    """A shelf for tasks that run in the calling process."""

    files: dict[str, bytes] = field(default_factory=dict)

    def read(self, path: str) -> bytes:
        if path not in self.files:
            raise FileNotFoundError(path)
        return self.files[path]

    def write(self, path: str, data: bytes) -> None:
        self.files[path] = data


def pack(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Return arrays as bytes: their names, then each in NumPy's format."""
    buffer = io.BytesIO()
    for array in (np.array(list(arrays)), *arrays.values()):
        np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def unpack(data: bytes) -> dict[str, np.ndarray]:
    """Return read-only views of the bytes."""
    buffer, arrays = io.BytesIO(data), {}
    for name in np.load(buffer):
        np.lib.format.read_magic(buffer)
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(buffer)
        array = np.ndarray(shape, dtype, data, buffer.tell(), order="F" if fortran else "C")
        arrays[str(name)] = array
        buffer.seek(array.nbytes, io.SEEK_CUR)
    return arrays
