"""Fetch every page of a web service's rows."""

import json
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import geopandas as gpd
import pandas as pd
import shapely

from embercube.cube import limits
from embercube.cube.errors import SourceError
from embercube.zarr_store.retries import RequestFailed, RetryPolicy, TooLarge

PAGES_AT_ONCE = 4
IDLE_PAGES = 5
"""A service that promises more rows, and brings no new one on so many pages in a row, does not page."""


class NoAnswer(SourceError):
    """A service cannot be reached, or is out of order."""


@dataclass(frozen=True)
class Page:
    """One reply's rows."""

    rows: gpd.GeoDataFrame
    ids: list[Hashable]
    """One a row, or None where the service gives none."""
    more: bool


def get_json(url: str, params: dict[str, Any]) -> dict[str, Any]:
    """Make one attempt at a JSON object. A maintenance page or a cut reply is a temporary failure."""
    from embercube.zarr_store.web import get_once

    try:
        reply = json.loads(get_once(url, limits.VECTOR_BYTES.most, params=params))
    except TooLarge:
        raise limits.VECTOR_BYTES.refusal("A reply") from None
    except ValueError:
        reply = None
    if not isinstance(reply, dict):
        raise RequestFailed("it sent an unexpected reply, which is not JSON", temporary=True)
    return reply


def all_pages(page_at: Callable[[int], Page], policy: RetryPolicy, label: str) -> gpd.GeoDataFrame:
    """Return the rows of every page, each once. `page_at` makes one attempt at the page at an offset.

    A service may send fewer rows than it is asked for, so the offset advances by the rows received. The
    pages that would follow are fetched meanwhile, and used if their offsets turn out right.
    """
    frames: list[gpd.GeoDataFrame] = []
    seen: set[Hashable] = set()
    offset = size = idle = rows = vertices = 0
    ahead: dict[int, Future[Page]] = {}
    pool = ThreadPoolExecutor(PAGES_AT_ONCE, thread_name_prefix="embercube-page")

    def fetch(start: int) -> Page:
        return policy.run(lambda: page_at(start))

    try:
        while True:
            starts = {offset + size * step for step in range(PAGES_AT_ONCE)}
            ahead = {start: ahead.get(start) or pool.submit(fetch, start) for start in sorted(starts)}
            page = ahead.pop(offset).result()
            new = page.rows.loc[[key is None or key not in seen for key in page.ids]]
            seen.update(page.ids)
            frames.append(new)
            rows += len(new)
            vertices += shapely.get_num_coordinates(new.geometry.to_numpy()).sum()
            limits.POLYGONS.check(rows, label)
            limits.VERTICES.check(vertices, label)
            if not page.more:
                return pd.concat([frame for frame in frames if len(frame)] or frames, ignore_index=True)
            if (idle := 0 if len(new) else idle + 1) == IDLE_PAGES:
                raise SourceError(
                    f"{label} has more rows than the {rows:,} that it sends, and does not serve them in "
                    "pages. Download the whole layer as a file."
                )
            size = len(page.ids) or size or 1
            offset += size
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
