import itertools
import json
import pickle
from contextlib import suppress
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
from embercube.zarr_store.damage import find_damage, mark_damage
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


def begin(cube):
    plan = lifecycle.plan(cube, list(BOXES), Location.of(cube.location.address + "-versions"))
    lifecycle.begin(plan, {"plain": [{"id": "scene"}]})
    for name, cells in plan.remaining.items():
        for box in map(BOXES.get, cells):
            part = {array: values[..., *box] for array, values in pixels()[name].items()}
            plan.targets[name].write_tile(name, *box, part, {"counts": {"lost": 2}})
    return plan


def build(cube):
    lifecycle.finish(plan := begin(cube), lambda name, skipped: None)
    return {name: cells for name, cells in plan.remaining.items() if cells}


def is_current(cube):
    return lifecycle.is_current(cube, Cube.open(cube.location))


@pytest.fixture
def cube(tmp_path):
    cube = Cube(
        Location.of(tmp_path / "a.zarr"), GRID, LAYERS, {name: f"{name}-1" for name in LAYERS}, {"fire": "a"}
    )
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
    assert is_current(cube)
    assert Cube.open(cube.location).inputs("plain") == [{"id": "scene"}]


def test_no_reader_opens_a_partial_cube(cube):
    cube.location.delete_folder()
    begin(cube)
    with pytest.raises(IncompleteCube, match="embercube build"):
        open_cube(cube.location)
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(cube.location.address)


def test_a_changed_key_redoes_that_layer_alone_and_a_dropped_layer_waits_outside_the_cube(cube):
    layers = {name: layer for name, layer in LAYERS.items() if name != "square"}
    changed = replace(cube, layers=layers, keys={name: cube.keys[name] for name in layers} | {"plain": "k2"})
    assert not is_current(changed)
    assert build(changed) == {"plain": list(BOXES)}
    assert not any(path.startswith("square") for path in cube.location.files())
    assert build(cube) == {}
    np.testing.assert_array_equal(xr.open_zarr(cube.location.address)["square"], pixels()["square"]["values"])
    assert find_damage(Cube.open(cube.location)) == {}


def test_the_old_cube_opens_until_its_successor_is_whole(cube):
    before = open_cube(cube.location).compute()
    begin(replace(cube, keys=dict.fromkeys(LAYERS, "k2")))
    xr.testing.assert_identical(open_cube(cube.location).compute(), before)


def test_a_renamed_layer_is_not_made_again(cube):
    layers = {"scale" if name == "scaled" else name: layer for name, layer in LAYERS.items()}
    before = open_cube(cube.location)["scaled"].values
    assert build(replace(cube, layers=layers, keys=dict(zip(layers, cube.keys.values(), strict=True)))) == {}
    np.testing.assert_array_equal(open_cube(cube.location)["scale"], before)
    assert not [path for path in cube.location.files() if path.startswith("scaled")]


def test_a_swap_that_is_cut_short_at_any_move_loses_at_most_a_tile(cube, monkeypatch):
    move, moves = Location.move, itertools.count()

    def failing(self, target):
        if next(moves) == stop:
            raise KeyboardInterrupt
        move(self, target)

    monkeypatch.setattr(Location, "move", failing)
    before = open_cube(cube.location).compute()
    for stop in range(0, 16, 3):
        changed, moves = replace(cube, keys=cube.keys | {"scaled": f"k{stop}-"}), itertools.count()
        with suppress(KeyboardInterrupt):
            build(changed)
        assert sum(map(len, build(changed).values())) <= 1
        xr.testing.assert_equal(open_cube(cube.location).compute(), before)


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
    faults = find_damage(stored)
    assert faults == {"scaled_scale/c/0/1": fault}
    mark_damage(stored, faults)
    with pytest.raises(StoreError, match="is damaged"):
        open_cube(cube.location).compute()
    assert open_cube(cube.location)["plain"].notnull().any()
    assert build(cube) == {"scaled": [(0, 1)]}
    assert file.read() == whole


def test_a_later_format_is_refused_and_left_alone(cube):
    root = json.loads((cube.location / "zarr.json").read())
    root["attributes"]["embercube_format"] = 99
    (cube.location / "zarr.json").write(json.dumps(root).encode())
    with pytest.raises(StoreError, match="Upgrade embercube"):
        is_current(cube)
