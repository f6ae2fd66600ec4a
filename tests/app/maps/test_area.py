import json
import pickle
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.cube.grid import Window, transformer
from embercube.cube.maps.styles import LAYERS
from embercube.cube.sources.raster import Raster
from embercube.demo.degree_files import write_worldcover
from embercube.demo.tessera_files import quantise, write_tessera
from embercube.mapping import map_area
from embercube.maps.models import load_model
from embercube.runs.output import Output
from tests.support.map_region import AREA, FIRES, GROUND, LAKE, LAVA, frame, read, values_at, write_region
from tests.support.processes import embercube
from tests.support.raster_study import X, Y, edit, pixels, times, write_raster
from tests.support.servers.s3 import S3Server

ZONES = frame(
    shapely.Point(X + 900, Y + 900).buffer(1000),
    shapely.box(X + 3000, Y - 4000, X + 6000, Y),
    shapely.box(X + 50_000, Y, X + 51_000, Y + 1000),
    name=["=lake side", "edge", "away"],
)


def make(study, year=2022, out="out", **options):
    options = {"runner": InlineRunner(), "backtest": False} | options
    return map_area(
        study, options.pop("area", study.parent / "county.gpkg"), year, study.parent / out, **options
    )


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_region(tmp_path_factory.mktemp("region"))


@pytest.fixture(scope="module")
def made(study):
    return make(study, zones=ZONES, backtest=True)


def folds_of(model, rows):
    blocks = {(column, row): fold for _, column, row, fold in model.folds.blocks.tolist()}
    squares = (rows[["x", "y"]] // model.folds.side).astype(int).itertuples(index=False)
    return np.array([blocks.get(tuple(square), -1) for square in squares])


@pytest.mark.parametrize(("learner", "descriptor"), [("linear", "mixed"), ("lightgbm", "mixed")])
def test_map_values_equal_the_model_applied_to_the_sampled_pixels(study, learner, descriptor):
    result = make(study, learner=learner, descriptor=descriptor, name=learner)
    model, rows = load_model(result.folder), pixels(study.parent / "out")
    scores = np.array([model.score(rows, member) for member in range(len(model.members))])
    fold = folds_of(model, rows)
    assert set(fold) == {-1, 0, 1, 2, 3, 4}
    found = values_at(f"{result.folder}/score.tif", rows["x"], rows["y"])
    np.testing.assert_allclose(found, scores[fold, np.arange(len(rows))], atol=1e-5)
    spread = values_at(f"{result.folder}/spread.tif", rows["x"], rows["y"])
    np.testing.assert_allclose(spread, scores[:-1].std(axis=0, ddof=1), atol=1e-5)


def test_each_training_block_is_scored_by_a_model_that_saw_it_in_no_fire(study, made):
    rows = pixels(study.parent / "out").query("fire in ['first', 'second']")
    assert [fire["name"] for fire in made.record["training_fires"]] == ["first", "second"]
    fold, x = folds_of(load_model(made.folder), rows), rows.filter(like="land_").astype(float)
    assert fold.min() == 0
    found = values_at(f"{made.folder}/score.tif", rows["x"], rows["y"])
    for own in range(5):
        burned = rows["burned"][fold != own]
        oracle = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-9)).fit(x[fold != own], burned)
        expected = oracle.decision_function(x[fold == own]) - np.log(burned.mean() / (1 - burned.mean()))
        np.testing.assert_allclose(found[fold == own], expected, atol=2e-3)


def test_every_layer_is_a_styled_cog_that_carries_the_statements(made):
    for name in LAYERS:
        with rasterio.open(f"{made.folder}/{name}.tif") as file:
            assert (file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"], file.overviews(1)) == ("COG", [2])
            assert tuple(file.bounds) == AREA.bounds
            tags = file.tags()
            assert "not to be used" in tags["STATEMENT"]
            assert tags["DATA"].startswith("Simulated")
            assert "On later fires (3 in 2021–2023)" in tags["BACKTEST"]
            if name == "classes":
                assert len({file.colormap(1)[code] for code in range(1, 6)}) == 5
        assert ElementTree.parse(f"{made.folder}/{name}.qml").find("pipe/rasterrenderer") is not None
    assert Path(made.folder, "preview.png").read_bytes().startswith(b"\x89PNG")
    assert "On later fires" in Path(made.folder, "README.txt").read_text()


def test_classes_are_fifths_of_the_burnable_land_and_masks_follow_their_outlines(made):
    (score, x, y), (classes, *_) = read(made.folder, "score"), read(made.folder, "classes")
    lake = shapely.contains_xy(LAKE, x, y)
    np.testing.assert_array_equal(read(made.folder, "non_burnable")[0], lake)
    land = np.isfinite(score) & ~lake
    np.testing.assert_array_equal(classes, land * (1 + np.searchsorted(made.record["class_breaks"], score)))
    np.testing.assert_allclose(np.bincount(classes[land])[1:] / land.sum(), 0.2, atol=1e-4)
    np.testing.assert_allclose(
        pd.read_csv(f"{made.folder}/classes.csv")["ha"].sum(), land.sum() / 100, rtol=2e-3
    )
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
    assert first["rank"] == 1
    assert first.geometry.intersection(LAVA).area > 0


def test_the_zones_table_matches_the_layers(made):
    (score, x, y), (classes, *_) = read(made.folder, "score"), read(made.folder, "classes")
    for zone, row in zip(ZONES.geometry[:2], made.zones.itertuples(), strict=False):
        inside = shapely.contains_xy(zone, x, y)
        land = inside & (classes > 0)
        assert row.mapped_ha == pytest.approx(inside.sum() / 100, rel=2e-3)
        assert row.mean_score == pytest.approx(score[land].mean(), rel=1e-4)
        assert row.very_high_share == pytest.approx((classes[land] == 5).mean(), rel=1e-4)
    assert made.zones["mapped_ha"][2] == 0
    assert pd.read_csv(f"{made.folder}/zones.csv")["name"][0] == "'=lake side"


def test_a_saved_model_holds_no_pickle_and_draws_the_same_map(study, made, monkeypatch):
    for name in ("load", "loads"):
        monkeypatch.setattr(pickle, name, None)
    model = load_model(f"{made.folder}/model.zip")
    monkeypatch.undo()
    with zipfile.ZipFile(f"{made.folder}/model.zip") as archive:
        saved = json.loads(archive.read("model.json"))
    assert saved["descriptors"]["land"]["identity"] == "raster fuel wet steep"
    assert saved["validation"]["auc"] > 0.85
    again = make(study, model=model, out="other")
    assert not (study.parent / "other/cubes").exists()
    assert again.record["backtest"] == made.record["backtest"]
    for name in ("score", "applicability"):
        np.testing.assert_array_equal(read(again.folder, name)[0], read(made.folder, name)[0])


def test_maps_credit_the_perimeters_publishers_also_through_a_saved_model(tmp_path, study):
    own = write_region(tmp_path)
    fires = gpd.read_file(tmp_path / "fires.gpkg")
    fires.assign(Event_ID=fires["name"], Ig_Date=fires["date"])[:2].to_file(tmp_path / "mtbs.gpkg")
    fires[2:].to_file(tmp_path / "fires.gpkg")
    edit(own, "[labels]", 'credit = "County archive"\n[[fires]]\npath = "mtbs.gpkg"\n[labels]')
    trained = make(own)
    ec.run(own, tmp_path / "out", only="within", runner=InlineRunner())
    texts = [(tmp_path / "out/report.html").read_text(encoding="utf-8")]
    elsewhere = make(study, model=trained.folder, out=tmp_path / "other")
    for path in (tmp_path / "out/maps/third.tif", *(f"{m.folder}/score.tif" for m in (trained, elsewhere))):
        with rasterio.open(path) as file:
            texts.append(file.tags()["CREDITS"])
    for text in texts:
        assert text.count("Fire perimeters: County archive") == text.count("Trends in Burn Severity") == 1


def test_a_name_that_no_font_may_have_draws_without_a_warning(tmp_path, recwarn):
    assert "山火" in make(write_region(tmp_path, {"山火": FIRES["first"]})).record["training"]
    assert not [w for w in recwarn if "Glyph" in str(w.message)]


def test_a_mismatched_descriptor_or_a_foreign_file_is_refused(tmp_path, made):
    study = write_region(tmp_path)
    with pytest.raises(ec.InputError, match="no embercube model"):
        make(study, model=study)
    write_raster(tmp_path / "land.tif", np.ones((3, *GROUND.shape), "f4"), ["fuel", "dry", "steep"], GROUND)
    with pytest.raises(ec.InputError, match=r"trained on 'raster fuel wet steep'.*'raster fuel dry steep'"):
        make(study, model=made.folder)
    edit(study, "[descriptors.land]", "[descriptors.ground]")
    edit(study, '"land", ', '"ground", ')
    with pytest.raises(ec.InputError, match="needs the descriptor 'land'"):
        make(study, model=made.folder)


def test_an_interrupted_map_resumes_and_an_unchanged_one_is_left_alone(tmp_path, made, monkeypatch):
    study, real, asked = write_region(tmp_path), Raster.read, []
    ec.sample(study, tmp_path / "out", runner=InlineRunner())

    def reading(self, found, windows):
        for tile in real(self, found, windows):
            if self.path.endswith("land.tif"):
                asked.append(tile.window)
                if len(asked) == 4:
                    raise OSError("the disk went away")
            yield tile

    monkeypatch.setattr(Raster, "read", reading)
    with pytest.raises(OSError, match="went away"):
        make(study)
    result = make(study)
    assert asked[4:] == asked[3:4]
    np.testing.assert_array_equal(read(result.folder, "score")[0], read(made.folder, "score")[0])
    before = times(result.folder)
    assert make(study, zones=ZONES).record == result.record
    assert before.items() < times(result.folder).items()
    assert len(asked) == 5
    assert not list(tmp_path.glob("out/state/area-drafts/*"))


def test_without_an_earlier_fire_nearby_the_fires_must_be_named_and_advice_is_given(tmp_path):
    study = write_region(tmp_path)
    edit(study, "gap_m = 100", "gap_m = 100\nregion_km = 0.5")
    with pytest.raises(ec.InputError, match=r"does not transfer.*--train"):
        make(study, area=frame(LAVA))
    with pytest.raises(ec.InputError, match="Did you mean 'second'"):
        make(study, area=frame(LAVA), train=["secnd"])
    assert not (tmp_path / "out/cubes").exists()
    result = make(study, area=frame(LAVA), train="First, third")
    assert "No training fire is near" in result.record["training"]
    assert "Not a forecast" in result.record["training"]
    curve = pd.read_parquet(tmp_path / "out/results/adaptation.parquet")
    measured = curve.query("descriptor == 'land' and training == 'local' and blocks == 4")["auc"].mean()
    assert f"{measured:.2f} with 4" in repr(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"year": None}, "Give the year"),
        ({"year": 2019}, "earliest nearby is from 2020"),
        ({"area": "0,30,40,50"}, "too large"),
        ({"learner": "lightgmb"}, "Did you mean 'lightgbm'"),
        ({"zones": "0,0,1,1"}, "no polygon overlaps"),
        ({"area": "0,0,0.1,0.1", "train": "all"}, "does not overlap"),
    ],
)
def test_bad_requests_are_refused_with_a_remedy(study, options, message):
    with pytest.raises(ec.InputError, match=message):
        make(study, **options)


def test_a_map_across_a_zone_edge_and_the_equator_has_no_seam(tmp_path):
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
        "labels": {"exclusion_m": 50, "margin_m": 500, "block_m": 200, "burned": 200, "controls": 600},
        "descriptors": {
            "cover": {"source": "worldcover", "root": str(tmp_path / "cover")},
            "tessera": {"source": "tessera", "root": str(tmp_path / "tessera")},
        },
    }
    result = map_area(study, box, 2023, tmp_path / "out", table_only=True, runner=InlineRunner())
    assert not (tmp_path / "out/cubes").exists()
    assert "TESSERA" in result.record["credits"]
    assert "Untested" in result.record["backtest"]
    (spread, x, y), (barren, *_) = read(result.folder, "spread"), read(result.folder, "non_burnable")
    lon, lat = transformer(result.record["epsg"], 4326).transform(x, y)
    inside = shapely.contains_xy(shapely.box(*box), lon, lat)
    assert (np.isfinite(spread) != inside).sum() < 5
    assert ((barren == 1) != (inside & (lat > 0.012))).mean() < 0.005

    model = load_model(result.folder)
    features = pd.DataFrame(1.0, range(inside.sum()), model.features).assign(
        tessera_T000=20 * (lon - 18 + lat)[inside]
    )
    scores = np.array([model.score(features, member) for member in range(len(model.members))])
    places = dict(
        zip(
            "xy",
            transformer(4326, int(model.folds.blocks[0, 0])).transform(lon[inside], lat[inside]),
            strict=True,
        )
    )
    expected = scores[folds_of(model, pd.DataFrame(places)), np.arange(len(features))]
    one_code = max(abs(member.weights[0]) for member in model.members) / 127
    np.testing.assert_allclose(read(result.folder, "score")[0][inside], expected, atol=one_code)


def test_the_command_maps_a_box_into_a_bucket(study, tmp_path, monkeypatch):
    box = ",".join(map(str, frame(AREA.buffer(-200)).to_crs(4326).total_bounds))
    ZONES.to_file(tmp_path / "zones.gpkg")
    with S3Server() as s3:
        for name, value in s3.environment(signed=True).items():
            monkeypatch.setenv(name, value)
        out = s3.bucket("area") + "/out"
        options = ("--area", box, "--year", 2021, "--name", "box", "--zones", tmp_path / "zones.gpkg")
        done = embercube("map", study, *options, "--out", out, "--table-only", "--workers", 1)
        assert done.returncode == 0, done.stderr
        assert "On later fires" in done.stdout
        assert "Warning" not in done.stderr
        assert Output.of(out).read_parquet("maps/box/zones.parquet")["burnable_ha"][0] > 200
