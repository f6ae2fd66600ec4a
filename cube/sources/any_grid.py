"""Ask any source for any grid. One that serves only 10 m in UTM is read there, and its tiles are moved."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from shapely.geometry.base import BaseGeometry

from embercube.cube.area import Area, place_area
from embercube.cube.batches import batches
from embercube.cube.crs import Crs
from embercube.cube.errors import InputError
from embercube.cube.grid import PIXEL_M, Window
from embercube.cube.sources.base import Found, NoCoverage, NotPublished, Request, Source, Tile

PROBE_M = 100
"""The pixel size at which sources are asked for their own."""


def _serves(source: Source, window: Window) -> bool:
    return source.any_grid or (window.pixel == PIXEL_M and window.utm_zone is not None)


def _by_zone(tiles: Iterable[Window]) -> dict[str, list[Window]]:
    """Group tiles by the prefix that the ids of their zone's inputs get."""
    zones = defaultdict(list)
    for tile in tiles:
        zones[f"{tile.crs} "].append(tile)
    return zones


def task_side(source: Source, grid: Window) -> int:
    """Return the side, in tiles, of the largest square that one task should read."""
    if _serves(source, grid):
        return source.task_tiles
    return max(1, int(source.task_tiles * PIXEL_M / grid.pixel))


def find(source: Source, request: Request) -> Found:
    """List a source's inputs for a request on any grid."""
    if _serves(source, request.tiles[0]):
        return source.find(request)
    from embercube.cube.sources.regrid import utm_tiles

    zones = _by_zone(utm_tiles(request.tiles))
    answers, refusals = {}, []
    for zone, tiles in zones.items():
        try:
            answers[zone] = source.find(replace(request, tiles=tiles))
        except NoCoverage as refusal:
            refusals.append(refusal)
    if not answers:
        raise refusals[0]
    found = _joined(answers, {zone: sum(tile.size for tile in tiles) for zone, tiles in zones.items()})
    if found.layer.encoding == "class" and request.tiles[0].pixel != PIXEL_M:
        raise InputError(
            f"the source {source.source!r} gives its classes only at {PIXEL_M} m. Choose a resolution of "
            f"{PIXEL_M}, or leave this descriptor out."
        )
    return found


def _joined(answers: dict[str, Found], pixels: dict[str, int]) -> Found:
    """Make one answer of those of several zones."""
    first = next(iter(answers.values()))
    if len({(found.identity, found.layer.bands) for found in answers.values()}) > 1:
        raise InputError("its values differ in kind between the area's UTM zones. Take the area in parts.")
    extras = {name: dtype for found in answers.values() for name, dtype in found.layer.extras.items()}
    inputs = [replace(item, id=zone + item.id) for zone, found in answers.items() for item in found.inputs]
    facts: dict[str, Any] = {key: fact for found in answers.values() for key, fact in found.facts.items()}
    if "download_bytes" in facts:
        facts["download_bytes"] = sum(found.facts.get("download_bytes", 0) for found in answers.values())
    if "coverage" in facts:
        shares = [answers[zone].facts.get("coverage", 1) if zone in answers else 0 for zone in pixels]
        facts["coverage"] = round(float(np.average(shares, weights=list(pixels.values()))), 3)
    facts["zones"] = [zone.strip() for zone in answers]
    return replace(first, layer=replace(first.layer, extras=extras), inputs=tuple(inputs), facts=facts)


def read(source: Source, found: Found, windows: Sequence[Window]) -> Iterator[Tile]:
    """Yield one tile per window, given what `find` returned for their grid."""
    if not windows or _serves(source, windows[0]):
        yield from source.read(found, windows)
        return
    from embercube.cube.sources.regrid import regrid, utm_tiles

    for group in _squares(windows, task_side(source, windows[0])):
        needed = [tile for tile in utm_tiles(group) if tile.crs in found.facts["zones"]]
        yield from regrid(found.layer, group, needed, _read_in_zones(source, found, needed))


def _squares(tiles: Sequence[Window], side: int) -> list[list[Window]]:
    """Group tiles into squares of at most `side` × `side` cells, from north-west to south-east."""
    groups = batches(tiles, [list(range(len(tiles)))], side, slots=1)
    return sorted(sorted(tiles[number] for number in group) for group in groups)


def _read_in_zones(source: Source, found: Found, tiles: Sequence[Window]) -> Iterator[Tile]:
    for zone, own in _by_zone(tiles).items():
        inputs = [replace(i, id=i.id.removeprefix(zone)) for i in found.inputs if i.id.startswith(zone)]
        for group in _squares(own, source.task_tiles):
            for tile in source.read(replace(found, inputs=tuple(inputs)), group):
                tile.skipped = {zone + name: cause for name, cause in tile.skipped.items()}
                yield tile
                del tile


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
