"""Copies of the services as anyone might make them, with zarr-python, rasterio and the simplest server."""

import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import rasterio
import zarr
from affine import Affine
from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec

from embercube.cube.errors import InputError
from embercube.cube.sources import terrain, worldcover
from embercube.cube.sources.alphaearth import AlphaEarth
from embercube.cube.sources.tessera import Tessera
from embercube.demo.alphaearth_files import write_alphaearth
from tests.support.servers.s3 import S3Server
from tests.support.stand_ins import CHILE, GREECE, assert_in_place, coded, grown, lon_lat, read


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


class Static(ThreadingHTTPServer):
    """Python's own file server, which knows no byte ranges."""

    request_queue_size = 256

    def handle_error(self, request, address):
        """A reader hangs up once it has its range."""


@contextmanager
def served(kind, folder, monkeypatch):
    if kind == "folder":
        yield str(folder)
    elif kind == "s3":
        with S3Server() as s3:
            for name, value in s3.environment().items():
                monkeypatch.setenv(name, value)
            yield s3.upload(folder, folder.name.lower().replace("_", "-"), "copy")
    else:
        with Static(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_address[1]}/"
            finally:
                server.shutdown()


def write_store(path, window, chunk=32, shard=64, false_northing=False, **options):
    area = grown(window, 100)
    zone, (west, _, _, north) = area.epsg % 100, area.bounds
    shift = 0 if false_northing or area.epsg < 32700 else 10_000_000
    store = zarr.open_group(path, mode="w")
    group = store.create_group(f"utm{zone:02d}")
    group.attrs["proj:code"] = f"EPSG:{area.epsg if false_northing else 32600 + zone}"
    group.attrs["spatial:transform"] = [10, 0, west, 0, -10, north - shift]
    group.create_array("time", data=np.array([2021, 2022], "int32"))
    for name, data in {
        "embeddings": np.stack([coded(area, year, 128) for year in (2021, 2022)]),
        "scales": np.full((2, *area.shape), 0.03, "float32"),
        "s2_obs_count": np.full((2, *area.shape), 41, "uint16"),
    }.items():
        lead = (1, 128)[: data.ndim - 2]
        shards = shard and (*lead, shard, shard)
        group.create_array(name, data=data, chunks=(*lead, chunk, chunk), shards=shards, **options)
    return group


def tessera(root, **settings):
    return Tessera(source="tessera", root=str(root), **settings)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(
    ("kind", "layout"),
    [
        ("static", {"compressors": BloscCodec(cname="zstd")}),
        ("folder", {"chunk": 50, "shard": 100}),
        ("folder", {"compressors": [GzipCodec(), Crc32cCodec()]}),
        ("folder", {"shard": None, "compressors": None}),
        ("static", {"chunk": 100, "shard": None}),
    ],
)
def test_tessera_is_read_whatever_its_chunks_and_codecs(tmp_path, monkeypatch, kind, layout):
    store = "zarr/v2-2B-L~beta1"
    write_store(tmp_path / store, GREECE, **layout)
    zarr.consolidate_metadata(tmp_path / store)
    with served(kind, tmp_path, monkeypatch) as root:
        for source in tessera(root, variant="beta1"), tessera(f"{root.rstrip('/')}/{store}/"):
            found, arrays, _ = read(source, GREECE)
            assert_in_place(arrays["values"], GREECE, 34)
            assert (arrays["scale"] == np.float32(0.03)).all() and (arrays["s2_obs_count"] == 41).all()
            assert found.facts["coverage"] == 1 and found.identity == "tessera 2.0 beta1"


@pytest.mark.parametrize("false_northing", [False, True])
def test_both_southern_conventions_give_the_same_pixels(tmp_path, false_northing):
    write_store(tmp_path, CHILE, false_northing=false_northing)
    np.testing.assert_array_equal(read(tessera(tmp_path), CHILE)[1]["values"], coded(CHILE, 2022, 128))


def test_counts_with_an_unknown_codec_are_named_and_the_embeddings_still_read(tmp_path):
    write_store(tmp_path, GREECE)
    file = tmp_path / "utm34/s2_obs_count/zarr.json"
    metadata = json.loads(file.read_text())
    metadata["codecs"][0]["configuration"]["codecs"][1] = {"name": "unheard-of", "configuration": {}}
    file.write_text(json.dumps(metadata))
    found, arrays, _ = read(tessera(tmp_path), GREECE)
    assert_in_place(arrays["values"], GREECE, 34)
    assert "s2_obs_count" not in arrays and "unheard-of" in found.facts["counts_left_out"]["s2_obs_count"]


def test_an_incomplete_or_transposed_group_is_explained(tmp_path):
    group = write_store(tmp_path, GREECE)
    group.create_array("embeddings", shape=(2, 140, 140, 128), dtype="int8", overwrite=True)
    with pytest.raises(InputError, match=r"axes are \(time, band, y, x\)"):
        read(tessera(tmp_path), GREECE)
    del group["scales"]
    with pytest.raises(InputError, match="utm34 lacks scales"):
        read(tessera(tmp_path), GREECE)


def write_degrees(path, values):
    """An untiled file of 0.1° around the Greek window, with no nodata value."""
    path.parent.mkdir(parents=True)
    place = {"crs": 4326, "transform": Affine(0.001, 0, 22.26, 0, -0.001, 38.28), "dtype": values.dtype}
    with rasterio.open(path, "w", "GTiff", 100, 100, 1, **place) as file:
        file.write(values, 1)


@pytest.mark.parametrize("kind", ["static", "s3"])
def test_the_geotiff_services_are_read_from_any_server(tmp_path, monkeypatch, kind):
    write_alphaearth(tmp_path, [(grown(GREECE), 2022)], partial(coded, bands=64), block=64)
    columns = np.indices((100, 100))[1]
    write_degrees(tmp_path / terrain.tile_key("N38", "E022"), columns.astype("float32"))
    classes = np.where(columns < 50, 10, 80).astype("uint8")
    write_degrees(tmp_path / worldcover.tile_key(2021, "N36", "E021"), classes)
    with served(kind, tmp_path, monkeypatch) as root:
        codes, heights, cover = (
            read(source(source="copy", root=root), GREECE)[1]["values"]
            for source in (AlphaEarth, terrain.Terrain, worldcover.WorldCover)
        )
    lon = lon_lat(GREECE)[0]
    assert_in_place(codes, GREECE, 34)
    np.testing.assert_allclose(heights[0], (lon - 22.26) / 0.001 - 0.5, atol=0.01)
    assert np.mean(cover[0] == np.where(lon < 22.31, 10, 80)) > 0.999
