"""How one descriptor's values are stored, and how they decode to numbers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

VALUES = "values"
Arrays = dict[str, np.ndarray]
"""A layer's pixels: `values` as (band, ...), and each extra without the band axis."""

_codes = np.arange(256, dtype=np.uint8).view(np.int8).astype(np.float64)
SIGNED_SQUARES = np.where(_codes == -128, np.nan, np.sign(_codes) * (_codes / 127.5) ** 2).astype(np.float32)
"""The value of each `signed-square` code, indexed by its byte."""


@dataclass(frozen=True)
class Layer:
    """The arrays of one descriptor, or of the labels.

    Parameters
    ----------
    bands
        Band names. A layer with none is one (y, x) array.
    dtype
        Type of the stored values.
    encoding
        `float`: the values themselves, NaN where missing. `scaled`: int8 codes times the float32 extra
        `scale`, which is NaN where missing. `signed-square`: int8 q stands for sign(q) (q / 127.5)², and
        -128 is missing. `class`: integer codes, `nodata` where missing.
    nodata
        The missing code of a `class` layer.
    extras
        Name and type of each (y, x) array that is stored beside the values but is no feature.
    classes
        Names of a `class` layer's codes, where known.
    units
        Each band's units as UDUNITS spells them, such as `m`, `degree` or `1`, where known.
    """

    bands: tuple[str, ...]
    dtype: str = "float32"
    encoding: Literal["float", "scaled", "signed-square", "class"] = "float"
    nodata: int = 0
    extras: Mapping[str, str] = field(default_factory=dict)
    classes: Mapping[int, str] = field(default_factory=dict)
    units: tuple[str, ...] = field(default=(), compare=False)

    @property
    def dtypes(self) -> dict[str, str]:
        return {VALUES: self.dtype, **self.extras}

    @property
    def value_arrays(self) -> tuple[str, ...]:
        """The arrays that `decode` needs."""
        return (VALUES, "scale") if self.encoding == "scaled" else (VALUES,)

    def fill(self, array: str = VALUES) -> float:
        """Return what an array holds where nothing is known."""
        if np.dtype(self.dtypes[array]).kind == "f":
            return np.nan
        if array != VALUES:
            return 0
        return -128 if self.encoding == "signed-square" else self.nodata

    def empty(self, shape: tuple[int, ...]) -> Arrays:
        """Return arrays in which every pixel is missing."""
        lead = (len(self.bands),) if self.bands else ()
        return {
            array: np.full((*lead, *shape) if array == VALUES else shape, self.fill(array), dtype)
            for array, dtype in self.dtypes.items()
        }

    def valid(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the pixels at which every band has a value."""
        if self.encoding == "scaled":
            return np.isfinite(arrays["scale"])
        valid = np.ones(arrays[VALUES].shape[1:], bool)
        for band in arrays[VALUES]:
            valid &= np.isfinite(band) if self.encoding == "float" else band != self.fill()
        return valid

    def decode(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the values as float32, NaN where missing."""
        values = arrays[VALUES]
        if self.encoding == "scaled":
            return values * arrays["scale"]
        if self.encoding == "signed-square":
            return SIGNED_SQUARES[values.view(np.uint8)]
        if self.encoding == "class":
            return np.where(values == self.nodata, np.float32(np.nan), values.astype(np.float32))
        return values.astype(np.float32, copy=False)

    def encode(self, values: np.ndarray) -> Arrays:
        """Return the arrays that decode to the nearest of some (band, ...) numbers, NaN where missing."""
        if self.encoding == "scaled":
            scale = (np.abs(values).max(axis=0) / 127).astype(np.float32)
            codes = np.divide(values, scale, out=np.zeros_like(values), where=scale > 0)
            return {VALUES: np.rint(codes).astype(np.int8), "scale": scale}
        if self.encoding == "signed-square":
            values = np.rint(np.copysign(np.sqrt(np.abs(values)) * 127.5, values)).clip(-127, 127)
        return {VALUES: np.where(np.isnan(values), self.fill(), values).astype(self.dtype)}

    def to_json(self) -> dict[str, Any]:
        classes = {str(code): name for code, name in self.classes.items()}
        stored = vars(self) | {
            "bands": list(self.bands),
            "extras": dict(self.extras),
            "classes": classes,
            "units": list(self.units),
        }
        if not self.units:
            del stored["units"]
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Layer":
        classes = {int(code): name for code, name in stored["classes"].items()}
        lists = {"bands": tuple(stored["bands"]), "units": tuple(stored.get("units", ()))}
        return cls(**{**stored, **lists, "classes": classes})


NO_CLASS = -(2**31)
CLASSES = Layer(("class",), "int32", "class", NO_CLASS)
"""A layer of the user's own class codes."""
