"""Named arrays as bytes that are read without a copy."""

import io
from collections.abc import Mapping

import numpy as np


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
