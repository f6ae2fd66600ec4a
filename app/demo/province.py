"""A simulated province with a 20-year fire archive, as the files that an agency would have."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from rasterio import features
from scipy import ndimage
from shapely.geometry import shape
from shapely.geometry.base import BaseGeometry

from embercube.cube.grid import Window

GRID = Window.around(32630, (420_000, 4_400_000, 480_000, 4_445_000), pixel=100)
YEARS, MAP_YEAR = range(2005, 2025), 2025
FOREST, SHRUBS, GRASS, CROPS, TOWN, WATER = range(1, 7)
FLAMMABILITY = {FOREST: 0.5, SHRUBS: 1.6, GRASS: 0.3, CROPS: -1.2, TOWN: -30, WATER: -30}
STUDY = f"""\
# SIMULATED. The province, its fires and every pixel are made up, and say nothing about the real place.
name = "simulated-province"
simulated = true

[[fires]]
path = "simulated-archive.gpkg"

# 1 forest, 2 shrubs, 3 grass, 4 crops, 5 town, 6 water
[descriptors.cover]
source = "raster"
path = "cover.tif"
categorical = true
as_of = 2014

[descriptors.relief]
source = "raster"
path = "relief.tif"

[descriptors.towns]
source = "raster"
path = "towns.tif"

[map]
non_burnable = {{ cover = [{TOWN}, {WATER}] }}
"""


def smooth_field(rng: np.random.Generator, grid: Window, *metres: float) -> np.ndarray:
    """Draw standardised noise with patches of some sizes, of which the larger weigh more."""
    field = np.zeros(grid.shape, np.float32)
    for size in metres:
        noise = ndimage.gaussian_filter(rng.standard_normal(grid.shape, np.float32), size / grid.pixel)
        field += noise / noise.std() * np.sqrt(size)
    return (field - field.mean()) / field.std()


def write_layer(path: Path, grid: Window, values: np.ndarray, bands: Sequence[str]) -> None:
    """Write (band, y, x) as a GeoTIFF."""
    profile = {"count": len(values), "dtype": values.dtype, "crs": grid.crs, "transform": grid.transform}
    with rasterio.open(path, "w", "GTiff", *grid.shape[::-1], tiled=True, **profile) as raster:
        raster.write(values)
        raster.descriptions = tuple(bands)
        raster.update_tags(DATA="simulated")


def simulate_fires(
    rng: np.random.Generator, grid: Window, log_rate: np.ndarray, years: Iterable[int], median_ha: float
) -> gpd.GeoDataFrame:
    """Start one fire for each entry of `years`, by the rate. Each takes the near land that burns best."""
    years, chances = list(years), np.exp(log_rate - log_rate.max(), dtype=float).ravel()
    starts = rng.choice(len(chances), len(years), p=chances / chances.sum())
    sizes = np.maximum(median_ha * 1e4 / grid.pixel**2 * np.exp(rng.standard_normal(len(years))), 1)
    scars = [_scar(rng, grid, log_rate, start, int(size)) for start, size in zip(starts, sizes, strict=True)]
    dates = [f"{year}-{rng.integers(6, 10):02d}-{rng.integers(1, 29):02d}" for year in years]
    names = [f"sim-{year}-{number}" for number, year in enumerate(years, 1)]
    return gpd.GeoDataFrame({"name": names, "date": dates}, geometry=scars, crs=grid.crs)


def _scar(
    rng: np.random.Generator, grid: Window, log_rate: np.ndarray, start: int, size: int
) -> BaseGeometry:
    row, column = np.add(divmod(start, grid.shape[1]), (grid.top, grid.left)).tolist()
    radius = np.sqrt(size / np.pi)
    near = grid.at(row, column, row + 1, column + 1).grown(int(3 * radius) + 1).overlap(grid)
    down, right = np.ogrid[near.top - row : near.bottom - row, near.left - column : near.right - column]
    wind = rng.normal(0, 0.3, 2)
    cost = (np.hypot(down, right) - wind[0] * down - wind[1] * right) / radius - 0.3 * log_rate[
        near.within(grid)
    ]
    burned = cost <= np.sort(cost, axis=None)[min(size, cost.size) - 1]
    patches = features.shapes(burned.view(np.uint8), burned, transform=near.transform)
    return max((shape(patch) for patch, _ in patches), key=shapely.area)


def write_province(folder: Path) -> Path:
    """Write the layers, the archive, `province.gpkg`, `districts.gpkg` and a study, and return the study."""
    if (study := folder / "study.toml").exists():
        return study
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(7)
    height, moisture = smooth_field(rng, GRID, 5000, 1500, 400), smooth_field(rng, GRID, 3000, 600, 150)
    elevation = 600 + 250 * height
    slope = np.degrees(np.arctan(np.hypot(*np.gradient(elevation, GRID.pixel))))
    cover = np.array([GRASS, SHRUBS, FOREST], np.uint8)[np.digitize(moisture + 0.3 * height, [-0.7, 0.2])]
    cover[height + 0.4 * smooth_field(rng, GRID, 200) < -0.7] = CROPS
    cover[(smooth_field(rng, GRID, 700) > 2.3) & (height < 0.5)] = TOWN
    cover[height < np.quantile(height, 0.012)] = WATER
    to_town = ndimage.distance_transform_edt(cover != TOWN) * GRID.pixel / 1000
    write_layer(folder / "cover.tif", GRID, cover[None], ["class"])
    write_layer(folder / "relief.tif", GRID, np.array([elevation, slope], "f4"), ["elevation", "slope"])
    write_layer(folder / "towns.tif", GRID, np.array([to_town], "f4"), ["distance_km"])

    # Fires follow the fuel, slopes and people, and something that no layer shows.
    fuel = np.array([0, *FLAMMABILITY.values()], np.float32)[cover]
    log_rate = fuel + ndimage.gaussian_filter(np.maximum(fuel, -1), 5) + 0.06 * slope - 0.2 * to_town
    log_rate += 0.7 * smooth_field(rng, GRID, 4000)
    years = [year for year in YEARS for _ in range(rng.integers(6, 16))]
    simulate_fires(rng, GRID, log_rate, years, median_ha=14).to_file(folder / "simulated-archive.gpkg")
    _write_outlines(folder, rng)
    study.write_text(STUDY)
    return study


def _write_outlines(folder: Path, rng: np.random.Generator) -> None:
    west, south, east, north = GRID.bounds
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    reach = 0.44 + 0.03 * np.sin(3 * angles + 1) + 0.02 * np.sin(7 * angles)
    ring = 0.5 + reach[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    outline = shapely.Polygon([west, south] + ring * [east - west, north - south])
    gpd.GeoSeries([outline], crs=GRID.crs).to_file(folder / "province.gpkg")
    seats = shapely.multipoints(rng.uniform([west, south], [east, north], (16, 2)))
    cells = shapely.intersection(
        shapely.get_parts(shapely.voronoi_polygons(seats, extend_to=outline)), outline
    )
    districts = gpd.GeoDataFrame(geometry=cells[shapely.area(cells) > 0], crs=GRID.crs)
    districts.assign(name=[f"sim-district-{n + 1}" for n in districts.index]).to_file(
        folder / "districts.gpkg"
    )
