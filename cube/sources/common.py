"""What the built-in sources share: cached metadata, coverage, and reading one step ahead."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, wraps
from typing import TypeVar

import numpy as np
import shapely
import shapely.affinity
from affine import Affine
from shapely.geometry.base import BaseGeometry

from embercube.cube.errors import InputError, SourceError
from embercube.cube.grid import Window, reproject
from embercube.cube.resample import Box, Warp
from embercube.zarr_store.location import Location

T = TypeVar("T")
R = TypeVar("R")
FRESH_S = 600
"""How long a remote file is taken to be unchanged."""


@lru_cache(maxsize=8192)
def _remote_version(location: Location, period: int) -> str | None:
    try:
        return location.version()
    except FileNotFoundError:
        return None


def version_of(location: Location) -> str | None:
    """Return a text that changes with a file, or None if there is no such file."""
    if location.is_local:
        return location.version() if location.exists() else None
    return _remote_version(location, int(time.monotonic() // FRESH_S))


def per_version(size: int) -> Callable[[Callable[[Location], T]], Callable[[Location], T]]:
    """Cache what a function makes of a file until the file changes. Threads wait for one another's load."""

    def decorate(load: Callable[[Location], T]) -> Callable[[Location], T]:
        cached = lru_cache(size)(lambda location, version: load(location))
        locks = [threading.Lock() for _ in range(64)]

        @wraps(load)
        def current(location: Location) -> T:
            with locks[hash(location) % len(locks)]:
                version = version_of(location)
                if version is None:
                    raise FileNotFoundError(f"{location} does not exist")
                return cached(location, version)

        return current

    return decorate


@contextmanager
def service(name: str) -> Iterator[None]:
    """Report any failure to fetch or decode as that of the named service."""
    try:
        yield
    except SourceError:
        raise
    except OSError as error:
        raise SourceError(f"{name} could not be read: {error}") from error


def missing_year(name: str, year: int, years: Iterable[int]) -> InputError:
    """Return the error for a descriptor year that a source lacks."""
    return InputError(
        f"{name} has no data for {year} here; it has {', '.join(map(str, sorted(years))) or 'no year'}. "
        "Descriptors come from the year before the fire. Leave out this fire or this descriptor."
    )


def outline(transform: Affine, shape: tuple[int, int]) -> BaseGeometry:
    """Return the ground that a grid covers, in its own CRS."""
    a, b, c, d, e, f = transform[:6]
    return shapely.affinity.affine_transform(shapely.box(0, 0, shape[1], shape[0]), (a, b, d, e, c, f))


def ground(tiles: Sequence[Window], crs: int | str, margin_m: float = 0) -> BaseGeometry:
    """Return the ground of the tiles and a margin in any CRS; empty if the CRS cannot express it."""
    boxes = shapely.box(*(np.array([tile.bounds for tile in tiles]) + np.array([-1, -1, 1, 1]) * margin_m).T)
    area = reproject(shapely.segmentize(shapely.union_all(boxes), 1000), tiles[0].epsg, crs)
    return shapely.make_valid(area) if np.isfinite(shapely.get_coordinates(area)).all() else shapely.Polygon()


def coverage(tiles: Sequence[Window], outlines: Iterable[tuple[int | str, BaseGeometry]]) -> float:
    """Return the share of the tiles that lies within outlines, each given with its CRS."""
    by_crs: dict[int | str, list[BaseGeometry]] = {}
    for crs, shape in outlines:
        by_crs.setdefault(crs, []).append(shape)
    epsg, parts = tiles[0].epsg, []
    for crs, shapes in by_crs.items():
        part = ground(tiles, crs) & shapely.union_all(shapes)
        if part.area:
            parts.append(
                shapely.make_valid(reproject(shapely.segmentize(part, part.length / 256), crs, epsg))
            )
    return round(min(shapely.union_all(parts).area / ground(tiles, epsg).area, 1.0), 3)


def _degree_grid(window: Window, degrees: float) -> tuple[Warp, Box]:
    shape = round(180 / degrees), round(360 / degrees)
    warp = Warp(window, 4326, Affine(degrees, 0, -180, 0, -degrees, 90), shape)
    return warp, warp.needs("nearest") or (slice(0, 0), slice(0, 0))


def graticule(window: Window, degrees: float) -> np.ndarray:
    """Return each pixel's row and column in a grid of so many degrees, counted from 90°N and 180°W."""
    warp, box = _degree_grid(window, degrees)
    return warp.nearest(np.mgrid[box].astype(np.int16))


def zones_in(window: Window) -> range:
    """Return the numbers, from 1 to 60, of the 6° zones that a window's pixels lie in."""
    _, (_, columns) = _degree_grid(window, 6)
    return range(columns.start + 1, columns.stop + 1)


def nominal_zones(window: Window) -> np.ndarray:
    """Return the zone of each pixel, or a single number if they all share one."""
    zones = zones_in(window)
    return np.array(zones[0]) if len(zones) == 1 else graticule(window, 6)[1] + 1


def at_once(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map concurrently on threads of its own, so that the function may itself wait for the request pool."""
    with ThreadPoolExecutor(16, thread_name_prefix="embercube-source") as pool:
        return list(pool.map(function, items))


def ahead(fetch: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[T, R]]:
    """Yield each item with its result, fetching the next while the caller works on this one."""
    with ThreadPoolExecutor(1, thread_name_prefix="embercube-ahead") as pool:
        waiting = []
        for item in items:
            waiting.append((item, pool.submit(fetch, item)))
            if len(waiting) == 2:
                yield waiting[0][0], waiting.pop(0)[1].result()
        while waiting:
            yield waiting[0][0], waiting.pop(0)[1].result()
