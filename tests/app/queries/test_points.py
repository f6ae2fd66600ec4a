import json
import shutil

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

import embercube as ec
from embercube import InputError
from embercube.cluster.runner import InlineRunner
from embercube.cube.query import points as points_module
from embercube.queries.functions import query
from tests.support import query_cubes as simulated
from tests.support.query_cubes import BORDER, EPSG, LAYERS, X, Y
from tests.support.servers.files import FileServer
from tests.support.servers.s3 import S3Server

FEATURES = [f"{name}_{band}" for name, layer in LAYERS.items() for band in layer.bands]


def frame(xy, crs=EPSG, **columns):
    return gpd.GeoDataFrame(columns, geometry=shapely.points(xy), crs=crs)


@pytest.fixture(scope="module")
def scattered():
    rng = np.random.default_rng(0)
    xy = np.r_[
        rng.uniform(-5500, 5500, (3000, 2)) + np.array([X, Y]), rng.uniform(-2500, 2500, (1000, 2)) + BORDER
    ]
    return frame(xy, id=np.arange(len(xy)))


@pytest.mark.parametrize("crs", [EPSG, 4326, 3857])
def test_points_in_any_crs_match_xarray(out, truth, scattered, crs):
    expected = []
    for epsg, pixels in truth.groupby("epsg"):
        here = scattered.to_crs(epsg).geometry
        centres = pd.DataFrame(
            {"id": scattered["id"], "x": here.x // 10 * 10 + 5, "y": here.y // 10 * 10 + 5}
        )
        expected.append(centres.merge(pixels))
    expected = pd.concat(expected).sort_values(["id", "fire"])
    found = query(out, scattered.to_crs(crs))
    assert found.crs == crs and found["id"].is_monotonic_increasing
    assert set(found["id"]) == set(scattered["id"])
    assert set(found["id"][~found["covered"]]) == set(scattered["id"]) - set(expected["id"])
    covered = found[found["covered"]].sort_values(["id", "fire"])
    assert covered["id"].duplicated().any() and list(covered["fire"]) == list(expected["fire"])
    columns = ["id", "x", "y", "lon", "lat", "block", *FEATURES]
    np.testing.assert_array_equal(covered[columns].astype(float), expected[columns].astype(float))
    np.testing.assert_array_equal(covered["burned"].fillna(-1), expected["label"].clip(lower=-1))


def test_sampled_pixels_come_back_as_in_the_pixel_table(out):
    pixels = pd.read_parquet(out / "pixels.parquet")
    found = query(out, frame(pixels[["lon", "lat"]].to_numpy(), 4326, wanted=pixels["fire"]))
    found = pd.DataFrame(found[found["fire"] == found["wanted"]])
    pd.testing.assert_frame_equal(found[pixels.columns], pixels, check_dtype=False)


@pytest.mark.parametrize("single", [False, True])
def test_padding_missing_tiles_and_far_places_keep_their_rows(built, single):
    xy = [
        (X - 1300, Y + 1300),
        (X - 9000, Y + 9000),
        (X + 50, Y - 50),
        (X - 2805, Y + 1300),
        (X - 1300, Y + 2815),
    ]
    points = pd.concat(
        [frame(xy).to_crs(4326), frame([(-159, 37.9), (111, 0), (0, 90)], 4326)], ignore_index=True
    )
    points.loc[8, "geometry"], points.loc[9, "geometry"] = None, shapely.Point()
    found = query(built.cubes["corner"] if single else built, points, fires="CORNER")
    assert list(found["covered"]) == [True] + [False] * 9
    assert found.drop(columns=["geometry", "covered"])[1:].isna().all(axis=None)
    assert (found["label"][0], found["burned"][0]) == ("burned", 1)


def test_a_pixel_owns_its_north_and_west_edges(out):
    corners = np.array([X - 1500, Y + 1500]) + 10 * np.arange(30)[:, None]
    found = query(out, frame(corners).to_crs(4326), fires="corner")
    np.testing.assert_array_equal(found[["x", "y"]], corners + np.array([5, -5]))


def test_clashing_columns_and_the_index_are_kept(out):
    own = {"fire": ["mine"], "cube_fire": [1], "burned": ["yes"], "covered": [0.5], "plain_a": ["z"]}
    points = frame([(X - 1300, Y + 1300)], **own).rename_geometry("x").set_axis(["site"])
    before = points.copy()
    found = query(out, points)
    pd.testing.assert_frame_equal(found[points.columns], before)
    pd.testing.assert_frame_equal(points, before)
    ours = found.loc["site", ["cube_cube_fire", "cube_burned", "cube_covered", "cube_x"]]
    assert list(ours) == ["corner", 1, True, X - 1295]


def test_filters_drop_covered_rows_only(out, scattered):
    everything = query(out, scattered)
    found = query(out, scattered, label="control", where="plain_a > 0")
    wanted = ~everything["covered"] | ((everything["label"] == "control") & (everything["plain_a"] > 0))
    pd.testing.assert_frame_equal(found, everything[wanted])


def test_pairs_tables_geometries_and_no_points_at_all(out):
    points = frame([(X - 1300, Y + 1300)]).to_crs(4326)
    lon, lat = points.geometry.x[0], points.geometry.y[0]
    forms = [(lon, lat), [(lon, lat)], f"{lon}, {lat}", points.geometry, points.geometry[0]]
    for form in [*forms, pd.DataFrame({"Longitude": [lon], "Latitude": [lat]})]:
        assert list(query(out, form)["x"]) == [X - 1295]
    assert list(query(out, (X - 1300, Y + 1300), crs=EPSG)["x"]) == [X - 1295]
    assert list(query(out, points[:0]).columns) == list(query(out, points).columns)


def test_batches_stream_to_the_same_table(out, scattered, tmp_path, monkeypatch):
    points = scattered.sort_values(
        "id", key=lambda ids: ids.isin(query(out, scattered).dropna(subset="fire")["id"])
    )
    expected = query(out, points).reset_index(drop=True)
    monkeypatch.setattr(points_module, "POINTS_PER_BATCH", 700)
    assert query(out, points, to=tmp_path / "a.parquet") == len(expected)
    stored = gpd.read_parquet(tmp_path / "a.parquet")
    assert stored.crs == EPSG
    pd.testing.assert_frame_equal(stored[expected.columns], expected, check_dtype=False)
    query(out, points, to=tmp_path / "a.csv")
    text = pd.read_csv(tmp_path / "a.csv")
    np.testing.assert_array_equal(text[FEATURES].astype("f4"), expected[FEATURES])
    assert set(text["fire"].dropna()) == {"corner", "'=twin", "early", "west", "east"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "a.parquet"]


def test_only_the_chunks_under_the_points_are_fetched(out):
    with FileServer(out) as server:
        found = query(
            server.url, [(X - 1300, Y + 1300), (X - 1310, Y + 1310)], crs=EPSG, descriptors="square"
        )
    assert list(found["fire"]) == ["corner"] * 2
    shards = {f"/cubes/corner.zarr/{name}": 2 for name in ("square/c/0/0/0", "label/c/0/0", "block/c/0/0")}
    assert server.requests == {"/embercube.json": 2, "/cubes/corner.zarr/zarr.json": 1, **shards}
    assert server.bytes["/cubes/corner.zarr/square/c/0/0/0"] <= (256 * 16 + 4) + (6 * 64 * 64 + 16)


def test_a_study_of_a_thousand_cubes_opens_only_those_under_a_point(out, tmp_path):
    shutil.copytree(out, tmp_path / "out")
    manifest = json.loads((out / "embercube.json").read_text())
    for n in range(1000):
        bounds = [300_000, 3_000_000 + 1000 * n, 320_000, 3_020_000 + 1000 * n]
        manifest["fires"].append(
            {"name": f"f{n}", "slug": f"f{n}", "date": "2020-01-01", "epsg": 32630 + n % 8}
        )
        manifest["fires"][-1]["bounds"] = bounds
    (tmp_path / "out/embercube.json").write_text(json.dumps(manifest))
    assert list(query(tmp_path / "out", (X - 1300, Y + 1300), crs=EPSG)["fire"]) == ["corner"]
    assert len(query(tmp_path / "out", box=(X - 1300, Y + 1300, X - 1200, Y + 1400), crs=EPSG)) == 100


def test_an_object_store_gives_the_same_rows_and_takes_the_answer(out, scattered, tmp_path, monkeypatch):
    with S3Server() as s3:
        for name, value in s3.environment(signed=True).items():
            monkeypatch.setenv(name, value)
        url = s3.upload(out / "cubes/corner.zarr", "queries", "out/cubes/corner.zarr")
        s3.client.upload_file(out / "embercube.json", "queries", "out/embercube.json")
        expected = query(out, scattered, fires="corner")
        pd.testing.assert_frame_equal(query(url, scattered), expected)
        query("s3://queries/out", scattered, fires="corner", to="s3://queries/answer.parquet")
        s3.client.download_file("queries", "answer.parquet", tmp_path / "answer.parquet")
    np.testing.assert_array_equal(gpd.read_parquet(tmp_path / "answer.parquet")[FEATURES], expected[FEATURES])


def test_a_lost_shard_is_an_error_and_leaves_an_earlier_answer_whole(out, scattered, tmp_path):
    shutil.copytree(out, tmp_path / "out")
    (tmp_path / "out/cubes/corner.zarr/plain/c/0/0/0").unlink()
    (answer := tmp_path / "answer.csv").write_text("earlier")
    with pytest.raises(OSError, match="is missing"):
        query(tmp_path / "out", scattered, to=answer)
    assert answer.read_text() == "earlier"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": (X, Y)}, "for metres, set crs"),
        ({"points": "23,5,37,9"}, "decimal points"),
        ({"points": frame([(1, 2)], None)}, "no CRS"),
        ({"points": shapely.box(0, 0, 1, 1)}, "not one point"),
        ({"polygons": shapely.Point(0, 0)}, "Give polygons only"),
        ({"box": (24, 38, 23, 39)}, "west below east"),
        ({"box": (0, 0, 1, 1), "points": (0, 0)}, "not several"),
        ({"fires": "cornr"}, "Did you mean 'corner'"),
        ({"descriptors": "plane"}, "Did you mean 'plain'"),
        ({"points": (0, 0), "crs": "metres"}, "not a known CRS"),
        ({"to": "rows.xlsx"}, "can be written as"),
        ({"points": "sites.csv", "to": "./sites.csv"}, "would be overwritten"),
    ],
)
def test_bad_input_is_explained(out, arguments, message):
    with pytest.raises(InputError, match=message):
        query(out, **arguments)


def test_a_runs_own_files_are_not_overwritten(out):
    with pytest.raises(InputError, match="files that a run writes"):
        query(out, (0, 0), to=out / "pixels.parquet/corner.parquet")


def test_a_folder_that_holds_no_cubes_is_refused(tmp_path):
    with pytest.raises(InputError, match="neither an embercube output nor a cube"):
        query(tmp_path, (0, 0))


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_named_index_and_awkward_columns_reach_the_file(out, tmp_path, name):
    points = frame(
        [(X - 1300, Y + 1300), (0, 0)], tags=[["a"], ["b", "c"]], mixed=[1, "=x"], blank=[None, None]
    )
    points["seen"], points["second"] = pd.to_datetime(["2023-07-18", None]), points.geometry
    query(out, points.set_axis(pd.Index(["p", "q"], name="site")), to=tmp_path / name)
    stored = (pd.read_csv if name == "a.csv" else pd.read_parquet)(tmp_path / name)
    assert list(stored["site"]) == ["p", "q"] and stored["second"][1] == "POINT (0 0)"
    assert stored["tags"][1] == "['b', 'c']" and stored["mixed"][1] == "'" * (name == "a.csv") + "=x"


def test_a_fire_is_found_by_its_cubes_name(tmp_path):
    study = simulated.study(tmp_path, {"Oak Hill": simulated.FIRES["corner"]})
    ec.build(study, tmp_path / "out", runner=InlineRunner())
    found = ec.query(tmp_path / "out", simulated.FIRES["corner"][:2], crs=simulated.EPSG, fires="Oak_Hill")
    assert list(found["fire"]) == ["Oak Hill"]
