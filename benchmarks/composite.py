"""A year's Sentinel-2 composite: against odc-stac and xarray, against mere decoding, and over a network.

    python -m benchmarks.composite [prepare] [73] [146] [bytes] [latency] [--no-peer]

The scenes are simulated, in the Planetary Computer's layout. Their blocks do not line up with our tiles.
"""

import datetime as dt
import json
import shutil
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import dask
import numpy as np
import odc.stac
import pystac
import rasterio
import shapely
import xarray as xr
from scipy import ndimage

import embercube as ec
from benchmarks.harness import report, scratch, timed
from benchmarks.watch import peak_gigabytes
from embercube.cluster.embedded import embedded_client
from embercube.cube.grid import TILE, Window, reproject
from embercube.cube.sources.cog import open_image
from embercube.cube.sources.image import Buffer
from embercube.demo.sentinel2_files import scene_item, write_items, write_scene
from embercube.zarr_store.location import Location
from tests.servers.files import FileServerProcess

FOLDER = scratch("composite")
CORES = 2
DISTINCT = {2048: 8, 6144: 3}
"""Scenes written for each size. The others are links to them, under names of their own."""
INDICES = {"ndvi": "B04", "ndmi": "B11", "nbr": "B12"}
MARGIN_M = 1000


def area(side):
    return Window(32634, -410 * TILE, 47 * TILE, -410 * TILE + side, 47 * TILE + side)


def extent(side):
    _, top, left, bottom, right = area(side)
    return Window(32634, top - 300, left - 218, bottom + 212, right + 294)


def paint(window, seed):
    """Textured land that compresses about as real scenes do, under 0 to 60 % of cloud."""
    random, half = np.random.default_rng(seed), window.shape[0] // 2

    def field(scale):
        coarse = random.standard_normal((half // scale + 2,) * 2, np.float32)
        return ndimage.zoom(coarse, scale, order=1)[:half, :half]

    land, cloud = field(16), field(400) + 0.2 * field(20)
    clouded = cloud > np.quantile(cloud[::8, ::8], 1 - [0.3, 0.6, 0, 0.1, 0.5, 0.2, 0, 0.4][seed])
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


def prepare(side, count):
    """Write the scenes if they are not there, and return their catalogue."""
    folder, window = FOLDER / str(side), extent(side)
    catalog = folder / f"{count}.json"
    if catalog.exists():
        return catalog
    originals = folder / "originals.json"
    if not originals.exists():
        days = range(DISTINCT[side])
        write_items(
            originals, [write_scene(folder, window, dt.date(2023, 1, 1 + n), paint(window, n)) for n in days]
        )
    sources, items = json.loads(originals.read_text())["features"], []
    for number in range(count):
        hrefs = {}
        for band, asset in sources[number % len(sources)]["assets"].items():
            hrefs[band] = f"{number}-{band}.tif"
            if not (folder / hrefs[band]).exists():
                (folder / hrefs[band]).hardlink_to(folder / asset["href"])
        items.append(scene_item(window, dt.date(2023, 1, 1) + dt.timedelta(number * 365 // count), hrefs))
    return write_items(catalog, items)


def ours(catalog, side):
    """Time the whole build of one fire whose study area is the square."""
    scar = reproject(shapely.box(*area(side).bounds).buffer(-MARGIN_M - 1), 32634, 4326)
    perimeter = FOLDER / "fire.geojson"
    perimeter.write_text(shapely.to_geojson(scar))
    study = {
        "fires": [{"path": str(perimeter), "name": "square", "date": dt.date(2024, 7, 1)}],
        "labels": {"margin_m": MARGIN_M, "water": False},
        "descriptors": {"s2": {"source": "sentinel2", "catalog": str(catalog)}},
    }
    shutil.rmtree(FOLDER / "ours", ignore_errors=True)
    return timed(lambda: ec.build(study, out=FOLDER / "ours", progress=False))[0]


def summaries(values):
    """Summarise the last axis with one sort, which is far quicker than `nanquantile`."""
    ordered, last = np.sort(values), np.isfinite(values).sum(axis=-1, keepdims=True) - 1
    position = last.clip(0) * np.float32([0.1, 0.5, 0.9])
    low, high = (np.take_along_axis(ordered, ends(position).astype(int), -1) for ends in (np.floor, np.ceil))
    moments = np.stack([np.nanmean(values, axis=-1), np.nanstd(values, axis=-1)], axis=-1)
    return np.concatenate([low + (high - low) * (position % 1), moments], axis=-1, dtype=np.float32)


def theirs(catalog, side):
    items = pystac.ItemCollection.from_file(str(catalog))
    for asset in (asset for item in items for asset in item.assets.values()):
        asset.href = str(catalog.parent / asset.href)
    scenes = odc.stac.load(
        items,
        geobox=area(side).geobox,
        groupby="solar_day",
        dtype="uint16",
        nodata=0,
        resampling={"*": "nearest", "B11": "bilinear", "B12": "bilinear"},
        chunks={"x": side, "y": side},  # quicker than smaller chunks
    ).chunk(time=-1, y=128)
    bands = scenes[["B08", *INDICES.values()]]
    clear = (scenes.SCL >= 4) & (scenes.SCL <= 7) & (bands > 0).to_dataarray().all("variable")
    bands = (bands.astype("float32") - 1000).clip(min=1)
    nir = bands.B08.where(clear)
    summarise = partial(
        xr.apply_ufunc,
        summaries,
        input_core_dims=[["time"]],
        output_core_dims=[["band"]],
        output_dtypes=["float32"],
        dask="parallelized",
        dask_gufunc_kwargs={"output_sizes": {"band": 5}},
    )
    result = xr.concat(
        [summarise((nir - bands[band]) / (nir + bands[band])) for band in INDICES.values()], "band"
    )
    with dask.config.set(scheduler="threads", num_workers=CORES):
        result.transpose("band", ...).to_dataset(name="s2").to_zarr(
            FOLDER / "theirs", mode="w", consolidated=False
        )


def blocks_needed(catalog, side):
    """Return the blocks under the square, as (image, block): those needed, and the clouded ones."""
    needed, clouded, (rows, columns) = [], [], area(side).within(extent(side))
    items, clear = json.loads(catalog.read_text())["features"], {}
    for number, item in enumerate(items):
        images = {
            band: open_image(Location.of(catalog.parent / at["href"])) for band, at in item["assets"].items()
        }
        if number < DISTINCT[side]:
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
                seen = band == "SCL" or clear[number % DISTINCT[side]][*reach].any()
                (needed if seen else clouded).append((image, block))
    return needed, clouded


def decode(blocks):
    def some(share):
        fetched, decoded = Buffer(), Buffer()
        for image, block in blocks[share::CORES]:
            image.decode(block, image.fetch(*image.span(block), fetched), decoded)

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(some, range(CORES)))


@contextmanager
def workers():
    """Start the default cluster and let it load its code, as the peer's is loaded."""
    with embedded_client(CORES, 4 << 30) as client, client.as_current():
        ours(prepare(2048, 6), 2048)
        yield client


def speed(count, peer):
    catalog, title = prepare(2048, count), f"Composite of {count} scenes"
    with workers() as client:
        seconds = min(ours(catalog, 2048) for _ in range(2))
        memory = max(client.run(peak_gigabytes).values())
    floor, _ = timed(partial(decode, blocks_needed(catalog, 2048)[0]), repeats=2)
    detail = f"2048² px: {seconds:.1f} s against {floor:.1f} s"
    report(f"{title}, over decoding its blocks", seconds / floor, "×", detail=detail, at_most=2)
    report(f"{title}, peak memory of a worker", memory, "GB", detail="2048² px", at_most=1.5)
    if peer:
        usual, _ = timed(partial(theirs, catalog, 2048))
        built = ec.open_cube(FOLDER / "ours/cubes/square.zarr").s2
        # odc-stac rounds the blended 20 m bands to integers.
        np.testing.assert_allclose(built, xr.open_zarr(FOLDER / "theirs", consolidated=False).s2, atol=5e-4)
        detail = f"2048² px: {seconds:.1f} s against {usual:.1f} s"
        report(f"{title}, against odc-stac and xarray", usual / seconds, "×", detail=detail, at_least=6)


def traffic(count=73):
    catalog = prepare(6144, count)
    needed, clouded = blocks_needed(catalog, 6144)
    with workers() as client, FileServerProcess(catalog.parent) as server:
        seconds = ours(f"{server.url}/{catalog.name}", 6144)
        memory = max(client.run(peak_gigabytes).values())
        fetched, ranges = server.bytes.total(), {}
        for path, start, end in server.ranges:
            ranges.setdefault(path, []).append((start, end))
    least = sum(end - start for start, end in (image.span(block) for image, block in needed))
    wasted = sum(
        any(start <= image.span(block)[0] and image.span(block)[1] <= end for start, end in ranges[path])
        for image, block in clouded
        if (path := "/" + image.location.address.rpartition("/")[2]) in ranges
    )
    size = f"{count} scenes, 6144² px"
    detail = f"{size}: {fetched / 1e9:.2f} GB for {least / 1e9:.2f} GB of blocks, in {seconds:.0f} s"
    report("Sentinel-2 bytes fetched over bytes needed", fetched / least, "×", detail=detail, at_most=1.3)
    report("Sentinel-2 wholly clouded blocks fetched", wasted, "", detail=f"of {len(clouded):,}", at_most=0)
    report("Composite of a large area, peak memory of a worker", memory, "GB", detail=size, at_most=1.5)


def latency(count=73):
    catalog, seconds = prepare(2048, count), {}
    with workers(), FileServerProcess(catalog.parent) as server:
        for delay in (0, 0.05):
            server.reset(delay)
            seconds[delay] = min(ours(f"{server.url}/{catalog.name}", 2048) for _ in range(2))
    detail = f"{count} scenes, 2048² px: {seconds[0.05]:.1f} s against {seconds[0]:.1f} s"
    report("Sentinel-2 with 50 ms per request", seconds[0.05] / seconds[0], "×", detail=detail, at_most=1.5)


def main(arguments=()):
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    peer = "--no-peer" not in arguments
    cases = {
        "prepare": lambda: [prepare(side, 73) for side in DISTINCT],
        "73": partial(speed, 73, peer),
        "146": partial(speed, 146, peer),
        "bytes": traffic,
        "latency": latency,
    }
    for name in [name for name in arguments if name != "--no-peer"] or cases:
        cases[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
