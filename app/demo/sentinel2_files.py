"""Write simulated Sentinel-2 scenes as the services publish theirs: one COG a band, and a STAC item."""

import datetime as dt
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import shapely
import tifffile

from embercube.cube.grid import PIXEL_M, Window
from embercube.cube.sources.sentinel2.bands import BANDS, SCL

Layout = Literal["planetary-computer", "earth-search", "earth-search-legacy"]
SIMULATED = "Simulated data, not a Sentinel-2 observation"
COG_TYPE = "image/tiff; application=geotiff; profile=cloud-optimized"
Pixels = Mapping[str, np.ndarray]


def write_band(path: Path, values: np.ndarray, window: Window, step: int, block: int = 512) -> None:
    """Write a tiled, Deflate-compressed GeoTIFF with overviews, whose pixels are `step` of ours wide."""
    west, _, _, north = window.bounds
    keys = (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 1, 3072, 0, 1, window.epsg)
    size = float(step * PIXEL_M)
    place: list[Any] = [
        (33550, "d", 3, (size, size, 0)),
        (33922, "d", 6, (0, 0, 0, west, north, 0)),
        (34735, "H", 16, keys),
    ]
    options: dict[str, Any] = {
        "tile": (block, block),
        "compression": "zlib",
        "compressionargs": {"level": 1},
        "predictor": values.dtype == np.uint16,
        "metadata": None,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as file:
        file.write(values, description=SIMULATED, extratags=[*place, (42113, "s", 0, "0", True)], **options)
        if max(values.shape) > block:
            shrink = -(-max(values.shape) // (block * 2 // 3))
            file.write(values[::shrink, ::shrink], subfiletype=1, **options)


def scene_item(
    window: Window,
    when: dt.date,
    hrefs: Mapping[str, str],
    *,
    baseline: str | None = None,
    layout: Layout = "planetary-computer",
    tile: str | None = None,
    strip_seconds: int = 0,
) -> dict[str, Any]:
    """Return the STAC item of a scene whose files, by band, are at the given addresses.

    Parameters
    ----------
    baseline
        By default the one in use on that date.
    tile
        The MGRS tile's name. By default one is made up from the window.
    strip_seconds
        When this datastrip starts within the overpass.
    """
    time = when if isinstance(when, dt.datetime) else dt.datetime(when.year, when.month, when.day, 10, 30)
    baseline = baseline or ("05.09" if time.date() >= dt.date(2022, 1, 25) else "03.00")
    letters = "".join(chr(65 + number % 26) for number in (window.top // 26, window.top, window.left))
    tile = tile or f"{window.epsg % 100:02}{letters}"
    stamp, number = f"{time:%Y%m%dT%H%M%S}", baseline.replace(".", "")
    strip = f"{time + dt.timedelta(seconds=strip_seconds):%Y%m%dT%H%M%S}"
    properties: dict[str, Any] = {
        "datetime": f"{time:%Y-%m-%dT%H:%M:%S}Z",
        "description": SIMULATED,
        "platform": "Sentinel-2A",
        "proj:epsg": window.epsg,
        "s2:processing_baseline": baseline,
        "s2:datatake_id": f"GS2A_{stamp}_000000_N{baseline}",
        "s2:datastrip_id": f"S2A_OPER_MSI_L2A_DS_SIMU_{stamp}_S{strip}_N{baseline}",
    }
    on_azure, has_offset = layout == "planetary-computer", baseline >= "04.00"
    properties |= {"s2:mgrs_tile": tile} if on_azure else {"grid:code": f"MGRS-{tile}"}
    if layout == "earth-search-legacy":
        properties["earthsearch:boa_offset_applied"] = has_offset
    assets = {}
    for band, href in hrefs.items():
        common, metres = BANDS.get(band, ("scl", 20))
        asset = {
            "href": href,
            "type": COG_TYPE,
            "roles": ["data"],
            "proj:shape": [-(-side * PIXEL_M // metres) for side in window.shape],
            "proj:transform": [metres, 0, window.bounds[0], 0, -metres, window.bounds[3]],
        }
        if not on_azure and band != SCL:
            asset["raster:bands"] = [{"nodata": 0, "scale": 0.0001, "offset": -0.1 if has_offset else 0.0}]
        assets[band if on_azure else common] = asset
    footprint = window.footprint()
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "stac_extensions": ["https://stac-extensions.github.io/projection/v1.1.0/schema.json"],
        "id": f"S2A_MSIL2A_{strip}_N{number}_T{tile}_SIMULATED",
        "collection": "sentinel-2-c1-l2a" if layout == "earth-search" else "sentinel-2-l2a",
        "bbox": list(footprint.bounds),
        "geometry": json.loads(shapely.to_geojson(footprint)),
        "properties": properties,
        "assets": assets,
        "links": [],
    }


def write_scene(
    folder: Path, window: Window, when: dt.date, pixels: Pixels, *, block: int = 512, **item_options: Any
) -> dict[str, Any]:
    """Write one scene below a folder, and return its item, whose addresses are relative to that folder.

    Parameters
    ----------
    pixels
        By band (`B04`, ..., `SCL`), at the band's own resolution or at 10 m. Floats are reflectances, NaN
        where missing, and get the offset that the baseline and layout call for. Integers stay as they are.
    item_options
        As for `scene_item`.
    """
    item = scene_item(window, when, {band: band for band in pixels}, **item_options)
    properties = item["properties"]
    present = (
        properties["s2:processing_baseline"] >= "04.00" and "earthsearch:boa_offset_applied" not in properties
    )
    for asset in item["assets"].values():
        band = asset["href"]
        values, step = pixels[band], asset["proj:transform"][0] // PIXEL_M
        if values.shape == window.shape:
            values = values[::step, ::step]
        if values.dtype.kind == "f":
            values = np.nan_to_num(np.rint(values * 10_000 + 1000 * present).clip(1, 32_767))
        asset["href"] = f"{item['id']}/{band}.tif"
        write_band(
            folder / asset["href"], values.astype(np.uint8 if band == SCL else np.uint16), window, step, block
        )
    return item


def write_items(path: Path, items: Iterable[Mapping[str, Any]]) -> Path:
    """Write an ItemCollection file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        json.dumps({"type": "FeatureCollection", "description": SIMULATED, "features": list(items)})
    )
    return path
