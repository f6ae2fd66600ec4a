import numpy as np
import pytest
import shapely
from scipy import ndimage

from embercube.cube.grid import Window
from embercube.cube.maps.features import SCALES_M, StaticTerm, TileFeatures
from embercube.cube.maps.outlines import draw_pixels, holds
from embercube.cube.maps.static_tiles import StaticTiles, covering
from embercube.zarr_store.layer import Layer
from embercube.zarr_store.location import Location

GRID = Window(32634, -42_100, 4990, -41_830, 5290, 100)
TERMS = [
    StaticTerm("cover", Layer(("class",), "int32", "class", -1), (1, 2), SCALES_M),
    StaticTerm("slope", Layer(("slope",)), (), SCALES_M[1:]),
]


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    rng = np.random.default_rng(0)
    fields = ndimage.gaussian_filter(rng.standard_normal((2, *GRID.shape)), (0, 8, 8))
    fields /= fields.std()
    values = {"cover": np.digitize(fields[0], [-0.5, 0.5, 1]).astype("i4"), "slope": fields[1].astype("f4")}
    values["cover"][:40], values["slope"][100:110, 50:60] = -1, np.nan
    stored = {}
    for term in TERMS:
        stored[term.name] = StaticTiles(
            Location.of(tmp_path_factory.mktemp("tiles")), term.layer, covering([GRID])
        )
        for tile in stored[term.name].missing():
            stored[term.name].write(tile, values[term.name][None, *tile.within(GRID)])
    return values, stored


def features(stored, window):
    rows, columns = np.mgrid[window.top : window.bottom, window.left : window.right].reshape(2, -1)
    return [
        found.reshape(*window.shape, -1) for found in TileFeatures(stored, TERMS, window).at(rows, columns)
    ]


def test_surroundings_are_gaussian_means_over_valid_pixels(layers):
    values, stored = layers
    x, usable, _ = features(stored, GRID)
    names = [name for term in TERMS for name in term.features]
    cases = {f"cover_class=2@{s}m": (values["cover"] == 2, values["cover"] >= 0, s) for s in SCALES_M}
    valid = np.isfinite(values["slope"])
    cases |= {f"slope_slope@{s}m": (np.nan_to_num(values["slope"]), valid, s) for s in SCALES_M[1:]}
    for name, (own, known, scale) in cases.items():
        sums, weights = (
            ndimage.gaussian_filter(1.0 * a, scale / 100, mode="constant")[40:] for a in (own, known)
        )
        errors = (x[40:, :, names.index(name)] - sums / weights).ravel()
        assert errors.std() < 0.12 * (sums / weights).std(), name
    np.testing.assert_array_equal(usable[..., 0], values["cover"] >= 0)


def test_a_pixels_features_do_not_depend_on_its_window_and_gaps_take_their_surroundings(layers):
    whole, _, complete = features(layers[1], GRID)
    part = GRID.at(GRID.top + 97, GRID.left + 43, GRID.top + 150, GRID.left + 141)
    np.testing.assert_allclose(features(layers[1], part)[0], whole[part.within(GRID)], atol=1e-5)
    assert not complete[105, 55] and whole[105, 55, -3] == whole[105, 55, -2]


def test_pixels_are_drawn_evenly_from_all_parts_of_a_shape():
    rng = np.random.default_rng(0)
    shape = shapely.box(0, 0, 3000, 1000).union(shapely.box(9e5, 9e5, 9e5 + 1000, 9e5 + 1000))
    pixels = draw_pixels(shape, 10, 2000, rng)
    assert len(np.unique(pixels, axis=0)) == 2000 and holds(shape, pixels, 10).all()
    assert (pixels[:, 1] < 300).mean() == pytest.approx(0.75, abs=0.02)
    assert draw_pixels(shapely.box(101, 201, 102, 202), 10, 5, rng).tolist() == [[-21, 10]]
