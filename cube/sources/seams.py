"""Find straight lines across which an embedding jumps, as it can between separately generated tiles."""

import numpy as np

from embercube.cube.grid import PIXEL_M, Window
from embercube.cube.sources.footprints import graticule

STRIDE = 16
"""One band and one line of pixels in so many are looked at."""
FEWEST_CROSSINGS = 16
JUMP = 4
"""At three crossings in four, a seam's step is this many times the usual one."""


def find_seam(window: Window, codes: np.ndarray, scale: np.ndarray) -> str | None:
    """Describe a seam along a row, a column or a line of the 0.1° grid, if the window has one."""
    parallels, meridians = graticule(window, 0.1)
    views = {
        "easting": (codes, scale, meridians, window.x),
        "northing": (codes.transpose(0, 2, 1), scale.T, parallels.T, window.y),
    }
    for axis, (values, factor, cell, metres) in views.items():
        lines = values[::STRIDE, ::STRIDE] * factor[::STRIDE]
        if lines.shape[1] < FEWEST_CROSSINGS or lines.shape[2] < 8:
            continue
        # Past a road or a hedge the land is as before; past a seam it stays different.
        step = np.minimum(
            np.linalg.norm(lines[..., 4:-3] - lines[..., 3:-4], axis=0),
            np.linalg.norm(lines[..., 7:] - lines[..., :-7], axis=0),
        )
        known = np.isfinite(step)
        if not known.any():
            continue
        jumps = step > JUMP * np.median(step[known])
        straight = _mostly(jumps.sum(axis=0), known.sum(axis=0))
        if straight.any():
            return f"possible seam near {axis} {metres[straight.argmax() + 3]:.0f} m (±{PIXEL_M} m)"
        before, after = cell[::STRIDE, 3:-4], cell[::STRIDE, 4:-3]
        crossing = known & (before != after)
        edge = np.maximum(before, after)[crossing]
        if _mostly(np.bincount(edge, jumps[crossing]), np.bincount(edge)).any():
            return "possible seam along an edge of the 0.1° tiles"
    return None


def _mostly(jumps: np.ndarray, crossings: np.ndarray) -> np.ndarray:
    return (crossings >= FEWEST_CROSSINGS) & (jumps >= 0.75 * crossings)
