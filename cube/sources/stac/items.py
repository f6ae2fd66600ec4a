"""Find a collection's items of one year, and keep of each what a worker needs to read it."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from typing import Any

import shapely
from pystac.utils import str_to_datetime
from shapely.geometry.base import BaseGeometry

from embercube.cube.errors import InputError, nearest
from embercube.cube.sources.sentinel2 import scenes
from embercube.cube.sources.stac_search import (
    file_version,
    invalid_item,
    is_file,
    read_items,
    resolve_href,
    search_api,
)
from embercube.zarr_store.location import Location, redact

COMPARISONS = {
    **{name: getattr(operator, name) for name in ("eq", "lt", "gt")},
    **{"neq": operator.ne, "lte": operator.le, "gte": operator.ge, "in": lambda value, among: value in among},
}
"""Those of the STAC query extension."""
REFLECTANCE_SCALE = 1e-4
Item = Mapping[str, Any]


@dataclass(frozen=True)
class Asset:
    """A file, and what the item says of each of its bands: `scale`, `offset`, `nodata` and `unit`."""

    href: str
    bands: list[dict[str, Any]]


@dataclass(frozen=True)
class StacEntry:
    """One item."""

    id: str
    updated: str
    time: str
    """Its last instant, in UTC."""
    step: str
    """The same for the tiles of one acquisition or edition, which are joined before any reduction."""
    bounds: list[float]
    assets: dict[str, Asset]

    def to_detail(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key not in ("id", "updated")}

    @classmethod
    def from_detail(cls, name: str, detail: Mapping[str, Any]) -> "StacEntry":
        assets = {key: Asset(**asset) for key, asset in detail["assets"].items()}
        return cls(name, "", detail["time"], detail["step"], detail["bounds"], assets)


@lru_cache(maxsize=8)
def _file_items(location: Location, version: str) -> list[Any]:
    return read_items(location)


def _moment(text: str) -> datetime:
    moment = str_to_datetime(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)


def last_instant(item: Item) -> datetime:
    """An item for a period counts in the year in which that ends. 1 January, 00:00 ends the year before."""
    properties = item["properties"]
    start, end = properties.get("start_datetime"), properties.get("end_datetime")
    if start and end and _moment(start) < _moment(end):
        return _moment(end) - timedelta(microseconds=1)
    return _moment(properties.get("datetime") or start)


def footprint(item: Item) -> BaseGeometry:
    if item.get("geometry"):
        return shapely.make_valid(shapely.geometry.shape(item["geometry"]))
    box = item.get("bbox") or (-180, -90, 180, 90)
    return shapely.box(*box[:2], *box[len(box) // 2 :][:2])


def _passes(item: Item, query: Mapping[str, Any]) -> bool:
    for name, wanted in query.items():
        tests = (
            wanted if isinstance(wanted, Mapping) else {"in" if isinstance(wanted, list) else "eq": wanted}
        )
        value = item["properties"].get(name)
        try:
            if value is None or not all(COMPARISONS[test](value, limit) for test, limit in tests.items()):
                return False
        except TypeError:
            raise InputError(
                f"`query`: {name} holds values like {value!r}, which {wanted} cannot test."
            ) from None
    return True


def search(
    catalog: str,
    collection: str | None,
    public: bool,
    query: Mapping[str, Any],
    area: BaseGeometry,
    year: int,
) -> list[tuple[Item, BaseGeometry]]:
    """Return a year's items that pass a query and meet a longitude, latitude area, with their footprints."""
    if is_file(catalog):
        location = Location.of(catalog, public)
        items = _file_items(location, file_version(location))
    else:
        period = f"{year}-01-01T00:00:00Z/{year}-12-31T23:59:59.999Z"
        items = search_api(catalog, collections=[collection], bbox=area.bounds, datetime=period)
    found = {}
    for number, item in enumerate(items, 1):
        try:
            if collection and item.get("collection", collection) != collection:
                continue
            if last_instant(item).year == year and _passes(item, query):
                shape = footprint(item)
                if area.intersects(shape) and isinstance(item["assets"], Mapping):
                    found[str(item["id"])] = item, shape
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError, shapely.errors.ShapelyError) as error:
            raise invalid_item(number, catalog, error) from None
    return list(found.values())


def _band_entries(asset: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return what an asset says of each band, by STAC 1.0 or 1.1."""
    listed = asset.get("raster:bands") or asset.get("bands") or [{}]
    stated = [
        {key.removeprefix("raster:"): value for key, value in {**asset, **band}.items()} for band in listed
    ]
    keys = ("scale", "offset", "nodata", "unit")
    return [{key: band[key] for key in keys if band.get(key) is not None} for band in stated]


def _asset_key(item: Item, name: str) -> str | None:
    """Find an asset by its key, in any letter case, or by the common name of its only band."""
    assets = item["assets"]
    if name in assets:
        return name
    aliases: dict[str | None, str] = {}
    for key, asset in assets.items():
        if len(bands := asset.get("eo:bands") or asset.get("bands") or []) == 1:
            aliases.setdefault(bands[0].get("common_name") or bands[0].get("eo:common_name"), key)
    return (aliases | {key.lower(): key for key in assets}).get(name.lower())


def _step(item: Item, longitude: float) -> str:
    """A satellite's tiles are stamped some seconds apart, so its pass is known by the local day."""
    properties, moment = item["properties"], last_instant(item)
    if not any(key.startswith(("sat:", "s2:", "landsat:")) for key in properties):
        return moment.isoformat()
    day = (moment + timedelta(hours=longitude / 15)).date()
    return f"{day} {properties.get('platform', '')} {properties.get('sat:orbit_state', '')}".lower()


def entries(
    listed: Sequence[tuple[Item, BaseGeometry]], names: Sequence[str], catalog: str
) -> list[StacEntry]:
    """Describe the items that have all of the assets, such as both polarisations."""
    found = []
    for item, shape in listed:
        keys = {
            name: key for name in names if (key := _asset_key(item, name)) and item["assets"][key].get("href")
        }
        if len(keys) < len(names):
            continue
        resolve = partial(resolve_href, item=item, catalog=catalog)
        assets = {
            name: Asset(resolve(item["assets"][key]["href"]), _band_entries(item["assets"][key]))
            for name, key in keys.items()
        }
        if sentinel2 := scenes.parse(item, resolve):
            assets = _with_true_offsets(assets, sentinel2[0])
        updated, time = str(item["properties"].get("updated") or ""), last_instant(item).isoformat()
        found.append(
            StacEntry(
                str(item["id"]), updated, time, _step(item, shape.centroid.x), list(shape.bounds), assets
            )
        )
    if listed and not found:
        item = listed[0][0]
        name = next((name for name in names if not _asset_key(item, name)), names[0])
        raise InputError(
            f"`assets`: item {item['id']} of {redact(catalog)} has no asset {name!r}, and no other has all "
            f"that are named. {nearest(name, list(item['assets']))}"
        )
    return found


def _with_true_offsets(assets: dict[str, Asset], scene: scenes.Scene) -> dict[str, Asset]:
    """Sentinel-2 items leave their offset out, or state one that the pixels no longer have."""
    reflectances = {
        href for band, (href, number) in scene.assets.items() if band != scenes.SCL and not number
    }
    band = {"scale": REFLECTANCE_SCALE, "offset": scene.offset * REFLECTANCE_SCALE, "nodata": 0}
    return {
        name: Asset(asset.href, [band]) if asset.href in reflectances else asset
        for name, asset in assets.items()
    }
