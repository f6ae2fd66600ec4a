"""What the report and the terminal say of names, credits, settings and missing results."""

import copy

import pandas as pd
import pytest
import tomli_w
from sklearn.tree import DecisionTreeClassifier

import embercube as ec
from embercube.cli.closing import close
from embercube.cluster.runner import InlineRunner
from embercube.reporting.reasons import skipped_work
from embercube.study.descriptors import meanings_of
from embercube.zarr_store.layer import Layer
from tests.support import outputs
from tests.support.samples import evaluate, far_apart, fire_table


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a study of rasters with changes to descriptor `a` or to `[evaluate]`. Give result and page."""
    outputs.blank_figures(monkeypatch)
    outputs.write_inputs(tmp_path)

    def changed(a=(), evaluate=(), **options):
        study = copy.deepcopy(outputs.STUDY)
        study["descriptors"]["a"].update(a)
        study["evaluate"].update(evaluate)
        (tmp_path / "study.toml").write_text(tomli_w.dumps(study))
        result = ec.run(tmp_path / "study.toml", tmp_path / "out", runner=InlineRunner(), **options)
        assert result.problems == []
        return result, (tmp_path / "out/report.html").read_text()

    return changed


def test_a_study_of_rasters_names_and_credits_them_and_lists_its_settings_in_words(run, capsys):
    result, page = run()
    assert "Supplied without a credit: a (a.tif), b (b.tif), fire perimeters." in page
    assert "2 bands from a.tif" in page and "Side of a block (m)" in page and "max_pairs" not in page
    assert "results/tables/within.tex" in page

    close(result)
    lines = capsys.readouterr().out.splitlines()
    mean = result["summary"].query("descriptor == 'a'")["within_auc"].mean()
    assert next(line for line in lines if line.split()[:1] == ["a"]).split()[1] == f"{mean:.2f}"
    assert "a: 2 bands from a.tif" in lines and any(line.startswith("within: trained on") for line in lines)
    assert "For 3 fires, no held-out score: no other region was available." in lines and len(lines) < 18

    page = run({"credit": "A survey"})[1]
    assert "a: A survey" in page and "without a credit: b (b.tif)" in page


def test_a_study_takes_a_reference_and_an_estimator_through_to_its_report(run, tmp_path):
    with pytest.raises(ec.InputError, match="no descriptor 'c'"):
        run(evaluate={"reference": "c"})
    assert not (tmp_path / "out/cubes").exists()
    page = run(evaluate={"reference": "B"}, estimator=DecisionTreeClassifier(max_depth=2))[1]
    assert "Do the others beat “b” inside a fire?" in page and "DecisionTreeClassifier" in page


def test_a_labelled_table_gets_the_report_figures_and_tables(tmp_path):
    table = pd.concat(far_apart(3, rows=300).values()).replace({"fire": {"f0": "<b>f0</b>"}})
    options = {"only": "within", "allocations": 1, "reference": "a", "runner": InlineRunner()}
    result = ec.evaluate(table, {"a": "a?", "b": "b?"}, out=tmp_path, **options)
    page = (tmp_path / "report.html").read_text()
    assert result.problems == [] and "Do the others beat “a” inside a fire?" in page
    assert "6 columns of the table, a0 to a5" in page and "&lt;b&gt;f0" in page and "<b>f0" not in page
    assert (tmp_path / "figures/within.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "results/tables/within.md").exists()


def test_the_names_of_services_and_of_both_are_explained():
    sources = {"s2": "sentinel2", "t": "tessera", "ae": "alphaearth"}
    study = ec.load_study(
        {"name": "x", "descriptors": {name: {"source": own} for name, own in sources.items()}}
    )
    meanings = meanings_of(study, dict.fromkeys(sources, Layer(("band",))))
    assert meanings["s2"].startswith("Sentinel-2 indices") and meanings["both"] == "t and ae together"


def test_the_notes_give_the_reason_for_every_missing_score():
    tables = far_apart(2, rows=300) | {"small": fire_table("small", lon=0.4, side=4000, rows=300)}
    facts = {name: {"year": 2020 + number} for number, name in enumerate(tables)}
    options = {"facts": facts, "max_detailed": 1, "placebos": 19, "placebo_rows": 100}
    summary = evaluate(tables, "within transfer forecast placebo", **options)["summary"]
    scores = summary[["within_auc", "held_out_auc", "neighbour_auc", "forecast_auc", "p_value"]]
    assert summary["notes"].str.count("(?:^|; )no ").tolist() == scores.isna().sum(axis=1).tolist()
    notes = summary.groupby("fire")["notes"].first()
    assert "no forecast: no fire burned in an earlier year" in notes["f0"]
    assert "no neighbours' score: no other fire of its region" in notes["f1"]
    assert "no within-fire score: only 1 block" in notes["small"] and "max_detailed" in notes["small"]


def test_skipped_work_has_one_row_for_each_cause_in_plain_words():
    rows = [
        (experiment, f"fire {blocks}", f"{part}only {blocks} {verb} burned pixels, and 5 folds need 5")
        for experiment, part in (("within", ""), ("buffers", ""), ("rank", "within: "))
        for blocks, verb in ((1, "block holds"), (2, "blocks hold"), (3, "blocks hold"), (4, "blocks hold"))
    ]
    rows += [("all", "fire 1", f"it has no values for {name}") for name in ("s2", "s3")]
    table = skipped_work(pd.DataFrame(rows, columns=["experiment", "fire", "reason"]))
    assert len(table) == 3 and table.iloc[0].tolist() == [
        "only 1 to 4 blocks hold burned pixels, and 5 folds need 5",
        "within-fire scores, buffers, rank curves",
        4,
        "fire 1, fire 2, fire 3 and 1 more",
    ]
