from collections import Counter

import numpy as np
import pytest
import rasterio
from affine import Affine

from embercube.cube.io import cog
from embercube.cube.io.cog import BlockReader, CorruptFile, Part, open_image, read_parts
from embercube.cube.io.gdal_image import GdalImage
from embercube.cube.io.tiled_jp2 import TiledJp2
from embercube.cube.io.tiled_tiff import TiledTiff
from embercube.zarr_store.location import Location
from tests.support.servers.files import FileServer

NORTH_UP = Affine(10, 0, 500_000, 0, -10, 4_000_000)
SHAPE = (3, 150, 210)
TILED = {"tiled": True, "blockxsize": 64, "blockysize": 48}


def coded(dtype="uint16"):
    band, row, column = np.indices(SHAPE)
    return (1 + (band * 7919 + row * 211 + column) % (127 if dtype == "int8" else 32_000)).astype(dtype)


def write(path, values, transform=NORTH_UP, tags=None, overviews=(), **options):
    count, height, width = values.shape
    profile = {"driver": "GTiff", "crs": "EPSG:32634", "transform": transform, "dtype": values.dtype}
    with rasterio.open(path, "w", count=count, height=height, width=width, **profile | options) as file:
        file.update_tags(**tags or {})
        file.write(values)
        if overviews:
            file.build_overviews(overviews)
    return path


def read(image, rows=slice(0, 150), columns=slice(0, 210), **options):
    return next(read_parts([Part(image, rows, columns, **options)]))


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("EMBERCUBE_RETRY_WAIT", "0.001")
    monkeypatch.setenv("EMBERCUBE_RETRIES", "1")
    with FileServer(tmp_path) as running:
        running.open = lambda name: open_image(Location.of(running.url) / name)
        yield running


@pytest.mark.parametrize(
    ("dtype", "options", "kind"),
    [
        ("uint16", TILED, TiledTiff),
        ("uint16", {**TILED, "compress": "deflate", "predictor": 2}, TiledTiff),
        ("uint16", {**TILED, "compress": "deflate", "nbits": 15, "interleave": "band"}, TiledTiff),
        ("uint16", {**TILED, "compress": "lzw", "predictor": 2, "endianness": "big"}, TiledTiff),
        ("int8", {**TILED, "compress": "zstd", "interleave": "band", "bigtiff": "yes"}, TiledTiff),
        (
            "float32",
            {**TILED, "compress": "deflate", "predictor": 3, "tags": {"AREA_OR_POINT": "Point"}},
            TiledTiff,
        ),
        ("uint16", {**TILED, "crs": "+proj=laea +lat_0=50 +lon_0=3"}, GdalImage),
        ("uint16", {"compress": "lzw"}, GdalImage),
        ("uint16", {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}, GdalImage),
    ],
)
@pytest.mark.parametrize("remote", [False, True])
def test_boxes_hold_what_was_written(server, tmp_path, dtype, options, kind, remote):
    values = coded(dtype)
    path = write(tmp_path / "x.tif", values, **options)
    image = server.open("x.tif") if remote else open_image(Location.of(path))
    assert type(image) is kind
    with rasterio.open(path) as file:
        assert (image.transform, rasterio.CRS.from_user_input(image.crs)) == (file.transform, file.crs)
    np.testing.assert_array_equal(read(image), values)
    padded = np.pad(values, ((0, 0), (20, 20), (20, 20)), constant_values=5)
    box = read(image, slice(-7, 100), slice(130, 222), bands=[2, 0], fill=5)
    np.testing.assert_array_equal(box, padded[[2, 0], 13:120, 150:242])
    assert (read(image, slice(-30, -5), fill=5) == 5).all()


@pytest.mark.parametrize("options", [TILED, {}])
def test_bottom_up_files_read_north_up(server, tmp_path, options):
    write(tmp_path / "x.tif", coded()[:, ::-1], Affine(10, 0, 500_000, 0, 10, 3_998_500), **options)
    image = server.open("x.tif")
    assert image.transform == NORTH_UP
    np.testing.assert_array_equal(read(image, slice(10, 120)), coded()[:, 10:120])


def test_sparse_blocks_hold_nodata(server, tmp_path):
    values = coded("int8")
    values[:, :48, :64] = -128
    write(tmp_path / "x.tif", values, **TILED, nodata=-128, sparse_ok=True)
    image = server.open("x.tif")
    assert image.span((0, 0, 0)) == (0, 0)
    np.testing.assert_array_equal(read(image), values)


@pytest.mark.parametrize("memory", [0, 1 << 20])
def test_each_block_is_fetched_once_for_all_the_parts_that_need_it(server, tmp_path, monkeypatch, memory):
    monkeypatch.setattr(cog, "KEPT_IN_MEMORY", memory)
    monkeypatch.setattr(cog, "BYTES_AHEAD", 20_000)
    write(tmp_path / "x.tif", coded(), **TILED, interleave="band")
    image = server.open("x.tif")
    assert server.requests.total() <= 2
    server.reset()
    boxes = [
        (slice(row, row + 40), slice(left, left + 75)) for row in (0, 35, 70, 110) for left in (0, 70, 135)
    ]
    for box, values in zip(boxes, read_parts([Part(image, *box) for box in boxes]), strict=True):
        np.testing.assert_array_equal(values, coded()[:, *box])
    assert max(Counter(byte for _, start, end in server.ranges for byte in range(start, end)).values()) == 1


def test_the_coarsest_overview_covers_the_same_ground(server, tmp_path):
    path = write(tmp_path / "x.tif", coded(), **TILED, overviews=[2, 4])
    small = server.open("x.tif").coarsest()
    with rasterio.open(path, overview_level=1) as file:
        assert small.transform.almost_equals(file.transform)
        np.testing.assert_array_equal(read(small, slice(0, file.height), slice(0, file.width)), file.read())


@pytest.mark.parametrize("keep", [0, 100, 5000])
def test_a_truncated_file_is_corrupt(server, tmp_path, keep):
    path = write(tmp_path / "x.tif", coded(), **TILED)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(CorruptFile, match=r"x\.tif"):
        read(server.open("x.tif"))


def test_a_damaged_block_raises_or_reads_as_fill(server, tmp_path):
    path = write(tmp_path / "x.tif", coded(), **TILED, compress="deflate")
    start, _ = server.open("x.tif").span((0, 1, 1))
    with path.open("r+b") as file:
        file.seek(start + 30)
        file.write(bytes(50))
    image = server.open("x.tif")
    with pytest.raises(CorruptFile, match="does not decompress"):
        read(image)
    told = []
    reader = BlockReader(
        [Part(image, slice(0, 150), slice(0, 210))] * 2, lambda part, error: told.append(part)
    )
    expected = coded()
    expected[:, 48:96, 64:128] = 0
    np.testing.assert_array_equal([reader.read(), reader.read()], [expected, expected])
    assert told == [0, 1]


@pytest.mark.parametrize("options", [TILED, {}])
def test_a_failed_request_is_not_called_corruption(server, tmp_path, options):
    write(tmp_path / "x.tif", coded(), **options)
    server.fail("503", times=None, after=1)
    with pytest.raises(OSError, match="503") as caught:
        read(server.open("x.tif"))
    assert not isinstance(caught.value, CorruptFile)


def test_a_missing_file_is_not_found(server):
    with pytest.raises(FileNotFoundError):
        server.open("absent.tif")


def write_jp2(path, values, **options):
    options |= {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}
    return write(path, values, **{"blockxsize": 256, "blockysize": 192} | options)


@pytest.mark.parametrize(
    ("dtype", "options", "kind"),
    [
        ("uint16", {"nbits": 15}, TiledJp2),
        ("uint16", {"tlm": True, "plt": True}, TiledJp2),
        ("uint8", {"blockxsize": 150, "blockysize": 210}, TiledJp2),
        ("uint16", {"tileparts": "RESOLUTIONS", "resolutions": 3}, GdalImage),
    ],
)
def test_a_jpeg_2000_tile_takes_one_request_and_equals_gdals(server, tmp_path, dtype, options, kind):
    values = (
        np.random.default_rng(0).integers(0, min(np.iinfo(dtype).max, 30_000), (1, 500, 700)).astype(dtype)
    )
    path = write_jp2(tmp_path / "x.jp2", values, **options)
    image = server.open("x.jp2")
    assert type(image) is kind and image.dtype == dtype
    with rasterio.open(path) as file:
        assert image.transform == file.transform
        np.testing.assert_array_equal(read(image, slice(0, 500), slice(0, 700)), file.read())
    if kind is TiledJp2:
        server.reset()
        np.testing.assert_array_equal(
            read(image, slice(220, 380), slice(300, 440)), values[:, 220:380, 300:440]
        )
        assert server.requests.total() == 1 and server.bytes.total() < path.stat().st_size / 5


def test_a_truncated_jpeg_2000_is_damage(server, tmp_path):
    path = write_jp2(tmp_path / "x.jp2", np.random.default_rng(0).integers(0, 9999, (1, 500, 700), "uint16"))
    path.write_bytes(path.read_bytes()[:200_000])
    with pytest.raises(CorruptFile, match="truncated"):
        server.open("x.jp2")
