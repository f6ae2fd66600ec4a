import json
import shutil

import geopandas as gpd
import pyproj
import pytest
import shapely

from embercube.cube import limits
from embercube.cube.errors import InputError
from embercube.cube.fires.read import UnusableRows, read_fires
from tests.support.perimeters import days, square, write
from tests.support.servers.files import FileServer

TWO = {"name": ["north", "south"], "date": ["2023-07-18", "2024-08-11"]}


@pytest.mark.parametrize("suffix", ["geojson", "shp", "gpkg", "parquet", "fgb", "gdb", "kml", "kmz"])
def test_every_format_gives_the_same_fires(tmp_path, suffix):
    crs = 4326 if suffix.startswith("km") else 3035
    fires = read_fires(write(tmp_path / f"f.{suffix}", crs=crs, **TWO)).sort_values("name")
    assert list(fires) == ["name", "date", "area_ha", "geometry"] and fires.crs == 4326
    assert (list(fires["name"]), days(fires)) == (TWO["name"], TWO["date"])
    geodesic = pyproj.Geod(ellps="WGS84").geometry_area_perimeter(square(20))[0] / 1e4
    assert fires["area_ha"].tolist() == pytest.approx([geodesic] * 2, rel=1e-5)


def test_zips_folders_and_urls_are_read(tmp_path):
    inner = tmp_path / "download" / "my fires"
    inner.mkdir(parents=True)
    write(inner / "f.shp", **TWO)
    write(inner / "f.geojson", **TWO)
    (inner / "._f.shp").write_bytes(b"resource fork")
    archive = shutil.make_archive(tmp_path / "f", "zip", inner.parent)
    with FileServer(tmp_path) as server:
        for path in (archive, inner.parent, f"{server.url}/f.zip"):
            assert list(read_fires(path)["name"]) == TWO["name"]


def test_a_boundary_layer_is_never_taken_for_a_fire(tmp_path):
    path = write(tmp_path / "f.gpkg", **TWO)
    gpd.GeoDataFrame(geometry=[square(side=1)], crs=4326).to_file(path, layer="park")
    with pytest.raises(InputError, match=r"several layers: f, park. Set layer"):
        read_fires(path, date="2023-07-18")
    assert len(read_fires(path, layer="F")) == 2


def test_a_missing_crs_is_asked_for(tmp_path):
    path = write(tmp_path / "f.shp", crs=32634, **TWO)
    gpd.read_file(path).set_crs(None, allow_override=True).set_crs(4326).to_file(tmp_path / "metres.geojson")
    path.with_suffix(".prj").unlink()
    for file, cause in (
        (path, "no coordinate reference system"),
        (tmp_path / "metres.geojson", "out of range"),
    ):
        with pytest.raises(InputError, match=cause):
            read_fires(file)
        assert read_fires(file, crs="EPSG:32634").total_bounds == pytest.approx([20, 38, 21.01, 38.01])


@pytest.mark.parametrize("suffix", ["geojson", "shp", "gpkg", "parquet", "kmz", "zip", "pdf"])
@pytest.mark.parametrize("content", [b"", b"<?xml version='1.0'?><ServiceExceptionReport/>"])
def test_a_broken_file_is_named(tmp_path, suffix, content):
    (tmp_path / f"f.{suffix}").write_bytes(content)
    with pytest.raises(InputError, match=f"f.{suffix} cannot be"):
        read_fires(tmp_path / f"f.{suffix}")


def test_mistakes_name_their_remedy(tmp_path):
    path = write(tmp_path / "fires.gpkg", **TWO)
    for options, remedy in [
        ({"date_column": "dat"}, "Did you mean 'date'"),
        ({"names": ["nort"]}, "Did you mean 'north'"),
        ({"minha": 3}, "Did you mean 'min_ha'"),
        ({"since": 2020}, "since: 2020 is not a date"),
        ({"area": "38,20,39"}, "not four numbers"),
        ({"name": "a", "name_column": "name"}, "not both"),
    ]:
        with pytest.raises(InputError, match=remedy):
            read_fires(path, **options)
    with pytest.raises(InputError, match=r"Did you mean 'fires.gpkg'"):
        read_fires(tmp_path / "fire.gpkg")
    with pytest.raises(InputError, match="only Point geometries"):
        read_fires(write(tmp_path / "p.gpkg", [shapely.Point(1, 2)] * 2, **TWO))


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "shp"])
@pytest.mark.parametrize("name", ["POLYGONS", "VECTOR_BYTES", "VERTICES"])
def test_input_past_a_limit_is_refused(tmp_path, monkeypatch, name, suffix):
    monkeypatch.setattr(limits, name, limit := getattr(limits, name)._replace(most=1))
    with pytest.raises(InputError, match=rf"^\S*f.{suffix} has over 1 .*, the limit. {limit.remedy}.$"):
        read_fires(write(tmp_path / f"f.{suffix}", **TWO))


def test_one_geojson_feature_may_be_as_intricate_as_its_limit(tmp_path, monkeypatch):
    outline = shapely.segmentize(square(), 0.04 / 1_300_000)
    (path := tmp_path / "f.geojson").write_text(
        '{"type": "FeatureCollection", "features": [{"type": "Feature", "properties": {}, '
        f'"geometry": {shapely.to_geojson(outline)}}}]}}'
    )
    assert read_fires(path, date="2023-07-18").geometry[0].area == pytest.approx(outline.area)
    monkeypatch.setattr(limits, "FEATURE_VERTICES", limits.FEATURE_VERTICES._replace(most=100_000))
    with pytest.raises(InputError, match=r"A feature of .*f.geojson has over 100,000 vertices.*GeoPackage"):
        read_fires(path, date="2023-07-18")


def test_the_size_limit_counts_all_that_is_read(tmp_path, monkeypatch):
    files = [write(tmp_path / f"{name}.geojson", **TWO) for name in "ab"]
    most = files[0].stat().st_size
    monkeypatch.setattr(limits, "VECTOR_BYTES", limits.VECTOR_BYTES._replace(most=most))
    assert len(read_fires(tmp_path, layer="a")) == 2
    with pytest.raises(InputError, match="the limit"):
        read_fires(tmp_path)
    with FileServer(tmp_path) as server, pytest.raises(InputError, match=r"c\.geojson has over"):
        (tmp_path / "c.geojson").write_text(files[0].read_text() + " ")
        read_fires(f"{server.url}/c.geojson")
    with pytest.raises(InputError, match="the limit"):
        read_fires(write(tmp_path / "wide.shp", **TWO, **{f"note{n}": ["x" * 200] * 2 for n in range(9)}))


def test_bad_rows_are_reported_and_lose_no_other_fire(tmp_path):
    shapes = [square(), square(21), None, shapely.LineString([(0, 0), (1, 1)]), shapely.box(-179, 0, 179, 1)]
    dates = ["2023-07-18", "18/07/23", *["2023-07-18"] * 3]
    path, problems = write(tmp_path / "f.geojson", shapes, name=list("abcde"), date=dates), []
    assert list(read_fires(path, problems=problems)["name"]) == ["a"]
    assert [(p.row, p.field) for p in problems] == [(2, "date"), *((n, "geometry") for n in (3, 4, 5))]
    assert "antimeridian" in problems[-1].message
    with pytest.warns(UnusableRows, match=r"f.geojson, row 2 \(b\), date: .*ambiguous"):
        read_fires(path)


def test_a_bad_row_outside_the_filters_is_not_wanted(tmp_path):
    path, problems = write(tmp_path / "f.gpkg", date=["2023-07-18", "x", "x"], YEAR_=[2023, 1911, 2021]), []
    read_fires(path, since="2018-01-01", problems=problems)
    assert [problem.wanted for problem in problems] == [False, True]


def test_invalid_shapes_keep_their_area(tmp_path):
    bow_tie = shapely.Polygon([(20, 38), (20.01, 38.01), (20.01, 38), (20, 38.01)])
    overlapping = shapely.MultiPolygon([square(21), square(21.005)])
    island_as_hole = shapely.Polygon(square(22).exterior, [square(22.02).exterior])
    mixed = shapely.GeometryCollection([square(23), shapely.Point(0, 0)])
    shapes = [bow_tie, overlapping, island_as_hole, mixed]
    fires = read_fires(write(tmp_path / "f.geojson", shapes, name=list("abcd")), date="2023-07-18")
    assert fires.is_valid.all()
    assert shapely.area(fires.geometry.to_numpy()) * 1e4 == pytest.approx([0.5, 1.5, 2, 1])


def test_rows_of_one_fire_are_joined_and_namesakes_kept_apart(tmp_path):
    shapes = [square(), square(23.55), square(23.51), square(), square(25), square(23.49)]
    dates = ["2023-07-18", "2023-07-18", "2023-07-21", "2020-07-18", "2023-07-18", "2023-07-18"]
    fires = read_fires(write(tmp_path / "f.gpkg", shapes, name=["Creek"] * 4 + ["CREEK", "Oak"], date=dates))
    assert days(fires) == ["2023-07-18", "2020-07-18", "2023-07-18", "2023-07-18"]
    assert (fires["area_ha"] / fires["area_ha"][1]).tolist() == pytest.approx([3, 1, 1, 1])
    assert fires["name"][1] == "Creek-2020" and fires["name"].str.lower().is_unique


def test_mtbs_columns_are_recognised(tmp_path):
    columns = {
        "Event_ID": ["CA1", "CA2", "CA3"],
        "Incid_Name": ["CAMP", "UNNAMED", "UNIT 4"],
        "Incid_Type": ["Wildfire", "Unknown", "Prescribed Fire"],
        "Ig_Date": ["2018/11/08"] * 3,
    }
    assert list(read_fires(write(tmp_path / "f.shp", **columns))["name"]) == ["CAMP", "CA2-2018-11-08"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "ab"),
        ({"prescribed": True}, "abc"),
        ({"since": "2022-01-01"}, "b"),
        ({"until": "2021-12-31"}, "a"),
        ({"min_ha": 200}, "b"),
        ({"max_ha": 200}, "a"),
        ({"area": (20.9, 37, 30, 39)}, "b"),
        ({"names": "A"}, "a"),
        ({"where": {"cause": [9, 14]}}, "b"),
        ({"where": {"CAUSE": 9}, "name": "z"}, "z"),
        ({"expect": {"lon": 20, "lat": 38}}, "a"),
    ],
)
def test_filters_choose_fires(tmp_path, options, expected):
    path = write(
        tmp_path / "f.gpkg",
        [square(20), square(21, side=0.02), square(22)],
        name=list("abc"),
        date=["2021-12-31", "2022-01-01", "2022-06-01"],
        CAUSE=[1.0, 9.0, None],
        FireType=["Wildland", None, "RX"],
    )
    assert "".join(read_fires(path, **options)["name"]) == expected


def test_a_geojson_feature_with_a_misspelt_type_is_not_lost(tmp_path):
    path = write(tmp_path / "f.geojson", **TWO)
    collection = json.loads(path.read_text())
    collection["features"][0]["properties"]["source"] = {"geometry": "surveyed"}
    path.write_text(json.dumps(collection))
    assert len(read_fires(path)) == 2
    collection["features"][1]["type"] = "feature"
    path.write_text(json.dumps(collection))
    with pytest.raises(InputError, match='feature 2: its "type" must be exactly "Feature"'):
        read_fires(path)
