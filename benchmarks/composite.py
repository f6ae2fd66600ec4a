"""A year's Sentinel-2 composite: against odc-stac and xarray, against mere decoding, and over a network.

python -m benchmarks.composite [prepare] [73] [146] [untuned] [percentiles] [bytes] [latency] [--no-peer]
"""

import datetime as dt
import shutil
import sys
import warnings
from contextlib import contextmanager
from functools import partial

import dask
import numpy as np
import odc.stac
import pystac
import rasterio
import shapely
import xarray as xr
from odc.geo.geobox import GeoBox

import embercube as ec
from benchmarks.harness import report, timed
from benchmarks.watch import peak_gigabytes
from embercube.cluster.embedded import embedded_client
from embercube.cube.grid import reproject
from embercube.cube.sources.sentinel2.kernel import QUANTILES, summarise
from embercube.cube.sources.sentinel2.placement import AT_10M, pack
from tests.support.servers.files import FileServerProcess
from tests.support.simulated_scenes import CORES, FOLDER, Site, blocks_needed, decode, prepare

INDICES = {"ndvi": "B04", "ndmi": "B11", "nbr": "B12"}
MARGIN_M = 1000
USUAL, LARGE = Site(2048, 2048, range(8)), Site(6144, 6144, range(3))
UNTUNED = Site(1338, 566, range(21, 26), 1024, 610), Site(4230, 1790, range(31, 36), 1024, 610)


def ours(catalog, site):
    """Time the whole build of one fire whose study area is the site."""
    scar = reproject(shapely.box(*site.area.bounds).buffer(-MARGIN_M - 1), 32634, 4326)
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


def theirs(catalog, site):
    items = pystac.ItemCollection.from_file(str(catalog))
    for asset in (asset for item in items for asset in item.assets.values()):
        asset.href = str(catalog.parent / asset.href)
    scenes = odc.stac.load(
        items,
        geobox=GeoBox(site.area.shape, site.area.transform, site.area.epsg),
        groupby="solar_day",
        dtype="uint16",
        nodata=0,
        resampling={"*": "nearest", "B11": "bilinear", "B12": "bilinear"},
        chunks={"x": site.width, "y": site.height},  # quicker than smaller chunks
    ).chunk(time=-1, y=128)
    bands = scenes[["B08", *INDICES.values()]]
    clear = (scenes.SCL >= 4) & (scenes.SCL <= 7) & (bands > 0).to_dataarray().all("variable")
    bands = (bands.astype("float32") - 1000).clip(min=1)
    nir = bands.B08.where(clear)
    over_time = partial(
        xr.apply_ufunc,
        summaries,
        input_core_dims=[["time"]],
        output_core_dims=[["band"]],
        output_dtypes=["float32"],
        dask="parallelized",
        dask_gufunc_kwargs={"output_sizes": {"band": 5}},
    )
    result = xr.concat(
        [over_time((nir - bands[band]) / (nir + bands[band])) for band in INDICES.values()], "band"
    )
    with dask.config.set(scheduler="threads", num_workers=CORES):
        result.transpose("band", ...).to_dataset(name="s2").to_zarr(
            FOLDER / "theirs", mode="w", consolidated=False
        )


@contextmanager
def workers():
    """Start the default cluster and let it load its code, as the peer's is loaded."""
    with embedded_client(CORES, 4 << 30) as client, client.as_current():
        ours(prepare(USUAL, 6), USUAL)
        yield client


def compare(site, count, peer):
    """Return our seconds and peak memory, the seconds of mere decoding, and those of the peer."""
    catalog, usual = prepare(site, count), None
    with workers() as client:
        seconds = min(ours(catalog, site) for _ in range(3))
        memory = max(client.run(peak_gigabytes).values())
    floor, _ = timed(partial(decode, blocks_needed(catalog, site)[0]), repeats=3)
    if peer:
        usual, _ = timed(partial(theirs, catalog, site))
        built = ec.open_cube(FOLDER / "ours/cubes/square.zarr").s2[:, -site.height :, -site.width :]
        # odc-stac rounds the blended 20 m bands to integers.
        np.testing.assert_allclose(built, xr.open_zarr(FOLDER / "theirs", consolidated=False).s2, atol=5e-4)
    return seconds, memory, floor, usual


def speed(count, peer):
    (seconds, memory, floor, usual), title = compare(USUAL, count, peer), f"Composite of {count} scenes"
    if peer:
        detail = f"{USUAL.size}: {seconds:.1f} s against {usual:.1f} s"
        report(f"{title}, against odc-stac and xarray", usual / seconds, "×", detail=detail, at_least=6)
    detail = f"{seconds:.1f} s against {floor:.1f} s"
    report(f"{title}, over decoding its blocks", seconds / floor, "×", detail=detail, at_most=2)
    report(f"{title}, peak memory of a worker", memory, "GB", at_most=1.5)


def untuned(count=53):
    """Another seed, shape, scene count and block size, on an area and on ten times that."""
    for site in UNTUNED:
        seconds, memory, floor, usual = compare(site, count, peer=True)
        what = f"Untuned composite of {count} scenes, {site.size}, against odc-stac and xarray"
        detail = f"{seconds:.1f} s against {usual:.1f} s; decoding alone {floor:.1f} s; {memory:.2f} GB"
        report(what, usual / seconds, "×", detail=detail)


def percentiles(scenes=73, side=512):
    """Time the kernel, from clouded bands to one index's summaries, against NumPy's median of that index."""
    random = np.random.default_rng(0)
    stack = random.integers(1, 10_000, (scenes + 1, 2, side, side), np.uint16)
    clear = random.random((scenes, side, side)) > 0.3
    layout = [[(AT_10M, (2 * n + band) * side**2, side, 0, 0) for band in (0, 1)] for n in range(scenes)]
    masks = np.stack([pack(mask).view(np.uint64) for mask in clear])
    out, counts = np.empty((5, side, side), np.float32), np.empty((side, side), np.uint16)
    inputs = stack.ravel(), np.array(layout), masks, np.zeros(scenes, np.float32), np.array([[0, 1]])
    seconds, _ = timed(lambda: summarise(*inputs, 0, out, counts, 1, 0), repeats=3)
    first, second = stack[:-1].astype(np.float32).swapaxes(0, 1)
    index = np.where(clear, (first - second) / (first + second), np.nan)
    median, _ = timed(partial(np.nanmedian, index, axis=0), repeats=3)
    np.testing.assert_allclose(out[:3, :8], np.nanquantile(index[:, :8], QUANTILES, axis=0), atol=1e-6)
    what = "Three percentiles, mean and spread, over `nanmedian`"
    detail = f"{seconds:.2f} s against {median:.2f} s"
    report(what, seconds / median, "×", detail=detail, at_most=2)


def traffic(count=73):
    catalog = prepare(LARGE, count)
    needed, clouded = blocks_needed(catalog, LARGE)
    with workers() as client, FileServerProcess(catalog.parent) as server:
        seconds = ours(f"{server.url}/{catalog.name}", LARGE)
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
    size = f"{count} scenes, {LARGE.size}"
    detail = f"{size}: {fetched / 1e9:.2f} GB for {least / 1e9:.2f} GB of blocks, in {seconds:.0f} s"
    report("Sentinel-2 bytes fetched over bytes needed", fetched / least, "×", detail=detail, at_most=1.3)
    report("Sentinel-2 wholly clouded blocks fetched", wasted, "", detail=f"of {len(clouded):,}", at_most=0)
    report("Composite of a large area, peak memory of a worker", memory, "GB", detail=size, at_most=1.5)


def latency(count=73):
    catalog, seconds = prepare(USUAL, count), {}
    with workers(), FileServerProcess(catalog.parent) as server:
        for delay in (0, 0.05):
            server.reset(delay)
            seconds[delay] = min(ours(f"{server.url}/{catalog.name}", USUAL) for _ in range(2))
    detail = f"{count} scenes, {USUAL.size}: {seconds[0.05]:.1f} s against {seconds[0]:.1f} s"
    report("Sentinel-2 with 50 ms per request", seconds[0.05] / seconds[0], "×", detail=detail, at_most=1.5)


def main(arguments=()):
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    peer = "--no-peer" not in arguments
    cases = {
        "prepare": lambda: [prepare(site, 73) for site in (USUAL, LARGE)],
        "73": partial(speed, 73, peer),
        "146": partial(speed, 146, peer),
        "untuned": untuned,
        "percentiles": percentiles,
        "bytes": traffic,
        "latency": latency,
    }
    for name in [name for name in arguments if name != "--no-peer"] or cases:
        cases[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
