"""What a regional map depends on, what it keeps, and what it refuses to replace."""

import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import embercube as ec
from embercube.cube.grid import transformer
from embercube.cube.sources import any_grid
from embercube.maps import year_scores
from tests.support.maps import make, read, scores, values_at
from tests.support.raster_study import edit, times
from tests.support.simulated_regions import AREA, LAKE, write_fires, write_region


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A map for 2020, of a study that also has the fires and embeddings of 2020 and 2021."""
    folder = tmp_path_factory.mktemp("region")
    study = write_region(folder, "signal only in the embedding", range(2015, 2022), embedded_from=2018)
    return study, make(study, 2020, backtest=True)


@pytest.fixture
def study(first, tmp_path):
    """A copy of the study and its output."""
    return shutil.copytree(first[0].parent, tmp_path / "copy") / "study.toml"


@pytest.fixture
def reads(monkeypatch):
    """The file, year and pixel count of each read."""
    real, asked = any_grid.read, []

    def reading(source, found, windows):
        asked.append((Path(source.path).stem, found.year, sum(window.size for window in windows)))
        return real(source, found, windows)

    monkeypatch.setattr(any_grid, "read", reading)
    return asked


def test_removing_the_fires_and_data_of_the_maps_year_and_later_changes_nothing(first, study):
    write_fires(study.parent, gpd.read_file(study.parent / "fires.gpkg").query("date < '2020'"))
    (study.parent / "embedding_2020.tif").unlink()
    again = make(study, 2020, "fresh", backtest=True)
    for file in Path(first[1].folder).iterdir():
        if file.name not in ("map.json", "index.html"):  # These name the files, and outline any later fires.
            assert file.read_bytes() == Path(again.folder, file.name).read_bytes(), file.name


def test_the_map_says_what_the_embedding_added_on_later_fires(first):
    record = first[1].record
    assert record["drivers"][0]["descriptor"] == "embedding"
    assert "fitted on 32 fire(s) of 2018–2019" in record["training"]
    assert "The yearly descriptors added +0." in record["backtest"]
    (static,) = (row for row in record["backtest_summary"] if row["model"] == "static")
    assert static["fires"] == 16 and static["fire_auc_lead_low"] > 0.1


def test_a_moved_study_rewrites_nothing_and_next_years_map_reads_only_what_is_new(study, reads, monkeypatch):
    before, years, real = times(study.parent / "out/maps"), [], year_scores.Training
    make(study, 2020, backtest=True)
    assert not reads and times(study.parent / "out/maps") == before
    monkeypatch.setattr(year_scores, "Training", lambda *given: years.append(given[1]) or real(*given))
    make(study, 2021, backtest=True)
    assert {read[:2] for read in reads} == {("embedding_{year}", 2019), ("embedding_{year}", 2020)}
    assert years == [2020]
    assert not [entry for entry in ec.clean(study.parent / "out") if "area-inputs" in entry["path"]]


def test_a_stopped_backtest_keeps_its_finished_years(study, monkeypatch):
    years, real = [], year_scores.Training

    def training(sample, year, *others):
        years.append(year)
        if len(years) == 2:
            raise KeyboardInterrupt
        return real(sample, year, *others)

    monkeypatch.setattr(year_scores, "Training", training)
    with pytest.raises(KeyboardInterrupt):
        make(study, 2018, "fresh", backtest=True)
    make(study, 2018, "fresh", backtest=True)
    assert years == [2017, 2016, 2016]


def test_a_saved_model_draws_the_same_map_and_fixed_breaks_class_it(first, study):
    edit(study, "[map]", "[map]\nbreaks = [-1, 0, 0.5, 1]")
    again = make(study, 2020, "other", model=first[1].folder)
    np.testing.assert_array_equal(scores(again), scores(first[1]))
    classes = read(again.folder, "classes")[0]
    expected = 1 + np.searchsorted([-1, 0, 0.5, 1], scores(again))
    np.testing.assert_array_equal(classes[classes > 0], expected[classes > 0])
    assert again.record["backtest"].startswith(first[1].record["backtest"])


def test_a_saved_model_gives_part_of_the_area_the_same_scores(first, study):
    part = make(study, 2020, "other", area=AREA.buffer(-9000), model=first[1].folder)
    np.testing.assert_allclose(scores(part), scores(first[1])[90:-90, 90:-90], atol=1e-4)


def test_a_saved_model_serves_another_crs_and_resolution(first, study):
    edit(study, "[map]", '[map]\nresolution_m = 150\ncrs = "EPSG:3035"')
    other = make(study, 2020, "other", area=AREA.buffer(-3000), model=first[1].folder)
    assert (other.record["epsg"], other.record["resolution_m"]) == (3035, 150)
    score, x, y = read(other.folder, "score")
    places = transformer(3035, 32634).transform(x[known := np.isfinite(score)], y[known])
    assert np.corrcoef(score[known], values_at(f"{first[1].folder}/score.tif", *places))[0, 1] > 0.85


def test_a_foreign_file_or_another_descriptor_is_refused(first, study):
    with pytest.raises(ec.InputError, match="no embercube model"):
        make(study, model=study)
    edit(study, 'path = "decoy.tif"', 'path = "dryness.tif"')
    with pytest.raises(ec.InputError, match=r"trained on 'raster decoy'.*'raster dryness'"):
        make(study, model=first[1].folder)
    edit(study, "[descriptors.decoy]", "[descriptors.other]")
    with pytest.raises(ec.InputError, match="needs the descriptor 'decoy'"):
        make(study, model=first[1].folder)


def test_a_failed_remake_keeps_the_old_map_and_resumes(study, monkeypatch):
    folder, real, tiles = study.parent / "out/maps/region-2020", any_grid.read, []

    def failing(source, found, windows):
        for tile in real(source, found, windows):
            tiles.append(tile.window)
            if len(tiles) == 4:
                raise OSError("the disk went away")
            yield tile

    before = times(folder)
    monkeypatch.setattr(any_grid, "read", failing)
    with pytest.raises(OSError, match="went away"):
        make(study, 2020, learner="lightgbm")
    assert before.items() <= times(folder).items()
    made = make(study, 2020, learner="lightgbm")
    assert tiles[4:] == tiles[3:4]
    assert made.record["learner"] == "lightgbm" and made.record["validation"]["auc"] > 0.7
    np.testing.assert_array_equal(scores(make(study, 2020, "other", model=made.folder)), scores(made))


def test_the_map_of_another_area_and_the_users_own_file_are_not_replaced(study):
    (study.parent / "other").mkdir()
    AREA.buffer(-5000).to_file(study.parent / "other/region.gpkg")
    with pytest.raises(ec.InputError, match=r"another area.*--name"):
        make(study, 2020, area="other/region.gpkg")
    (mine := study.parent / "out/maps/x").mkdir()
    (mine / "README.txt").write_text("mine")
    with pytest.raises(ec.InputError, match="not written by embercube"):
        make(study, 2020, name="x")
    assert (mine / "README.txt").read_text() == "mine"


@pytest.mark.parametrize(
    "learner",
    [RandomForestClassifier(8, min_samples_leaf=20), make_pipeline(StandardScaler(), LogisticRegression())],
)
def test_any_classifier_can_be_the_learner(first, study, learner):
    made = make(study, 2020, learner=learner, descriptor="embedding", name="own")
    assert made.record["learner"] == type(learner).__name__
    assert pd.Series(scores(made).ravel()).corr(pd.Series(scores(first[1]).ravel()), "spearman") > 0.5
    assert not Path(made.folder, "model.zip").exists()


def test_descriptors_without_the_year_are_left_out_and_a_wrong_path_is_an_error(study):
    edit(study, 'path = "decoy.tif"', 'path = "decoy.tif"\nas_of = 2017')
    training = make(study, 2017).record["training"]
    assert "decoy is left out: it shows 2017" in training and "embedding is left out" in training
    edit(study, "embedding_{year}", "embeding_{year}")
    with pytest.raises(ec.InputError, match=r"descriptors\.embedding.*no raster at"):
        make(study, 2017)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("non_burnable = [91, 98]", r"plain list means WorldCover.*cover = \[91, 98\]"),
        ("non_burnable = { covr = [1] }", "Did you mean 'cover'"),
        ("non_burnable = { dryness = [1] }", "holds no classes"),
        ('non_burnable = ["water"]', "whole class codes"),
        ("breaks = [0, 2, 1, 3]", "four rising scores"),
    ],
)
def test_a_mask_or_breaks_that_cannot_be_applied_are_an_error(study, setting, message):
    edit(study, f"non_burnable = {{ cover = [{LAKE}] }}", setting)
    with pytest.raises(ec.InputError, match=message):
        make(study)
