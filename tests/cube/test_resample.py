import numpy as np
import pytest
from affine import Affine
from rasterio.warp import Resampling, reproject

from embercube.cube.grid import Window, transformer
from embercube.cube.resample import Warp

WINDOW = Window.around(32634, (760_050, 4_200_030, 762_000, 4_201_500))


def grid(crs, step, flip=False, turn=0):
    x, y = transformer(32634, crs).transform(761_000, 4_200_800)
    transform = Affine.translation(x, y) @ Affine.rotation(turn) @ Affine.scale(step, step if flip else -step)
    return crs, transform @ Affine.translation(-200.3, -200.3), (400, 400)


GRIDS = [grid(4326, 2e-4), grid(32635, 20), grid(32635, 10, flip=True), grid(3035, 30, turn=20)]


def resample(method, window, source, image, missing=0):
    warp = Warp(window, *source)
    return getattr(warp, method)(image[warp.needs(method)], missing)


@pytest.mark.parametrize("source", GRIDS)
def test_pixels_land_where_proj_puts_them(source):
    crs, transform, shape = source
    columns, rows = ~transform @ transformer(32634, crs).transform(*np.meshgrid(WINDOW.x, WINDOW.y))
    for ramp, exact in zip(np.indices(shape) + 0.5, (rows, columns), strict=True):
        np.testing.assert_allclose(resample("bilinear", WINDOW, source, ramp), exact, atol=1e-3)
        assert np.abs(resample("nearest", WINDOW, source, ramp) - exact).max() < 0.501


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
@pytest.mark.parametrize("source", GRIDS)
def test_matches_rasterio_around_holes(source, method):
    rng = np.random.default_rng(0)
    image = (rng.uniform(1, 2, source[2]) * (rng.random(source[2]) > 0.1)).astype("float32")
    window = WINDOW._replace(right=WINDOW.left + 40)  # GDAL's own approximation holds on short rows.
    expected = np.zeros(window.shape, "float32")
    reproject(
        image, expected, source[1], src_crs=f"EPSG:{source[0]}", src_nodata=0, dst_transform=window.transform,
        dst_crs="EPSG:32634", dst_nodata=0, resampling=Resampling[method], XSCALE=1, YSCALE=1,
    )  # fmt: skip
    ours = np.nan_to_num(resample(method, window, source, image))
    assert np.mean(np.abs(ours - expected) > 0.005) < 0.002


@pytest.mark.parametrize("method", ["nearest", "bilinear", "average"])
@pytest.mark.parametrize("source", [*GRIDS, grid(4326, 3e-5)])
def test_a_pixel_does_not_depend_on_its_window(source, method):
    image = np.random.default_rng(0).uniform(1, 2, source[2]).astype("float32")
    whole = getattr(Warp(WINDOW, *source), method)(image, 0, origin=(0, 0))
    for part in WINDOW.tiles(37):
        if Warp(part, *source).needs(method):
            np.testing.assert_array_equal(resample(method, part, source, image), whole[part.within(WINDOW)])


def test_a_source_on_the_grid_is_copied_and_needs_no_margin():
    image = np.random.default_rng(0).integers(1, 9999, (3, *WINDOW.shape), "uint16")
    inner = Window(32634, WINDOW.top + 3, WINDOW.left + 5, WINDOW.bottom - 1, WINDOW.right - 2)
    warp = Warp(inner, 32634, WINDOW.transform, WINDOW.shape)
    for method in ("nearest", "bilinear", "average"):
        assert warp.needs(method) == inner.within(WINDOW)
        part = image[:, *inner.within(WINDOW)]
        np.testing.assert_array_equal(getattr(warp, method)(part), part)


def test_average_is_the_mean_of_the_finer_pixels():
    height, width = WINDOW.shape
    image = np.random.default_rng(0).uniform(1, 2, (height * 5, width * 5))
    source = 32634, WINDOW.transform @ Affine.scale(0.2), image.shape
    assert Warp(WINDOW, *source).density == pytest.approx(5)
    expected = image.reshape(height, 5, width, 5).mean(axis=(1, 3))
    np.testing.assert_allclose(resample("average", WINDOW, source, image), expected, rtol=1e-6)


@pytest.mark.parametrize("crs", [32634, "+proj=ortho +lon_0=-150 +lat_0=-30"])
def test_a_source_elsewhere_needs_nothing(crs):
    assert Warp(WINDOW, crs, Affine(10, 0, 0, 0, -10, 0), (100, 100)).needs() is None


def coarse_window(pixel):
    return Window.around(
        32634, (760_000, 4_200_000, 760_000 + 12 * pixel, 4_200_000 + 9 * pixel), pixel=pixel
    )


@pytest.mark.parametrize("pixel", [30, 100, 1000])
@pytest.mark.parametrize("crs", [32634, 25834])
def test_coarser_pixels_take_the_mean_and_the_commonest_class(pixel, crs):
    window, ratio = coarse_window(pixel), pixel // 10
    height, width = window.shape
    image = np.random.default_rng(0).choice(4, (height * ratio, width * ratio), p=[0.45, 0.2, 0.2, 0.15])
    image = image.astype("uint8")
    blocks = image.reshape(height, ratio, width, ratio)
    counts = np.stack([(blocks == code).sum(axis=(1, 3)) for code in (1, 2, 3)])
    enough = 2 * counts.sum(axis=0) >= ratio**2
    source = crs, Affine(10, 0, window.bounds[0], 0, -10, window.bounds[3]), image.shape
    means = np.where(enough, blocks.sum(axis=(1, 3)) / np.maximum(counts.sum(axis=0), 1), np.nan)
    for part in [window, *window.tiles(5)]:
        at = part.within(window)
        np.testing.assert_allclose(resample("average", part, source, image), means[at], rtol=1e-6)
        classes = resample("commonest", part, source, image)
        np.testing.assert_array_equal(classes, ((counts.argmax(axis=0) + 1) * enough)[at])


@pytest.mark.parametrize("source", GRIDS)
def test_sums_add_up_over_parts_of_the_source(source):
    image = np.random.default_rng(0).uniform(1, 2, source[2]).astype("float32")
    warp = Warp(Window.around(32634, WINDOW.bounds, pixel=100), *source)
    parts = [warp.sums(image[:, :190], origin=(0, 0)), warp.sums(image[:, 190:], origin=(0, 190))]
    whole = warp.sums(image, origin=(0, 0))
    np.testing.assert_allclose(np.sum(parts, axis=0), whole, rtol=1e-6)
    np.testing.assert_allclose(whole[1], 1, rtol=1e-6)


@pytest.mark.parametrize("pixel", [30, 100, 1000, 10_000])
def test_large_pixels_land_where_proj_puts_them(pixel):
    window = Window.around(3035, (5_300_000, 1_800_000) * 2, 35 * pixel, pixel)
    source = 4326, Affine(0.05, 0, 10, 0, -0.05, 50), (400, 500)
    x, y = np.meshgrid(window.x, window.y)
    columns, rows = (resample("bilinear", window, source, ramp) for ramp in np.indices(source[2])[::-1] + 0.5)
    east, north = transformer(4326, 3035).transform(*source[1] @ (columns.astype(float), rows.astype(float)))
    assert np.hypot(east - x, north - y).max() < 0.2 + 0.002 * pixel
