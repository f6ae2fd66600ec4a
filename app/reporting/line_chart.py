"""Lay out a small line chart for an inline SVG, which needs no Matplotlib and stays legible on a phone."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

LEFT, RIGHT, TOP, BOTTOM = 44, 284, 8, 158
"""The edges of the axes, in a picture of 300 by 180."""


def _ticks(low: float, high: float) -> np.ndarray:
    """Return up to five round numbers in a range."""
    least = (high - low) / 4.5
    power = 10 ** np.floor(np.log10(least))
    step = next(power * factor for factor in (1, 2, 2.5, 5, 10) if power * factor >= least)
    return np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0.0


def _range(values: ArrayLike) -> tuple[float, float]:
    low, high = float(np.min(values)), float(np.max(values))
    return (low, high) if high > low else (low - 1, high + 1)


def line_chart(
    lines: Mapping[str, tuple[ArrayLike, ArrayLike]], heights: ArrayLike, unit: str = ""
) -> dict[str, Any]:
    """Return the points of each line of x and y, and the axes' ticks. The y axis spans `heights`."""
    across, up = _range(np.concatenate([x for x, _ in lines.values()])), _range(heights)

    def x_of(values: Any) -> Any:
        return np.interp(values, across, (LEFT, RIGHT)).round(1)

    def y_of(values: Any) -> Any:
        return np.interp(values, up, (BOTTOM, TOP)).round(1)

    return {
        "box": {"left": LEFT, "right": RIGHT, "top": TOP, "bottom": BOTTOM},
        "x_ticks": [(x_of(tick), f"{tick:,g}{unit}") for tick in _ticks(*across)],
        "y_ticks": [(y_of(tick), f"{tick:,g}{unit}") for tick in _ticks(*up)],
        "lines": {name: " ".join(map("{},{}".format, x_of(x), y_of(y))) for name, (x, y) in lines.items()},
    }
