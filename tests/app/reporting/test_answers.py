"""Verdicts on made-up result tables."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from embercube.reporting.answers import answers
from embercube.reporting.results import StudyResults, interval

NOISE = np.array([-0.01, 0, 0.01, 0.005])
COLUMNS = ["within_auc", "held_out_auc", "held_out_loss", "forecast_auc", "neighbour_auc"]


def ask(number, fires=4, tables=None, **embedding):
    """Answer for an embedding with these summary columns, beside indices that score 0.7."""
    rows = [
        pd.DataFrame({"fire": list("abcd")[:fires], "descriptor": name, "notes": ""} | own)
        for name, own in (
            ("s2", dict.fromkeys(COLUMNS, 0.7)),
            ("emb", dict.fromkeys(COLUMNS, np.nan) | embedding),
        )
    ]
    tables = {name: pd.DataFrame(table) for name, table in (tables or {}).items()}
    found = StudyResults({"summary": pd.concat(rows), **tables}, ["s2", "emb"], ["emb"], "s2", True)
    return answers(found)[number]


def verdict_on(name, answer):
    return next(verdict for verdict, names in answer.verdicts.items() if name in names or not names)


def test_the_interval_is_students():
    values = pd.Series(0.6 + NOISE)
    assert interval(values) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))
    assert interval(values[:2]) is None


@pytest.mark.parametrize(("auc", "verdict"), [(0.8, "Yes"), (0.702, "Inconclusive"), (0.6, "No")])
def test_a_gain_counts_only_beyond_its_interval(auc, verdict):
    answer = ask(0, within_auc=auc + NOISE)
    assert list(answer.verdicts) == [verdict] and "the indices" in answer.question
    assert f"{auc + NOISE.mean() - 0.7:+.3f}" in answer.evidence["emb"]


@pytest.mark.parametrize(("high", "verdict"), [(-0.02, "Yes"), (0.02, "Inconclusive")])
def test_one_fire_is_judged_by_its_blocks_whichever_descriptor_came_first(high, verdict):
    row = {"fire": "a", "descriptor": "s2", "reference": "emb", "scope": "within", "difference": -0.1}
    tables = {"bootstrap_differences": [row | {"low": -0.2, "high": high}]}
    assert list(ask(0, 1, tables, within_auc=0.8).verdicts) == [verdict]
    assert list(ask(0, 1, within_auc=0.8).verdicts) == ["Inconclusive"]


@pytest.mark.parametrize(("p", "verdict"), [(0.01, "Yes"), (0.06, "Inconclusive"), (1.0, "Inconclusive")])
def test_a_large_p_is_never_a_no(p, verdict):
    row = {"descriptor": "emb", "p_value": p}
    tables = {
        "placebo": [row | {"fire": "a", "auc": 0.8, "placebo_auc": 0.75, "method": "moved scar"}],
        "placebo_combined": [row | {"reference": "", "fires": 1}],
    }
    answer = ask(1, 1, tables)
    assert list(answer.verdicts) == [verdict] and f"p={p:.3f}" in answer.evidence["emb"]
    tables["placebo"][0]["method"] = "patches"
    answer = ask(1, 1, tables)
    assert list(answer.verdicts) == [verdict.replace("Yes", "Perhaps")] and "too often" in answer.note


@pytest.mark.parametrize(
    ("auc", "loss", "verdict"),
    [
        (0.8, 0.01, "Yes"),
        (0.7, 0.2, "Partly"),
        (0.65, 0.2, "Partly; the indices score higher"),
        (0.5, 0.3, "No; the indices score higher"),
        (0.53, 0, "Barely above chance; the indices score higher"),
        (0.5, 0, "Inconclusive; the indices score higher"),
        (0.7, np.nan, "Above chance"),
    ],
)
def test_holding_needs_skill_and_a_small_loss(auc, loss, verdict):
    assert verdict_on("emb", ask(2, held_out_auc=auc + NOISE, held_out_loss=loss + NOISE)) == verdict


def test_two_lucky_fires_prove_nothing():
    for number in (2, 4):
        answer = ask(number, 2, held_out_auc=0.95, held_out_loss=0.0, forecast_auc=0.95)
        assert verdict_on("emb", answer) == "Inconclusive" and "luck" in answer.evidence["emb"]
    assert verdict_on("emb", ask(4, forecast_auc=0.7 + NOISE)) == "Above chance"


@pytest.mark.parametrize(
    ("within", "verdict"), [(0.6, "None needed"), (0.81, "4 blocks"), (0.95, "More than 8")]
)
def test_the_fewest_blocks_that_restore_the_score(within, verdict):
    steps = [("pooled", 0, 0.6), ("pooled", 4, 0.7), ("local", 2, 0.7), ("local", 4, 0.8), ("local", 8, 0.85)]
    table = pd.DataFrame(steps, columns=["training", "blocks", "auc"]).assign(fire="a", descriptor="emb")
    assert list(ask(3, 1, {"adaptation": table}, within_auc=within).verdicts) == [verdict]


def test_a_question_without_results_gives_the_reason():
    tables = {
        "skipped": [{"experiment": "forecast", "fire": "a", "reason": "no fire burned in an earlier year"}]
    }
    answer = answers(StudyResults({"skipped": pd.DataFrame(tables["skipped"])}, ["a"]))[4]
    assert list(answer.verdicts) == ["Not tested"] and "no fire burned in an earlier year" in answer.note
    assert [list(own.verdicts) for own in answers(StudyResults({}, ["a"]))] == [["Not tested"]] * 5


@pytest.mark.parametrize(("last", "words"), [(0.8, "Ahead of s2 from 4 local blocks on"), (0.6, "Not ahead")])
def test_a_lead_has_returned_only_if_it_lasts(last, words):
    rows = {
        "fire": "a",
        "training": "local",
        "blocks": [1, 2, 4, 8] * 2,
        "descriptor": ["emb"] * 4 + ["s2"] * 4,
    }
    table = rows | {"auc": [0.75, 0.65, 0.75, last] + [0.7] * 4}
    assert words in ask(3, 1, {"adaptation": table}, within_auc=0.8).evidence["emb"]


def test_fires_without_folds_are_answered_from_their_neighbours():
    scores = {"within_auc": np.nan, "held_out_loss": np.nan, "forecast_auc": np.nan, "notes": ""}
    rows = [
        pd.DataFrame({"fire": list("abcd"), "descriptor": name, **scores}).assign(
            neighbour_auc=near + NOISE * step, held_out_auc=0.7 + NOISE
        )
        for name, near, step in (("s2", 0.7, 0), ("emb", 0.8, 1))
    ]
    steps = {"training": "pooled", "blocks": [0, 2], "auc": [0.7, 0.79], "fire": "a", "descriptor": "emb"}
    tables = {"summary": pd.concat(rows), "adaptation": pd.DataFrame(steps)}
    first, _, elsewhere, blocks, _ = answers(StudyResults(tables, ["s2", "emb"], ["emb"], "s2", True))
    assert (
        list(first.verdicts) == ["Yes"] and "0.80 from neighbours in 4 small fires" in first.evidence["emb"]
    )
    assert verdict_on("emb", elsewhere) == "Partly"
    assert "0.10 below the neighbours' score" in elsewhere.evidence["emb"]
    assert list(blocks.verdicts) == ["2 blocks"]


def test_large_and_small_fires_that_disagree_are_both_named():
    large, small = [0.0, 0.01, 0.02, *[np.nan] * 3], [*[np.nan] * 3, 0.0, 0.01, 0.02]
    rows = [
        pd.DataFrame(dict.fromkeys(COLUMNS, np.nan) | {"fire": list("abcdef"), "descriptor": name}).assign(
            within_auc=0.7 + sign * np.add(large, 0.1),
            neighbour_auc=0.7 - sign * np.add(small, 0.1),
            notes="",
        )
        for name, sign in (("s2", 0), ("emb", 1))
    ]
    found = StudyResults({"summary": pd.concat(rows)}, ["s2", "emb"], ["emb"], "s2", True)
    assert list(answers(found)[0].verdicts) == ["Yes in large fires, no in small fires"]


def test_descriptors_of_every_kind_are_ranked_by_their_margin_over_the_placebo():
    names, auc, placebo = ["blurred", "sharp", "cover"], [0.95, 0.85, 0.70], [0.96, 0.75, 0.65]
    rows = pd.DataFrame({"fire": "a", "descriptor": names, "p_value": 0.2})
    tables = {
        "summary": rows.assign(**dict.fromkeys(COLUMNS, np.nan), notes="").assign(within_auc=auc),
        "placebo": rows.assign(auc=auc, placebo_auc=placebo, method="moved scar"),
        "placebo_combined": rows.assign(reference="", fires=1),
        "baselines": pd.DataFrame([{"fire": "a", "baseline": "coordinates", "within_auc": 0.99}]),
    }
    first, second, *_ = answers(StudyResults(tables, names, reference="sharp", classes={"cover": {}}))
    assert list(first.evidence) == list(second.evidence) == ["sharp", "cover", "blurred"]
    assert first.verdicts == {"Furthest above its placebo": ["sharp"]}
    assert first.evidence["blurred"].startswith("0.01 below its placebo")
    assert "position" not in first.note
