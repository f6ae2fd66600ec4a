"""The user's own simulated layers: roads, overviews, a NetCDF series, STAC items and a raster of 500 bands.

Name some of `PARTS` to run only those. `--prepare` only writes the inputs.
"""

import json
import os
import shutil
import sys
import warnings

import geopandas as gpd
import numpy as np
import odc.stac
import pandas as pd
import pystac
import rasterio
import rasterio.features
import rasterio.shutil
import rioxarray  # noqa: F401
import shapely
import xarray as xr
from distributed import Client
from odc.geo.geobox import GeoBox
from scipy import ndimage
from zarr.codecs import BloscCodec

import embercube as ec
from benchmarks.harness import report, scratch, timed
from benchmarks.watch import peak_gigabytes
from embercube.cube.grid import Window
from tests.support.coded_layers import EAST, NORTH, square, stac_item, write_tiff
from tests.support.servers.files import FileServer

FOLDER, CORES, YEAR = scratch("layers"), os.cpu_count() or 1, 2022
ROADS, FINE, DAILY, RADAR = square(100_000, 30), square(40_960), square(300_000, 1000), square(15_360)
WIDE = Window(32634, -427_008, 61_440, -425_984, 62_464)
"""One whole tile."""


def field(rng, shape):
    """Return smooth values with noise, which compress as real ones do."""
    smooth = ndimage.zoom(rng.normal(size=(32, 32)).astype("float32"), np.divide(shape, 32), order=1)
    return smooth + rng.standard_normal(shape, "float32") / 10


def prepare():
    if (FOLDER / "done").exists():
        return
    rng = np.random.default_rng(0)
    # Half of the roads cluster in 50 towns, so that some land is far from any.
    towns = rng.uniform(0, 100_000, (50, 2))[rng.integers(0, 50, 50_000)] + rng.normal(0, 2000, (50_000, 2))
    starts = np.concatenate([towns, rng.uniform(0, 100_000, (50_000, 2))]).clip(0, 99_000) + np.array(
        [EAST, NORTH]
    )
    roads = shapely.linestrings(np.stack([starts, starts + rng.normal(0, 100, starts.shape)], axis=1))
    gpd.GeoSeries(roads, crs=32634).to_file(FOLDER / "roads.gpkg")
    plain = write_tiff(FOLDER / "plain.tif", field(rng, FINE.shape)[None], FINE.transform)
    rasterio.shutil.copy(
        plain, FOLDER / "fine.tif", driver="COG", compress="deflate", overview_resampling="average"
    )
    days = pd.date_range(f"{YEAR - 1}", f"{YEAR}-12-31")
    values = field(rng, DAILY.shape) + rng.standard_normal((len(days), *DAILY.shape), "float32")
    series = xr.Dataset({"heat": (("time", "y", "x"), values)}, {"time": days, "y": DAILY.y, "x": DAILY.x})
    packing = {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -32768, "zlib": True, "complevel": 1}
    encoding = {"heat": packing | {"chunksizes": (1, *DAILY.shape)}}
    series.rio.write_crs(32634).to_netcdf(FOLDER / "daily.nc", engine="h5netcdf", encoding=encoding)
    items = [
        stac_item(
            FOLDER,
            f"i{n}",
            "radar",
            RADAR,
            {"vv": field(rng, RADAR.shape)[None]},
            f"{day.date()}T16:00:00Z",
            f"{FOLDER}/",
        )
        for n, day in enumerate(pd.date_range(f"{YEAR}", periods=30, freq="12D"))
    ]
    (FOLDER / "items.json").write_text(json.dumps({"type": "FeatureCollection", "features": items}))
    coarse = Window.around(32634, WIDE.bounds, 60, 30)
    write_tiff(FOLDER / "wide.tif", rng.random((500, *coarse.shape), "float32"), coarse.transform)
    (FOLDER / "done").touch()


def build(window, **descriptor):
    """Build a window's cube on the running cluster, and return its path."""
    shutil.rmtree(out := FOLDER / "out", ignore_errors=True)
    study = {"simulated": True, "descriptors": {"layer": descriptor}}
    area = gpd.GeoSeries([shapely.box(*window.bounds)], crs=window.epsg)
    return ec.build_area(
        study, area, [YEAR], out, name="a", resolution_m=window.pixel, crs=window.epsg, progress=False
    )


def values_of(path, window):
    return ec.open_cube(path)["layer"].sel(x=window.x, y=window.y).to_numpy().squeeze()


def store(values):
    """Write a peer's result, as a cube is written."""
    encoding = {
        "layer": {
            "chunks": (1024, 1024),
            "compressors": BloscCodec(cname="lz4", clevel=1, shuffle="shuffle"),
        }
    }
    layer = xr.Dataset({"layer": (("y", "x"), np.asarray(values, "float32"))})
    layer.to_zarr(FOLDER / "peer.zarr", mode="w", encoding=encoding, consolidated=False)
    return values


def against(what, ours, peer, window, detail):
    """Time both sides, and return their values."""
    seconds, path = timed(ours, 3)
    theirs, expected = timed(lambda: store(peer()), 3)
    report(what, theirs / seconds, "×", detail=f"{seconds:.2f} s against {theirs:.2f} s; {detail}")
    return values_of(path, window), expected


def worker_gigabytes(client):
    return max(client.run(peak_gigabytes).values())


def roads(client):
    def peer():
        lines = gpd.read_file(FOLDER / "roads.gpkg").geometry
        burned = rasterio.features.rasterize(
            [shapely.multilinestrings(lines.values)], ROADS.shape, transform=ROADS.transform, dtype="uint8"
        )
        return ndimage.distance_transform_edt(burned == 0, sampling=ROADS.pixel)

    ours, theirs = against(
        "Distance to 100,000 road segments, against SciPy",
        lambda: build(ROADS, source="vector", path=str(FOLDER / "roads.gpkg")),
        peer,
        ROADS,
        "10,000 km² at 30 m",
    )
    rows, columns = np.random.default_rng(0).integers(0, min(ROADS.shape), (2, 5000))
    tree = shapely.STRtree(gpd.read_file(FOLDER / "roads.gpkg").geometry)
    points = shapely.points(ROADS.x[columns], ROADS.y[rows])
    exact = tree.query_nearest(points, return_distance=True, all_matches=False)[1]
    error, peers_error = (np.abs(values[rows, columns] - exact).max() for values in (ours, theirs))
    detail = f"against shapely; the peer's is {peers_error:.0f} m; worker {worker_gigabytes(client):.2f} GB"
    report("Its largest error", error * 1000, "mm", detail=detail)


def overviews(client):
    window = Window.around(32634, FINE.bounds, -100, 100)
    with FileServer(FOLDER) as server:
        ours = values_of(build(window, source="raster", path=f"{server.url}/fine.tif"), window)
        fetched, size = sum(server.bytes.values()), (FOLDER / "fine.tif").stat().st_size
    exact = values_of(build(window, source="raster", path=str(FOLDER / "fine.tif"), overviews=False), window)
    error = np.std(ours - exact) / np.std(exact)
    detail = f"of {size / 1e6:.0f} MB; off the full means by {error:.1%} of their spread"
    report(
        "Bytes fetched for 100 m from 10 m with overviews",
        100 * fetched / size,
        "%",
        detail=detail,
    )


def series(client):
    def peer():
        with xr.open_dataset(FOLDER / "daily.nc", engine="h5netcdf") as data:
            return data["heat"].sel(time=str(YEAR)).mean("time").to_numpy()

    ours, theirs = against(
        "Mean of a NetCDF series, against xarray",
        lambda: build(DAILY, source="raster", path=str(FOLDER / "daily.nc")),
        peer,
        DAILY,
        "365 steps of 300² px",
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def stac(client):
    def peer():
        items = pystac.ItemCollection.from_file(FOLDER / "items.json")
        for item in items:
            item.assets["vv"].media_type = pystac.MediaType.COG
        box = GeoBox(RADAR.shape, RADAR.transform, RADAR.crs)
        return odc.stac.load(items, geobox=box, chunks={"x": 768, "y": 768})["vv"].median("time").to_numpy()

    ours, theirs = against(
        "Median of STAC items, against odc-stac",
        lambda: build(RADAR, source="stac", catalog=str(FOLDER / "items.json"), assets="vv", reduce="median"),
        peer,
        RADAR,
        "30 items of 1536² px",
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def wide(client):
    seconds, _ = timed(lambda: build(WIDE, source="raster", path=str(FOLDER / "wide.tif")))
    detail = f"2.1 GB of values in {seconds:.0f} s"
    report(
        "A worker's peak on 500 bands",
        worker_gigabytes(client),
        "GB",
        detail=detail,
    )


PARTS = {part.__name__: part for part in (roads, overviews, series, stac, wide)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    prepare()
    if "--prepare" not in sys.argv:
        with Client(
            n_workers=CORES, threads_per_worker=1, memory_limit="2GB", dashboard_address=None
        ) as client:
            for name in sys.argv[1:] or PARTS:
                PARTS[name](client)
    shutil.rmtree(FOLDER / "out", ignore_errors=True)
