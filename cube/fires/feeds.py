"""The agencies' perimeter services, and any other ArcGIS layer."""

import datetime as dt
import json
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import shapely

from embercube.cube.errors import InputError
from embercube.cube.fires import effis
from embercube.cube.fires.copies import Copies, Lookup, look_up
from embercube.cube.fires.entry import FireEntry
from embercube.cube.fires.rows import layer_rows
from embercube.cube.geometry import grown_bounds
from embercube.cube.io import arcgis
from embercube.cube.io.vectors import has_polygons, read_outline
from embercube.zarr_store.location import redact

AROUND_M, EARLIER_YEARS = 50_000, 5
"""Fires this far outside `area`, and from so many years before `since`, are fetched too as burned land."""


@dataclass(frozen=True)
class Feed:
    """An agency's service."""

    publisher: str
    url: str
    date_field: str | None = None
    """The field by which an ArcGIS layer is asked for recent fires only."""


FEEDS = {
    "effis": Feed("EFFIS", "https://api.effis.emergency.copernicus.eu/rest/2/burntareas/current/"),
    "nifc": Feed(
        "NIFC",
        "https://services3.arcgis.com/T4QMspbfLg3qTGWY/arcgis/rest/services/"
        "WFIGS_Interagency_Perimeters/FeatureServer/0",
        "attr_FireDiscoveryDateTime",
    ),
    # Its fires that have only a year would be lost to a filter on the date.
    "calfire": Feed(
        "CAL FIRE",
        "https://services1.arcgis.com/jUJYIo9tSA7EHvfZ/arcgis/rest/services/"
        "California_Historic_Fire_Perimeters/FeatureServer/0",
    ),
}
# Rough outlines, which only choose a feed for `init`.
CALIFORNIA = shapely.Polygon([
    (-125, 42.1), (-119.9, 42.1), (-119.9, 39.1), (-114.5, 35.1), (-114, 34.3), (-114.5, 32.6),
    (-117.1, 32.4), (-121, 32.6), (-125, 39.5),
])  # fmt: skip
LOWER_48 = shapely.Polygon([
    (-125, 49.1), (-95, 49.4), (-88, 48.4), (-82.4, 45.4), (-82.4, 42), (-79, 43.5), (-75, 45.1),
    (-71, 45.4), (-69, 47.6), (-67.7, 47.2), (-66.8, 44.7), (-80, 24), (-97.3, 25.7), (-99.3, 26.3),
    (-101.4, 29.5), (-103.2, 28.8), (-106.6, 31.2), (-111, 31.2), (-117.1, 32.4), (-121, 32.6), (-125, 39.5),
])  # fmt: skip
ALASKA = shapely.box(-180, 51, -141, 72) | shapely.box(-141, 54.5, -130, 60)
HAWAII, PUERTO_RICO = shapely.box(-161, 18, -154, 23), shapely.box(-68, 17.5, -64.5, 18.7)
UNITED_STATES = LOWER_48 | ALASKA | HAWAII | PUERTO_RICO


def feed_for(area: shapely.Geometry) -> str | None:
    """Return the name of the feed that has the longest record of an area in degrees, if any has one."""
    if CALIFORNIA.intersection(area).area > 0.95 * area.area:
        return "calfire"
    if UNITED_STATES.intersection(area).area > area.area / 2:
        return "nifc"
    return "effis" if effis.countries_at(area) else None


def _effis_lookup(feed: Feed, url: str, box: np.ndarray | None, since: dt.date | None) -> Lookup:
    countries = None if box is None else effis.countries_at(shapely.box(*box))
    if countries == []:
        raise InputError(
            "feed: EFFIS maps Europe and the Mediterranean, and area lies elsewhere. Check area."
        )
    fetch = partial(effis.read_burned_areas, url, countries, since)
    return Lookup("effis", feed.publisher, redact(url), fetch, f"{countries} {since}")


def _arcgis_lookup(name: str, feed: Feed, url: str, box: np.ndarray | None, since: dt.date | None) -> Lookup:
    layer, params = arcgis.parse_address(url)
    if box is not None and "geometry" not in params:
        params["geometry"] = ",".join(f"{edge:.4f}" for edge in box)
        params |= {"geometryType": "esriGeometryEnvelope", "inSR": "4326"}
    if since and feed.date_field and "where" not in params:
        params["where"] = f"{feed.date_field} >= DATE '{since} 00:00:00'"
    query = json.dumps({key: value for key, value in params.items() if key != "token"}, sort_keys=True)
    return Lookup(name, feed.publisher, redact(layer), partial(arcgis.read_layer, layer, params), query)


def feed_rows(entry: FireEntry, copies: Copies | None = None) -> pd.DataFrame:
    """Return the rows of an entry's feed or ArcGIS layer, in and around its area and years."""
    feed = FEEDS[entry.feed] if entry.feed else Feed("The ArcGIS layer", str(entry.path))
    url, box = entry.root or feed.url, None
    if entry.area is not None:
        outline = read_outline(entry.area)
        box = grown_bounds(np.array([outline]), AROUND_M)[0].clip([-180, -90] * 2, [180, 90] * 2)
    since = dt.date(max(entry.since.year - EARLIER_YEARS, 1800), 1, 1) if entry.since else None
    if entry.feed == "effis":
        lookup = _effis_lookup(feed, url, box, since)
    else:
        lookup = _arcgis_lookup(entry.feed or "arcgis", feed, url, box, since)
    frame, label = look_up(lookup, copies), entry.feed or lookup.service
    if box is not None:
        frame = frame[frame.geometry.isna() | frame.intersects(shapely.box(*box))]
    if not has_polygons(frame):
        raise InputError(f"{label} has no perimeters there and then. Check area and since, and the layer.")
    return layer_rows(frame, entry, label, lookup.name)
