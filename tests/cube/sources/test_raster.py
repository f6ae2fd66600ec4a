import threading

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.warp import Resampling, reproject

from embercube.cube.errors import InputError, SourceError
from embercube.cube.grid import transformer
from embercube.cube.names import slug
from embercube.cube.sources.base import Request
from embercube.cube.sources.raster import Raster, selection
from embercube.cube.sources.raster import listing as raster_listing
from embercube.cube.sources.raster import tiles as raster_tiles
from embercube.cube.sources.versions import begin_run
from tests.support.servers.files import FileServer
from tests.support.stand_ins import CHILE, GREECE, around, read

NOISE = np.random.default_rng(0).uniform(1, 2, (3, *GREECE.shape)).astype("float32")


def write(path, values=NOISE, transform=GREECE.transform, crs=32634, nodata=None, **tags):
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = values.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, crs, transform, values.dtype, nodata
    ) as file:
        file.write(values)
        for name, value in tags.items():
            setattr(file, name, value)
    return path


def raster(path, **settings):
    return Raster(source="raster", path=str(path), **settings)


def values_of(path, window=GREECE, fire=None, side=1024, **settings):
    found, arrays, _ = read(raster(path, **settings), window, fire=fire, side=side)
    return found.layer.decode(arrays)


@pytest.mark.parametrize(
    ("window", "crs", "step", "turn"),
    [
        (GREECE, 4326, 2e-4, 0),
        (GREECE, 3035, 30, 0),
        (GREECE, 3857, 5, 0),
        (CHILE, 32619, 10, 0),
        (CHILE, 4326, 2e-4, 360),
    ],
)
@pytest.mark.parametrize("up", [1, -1])
def test_pixels_keep_their_ground_position(tmp_path, window, crs, step, turn, up):
    x, y = transformer(window.epsg, crs).transform(window.x.mean(), window.y.mean())
    across = (np.arange(400) - 199.5) * step
    east, north = transformer(crs, window.epsg).transform(*np.meshgrid(x + across, y + up * across))
    transform = Affine(step, 0, x - 200 * step + turn, 0, up * step, y - up * 200 * step)
    path = write(tmp_path / "a.tif", np.stack([east - window.x[0], north - window.y[0]]), transform, crs)
    expected = np.meshgrid(window.x - window.x[0], window.y - window.y[0])
    np.testing.assert_allclose(values_of(path, window), expected, atol=0.3)


def test_bands_are_named_picked_scaled_and_masked(tmp_path):
    stored = (NOISE * 1000).astype("int16")
    stored[2, 0, :2] = -1, 7
    tags = {"descriptions": ("B4", None, "B8"), "scales": (1, 1, 1e-4), "offsets": (0, 0, -0.1)}
    path = write(tmp_path / "a.tif", stored, nodata=-1, **tags)
    assert read(raster(path), GREECE)[0].layer.bands == ("B4", "b2", "B8")
    values = values_of(path, bands=["b8", 1], nodata=7)
    assert np.isnan(values[:, 0, :2]).all()
    np.testing.assert_allclose(values[:, 1:], [stored[2, 1:] * 1e-4 - 0.1, stored[0, 1:]], atol=1e-7)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_classes_are_never_blended_and_zero_is_one(tmp_path, dtype):
    classes = np.random.default_rng(0).choice([0, 10, 255], (1, 70, 70)).astype(dtype)
    path = write(tmp_path / "a.tif", classes, GREECE.transform @ Affine.scale(2))
    expected = classes.repeat(2, 1).repeat(2, 2)[:, *GREECE.within(GREECE)]
    np.testing.assert_array_equal(values_of(path, categorical=True), expected)


def test_an_embedding_is_neither_blended_nor_decoded_and_zero_vectors_are_missing(tmp_path):
    vectors = NOISE.copy()
    vectors[:, 0, 0] = 0
    path = write(tmp_path / "a.tif", vectors, GREECE.transform @ Affine.translation(0.3, 0.3))
    assert raster(path, embedding=True).embedding and not raster(path).embedding
    np.testing.assert_array_equal(values_of(path, embedding=True), np.where(vectors, vectors, np.nan))


def test_a_finer_raster_is_averaged_in_bounded_pieces(tmp_path, monkeypatch):
    height, width = GREECE.shape
    fine = np.random.default_rng(0).random((1, height * 5, width * 5), "float32")
    path = write(tmp_path / "a.tif", fine, GREECE.transform @ Affine.scale(0.2))
    sizes, original = [], selection.BandSelection.read
    monkeypatch.setattr(raster_tiles, "MOST_VALUES", 20_000)
    monkeypatch.setattr(
        selection.BandSelection, "read", lambda *a: sizes.append((got := original(*a)).size) or got
    )
    np.testing.assert_allclose(values_of(path)[0], fine.reshape(height, 5, width, 5).mean((1, 3)), rtol=1e-5)
    assert max(sizes) <= 20_000


@pytest.mark.parametrize("scale", [2.7, 0.6])
def test_a_mosaic_equals_the_whole_raster(tmp_path, scale):
    transform = GREECE.transform @ Affine.scale(scale) @ Affine.translation(-1.3, -1.2)
    for top, left in np.ndindex(2, 2):
        part = NOISE[:, 20 * top : 20 + 200 * top, 25 * left : 25 + 200 * left]
        write(tmp_path / f"[2022]/{top}{left}.tif", part, transform @ Affine.translation(25 * left, 20 * top))
    whole = values_of(write(tmp_path / "whole.tif", NOISE, transform))
    known = np.isfinite(mosaic := values_of(tmp_path / "[2022]/*.tif", side=40))
    assert known[:, :70, :70].all()
    np.testing.assert_allclose(mosaic[known], whole[known], rtol=1e-6)


def test_where_files_overlap_the_first_valid_one_wins(tmp_path):
    write(tmp_path / "a.tif", np.where(NOISE[:1] > 1.5, 1.0, np.nan))
    write(tmp_path / "b.tif", np.full((1, *GREECE.shape), 2.0))
    write(tmp_path / "far.tif", NOISE[:1], CHILE.transform, 32719)
    found, arrays, _ = read(raster(tmp_path / "*.tif"), GREECE)
    assert len(found.inputs) == 2
    np.testing.assert_array_equal(arrays["values"], np.where(NOISE[:1] > 1.5, 1, 2))


@pytest.mark.parametrize("fire", ["Oak [2]", "*", "Río Frío", "../up", "{year}"])
def test_a_fire_is_found_by_its_literal_or_safe_name(tmp_path, fire):
    write(tmp_path / "own/2022/Oak 2-a.tif", NOISE * 0)
    write(tmp_path / "own/up-a.tif", NOISE * 0)
    write(tmp_path / f"own/2022/{slug(fire) if '/' in fire else fire}-a.tif")
    write(tmp_path / f"safe/{slug(fire)}.tif")
    for path in ("own/{year}/{fire}-*.tif", "safe/{fire}.tif"):
        assert raster(tmp_path / path).per_fire
        np.testing.assert_array_equal(values_of(tmp_path / path, fire=fire), NOISE)


def test_a_rewritten_file_has_a_new_version_and_header(tmp_path):
    before = read(raster(write(tmp_path / "a.tif")), GREECE)[0]
    after = read(raster(write(tmp_path / "a.tif", NOISE[:1, :60])), GREECE)[0]
    assert before.inputs[0].version != after.inputs[0].version
    assert after.layer.bands == ("b1",) and after.facts["coverage"] == pytest.approx(0.5, abs=0.01)


def test_a_url_is_read_and_its_token_is_not_recorded(tmp_path):
    write(tmp_path / "a.tif")
    with FileServer(tmp_path, token_seconds=600) as server:
        found, arrays, _ = read(raster(f"{server.url}/a.tif?{server.issue_token()['token']}"), GREECE)
    np.testing.assert_array_equal(arrays["values"], NOISE)
    assert "secret" not in repr(found)


@pytest.mark.parametrize(
    ("file", "settings", "message"),
    [
        ({"crs": None}, {}, r"a\.tif has no CRS"),
        ({"crs": 32610}, {}, "does not overlap the study area.*lies around longitude -121"),
        ({}, {"bands": ["B9"]}, "has no band 'B9'"),
        ({}, {"bands": [0]}, "count from 1"),
        ({}, {"categorical": True}, "has 3 bands"),
        ({}, {"categorical": True, "bands": [1]}, "no class codes"),
    ],
)
def test_bad_input_is_explained(tmp_path, file, settings, message):
    with pytest.raises(InputError, match=message):
        values_of(write(tmp_path / "a.tif", **file), **settings)


def test_a_missing_or_damaged_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no raster at .*Oak-2022\.tif"):
        values_of(tmp_path / "{fire}-{year}.tif", fire="Oak")
    with pytest.raises(InputError, match="one raster per fire"):
        values_of(tmp_path / "{fire}.tif")
    path = write(tmp_path / "a.tif")
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(InputError, match=r"a\.tif is damaged"):
        values_of(path)


def test_a_real_export_reads_as_rasterio_warps_it(shared_data):
    with rasterio.open(shared_data / "california/before/hurst.tif") as file:
        window = around(*file.lnglat(), 32611, 300)
        expected = np.zeros((file.count, *window.shape))
        reproject(
            rasterio.band(file, file.indexes), expected, dst_transform=window.transform, dst_crs=32611,
            resampling=Resampling.bilinear, XSCALE=1, YSCALE=1,
        )  # fmt: skip
    found, arrays, _ = read(raster(shared_data / "california/before/{fire}.tif"), window, fire="hurst")
    assert found.layer.bands == ("B2", "B3", "B4", "B8", "B12")
    np.testing.assert_allclose(arrays["values"], expected, rtol=0.01)


def test_a_large_mosaic_is_scanned_once_a_run(tmp_path, monkeypatch):
    for number in range(20):
        write(tmp_path / f"{number}.tif", NOISE[:1], GREECE.transform @ Affine.translation(500 * number, 0))
    seen, original = [], raster_listing.read_headers
    monkeypatch.setattr(raster_listing, "read_headers", lambda *a: seen.append(a) or original(*a))
    source, request = raster(tmp_path / "*.tif"), Request(GREECE.tiles(), 2022)
    assert [len(source.find(request).inputs) for _ in range(5)] == [1] * 5 and len(seen) == 20
    write(tmp_path / "new.tif", NOISE[:1])
    begin_run()
    assert len(source.find(request).inputs) == 2


def test_a_passing_outage_is_waited_out_and_a_lasting_one_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("EMBERCUBE_RETRY_WAIT", "0.02")
    write(tmp_path / "a.tif")
    with FileServer(tmp_path) as server:
        source = raster(f"{server.url}/a.tif")
        found, expected, _ = read(source, GREECE)
        server.down = True
        threading.Timer(0.3, setattr, (server, "down", False)).start()
        np.testing.assert_array_equal(read(source, GREECE)[1]["values"], expected["values"])
        server.down = True
        monkeypatch.setenv("EMBERCUBE_RETRIES", "2")
        with pytest.raises(SourceError, match=r"a\.tif"):
            list(source.read(found, GREECE.tiles()))


def test_a_fires_file_may_differ_in_letter_case_unless_two_do(tmp_path):
    write(tmp_path / "OAK [Évia].TIF")
    np.testing.assert_array_equal(values_of(tmp_path / "{fire}.tif", fire="Oak [évia]"), NOISE)
    write(tmp_path / "oak [Évia].tif")
    begin_run()
    with pytest.raises(InputError, match="differ only in letter case"):
        values_of(tmp_path / "{fire}.tif", fire="Oak [évia]")
