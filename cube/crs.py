"""A coordinate reference system that a user names."""

import re

import pyproj

from embercube.cube.errors import InputError

Crs = str | int | pyproj.CRS | None
BOX = re.compile(r"[\s\d.,;+\-−\[\]()]+")
"""Text that holds only numbers, as west, south, east, north does."""


def parse_crs(crs: Crs) -> pyproj.CRS:
    """Return the CRS named; None means longitude and latitude."""
    try:
        return pyproj.CRS.from_user_input(4326 if crs is None else crs)
    except pyproj.exceptions.CRSError:
        raise InputError(f"crs {crs!r} is not a known CRS. Write it like EPSG:32634.") from None


def crs_id(crs: pyproj.CRS) -> int | str:
    """Return a CRS as a window holds it: the EPSG code, or the WKT if it has none."""
    return crs.to_epsg(min_confidence=90) or crs.to_wkt()
