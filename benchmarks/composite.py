"""A year's Sentinel-2 composite from a cold command line, against a plain script and against mere decoding.

    python -m benchmarks.composite [prepare] [73] [percentiles] [146] [untuned] [odc-stac] [bytes] [latency]

By default only `73` and `percentiles` run. The others take a minute or more each.
"""

import os
import shutil
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import dask
import numpy as np
import odc.stac
import pystac
import rasterio
import shapely
import tomli_w
import xarray as xr
from odc.geo.geobox import GeoBox

import embercube as ec
from benchmarks import watch
from benchmarks.harness import report, timed
from embercube.cube.grid import reproject
from embercube.cube.sources.sentinel2.kernel import QUANTILES, summarise
from embercube.cube.sources.sentinel2.placement import AT_10M, pack
from tests.support.servers.files import FileServerProcess
from tests.support.simulated_scenes import CORES, FOLDER, Site, blocks_needed, decode, prepare

INDICES = {"ndvi": "B04", "ndmi": "B11", "nbr": "B12"}
MARGIN_M = 1000
SCRIPT = Path(__file__).parent / "peers/composite_script.py"
KEEP_PAGES = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(512 << 20)}
"""Spares the script the page faults of its temporary arrays, a tenth of its time."""
USUAL, LARGE = Site(2048, 2048, range(8)), Site(6144, 6144, range(3))
UNTUNED = Site(1338, 566, range(21, 26), 1024, 610), Site(4230, 1790, range(31, 36), 1024, 610)
"""Another seed, shape and block size, on an area and on ten times that."""


def ours(catalog, site):
    """Watch the whole build of one fire whose study area is the site."""
    scar = reproject(shapely.box(*site.area.bounds).buffer(-MARGIN_M - 1), 32634, 4326)
    (FOLDER / "fire.geojson").write_text(shapely.to_geojson(scar))
    study = {
        "simulated": True,
        "fires": [{"path": "fire.geojson", "name": "square", "date": "2024-07-01"}],
        "labels": {"margin_m": MARGIN_M, "water": False},
        "descriptors": {"s2": {"source": "sentinel2", "catalog": str(catalog)}},
    }
    (FOLDER / "study.toml").write_text(tomli_w.dumps(study))
    shutil.rmtree(FOLDER / "ours", ignore_errors=True)
    return watch.embercube("build", "study.toml", "--out", "ours", cwd=FOLDER)


def best_of(repeats, catalog, site):
    """Return the seconds of the quickest build, and the gigabytes of its largest process."""
    ours(prepare(site, 6), site)  # compiles the kernels, if they are not
    best = min(ours(catalog, site) for _ in range(repeats))
    return best.seconds, max(best.client_gb, best.worker_gb)


def built(site):
    return ec.open_cube(FOLDER / "ours/cubes/square.zarr").isel(
        y=slice(-site.height, None), x=slice(-site.width, None)
    )


def script(catalog, site, repeats):
    """Return the plain script's seconds, having checked our last build against its answer."""
    command = [sys.executable, SCRIPT, catalog, *map(str, site.area.bounds), FOLDER / "script.tif"]
    seconds, _ = timed(partial(subprocess.run, command, check=True, env=os.environ | KEEP_PAGES), repeats)
    with rasterio.open(FOLDER / "script.tif") as file:
        theirs, cube = file.read(), built(site)
    (FOLDER / "script.tif").unlink()
    np.testing.assert_array_equal(cube["s2_clear_count"], theirs[-1])
    for band, (own, other) in enumerate(zip(cube["s2"].to_numpy(), theirs[:-1], strict=True)):
        # The script sums its squares in float32, which blurs a small spread.
        np.testing.assert_allclose(own, other, atol=2e-3 if band % 5 == 4 else 1e-5)
    return seconds


def summaries(values):
    """Summarise the last axis with one sort, which is far quicker than `nanquantile`."""
    ordered, last = np.sort(values), np.isfinite(values).sum(axis=-1, keepdims=True) - 1
    position = last.clip(0) * np.float32([0.1, 0.5, 0.9])
    low, high = (np.take_along_axis(ordered, ends(position).astype(int), -1) for ends in (np.floor, np.ceil))
    moments = np.stack([np.nanmean(values, axis=-1), np.nanstd(values, axis=-1)], axis=-1)
    return np.concatenate([low + (high - low) * (position % 1), moments], axis=-1, dtype=np.float32)


def with_odc_stac(catalog, site):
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


def against_script(site, count, title="Composite"):
    catalog, title = prepare(site, count), f"{title} of {count} scenes"
    (seconds, memory), theirs = best_of(3, catalog, site), script(catalog, site, 2)
    floor, _ = timed(partial(decode, blocks_needed(catalog, site)[0]), 2)
    what = f"{title}, `embercube build` against a rasterio and NumPy script, both cold"
    report(what, theirs / seconds, "×", detail=f"{site.size}: {seconds:.1f} s against {theirs:.1f} s")
    detail = f"{seconds:.1f} s against {floor:.1f} s; the script takes {theirs / floor:.1f}× that"
    report(f"{title}, over decoding its blocks", seconds / floor, "×", detail=detail)
    report(f"{title}, peak memory of a process", memory, "GB")


def against_odc_stac(count=73):
    catalog = prepare(USUAL, count)
    (seconds, _), (theirs, _) = best_of(2, catalog, USUAL), timed(partial(with_odc_stac, catalog, USUAL))
    # odc-stac rounds the blended 20 m bands to integers.
    np.testing.assert_allclose(
        built(USUAL).s2, xr.open_zarr(FOLDER / "theirs", consolidated=False).s2, atol=5e-4
    )
    what = f"Composite of {count} scenes, `embercube build` against odc-stac and xarray, already loaded"
    report(what, theirs / seconds, "×", detail=f"{USUAL.size}: {seconds:.1f} s against {theirs:.1f} s")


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
    report(what, seconds / median, "×", detail=detail)


def traffic(count=73):
    catalog = prepare(LARGE, count)
    needed, clouded = blocks_needed(catalog, LARGE)
    with FileServerProcess(catalog.parent) as server:
        build = ours(f"{server.url}/{catalog.name}", LARGE)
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
    detail = f"{size}: {fetched / 1e9:.2f} GB for {least / 1e9:.2f} GB of blocks, in {build.seconds:.0f} s"
    report("Sentinel-2 bytes fetched over bytes needed", fetched / least, "×", detail=detail)
    report("Sentinel-2 wholly clouded blocks fetched", wasted, "", detail=f"of {len(clouded):,}")
    memory = max(build.client_gb, build.worker_gb)
    report("Composite of a large area, peak memory of a process", memory, "GB", detail=size)


def latency(count=73):
    catalog, seconds = prepare(USUAL, count), {}
    with FileServerProcess(catalog.parent) as server:
        for delay in (0, 0.05):
            server.reset(delay)
            seconds[delay] = min(ours(f"{server.url}/{catalog.name}", USUAL).seconds for _ in range(2))
    detail = f"{count} scenes, {USUAL.size}: {seconds[0.05]:.1f} s against {seconds[0]:.1f} s"
    report("Sentinel-2 with 50 ms per request", seconds[0.05] / seconds[0], "×", detail=detail)


def main(arguments=()):
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    cases = {
        "prepare": partial(prepare, USUAL, 73),
        "73": partial(against_script, USUAL, 73),
        "percentiles": percentiles,
        "146": partial(against_script, USUAL, 146),
        "untuned": lambda: [against_script(site, 53, "Untuned composite") for site in UNTUNED],
        "odc-stac": against_odc_stac,
        "bytes": traffic,
        "latency": latency,
    }
    for name in arguments or ["73", "percentiles"]:
        cases[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
