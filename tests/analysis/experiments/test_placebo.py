import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import embercube as ec
from embercube.analysis.experiments.placebo import rank_sum_p, trainers
from embercube.analysis.protocol.sample import Features
from embercube.analysis.stats.folds import Folds
from embercube.analysis.stats.patches import draw_patches
from embercube.analysis.stats.seeds import stream
from embercube.cluster.runner import InlineRunner
from embercube.cube.sampling.placements import draw_placements
from tests.support import small_fires
from tests.support.samples import A, B, evaluate, far_apart, fire_table, one, rank_auc, reference
from tests.support.scars import COLUMNS, SETTINGS, Landscape, rejection_rates, table_of

QUICK = {"placebos": 19, "placebo_rows": 400}


def test_every_placement_scores_as_in_scikit_learn(tmp_path):
    landscape = Landscape(tmp_path, 0)
    results = landscape.test("cube", **QUICK)
    drawn = draw_placements(
        landscape.cube, landscape.scar, SETTINGS, (100, 300), 19, stream(0, "fire 0", "placebo")
    )
    expected = []
    for number, table in enumerate(map(table_of, drawn)):
        x, y, block = (
            table[COLUMNS].to_numpy(float),
            table["burned"].to_numpy(),
            pd.factorize(table["block"], sort=True)[0],
        )
        folds = Folds.draw(block, y, 5, 1, stream(0, "fire 0", "placebo folds", number))
        scores = [reference().fit(x[~test], y[~test]).decision_function(x[test]) for test in folds.test]
        expected.append(np.mean([rank_auc(y[test], s) for test, s in zip(folds.test, scores, strict=True)]))
    np.testing.assert_allclose(results["placebo_placements"]["auc"], expected, atol=1e-3)
    row, (real, *placebos) = one(results["placebo"]), expected
    assert row["p_value"] == (1 + sum(placebo >= real for placebo in placebos)) / 20
    found = row[["auc", "placebo_auc", "placebo_low", "placebo_high"]].tolist()
    assert found == pytest.approx([real, np.mean(placebos), min(placebos), max(placebos)], abs=1e-3)
    assert row[["method", "burned", "controls", "verdict"]].tolist() == [
        "moved scar",
        100,
        300,
        "inconclusive",
    ]
    assert (
        one(results["summary"])[["placebo_auc", "p_value"]].tolist()
        == row[["placebo_auc", "p_value"]].tolist()
    )


def test_patches_are_the_nearest_rows_and_keep_the_real_gap():
    xy = np.random.default_rng(0).uniform(0, 100, (900, 2))
    away = np.hypot(*(xy - 50).T)
    xy, burned = xy[(away < 20) | (away > 24)], away[(away < 20) | (away > 24)] < 20
    gap = cdist(xy[burned], xy[~burned]).min()
    (_, rows, labels), *patches = itertools.islice(
        draw_patches(xy, burned, (999, 999), 20, np.random.default_rng(1), np.any), 21
    )
    assert (burned[rows] == labels).all()
    gaps = []
    for centre, own, inside in patches:
        assert set(own[inside]) == set(np.argsort(cdist([centre], xy)[0])[: burned.sum()])
        assert len(set(own)) == len(rows)
        gaps.append(cdist(xy[own[inside]], xy[own[~inside]]).min())
    assert gap <= min(gaps) < 1.05 * gap


def test_patches_need_as_many_blocks_as_the_real_scar_did():
    table = fire_table("f", rows=1500, side=40_000)
    table["burned"] = table["x"] > 25_000
    crowd = fire_table("crowd", rows=1500, side=9000)
    table = pd.concat([table, crowd.assign(burned=False)]).astype({"burned": int})
    placements = evaluate({"f": table}, "placebo", Features({"a": A}), placebos=19, placebo_rows=9000)
    assert set(placements["placebo_placements"]["folds"]) == {5}


def test_strongly_clustered_rows_get_no_p_value():
    table = fire_table("f", rows=800)
    table.loc[::8, ["x", "y"]] *= 20
    results = evaluate({"f": table}, "placebo", **QUICK)
    assert results["placebo"].empty and "too clustered" in one(results["skipped"], fire="f")["reason"]


def test_scars_placed_at_random_pass_at_about_the_nominal_rate(tmp_path):
    rates = rejection_rates(tmp_path, range(10), **QUICK)
    assert max(rates.values()) <= 1 / 10


def test_a_sharp_fuel_signal_is_mostly_found(tmp_path):
    rates = rejection_rates(tmp_path, range(8), "sharp", **QUICK)
    assert min(rates.values()) > 0.5


def test_made_up_scars_score_high_on_real_embeddings_yet_do_not_pass(shared_data):
    rng, tables = np.random.default_rng(0), []
    for path in sorted((shared_data / "alphaearth-points").glob("*.csv")):
        points = pd.read_csv(path)
        xy = (
            111_000
            * points[["longitude", "latitude"]].to_numpy()
            * [np.cos(np.radians(points["latitude"].mean())), 1]
        )
        for number in range(4):
            away = np.hypot(*(xy - rng.choice(xy)).T)
            away -= np.quantile(away, 0.25)
            tables.append(
                points.assign(fire=f"{path.stem} {number}", burned=away < 0)[(away < 0) | (away > 500)]
            )
    found = ec.evaluate(
        pd.concat(tables), {"alphaearth": "A??"}, only="placebo", placebos=19, runner=InlineRunner()
    )
    placebo = found["placebo"]
    assert len(placebo) >= 8 and set(placebo["method"]) == {"patches"}
    assert placebo["auc"].mean() > 0.75 and placebo["placebo_auc"].mean() > 0.75
    assert (placebo["p_value"] <= 0.05).sum() <= 2


def test_the_gain_over_sentinel2_is_ranked_among_the_placebos_gains():
    results = evaluate(far_apart(1, rule=(3.0,)), "placebo", Features({"deep": A, "s2": B}), **QUICK)
    wide = results["placebo_placements"].pivot(index="placement", columns="descriptor", values="auc")
    real, *placebos = wide["deep"] - wide["s2"]
    row = one(results["placebo_differences"], descriptor="deep", reference="s2")
    assert [row["difference"], row["placebo_difference"]] == pytest.approx([real, np.mean(placebos)])
    assert row["p_value"] == (1 + sum(gain >= real for gain in placebos)) / 20


def test_a_feature_that_cannot_tell_places_apart_gets_p_of_one():
    results = evaluate(
        {"f": fire_table("f").assign(flat=1.0)}, "placebo", Features({"flat": ["flat"]}), **QUICK
    )
    assert one(results["placebo"])["p_value"] == 1


def test_ranks_are_combined_over_fires_that_do_not_overlap():
    tables = far_apart(2, rule=(3.0,)) | {"twin": fire_table("twin", lon=0.1, rule=(3.0,))}
    row = one(evaluate(tables, "placebo", **QUICK)["placebo_combined"], descriptor="a", reference="")
    assert (row["names"], row["p_value"], row["verdict"]) == ("f0; f1", 1 / 400, "above the placebos")


def test_the_combined_p_value_counts_every_outcome():
    sums = [sum(ranks) for ranks in itertools.product(range(20), range(20), range(25))]
    assert rank_sum_p([0.15, 0.5, 0.2], [19, 19, 24]) == pytest.approx(np.mean(np.array(sums) <= 2 + 9 + 4))


def test_fires_past_the_cap_or_small_and_alone_are_skipped_with_the_reason():
    results = evaluate(
        far_apart(2) | {"small": fire_table("small", side=4000)}, "placebo", max_detailed=1, **QUICK
    )
    reasons = results["skipped"].set_index("fire")["reason"]
    assert results["placebo"]["fire"].nunique() == 1
    assert len(reasons) == 2 and reasons.str.contains("max_detailed").all()
    alone = evaluate({"small": fire_table("small", side=4000)}, "placebo", **QUICK)
    assert "no other fire can train" in one(alone["skipped"])["reason"]


def test_one_model_scores_a_small_fires_scars_and_learns_from_no_land_near_them():
    region, margin = small_fires.Region(0), small_fires.MARGIN
    region.centres[:2] = [0, 0], [1800, 0]
    small, large = region.table(0), region.table(1)
    large["block"] = np.arange(len(large)) % 5
    facts, features = {"small": region.facts(0, "cube")}, Features({"field": small_fires.COLUMNS})
    scars = list(region.placements(0, (50, 150), 20, np.random.default_rng(0)))
    facts["small"]["placements"] = lambda *_: iter(scars)
    found = evaluate(
        {"small": small, "large": large}, "placebo", features, facts=facts, **small_fires.SETTINGS
    )

    real, spare, *moved = scars
    away = np.hypot(large["x"] - spare.east_m, large["y"] - spare.north_m)
    train = large[away > small_fires.RADIUS + margin + small_fires.SETTINGS["gap_m"]]
    assert 0.5 < len(train) / len(large) < 0.95
    model = reference().fit(train[small_fires.COLUMNS].to_numpy(), train["burned"])
    expected = [rank_auc(scar.burned, model.decision_function(scar.values)) for scar in (real, *moved)]
    np.testing.assert_allclose(
        found["placebo_placements"].query("fire == 'small'")["auc"], expected, atol=4e-3
    )
    assert found["placebo"].set_index("fire")["model"].to_dict() == {
        "large": "own blocks",
        "small": "nearest fires",
    }


def test_no_two_small_fires_train_for_each_other(monkeypatch):
    masks = {}

    def noted(study, target):
        masks[target] = trainers(study, target)
        return masks[target]

    monkeypatch.setattr("embercube.analysis.experiments.placebo.trainers", noted)
    combined, _ = small_fires.p_values(0, "cube", "sharp")
    trains = np.array([masks[target] for target in range(small_fires.FIRES)])
    assert sorted(trains.sum(axis=1)) == list(range(small_fires.FIRES)) and not (trains & trains.T).any()
    assert combined < 0.001


def test_a_study_moves_its_scars_and_a_table_only_run_says_that_it_used_patches(shared_data, tmp_path):
    folder = shared_data / "california"
    study = {
        "fires": [
            {
                "path": str(folder / "perimeters.geojson"),
                "name_column": "name",
                "date_column": "date",
                "names": ["hurst"],
            }
        ],
        "labels": {"exclusion_m": 100, "margin_m": 1000, "block_m": 500, "burned": 1000, "controls": 3000},
        "descriptors": {
            name: {"source": "raster", "path": f"{folder}/{name}/{{fire}}.tif"}
            for name in ("before", "after")
        },
        "evaluate": QUICK,
    }
    for table_only, method in ((False, "moved scar"), (True, "patches")):
        found = ec.evaluate(study, out=tmp_path, only="placebo", table_only=table_only, runner=InlineRunner())
        assert one(found["placebo"], descriptor="after")[["method", "p_value"]].tolist() == [method, 0.05]
