"""The land that a map covers, on one grid, and the blocks of it that a model was trained on."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely
from pyproj import Proj
from shapely.geometry.base import BaseGeometry

from embercube.cube.errors import InputError
from embercube.cube.grid import PIXEL_M, Window, reproject, transformer, utm_epsg

REACH_M = 1_000_000
"""How far from its central meridian a zone's grid is used. Lengths there are 1.2 % too long."""
MOST_KM2 = 1_000_000


class Land(NamedTuple):
    """An outline, its bounding pixels, and their parts in each tile that the outline reaches."""

    outline: BaseGeometry
    window: Window
    tiles: list[Window]

    @classmethod
    def of(cls, outline: BaseGeometry, epsg: int) -> "Land":
        """Place an outline that is given in a zone's metres."""
        west, _, east, _ = outline.bounds
        if not max(500_000 - west, east - 500_000) <= REACH_M or outline.area > MOST_KM2 * 1e6:
            raise InputError(
                f"The area is too large for one map: the limits are {MOST_KM2:,} km², and "
                f"{REACH_M // 1000:,} km east and west of the middle of its UTM zone. Map it in parts."
            )
        window = Window.around(epsg, np.round(outline.bounds, 3))
        tiles = window.tiles()
        shapely.prepare(outline)
        boxes = shapely.box(*np.transpose([tile.bounds for tile in tiles])) if tiles else []
        tiles = [tile for tile, keep in zip(tiles, shapely.intersects(outline, boxes), strict=True) if keep]
        if outline.area < PIXEL_M**2:
            raise InputError(f"The area is smaller than one {PIXEL_M} m pixel. Check its coordinates.")
        return cls(outline, window, tiles)

    @classmethod
    def of_lonlat(cls, outline: BaseGeometry) -> "Land":
        """Place an outline on the grid of its middle zone, continued over zone edges and the equator."""
        west, south, east, north = outline.bounds
        if south < -80 or north > 84 or east - west > 60:
            raise InputError(
                "The area must lie between 80°S and 84°N, on one side of the antimeridian, and span at most "
                f"{2 * REACH_M // 1000:,} km from west to east. Map it in parts."
            )
        epsg = utm_epsg((west + east) / 2, (south + north) / 2)
        return cls.of(project(outline, epsg), epsg)


def project(shape: BaseGeometry, epsg: int) -> BaseGeometry:
    """Move a longitude, latitude shape into a zone, where its long edges become curves."""
    return reproject(shapely.segmentize(shape, 0.02), 4326, epsg)


def near(shapes: Iterable[BaseGeometry], window: Window) -> tuple[BaseGeometry, ...]:
    """Return the polygons that remain of some shapes when they are cut down to a window."""
    bounds = Window.around(window.epsg, window.bounds, PIXEL_M).bounds
    cut = shapely.clip_by_rect(np.array(list(shapes), object), *bounds)
    return tuple(shape for shape in cut if shape.area > 0)


def pixel_hectares(tile: Window) -> float:
    """Return the ground area of a pixel in the middle of a tile."""
    lon, lat = transformer(tile.epsg, 4326).transform(tile.x.mean(), tile.y.mean())
    zone = Proj(proj="utm", zone=tile.epsg % 100, ellps="WGS84")
    return PIXEL_M**2 / 10_000 / zone.get_factors(lon, lat).areal_scale


def lattice(tile: Window, stride: int) -> tuple[slice, slice]:
    """Return the tile's rows and columns of an even sample that does not depend on the tiling."""
    return slice((stride // 2 - tile.top) % stride, None, stride), slice(
        (stride // 2 - tile.left) % stride, None, stride
    )


def stride_for(square_metres: float, pixels: int) -> int:
    """Return the `lattice` stride that takes at most about so many pixels of an area."""
    return max(1, int(np.ceil(np.sqrt(square_metres / pixels) / PIXEL_M)))


@dataclass(frozen=True, eq=False)
class BlockFolds:
    """Squares of `side` metres, as rows of EPSG code, column, row and fold."""

    side: float
    blocks: np.ndarray

    def of(self, tile: Window) -> np.ndarray:
        """Return the fold of each pixel's block, or -1 where no training pixel lay."""
        folds = np.full(tile.shape, -1, np.int8)
        for epsg in np.unique(self.blocks[:, 0]).tolist():
            own = self.blocks[self.blocks[:, 0] == epsg, 1:]
            corners = np.reshape(tile.footprint(epsg).bounds, (2, 2)) + np.array([[-100], [100]])
            if not np.isfinite(corners).all():
                continue
            low, high = (corners // self.side).astype(int)
            own = own[((own[:, :2] >= low) & (own[:, :2] <= high)).all(axis=1)]
            if not len(own):
                continue
            table = np.full(high - low + 1, -1, np.int8)
            table[*(own[:, :2] - low).T] = own[:, 2]
            x, y = tile.x[None], tile.y[:, None]
            if epsg != tile.epsg:
                x, y = transformer(tile.epsg, epsg).transform(*np.meshgrid(tile.x, tile.y))
            found = table[(x // self.side).astype(int) - low[0], (y // self.side).astype(int) - low[1]]
            np.maximum(folds, found, out=folds)
        return folds
