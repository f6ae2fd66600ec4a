"""Maps of a 10 m region with too few fires for the area to be the background."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.cube.grid import Window, transformer
from embercube.demo.degree_files import write_worldcover
from embercube.demo.tessera_files import quantise, write_tessera
from embercube.runs.output import Output
from tests.support.map_region import AREA, FIRES, GROUND, LAKE, LAVA, frame, write_region
from tests.support.maps import make, read, scores, values_at
from tests.support.processes import embercube
from tests.support.raster_study import X, Y, edit, pixels, write_fires, write_raster
from tests.support.servers.s3 import S3Server


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_region(tmp_path_factory.mktemp("region"))


@pytest.fixture(scope="module")
def made(study):
    return make(study, 2022)


def test_the_map_falls_back_on_the_probe_says_so_and_builds_nothing_per_fire(study, made):
    assert made.record["background"] == "surroundings"
    assert "paper's probe" in made.record["training"] and "falls back" in made.record["training"]
    assert [fire["name"] for fire in made.record["training_fires"]] == ["first", "second"]
    assert {path.name for path in (study.parent / "out").iterdir()} <= {"maps", "state", "embercube.json"}
    assert made.record["drivers"][0]["descriptor"] == "land"


def test_one_model_scores_every_pixel_also_in_the_training_fires(study, made):
    ec.sample(study, study.parent / "sampled", table_only=True, runner=InlineRunner())
    rows = pixels(study.parent / "sampled")
    found = values_at(f"{made.folder}/score.tif", rows["x"], rows["y"])
    np.testing.assert_allclose(found, ec.load_model(made.folder).score(rows), atol=1e-5)
    later = rows["fire"] == "third"
    assert found[later & rows["burned"]].mean() > np.quantile(found[later & ~rows["burned"]], 0.8)


def test_the_masks_follow_their_outlines(made):
    non_burnable, x, y = read(made.folder, "non_burnable")
    np.testing.assert_array_equal(non_burnable, shapely.contains_xy(LAKE, x, y))
    scars = [shapely.Point(*FIRES[name][:2]).buffer(FIRES[name][2]) for name in ("first", "second")]
    burned = shapely.contains_xy(shapely.union_all(scars), x, y)
    np.testing.assert_array_equal(read(made.folder, "recently_burned")[0], burned)


def test_strange_land_is_outside_the_area_of_applicability_and_is_labelled_first(made):
    applicable, x, y = read(made.folder, "applicability")
    lava = shapely.contains_xy(LAVA, x, y)
    assert not applicable[lava].any()
    assert (applicable[~lava] == 1).mean() > 0.85
    area = made.record["applicability"]
    assert area["wrongly_inside"] + area["wrongly_outside"] < 0.01
    first = gpd.read_file(f"{made.folder}/label_first.geojson").to_crs(GROUND.epsg).iloc[0]
    assert first.geometry.intersection(LAVA).area > 0


def test_distant_fires_must_be_named_and_their_publishers_are_credited(tmp_path):
    study = write_region(tmp_path)
    edit(study, "gap_m = 100", "gap_m = 100\nregion_km = 0.3")
    edit(study, "[labels]", 'credit = "County archive"\n[labels]')
    with pytest.raises(ec.InputError, match=r"does not transfer.*--train"):
        make(study, 2022, area=frame(LAVA))
    with pytest.raises(ec.InputError, match="Did you mean 'second'"):
        make(study, 2022, area=frame(LAVA), train=["secnd"])
    result = make(study, 2022, area=frame(LAVA), train="First, third")
    assert "No training fire is near" in result.record["training"]
    assert "Not a forecast" in result.record["training"]
    assert "label_first.csv" in repr(result)
    with rasterio.open(f"{result.folder}/score.tif") as file:
        assert file.tags()["CREDITS"].count("Fire perimeters: County archive") == 1


def test_a_fire_in_another_zone_trains_on_its_own_grid(tmp_path):
    study, far = write_region(tmp_path), GROUND._replace(epsg=32630)
    (tmp_path / "land").mkdir()
    with rasterio.open(tmp_path / "land.tif") as file:
        for name, window in (("here", GROUND), ("far", far)):
            write_raster(tmp_path / f"land/{name}.tif", file.read(), file.descriptions, window)
    gpd.read_file(tmp_path / "fires.gpkg").set_crs(far.epsg, allow_override=True).to_file(
        tmp_path / "far.gpkg"
    )
    for old, new in (("land.tif", "land/*.tif"), ("fires.gpkg", "far.gpkg"), ('"water.tif"', "false")):
        edit(study, old, new)
    result = make(
        study,
        2022,
        train="all",
        descriptor="land",
        area=frame(shapely.Point(*FIRES["third"][:2]).buffer(900)),
    )
    score, x, y = read(result.folder, "score")
    burned = np.hypot(x - FIRES["third"][0], y - FIRES["third"][1]) < FIRES["third"][2]
    assert result.record["new_region"] and np.nanmean(score[burned]) > np.nanquantile(score[~burned], 0.8)


def test_one_fire_smaller_than_a_pixel_trains_a_map(tmp_path):
    study = write_region(tmp_path)
    write_fires(tmp_path, {"speck": (X - 899, Y + 801, 0.5, "2020-07-01")})
    result = make(study, 2022, area=frame(shapely.box(X - 1500, Y, X, Y + 1500)))
    assert result.problems == [] and result.record["validation"]["auc"] is None
    assert np.isfinite(scores(result)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"year": None}, "Give the year"),
        ({"year": 2019}, "earliest nearby is from 2020"),
        ({"area": "0,30,40,50"}, "No UTM zone suits"),
        ({"learner": "lightgmb"}, "Did you mean 'lightgbm'"),
        ({"learner": 3}, "learner is 3; give a scikit-learn classifier"),
        ({"descriptor": "lnad"}, "Did you mean 'land'"),
        ({"zones": "0,0,1,1"}, "no polygon overlaps"),
        ({"area": "0,0,0.1,0.1", "train": "all"}, "does not overlap"),
    ],
)
def test_bad_requests_are_refused_with_a_remedy(study, options, message):
    with pytest.raises(ec.InputError, match=message):
        make(study, **{"year": 2022} | options)


def test_an_embedding_across_a_zone_edge_and_the_equator_has_no_seam(tmp_path):
    """The simulated embedding rises evenly to the north-east, in the stores of both zones."""
    box = (17.985, -0.015, 18.025, 0.015)

    def paint(window, year):
        lon, lat = transformer(window.epsg, 4326).transform(*np.meshgrid(window.x, window.y))
        vectors = np.ones((128, *window.shape), np.float32)
        vectors[0] = 20 * (lon - 18 + lat)
        return quantise(vectors)

    windows = [
        Window.around(epsg, transformer(4326, epsg).transform_bounds(*box), 200) for epsg in (32633, 32634)
    ]
    write_tessera(
        tmp_path / "tessera", [(w, year) for w in windows for year in (2021, 2022)], paint, shard=256
    )
    write_worldcover(tmp_path / "cover", windows[1:], lambda lon, lat: np.where(lat > 0.012, 50, 30))
    fire = gpd.GeoDataFrame(geometry=[shapely.Point(17.997, -0.004).buffer(0.003)], crs=4326)
    fire.to_file(tmp_path / "fire.gpkg")
    study = {
        "fires": [{"path": str(tmp_path / "fire.gpkg"), "name": "south-west", "date": "2022-03-01"}],
        "labels": {"exclusion_m": 50, "margin_m": 500},
        "descriptors": {
            "cover": {"source": "worldcover", "root": str(tmp_path / "cover")},
            "tessera": {"source": "tessera", "root": str(tmp_path / "tessera")},
        },
    }
    result = ec.map_area(study, box, 2023, tmp_path / "out", descriptor="tessera", runner=InlineRunner())
    assert "TESSERA" in result.record["credits"] and "Untested" in result.record["backtest"]
    (score, x, y), (barren, *_) = read(result.folder, "score"), read(result.folder, "non_burnable")
    lon, lat = transformer(result.record["epsg"], 4326).transform(x, y)
    inside = shapely.contains_xy(shapely.box(*box), lon, lat)
    assert (np.isfinite(score) != inside).sum() < 5
    assert ((barren == 1) != (inside & (lat > 0.012))).mean() < 0.005

    model = ec.load_model(result.folder)
    features = pd.DataFrame(1.0, range(inside.sum()), model.features)
    expected = model.score(features.assign(tessera_T000=20 * (lon - 18 + lat)[inside]))
    one_code = abs(model.stages[0].scorer.weights[-1, 0]) / 127
    np.testing.assert_allclose(score[inside], expected, atol=one_code)


def test_the_command_maps_a_box_into_a_bucket_on_a_cluster(study, tmp_path, monkeypatch):
    box = ",".join(map(str, frame(AREA.buffer(-1500)).to_crs(4326).total_bounds))
    frame(AREA).to_file(tmp_path / "zones.gpkg")
    with S3Server() as s3:
        for name, value in s3.environment(signed=True).items():
            monkeypatch.setenv(name, value)
        out = s3.bucket("area") + "/out"
        options = ("--area", box, "--year", 2021, "--name", "box", "--zones", tmp_path / "zones.gpkg")
        done = embercube("map", study, *options, "--out", out, "--workers", 1, "--memory", "2GB")
        assert done.returncode == 0, done.stderr
        assert done.stdout.startswith("Untested on later fires") and "Warning" not in done.stderr
        assert Output.of(out).read_parquet("maps/box/zones.parquet")["burnable_ha"][0] > 200
