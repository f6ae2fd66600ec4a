"""Experiments of other packages, and experiments that need others."""

import sys
import tomllib

import pytest
from sklearn.metrics import roc_auc_score

import embercube as ec
from embercube.analysis import registry
from embercube.analysis.experiments import transfer
from embercube.analysis.protocol.settings import Settings
from embercube.cluster.runner import InlineRunner
from embercube.cube.errors import InputError
from tests.support import raster_study
from tests.support.manual import ROOT, blocks
from tests.support.samples import ONLY_A, evaluation, far_apart, one

PAGE = ROOT / "docs/adding-an-experiment.md"
[EXAMPLE] = blocks(PAGE, "python")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Install the manual's example, followed by more code."""

    def installed(more=""):
        [(group, entries)] = tomllib.loads(blocks(PAGE, "toml")[0])["project"]["entry-points"].items()
        (info := tmp_path / "site/example-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text("Name: example\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[{group}]\nbest_feature = {entries['best_feature']}\n")
        (info.parent / "best_feature.py").write_text(EXAMPLE + more)
        monkeypatch.syspath_prepend(info.parent)

    yield installed
    sys.modules.pop("best_feature", None)


def test_the_example_reaches_the_report_and_a_new_version_is_redone_alone(install, tmp_path):
    install()
    study = raster_study.write_study(tmp_path / "inputs", {"east": raster_study.FIRES["east"]})
    out, options = tmp_path / "out", {"only": "best_feature", "runner": InlineRunner(), "table_only": True}
    result = ec.run(study, out, **options)
    assert result.problems == []
    pixels, row = raster_study.pixels(out), one(result["best_feature"], descriptor="noise")
    aucs = [roc_auc_score(pixels["burned"], sign * pixels[f"noise_{b}"]) for b in "ab" for sign in (1, -1)]
    assert row["auc"] == pytest.approx(max(aucs))
    probe = one(result["summary"], descriptor="noise")["within_auc"]
    assert one(result["best_feature_gap"], descriptor="noise")["gap"] == pytest.approx(probe - max(aucs))
    page = (out / "report.html").read_text(encoding="utf-8")
    section = page.partition('<section id="experiment_best_feature"')[2].partition("</section>")[0]
    assert all(words in section for words in ("best single feature", "data:image/png", row["feature"]))
    assert (out / "figures/experiment_best_feature.pdf").exists()

    before = raster_study.times(out)
    sys.modules["best_feature"].VERSION = 2
    ec.evaluate(study, out=out, **options)
    redone = {path for path, time in raster_study.times(out).items() if time != before.get(path)}
    assert "results/best_feature.csv" in redone and "results/within.csv" not in redone


def test_an_experiment_brings_its_needs_and_their_settings(install):
    install()
    assert registry.names()[-1] == Settings().experiments[-1] == "best_feature"
    assert Settings(only="best_feature").experiments == ["within", "best_feature"]
    assert Settings(c=2).used_by("best_feature") == {"folds": 5, "allocations": 21, "c": 2}


def test_an_experiment_that_lists_no_settings_depends_on_all(install):
    install("del SETTINGS")
    assert set(Settings().used_by("best_feature")) == set(Settings.model_fields) - {"only"}


def test_every_setting_shapes_some_built_in_experiment():
    used = {key for name in registry.BUILT_IN for key in Settings().used_by(name)}
    assert used == set(Settings.model_fields) - {"only"}


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("del VERSION", "'best_feature' of best_feature cannot be used: it defines no VERSION"),
        ("import not_installed", "No module named 'not_installed'. Mend or uninstall"),
        ("NEEDS = ['withn']", "needs 'withn', which is no experiment"),
        ("NEEDS = 'within'", "must be lists"),
        ("NEEDS = ['best_feature']", "need each other"),
        ("SETTINGS = ['fold']", "Did you mean 'folds'"),
        ("TABLES['../up'] = []", "lower-case letters"),
        ("TABLES['summary'] = []", "'summary' is taken"),
        ("TABLES['cosines'] = []", "'weights' and 'best_feature' both make a table 'cosines'"),
    ],
)
def test_a_faulty_declaration_is_named_and_spares_the_other_experiments(install, code, message):
    install(code)
    with pytest.raises(InputError, match=message):
        Settings().used_by("best_feature")
    assert Settings(only="within").experiments == ["within"]


@pytest.mark.parametrize(
    "code", ["TABLES['best_feature'].remove('feature')", "del TABLES['best_feature_gap']"]
)
def test_an_undeclared_column_or_table_fails_that_experiment_alone(install, code):
    install(code)
    result = evaluation(far_apart(1, rows=300), "best_feature", ONLY_A)
    assert result.failed == {"best_feature"} and len(result.tables["within"])
    assert "TABLES does not list" in result.failures["reason"].iloc[0]


def test_an_experiment_fails_where_one_that_it_needs_failed(monkeypatch):
    run = transfer.run
    monkeypatch.setattr(transfer, "run", lambda fire: 1 / 0 if fire.name == "f1" else run(fire))
    result = evaluation(far_apart(3, rows=300), ["within", "decay"], ONLY_A, max_detailed=1)
    assert result.failed == {"transfer", "decay"}
    assert "needs transfer" in one(result.failures, experiment="decay", fire="f1")["reason"]
