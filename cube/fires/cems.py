"""Find the final burned area and the date of a Copernicus EMS Rapid Mapping activation."""

import json
import logging
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import geopandas as gpd
import pandas as pd

from embercube.cube.errors import InputError, SourceError
from embercube.cube.fires.cems_copies import Activation, Copies
from embercube.cube.fires.entry import FireEntry
from embercube.cube.fires.rows import BURN_LAYER, layer_rows
from embercube.cube.fires.schemas import as_text
from embercube.cube.io.vectors import VectorLayer, download, has_polygons
from embercube.zarr_store.location import Location
from embercube.zarr_store.retries import RequestFailed, RetryPolicy
from embercube.zarr_store.web import Session

log = logging.getLogger("embercube")
ROOT = "https://rapidmapping.emergency.copernicus.eu/backend"
DETAIL = "dashboard-api/public-activations"
FIRST_CODE = "EMSR656"
RANKS = {"FEP": 0, "DEL": 1, "GRA": 2, "GRM": 2}
"""The products that map the event. Of two made from one image, the higher rank is the later word."""
BY_HAND = "Download its vector package from mapping.emergency.copernicus.eu, and set path and date instead."
RETRIES_WITH_COPY = 2
Json = dict[str, Any]
Frames = dict[str, gpd.GeoDataFrame]


class NoAnswer(SourceError):
    """The service's API cannot be reached, or is out of order."""


def _request(code: str, api: Location, policy: RetryPolicy) -> bytes:
    try:
        with Session(policy) as session:
            return session.fetch((api / "").address, params={"code": code})
    except RequestFailed as failure:
        if failure.status in (401, 403):
            raise InputError(
                f"{code} is not open in the Copernicus EMS API, which starts at {FIRST_CODE} (March 2023) "
                f"and withholds restricted activations. {BY_HAND}"
            ) from None
        raise NoAnswer(f"{code}: Copernicus EMS did not answer at {api}: {failure}.") from None


def _details(code: str, root: Location, policy: RetryPolicy) -> Json:
    api = root / DETAIL
    try:
        body = (api / f"{code}.json").read() if root.is_local else _request(code, api, policy)
    except FileNotFoundError as error:
        raise InputError(f"{code}: {error}. Check root.") from None
    try:
        results = json.loads(body)["results"]
    except ValueError:  # A maintenance page, or the login page of a network.
        raise NoAnswer(
            f"{code}: {api} sent an unexpected reply, which is not JSON. Try again later."
        ) from None
    found = [result for result in results if result["code"] == code]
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


def _frame(label: str, text: str) -> gpd.GeoDataFrame:
    with tempfile.TemporaryDirectory(prefix="embercube-") as folder:
        file = Path(folder, "layer.json")
        file.write_text(text, encoding="utf-8")
        return VectorLayer(file, None, file.stem, label).read()


def _burned_area(root: Location, addresses: list[str]) -> tuple[str, str, gpd.GeoDataFrame] | None:
    """Return the address, text and rows of the newest layer that shows a fire.

    One that fails to load is never passed over.
    """
    for layer in (Location.of(_locate(address, root), public=True) for address in addresses):
        try:
            text = download(layer).decode(errors="replace")
            frame = _frame(str(layer), text)
        except InputError as error:
            raise SourceError(f"A Copernicus EMS layer is unusable: {error}") from None
        if has_polygons(frame) and as_text(frame["event_type"]).str.contains("fire", case=False).any():
            return str(layer), text, frame
    return None


def _look_up(code: str, root: Location, policy: RetryPolicy) -> tuple[Activation, Frames]:
    try:
        details = _details(code, root, policy)
        areas = [_layer_addresses(aoi) for aoi in details.get("aois") or []]
        began = str(pd.Timestamp(details["eventTime"]).date()) if details.get("eventTime") else None
        with ThreadPoolExecutor(4) as pool:
            layers = list(filter(None, pool.map(partial(_burned_area, root), areas)))
    except InputError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise SourceError(f"{code}: {root} sent an unexpected reply ({error!r}). {BY_HAND}") from None
    if not layers:
        raise InputError(f"{code} has no delivered product with a burned area (observedEventA). {BY_HAND}")
    activation = Activation(began, {label: text for label, text, _ in layers})
    return activation, {label: frame for label, _, frame in layers}


def _latest(code: str, root: Location, copies: Copies | None) -> tuple[Activation, Frames]:
    """Ask the service. If it does not answer, fall back on a stored copy and say so."""
    policy = RetryPolicy.from_environment()
    if copies is None or root.is_local:
        return _look_up(code, root, policy)
    stored = copies.stored(code, root)
    if stored and root in copies.unreachable:
        return _from_copy(code, *stored)
    try:
        brief = policy._replace(retries=min(policy.retries, RETRIES_WITH_COPY))
        activation, frames = _look_up(code, root, brief if stored else policy)
    except NoAnswer:
        if not stored:
            raise
        copies.unreachable.add(root)
        return _from_copy(code, *stored)
    if not stored or stored[0] != activation:
        copies.add(code, root, activation)
    return activation, frames


def _from_copy(code: str, activation: Activation, day: str) -> tuple[Activation, Frames]:
    log.warning(
        "%s: Copernicus EMS did not answer, so this run uses the perimeter stored on %s. "
        "The service may have a later one.",
        code,
        day,
    )
    return activation, {label: _frame(label, text) for label, text in activation.layers.items()}


def activation_rows(entry: FireEntry, copies: Copies | None = None) -> pd.DataFrame:
    """Return the rows of the last burned area of each area of interest, named after the activation."""
    code = str(entry.cems)
    activation, frames = _latest(code, Location.of(entry.root or ROOT), copies)
    if not (date := entry.date or activation.began):
        raise InputError(f"{code} gives no time for the event. Set date, such as 2023-07-18.")
    dated = entry.model_copy(update={"date": pd.Timestamp(date).date()})
    rows = [layer_rows(frame, dated, label, code) for label, frame in frames.items()]
    return pd.concat(rows, ignore_index=True).assign(name=code)
