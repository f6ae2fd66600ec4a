import json
import pickle
from dataclasses import replace

import dask
import numpy as np
import pytest
import rioxarray  # noqa: F401
import xarray as xr
import zarr
from affine import Affine

from embercube.zarr_store import lifecycle
from embercube.zarr_store.cube import Cube, IncompleteCube
from embercube.zarr_store.dataset import open_cube
from embercube.zarr_store.layer import Layer
from embercube.zarr_store.location import Location
from embercube.zarr_store.metadata import Grid
from embercube.zarr_store.shards import StoreError

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
GRID = Grid(32719, 307_200, 6_348_800, 100, 1100)
LAYERS = {
    "plain": Layer(("a", "é")),
    "scaled": Layer(("T0", "T1", "T2"), "int8", "scaled", extras={"scale": "float32", "count": "uint16"}),
    "square": Layer(("A0",), "int8", "signed-square"),
    "label": Layer((), "int8", "class", -1),
}
BOXES = {(0, 0): (slice(0, 100), slice(0, 1024)), (0, 1): (slice(0, 100), slice(1024, 1100))}


def pixels():
    random = np.random.default_rng(0)
    arrays = {name: layer.empty((100, 1100)) for name, layer in LAYERS.items()}
    for own in arrays.values():
        for values in own.values():
            values[..., 10:, 900:] = random.integers(-128, 128, values[..., 10:, 900:].shape)
    arrays["square"]["values"][..., :1024] = -128
    return arrays


def build(cube):
    todo = lifecycle.remaining(cube, list(BOXES))
    lifecycle.begin(cube, {"plain": [{"id": "scene"}]})
    for name, cells in todo.items():
        for box in map(BOXES.get, cells):
            part = {array: values[..., *box] for array, values in pixels()[name].items()}
            cube.write_tile(name, *box, part, {"counts": {"lost": 2}})
    lifecycle.finish(cube, list(BOXES), lambda name, skipped: None)
    return {name: cells for name, cells in todo.items() if cells}


@pytest.fixture
def cube(tmp_path):
    cube = Cube(Location.of(tmp_path / "a.zarr"), GRID, LAYERS, dict.fromkeys(LAYERS, "k1"), {"fire": "a"})
    build(cube)
    return cube


@pytest.mark.parametrize("consolidated", [None, False])
def test_plain_xarray_reads_the_stored_values_crs_and_transform(cube, consolidated):
    raw = xr.open_zarr(cube.location.address, consolidated=consolidated)
    assert raw.rio.crs.to_epsg() == raw["plain"].rio.crs.to_epsg() == 32719
    assert raw.rio.transform() == Affine(10, 0, 307_200, 0, -10, 6_348_800)
    assert list(raw["plain_band"].values) == ["a", "é"]
    for name, own in pixels().items():
        for array, values in own.items():
            stored = raw[name if array == "values" else f"{name}_{array}"]
            np.testing.assert_array_equal(stored, values, strict=True)
    array = zarr.open_array(f"{cube.location}/scaled")
    assert (array.shards, array.chunks) == ((3, 1024, 1024), (3, 64, 64))


def test_open_cube_is_lazy_and_decodes_as_float64_would(cube):
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        dataset = pickle.loads(pickle.dumps(open_cube(cube.location.address)))
    stored = pixels()
    codes = stored["square"]["values"].astype(float)
    square = np.where(codes == -128, np.nan, np.sign(codes) * (codes / 127.5) ** 2)
    scaled = stored["scaled"]["values"].astype(float) * stored["scaled"]["scale"]
    np.testing.assert_allclose(dataset["square"], square, rtol=1e-6)
    np.testing.assert_allclose(dataset["scaled"], scaled, rtol=1e-6)
    np.testing.assert_allclose(dataset["scaled"][1, 50, 1090:1000:-7], scaled[1, 50, 1090:1000:-7], rtol=1e-6)
    assert dataset["square"][0, 50, 1050].values == pytest.approx(square[0, 50, 1050])
    assert dataset["scaled"].dims == ("scaled_band", "y", "x")
    assert dataset["scaled"].chunks == ((3,), (100,), (1024, 76))
    assert dataset["label"].rio.transform() == Affine(10, 0, 307_200, 0, -10, 6_348_800)
    assert dataset.rio.crs.to_epsg() == 32719
    assert json.loads(dataset.attrs["provenance"])["plain"]["counts"] == {"lost": 4}


def test_an_empty_tile_writes_no_shard_yet_is_done(cube):
    assert not (cube.location / "square/c/0/0/0").exists()
    assert lifecycle.is_current(cube)
    assert Cube.open(cube.location).inputs("plain") == [{"id": "scene"}]


def test_no_reader_opens_a_partial_cube(cube):
    lifecycle.begin(cube, {})
    with pytest.raises(IncompleteCube, match="embercube build"):
        open_cube(cube.location)
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(cube.location.address)


def test_a_changed_key_redoes_that_layer_alone_and_a_dropped_layer_goes(cube):
    layers = {name: layer for name, layer in LAYERS.items() if name != "square"}
    changed = replace(cube, layers=layers, keys=dict.fromkeys(layers, "k1") | {"plain": "k2"})
    assert not lifecycle.is_current(changed)
    assert build(changed) == {"plain": list(BOXES)}
    assert not any(path.startswith("square") for path in cube.location.files())
    assert build(cube) == {"plain": list(BOXES), "square": list(BOXES)}


@pytest.mark.parametrize("fault", ["missing", "truncated", "altered"])
def test_damage_is_found_and_only_that_tile_is_redone(cube, fault):
    file = cube.location / "scaled_scale/c/0/1"
    whole = file.read()
    if fault == "missing":
        file.delete()
    else:
        file.write(whole[:-9] if fault == "truncated" else whole[:99] + bytes([whole[99] ^ 1]) + whole[100:])
    if fault != "altered":
        with pytest.raises(StoreError):
            open_cube(cube.location).compute()
    stored = Cube.open(cube.location)
    faults = lifecycle.damage(stored)
    assert faults == {"scaled_scale/c/0/1": fault}
    lifecycle.condemn(stored, faults)
    assert build(cube) == {"scaled": [(0, 1)]}
    assert file.read() == whole


def test_a_later_format_is_refused_and_left_alone(cube):
    root = json.loads((cube.location / "zarr.json").read())
    root["attributes"]["embercube_format"] = 99
    (cube.location / "zarr.json").write(json.dumps(root).encode())
    with pytest.raises(StoreError, match="Upgrade embercube"):
        lifecycle.is_current(cube)
