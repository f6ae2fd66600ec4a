"""Write the demo: six simulated fires, what each service would hold for them, and a study file."""

import datetime
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from embercube.cube.errors import InputError
from embercube.cube.grid import Window, reproject, transformer, utm_epsg
from embercube.demo import alphaearth_files, tessera_files
from embercube.demo.degree_files import write_terrain, write_worldcover
from embercube.demo.landscape import Landscape
from embercube.demo.sentinel2_files import write_items, write_scene
from embercube.demo.spread import burn, plant

MARGIN_M = 1200
MONTHS = (2, 4, 5, 7, 8, 10, 12)
STUDY = f"""\
# SIMULATED. The fires, the landscapes and every pixel are made up, and say nothing about the real places.
# The files are in the services' own formats: without `root` and `catalog`, the real services are read.
name = "simulated-demo"
simulated = true

[[fires]]
path = "simulated-fires.geojson"
name_column = "name"
date_column = "date"

# The fires are small, so the distances are far below their defaults.
[labels]
exclusion_m = 100
margin_m = {MARGIN_M}
block_m = 600
burned = 1000
controls = 3000

[evaluate]
buffers_m = [60, 120]
gap_m = 120

[descriptors.s2]
source = "sentinel2"
catalog = "sentinel2/items.json"

[descriptors.tessera]
source = "tessera"
root = "tessera"

[descriptors.alphaearth]
source = "alphaearth"
root = "alphaearth"

[descriptors.worldcover]
source = "worldcover"
root = "worldcover"

[descriptors.terrain]
source = "terrain"
root = "terrain"
"""


class SimulatedFire(NamedTuple):
    name: str
    date: str
    hectares: float
    wind: float
    start: tuple[float, float] = (0, 0)


class Region(NamedTuple):
    lon: float
    lat: float
    seed: int
    fires: list[SimulatedFire]


REGIONS = [
    Region(27.9, 36.1, 6, [SimulatedFire("sim-lakes", "2023-07-18", 480, 160)]),
    Region(25.9, 41.0, 1, [SimulatedFire("sim-forest", "2023-08-19", 600, 230)]),
    Region(-16.5, 28.35, 2, [SimulatedFire("sim-ridge", "2023-08-15", 450, 300)]),
    Region(-6.4, 40.3, 3, [SimulatedFire("sim-sierra", "2023-05-17", 450, 200)]),
    Region(
        23.7,
        38.15,
        4,
        [
            SimulatedFire("sim-hills-2023", "2023-08-22", 400, 190, (-2100, 200)),
            SimulatedFire("sim-hills-2024", "2024-08-11", 450, 170, (2100, -200)),
        ],
    ),
]


def write_demo(folder: str | Path) -> Path:
    """Write the simulated inputs into a folder, unless they are there, and return the study file's path."""
    folder = Path(folder)
    study, marker = folder / "study.toml", folder / "SIMULATED.txt"
    if folder.exists() and not marker.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} holds something other than the demo. Choose another folder.")
    if study.exists():
        return study
    folder.mkdir(parents=True, exist_ok=True)
    marker.write_text("Everything in this folder is simulated by `embercube demo`.\n")
    with ThreadPoolExecutor(2) as pool:
        lands = list(pool.map(_landscape, REGIONS))
        features, areas = [], []
        for region, land in zip(REGIONS, lands, strict=True):
            for fire in region.fires:
                scar = burn(land, fire.start, fire.hectares, fire.wind)
                plant(land, scar)
                window = Window.around(land.window.epsg, scar.bounds, MARGIN_M + 60)
                areas.append((window, datetime.date.fromisoformat(fire.date).year - 1))
                outline = shapely.set_precision(reproject(scar, window.epsg, 4326), 1e-6)
                properties = {"name": fire.name, "date": fire.date, "simulated": True}
                features.append(
                    {"type": "Feature", "properties": properties, "geometry": outline.__geo_interface__}
                )
        for written in [pool.submit(write) for write in _writers(folder, lands, areas)]:
            written.result()
    (folder / "simulated-fires.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "features": features})
    )
    study.write_text(STUDY)
    return study


def _landscape(region: Region) -> Landscape:
    epsg = utm_epsg(region.lon, region.lat)
    x, y = transformer(4326, epsg).transform(region.lon, region.lat)
    reach = max(abs(fire.start[0]) for fire in region.fires)
    return Landscape(Window.around(epsg, (x - reach, y, x + reach, y), 3900), region.seed)


def _writers(
    folder: Path, lands: list[Landscape], areas: list[tuple[Window, int]]
) -> list[Callable[[], object]]:
    def under(window: Window) -> Landscape:
        centre = window.footprint().centroid
        return nearest(centre.x)

    def nearest(lon: float) -> Landscape:
        return lands[int(np.argmin([abs(region.lon - lon) for region in REGIONS]))]

    def cover(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        return (land := nearest(lon.mean())).at(land.cover, lon, lat)

    def heights(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        return (land := nearest(lon.mean())).at(land.elevation, lon, lat)

    def tessera(window: Window, year: int) -> dict[str, np.ndarray]:
        passes = {"s2_obs_count": 48, "s1_asc_obs_count": 30, "s1_desc_obs_count": 30}
        counts = {name: np.full(window.shape, count, np.uint16) for name, count in passes.items()}
        arrays = tessera_files.quantise(under(window).embedding(window, year, 128))
        arrays["embeddings"] *= ~under(window).near_water(window)  # Zero vectors, as in the real stores.
        return arrays | counts

    def alphaearth(window: Window, year: int) -> np.ndarray:
        return alphaearth_files.quantise(under(window).embedding(window, year, 64))

    def sentinel2() -> None:
        scenes = [(window, datetime.date(year, month, 10)) for window, year in areas for month in MONTHS]
        root = folder / "sentinel2"
        items = [
            write_scene(root, window, day, under(window).reflectance(window, day)) for window, day in scenes
        ]
        write_items(root / "items.json", items)

    windows = [window for window, _ in areas]
    return [
        sentinel2,
        lambda: tessera_files.write_tessera(folder / "tessera", areas, tessera),
        lambda: alphaearth_files.write_alphaearth(folder / "alphaearth", areas, alphaearth, block=256),
        lambda: write_worldcover(folder / "worldcover", windows, cover),
        lambda: write_terrain(folder / "terrain", windows, heights),
    ]
