"""Scenes from a STAC API or from an ItemCollection file."""

import json
import threading
import time
import warnings
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import shapely
from shapely.geometry.base import BaseGeometry

from embercube.cube.errors import InputError, SourceError
from embercube.cube.sources.sentinel2.scenes import Scene, parse
from embercube.zarr_store.location import Location, redact
from embercube.zarr_store.transport import Patience

SERVICES = {
    "planetary-computer": "https://planetarycomputer.microsoft.com/api/stac/v1",
    "earth-search": "https://earth-search.aws.element84.com/v1",
}
COLLECTIONS = {"earth-search": ("sentinel-2-c1-l2a", "sentinel-2-l2a")}
"""Collection 1 lacks most of 2022. Where both hold a scene, the newer processing is used."""
EARTH_SEARCH_ARCHIVE = ("s3://sentinel-s2-l2a/", "https://sentinel-s2-l2a.s3.eu-central-1.amazonaws.com/")
PAGE = 100
SMALL_PAGE = 20
"""Earth Search answers 500 or 502 to a page that is too large for it, as with intricate footprints."""

Listed = tuple[Scene, BaseGeometry]
_parsing = threading.Lock()


def is_file(catalog: str) -> bool:
    if catalog in SERVICES:
        return False
    return not catalog.startswith(("http://", "https://")) or urlsplit(catalog).path.lower().endswith("json")


def _resolve(href: str, item: Mapping[str, Any], catalog: str) -> str:
    """Make an address absolute: beside the catalogue file, or else beside the item's own address."""
    href = href.removeprefix("file://")
    if catalog == "earth-search":
        href = href.replace(*EARTH_SEARCH_ARCHIVE)
    if "://" in href:
        return href
    own = next((link["href"] for link in item.get("links") or () if link.get("rel") == "self"), "")
    if not is_file(catalog):
        return urljoin(own or SERVICES.get(catalog, catalog) + "/", href)
    if "://" in catalog:
        scheme, _, rest = catalog.partition("://")
        return urljoin(f"http://{rest}", href).replace("http", scheme, 1)
    beside = Path(catalog).parent / href
    if own and not beside.exists():
        if "://" in own:
            return urljoin(own, href)
        beside = (Path(catalog).parent / own).parent / href
    return str(beside.resolve())


def _parse_all(items: Iterable[Any], catalog: str) -> list[Listed]:
    listed = []
    for number, item in enumerate(items, 1):
        try:
            listed.append(parse(item, partial(_resolve, item=item, catalog=catalog)))
        except (KeyError, TypeError, ValueError, AttributeError, shapely.errors.ShapelyError) as error:
            problem = f"it has no {error}" if isinstance(error, KeyError) else redact(str(error))
            raise InputError(
                f"Item {number} of {redact(catalog)} is not a valid STAC item: {problem}. "
                "Repair or remove it."
            ) from None
    return [entry for entry in listed if entry]


@lru_cache(maxsize=8)
def _parse_file(
    location: Location, version: str, collections: tuple[str, ...]
) -> tuple[list[Listed], shapely.STRtree]:
    try:
        content = json.loads(location.read())
    except ValueError as error:
        raise InputError(f"catalog: {location} is not JSON ({error}). Give a STAC ItemCollection.") from None
    if isinstance(content, dict):
        content = [content] if content.get("type") == "Feature" else content.get("features")
    if not isinstance(content, list):
        raise InputError(f"catalog: {location} has no list of `features`. Give a STAC ItemCollection.")
    if collections:
        content = [
            item for item in content if not isinstance(item, dict) or item.get("collection") in collections
        ]
    listed = _parse_all(content, location.address)
    if not listed:
        among = f" in collection {', '.join(collections)}" if collections else ""
        raise InputError(f"catalog: {location} holds no Sentinel-2 L2A item{among}. Each needs an SCL asset.")
    return listed, shapely.STRtree([footprint for _, footprint in listed])


def _ask(catalog: str, **query: Any) -> list[dict[str, Any]]:
    """Return every page of a search."""
    from pystac import STACError, STACTypeError
    from pystac_client import Client
    from pystac_client.exceptions import APIError
    from pystac_client.stac_api_io import StacApiIO
    from pystac_client.warnings import DoesNotConformTo

    url, patience = SERVICES.get(catalog, catalog), Patience.from_environment()
    warnings.filterwarnings("ignore", module="pystac_client")
    waits, page = patience.waits(), PAGE
    while True:
        connection = StacApiIO(max_retries=patience.when_busy(), timeout=patience.timeout)
        try:
            client = Client.open(url, stac_io=connection, timeout=patience.timeout)
            return list(client.search(limit=page, **query).items_as_dicts())
        except APIError as error:
            status = getattr(error, "status_code", None)
        except (ValueError, KeyError, STACError, STACTypeError, DoesNotConformTo):
            status = 404
        finally:
            connection.session.close()
        if status == 404:
            raise InputError(
                f"catalog: {redact(url)} is not a STAC API that can be searched. Give the API's root, "
                "or an ItemCollection whose name ends in .json."
            )
        if status in (500, 502) and page == PAGE:
            page = SMALL_PAGE
            continue
        wait = None if status else next(waits, None)
        if wait is None:
            reason = f"answered {status}" if status else "could not be reached"
            raise SourceError(f"The Sentinel-2 catalogue {redact(url)} {reason}. Try again later.")
        time.sleep(wait)


def search(
    catalog: str, collections: tuple[str, ...], public: bool, area: BaseGeometry, year: int
) -> list[Listed]:
    """List the scenes of a year whose footprints meet a longitude, latitude area."""
    if is_file(catalog):
        location = Location.of(catalog, public)
        try:
            version = location.version()
            if location.is_local and Path(location.address).is_dir():
                raise FileNotFoundError
        except FileNotFoundError:
            raise InputError(
                f"catalog: there is no file {location}. Give an ItemCollection file, a STAC API's URL, "
                f"{' or '.join(SERVICES)}."
            ) from None
        with _parsing:
            everything, tree = _parse_file(location, version, collections)
        listed = [everything[index] for index in sorted(tree.query(area))]
    else:
        items = _ask(
            catalog,
            collections=list(collections or COLLECTIONS.get(catalog, ("sentinel-2-l2a",))),
            bbox=area.bounds,
            datetime=f"{year}-01-01T00:00:00Z/{year}-12-31T23:59:59.999Z",
        )
        listed = _parse_all(items, catalog)
    return [(scene, shape) for scene, shape in listed if scene.date.year == year and area.intersects(shape)]
