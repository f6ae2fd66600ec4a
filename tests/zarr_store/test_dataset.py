"""What `open_cube` gives a user."""

import pickle
import subprocess
import sys

import dask.array
import numpy as np
import pytest
import rasterio
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import embercube as ec
from embercube.zarr_store import dataset, metadata
from tests.support.area_study import build
from tests.support.servers.files import FileServer


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return build(tmp_path_factory.mktemp("area"), [2014, 2019, 2020])


@pytest.fixture(scope="module")
def lazy_and_plain(path):
    lazy = pickle.loads(pickle.dumps(ec.open_cube(path, chunks=None)))
    return lazy, xr.open_zarr(path, chunks=None).sel(x=lazy["x"], y=lazy["y"]).load()


def picks(size):
    """Any index but an empty, falling slice, which xarray's lazy arrays refuse."""
    index = st.integers(-size, size - 1)
    return (
        index
        | st.slices(size).filter(lambda part: range(size)[part] or (part.step or 1) > 0)
        | st.lists(index, min_size=1, max_size=4)
    )


@given(year=picks(3), band=picks(3), y=picks(30), x=picks(70))
def test_any_selection_without_dask_equals_plain_xarrays(lazy_and_plain, year, band, y, x):
    selection = {"year": year, "climate_band": band, "site_band": band, "y": y, "x": x}
    ours, theirs = (cube.isel(selection) for cube in lazy_and_plain)
    for name in ("climate", "site", "inside"):
        np.testing.assert_array_equal(ours[name].values, theirs[name].values, strict=True)


def test_a_selection_is_read_in_pieces_and_points_work(lazy_and_plain, monkeypatch):
    monkeypatch.setattr(dataset, "PIECE", 16)
    points = {"y": xr.Variable("point", [29, 0, 7]), "x": xr.Variable("point", [3, 69, 3])}
    for selection in ({}, {"x": slice(None, None, -9), "climate_band": 1}, points):
        np.testing.assert_array_equal(*(cube["climate"].isel(selection) for cube in lazy_and_plain))


def test_chunks_are_those_asked_for_and_none_reads_nothing_before_it_must(path, monkeypatch):
    assert ec.open_cube(path, chunks={"x": 32})["climate"].chunks == ((1, 1, 1), (3,), (30,), (32, 32, 6))
    assert ec.open_cube(path, chunks=-1)["climate"].data.npartitions == 1
    monkeypatch.setattr("embercube.zarr_store.shards.ShardedArray.fetch", lambda *_: pytest.fail("read"))
    lazy = ec.open_cube(path, chunks=None)["climate"].sel(year=2020)[:, :8, :8]
    assert lazy.chunks is None and not isinstance(lazy.variable._data, dask.array.Array | np.ndarray)


@pytest.mark.parametrize("chunks", [{}, None])
def test_band_names_survive_to_raster_whichever_bands_are_chosen(path, tmp_path, chunks):
    cube = ec.open_cube(path, chunks=chunks)
    assert all({"units", "long_name"} <= variable.attrs.keys() for variable in cube.data_vars.values())
    assert cube["site"].units == ("m", "m", "1") and cube["site"][:2].units == "m"
    for array, names in [
        (cube["climate"].sel(year=2020), ("east", "north", "when")),
        (cube.sel(site_band=["when", "east"])["site"].compute(), ("when", "east")),
        (cube["climate"].mean("year").sel(climate_band="north"), ("north",)),
        (cube["site"].mean("site_band"), ("site",)),
        (cube["inside"], (metadata.LONG_NAMES["inside"],)),
    ]:
        array.rio.to_raster(tmp_path / "a.tif")
        with rasterio.open(tmp_path / "a.tif") as file:
            assert file.descriptions == names and file.transform == cube.rio.transform()


@pytest.mark.filterwarnings(
    "ignore:Consolidated metadata", "ignore::zarr.errors.UnstableSpecificationWarning"
)
def test_an_open_cube_saves_as_netcdf_and_zarr(path, tmp_path):
    cube = ec.open_cube(path)
    cube.to_netcdf(tmp_path / "a.nc")
    cube.to_zarr(tmp_path / "a.zarr")
    for name in ("a.nc", "a.zarr"):
        with xr.open_dataset(tmp_path / name, decode_coords="all") as saved:
            np.testing.assert_array_equal(saved["climate"], cube["climate"])
            assert saved.rio.crs == cube.rio.crs


LOADER = """
import multiprocessing, sys
import embercube as ec

cubes = [ec.open_cube(path, chunks=chunks) for path in sys.argv[1:] for chunks in ({}, None)]

def total(number):
    return float(cubes[number]["climate"].sel(year=2020, climate_band="when").values.sum())

def missing(path):
    try:
        ec.open_cube(path + "/absent.zarr")
    except FileNotFoundError:
        return True

expected = list(map(total, range(4)))
with multiprocessing.get_context("fork").Pool(1) as workers:
    assert workers.map_async(total, range(4)).get(60) == expected == [2020 * 2100] * 4
    assert workers.apply_async(missing, sys.argv[2:]).get(60)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks data loaders")
def test_a_forked_loader_reads_local_and_served_cubes_after_its_parent_has(path):
    with FileServer(path) as server:
        subprocess.run([sys.executable, "-c", LOADER, path, server.url], check=True, timeout=200)
