import numpy as np
import pytest
import rasterio
import rasterio.merge
import rasterio.warp
from rasterio.enums import Resampling

from embercube.cube.errors import InputError
from embercube.cube.grid import Window
from embercube.cube.sources import worldcover as module
from embercube.cube.sources.base import NotPublished, Request
from embercube.cube.sources.worldcover import WorldCover, tile_key
from embercube.demo.degree_files import write_worldcover
from tests.support.servers.files import FileServer
from tests.support.stand_ins import CHILE, around, grown, lon_lat, read

CORNER = around(24, 39, 32635)


def chequers(lon, lat):
    return 10 + 10 * (np.floor(lon * 12_000) % 3 + 3 * (np.floor(lat * 12_000) % 3))


def worldcover(root, **settings):
    return WorldCover(source="worldcover", root=str(root), **settings)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = write_worldcover(tmp_path_factory.mktemp("worldcover"), [CORNER, CHILE], chequers)
    return write_worldcover(root, [CHILE], lambda lon, lat: np.full(lon.shape, 100), 2020)


@pytest.mark.parametrize("window", [CORNER, CHILE], ids=["four tiles", "chile"])
def test_classes_are_those_under_each_centre(root, window):
    with FileServer(root) as server:
        server.fail("503", after=1)
        found, arrays, _ = read(worldcover(server.url), window, side=64)
    assert np.mean(arrays["values"][0] != chequers(*lon_lat(window))) < 0.002
    assert found.layer.bands == ("class",) and found.facts["coverage"] == 1 and found.facts["download_bytes"]


@pytest.mark.parametrize(
    ("year", "setting", "edition"), [(2024, "before", 2021), (2020, "before", 2020), (2017, "any", 2020)]
)
def test_the_newest_edition_before_the_fire_is_read_alone(root, year, setting, edition):
    found, arrays, _ = read(worldcover(root, edition=setting), CHILE, year)
    assert found.facts["edition"] == edition and f"WorldCover project {edition}" in found.credit
    assert np.mean(arrays["values"] == 100) == (edition == 2020)


def test_an_earlier_fire_gets_no_later_map(root):
    with pytest.raises(NotPublished, match="2019"):
        read(worldcover(root), CHILE, 2019)


def test_no_tile_at_all_is_an_error(root):
    with pytest.raises(InputError, match="N00W033"):
        read(worldcover(root), around(-31, 1, 32625))


def test_a_real_tile_reads_as_rasterio_samples_it(shared_data, tmp_path):
    path = tmp_path / tile_key(2021, "N00", "E006")
    path.parent.mkdir(parents=True)
    path.symlink_to(shared_data / "worldcover" / path.name)
    window = around(6.73, 0.34, 32632, 1500)
    lon, lat = (axis[::9, ::9].ravel() for axis in lon_lat(window))
    with rasterio.open(path) as file:
        expected = np.ravel(list(file.sample(zip(lon, lat, strict=True))))
    assert {10, 50, 80} <= set(expected)
    np.testing.assert_array_equal(
        read(worldcover(tmp_path), window)[1]["values"][0, ::9, ::9].ravel(), expected
    )


def fields(lon, lat):
    """Fields of about 3 km, with a lane of another class down every third column."""
    return np.where(
        np.floor(lon * 12_000) % 3 == 0, 10, 20 + 10 * ((lon + 0.006) * 30 // 1 % 2 + lat * 37 // 1 % 3)
    )


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(("pixel", "epsg"), [(30, 32635), (100, 32635), (100, 3035), (1000, 32635)])
def test_a_coarser_pixel_takes_the_commonest_class_across_files(tmp_path, monkeypatch, pixel, epsg):
    window = Window.around(epsg, around(24, 39, epsg).bounds, 1000, pixel)
    root = write_worldcover(tmp_path, [grown(CORNER, 2800)], fields)
    classes = read(worldcover(root), window)[1]["values"][0]
    joined, transform = rasterio.merge.merge(list(root.rglob("*.tif")), (23.95, 38.95, 24.05, 39.05))
    grids = {"src_transform": transform, "src_crs": "EPSG:4326", "dst_transform": window.transform}
    expected = np.zeros_like(classes)
    rasterio.warp.reproject(joined[0], expected, dst_crs=window.crs, resampling=Resampling.mode, **grids)
    assert len(np.unique(classes)) > 2 and np.mean(classes != expected) <= (0.07 if pixel == 1000 else 0.02)
    monkeypatch.setattr(module, "PART_M", 1000)
    np.testing.assert_array_equal(read(worldcover(root), window, side=37)[1]["values"][0], classes)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_real_tile_is_coarsened_from_its_overviews(shared_data, tmp_path):
    path = tmp_path / tile_key(2021, "N00", "E006")
    path.parent.mkdir(parents=True)
    path.symlink_to(shared_data / "worldcover" / path.name)
    window = Window.around(32632, around(6.62, 0.25, 32632, 15_000).bounds, pixel=100)
    with FileServer(tmp_path) as server:
        found, arrays, _ = read(worldcover(server.url), window)
        fine = worldcover(server.url).find(Request(Window.around(32632, window.bounds).tiles(), 2022))
    expected = np.zeros(window.shape, np.uint8)
    with rasterio.open(path) as file:
        grid = {"dst_transform": window.transform, "dst_crs": window.crs}
        rasterio.warp.reproject(rasterio.band(file, 1), expected, resampling=Resampling.mode, **grid)
    assert len(np.unique(expected)) > 3 and np.mean(arrays["values"][0] != expected) < 0.015
    assert found.facts["download_bytes"] < fine.facts["download_bytes"] / 2
