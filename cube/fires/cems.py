"""Find the final burned area and the date of a Copernicus EMS Rapid Mapping activation."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

import geopandas as gpd
import pandas as pd
import requests
from requests.adapters import HTTPAdapter

from embercube.cube.errors import InputError, SourceError
from embercube.cube.fires.entry import FireEntry
from embercube.cube.fires.rows import BURN_LAYER, layer_rows
from embercube.cube.fires.schemas import as_text
from embercube.cube.fires.vectors import has_polygons, read_vector
from embercube.zarr_store.location import Location, Patience

ROOT = "https://rapidmapping.emergency.copernicus.eu/backend"
DETAIL = "dashboard-api/public-activations"
FIRST_CODE = "EMSR656"
RANKS = {"FEP": 0, "DEL": 1, "GRA": 2, "GRM": 2}
"""The products that map the event. Of two made from one image, the higher rank is the later word."""
BY_HAND = "Download its vector package from mapping.emergency.copernicus.eu, and set path and date instead."
Json = dict[str, Any]


def _request(code: str, api: Location) -> bytes:
    patience = Patience.from_environment()
    with requests.Session() as session:
        session.mount(api.address, HTTPAdapter(max_retries=patience.when_busy()))
        for wait in [*patience.waits(), None]:
            try:
                reply = session.get((api / "").address, params={"code": code}, timeout=patience.timeout)
                break
            except requests.RequestException as error:
                if wait is None:
                    raise SourceError(
                        f"{code}: Copernicus EMS did not answer at {api} ({type(error).__name__}). "
                        "Check the connection, or try again later."
                    ) from None
                time.sleep(wait)
    if reply.status_code in (401, 403):
        raise InputError(
            f"{code} is not open in the Copernicus EMS API, which starts at {FIRST_CODE} (March 2023) and "
            f"withholds restricted activations. {BY_HAND}"
        )
    if not reply.ok:
        raise SourceError(f"{code}: {api} did not answer (status {reply.status_code}). Try again later.")
    return reply.content


def _activation(code: str, root: Location) -> Json:
    api = root / DETAIL
    try:
        body = (api / f"{code}.json").read() if root.is_local else _request(code, api)
    except FileNotFoundError as error:
        raise InputError(f"{code}: {error}. Check root.") from None
    found = [result for result in json.loads(body)["results"] if result["code"] == code]
    if not found:
        raise InputError(f"Copernicus EMS has no activation {code}. Check the code.")
    if "fire" not in found[0]["category"].lower():
        raise InputError(
            f"{code} ({found[0].get('name')}) is of the category {found[0]['category']}, not a wildfire. "
            "Check the code."
        )
    return found[0]


def _recency(product: Json) -> tuple:
    """Order by the newest image, since a late delivery can show an early state."""
    version = product["version"]
    images = [
        image["acquisitionTime"] for image in product.get("images") or [] if image.get("acquisitionTime")
    ]
    taken = pd.to_datetime(
        images or [version.get("deliveryTime") or "1970-01-01"], utc=True, format="ISO8601"
    )
    return (
        taken.max(),
        RANKS[product["type"]],
        product.get("monitoringNumber") or 0,
        version.get("number") or 0,
    )


def _layer_addresses(aoi: Json) -> list[str]:
    """Return the burned-area layers of an area's delivered products, newest first."""
    delivered = [
        product
        for product in aoi.get("products") or []
        if product["type"] in RANKS and (product.get("version") or {}).get("statusCode") == "F"
    ]
    return [
        layer["json"]
        for product in sorted(delivered, key=_recency, reverse=True)
        for layer in product.get("layers") or []
        if BURN_LAYER.search(layer.get("json") or "")
    ]


def _locate(address: str, root: Location) -> str:
    if root.is_local:
        return (root / urlsplit(address).path.lstrip("/")).address
    if not re.match("https?://", address):
        raise SourceError(f"{root} lists a layer that is not a web address: {Location(address)}")
    return address


def _burned_area(addresses: list[str], root: Location) -> tuple[str, gpd.GeoDataFrame] | None:
    """Return the newest layer that shows a fire. One that fails to load is never passed over."""
    for address in (_locate(address, root) for address in addresses):
        try:
            frame = read_vector(address)
        except InputError as error:
            raise SourceError(f"A Copernicus EMS layer is unusable: {error}") from None
        if has_polygons(frame) and as_text(frame["event_type"]).str.contains("fire", case=False).any():
            return str(Location(address)), frame
    return None


def activation_rows(entry: FireEntry) -> pd.DataFrame:
    """Return the rows of the last burned area of each area of interest, named after the activation."""
    code, root = str(entry.cems), Location.of(entry.root or ROOT)
    try:
        activation = _activation(code, root)
        areas = [_layer_addresses(aoi) for aoi in activation.get("aois") or []]
        began = activation.get("eventTime")
        date = entry.date or (pd.Timestamp(began).date() if began else None)
        with ThreadPoolExecutor(4) as pool:
            layers = list(filter(None, pool.map(lambda addresses: _burned_area(addresses, root), areas)))
    except InputError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise SourceError(f"{code}: {root} sent an unexpected reply ({error!r}). {BY_HAND}") from None
    if not layers:
        raise InputError(f"{code} has no delivered product with a burned area (observedEventA). {BY_HAND}")
    if date is None:
        raise InputError(f"{code} gives no time for the event. Set date, such as 2023-07-18.")
    dated = entry.model_copy(update={"date": date})
    rows = pd.concat([layer_rows(frame, dated, label, code) for label, frame in layers], ignore_index=True)
    return rows.assign(name=code)
