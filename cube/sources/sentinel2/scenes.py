"""What a STAC item says about a scene, and which scenes repeat each other."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any

import shapely
from pystac.utils import str_to_datetime
from shapely.geometry.base import BaseGeometry

from embercube.cube.sources.base import Input
from embercube.cube.sources.sentinel2.bands import RED, SCL, band_named

OFFSET = -1000
OFFSET_BASELINE = 4.0
OFFSET_START = datetime(2022, 1, 25, tzinfo=UTC).timestamp()
"""Everything sensed since has baseline 04.00 or later. Older scenes may have it too, if reprocessed."""
OVERPASS_SECONDS = 40 * 60
"""Items give the start of the datatake or the time of the tile. The next orbit is 100 minutes later."""
FOOTPRINT_ERROR = 0.02
"""Degrees by which a scene's pixels may overhang its stated footprint."""
PICTURES = {"visual", "thumbnail", "overview"}

Asset = tuple[str, int | None]
"""An address, and the band's number from 0 where the item gives one."""


@dataclass(frozen=True)
class Scene:
    """One L2A product."""

    id: str
    time: float
    platform: str
    baseline: float | None
    generated: str
    offset: int
    """What the metadata says must be added to the pixels."""
    doubtful: bool
    """Whether that metadata is of a kind that is often wrong."""
    tile: str
    strip: float | None
    """When the datastrip was sensed. Two ground stations may each deliver a strip of one overpass."""
    bounds: tuple[float, ...]
    assets: Mapping[str, Asset]

    @property
    def date(self) -> datetime:
        return datetime.fromtimestamp(self.time, UTC)

    @property
    def rank(self) -> tuple[bool, float, str, bool, str]:
        """Higher for the product to prefer. JPEG 2000 takes many times as long to decode as a GeoTIFF."""
        is_quick = not any(".jp2" in address.lower() for address, _ in self.assets.values())
        return is_quick, self.baseline or 0, self.generated, not self.doubtful, self.id

    @property
    def dark_is_clear(self) -> bool:
        """Whether SCL 2 still means dark ground, such as a burn scar, and not cast shadow."""
        if self.baseline is None:
            return self.time < OFFSET_START and not self.offset
        return self.baseline < OFFSET_BASELINE

    def to_detail(self) -> dict[str, Any]:
        """Return compact JSON values. The addresses of a scene's files differ only in their ends."""
        base = os.path.commonprefix([address for address, _ in self.assets.values()])  # noqa: RUF071
        assets = {band: [address[len(base) :], number] for band, (address, number) in self.assets.items()}
        detail = asdict(replace(self, assets={})) | {
            "bounds": list(self.bounds),
            "base": base,
            "assets": assets,
        }
        del detail["id"]
        return detail

    @classmethod
    def from_input(cls, found: Input) -> "Scene":
        detail = dict(found.detail)
        base = detail.pop("base")
        assets = {band: (base + end, number) for band, (end, number) in detail.pop("assets").items()}
        return cls(found.id, assets=assets, **detail)


def _assets(item: Mapping[str, Any]) -> dict[str, tuple[Mapping[str, Any], int | None]]:
    """Find each band by an asset's key, or else in an asset's list of bands. The finest file wins."""
    found: dict[str, tuple[Mapping[str, Any], int | None]] = {}
    listed: dict[str, tuple[Mapping[str, Any], int | None]] = {}
    for key, asset in sorted(item["assets"].items(), key=lambda pair: pair[0]):
        if key in PICTURES or PICTURES & set(asset.get("roles") or ()):
            continue
        names = [
            band_named(band.get("name") or band.get("common_name") or band.get("eo:common_name") or "")
            for band in asset.get("eo:bands") or asset.get("bands") or ()
        ]
        for number, name in enumerate(names):
            if name:
                listed.setdefault(name, (asset, number if len(names) > 1 else None))
        if band := band_named(key):
            found.setdefault(band, (asset, names.index(band) if band in names and len(names) > 1 else None))
    return listed | found


def _offset(
    properties: Mapping[str, Any], asset: Mapping[str, Any], number: int, baseline: float | None, time: float
) -> tuple[int, bool]:
    """Return the offset that the metadata implies, and whether to doubt it."""
    if baseline is not None and baseline < OFFSET_BASELINE:
        return 0, False
    removed = properties.get("earthsearch:boa_offset_applied")
    if removed is not None and not asset["href"].endswith(".jp2"):
        # Earth Search's older collection declares -0.1 also where it has removed it.
        return (0, False) if removed else (OFFSET, True)
    if "sentinel-cogs" in asset["href"]:
        return 0, False
    bands = asset.get("raster:bands") or asset.get("bands") or ()
    band = {**asset, **(bands[number] if number < len(bands) else {})}
    declared = band.get("offset", band.get("raster:offset"))
    if declared is not None:
        return (OFFSET if declared else 0), False
    if baseline is not None:
        return OFFSET, False
    return (OFFSET, True) if time >= OFFSET_START else (0, False)


def parse(item: Mapping[str, Any], resolve: Callable[[str], str]) -> tuple[Scene, BaseGeometry] | None:
    """Return an item's scene and footprint, or None if it has no scene classification and so is no L2A."""
    assets, properties = _assets(item), item["properties"]
    if SCL not in assets:
        return None
    moment = str_to_datetime(properties.get("datetime") or properties["start_datetime"])
    time = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    names = " ".join(
        [item["id"], *(properties.get(key) or "" for key in ("s2:product_uri", "sentinel:product_id"))]
    )

    def first(pattern: str, text: str = names) -> str:
        match = re.search(pattern, text)
        return match[1] if match else ""

    stated = str(properties.get("s2:processing_baseline") or properties.get("processing:version") or "")
    digits = first(r"^N?(\d\d?\.\d+|\d{4}|\d)$", stated) or first(r"_N(\d{4})_")
    baseline = (
        None if not digits else int(digits) / 100 if digits.isdigit() and len(digits) == 4 else float(digits)
    )
    strip = first(
        r"_S(\d{8}T\d{6})", properties.get("s2:datastrip_id") or properties.get("eopf:datastrip_id") or ""
    )
    tile = properties.get("s2:mgrs_tile") or properties.get("grid:code") or first(r"_T?(\d\d?[A-Z]{3})_")
    asset, number = assets.get(RED) or next((assets[band] for band in assets if band != SCL), assets[SCL])
    offset, doubtful = _offset(properties, asset, number or 0, baseline, time)
    if item.get("geometry"):
        footprint = shapely.make_valid(shapely.geometry.shape(item["geometry"]))
    else:
        footprint = shapely.box(-180, -90, 180, 90)
    scene = Scene(
        id=item["id"],
        time=time,
        platform=first(r"2([A-Z])$", str(properties.get("platform")).upper()) or first(r"^S2([A-Z])_"),
        baseline=baseline,
        generated=str(properties.get("s2:generation_time") or properties.get("processing:datetime") or "")[
            :19
        ],
        offset=offset,
        doubtful=doubtful,
        tile=str(tile).removeprefix("MGRS-").lstrip("0"),
        strip=datetime.fromisoformat(strip + "Z").timestamp() if strip else None,
        bounds=tuple(round(edge, 3) for edge in footprint.bounds),
        assets={band: (resolve(asset["href"]), number) for band, (asset, number) in assets.items()},
    )
    return scene, footprint


def _repeats(scene: Scene, better: Scene) -> bool:
    """Whether a scene of the same overpass is another processing of the same data."""
    if scene.tile != better.tile:
        return False
    if scene.strip is not None and better.strip is not None:
        return bool(scene.tile) and abs(scene.strip - better.strip) <= 5
    same_ground = all(abs(a - b) <= FOOTPRINT_ERROR for a, b in zip(scene.bounds, better.bounds, strict=True))
    return same_ground and scene.baseline != better.baseline


def overpasses(scenes: Iterable[Scene]) -> list[list[Scene]]:
    """Group scenes by overpass, best first within each, without those that were reprocessed."""
    by_platform: dict[str, list[list[Scene]]] = defaultdict(list)
    for scene in sorted({scene.id: scene for scene in scenes}.values(), key=lambda scene: scene.time):
        groups = by_platform[scene.platform]
        if not groups or scene.time - groups[-1][-1].time > OVERPASS_SECONDS:
            groups.append([])
        groups[-1].append(scene)
    kept: list[list[Scene]] = []
    for group in sorted(itertools.chain(*by_platform.values()), key=lambda group: group[0].time):
        kept.append([])
        for scene in sorted(group, key=lambda scene: scene.rank, reverse=True):
            if not any(_repeats(scene, better) for better in kept[-1]):
                kept[-1].append(scene)
    return kept
