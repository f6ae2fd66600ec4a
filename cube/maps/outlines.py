"""The pixels of shapes: masks, even samples, random draws and ground areas."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import shapely
from pyproj import Geod
from rasterio.features import rasterize
from shapely.geometry.base import BaseGeometry

from embercube.cube.grid import Window, transformer
from embercube.cube.io.quiet import quietly

CANDIDATES = 50_000
"""Points tried in a shape's bounding box. If that takes more, its parts are tried one by one."""


def near(shapes: Iterable[BaseGeometry], window: Window) -> tuple[BaseGeometry, ...]:
    """Return the polygons that remain of some shapes when they are cut down to a window."""
    cut = shapely.clip_by_rect(np.array(list(shapes), object), *window.grown(1).bounds)
    return tuple(shape for shape in cut if shape.area > 0)


def cover(shapes: Sequence[BaseGeometry], tile: Window) -> np.ndarray:
    """Return the pixels whose centres lie in any of the shapes, which may be far larger than the tile."""
    if not (own := near(shapes, tile)):
        return np.zeros(tile.shape, bool)
    with quietly():  # rasterio silences a false warning of its own here, but not safely for threads.
        return rasterize(own, tile.shape, transform=tile.transform, dtype="uint8").view(bool)


def pixel_hectares(tile: Window) -> float:
    """Return the ground area of a pixel in the middle of a tile."""
    x = tile.x.mean() + tile.pixel * np.array([-0.5, 0.5, 0.5, -0.5])
    y = tile.y.mean() + tile.pixel * np.array([-0.5, -0.5, 0.5, 0.5])
    corners = transformer(tile.epsg, 4326).transform(x, y)
    return abs(Geod(ellps="WGS84").polygon_area_perimeter(*corners)[0]) / 10_000


def lattice(tile: Window, stride: int) -> tuple[slice, slice]:
    """Return the tile's rows and columns of an even sample that does not depend on the tiling."""
    first_row, first_column = ((stride // 2 - edge) % stride for edge in (tile.top, tile.left))
    return slice(first_row, None, stride), slice(first_column, None, stride)


def stride_for(pixels: float, most: int) -> int:
    """Return the `lattice` stride that takes at most about so many of an area's pixels."""
    return max(1, math.ceil(math.sqrt(pixels / most)))


def centres(pixels: np.ndarray, size: float) -> np.ndarray:
    """Return the x and y of pixels, which are given by row and column on the last axis."""
    return (pixels[..., ::-1] + 0.5) * [size, -size]


def holds(shape: BaseGeometry, pixels: np.ndarray, size: float) -> np.ndarray:
    """Tell which pixels have their centres in a shape."""
    xy = centres(pixels, size)
    shapely.prepare(shape)
    return shapely.contains_xy(shape, xy[..., 0], xy[..., 1])


def draw_pixels(shape: BaseGeometry, size: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the rows and columns of up to `count` random pixels of a shape, evenly spread, in random order.

    A shape that holds no pixel's centre gets the pixel that it lies in.
    """
    stride = max(1, math.floor(math.sqrt(shape.area / size**2 / max(count, 32))))
    is_compact = Window.around(0, shape.bounds, pixel=size * stride).size <= CANDIDATES
    found = []
    for part in [shape] if is_compact else shapely.get_parts(shape):
        cells = Window.around(0, part.bounds, pixel=size * stride)
        pixels = np.mgrid[cells.top : cells.bottom, cells.left : cells.right].reshape(2, -1).T * stride
        pixels += rng.integers(stride, size=pixels.shape)
        found.append(pixels[holds(part, pixels, size)])
    if not len(pixels := np.concatenate(found)):
        point = shape.representative_point()
        return np.array([[math.floor(-point.y / size), math.floor(point.x / size)]])
    return pixels[rng.permutation(len(pixels))[:count]]
