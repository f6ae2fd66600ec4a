"""How a band's stored values become numbers, and the ways in which files mark the missing ones."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from embercube.cube.errors import InputError
from embercube.cube.missing import FILL_CODES, LARGEST_VALUE
from embercube.zarr_store.layer import NO_CLASS

FILL_ATTRIBUTES = (
    *("_fillvalue", "fillvalue", "fill_value", "missing_value", "missing_values"),
    *("nodata", "no_data", "_nodata", "nodata_value", "nodatavals"),
)
NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def _numbers(value: Any) -> list[float]:
    """Return an attribute's numbers, which may be written as text."""
    texts = (
        NUMBER.findall(str(item)) if isinstance(item, str | bytes) else [item] for item in np.ravel(value)
    )
    return [float(number) for text in texts for number in text if number is not None]


def check_classes(values: np.ndarray, label: object) -> None:
    """Refuse floats that `CLASSES` cannot hold."""
    if (np.floor(values) < values).any() or (np.abs(values) >= -NO_CLASS).any():
        raise InputError(
            f"{label} holds values that are no class codes: fractions, or numbers beyond 2³¹. "
            "Remove `categorical = true`, or set `nodata`."
        )


@dataclass(frozen=True)
class Encoding:
    """`fills` and `valid` are stored values. A number is the stored value × `scale` + `offset`."""

    dtype: np.dtype
    fills: tuple[float, ...] = ()
    valid: tuple[float, float] = (-LARGEST_VALUE, LARGEST_VALUE)
    scale: float = 1
    offset: float = 0

    @classmethod
    def of(cls, dtype: np.dtype, attributes: Mapping[str, Any], fills: Iterable[float] = ()) -> "Encoding":
        """Read the CF attributes, and those that other programs write for the same purpose."""
        given = {str(name).lower(): value for name, value in attributes.items()}
        stored = np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")
        unsigned = stored.kind == "i" and str(given.get("_unsigned")).lower() == "true"

        def numbers(name: str) -> list[float]:
            values = _numbers(given.get(name, ()))
            return [value % 256**stored.itemsize for value in values] if unsigned else values

        [scale], [offset] = (
            _numbers(given.get("scale_factor", 1))[:1],
            _numbers(given.get("add_offset", 0))[:1],
        )
        limits = numbers("valid_range")
        limits = limits if len(limits) == 2 else [-LARGEST_VALUE, LARGEST_VALUE]
        limits = [*numbers("valid_min"), limits[0]][:1] + [*numbers("valid_max"), limits[1]][:1]
        # CF wants the range of packed values, but a range of another type than theirs is of the numbers.
        types = {
            np.asarray(given[name]).dtype.kind for name in given if re.match("valid_(range|min|max)$", name)
        }
        if "f" in types and stored.kind != "f" and scale:
            limits = sorted(round((limit - offset) / scale, 2) for limit in limits)
        return cls(
            np.dtype(f"u{stored.itemsize}") if unsigned else stored,
            (*fills, *(fill for name in FILL_ATTRIBUTES for fill in numbers(name))),
            (max(limits[0], -LARGEST_VALUE), min(limits[1], LARGEST_VALUE)),
            scale,
            offset,
        )

    @property
    def undeclared_fills(self) -> list[int]:
        """The usual fill codes that the file does not name. Values packed over a whole int16 use -9999."""
        codes = (*FILL_CODES, np.iinfo(np.int32).min)
        packed = self.offset != 0 and self.dtype == np.int16
        return [code for code in codes if code not in self.fills and not (packed and code == -9999)]

    def number_type(self, classes: bool) -> type:
        """The smallest float that holds the values, and class codes exactly."""
        return np.float64 if classes and self.dtype.itemsize > 2 else np.float32

    @np.errstate(over="ignore", invalid="ignore")
    def decode(self, stored: np.ndarray, fills: Iterable[float], classes: bool) -> np.ndarray:
        """Return floats with NaN where missing, also for further `fills`. Class codes are not scaled."""
        stored = stored.astype(self.dtype, copy=False)
        plain = classes or (self.scale, self.offset) == (1, 0)
        values = stored if plain else stored * np.float64(self.scale) + self.offset
        values = values.astype(self.number_type(classes))
        low, high = np.fmin.reduce(stored, axis=None), np.fmax.reduce(stored, axis=None)
        if low < self.valid[0] or high > self.valid[1]:
            values[(stored < self.valid[0]) | (stored > self.valid[1])] = np.nan
        for fill in {*self.fills, *fills}:
            if low <= fill <= high:
                np.copyto(values, np.nan, where=stored == fill)
        return values
