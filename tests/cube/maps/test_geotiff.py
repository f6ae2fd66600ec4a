import numpy as np
import pytest
import rasterio
import tifffile
from rasterio.crs import CRS
from rasterio.enums import ColorInterp
from scipy.stats import rankdata

from embercube.cube.grid import Window
from embercube.cube.maps import geotiff, tiff_layout
from embercube.cube.maps.geotiff import Sheet, band_ends, read_crossings, write_cog
from embercube.cube.maps.rounding import rounding_step
from embercube.zarr_store.location import Location

GRID = Window(32634, -420_164, 51_000, -419_064, 52_304)


def written(path, sheet, values, tiles=None, threads=1):
    tiles = sheet.grid.tiles() if tiles is None else tiles
    write_cog(
        Location.of(path), sheet, ((tile, values[:, *tile.within(sheet.grid)]) for tile in tiles), threads
    )
    return rasterio.open(path)


def scores(bands=2):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((bands, *GRID.shape), np.float32)
    values[rng.random(values.shape) < 0.1] = values[:, :41, :77] = np.nan
    return values


def gdal_overview(values, nodata):
    profile = {
        "count": len(values),
        "height": values.shape[1],
        "width": values.shape[2],
        "dtype": values.dtype,
    }
    with rasterio.MemoryFile() as memory:
        with memory.open("GTiff", nodata=nodata, transform=GRID.transform, **profile) as file:
            file.write(values)
            file.build_overviews([2], rasterio.enums.Resampling.average)
        with memory.open(overview_level=0) as file:
            return file.read()


@pytest.mark.parametrize("is_big", [False, True])
def test_gdal_reads_back_the_tiles_the_tags_and_its_own_overviews(tmp_path, monkeypatch, caplog, is_big):
    if is_big:
        monkeypatch.setattr(tiff_layout, "CLASSIC_TIFF_BYTES", 0)
        monkeypatch.setattr(geotiff, "WAITING_BYTES", 0)
    values, (left_out, *tiles) = scores(), GRID.tiles()[::-1]
    sheet = Sheet(GRID, {"a": {"MODEL": "<folds>"}, "山": {}}, {"FIRE": "Évros & co"})
    with written(tmp_path / "a.tif", sheet, values, tiles, threads=1 + is_big) as file:
        values[:, *left_out.within(GRID)] = np.nan
        np.testing.assert_array_equal(file.read(), values)
        assert (file.transform, file.crs, file.descriptions) == (GRID.transform, GRID.crs, ("a", "山"))
        assert (file.tags()["FIRE"], file.tags(1)["MODEL"]) == ("Évros & co", "<folds>")
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert file.overviews(1) == [2, 4] and np.isnan(file.nodata)
        assert band_ends(file, 2) == (np.nanmin(values[1]), np.nanmax(values[1]))
        rows, columns = np.arange(3, 1100, 7), np.arange(0, 1304, 11)
        np.testing.assert_array_equal(
            read_crossings(file, 2, rows, columns), values[1][np.ix_(rows, columns)]
        )
    with rasterio.open(tmp_path / "a.tif", overview_level=0) as file:
        np.testing.assert_allclose(file.read(), gdal_overview(values, np.nan), atol=1e-6)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        starts = [start for page in list(tiff.pages)[::-1] for start in page.dataoffsets]
        assert tiff.is_bigtiff == is_big and not caplog.records
        assert starts == sorted(starts) and max(page.offset for page in tiff.pages) < starts[0]


def test_codes_are_averaged_in_overviews_and_classes_are_not(tmp_path):
    values = np.random.default_rng(0).choice(np.array([0, 4, 200, 255], "u1"), (1, *GRID.shape))
    with written(tmp_path / "a.tif", Sheet(GRID, {"a": {}}, {}, "uint8", 255, scale=0.5), values) as file:
        assert file.scales == (0.5,)
    with rasterio.open(tmp_path / "a.tif", overview_level=0) as file:
        np.testing.assert_array_equal(file.read(), gdal_overview(values, 255))
    classes = Sheet(GRID, {"a": {}}, {}, "uint8", 255, {4: (9, 8, 7, 255)})
    with written(tmp_path / "b.tif", classes, values) as file:
        np.testing.assert_array_equal(file.read(), values)
        assert (file.colorinterp, file.colormap(1)[4]) == ((ColorInterp.palette,), (9, 8, 7, 255))
        assert set(np.unique(file.read(out_shape=(1, 275, 326)))) == {0, 4, 200, 255}


def test_a_map_of_one_block_keeps_a_crs_that_has_no_code(tmp_path):
    crs = CRS.from_proj4("+proj=laea +lat_0=41 +lon_0=2 +ellps=GRS80 +units=m")
    grid, values = Window(crs.to_wkt(), -3, 2, 0, 7, 27.5), np.ones((3, 3, 5), np.float32)
    with written(tmp_path / "a.tif", Sheet(grid, {"r": {}, "g": {}, "b": {}}, {}), values) as file:
        np.testing.assert_array_equal(file.read(), values)
        assert (file.crs, file.transform, file.overviews(1)) == (crs, grid.transform, [])


def test_rounding_gives_the_nearest_multiple_and_reverses_no_pair(tmp_path):
    values = scores()
    values[0, 500, :4] = -1e9, -9000.3, 9000.3, 1e9
    sheet = Sheet(GRID, {"a": {}, "b": {}}, {}, rounding=[2**-9, 0])
    with written(tmp_path / "a.tif", sheet, values.copy()) as file:
        rounded, untouched = file.read()
    np.testing.assert_array_equal(untouched, values[1])
    np.testing.assert_array_equal(rounded[:500], np.rint(values[0, :500] * 512) / 512)
    assert not (np.diff(rounded.ravel()[np.argsort(values[0], None)]) < 0).any()


@pytest.mark.parametrize(("centre", "spread"), [(0, 3), (-9, 0.3), (0, 1e-4)])
def test_the_rounding_step_moves_no_rank_by_a_percent(centre, spread):
    values = np.random.default_rng(0).normal(centre, spread, (300, 300)).astype(np.float32)
    step = rounding_step(values)
    assert min(spread / 400, 2**-7) <= step <= 2**-7
    assert np.abs(rankdata(np.rint(values / step)) - rankdata(values)).max() < 0.01 * values.size


def test_the_rounding_step_keeps_close_classes_apart_and_needs_values():
    classes = np.repeat(np.float32([-2, 0.1001, 0.1003, 3]), 100).reshape(20, 20)
    assert len(np.unique(np.rint(classes / rounding_step(classes)))) == 4
    assert rounding_step(np.full((4, 4), np.nan)) == 0
