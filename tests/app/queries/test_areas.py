import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.features
import shapely
import xarray as xr

import embercube as ec
from embercube.cube.maps import tiff_blocks
from embercube.cube.query.filters import parse_filters
from embercube.cube.sources import worldcover
from embercube.queries.functions import clip, polygon_stats, query
from tests.support.query_cubes import BORDER, EPSG, X, Y
from tests.support.servers.files import FileServer

RING = (
    shapely.Point(X - 1503, Y + 1201).buffer(1702).difference(shapely.Point(X - 1400, Y + 1000).buffer(303))
)
SHAPES = {
    "ring": RING,
    "parts": shapely.MultiPolygon([shapely.Point(X - d, Y + d).buffer(111) for d in (1, 901)]),
    "border": shapely.Point(BORDER).buffer(1900),
    "speck": shapely.box(X - 1299, Y + 1301, X - 1298, Y + 1302),
    "padding": shapely.Point(X - 9000, Y + 9000).buffer(200),
    "left out": shapely.box(X, Y - 150, X + 150, Y),
}
POLYGONS = gpd.GeoDataFrame({"name": list(SHAPES)}, geometry=list(SHAPES.values()), crs=EPSG)
KEY = ["name", "fire", "y", "x"]


@pytest.fixture(scope="module")
def inside(truth):
    """The pixels of each polygon, by shapely."""
    return pd.concat(
        pixels[shapely.contains_xy(shape, pixels["x"], pixels["y"])].assign(name=name)
        for epsg, pixels in truth.groupby("epsg")
        for name, shape in zip(SHAPES, POLYGONS.to_crs(epsg).geometry, strict=True)
    ).sort_values(KEY)


def places(table):
    return set(zip(table["fire"], table["x"], table["y"], strict=True))


def test_polygons_hold_the_pixel_centres_that_shapely_finds(out, inside):
    found = query(out, polygons=POLYGONS).sort_values(KEY)
    columns = [*KEY, "block", "scaled_b3", "square_b5", "plain_b c", "cover_class"]
    pd.testing.assert_frame_equal(
        pd.DataFrame(found[columns]).reset_index(drop=True),
        inside[columns].reset_index(drop=True),
        check_dtype=False,
    )
    np.testing.assert_array_equal(found.geometry.x, found["lon"])


def test_a_box_in_degrees_follows_the_parallels(out, truth):
    west, south, east, north = 20, 37.905, 23.92, 37.91
    expected = truth[truth["lon"].between(west, east) & truth["lat"].between(south, north)]
    assert len(expected) > 1000
    assert (
        len(places(query(out, box=(west, south, east, north), descriptors="cover")) ^ places(expected)) <= 2
    )


def test_a_box_round_the_world_holds_every_pixel(out, truth):
    found = polygon_stats(out, "-180,-90,180,90", descriptors="cover")
    assert dict(zip(found["fire"], found["pixels"], strict=True)) == dict(truth["fire"].value_counts())


def test_a_long_edge_in_a_file_stays_straight_in_its_own_crs(out, tmp_path):
    strip = shapely.box(X - 200_000, Y + 1300, X + 200_000, Y + 1320)
    gpd.GeoSeries([strip], crs=EPSG).to_file(tmp_path / "strip.gpkg")
    assert set(query(out, polygons=tmp_path / "strip.gpkg", fires="corner")["y"]) == {Y + 1305, Y + 1315}


def test_neighbours_whose_edge_runs_through_centres_share_no_pixel(out):
    boxes = [(X - 1305 + step, Y + 1305, X - 1205 + step, Y + 1405) for step in (0, 100)]
    found = query(out, polygons=boxes, crs=EPSG)
    assert len(found) == len(places(found)) == 200
    assert list(found["place"].value_counts()) == [100, 100]


@pytest.mark.parametrize(
    ("filters", "test"),
    [
        ({"label": "Burned"}, "label == 1"),
        (
            {"label": [0, "edge"], "block": "1114, 1115,1149"},
            "label in (0, -2) and block in (1114, 1115, 1149)",
        ),
        ({"land_cover": "tree_cover,80"}, "cover_class in (10, 80)"),
        ({"where": "scaled_b0>100 AND SQUARE_b1 <= -0.25"}, "scaled_b0 > 100 and square_b1 <= -0.25"),
        (
            {"where": ["plain_b c != 0", "plain_a = 0.3"]},
            "`plain_b c` ** 2 > 0 and abs(plain_a - 0.3) < 1e-6",
        ),
        ({"where": "cover_class != water & burned != 1"}, "cover_class in (10, 20) and label == 0"),
    ],
)
def test_filters_match_pandas(out, truth, filters, test):
    expected = truth.query(test)
    assert len(expected)
    assert places(query(out, descriptors="cover", **filters)) == places(expected)


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"where": "__import__('os').getcwd() > 0"}, "there is no column"),
        ({"where": "plain_a > 1 + 1"}, "is not a number"),
        ({"where": "plain_a > 0,3"}, "decimal point"),
        ({"where": "plain_a > nan"}, "is not a number"),
        ({"where": "plain_a > 1 or plain_d > 1"}, "join several with 'and'"),
        ({"where": "plane_a > 1"}, "Did you mean 'plain_a'"),
        ({"label": "burnd"}, "Did you mean 'burned'"),
        ({"land_cover": 11}, "Choose from: Tree cover"),
    ],
)
def test_a_filter_is_text_and_never_code(out, filters, message):
    with pytest.raises(ec.InputError, match=message):
        query(out, **filters)


def test_a_filter_spares_the_chunks_that_it_empties(out):
    with FileServer(out) as server:
        query(server.url, fires="corner", label="burned", descriptors="square")
    fetched = {path: size for path, size in server.bytes.items() if "/square/" in path}
    assert list(fetched) == ["/cubes/corner.zarr/square/c/0/0/0"]
    assert sum(fetched.values()) <= 4100 + 4 * (6 * 64 * 64 + 16)


def test_statistics_match_pandas(out, inside):
    found = polygon_stats(out, POLYGONS)
    assert list(found["name"].unique()) == list(SHAPES) and found.crs == EPSG
    empty = found[found["pixels"] == 0].set_index("name")["covered"]
    assert dict(empty) == {"speck": True, "padding": False, "left out": False}
    found = found[found["pixels"] > 0].set_index(["name", "fire"]).sort_index()
    groups = inside.groupby(["name", "fire"])
    np.testing.assert_array_equal(found["pixels"], groups.size())
    np.testing.assert_array_equal(found["burned_pixels"], groups["label"].agg(lambda codes: sum(codes == 1)))
    np.testing.assert_array_equal(
        found["cover_Shrubland_pixels"], groups["cover_class"].agg(lambda c: sum(c == 20))
    )
    for column in ("scaled_b2", "square_b0", "plain_b c"):
        values = inside.astype({column: float}).groupby(["name", "fire"])[column]
        for name in ("count", "mean", "std", "min", "max"):
            expected = values.std(ddof=0) if name == "std" else values.agg(name)
            np.testing.assert_allclose(found[f"{column}_{name}"], expected, rtol=1e-9)


@pytest.mark.parametrize("label", [None, "burned"])
def test_a_pixel_that_two_cubes_hold_is_flagged_or_counted_once(built, inside, label):
    ring = inside[(inside["name"] == "ring") & ((inside["label"] == 1) | (label is None))]
    shared = ring.duplicated(["x", "y"], keep=False).groupby(ring["fire"]).sum()
    by_cube = polygon_stats(built, RING, crs=EPSG, label=label).set_index("fire")
    assert dict(by_cube["shared_pixels"][shared.index]) == dict(shared)
    once = ring.sort_values("fire", key=lambda fire: fire.map(built.fires.index)).drop_duplicates(["x", "y"])
    [pooled] = polygon_stats(built, RING, crs=EPSG, label=label, pooled=True).to_dict("records")
    assert pooled["pixels"] == len(once)
    assert pooled["plain_a_mean"] == pytest.approx(once["plain_a"].astype(float).mean())


def test_pooling_across_a_zone_border_counts_the_ground_once(out):
    circle = shapely.Point(BORDER).buffer(1200)
    assert polygon_stats(out, circle, crs=EPSG)["pixels_ha"].sum() > 1.5 * circle.area / 1e4
    assert polygon_stats(out, circle, crs=EPSG, pooled=True)["pixels_ha"][0] == pytest.approx(
        circle.area / 1e4, 0.005
    )


def test_a_clip_equals_the_masked_cube_in_xarray_and_geotiff(built, tmp_path):
    options = {"crs": EPSG, "fires": "corner", "where": "plain_a > 0"}
    found = clip(built, RING, **options)
    assert found["scaled"].chunks and found.rio.crs.to_epsg() == EPSG
    cube = ec.open_cube(built.cubes["corner"]).sel(x=found["x"], y=found["y"]).compute()
    within = rasterio.features.geometry_mask([RING], cube["label"].shape, found.rio.transform(), invert=True)
    kept = within & (cube["plain"][0].to_numpy() > 0)
    for name in ("scaled", "square", "plain", "cover"):
        np.testing.assert_array_equal(found[name], cube[name].where(xr.DataArray(kept, dims=("y", "x"))))
    np.testing.assert_array_equal(found["block"], np.where(kept, cube["block"], -1))
    [path] = clip(built, RING, to=tmp_path / "ring.tif", descriptors=["square", "plain"], **options)
    with rasterio.open(path) as file:
        assert (file.transform, file.crs.to_epsg()) == (found.rio.transform(), EPSG)
        assert file.descriptions[5:] == ("square_b5", "plain_a", "plain_b c", "plain_d", "label", "block")
        assert file.tags()["DATA"] == "simulated"
        np.testing.assert_array_equal(file.read()[:9], np.r_[found["square"], found["plain"]])
        np.testing.assert_array_equal(file.read(10), np.where(kept, cube["label"], np.nan))


def test_rasters_of_several_cubes_need_a_name_each(out, tmp_path):
    with pytest.raises(ec.InputError, match="3 match"):
        clip(out, RING, crs=EPSG, to=tmp_path / "one.tif")
    with pytest.raises(ec.InputError, match="reaches the area"):
        clip(out, SHAPES["left out"], crs=EPSG)
    written = clip(out, RING, crs=EPSG, descriptors="square", to=tmp_path / "{fire}.tif")
    assert sorted(written) == sorted(map(str, tmp_path.iterdir())) and len(written) == 3


def test_an_area_that_matches_nothing_gives_a_typed_empty_table(out, tmp_path):
    assert query(out, box=(0, 0, 1, 1), to=tmp_path / "none.parquet") == 0
    assert set(gpd.read_parquet(tmp_path / "none.parquet")) == set(query(out, box=(0, 0, 1, 1))) > {"plain_a"}


def test_land_cover_takes_the_names_of_worldcovers_own_legend():
    layers = {"worldcover": worldcover.LAYER}
    legend = "10,shrubland,Grassland,Cropland,Built-up,Bare / sparse vegetation,Snow and ice"
    legend += ",Permanent water bodies,Herbaceous wetland,Mangroves,Moss and lichen"
    assert parse_filters(layers, land_cover=legend)[0].values == tuple(worldcover.CLASSES)
    assert parse_filters(layers, land_cover="Tree cover,shrubs")[0].values == (10, 20)


def test_a_clip_of_far_apart_polygons_is_missing_between_them(built, tmp_path):
    specks = [shapely.Point(X - d, Y + d).buffer(150) for d in (400, 2900)]
    options = {"crs": EPSG, "fires": "corner", "descriptors": "plain"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiff_blocks, "BLOCK", 80)
        [path] = clip(built, specks, to=tmp_path / "specks.tif", **options)
    with rasterio.open(path) as file:
        assert file.block_shapes[0][0] < file.width / 3 and file.overviews(1)
        np.testing.assert_array_equal(file.read([1, 2, 3]), clip(built, specks, **options)["plain"])
        assert np.isfinite(file.read(1, out_shape=(file.height // 2, file.width // 2))).any()
