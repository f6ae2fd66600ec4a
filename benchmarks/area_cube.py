"""Catalonia as a 100 m cube against rioxarray, and a simulated embedding, coarser and in patches.

The first needs the real files that EMBERCUBE_TEST_DATA names. `--prepare` only writes the simulated inputs.
"""

import os
import shutil
import sys
import warnings
from functools import partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import rioxarray
import xarray as xr
from affine import Affine
from distributed import Client
from rasterio.enums import Resampling
from zarr.codecs import BloscCodec

import embercube as ec
from benchmarks.embeddings import noise
from benchmarks.harness import report, scratch, timed
from benchmarks.watch import peak_gigabytes
from embercube.cluster.runner import InlineRunner
from embercube.cube.grid import Window
from embercube.demo.tessera_files import write_tessera

CATALONIA = {
    "cover": ("cover2010_100m.tif", Resampling.nearest),
    "slope": ("slope_100m.tif", Resampling.nearest),
    "place": ("static_1km.tif", Resampling.bilinear),
}
"""Each file, and the cheapest resampling that gives the cube's values."""
LAND = Window(32634, -414_720, 49_170, -411_720, 52_170)
YEAR, PATCHES, PATCH = 2023, 200, 64
FOLDER = scratch("area-embedding")
STUDY = {
    "simulated": True,
    "descriptors": {"embedding": {"source": "tessera", "root": str(FOLDER / "tessera")}},
}
CORES = os.cpu_count() or 1


def with_rioxarray(folder: Path, target: Path) -> None:
    west, south, east, north = gpd.read_file(folder / "outline.geojson").to_crs(25831).total_bounds / 100
    x, y = np.arange(np.floor(west), np.ceil(east)), np.arange(np.ceil(north), np.floor(south), -1)
    grid = xr.DataArray(np.zeros((len(y), len(x)), "u1"), {"y": (y - 0.5) * 100, "x": (x + 0.5) * 100})
    grid = grid.rio.write_crs(25831).rio.write_transform(Affine(100, 0, x[0] * 100, 0, -100, y[0] * 100))
    layers = {}
    for name, (file, resampling) in CATALONIA.items():
        with rioxarray.open_rasterio(folder / file, masked=name != "cover") as source:
            matched = source.rio.reproject_match(grid, resampling=resampling, num_threads=CORES)
        layers[name] = matched.rename(band=f"{name}_band").drop_encoding()
    codec = BloscCodec(cname="lz4", clevel=1, shuffle="shuffle")
    encoding = {name: {"chunks": (1, 1024, 1024), "compressors": codec} for name in layers}
    xr.Dataset(layers).to_zarr(target, mode="w", encoding=encoding, consolidated=False)


def catalonia(folder: Path) -> None:
    descriptors = {
        name: {"source": "raster", "path": str(folder / file), "categorical": name == "cover"}
        for name, (file, _) in CATALONIA.items()
    }
    work = scratch("catalonia")
    outs = (work / f"out{number}" for number in range(100))

    def ours() -> str:
        study, outline = {"descriptors": descriptors}, folder / "outline.geojson"
        return ec.build_area(study, outline, None, next(outs), resolution_m=100, crs=25831, progress=False)

    seconds = peer = float("inf")
    with Client(n_workers=CORES, threads_per_worker=1, dashboard_address=None):
        for _ in range(6):  # in turns, so that a slow spell of the machine meets both
            own, path = timed(ours)
            seconds = min(seconds, own)
            peer = min(peer, timed(partial(with_rioxarray, folder, work / "peer.zarr"))[0])
    cube, theirs = ec.open_cube(path).load(), xr.open_zarr(work / "peer.zarr", consolidated=False)
    for name in CATALONIA:
        both = (cube["inside"] == 1) & cube[name].notnull()
        gap = (
            abs(cube[name].to_numpy() - theirs[name].to_numpy())
            / cube[name].std(["y", "x"]).to_numpy()[:, None, None]
        )
        assert np.mean(gap[both.transpose(*cube[name].dims)] < 1e-3) > 0.999, name
    detail = f"{seconds:.2f} s against {peer:.2f} s"
    report("Catalonia at 100 m, against rioxarray", peer / seconds, "×", detail=detail)
    shutil.rmtree(work)


def embedding() -> str:
    """Write the simulated service, and return its cube at 10 m."""

    def paint(window: Window, year: int) -> dict[str, np.ndarray]:
        scales = np.random.default_rng(0).uniform(0.02, 0.06, window.shape).astype(np.float32)
        return {"embeddings": noise(window, 128, 35), "scales": scales}

    if not (FOLDER / "out").exists():
        write_tessera(FOLDER / "tessera", [(LAND, YEAR)], paint)
    return ec.build_area(
        STUDY, LAND.bounds, YEAR, FOLDER / "out", name="fine", crs=LAND.epsg, runner=InlineRunner()
    )


def with_xarray(factor: int) -> np.ndarray:
    group = FOLDER / "tessera/zarr/v1.1-dclimate/utm34"
    store = xr.open_zarr(group, chunks=None, consolidated=False, mask_and_scale=False)
    part = store.sel(time=YEAR, x=slice(*LAND.x[[0, -1]]), y=slice(*LAND.y[[0, -1]])).chunk(y=300, x=300)
    return (part["embeddings"] * part["scales"]).coarsen(y=factor, x=factor).reduce(np.mean).to_numpy()


def coarser() -> None:
    for pixel in (30, 100):
        shutil.rmtree(out := FOLDER / "coarser", ignore_errors=True)
        build = partial(
            ec.build_area, STUDY, years=YEAR, out=out, crs=LAND.epsg, resolution_m=pixel, progress=False
        )
        with Client(n_workers=CORES, threads_per_worker=1, dashboard_address=None) as client:
            build(LAND.tiles(256)[0].bounds, name="warm-up")
            seconds, path = timed(partial(build, LAND.bounds))
            peak = max(client.run(peak_gigabytes).values())
        peer, means = timed(partial(with_xarray, pixel // 10))
        cube = ec.open_cube(path).isel(year=0)
        assert (abs(cube["embedding"] - means) <= cube["embedding_scale"] * 0.501).all()
        detail = f"{seconds:.1f} s against {peer:.1f} s; worker {peak:.2f} GB"
        report(f"900 km² of TESSERA at {pixel} m, against xarray", peer / seconds, "×", detail=detail)


def patches(path: str) -> None:
    corners = np.random.default_rng(0).integers(0, LAND.shape[0] - PATCH, (PATCHES, 2)).tolist()

    def each(array: xr.DataArray, count: int = PATCHES) -> np.ndarray:
        for row, column in corners[-count:]:
            patch = array[0, :, row : row + PATCH, column : column + PATCH].to_numpy()
        return patch

    cube = ec.open_cube(path, chunks=None)
    study_area = {"y": slice(-cube.sizes["y"], None), "x": slice(-cube.sizes["x"], None)}
    plain = xr.open_zarr(path, chunks=None).isel(study_area)
    peer, codes = timed(lambda: each(plain["embedding"]), 3)
    scale = plain["embedding_scale"][0, *(slice(start, start + PATCH) for start in corners[-1])].to_numpy()
    seconds, values = timed(lambda: each(cube["embedding"]), 3)
    assert np.array_equal(values, codes * scale)
    detail = f"{seconds / PATCHES * 1000:.1f} ms against {peer / PATCHES * 1000:.1f} ms; `chunks=None`"
    report("Decoded 64² patches, against xarray's raw codes", peer / seconds, "×", detail=detail)

    chunked, raw = ec.open_cube(path)["embedding"], xr.open_zarr(path)["embedding"].isel(study_area)
    (seconds, _), (peer, _) = timed(lambda: each(chunked, 20), 2), timed(lambda: each(raw, 20), 2)
    detail = f"{seconds / 20 * 1000:.1f} ms against {peer / 20 * 1000:.1f} ms"
    report("The same with default chunks", peer / seconds, "×", detail=detail)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    fine = embedding()
    if "--prepare" not in sys.argv:
        if data := os.environ.get("EMBERCUBE_TEST_DATA"):
            catalonia(Path(data, "catalonia"))
        coarser()
        patches(fine)
