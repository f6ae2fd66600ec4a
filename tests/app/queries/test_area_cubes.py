"""Queries of an area's cube, and rasters as NetCDF, Zarr and GeoTIFF in another CRS."""

import numpy as np
import pytest
import rasterio
import rioxarray  # noqa: F401
import shapely
import xarray as xr
from typer.testing import CliRunner

import embercube as ec
from embercube.cli import application
from embercube.cube.grid import transformer
from tests.support.area_study import CRS, X, Y, build, values_at
from tests.support.servers.s3 import S3Server

YEARS = [2019, 2020, 2021]
PART = (X - 300, Y - 200, X + 500, Y + 100)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    build(folder := tmp_path_factory.mktemp("area"), YEARS)
    return folder


def test_a_point_has_a_row_for_each_year(out):
    rows = ec.query(out, [(X + 120, Y - 10), (X + 9000, Y)], crs=CRS)
    assert rows["year"].tolist()[:3] == rows["climate_when"].tolist()[:3] == YEARS
    assert rows["covered"].tolist() == [True] * 3 + [False] and rows["year"].isna().iloc[3]
    assert rows.iloc[0][["area", "inside", "site_east", "site_north"]].tolist() == ["land", True, 150, -50]
    np.testing.assert_allclose(
        rows.iloc[0][["lon", "lat"]].tolist(), transformer(CRS, 4326).transform(X + 150, Y - 50)
    )


def test_years_and_conditions_narrow_the_rows(out):
    rows = ec.query(
        out / "areas/land.zarr", box=PART, crs=CRS, years="2020-2021", where="site_east > 0 and inside = 1"
    )
    assert rows.groupby("year").size().to_dict() == {2020: 15, 2021: 15}
    with pytest.raises(ec.InputError, match="no data of 2018; it has 2019-2021"):
        ec.query(out, years=[2018, 2019])
    with pytest.raises(ec.InputError, match="no labels"):
        ec.query(out, label="burned")


@pytest.mark.parametrize("pooled", [False, True])
def test_statistics_keep_the_years_apart(out, pooled):
    rows = ec.polygon_stats(out, PART, crs=CRS, pooled=pooled)
    assert rows["year"].tolist() == rows["climate_when_mean"].tolist() == YEARS
    assert (
        rows[["pixels", "pixels_ha", "shared_pixels", "site_east_mean"]].values.tolist()
        == [[24, 24, 0, 100]] * 3
    )


def test_similarity_asks_for_the_references_year_only_if_it_matters(out):
    point = (X + 2050, Y + 550)
    for like in (point, PART):
        with pytest.raises(ec.InputError, match="like_year"):
            ec.similar(out, like, space="climate", crs=CRS)
    rows = ec.similar(out, point, space="climate", like_year=2020, crs=CRS, k=3)
    assert sorted(rows["year"]) == YEARS and set(rows["x"]) == {point[0]}
    assert not ec.similar(out, point, space="site", crs=CRS, k=20).duplicated(["x", "y"]).any()
    scores = ec.similarity_map(out, point, space="climate", years=2021, crs=CRS)
    assert scores.sel(year=2021, x=point[0], y=point[1]).values == pytest.approx(1)


def test_two_areas_on_different_grids_answer_together(tmp_path):
    build(tmp_path, 2020, name="fine")
    build(tmp_path, 2020, name="coarse", resolution_m=500)
    assert ec.query(tmp_path, (X + 10, Y + 10), crs=CRS)["site_east"].tolist() == [-150, 50]
    written = ec.clip(tmp_path, to=tmp_path / "{area}.nc")
    assert written == [str(tmp_path / "coarse.nc"), str(tmp_path / "fine.nc")]


def test_a_clip_filters_each_year_by_its_own_values(out):
    clip = ec.clip(out, PART, crs=CRS, where="climate_when > 2019 and site_east > 0")
    assert clip["climate"].notnull().all("climate_band").sum(["y", "x"]).values.tolist() == [0, 15, 15]
    assert clip["site"].notnull().sum() == 3 * 15


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_netcdf_and_zarr_hold_what_the_clip_does(out, tmp_path, suffix):
    triangle, path = (
        shapely.Polygon([(X - 900, Y - 900), (X + 900, Y - 900), (X, Y + 900)]),
        tmp_path / f"a.{suffix}",
    )
    ec.clip(out, to=path, years=2019)
    assert ec.clip(out, triangle, crs=CRS, to=path) == [str(path)]
    with xr.open_dataset(path, decode_coords="all", mask_and_scale=False) as stored:
        xr.testing.assert_equal(stored, ec.clip(out, triangle, crs=CRS))
        assert stored.rio.crs.to_epsg() == 3035 and stored.attrs["data"] == "simulated"
        assert stored["climate"].attrs["band_units"] == "m, m, 1"
    if suffix == "zarr":
        with rasterio.open(f'ZARR:"{path}":/inside') as file:
            assert file.crs.to_epsg() == 3035 and tuple(file.bounds) == triangle.bounds


def test_a_zarr_that_no_query_wrote_is_not_replaced(out, tmp_path):
    xr.Dataset({"mine": ("x", [1])}).to_zarr(tmp_path / "a.zarr", zarr_format=2)
    for target in (tmp_path / "a.zarr", out / "areas/land.zarr"):
        with pytest.raises(ec.InputError, match="no query wrote"):
            ec.clip(out, to=target)


def test_zarr_goes_to_a_bucket(out, monkeypatch):
    with S3Server() as s3:
        for name, value in s3.environment(signed=True).items():
            monkeypatch.setenv(name, value)
        ec.clip(out, PART, crs=CRS, descriptors="site", to=f"{s3.bucket('answers')}/a.zarr")
        keys = {entry["Key"] for entry in s3.client.list_objects_v2(Bucket="answers")["Contents"]}
    assert {"a.zarr/.zmetadata", "a.zarr/site/0.0.0", "a.zarr/site/.zarray"} <= keys


@pytest.mark.parametrize("crs", [None, "EPSG:25831", "+proj=laea +lat_0=42 +lon_0=9 +units=us-ft"])
def test_a_geotiff_in_any_projected_crs_has_each_years_bands_in_place(out, tmp_path, crs):
    words = ["query", str(out), "--year", "2019,2021", "-o", str(tmp_path / "a.tif")]
    assert CliRunner().invoke(application(), words + ["--out-crs", crs] * bool(crs)).exit_code == 0
    with rasterio.open(tmp_path / "a.tif") as file:
        assert file.crs == (crs or CRS) and file.res[0] * file.crs.linear_units_factor[1] == pytest.approx(
            100
        )
        assert file.descriptions[2:5] == ("site_when", "inside", "climate_east_2019")
        values, (x, y) = file.read(), file.transform @ (np.indices(file.shape)[::-1] + 0.5)
    expected = values_at(*transformer(crs or CRS, CRS).transform(x, y), 2021)
    within = (abs(expected[0] - 500) < 3499) & (abs(expected[1] + 500) < 1499)
    np.testing.assert_allclose(values[-3:, within], expected[:, within], atol=50.1 if crs else 0)
    assert np.isnan(values[:, abs(expected[0] - 500) > 3501]).all() and (values[3, within] == 1).all()


def test_a_raster_in_degrees_is_refused(out, tmp_path):
    with pytest.raises(ec.InputError, match="not a projected CRS"):
        ec.clip(out, to=tmp_path / "a.tif", out_crs=4326)
