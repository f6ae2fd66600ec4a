"""Properties of the evaluation as a whole."""

import numpy as np
import pandas as pd
import pytest
import shapely
from sklearn.ensemble import RandomForestClassifier

from embercube.analysis.experiments import within
from embercube.analysis.protocol.means import mean_by
from embercube.analysis.protocol.sample import Features, FireData
from embercube.analysis.protocol.settings import Settings
from embercube.cluster.runner import InlineRunner
from embercube.evaluation import schedule
from embercube.evaluation.run import run_protocol
from embercube.evaluation.saved import load_probes
from embercube.zarr_store.location import Location
from tests.support.samples import (
    FEATURES,
    ONLY_A,
    A,
    evaluate,
    far_apart,
    fire_table,
    fold_of_rows,
    one,
    reference,
)


def spoil(table, rows=slice(None)):
    """Change the rows' features wildly and shuffle their labels within blocks, which keeps the folds."""
    table, rng = table.copy(), np.random.default_rng(5)
    table.loc[rows, A] = rng.normal(50, 1000, table.loc[rows, A].shape)
    table.loc[rows, "burned"] = table.loc[rows].groupby("block")["burned"].transform(rng.permutation)
    return table


def assert_same_model(first, second):
    for field in ("weights", "intercept", "mean", "scale", "log_odds"):
        np.testing.assert_allclose(getattr(first, field), getattr(second, field), rtol=1e-4, atol=1e-4)


def test_a_test_fold_changes_no_model_scaler_component_or_tuned_setting(tmp_path):
    table, folders = fire_table("f", rows=400), [Location.of(tmp_path / name) for name in "ab"]
    options = {"only": ["within", "rank"], "features": ONLY_A, "lightgbm": True}
    before = evaluate({"f": table}, keep=folders[0], **options)
    after = evaluate({"f": spoil(table, fold_of_rows(before, table) == 0)}, keep=folders[1], **options)
    models = [load_probes(folder, "f")["a"].folds for folder in folders]
    assert_same_model(models[0][0], models[1][0])
    assert not np.allclose(models[0][1].mean, models[1][1].mean)
    for name, columns in {"models": ["inner_auc", "setting"], "rank": ["variance_share"]}.items():
        pd.testing.assert_frame_equal(
            *(r[name].query("fold == 0")[columns] for r in (before, after)), atol=1e-4
        )


def test_a_held_out_region_changes_no_model_scaler_component_or_tuned_setting(tmp_path):
    tables, folders = (
        far_apart(3) | {"near": fire_table("near", lon=0.3)},
        [Location.of(tmp_path / name) for name in "ab"],
    )
    before = evaluate(tables, ["transfer", "rank"], ONLY_A, keep=folders[0])
    for name in ("f0", "near"):
        tables[name] = spoil(tables[name]).assign(burned=lambda table: 1 - table["burned"])
    after = evaluate(tables, ["transfer", "rank"], ONLY_A, keep=folders[1])
    assert_same_model(*(load_probes(folder, "f0")["a"].held_out for folder in folders))
    for name, query, columns in (
        ("transfer_regularisation", "target == 'f0'", ["inner_auc", "chosen"]),
        ("rank", "fire == 'f0' and scope == 'held_out'", ["variance_share"]),
    ):
        pd.testing.assert_frame_equal(
            *(r[name].query(query)[columns] for r in (before, after)), check_exact=True
        )


def test_a_shared_rule_transfers():
    summary = evaluate(far_apart(4, rule=(1.5, 1.0)), ["within", "transfer"], ONLY_A)["summary"]
    assert summary["held_out_auc"].min() > 0.8 and summary["held_out_loss"].abs().max() < 0.02


def test_a_regional_rule_does_not_transfer_and_local_blocks_recover_it():
    tables = {f"f{k}": fire_table(f"f{k}", lon=5.0 * k, rule=2 * np.eye(4)[k]) for k in range(4)}
    results = evaluate(tables, ["within", "transfer", "adaptation", "weights"], ONLY_A)
    summary = results["summary"]
    assert summary["within_auc"].min() > 0.8 and abs(summary["held_out_auc"].mean() - 0.5) < 0.04
    assert results["adaptation"].query("training == 'local' and blocks == 8")["auc"].min() > 0.8
    assert results["weights"]["remainder_norm"].min() > 0.97


def test_noise_scores_a_half_although_the_burned_share_differs_between_folds():
    tables = far_apart(8)
    for table in tables.values():
        table["burned"] = (np.hypot(table["x"] - 9000, table["y"] - 9000) < 6500).astype(int)
    summary = evaluate(tables, ["within", "transfer"], ONLY_A)["summary"]
    assert summary[["within_auc", "held_out_auc"]].mean().tolist() == pytest.approx([0.5, 0.5], abs=0.025)


def test_many_small_fires_get_neighbour_held_out_and_forecast_scores():
    places = {f"f{k}": (k % 8 * 0.3, 40 + k // 8 * 0.25) for k in range(48)}
    tables = {
        name: fire_table(name, *place, rows=100, side=9000, rule=(2.0,)) for name, place in places.items()
    }
    facts = {name: {"year": 2018 + k % 7} for k, name in enumerate(tables)}
    only = ["within", "transfer", "forecast"]
    results = evaluate(tables, only, ONLY_A, facts=facts, max_pairs=96, max_pooled_rows=2400, max_detailed=1)
    summary = results["summary"].set_index("fire")
    assert results["within"].empty and summary["notes"].str.contains("blocks hold burned pixels").all()
    assert summary[["neighbour_auc", "held_out_auc"]].min(skipna=False).min() > 0.6
    assert (summary["forecast_auc"] > 0.6).to_dict() == {name: facts[name]["year"] > 2018 for name in tables}
    limits = results["limits"].set_index("setting")
    assert limits.loc["max_pairs", ["used", "available"]].tolist() == [96, 48 * 47]
    assert limits.loc["max_pooled_rows", "used"] == 2400 >= results["transfer"]["train_rows"].max()


class Backwards(InlineRunner):
    def map(self, function, items, **options):
        return super().map(function, list(items)[::-1], **options)


def test_results_depend_on_no_order_of_fires_tasks_or_experiments():
    tables = far_apart(3, rows=400)
    only = ["within", "bootstrap", "transfer", "adaptation", "weights"]
    first, second = evaluate(tables, only), evaluate(dict(reversed(tables.items())), only, runner=Backwards())
    for name in first:
        pd.testing.assert_frame_equal(first[name], second[name], check_exact=True)
    pd.testing.assert_frame_equal(
        first["adaptation"], evaluate(tables, "adaptation")["adaptation"], check_exact=True
    )


class Wide(InlineRunner):
    """Claims any number of workers, and records the experiments' tasks."""

    slots = 1

    def __init__(self, slots):
        super().__init__()
        self.slots, self.tasks = slots, []

    def map(self, function, items, *, label):
        if label == "Evaluating":
            self.tasks += items
        return super().map(function, items, label=label)


def test_tasks_follow_the_cluster_and_results_do_not():
    tables, only = far_apart(5, rows=300), ["within", "buffers", "transfer", "adaptation", "rank", "placebo"]
    small, large = Wide(1), Wide(100)
    first, second = (
        evaluate(tables, only, ONLY_A, runner=r, placebos=19, max_detailed=2) for r in (small, large)
    )
    assert (len(small.tasks), len(large.tasks)) == (3 + 2, 5 * 4 + 2)
    for name in first:
        pd.testing.assert_frame_equal(first[name], second[name], check_exact=True)


def test_a_large_cluster_gets_more_tasks_than_there_are_groups(monkeypatch):
    monkeypatch.setattr(schedule, "MAX_GROUPS", 2)
    monkeypatch.setattr(schedule, "GROUP_VALUES", 100)
    runner = Wide(2)
    evaluate(far_apart(12, rows=100), "transfer", ONLY_A, runner=runner, max_detailed=1)
    assert [(len(task.targets), len(task.group)) for task in runner.tasks] == [(2, 6)] * 6


def test_one_region_is_said_to_have_no_other():
    results = evaluate({"a": fire_table("a"), "b": fire_table("b", lon=20.4)}, ["within", "transfer"])
    summary = results["summary"]
    assert summary["held_out_auc"].isna().all() and summary["neighbour_auc"].notna().all()
    assert summary["notes"].str.contains("no other region was available").all()
    assert "no other region" in one(results["skipped"], experiment="transfer", fire="a")["reason"]


def test_regions_do_not_chain_and_names_override_distance():
    tables = {name: fire_table(name, lon=lon, rows=200) for name, lon in {"a": 0, "b": 0.5, "c": 1.0}.items()}

    def sources(facts):
        held_out = evaluate(tables, "transfer", ONLY_A, facts=facts)["transfer"].query("kind == 'held_out'")
        return dict(zip(held_out["target"], held_out["sources"], strict=True))

    assert sources({}) == {"a": 1, "c": 1}
    assert sources({"a": {"region": "x"}, "b": {"region": "y"}, "c": {"region": "x"}}) == {
        "a": 1,
        "b": 2,
        "c": 1,
    }


def test_the_gap_is_measured_from_the_study_area_of_a_perimeter():
    tables = {"a": fire_table("a"), "b": fire_table("b", lon=20.2)}
    facts = {"a": {"perimeter": shapely.box(20.0, 39.9, 20.2, 40.3), "margin_m": 4000}}
    row = one(evaluate(tables, "transfer", ONLY_A, facts=facts)["transfer"], source="b")
    assert row["train_rows"] == pytest.approx((tables["b"]["x"] > 5010).sum(), abs=2)


def test_a_fire_without_a_descriptor_keeps_its_rows_and_trains_nobody_on_it():
    tables = far_apart(3)
    tables["f1"]["cover"] = np.nan
    tables["f2"].loc[:9, "a0"] = np.nan
    results = evaluate(tables, ["within", "transfer", "weights"])
    assert results["summary"].query("fire == 'f1'")["descriptor"].tolist() == ["a", "b"]
    row = one(results["transfer"], target="f0", descriptor="cover", kind="held_out")
    assert (row["sources"], row["train_rows"]) == (1, 1190)
    assert "10 rows" in one(results["skipped"], experiment="all", fire="f2")["reason"]


def test_a_fold_that_a_buffer_empties_is_reported_and_voids_the_mean():
    results = evaluate({"f": fire_table("f")}, "buffers", ONLY_A, buffers_m=[500, 15_000])
    assert mean_by(results["buffers"], ["buffer_m"]).isna().to_dict() == {500: False, 15_000: True}
    assert "15000 m buffer" in one(results["skipped"])["reason"]


def test_any_classifier_can_stand_in_for_the_probe():
    tables, only = far_apart(2, rows=400), ["within", "transfer", "weights"]
    ours, theirs = (evaluate(tables, only, ONLY_A, estimator=e, allocations=1) for e in (None, reference()))
    np.testing.assert_allclose(ours["transfer"]["auc"], theirs["transfer"]["auc"], atol=1e-4)
    assert (
        theirs["weights"].empty
        and "built-in probe" in one(theirs["skipped"], experiment="weights", fire="f0")["reason"]
    )
    forests = [
        evaluate(tables, "within", ONLY_A, estimator=RandomForestClassifier(5), allocations=1) for _ in "12"
    ]
    pd.testing.assert_frame_equal(*(results["within"] for results in forests))


def test_roles_choose_who_trains_and_who_is_forecast_and_give_the_paper_table():
    tables = far_apart(3) | {"early": fire_table("early", lon=30), "late": fire_table("late", lon=30.3)}
    facts = {name: {"role": "benchmark", "year": 2023} for name in tables}
    facts |= {"early": {"role": "pair", "year": 2023}, "late": {"role": "pair", "year": 2024}}
    features = Features({"t": A, "s": ["b0", "b1"]}, sources={"t": "tessera", "s": "sentinel2"})
    results = evaluate(tables, ["within", "transfer", "forecast"], features, facts=facts)
    assert set(results["transfer"].query("target == 'f0'")["source"]) == {"f1", "f2", "(other regions)"}
    assert one(results["transfer"], target="f0", descriptor="t", kind="held_out")["sources"] == 2
    assert set(results["forecast"].query("is_forecast")["target"]) == {"late"}
    paper = results["paper"]
    held_out = one(paper, result="held-out AUC", descriptor="t")
    expected = (
        results["summary"].query("descriptor == 't' and fire in ['f0', 'f1', 'f2']")["held_out_auc"].mean()
    )
    assert held_out[["ours", "fires", "paper_low"]].tolist() == pytest.approx([expected, 3, 0.69])
    forecast = one(results["forecast"], descriptor="t", training="nearby", gap=False)["auc"]
    assert one(paper, result="pair forecast, whole fire", descriptor="t")["ours"] == forecast
    assert one(paper, result="within-fire gain over Sentinel-2", descriptor="t")["ours_low"] > 0
    assert one(paper, result="held-out AUC", descriptor="alphaearth")["fires"] == 0


def test_two_pairs_far_apart_are_not_each_others_neighbours():
    places = {"a1": 0, "a2": 0.3, "b1": 10, "b2": 10.3}
    tables = {name: fire_table(name, lon=lon, rows=200) for name, lon in places.items()}
    facts = {name: {"role": "pair", "year": 2020 + int(name[1])} for name in tables}
    results = evaluate(tables, ["transfer", "forecast"], ONLY_A, facts=facts)
    assert one(results["forecast"], target="a2", training="nearby", gap=False)["sources"] == 1
    assert one(results["transfer"], target="a2", kind="held_out")["sources"] == 2


def test_no_forecast_is_adapted_when_the_gap_leaves_the_earlier_fire_no_rows():
    tables = {name: fire_table(name, rows=400) for name in ("early", "late")}
    facts = {"early": {"year": 2020}, "late": {"year": 2022}}
    results = evaluate(tables, "forecast", ONLY_A, facts=facts, gap_m=5000)
    assert results["forecast_adaptation"].empty and not results["forecast"]["gap"].any()
    assert results["skipped"]["reason"].str.startswith("adaptation: no burned pixel").sum() == 1


def test_a_fire_that_fails_does_not_lose_the_others(monkeypatch, tmp_path):
    def unreadable():
        raise OSError("the disk is gone")

    run = within.run
    monkeypatch.setattr(within, "run", lambda fire: 1 / 0 if fire.name == "f1" else run(fire))
    fires = [FireData(name, name, table.copy) for name, table in far_apart(2).items()] + [
        FireData("x", "x", unreadable)
    ]
    options = {"seed": 0, "runner": InlineRunner(), "scratch": Location.of(tmp_path)}
    result = run_protocol(fires, FEATURES, Settings(only=["within"]), **options)
    assert set(result.tables["within"]["fire"]) == {"f0"}
    assert result.failures["fire"].tolist() == ["x", "f1"]
