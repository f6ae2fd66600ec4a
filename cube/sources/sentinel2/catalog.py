"""Scenes from a STAC API or from an ItemCollection file."""

import threading
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any

import shapely
from shapely.geometry.base import BaseGeometry

from embercube.cube.errors import InputError
from embercube.cube.sources.sentinel2.scenes import Scene, parse
from embercube.cube.sources.stac_search import (
    file_version,
    invalid_item,
    is_file,
    read_items,
    resolve_href,
    search_api,
)
from embercube.zarr_store.location import Location

COLLECTIONS = {"earth-search": ("sentinel-2-c1-l2a", "sentinel-2-l2a")}
"""Collection 1 lacks most of 2022. Where both hold a scene, the newer processing is used."""

Listed = tuple[Scene, BaseGeometry]
_parsing = threading.Lock()


def _parse_all(items: Iterable[Any], catalog: str) -> list[Listed]:
    listed = []
    for number, item in enumerate(items, 1):
        try:
            listed.append(parse(item, partial(resolve_href, item=item, catalog=catalog)))
        except (KeyError, TypeError, ValueError, AttributeError, shapely.errors.ShapelyError) as error:
            raise invalid_item(number, catalog, error) from None
    return [entry for entry in listed if entry]


@lru_cache(maxsize=8)
def _parse_file(
    location: Location, version: str, collections: tuple[str, ...]
) -> tuple[list[Listed], shapely.STRtree]:
    content = read_items(location)
    if collections:
        content = [
            item for item in content if not isinstance(item, dict) or item.get("collection") in collections
        ]
    listed = _parse_all(content, location.address)
    if not listed:
        among = f" in collection {', '.join(collections)}" if collections else ""
        raise InputError(f"catalog: {location} holds no Sentinel-2 L2A item{among}. Each needs an SCL asset.")
    return listed, shapely.STRtree([footprint for _, footprint in listed])


def search(
    catalog: str, collections: tuple[str, ...], public: bool, area: BaseGeometry, year: int
) -> list[Listed]:
    """List the scenes of a year whose footprints meet a longitude, latitude area."""
    if is_file(catalog):
        location = Location.of(catalog, public)
        version = file_version(location)
        with _parsing:
            everything, tree = _parse_file(location, version, collections)
        listed = [everything[index] for index in sorted(tree.query(area))]
    else:
        items = search_api(
            catalog,
            collections=list(collections or COLLECTIONS.get(catalog, ("sentinel-2-l2a",))),
            bbox=area.bounds,
            datetime=f"{year}-01-01T00:00:00Z/{year}-12-31T23:59:59.999Z",
        )
        listed = _parse_all(items, catalog)
    return [(scene, shape) for scene, shape in listed if scene.date.year == year and area.intersects(shape)]
