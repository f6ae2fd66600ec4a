"""The pixels of many polygons at once, as spans: rows of polygon, row, first column and end column.

Spans come polygon by polygon, and none crosses the edge of a chunk.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from embercube.cube.geometry import edges_of
from embercube.cube.grid import Window
from embercube.cube.jit import kernel
from embercube.cube.polygons import DECIMALS
from embercube.cube.sampling.distance import enclosed
from embercube.zarr_store.metadata import CHUNK

BOXES_PER_PIXEL = 4
"""How often the bounding boxes of one batch of polygons may cover its window, which bounds their spans."""


@dataclass(frozen=True)
class Outlines:
    """Valid polygons in a grid's CRS.

    Attributes
    ----------
    edges
        Rows of x0, y0, x1, y1. Those of polygon i are from `starts[i]` to `starts[i + 1]`.
    bounds
        Each polygon's west, south, east and north.
    members
        The polygons in use, in rising order.
    """

    edges: np.ndarray
    starts: np.ndarray
    bounds: np.ndarray
    members: np.ndarray

    @classmethod
    def of(cls, shapes: np.ndarray) -> "Outlines":
        (edges, counts), bounds = edges_of(shapes), shapely.bounds(shapes)
        return cls(
            edges.round(DECIMALS), np.r_[0, np.cumsum(counts)], bounds.round(DECIMALS), np.flatnonzero(counts)
        )

    def only(self, members: np.ndarray) -> "Outlines":
        return replace(self, members=members)

    def boxes(self, window: Window) -> np.ndarray:
        """Return the top, left, bottom and right of each member's bounding pixels, cut to a window."""
        west, south, east, north = self.bounds[self.members].T / window.pixel
        edges = np.stack([np.floor(-north), np.floor(west), np.ceil(-south), np.ceil(east)], axis=1)
        return edges.clip(window[1:3] * 2, window[3:5] * 2).astype(np.int64)

    def batches(self, window: Window) -> list["Outlines"]:
        """Split the members, if they overlap so heavily in a window that their spans would fill memory."""
        top, left, bottom, right = self.boxes(window).T
        numbers = np.cumsum((bottom - top) * (right - left)) // (BOXES_PER_PIXEL * max(window.size, CHUNK**2))
        return [
            self.only(some)
            for some in np.split(self.members, np.flatnonzero(np.diff(numbers)) + 1)
            if len(some)
        ]

    def mask(self, window: Window) -> np.ndarray:
        """Return the window's pixels whose centres lie in any member."""
        mask = np.zeros(window.shape, bool)
        for batch in self.batches(window):
            _paint(batch.spans(window), mask, window.top, window.left)
        return mask

    def spans(self, window: Window) -> np.ndarray:
        """Return the window's pixels whose centres lie in each member."""
        return _spans(self.edges, self.starts, self.members, self.boxes(window), float(window.pixel))


def by_window(shapes: np.ndarray, windows: Sequence[Window]) -> Iterator[tuple[Window, Outlines]]:
    """Yield each window that polygons reach, with those: in several batches if they overlap heavily."""
    outlines, boxes = Outlines.of(shapes), shapely.box(*np.transpose([window.bounds for window in windows]))
    reached, members = shapely.STRtree(shapes).query(boxes, predicate="intersects")
    ends = np.searchsorted(reached, np.arange(len(windows) + 1)).tolist()
    for window, start, stop in zip(windows, ends, ends[1:], strict=False):
        yield from ((window, batch) for batch in outlines.only(np.sort(members[start:stop])).batches(window))


@kernel()
def _append(spans: np.ndarray, count: int, owner: int, row: int, left: int, line: np.ndarray) -> int:
    """Write the spans of a row's true pixels after `count` others, and return the new count."""
    x = 0
    while x < len(line):
        if not line[x]:
            x += 1
            continue
        start, end = x, min(len(line), x + CHUNK - (left + x) % CHUNK)
        while x < end and line[x]:
            x += 1
        spans[count, 0], spans[count, 1] = owner, row
        spans[count, 2], spans[count, 3] = left + start, left + x
        count += 1
    return count


@kernel()
def _spans(
    edges: np.ndarray, starts: np.ndarray, members: np.ndarray, boxes: np.ndarray, step: float
) -> np.ndarray:
    spans, count = np.empty((0, 4), np.int64), 0
    for number, owner in enumerate(members):
        top, left, bottom, right = boxes[number]
        if top < bottom and left < right:
            outline = edges[starts[owner] : starts[owner + 1]]
            inside = enclosed(
                outline, (left + 0.5) * step, -(top + 0.5) * step, bottom - top, right - left, step
            )
            for y in range(len(inside)):
                if count + right - left > len(spans):
                    spans = np.concatenate((spans, np.empty((len(spans) + 1024 + right - left, 4), np.int64)))
                count = _append(spans, count, owner, top + y, left, inside[y])
    return spans[:count]


@kernel()
def _cut(spans: np.ndarray, mask: np.ndarray, top: int, left: int, room: int) -> np.ndarray:
    kept, count = np.empty((room, 4), np.int64), 0
    for number in range(len(spans)):
        owner, row, start, stop = spans[number]
        count = _append(kept, count, owner, row, start, mask[row - top][start - left : stop - left])
    return kept[:count]


@kernel()
def _paint(spans: np.ndarray, mask: np.ndarray, top: int, left: int) -> None:
    for span in spans:
        for x in range(span[2] - left, span[3] - left):
            mask[span[1] - top, x] = True


def lengths(spans: np.ndarray) -> np.ndarray:
    return spans[:, 3] - spans[:, 2]


def cut(spans: np.ndarray, window: Window, mask: np.ndarray) -> np.ndarray:
    """Return the parts of spans where a window's mask is true."""
    return _cut(spans, mask, window.top, window.left, int((lengths(spans) + 1).sum()) // 2)


def as_pixels(spans: np.ndarray) -> np.ndarray:
    """Return the polygon, row and column of each pixel."""
    sizes = lengths(spans)
    pixels = spans.T[:3].repeat(sizes, axis=1)
    pixels[2] += np.arange(pixels.shape[1]) - (np.cumsum(sizes) - sizes).repeat(sizes)
    return pixels
