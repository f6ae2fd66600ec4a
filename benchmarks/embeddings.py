"""Embeddings into a cube: the real build against xarray and odc-stac, and against a slow network.

The inputs are simulated, and their blocks do not line up with the cube's tiles. Both sides run on the same
two one-thread workers and write int8 with the same compressor.

    python -m benchmarks.embeddings [prepare] [tessera] [alphaearth]
"""

import datetime
import shutil
import sys
from functools import partial

import geopandas as gpd
import numpy as np
import odc.stac
import pystac
import rioxarray
import shapely
import xarray as xr
import zarr
from odc.geo.geobox import GeoBox

import embercube as ec
from benchmarks.harness import report, scratch, timed
from benchmarks.watch import peak_gigabytes
from embercube.cluster.embedded import embedded_client
from embercube.cube.cube_grid import cube_window
from embercube.cube.grid import TILE, Window
from embercube.cube.sources.base import Request
from embercube.cube.sources.registry import source_class
from embercube.demo.alphaearth_files import write_alphaearth
from embercube.demo.tessera_files import write_tessera
from embercube.zarr_store.cube import Cube
from tests.support.servers.files import FileServerProcess

FOLDER = scratch("embeddings")
AREA = Window(32634, -412 * TILE, 50 * TILE, -408 * TILE, 52 * TILE)
STORED = Window(32634, AREA.top - 611, AREA.left - 300, AREA.bottom + 413, AREA.right + 724)
YEAR, MARGIN_M, LATENCY_S = 2022, 1000, 0.05
COMPRESSOR = zarr.codecs.BloscCodec(cname="lz4", clevel=1, shuffle="noshuffle")


def noise(window, bands, spread):
    """Return codes that no band repeats. Their spread sets how well they compress."""
    rng = np.random.default_rng(abs(window.top))
    pool = np.clip(rng.normal(0, spread, 2 * window.size), -127, 127).astype(np.int8)
    starts = rng.integers(window.size, size=bands)
    return np.stack([pool[start : start + window.size].reshape(window.shape) for start in starts])


def prepare():
    if (FOLDER / "fire.gpkg").exists():
        return

    def tessera(window, year):
        scales = np.random.default_rng(0).uniform(0.02, 0.06, window.shape).astype(np.float32)
        return {"embeddings": noise(window, 128, 35), "scales": scales}

    near = Window.around(AREA.epsg, AREA.bounds, 500)
    write_tessera(FOLDER / "tessera", [(near, YEAR)], tessera, variant="vultr")
    # About 435 KB a block, as reported for the real files.
    write_alphaearth(FOLDER / "alphaearth", [(STORED, YEAR)], lambda window, year: noise(window, 64, 2))
    scar = shapely.box(*AREA.bounds).buffer(-MARGIN_M - 5, join_style="mitre")
    gpd.GeoSeries([scar], crs=AREA.epsg).to_file(FOLDER / "fire.gpkg")


def settings(name, root):
    return {"source": name, "root": f"{root}/{name}"} | ({"variant": "vultr"} if name == "tessera" else {})


def fresh(name):
    shutil.rmtree(FOLDER / name, ignore_errors=True)
    return FOLDER / name


def ours(name, root):
    study = {
        "simulated": True,
        "fires": [
            {"path": str(FOLDER / "fire.gpkg"), "name": "block", "date": datetime.date(YEAR + 1, 7, 1)}
        ],
        "labels": {"margin_m": MARGIN_M, "water": False},
        "descriptors": {name: settings(name, root)},
    }
    seconds, result = timed(partial(ec.build, study, fresh("ours"), progress=False))
    assert not result.problems
    return seconds


def with_xarray():
    store = xr.open_zarr(
        FOLDER / "tessera/zarr/v1/utm34", chunks=None, consolidated=False, mask_and_scale=False
    )
    part = store.sel(time=YEAR, x=slice(*AREA.x[[0, -1]]), y=slice(*AREA.y[[0, -1]]), drop=True)
    return part.rename(embeddings="codes").drop_encoding().chunk(band=-1, y=TILE, x=TILE)


def with_rioxarray():
    image = rioxarray.open_rasterio(
        next(FOLDER.glob("alphaearth/*/*/*.tiff")), lock=False, chunks={"band": -1, "y": TILE, "x": TILE}
    )
    part = image.isel(y=slice(None, None, -1)).sel(x=slice(*AREA.x[[0, -1]]), y=slice(*AREA.y[[0, -1]]))
    return part.drop_attrs().drop_encoding().chunk(y=TILE, x=TILE).to_dataset(name="codes")


def with_odc_stac():
    outline = STORED.footprint()
    item = pystac.Item("block", outline.__geo_interface__, outline.bounds, datetime.datetime(YEAR, 1, 1), {})
    fields = {"raster:bands": [{"data_type": "int8", "nodata": -128}] * 64}
    path = str(next(FOLDER.glob("alphaearth/*/*/*.tiff")))
    item.add_asset(
        "data", pystac.Asset(path, media_type=pystac.MediaType.COG, roles=["data"], extra_fields=fields)
    )
    item.stac_extensions.append("https://stac-extensions.github.io/raster/v1.1.0/schema.json")
    bands = [f"data.{band}" for band in range(1, 65)]
    geobox = GeoBox(AREA.shape, AREA.transform, AREA.epsg)
    loaded = odc.stac.load([item], bands, geobox=geobox, chunks={"y": 2 * TILE, "x": 2 * TILE})
    codes = loaded.isel(time=0, drop=True).to_dataarray("band").drop_vars("band").drop_attrs()
    return codes.chunk(band=-1, y=TILE, x=TILE).to_dataset(name="codes")


PEERS = {
    "tessera": {"xarray": with_xarray},
    "alphaearth": {"rioxarray": with_rioxarray, "odc-stac": with_odc_stac},
}


def theirs(load):
    """Time a peer, which may keep whole tiles as its chunks: quicker to write than the cube's layout."""
    out = fresh("theirs")

    def copy():
        dataset = load()
        encoding = {name: {"compressors": [COMPRESSOR]} for name in dataset.data_vars}
        dataset.to_zarr(out, encoding=encoding, consolidated=False)

    return timed(copy)[0]


def check_equal(name):
    cube, peer = Cube.open(FOLDER / "ours/cubes/block.zarr"), zarr.open_group(FOLDER / "theirs", mode="r")
    for tile in AREA.tiles():
        arrays = cube.read(name, *tile.within(cube_window(cube)))
        assert np.array_equal(arrays["values"], peer["codes"][:, *tile.within(AREA)])
        assert "scale" not in arrays or np.array_equal(arrays["scale"], peer["scales"][tile.within(AREA)])


def measure(name, title):
    with embedded_client(2, 8 << 30) as client, client.as_current():
        local = min(ours(name, FOLDER) for _ in range(2))
        remote = {}
        for latency in (0, LATENCY_S):
            # A new address each time, so that no metadata is cached.
            with FileServerProcess(FOLDER, latency=latency) as server:
                remote[latency] = ours(name, server.url)
                fetched = sum(server.bytes.values())
                source = source_class(name)(**settings(name, server.url))
                needed = source.find(Request(AREA.tiles(), YEAR)).facts["download_bytes"]
        memory = max(client.run(peak_gigabytes).values())
        peers = {}
        for peer, load in PEERS[name].items():
            peers[peer] = min(theirs(load) for _ in range(2 if not peers else 1))
            check_equal(name)
    for peer, seconds in peers.items():
        report(
            f"{title}, against {peer}", seconds / local, "×", detail=f"{local:.1f} s against {seconds:.1f} s"
        )
    detail = f"{remote[LATENCY_S]:.1f} s against {remote[0]:.1f} s; {fetched / needed:.2f}× the bytes needed"
    detail += f"; worker {memory:.2f} GB"
    report(f"{title}, 50 ms a request against none", remote[LATENCY_S] / remote[0], "×", detail=detail)


def main(names=("tessera", "alphaearth")):
    prepare()
    for name, title in {"tessera": "TESSERA", "alphaearth": "AlphaEarth"}.items():
        if name in names:
            measure(name, title)
    fresh("ours"), fresh("theirs")


if __name__ == "__main__":
    main(sys.argv[1:] or PEERS)
