"""Simulated years of Sentinel-2 in the Planetary Computer's layout, and the least work that reads them."""

import datetime as dt
import json
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import rasterio
from scipy import ndimage

from benchmarks.harness import scratch
from embercube.cube.grid import TILE, Window
from embercube.cube.io.cog import open_image
from embercube.cube.io.image import Buffer
from embercube.demo.sentinel2_files import scene_item, write_items, write_scene
from embercube.zarr_store.location import Location

FOLDER = scratch("composite")
CORES = 2


class Site(NamedTuple):
    """An area, and scenes over it whose blocks do not line up with our tiles."""

    height: int
    width: int
    seeds: range
    """One for each scene that is written. The others are links to these, under names of their own."""
    block: int = 512
    shift: int = 0
    """From the corner of a tile."""

    @property
    def name(self):
        return f"{self.height}x{self.width}"

    @property
    def size(self):
        return f"{self.height} × {self.width} px"

    @property
    def area(self):
        top, left = -410 * TILE + self.shift, 47 * TILE + self.shift
        return Window(32634, top, left, top + self.height, left + self.width)

    @property
    def extent(self):
        top, left, bottom, right = self.area[1:5]
        return Window(32634, top - 300, left - 218, bottom + 212, right + 294)


def paint(window, seed):
    """Textured land that compresses about as real scenes do, under 0 to 60 % of cloud."""
    random, (height, width) = np.random.default_rng(seed), np.array(window.shape) // 2

    def field(scale):
        coarse = random.standard_normal((height // scale + 2, width // scale + 2), np.float32)
        return ndimage.zoom(coarse, scale, order=1)[:height, :width]

    land, cloud = field(16), field(400) + 0.2 * field(20)
    clouded = cloud > np.quantile(cloud[::8, ::8], 1 - [0.3, 0.6, 0, 0.1, 0.5, 0.2, 0, 0.4][seed % 8])
    pixels = {"SCL": np.where(clouded, 9, np.where(land > -0.3, 4, 5))}
    for band, (mean, swing, repeat) in {
        "B04": (1800, -200, 2),
        "B08": (3800, 500, 2),
        "B11": (3000, -300, 1),
        "B12": (2300, -250, 1),
    }.items():
        values = (mean + swing * land + 3000 * clouded).repeat(repeat, 0).repeat(repeat, 1)
        pixels[band] = (values + 60 * random.standard_normal(values.shape, np.float32)).astype(np.uint16)
    return pixels


def prepare(site, count):
    """Write the scenes if they are not there, and return their catalogue."""
    folder, window = FOLDER / site.name, site.extent
    catalog = folder / f"{count}.json"
    if catalog.exists():
        return catalog
    originals = folder / "originals.json"
    if not originals.exists():
        days = {dt.date(2023, 1, 1 + n): seed for n, seed in enumerate(site.seeds)}
        scenes = [write_scene(folder, window, d, paint(window, n), block=site.block) for d, n in days.items()]
        write_items(originals, scenes)
    sources, items = json.loads(originals.read_text())["features"], []
    for number in range(count):
        hrefs = {}
        for band, asset in sources[number % len(sources)]["assets"].items():
            hrefs[band] = f"{number}-{band}.tif"
            if not (folder / hrefs[band]).exists():
                (folder / hrefs[band]).hardlink_to(folder / asset["href"])
        items.append(scene_item(window, dt.date(2023, 1, 1) + dt.timedelta(number * 365 // count), hrefs))
    return write_items(catalog, items)


def blocks_needed(catalog, site):
    """Return the blocks under the area, as (image, block): those needed, and the clouded ones."""
    needed, clouded, (rows, columns) = [], [], site.area.within(site.extent)
    items, clear = json.loads(catalog.read_text())["features"], {}
    for number, item in enumerate(items):
        images = {
            band: open_image(Location.of(catalog.parent / at["href"])) for band, at in item["assets"].items()
        }
        if number < len(site.seeds):
            with rasterio.open(images["SCL"].location.address) as file:
                classes = file.read(1).repeat(2, 0).repeat(2, 1)
            clear[number] = np.zeros(classes.shape, bool)
            clear[number][rows, columns] = classes[rows, columns] != 9
        for band, image in images.items():
            step = int(image.transform.a) // 10
            for block in image.blocks(
                *(slice(part.start // step, part.stop // step) for part in (rows, columns))
            ):
                # A 20 m pixel is also blended into the 10 m pixels just beyond it.
                reach = [
                    slice(max(p.start * step - step + 1, 0), p.stop * step + step - 1)
                    for p in image.box(block)[1:]
                ]
                seen = band == "SCL" or clear[number % len(site.seeds)][*reach].any()
                (needed if seen else clouded).append((image, block))
    return needed, clouded


def decode(blocks):
    def some(share):
        fetched, decoded = Buffer(), Buffer()
        for image, block in blocks[share::CORES]:
            image.decode(block, image.fetch(*image.span(block), fetched), decoded)

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(some, range(CORES)))
