"""The raster source and terrain on grids of any pixel size."""

import numpy as np
import pytest
from rasterio.warp import Resampling, reproject

from embercube.cube.errors import InputError
from embercube.cube.io.file_bytes import HEAD_BYTES
from embercube.cube.sources.raster import Raster
from embercube.cube.sources.terrain import Terrain
from tests.support.coded_layers import coordinates, coordinates_in, square, write_tiff
from tests.support.servers.files import FileServer
from tests.support.stand_ins import read

PIXELS = [10, 30, 100, 1000]
FINE = square(3000)
NOISE = np.random.default_rng(0).uniform(1, 2, (1, *FINE.shape)).astype("float32")


def load(path, window, side=1024, **settings):
    found, arrays, _ = read(Raster(source="raster", path=str(path), **settings), window, side=side)
    return found.layer.decode(arrays)


def warped(values, transform, window, how, crs=32634):
    out = np.zeros((len(values), *window.shape), values.dtype)
    grids = {"src_crs": f"EPSG:{crs}", "dst_transform": window.transform, "dst_crs": window.crs}
    return reproject(values, out, transform, resampling=Resampling[how], **grids)[0]


@pytest.mark.parametrize("pixel", PIXELS)
@pytest.mark.parametrize(("crs", "step"), [(32634, 10), (32635, 20), (4326, 1e-4), (3035, 250)])
def test_coordinates_come_back_at_any_pixel_size_and_tiling(tmp_path, pixel, crs, step):
    values, transform = coordinates_in(crs, step, 3000)
    path, window = write_tiff(tmp_path / "a.tif", values, transform, crs), square(3000, pixel)
    whole = load(path, window)
    # The mean of cells that a pixel cuts is off by a little, in GDAL too.
    np.testing.assert_allclose(whole, coordinates(window), atol=2 if step < 250 or pixel < 250 else 10)
    np.testing.assert_array_equal(load(path, window, side=window.shape[0] // 3 + 1), whole)


@pytest.mark.parametrize("pixel", PIXELS)
def test_means_and_classes_match_rasterio(tmp_path, pixel):
    window = square(3000, pixel)
    path = write_tiff(tmp_path / "a.tif", NOISE, FINE.transform, tiled=True)
    np.testing.assert_allclose(
        load(path, window), warped(NOISE, FINE.transform, window, "average"), rtol=1e-6
    )
    classes = (coordinates(FINE)[:1] // 370 % 5 + 1).astype("uint8")
    ours = load(write_tiff(tmp_path / "b.tif", classes, FINE.transform), window, categorical=True)
    ratio = pixel // 10
    counts = [(classes[0, 0] == code).reshape(-1, ratio).sum(axis=1) for code in range(6)]
    tied = np.sort(counts, axis=0)[-2] == np.max(counts, axis=0)
    np.testing.assert_array_equal(
        ours[..., ~tied], warped(classes, FINE.transform, window, "mode")[..., ~tied]
    )


@pytest.mark.parametrize("categorical", [False, True])
def test_a_coarse_pixel_takes_from_every_file_that_it_covers(tmp_path, categorical):
    values = (NOISE * 4).astype("uint8") if categorical else NOISE
    for number, part in enumerate(FINE.tiles(77)):
        write_tiff(tmp_path / f"parts/{number}.tif", values[:, *part.within(FINE)], part.transform)
    whole = write_tiff(tmp_path / "whole.tif", values, FINE.transform)
    for window in (square(3000, 100), square(3000, 1000)):
        expected = load(whole, window, categorical=categorical)
        np.testing.assert_array_equal(
            load(tmp_path / "parts/*.tif", window, categorical=categorical), expected
        )


def test_a_coarse_embedding_is_the_mean_of_its_vectors(tmp_path):
    vectors = np.concatenate([NOISE, -NOISE])
    vectors[:, ::10] = 0
    ours = load(write_tiff(tmp_path / "a.tif", vectors, FINE.transform), square(3000, 100), embedding=True)
    np.testing.assert_allclose(
        ours, vectors.reshape(2, 30, 10, 30, 10)[:, :, 1:].mean(axis=(2, 4)), rtol=1e-5
    )


@pytest.mark.parametrize(
    ("how", "categorical", "used"),
    [
        ("average", False, True),
        ("cubic", False, True),
        ("nearest", False, False),
        ("mode", True, True),
        ("nearest", True, False),
        ("average", True, False),
    ],
)
def test_overviews_are_used_only_where_they_mean_the_same(tmp_path, how, categorical, used):
    fine, window = square(12_800), square(12_800, 100)
    noise = np.random.default_rng(0).random((1, *fine.shape), "float32")
    values = np.where(noise < 0.3, 30, 10 + 10 * (coordinates(fine)[:1] // 1000 % 2)).astype("uint8")
    path = write_tiff(
        tmp_path / "a.tif", values if categorical else values + noise, fine.transform, overviews=how
    )
    exact = load(path, window, categorical=categorical, overviews=False)
    with FileServer(tmp_path) as server:
        ours = load(f"{server.url}/a.tif", window, categorical=categorical)
        share = (sum(server.bytes.values()) - 4 * HEAD_BYTES) / path.stat().st_size
    assert share < 0.1 if used else share > 0.7
    assert np.abs(ours - exact).mean() <= (1 if used else 0)


@pytest.mark.parametrize("settings", [{}, {"nodata": -5}])
def test_overviews_that_blend_an_undeclared_fill_are_not_used(tmp_path, settings):
    values = np.where(coordinates(FINE)[:1] < 1230, settings.get("nodata", -9999), NOISE).astype("float32")
    path = write_tiff(tmp_path / "a.tif", values, FINE.transform, overviews="average")
    assert np.nanmin(load(path, square(3000, 100), **settings)) > 1


def terrain(path, window, side=1024, **settings):
    return read(Terrain(source="terrain", path=str(path), **settings), window, side=side)[1]["values"]


@pytest.mark.parametrize("pixel", PIXELS)
@pytest.mark.parametrize(("crs", "step"), [(32634, 10), (4326, 1e-4)])
def test_terrain_from_the_users_heights_is_that_of_the_plane(tmp_path, pixel, crs, step):
    (east, north), transform = coordinates_in(crs, step, 3000)
    path = write_tiff(tmp_path / "dem.tif", (900 + 0.3 * east - 0.4 * north)[None], transform, crs)
    window = square(3000, pixel)
    bands, (east, north) = terrain(path, window), coordinates(window)
    np.testing.assert_allclose(bands[0], 900 + 0.3 * east - 0.4 * north, atol=0.5)
    np.testing.assert_allclose(bands[1], np.degrees(np.arctan(0.5)), atol=0.3)
    np.testing.assert_allclose(bands[2:], np.broadcast_to([[[-0.6]], [[0.8]]], bands[2:].shape), atol=0.01)
    np.testing.assert_array_equal(terrain(path, window, side=window.shape[0] // 3 + 1), bands)


def test_heights_in_feet_are_converted_and_a_band_must_be_picked(tmp_path):
    path = write_tiff(tmp_path / "dem.tif", coordinates(FINE), FINE.transform, tags={"units": ("ft", "ft")})
    with pytest.raises(InputError, match="Pick the heights with `band`"):
        terrain(path, FINE)
    np.testing.assert_allclose(terrain(path, FINE, band=2)[1], np.degrees(np.arctan(0.3048)), atol=1e-3)
    assert not Terrain(source="terrain", path=str(path)).yearly


def test_the_pixel_size_is_that_on_the_ground(tmp_path):
    for crs, step, metres in [(32634, 250, 250), (4326, 1 / 120, 925), (3857, 320, 250)]:
        values, transform = coordinates_in(crs, step, 3000)
        path = write_tiff(tmp_path / f"{crs}.tif", values, transform, crs)
        assert read(Raster(source="raster", path=str(path)), square(100))[0].pixel_m == pytest.approx(
            metres, abs=1
        )


@pytest.mark.parametrize("pixel", [40, 100, 1000])
def test_coordinates_come_back_from_overviews(tmp_path, pixel):
    fine, window = square(3000).grown(50), square(3000, pixel)
    path = write_tiff(tmp_path / "a.tif", coordinates(fine), fine.transform, overviews="average")
    found, arrays, _ = read(Raster(source="raster", path=str(path)), window, side=7)
    assert "overview" in found.inputs[0].detail
    np.testing.assert_allclose(arrays["values"], coordinates(window), atol=0.004 * pixel)
