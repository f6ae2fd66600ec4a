"""Ask any source for any grid."""

from collections.abc import Iterable, Iterator, Sequence

from shapely.geometry.base import BaseGeometry

from embercube.cube.area import Area, place_area
from embercube.cube.crs import Crs
from embercube.cube.errors import InputError
from embercube.cube.grid import PIXEL_M, Window
from embercube.cube.sources.base import Found, NotPublished, Request, Source, Tile

PROBE_M = 100
"""The pixel size at which sources are asked for their own."""


def _serves(source: Source, window: Window) -> bool:
    return source.any_grid or (window.pixel == PIXEL_M and window.utm_zone is not None)


def find(source: Source, request: Request) -> Found:
    """Call a source's `find` for a request on any grid."""
    if not _serves(source, request.tiles[0]):
        raise InputError(f"the source {source.source!r} serves only {PIXEL_M} m pixels in UTM.")
    return source.find(request)


def read(source: Source, found: Found, windows: Sequence[Window]) -> Iterator[Tile]:
    """Call a source's `read` for windows of any grid."""
    return source.read(found, windows)


def area_for(
    sources: Iterable[Source], outline: BaseGeometry, year: int, pixel_m: float | None = None, crs: Crs = None
) -> Area:
    """Place a longitude, latitude outline, by default at the pixel size of its finest source in a year."""
    if pixel_m is not None:
        return place_area(outline, pixel_m, crs)
    sources = list(sources)
    if not all(source.any_grid for source in sources):
        return place_area(outline, PIXEL_M, crs)
    try:
        probe = place_area(outline, PROBE_M, crs)
    except InputError:
        probe = place_area(outline, PIXEL_M, crs)
    sizes = []
    for source in sources:
        try:
            sizes.append(source.find(Request(probe.tiles, year)).pixel_m)
        except (InputError, NotPublished):
            continue  # The search on the area's own grid reports it, under the descriptor's name.
    finest = min(filter(None, sizes), default=PIXEL_M)
    return place_area(outline, max(round(finest), PIXEL_M), crs)
