"""STAC items of any collection, from an API or an ItemCollection file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urljoin, urlsplit

from pydantic import AfterValidator, ValidationInfo

from embercube.cube.errors import InputError, SourceError
from embercube.cube.sources.base import beside_study
from embercube.zarr_store.location import Location, redact
from embercube.zarr_store.retries import RequestFailed

SERVICES = {
    "planetary-computer": "https://planetarycomputer.microsoft.com/api/stac/v1",
    "earth-search": "https://earth-search.aws.element84.com/v1",
}
EARTH_SEARCH_ARCHIVE = ("s3://sentinel-s2-l2a/", "https://sentinel-s2-l2a.s3.eu-central-1.amazonaws.com/")
WITHHELD = "#withheld"
"""Ends a recorded address that has lost its token, which a reader must get from the catalogue."""
PAGE = 100
SMALL_PAGE = 20
"""Earth Search answers 500 or 502 to a page that is too large for it, as with intricate footprints."""


def _service_or_address(text: str, info: ValidationInfo) -> str:
    name = text.strip().lower().replace("_", "-").replace(" ", "-")
    return name if name in SERVICES else beside_study(text, info).rstrip("/")


Catalog = Annotated[str, AfterValidator(_service_or_address)]
"""A setting that names a known service, an API's URL or an ItemCollection file."""


def invalid_item(number: int, catalog: str, error: Exception) -> InputError:
    problem = f"it has no {error}" if isinstance(error, KeyError) else redact(str(error))
    return InputError(
        f"Item {number} of {redact(catalog)} is not a valid STAC item: {problem}. Repair or remove it."
    )


def is_file(catalog: str) -> bool:
    if catalog in SERVICES:
        return False
    return not catalog.startswith(("http://", "https://")) or urlsplit(catalog).path.lower().endswith("json")


def resolve_href(href: str, item: Mapping[str, Any], catalog: str) -> str:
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


def file_version(location: Location) -> str:
    """Return the version of an ItemCollection file, which must exist."""
    try:
        version = location.version()
        if location.is_local and Path(location.address).is_dir():
            raise FileNotFoundError
    except FileNotFoundError:
        raise InputError(
            f"catalog: there is no file {location}. Give an ItemCollection file, a STAC API's URL, "
            f"{' or '.join(SERVICES)}."
        ) from None
    return version


def read_items(location: Location) -> list[Any]:
    """Return the features of an ItemCollection file, or its one item."""
    try:
        content = json.loads(location.download())
    except ValueError as error:
        raise InputError(f"catalog: {location} is not JSON ({error}). Give a STAC ItemCollection.") from None
    if isinstance(content, dict):
        content = [content] if content.get("type") == "Feature" else content.get("features")
    if not isinstance(content, list):
        raise InputError(f"catalog: {location} has no list of `features`. Give a STAC ItemCollection.")
    return content


def search_api(catalog: str, **query: Any) -> list[dict[str, Any]]:
    """Return the items on every page of a search. A page that fails is asked for again by itself."""
    from embercube.cube.sources.stac_client import NoSearch, StacClient
    from embercube.zarr_store.web import Session

    url = SERVICES.get(catalog, catalog)
    try:
        with Session() as session:
            client = StacClient(session, url)
            try:
                return client.items(limit=PAGE, **query)
            except RequestFailed as failure:
                if failure.status not in (500, 502):
                    raise
            return client.items(limit=SMALL_PAGE, **query)
    except NoSearch:
        raise InputError(
            f"catalog: {redact(url)} is not a STAC API that can be searched. Give the API's root, "
            "or an ItemCollection whose name ends in .json."
        ) from None
    except RequestFailed as failure:
        advice = " Try again later." if failure.temporary else ""
        raise SourceError(f"The catalogue {redact(url)} could not be searched: {failure}.{advice}") from None
