"""Rasters as people have them: with odd fills, a false alpha band, no CRS, dated bands, or in a zip."""

import tomllib
import zipfile

import numpy as np
import pytest
import rasterio
import rasterio.shutil

from embercube.cube.errors import InputError
from embercube.cube.grid import Window
from embercube.cube.sources.raster import Raster
from tests.support.coded_layers import coordinates, square, write_tiff
from tests.support.servers.files import FileServer
from tests.support.stand_ins import read

WINDOW = square(300)
LEFT = coordinates(WINDOW)[:1] < 100


def load(path, window=WINDOW, year=2022, **settings):
    found, arrays, tiles = read(Raster(source="raster", path=str(path), **settings), window, year)
    return found.layer.bands, found.layer.decode(arrays), tiles[0].notes


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize(
    ("dtype", "fill", "profile", "settings"),
    [
        ("float32", np.finfo("float32").min, {}, {}),
        ("float32", -3.4e38, {"nodata": -3.4028234663852886e38}, {}),
        ("float64", np.finfo("float64").min, {}, {}),
        ("float32", np.inf, {}, {}),
        ("float32", -999.9, {}, {"nodata": -999.9}),
        ("float32", -99999, {}, {}),
        ("int16", -9999, {"nodata": 32767}, {}),
        ("int16", -32768, {}, {"categorical": True}),
        ("int32", -(2**31), {}, {"categorical": True}),
    ],
)
def test_a_fill_is_missing_whether_or_not_it_is_declared(tmp_path, tiled, dtype, fill, profile, settings):
    values = np.where(LEFT, fill, 7).astype(dtype)
    path = write_tiff(tmp_path / "a.tif", values, WINDOW.transform, tiled=tiled, **profile)
    np.testing.assert_array_equal(load(path, **settings)[1], np.where(LEFT, np.nan, 7))


def test_a_code_among_real_values_stays(tmp_path):
    depths = (coordinates(WINDOW)[:1] / 10 - 10_009.5).astype("int16")
    assert -9999 in depths
    np.testing.assert_array_equal(load(write_tiff(tmp_path / "a.tif", depths, WINDOW.transform))[1], depths)


def test_an_internal_mask_is_honoured(tmp_path):
    path = write_tiff(tmp_path / "a.tif", np.ones(LEFT.shape, "uint8"), WINDOW.transform, tiled=True)
    with rasterio.open(path, "r+") as file:
        file.write_mask(~LEFT[0])
    np.testing.assert_array_equal(np.isnan(load(path)[1]), LEFT)


@pytest.mark.parametrize("tiled", [False, True])
def test_only_a_true_alpha_band_masks_and_it_says_so(tmp_path, tiled):
    def picture(name, fourth):
        values = np.concatenate([np.full((3, *WINDOW.shape), 50), np.where(LEFT, 0, fourth)]).astype("uint8")
        return write_tiff(tmp_path / name, values, WINDOW.transform, tiled=tiled)

    bands, values, notes = load(picture("infrared.tif", 120))
    assert len(bands) == 4 and np.isfinite(values).all() and not notes
    bands, values, notes = load(path := picture("alpha.tif", 255))
    assert len(bands) == 3 and (np.isnan(values) == LEFT).all() and "`bands`" in notes[str(path)]
    assert np.isfinite(load(path, bands=[1, 2, 3, 4])[1]).all()


def test_dated_bands_are_cut_to_the_year_or_refused(tmp_path):
    dates = ("ndvi_2021-07-01", "ndvi_2022-06-01", "ndvi_2022-07-01", "ndvi_2023-07-01")
    values = np.arange(4, dtype="float32")[:, None, None] + np.zeros(LEFT.shape, "float32")
    path = write_tiff(tmp_path / "a.tif", values, WINDOW.transform, tags={"descriptions": dates})
    with pytest.raises(InputError, match="is dated 2023, after the descriptor year 2022"):
        load(path)
    assert load(path, year=2023)[0] == dates
    bands, means, _ = load(path, reduce="mean")
    assert bands == ("ndvi_mean",) and (means == 1.5).all()


def test_a_zip_gives_its_only_raster_or_the_members_named(tmp_path):
    write_tiff(tmp_path / "a.tif", coordinates(WINDOW)[:1], WINDOW.transform)
    rasterio.shutil.copy(tmp_path / "a.tif", tmp_path / "a.asc", driver="AAIGrid")
    with zipfile.ZipFile(tmp_path / "one.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("a.asc", "a.prj"):
            archive.write(tmp_path / name, f"my data/{name}")
        archive.writestr("__MACOSX/my data/._a.asc", "x")
    with zipfile.ZipFile(tmp_path / "many.zip", "w") as archive:
        for number, part in enumerate(WINDOW.tiles(20)):
            archive.write(
                write_tiff(tmp_path / "b.tif", coordinates(part)[:1], part.transform), f"t/{number}.tif"
            )
    with FileServer(tmp_path) as server:
        for root in (tmp_path, server.url):
            for path in ("one.ZIP", "many.zip/*.tif", "a.asc"):
                np.testing.assert_array_equal(load(f"{root}/{path}")[1], coordinates(WINDOW)[:1])
    with pytest.raises(InputError, match=r"holds t/0.tif, .*like many.zip/t/0.tif"):
        load(tmp_path / "many.zip")


@pytest.mark.parametrize(
    ("case", "settings", "expected"),
    [
        ("netcdf-plain/study", {}, 290),
        ("netcdf-plain/variables", {}, 290),
        ("netcdf-plain/xy", {}, 290),
        ("raster-no-crs/study", {"crs": "EPSG:32634"}, 101),
        ("raster-zip/study", {}, 102),
        ("raster-float-min/study", {}, "raster-float-min/right"),
        ("raster-float-min/typed", {}, "raster-float-min/right"),
        ("raster-second-fill/study", {}, "raster-second-fill/right"),
    ],
)
def test_the_shared_cases_read_rightly(shared_data, case, settings, expected):
    def values(name):
        study = shared_data / f"cases/{name}.toml"
        [table] = tomllib.loads(study.read_text())["descriptors"].values()
        source = Raster.model_validate(table | settings, context={"folder": study.parent})
        return read(source, Window.around(32634, (620_000, 4_271_400, 623_800, 4_275_200)), 2021)[1]["values"]

    np.testing.assert_array_equal(values(case), values(expected) if isinstance(expected, str) else expected)


def test_a_zipped_picture_is_placed_by_its_world_file_and_the_crs_given(tmp_path):
    values = coordinates(WINDOW)[:1]
    write_tiff(tmp_path / "a.tif", values, WINDOW.transform, None, profile="BASELINE", tfw="YES")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("a.tif", "a.tfw"):
            archive.write(tmp_path / name, name)
    np.testing.assert_array_equal(load(tmp_path / "a.zip", crs=32634)[1], values)
