"""Distances between fires, which may lie in different UTM zones or across the antimeridian."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import shapely

_RADIUS, _ECCENTRICITY_SQUARED = 6378137.0, 6.69437999014e-3


def cartesian(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return Earth-centred coordinates in metres, as (points, 3)."""
    lon, lat = np.radians(lon), np.radians(lat)
    normal = _RADIUS / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(lat) ** 2)
    ring = normal * np.cos(lat)
    height = normal * (1 - _ECCENTRICITY_SQUARED) * np.sin(lat)
    return np.column_stack([ring * np.cos(lon), ring * np.sin(lon), height])


def kilometres(centre: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return great-circle distances between Earth-centred points."""
    x, y, z = (others[..., axis] - centre[..., axis] for axis in range(3))
    chord = np.sqrt(x * x + y * y + z * z) / 1000
    return 2 * 6371 * np.arcsin(np.minimum(chord / (2 * 6371), 1))


class Regions:
    """Which fires share a region: those of one region name, in any letter case, else those within `km`."""

    def __init__(self, centres: np.ndarray, names: Iterable[str | None], km: float) -> None:
        self._centres, self._km = centres, km
        self._names = np.array([" ".join((name or "").split()).casefold() for name in names])

    def around(self, fire: int) -> np.ndarray:
        """Return the mask of a fire's region, itself included. Names decide if both fires have one."""
        near = kilometres(self._centres[fire], self._centres) <= self._km
        name = self._names[fire]
        return np.where(self._names == "", near, self._names == name) if name else near


def utm(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return (points, 2) coordinates in the UTM zone of the points' centre."""
    from pyproj import Proj

    east, north, up = cartesian(lon, lat).mean(axis=0)
    zone = int((np.degrees(np.arctan2(north, east)) + 180) // 6) % 60 + 1
    return np.column_stack(Proj(proj="utm", zone=zone, south=bool(up < 0), ellps="WGS84")(lon, lat))


class Surroundings:
    """The land within `distance` metres of a `perimeter`, on the plane that touches the Earth there.

    The perimeter is in longitude and latitude. Without one, the convex hull of `position` stands for it.
    """

    def __init__(self, position: np.ndarray, perimeter: Any | None, distance: float) -> None:
        self.centre = position.mean(axis=0)
        east = np.cross([0, 0, 1], self.centre)
        axes = np.array([east, np.cross(self.centre, east)])
        self._axes = (axes / np.linalg.norm(axes, axis=1, keepdims=True)).T
        if perimeter is None:
            flat = shapely.linestrings(self._flatten(np.vstack([position, position[:1]]))).convex_hull
        else:
            flat = shapely.transform(perimeter, lambda points: self._flatten(cartesian(*points.T)))
        if distance:
            # Widening the parts one by one is far quicker for a scar of many ragged parts.
            parts = shapely.get_parts(flat.simplify(distance / 2000))
            flat = shapely.union_all(shapely.buffer(parts, distance, quad_segs=32))
        self._shape = flat
        shapely.prepare(self._shape)
        self.reach = 1.1 * float(np.linalg.norm(shapely.get_coordinates(self._shape), axis=1).max())

    def _flatten(self, position: np.ndarray) -> np.ndarray:
        return (position - self.centre) @ self._axes

    def hold(self, position: np.ndarray) -> np.ndarray:
        """Return which Earth-centred points lie inside."""
        offset = position - self.centre
        inside = np.vecdot(offset, offset) <= self.reach**2
        inside[inside] = shapely.intersects_xy(self._shape, *self._flatten(position[inside]).T)
        return inside
