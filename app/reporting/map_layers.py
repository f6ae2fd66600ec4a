"""What the map viewer takes, as JSON values. Places are in pixels from a map's north-west corner."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import shapely
from pyproj import Geod
from rasterio import DatasetReader

from embercube.cube.geometry import METRES_PER_DEGREE
from embercube.cube.grid import Window, reproject, transformer
from embercube.cube.maps.geotiff import band_ends, read_crossings
from embercube.reporting.lattice import Lattice

Json = dict[str, Any]
DECIMALS = 2
"""Of a score."""
NODE_SPACING_M, MOST_NODES = 10_000, 33
"""Of the places whose degrees are given. The viewer interpolates between them."""
POINT_BYTES = 14
MOST_SHAPES = 5000


def frame(lattice: Lattice) -> Json:
    """Say where a map lies, and which of its pixels the viewer has."""
    window = lattice.window
    west, south, east, north = window.bounds
    nodes = min(MOST_NODES, 2 + int(max(window.shape) * window.pixel / NODE_SPACING_M))
    to_degrees = transformer(window.epsg, 4326).transform
    lon, lat = to_degrees(*np.meshgrid(np.linspace(west, east, nodes), np.linspace(north, south, nodes)))
    lon = lon[0, 0] + (lon - lon[0, 0] + 180) % 360 - 180  # With no jump at the antimeridian.
    x, y = (west + east) / 2, (south + north) / 2
    *_, ground_m = Geod(ellps="WGS84").inv(*to_degrees(x, y), *to_degrees(x + window.pixel, y))
    return {
        "size": window.shape[::-1],
        "step": lattice.step,
        "pixelM": window.pixel,
        "groundM": ground_m,
        "corner": (west, north),
        "crs": window.crs if isinstance(window.epsg, int) else "the map's CRS",
        "lon": lon.round(6).tolist(),
        "lat": lat.round(6).tolist(),
    }


def read_pixels(
    file: DatasetReader, band: int, grid: Window, lattice: Lattice
) -> tuple[np.ndarray, tuple[float, float]]:
    """Return a band's values at a lattice, and the least and greatest in the whole band."""
    values = read_crossings(file, band, lattice.rows - grid.top, lattice.columns - grid.left)
    return values, band_ends(file, band)


def _packed(codes: np.ndarray) -> str:
    """Deflate whole numbers without loss: first the lowest byte of each, then the next."""
    stored = np.min_scalar_type(int(codes.max())).newbyteorder("<")
    planes = codes.astype(stored).reshape(-1, 1).view(np.uint8).T
    return base64.b64encode(zlib.compress(planes.tobytes(), 1)).decode()


def class_layer(title: str, note: str, codes: np.ndarray, key: Mapping[int, tuple[str, str]]) -> Json:
    """Return a layer of classes, given each code's name and colour. Other codes have no value."""
    positions = np.zeros(codes.shape, np.uint16)
    for position, code in enumerate(key, 1):
        positions[codes == code] = position
    return {"title": title, "note": note, "codes": _packed(positions), "key": list(key.values())}


def score_layer(
    title: str, note: str, values: np.ndarray, ends: tuple[float, float], colours: Sequence[str]
) -> Json | None:
    """Return a layer of scores whose true range is `ends`; None if it is empty. Code 0 is no value."""
    if not (known := np.isfinite(values)).any():
        return None
    units = np.rint(values[known].astype(float) * 10**DECIMALS)
    offset = units.min() - 1
    codes = np.zeros(values.shape, np.uint64)
    codes[known] = units - offset
    low, high = np.percentile(units, [2, 98]).round() / 10**DECIMALS
    ramp = {"colours": colours, "low": low, "high": high, "ends": ends, "decimals": DECIMALS}
    return {"title": title, "note": note, "codes": _packed(codes), "offset": offset, "ramp": ramp}


def place(window: Window, xy: np.ndarray) -> np.ndarray:
    """Move rows of x, y from metres to the viewer's pixels."""
    return xy / [window.pixel, -window.pixel] - [window.left, window.top]


def paths(lattice: Lattice, shapes: Any, most_bytes: int, in_degrees: bool = False) -> list[str]:
    """Return each polygon's SVG path, simplified until all fit. Rings too small to see are left out."""
    window = lattice.window
    tolerance = lattice.step * window.pixel / 4 / (METRES_PER_DEGREE if in_degrees else 1)
    # As lines, the smallest polygons shrink to a point instead of vanishing.
    rings, owners = shapely.get_parts(shapely.boundary(shapes), return_index=True)
    lengths, longest = shapely.length(rings), np.zeros(len(shapes))
    np.maximum.at(longest, owners, lengths)
    most_points = max(most_bytes // POINT_BYTES, 100)
    kept = np.flatnonzero(lengths >= np.minimum(8 * tolerance, longest[owners]))
    kept = kept[np.argsort(-lengths[kept], kind="stable")[: most_points // 8]]
    rings, owners = rings[kept], owners[kept]
    while True:
        rings = shapely.simplify(rings, tolerance, preserve_topology=False)
        if (counts := shapely.get_num_coordinates(rings)).sum() <= most_points:
            break
        tolerance *= 2
    if in_degrees:
        rings = reproject(rings, 4326, window.epsg)
    numbers = list(map(str, place(window, shapely.get_coordinates(rings)).round(1).ravel().tolist()))
    drawn: list[list[str]] = [[] for _ in shapes]
    for owner, count, end in zip(owners.tolist(), counts.tolist(), counts.cumsum().tolist(), strict=True):
        drawn[owner].append(f"M{' '.join(numbers[2 * (end - count) : 2 * end])}Z")
    return ["".join(own) for own in drawn]


def overlay(title: str, style: str, drawn: Sequence[str], names: Sequence[str] = (), on: bool = True) -> Json:
    """Return paths to draw over the layers. The viewer gives the `names` of those under the pointer."""
    return {"title": title, "style": style, "paths": drawn, "names": names, "on": on}
