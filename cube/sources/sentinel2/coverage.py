"""What a year's scenes cover, from their footprints alone."""

import calendar
import math
from collections.abc import Sequence

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from embercube.cube.grid import Window, transformer
from embercube.cube.sources.sentinel2.bands import BANDS
from embercube.cube.sources.sentinel2.scenes import Scene

SEASON_MONTHS = 3
LOWEST_SUN = 10
"""Degrees of noon sun below which no L2A product is to be expected."""
BYTES_PER_VALUE = 1.4
"""About what a reflectance takes in a Deflate-compressed file."""


def outlines(tiles: Sequence[Window]) -> np.ndarray:
    """Return each tile's outline in longitude and latitude."""
    boxes = shapely.box(*np.transpose([tile.bounds for tile in tiles]))
    return shapely.transform(boxes, transformer(tiles[0].epsg, 4326).transform, interleaved=False)


def _has_daylight(month: int, latitude: float) -> bool:
    declination = -23.4 * math.cos(2 * math.pi * (month + 0.85) / 12)
    return 90 - abs(latitude - declination) >= LOWEST_SUN


def missing_season(seen: np.ndarray, latitude: float) -> list[str]:
    """Name the months that lie in a season without scenes. December and January count as neighbours."""
    empty = [not seen[month] and _has_daylight(month, latitude) for month in range(12)]
    seasons = [[(first + step) % 12 for step in range(SEASON_MONTHS)] for first in range(12)]
    months = {month for season in seasons if all(empty[month] for month in season) for month in season}
    return [calendar.month_name[month + 1] for month in sorted(months)]


class Coverage:
    """Scenes against the tiles of a request."""

    def __init__(
        self,
        tiles: Sequence[Window],
        shapes: np.ndarray,
        scenes: Sequence[Scene],
        footprints: Sequence[BaseGeometry],
    ) -> None:
        self._shapes = shapes
        self._months = np.array([scene.date.month - 1 for scene in scenes])
        self._sizes = np.array([tile.size for tile in tiles])
        self._footprints = np.array(footprints, object)
        self._meets = shapely.intersects(self._footprints[:, None], shapes)

    @property
    def scenes_per_month(self) -> list[int]:
        return np.bincount(self._months, minlength=12).tolist()

    @property
    def share(self) -> float:
        """The share of the pixels that lie in some scene's footprint."""
        shares = np.ones(len(self._shapes))
        for number, shape in enumerate(self._shapes):
            near = self._footprints[self._meets[:, number]]
            if not any(footprint.covers(shape) for footprint in near):
                shares[number] = shapely.union_all(near).intersection(shape).area / shape.area
        return round(float(np.average(shares, weights=self._sizes)), 4)

    def download_bytes(self, bands: Sequence[str]) -> int:
        """Estimate the bytes to fetch if no block is wholly clouded."""
        values_per_pixel = sum((10 / BANDS[band][1]) ** 2 for band in bands)
        return int((self._meets @ self._sizes).sum() * values_per_pixel * BYTES_PER_VALUE)

    def gap(self) -> tuple[list[str], str] | None:
        """Return the months and the place of the first missing season. Tiles that no scene meets are sea."""
        for meets, shape in zip(self._meets.T, self._shapes, strict=True):
            centre = shape.centroid
            seen = np.bincount(self._months[meets], minlength=12)
            if meets.any() and (months := missing_season(seen, centre.y)):
                return months, f"longitude {centre.x:.2f}, latitude {centre.y:.2f}"
        return None
