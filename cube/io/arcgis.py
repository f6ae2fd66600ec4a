"""Read a whole layer of an ArcGIS feature or map service."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

import geopandas as gpd

from embercube.cube.errors import InputError
from embercube.cube.io.paging import NoAnswer, Page, all_pages, get_json
from embercube.cube.io.replies import frame_of
from embercube.zarr_store.location import redact
from embercube.zarr_store.retries import TEMPORARY_STATUSES, RequestFailed, RetryPolicy

ADDRESS = re.compile(r"(https?://[^?]*/(?:Feature|Map)Server)(/\d+)?(?:/query)?/?(?:\?(.*))?", re.IGNORECASE)
PAGE_ROWS = 2000
OURS = ("f", "outsr", "resultoffset", "resultrecordcount", "orderbyfields", "returngeometry")
"""The parameters that paging sets, whatever the user's address says."""
REFUSED = (401, 403, 498, 499)


def is_layer(address: str) -> bool:
    """Say whether a path is the URL of an ArcGIS service, a layer of one, or a query on a layer."""
    return bool(ADDRESS.fullmatch(address))


def parse_address(address: str) -> tuple[str, dict[str, str]]:
    """Return a layer's URL, and the parameters of the query that its address carries."""
    match = ADDRESS.fullmatch(address)
    if not match or not match[2]:
        raise InputError(f"{redact(address)} is not an ArcGIS layer. End the URL in its number, such as /0.")
    given = {key: value for key, value in parse_qsl(match[3] or "") if key.lower() not in OURS}
    return match[1] + match[2], given


def _ask(url: str, params: dict[str, Any]) -> dict[str, Any]:
    """Make one attempt. ArcGIS reports errors in the body of a reply with status 200."""
    reply = get_json(url, params)
    if isinstance(error := reply.get("error"), dict):
        code = error.get("code")
        # A busy server often says 400, "Unable to complete operation".
        busy = code in TEMPORARY_STATUSES or (
            code == 400 and "unable to" in str(error.get("message")).lower()
        )
        raise RequestFailed(f"it reported error {code}", temporary=busy, status=code)
    return reply


def _id_field(layer: str, given: dict[str, str], policy: RetryPolicy) -> str:
    """Return the field to order the pages by, which is OBJECTID unless the layer describes another."""
    params = {"f": "json"} | {key: value for key, value in given.items() if key == "token"}
    try:
        about = policy.run(partial(_ask, layer, params))
    except RequestFailed as failure:
        if failure.temporary or failure.status is None:
            raise
        return "OBJECTID"
    fields = [field["name"] for field in about.get("fields") or [] if field.get("type") == "esriFieldTypeOID"]
    return about.get("objectIdField") or next(iter(fields), "OBJECTID")


def _page(url: str, params: dict[str, Any], offset: int) -> Page:
    reply = _ask(url, params | {"resultOffset": offset})
    if not isinstance(features := reply.get("features"), list):
        raise RequestFailed("it sent an unexpected reply, without features", temporary=True)
    records = [feature.get("properties") or {} for feature in features]
    ids = [
        record.get(params["orderByFields"], f.get("id")) for record, f in zip(records, features, strict=True)
    ]
    more = any(part.get("exceededTransferLimit") for part in (reply, reply.get("properties") or {}))
    return Page(frame_of(records, [feature.get("geometry") for feature in features]), ids, more)


def _query(layer: str, given: dict[str, str], policy: RetryPolicy, rows: int) -> Callable[[int], Page]:
    """Return a function that fetches the page at an offset."""
    params: dict[str, Any] = {"where": "1=1", "outFields": "*", **given, "outSR": 4326, "f": "geojson"}
    params |= {"orderByFields": _id_field(layer, given, policy), "resultRecordCount": rows}
    return partial(_page, f"{layer}/query", params)


def first_rows(layer: str, given: dict[str, str], policy: RetryPolicy) -> gpd.GeoDataFrame:
    """Return a few rows, to see whether the layer answers. Raises `RequestFailed`."""
    return policy.run(partial(_query(layer, given, policy, 5), 0)).rows


def read_layer(layer: str, given: dict[str, str], policy: RetryPolicy) -> gpd.GeoDataFrame:
    """Return all the rows of a layer that a query's parameters select, in EPSG:4326."""
    label = redact(layer)
    try:
        return all_pages(_query(layer, given, policy, PAGE_ROWS), policy, label)
    except RequestFailed as failure:
        if failure.status in REFUSED:
            raise InputError(f"{label} is not public: {failure}. Add a valid ?token= to its URL.") from None
        if failure.status in (400, 404) and not failure.temporary:
            raise InputError(f"{label} cannot be queried: {failure}. Check the address.") from None
        raise NoAnswer(f"{label} did not answer: {failure}. Try again later.") from None
