"""Use a file's overviews for coarse pixels, but only where they hold means or commonest classes.

Files seldom say how their overviews were made, so the two smallest are compared with each other.
"""

from functools import lru_cache

import numpy as np
from affine import Affine

from embercube.cube.grid import Window
from embercube.cube.io.cog import Image, Part, read_parts
from embercube.cube.missing import FILL_CODES, LARGEST_VALUE
from embercube.cube.resample import Warp

PROBE_PIXELS = 512
"""The most pixels along a side of the finer of the two overviews that are compared."""
LEAST_FACTOR, GOOD_FACTOR, GOOD_CELLS = 3.5, 8.1, 4
"""Cells that do not nest in the pixels blur them a little. So an overview must save much, and once it saves
all but 1/64 of the bytes, a coarser one is taken only if it still has four cells along a pixel's side."""


def overview_level(
    image: Image, ratio: float, classes: bool = False, whole: bool = False, nodata: float | None = None
) -> int | None:
    """Return the position in `image.overviews` to read for pixels `ratio` times the image's; None for none.

    Parameters
    ----------
    whole
        Take only an overview whose cells are whole pixels of the image, so that a mosaic's files still join.
    nodata
        A value that is missing although the file does not say so. Overviews that blend it are not used.
    """
    if ratio < 1.99:
        return None
    usable, most = [], min(1.01 * ratio, max(GOOD_FACTOR, ratio / GOOD_CELLS))
    for level, overview in enumerate(image.overviews):
        factors = np.divide(image.shape, overview.shape)
        is_whole = not (factors % 1).any()
        is_pixel = is_whole and np.allclose(factors, ratio)
        if is_pixel or ((is_whole or not whole) and LEAST_FACTOR <= factors.max() <= most):
            usable.append(level)
    return usable[-1] if usable and _are_summaries(image, classes, nodata) else None


@lru_cache(maxsize=1024)
def _are_summaries(image: Image, classes: bool, undeclared: float | None) -> bool:
    fine, coarse = [image, *image.overviews][-2:]
    scale = np.divide(fine.shape, coarse.shape)
    # One block from the middle, since a file's corners are often empty.
    side = np.minimum(fine.block_shape, PROBE_PIXELS)
    start = (np.array(fine.shape) - 1) // 2 // side * side
    stop = np.minimum(start + side, fine.shape)
    low, high = np.ceil(start / scale).astype(int), np.floor(stop / scale + 1e-9).astype(int)
    if (low >= high).any():
        return False
    (top, left), (bottom, right) = low.tolist(), high.tolist()
    parts = [
        Part(fine, slice(start[0], stop[0]), slice(start[1], stop[1]), [0]),
        Part(coarse, slice(top, bottom), slice(left, right), [0]),
    ]
    cells, stated = (np.where(values == image.nodata, np.nan, values)[0] for values in read_parts(parts))
    if np.isin(cells, [*FILL_CODES, np.nan if undeclared is None else undeclared]).any():
        return False
    if (np.abs(cells) > LARGEST_VALUE).any():
        return False
    window = Window(0, top, left, bottom, right, pixel=1)
    warp = Warp(window, 0, Affine.scale(1 / scale[1], -1 / scale[0]), fine.shape)
    origin = (start[0], start[1])
    return (_are_commonest if classes else _are_means)(warp, cells.astype(np.float64), origin, stated)


def _are_means(warp: Warp, cells: np.ndarray, origin: tuple[int, int], stated: np.ndarray) -> bool:
    """Return whether an overview is much nearer to the means than one cell of each pixel would be."""
    means, picks = warp.average(cells, origin=origin), warp.nearest(cells, np.nan, origin)
    known = np.isfinite(means + picks + stated)
    rounding = 0.5 if not (stated[known] % 1).any() else 0
    error = np.maximum(np.abs(stated - means)[known] - rounding, 0)
    spread = np.abs(picks - means)[known]
    return bool(known.any() and np.square(error).sum() < 0.1 * np.square(spread).sum())


def _are_commonest(warp: Warp, cells: np.ndarray, origin: tuple[int, int], stated: np.ndarray) -> bool:
    """Return whether an overview names a commonest class much more often than one of its cells would."""
    codes = np.unique(cells[np.isfinite(cells)])
    if not 1 < len(codes) <= 256:
        return False
    picks = warp.nearest(cells, np.nan, origin)
    most, of_stated, of_picks = np.zeros((3, *stated.shape))
    for code in codes:
        share = warp.sums((cells == code).astype(np.float32), origin=origin)[0]
        most = np.maximum(most, share)
        of_stated += share * (stated == code)
        of_picks += share * (picks == code)
    known = np.isfinite(stated + picks)
    return bool((most - of_stated)[known].sum() < 0.5 * (most - of_picks)[known].sum())
