"""What is read from each service, through the clients that a run uses, and which values are plausible."""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import shapely

from embercube.cube.fires import cems, effis, feeds
from embercube.cube.fires.read import read_fires
from embercube.cube.fires.schemas import COUNTRIES
from embercube.cube.grid import Window
from embercube.cube.io import arcgis
from embercube.cube.io.cog import Part, open_image, read_parts
from embercube.cube.sources import alphaearth, stac_search, terrain, tessera, worldcover
from embercube.cube.sources.base import Request, Source
from embercube.cube.sources.sentinel2.bands import RED, SCL
from embercube.cube.sources.sentinel2.catalog import COLLECTIONS
from embercube.cube.sources.sentinel2.placement import View
from embercube.cube.sources.sentinel2.scenes import Scene
from embercube.cube.sources.sentinel2.source import Sentinel2
from embercube.zarr_store.retries import RetryPolicy

WINDOW = Window(32634, -422_560, 74_080, -422_528, 74_112)
"""320 m of land north of Athens."""
YEAR = 2021
ACTIVATION = "EMSR842"
SCENES_TRIED = 5
"""A scene at the edge of its swath may have no pixel in the window."""


class Implausible(ValueError):
    """A service answered with values that its product cannot have."""


def _require(holds: object, found: str, expected: str) -> str:
    if not holds:
        raise Implausible(f"It sent {found}, where {expected} is expected.")
    return found


def _pixels(source: Source) -> np.ndarray:
    """Return the window's decoded values as (band, pixel), without the missing pixels."""
    found = source.find(Request([WINDOW], YEAR))
    [tile] = source.read(found, [WINDOW])
    values = found.layer.decode(tile.arrays).reshape(-1, WINDOW.size)
    values = values[:, np.isfinite(values).all(axis=0)]
    _require(values.shape[1] > WINDOW.size / 2, f"{values.shape[1]} of {WINDOW.size} pixels", "most of them")
    return values


def _tessera(root: str) -> str:
    values = _pixels(tessera.Tessera(source="tessera", root=root))
    holds = len(values) == 128 and np.ptp(values, axis=1).any()
    found = f"{len(values)} bands from {values.min():.3g} to {values.max():.3g}"
    return _require(holds, found, "a vector of 128 that differs between pixels")


def _alphaearth(root: str) -> str:
    length = np.median(np.linalg.norm(_pixels(alphaearth.AlphaEarth(source="alphaearth", root=root)), axis=0))
    return _require(abs(length - 1) < 0.05, f"vectors of length {length:.2f}", "length 1")


def _worldcover(root: str) -> str:
    codes = np.unique(_pixels(worldcover.WorldCover(source="worldcover", root=root))).astype(int).tolist()
    holds = set(codes) <= set(worldcover.CLASSES) and codes != [worldcover.WATER]
    return _require(holds, f"classes {', '.join(map(str, codes[:12]))}", "land of WorldCover's classes")


def _terrain(root: str) -> str:
    heights = _pixels(terrain.Terrain(source="terrain", root=root))[0]
    found = f"heights of {heights.min():.0f} to {heights.max():.0f} m"
    return _require(0 < heights.min() < heights.max() < 1500, found, "uneven ground below 1,500 m")


def _band(source: Sentinel2, scene: Scene, band: str) -> np.ndarray:
    address, number = scene.assets[band]
    view = View.of(open_image(source.locate(address)), number or 0, int(WINDOW.epsg))
    box = view.box(WINDOW, blend=False)
    return next(read_parts([Part(view.image, *box, [view.band], 0)])) if box else np.zeros(1)


def _sentinel2(name: str, root: str) -> str:
    source = Sentinel2(
        catalog=name if root == stac_search.SERVICES[name] else root,
        collection=COLLECTIONS.get(name, ()),
        indices=("ndvi",),
        require_seasons=False,
        token_url=os.environ.get("PC_SDK_SAS_URL") if name == "planetary-computer" else None,
    )
    scenes = [Scene.from_input(item) for item in source.find(Request([WINDOW], YEAR)).inputs]
    for scene in sorted(scenes, key=lambda scene: abs(scene.date.month - 7))[:SCENES_TRIED]:
        if (classes := _band(source, scene, SCL)).any():
            break
    _require(0 < classes.max() <= 11, f"scene classes up to {classes.max():.0f}", "a class from 1 to 11")
    red = (np.median(_band(source, scene, RED)) + scene.offset) / 10_000
    found = f"{len(scenes)} scenes of {YEAR}; red reflectance {red:.3f} on {scene.date:%Y-%m-%d}"
    return _require(0 < red < 1.5, found, "a reflectance from 0 to 1.5")


def _cems(root: str) -> str:
    hectares = read_fires(ACTIVATION, root=root)["area_ha"].sum()
    return _require(100 < hectares < 10_000, f"{hectares:,.0f} ha burned in {ACTIVATION}", "about 660 ha")


def _perimeters(shapes: np.ndarray, ground: shapely.Geometry, place: str) -> str:
    inside = np.count_nonzero(shapely.intersects(ground, shapes) & (shapely.get_dimensions(shapes) == 2))
    return _require(inside, f"{inside} of {len(shapes)} perimeters in {place}", "at least one")


def _effis(root: str) -> str:
    rows = effis.first_rows(root, "EL", RetryPolicy.from_environment())
    return _perimeters(rows.geometry.to_numpy(), shapely.box(*COUNTRIES["EL"]), "Greece")


def _arcgis(ground: shapely.Geometry, place: str, root: str) -> str:
    rows = arcgis.first_rows(*arcgis.parse_address(root), RetryPolicy.from_environment())
    return _perimeters(rows.geometry.to_numpy(), ground, place)


class Service(NamedTuple):
    """`read` takes an address and describes the values that it found there."""

    address: str
    read: Callable[[str], str]


SERVICES = {
    **{name: Service(url, partial(_sentinel2, name)) for name, url in stac_search.SERVICES.items()},
    "tessera": Service(tessera.SERVICE, _tessera),
    "alphaearth": Service(alphaearth.SERVICE, _alphaearth),
    "worldcover": Service(worldcover.SERVICE, _worldcover),
    "terrain": Service(terrain.SERVICE, _terrain),
    "cems": Service(cems.ROOT, _cems),
    "effis": Service(feeds.FEEDS["effis"].url, _effis),
    "nifc": Service(feeds.FEEDS["nifc"].url, partial(_arcgis, feeds.UNITED_STATES, "the United States")),
    "calfire": Service(feeds.FEEDS["calfire"].url, partial(_arcgis, feeds.CALIFORNIA, "California")),
}
