"""How far a map's scores can be rounded. Their last bits order no land, and do not compress."""

import math

import numpy as np

STEPS = [2.0**-bits for bits in range(7, 25)]
MOST_TIES = 0.003
"""The share of pairs of pixels that rounding may make equal. It reverses none."""
MOST_PIXELS = 30_000


def _tied_pairs(ordered: np.ndarray) -> int:
    runs = np.diff(np.flatnonzero(np.diff(ordered, prepend=np.nan, append=np.nan)))
    return int(runs @ (runs - 1))


def rounding_step(scores: np.ndarray) -> float:
    """Return the largest step that keeps the order of a (y, x) tile's scores; 0 if none does."""
    stride = 1 + math.isqrt(scores.size // MOST_PIXELS)
    few = scores[::stride, ::stride]
    ordered = np.sort(few[np.isfinite(few)]).astype(float)
    allowed = _tied_pairs(ordered) + MOST_TIES * len(ordered) * (len(ordered) - 1)
    fitting = (step for step in STEPS if _tied_pairs(np.rint(ordered / step)) < allowed)
    return next(fitting, 0)
