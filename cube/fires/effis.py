"""Fetch burned areas from the REST service of the European Forest Fire Information System."""

import datetime as dt
from functools import partial
from typing import Any

import geopandas as gpd
import pandas as pd
import shapely

from embercube.cube.fires.schemas import COUNTRIES
from embercube.cube.io.paging import NoAnswer, Page, all_pages, get_json
from embercube.cube.io.replies import frame_of_results
from embercube.zarr_store.location import redact
from embercube.zarr_store.retries import RequestFailed, RetryPolicy

PAGE_ROWS = 100
ORDER = "firedate,id"
"""Many fires share a date, and pages in an order with ties can miss some."""
ISO_SPELLINGS = ("GR", "GB")
"""The service calls these countries EL and UK."""


def countries_at(area: shapely.Geometry) -> list[str]:
    """Return the countries that an area may reach. The service ignores a box, without an error."""
    boxes = {code: shapely.box(*box) for code, box in COUNTRIES.items() if code not in ISO_SPELLINGS}
    return [code for code, box in boxes.items() if area.intersects(box)]


def _page(url: str, params: dict[str, Any], counts: list[int], offset: int) -> Page:
    # The reply's own `next` has been seen without TLS, so it is not followed.
    reply = get_json(url, params | {"offset": offset})
    results, count = reply.get("results"), reply.get("count")
    if not isinstance(results, list) or not isinstance(count, int):
        raise RequestFailed("it sent an unexpected reply, without results", temporary=True)
    counts.append(count)
    return Page(frame_of_results(results), [row.get("id") for row in results], offset + len(results) < count)


def _query(url: str, params: dict[str, Any], policy: RetryPolicy) -> gpd.GeoDataFrame:
    counts: list[int] = []
    frame = all_pages(partial(_page, url, params, counts), policy, redact(url))
    if len(frame) < min(counts):
        raise RequestFailed(f"it sent {len(frame):,} of its {min(counts):,} rows")
    return frame


def first_rows(url: str, country: str, policy: RetryPolicy) -> gpd.GeoDataFrame:
    """Return a few burned areas, to see whether the service answers. Raises `RequestFailed`."""
    return policy.run(partial(_page, url, {"limit": 5, "ordering": ORDER, "country": country}, [], 0)).rows


def read_burned_areas(
    url: str, countries: list[str] | None, since: dt.date | None, policy: RetryPolicy
) -> gpd.GeoDataFrame:
    """Return the burned areas of some countries, or of all, from a day on."""
    params: dict[str, Any] = {"limit": PAGE_ROWS, "ordering": ORDER}
    if since:
        params["firedate__gte"] = str(since)
    frames, failure = [], None
    for country in [{"country": code} for code in countries] if countries else [{}]:
        try:
            frames.append(_query(url, params | country, policy))
        except RequestFailed as error:
            failure = error
            if error.status != 400:  # A country for which it has no record may be refused as unknown.
                frames = []
                break
    if not frames:
        raise NoAnswer(f"EFFIS did not answer at {redact(url)}: {failure}. Try again later.")
    return pd.concat([frame for frame in frames if len(frame)] or frames, ignore_index=True)
