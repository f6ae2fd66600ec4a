"""Keep integers whole where a column has blanks. As floats, ids of over 15 digits would change."""

from typing import TypeVar

import pandas as pd
import pyarrow as pa

Frame = TypeVar("Frame", bound=pd.DataFrame)
LONGEST_FLOAT = 2**53
"""Floats hold every integer below this."""
NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
"""For `types_mapper`, on the way from Arrow to pandas."""


def whole_integers(frame: Frame) -> Frame:
    """Turn the `NULLABLE` columns that have no blank into NumPy's integers."""
    for name, dtype in frame.dtypes.items():
        if dtype in NULLABLE.values() and not frame[name].hasnans:
            frame[name] = frame[name].astype(dtype.numpy_dtype)
    return frame
