import numpy as np
import pytest

from embercube.cube.cube_grid import store_grid
from embercube.cube.grid import Window
from embercube.cube.maps.design import matrix, terms_of
from embercube.cube.maps.linear import Linear
from embercube.cube.maps.stored import Band, score_tile
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import Layer
from embercube.zarr_store.location import Location

GRID = Window(32634, -420_864, 51_200, -420_714, 51_390)
TILE = GRID._replace(top=GRID.top + 70, left=GRID.left + 5)
BANDS = tuple("abcdefg")
LAYERS = {
    "float": Layer(BANDS),
    "scaled": Layer(BANDS, "int8", "scaled", extras={"scale": "float32"}),
    "square": Layer(BANDS, "int8", "signed-square"),
    "class": Layer(("c",), "uint8", "class"),
}
FEATURES = {name: [f"{name}_{band}" for band in BANDS] for name in LAYERS} | {
    "class": ["class_c=1", "class_c=3"]
}


def stored_pixels(rng):
    shape = (len(BANDS), *TILE.shape)
    pixels = {
        "float": {"values": (2000 + rng.standard_normal(shape)).astype("f4")},
        "scaled": {
            "values": rng.integers(-127, 128, shape, "i1"),
            "scale": rng.random(TILE.shape, "f4") / 99,
        },
        "square": {"values": rng.integers(-128, 128, shape, "i1")},
        "class": {"values": rng.integers(0, 4, (1, *TILE.shape), "u1")},
    }
    pixels["float"]["values"][3, 5] = pixels["scaled"]["scale"][7] = np.nan
    pixels["square"]["values"][:, :, :59] = -128
    return pixels


@pytest.mark.parametrize("names", [*([name] for name in LAYERS), ["square", "class", "scaled"]])
def test_stored_codes_score_as_their_decoded_values_do(tmp_path, names):
    rng = np.random.default_rng(0)
    pixels, terms = stored_pixels(rng), terms_of([f for name in names for f in FEATURES[name]], LAYERS)
    x = matrix(terms, pixels).astype(float)
    weights, centre = rng.standard_normal((3, x.shape[1])), np.nanmean(x, axis=0)
    offset, stretch = -weights @ centre, rng.random(x.shape[1])
    expected = weights @ x.T + offset[:, None]
    lengths = np.square((x - centre) * stretch).sum(axis=1)
    found = Linear.of(terms, weights, offset, centre, stretch)(pixels)
    np.testing.assert_allclose(found[:3], expected, atol=1e-5)
    np.testing.assert_allclose(found[3], lengths, atol=1e-3)

    layers = LAYERS | {"block": Layer((), "int32", "class", -1)}
    cube = Cube(Location.of(tmp_path), store_grid(GRID), layers, dict.fromkeys(layers, "key"))
    blocks = np.broadcast_to(np.arange(TILE.shape[1], dtype="i4") // 50, TILE.shape)
    for name, arrays in (pixels | {"block": {"values": blocks}}).items():
        cube.write_tile(name, *TILE.within(GRID), arrays)
    band = Band(Linear.of(terms, weights, offset, centre), {0: 1, 1: 0, 3: 1})
    chosen = expected[np.array([1, 0, 2, 1])[blocks.ravel()], np.arange(len(x))]
    np.testing.assert_allclose(score_tile(cube, TILE, [band]).ravel(), chosen, atol=1e-5)
