"""Choose the burned area of one area of interest among its Copernicus EMS products."""

import logging
import re
from typing import Any
from urllib.parse import urlsplit

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from embercube.cube.errors import InputError, SourceError
from embercube.cube.fires.copies import LAYER
from embercube.cube.fires.rows import BURN_LAYER
from embercube.cube.fires.schemas import as_text
from embercube.cube.geometry import dissolve, hectares, repair
from embercube.cube.io.vectors import has_polygons, open_layers
from embercube.zarr_store.location import Location

log = logging.getLogger("embercube")
RANKS = {"FEP": 0, "DEL": 1, "GRA": 2, "GRM": 2}
"""The products that map the event. Of two made from one image, the higher rank is the later word."""
REVISED, PARTIAL = 0.9, 0.5
"""A product with less than these shares of an earlier one's area is reported, and taken for a part."""
Json = dict[str, Any]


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


def _title(product: Json) -> str:
    number = product.get("monitoringNumber")
    return f"{product['type']} monitoring {number}" if number else product["type"]


def _stated_ha(product: Json) -> float:
    """Return the burned area in a product's own statistics, or 0."""
    burnt = (product.get("stats") or {}).get("Burnt area") or {}
    areas = pd.to_numeric([row.get("affected") for row in burnt.values()], errors="coerce")
    return float(np.nansum(areas))


def _extent(product: Json) -> shapely.Geometry | None:
    """Return the land that a product maps, if it says."""
    return repair(np.array([shapely.from_wkt(product.get("extent"), on_invalid="ignore")]))[0]


def _locate(address: str, root: Location) -> Location:
    if root.is_local:
        return root / urlsplit(address).path.lstrip("/")
    if not re.match("https?://", address):
        raise SourceError(f"{root} lists a layer that is not a web address: {Location(address)}")
    return Location.of(address, public=True)


def _burned_area(product: Json, root: Location, label: str) -> gpd.GeoDataFrame | None:
    """Return the burned area of a product that has one. A layer that fails to load is never passed over."""
    layers = product.get("layers") or []
    address = next((layer["json"] for layer in layers if BURN_LAYER.search(layer.get("json") or "")), None)
    stated = _stated_ha(product)
    if address is None and not stated and not any(BURN_LAYER.search(one.get("name") or "") for one in layers):
        return None
    what = f"{label}, product {_title(product)}" + (
        f", which states {stated:,.0f} ha burned" if stated else ""
    )
    if not (address or product.get("downloadPath")):
        raise SourceError(f"{what}, lists no layer of the burned area. Try again later.")
    location = _locate(address or product["downloadPath"], root)
    try:
        with open_layers(location) as found:
            frames = [layer.read() for layer in found if address or BURN_LAYER.search(layer.name)]
    except (InputError, SourceError) as error:
        raise SourceError(f"{what}: its layer is unusable: {error}") from None
    for frame in filter(has_polygons, frames):
        if (burned := as_text(frame["event_type"]).str.contains("fire", case=False)).any():
            return frame[burned].assign(**{LAYER: str(location)})
    if stated:
        raise SourceError(f"{what}, has no burned area in {location}. Try again later.")
    return None


def _outline(frames: list[gpd.GeoDataFrame]) -> shapely.Geometry:
    shapes = repair(np.concatenate([frame.geometry.to_numpy() for frame in frames]))
    return dissolve(shapes[~shapely.is_missing(shapes)])


def _ha(frames: list[gpd.GeoDataFrame]) -> float:
    return float(hectares(np.array([_outline(frames)]))[0])


def _outside(frame: gpd.GeoDataFrame, mapped: shapely.Geometry) -> gpd.GeoDataFrame:
    rest = repair(shapely.difference(repair(frame.geometry.to_numpy()), mapped))
    return frame.set_geometry(rest, crs=4326)[~shapely.is_missing(rest)]


def final_burned_area(aoi: Json, root: Location, code: str) -> list[gpd.GeoDataFrame]:
    """Return the layer made from the latest image, with what earlier ones show of land that it leaves out.

    An earlier product is fetched only if its statistics or its extent show that it may hold more.
    """
    label = f"{code}, area {aoi.get('name') or aoi.get('number')}"
    delivered = [
        product
        for product in aoi.get("products") or []
        if product["type"] in RANKS and (product.get("version") or {}).get("statusCode") == "F"
    ]
    frames: list[gpd.GeoDataFrame] = []
    mapped, area = None, 0.0
    for product in sorted(delivered, key=_recency, reverse=True):
        stated, extent = _stated_ha(product), _extent(product)
        wider = (
            mapped is not None and extent is not None and extent.difference(mapped).area > extent.area / 100
        )
        if frames and not wider and area >= REVISED * stated:
            continue
        if (frame := _burned_area(product, root, label)) is None:
            continue
        own, title = _ha([frame]), _title(product)
        if own < REVISED * stated:
            log.warning(
                "%s: %s states %.0f ha burned, but its layer holds %.0f ha.", label, title, stated, own
            )
        if not frames:
            frames, mapped, area = [frame], extent, own
            continue
        added = [_outside(frame, mapped)] if wider else []
        if _ha(frames + added) < PARTIAL * own:
            added = [frame]
        frames += filter(len, added)
        mapped = shapely.union(mapped, extent) if wider else mapped
        later, area = area, _ha(frames)
        if area > later or area < REVISED * own:
            log.warning(
                "%s: later products show %.0f ha burned, and the earlier %s shows %.0f ha. %s",
                *(label, later, title, own),
                f"They map only part of the fire, so both are joined: {area:,.0f} ha."
                if area > later
                else "The later outline is used; check it.",
            )
    return frames
