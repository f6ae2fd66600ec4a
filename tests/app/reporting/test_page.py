"""The page of a simulated raster study whose fires have awkward names."""

import base64
import csv
import io
import json
import re
import shutil
import zlib

import numpy as np
import pytest
from PIL import Image

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.reporting import drawing, within_sections
from embercube.reporting.sections import CHAPTERS
from embercube.steps import report
from tests.support import pages
from tests.support import raster_study as simulated
from tests.support.raster_study import GROUND, X, Y

SCRIPT, FORMULA, DOLLARS = "</script><script>alert(1)</script>", "=1+1", r"$\nope{$ 火 {{7*7}}"
FIRES = {
    SCRIPT: (X, Y, 600, "2021-07-01"),
    FORMULA: (X + 3500, Y - 1000, 500, "2022-08-01"),
    DOLLARS: (X + 7000, Y + 1000, 450, "2023-08-01"),
}
STUDY = (
    simulated.STUDY.replace(
        "allocations = 2",
        "allocations = 2\nregion_km = 3.9\ngap_m = 100\nbuffers_m = [50]\n"
        "draws = 2\nplacebos = 19\nplacebo_rows = 400\nmax_detailed = 1\nresamples = 200",
    )
    + '[descriptors.cover]\nsource = "raster"\npath = "cover.tif"\ncategorical = true\n'
)
QUICK = {"only": "within", "runner": InlineRunner()}


def write_study(folder, fires=FIRES, text=STUDY):
    study = simulated.write_study(folder, fires, text)
    stripes = np.broadcast_to(1 + (GROUND.x // 200 % 3), (1, *GROUND.shape)).astype(np.uint8)
    simulated.write_raster(folder / "cover.tif", stripes, ["class"])
    return study


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("inputs"))


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


@pytest.fixture(scope="module", autouse=True)
def result(study, out):
    ec.evaluate(study, out=out, only="backtest", runner=InlineRunner())
    result = ec.run(study, out, runner=InlineRunner())
    assert result.problems == []
    return result


@pytest.fixture
def blank_figures(monkeypatch):
    """Save the time of drawing, where no figure is looked at."""
    image = io.BytesIO()
    Image.new("L", (1, 1)).save(image, "PNG")
    monkeypatch.setattr(drawing, "render", lambda *_: {"png": image.getvalue(), "pdf": b""})


@pytest.fixture
def lone(tmp_path):
    return write_study(tmp_path / "inputs", {"lone": FIRES[SCRIPT]}, STUDY.replace("simulated = true", ""))


def html(out):
    return (out / "report.html").read_text(encoding="utf-8")


def maps(out):
    return {m["name"]: m for m in json.loads(re.search(r'/json">(.*?)</script>', html(out))[1])}


def test_every_experiment_has_a_figure_a_table_and_files(browse, out):
    expected = "scores gains within placebo baselines matched buffers models land_cover separation transfer "
    expected += "sources decay adaptation cosines weights rank forecast backtest"
    with browse(out) as page:
        assert page.eval_on_selector_all(".experiment", "all => all.map(e => e.id)") == expected.split()
        for name in expected.split():
            assert page.locator(f"#{name} img").evaluate("image => image.naturalWidth") > 1000
            assert page.locator(f"#{name} tbody tr").count()
        for link in page.eval_on_selector_all("a", "all => all.map(a => a.getAttribute('href'))"):
            assert page.locator(link).count() == 1 if link[0] == "#" else (out / link).is_file()
    assert {path.name for path in (out / "figures").iterdir()} == {
        f"{name}.{kind}" for name in expected.split() for kind in ("png", "pdf")
    }


def test_the_page_opens_with_answers_from_the_results(browse, out, result):
    means = result["summary"].groupby("descriptor")[["within_auc", "held_out_auc"]].mean()
    with browse(out) as page:
        answers = page.locator(".answer").all_inner_texts()
    assert len(answers) == 5
    assert "above its placebo" in answers[0]
    assert f"{means.loc['noise', 'held_out_auc']:.2f}" in answers[2]
    assert "Backtest of place" in answers[4]


def test_names_stay_text(browse, out):
    with browse(out) as page:
        assert set(page.locator(".choice option").all_text_contents()) == set(FIRES)
        assert set(FIRES) <= set(page.locator("#scores td").all_text_contents())
        assert page.locator("script").count() == 2
        saved = pages.check_table(page, page.locator("#scores .table").first, "within AUC")
        assert {row[0] for row in saved[1:]} == {SCRIPT, f"'{FORMULA}", DOLLARS}
    for path in (out / "results").glob("*.csv"):
        with path.open(encoding="utf-8", newline="") as file:
            assert not [cell for row in csv.reader(file) for cell in row if cell.startswith("=")]
    assert "'=1+1" in (out / "results/summary.csv").read_text(encoding="utf-8")


def test_the_maps_pan_and_zoom_together_by_mouse_and_keyboard(browse, out):
    def view():
        assert len({svg.get_attribute("viewBox") for svg in page.locator(".frame svg").all()}) == 1
        return pages.view(page)

    with browse(out) as page:
        whole = view()
        page.click(".zoom-in")
        near, box = view(), pages.frame_box(page)
        assert near[2:] == pytest.approx(whole[2:] / 2)
        page.mouse.move(*box[:2] + 200)
        page.mouse.down()
        page.mouse.move(box[0] + 150, box[1] + 200)
        page.mouse.up()
        assert (view() - near)[0] == pytest.approx(50 * near[2] / box[2], abs=0.5)
        page.keyboard.press("+")
        assert view()[2] == pytest.approx(whole[2] / 4)
        (x, y), _, _ = pages.readout(page)
        page.keyboard.press("ArrowRight")
        assert pages.readout(page)[0] == pytest.approx((x + view()[2], y), abs=10)  # A tenth, in metres.
        assert float(page.locator(".locator rect").get_attribute("x")) == view()[0]
        page.mouse.wheel(0, 200)
        page.wait_for_timeout(300)
        assert view()[2] > whole[2] / 3
        page.click(".reset")
        assert view() == pytest.approx(whole)


def test_every_score_under_the_pointer_is_the_geotiffs(browse, out, result):
    with browse(out) as page:
        pages.check_fire_values(page, out, result["maps"].query("fire == @FORMULA"))
        page.get_by_label("Burned samples").check()
        assert page.locator("g.burned path").first.get_attribute("d").count("M") == 300
        page.get_by_label("Perimeter").uncheck()
        assert not page.locator("g.perimeter").count()


def test_back_returns_to_the_chosen_fire(browse, out):
    with browse(out) as page:
        pages.check_back(page, "a[href$='.png']")


def test_numbers_sort_as_numbers_however_they_are_written(browse, out):
    with browse(out) as page:
        cells = page.locator("#settings td:nth-child(2)")
        page.locator("#settings tbody").evaluate(
            """body => [...body.rows].forEach((row, n) =>
                n > 4 ? row.remove()
                : row.cells[1].textContent = ["1,000 m", "none", "1e-05", "500 m", "0.1"][n])"""
        )
        page.click("#settings th:has-text('value') button")
        assert cells.all_text_contents() == ["1e-05", "0.1", "500 m", "1,000 m", "none"]


def test_the_page_works_on_a_phone(browse, out):
    with browse(out, width=390) as page:
        pages.check_phone(page)


def test_the_layers_lie_where_the_data_does(out, result):
    own = maps(out)[SCRIPT]
    assert own["size"] == pytest.approx([300, 300], abs=2) and own["step"] == 1
    pixels, (west, north) = simulated.pixels(out).query("fire == @SCRIPT"), own["corner"]
    places = np.column_stack([pixels["x"] - west, north - pixels["y"]]) / 10
    _, burned, perimeter = (
        np.array(re.findall(r"([\d.]+) ([\d.]+)", overlay["paths"][0]), float) for overlay in own["overlays"]
    )
    assert sorted(burned.tolist()) == sorted(places[pixels["burned"] == 1].tolist())
    assert np.hypot(*(perimeter - [(X - west) / 10, (north - Y) / 10]).T) == pytest.approx(60, abs=0.2)

    def names(title):
        (layer,) = (layer for layer in own["layers"] if layer["title"] == title)
        codes = np.frombuffer(zlib.decompress(base64.b64decode(layer["codes"])), np.uint8)
        return [
            layer["key"][code - 1][0]
            for code in codes.reshape(own["size"][::-1])[*places.T[::-1].astype(int)]
        ]

    folds = result["folds"].query("fire == @SCRIPT and allocation == 0").set_index("block")["fold"]
    assert names("Folds") == [f"fold {fold}" for fold in pixels["block"].map(folds)]
    assert names("Land cover (cover)") == [f"class {code:.0f}" for code in pixels["cover_class"]]


def test_a_simulated_study_says_so(browse, out):
    with browse(out) as page:
        assert page.locator("#simulated").is_visible()
        assert "Not validated for operational" in page.locator("header").inner_text()
    for path in (out / "figures").glob("*.png"):
        assert Image.open(path).info["Title"] == drawing.SIMULATED


def test_an_unchanged_rerun_writes_nothing_and_runs_no_task(study, out):
    class NoTasks(InlineRunner):
        def _run(self, function, waiting):
            pytest.fail("a task ran")

    before = simulated.times(out)
    assert ec.run(study, out, runner=NoTasks()).problems == []
    after = simulated.times(out)
    assert [path for path in after if after[path] != before.get(path) and "lock" not in path] == []


def test_a_changed_study_leaves_no_old_figure(study, out, tmp_path, blank_figures):
    shutil.copytree(out, tmp_path / "out")
    ec.run(ec.load_study(study).model_copy(update={"seed": 5}), tmp_path / "out", **QUICK)
    assert not (tmp_path / "out/figures/placebo.png").exists()
    assert "The placebo experiment was not run." in html(tmp_path / "out")
    assert maps(tmp_path / "out")[SCRIPT]["overlays"] != maps(out)[SCRIPT]["overlays"]


def test_one_fire_is_not_said_to_hold_elsewhere(browse, lone, tmp_path, blank_figures):
    assert ec.run(lone, tmp_path / "out", **QUICK).problems == []
    with browse(tmp_path / "out") as page:
        assert page.locator(".verdict").all_inner_texts()[1:] == ["Not tested"] * 4
        assert "No other region was available" in page.locator("#answers").inner_text()
        assert "SIMULATED" not in page.locator("body").inner_text().upper()


def test_a_table_only_run_maps_its_samples_and_folds(browse, lone, tmp_path, blank_figures):
    assert ec.run(lone, tmp_path / "out", table_only=True, **QUICK).problems == []
    with browse(tmp_path / "out") as page:
        assert page.locator(".pane:visible option").all_text_contents() == ["Folds"]
        assert page.get_by_label("Burned samples").is_checked()


def test_failed_work_is_listed_and_tried_again(lone, tmp_path, monkeypatch):
    def broken(*_):
        raise ValueError("<b>broken</b>")

    out = tmp_path / "out"
    simulated.write_fires(lone.parent, {"lone": FIRES[SCRIPT], "sliver": (X + 5000, Y, 20, "2022-01-01")})
    with monkeypatch.context() as patch:
        patch.setattr(drawing, "render", broken)
        patch.setitem(CHAPTERS, "Scores", [(broken, "summary"), (within_sections.scores, "summary")])
        failed = {problem.fire for problem in ec.run(lone, out, **QUICK).problems}
    assert failed == {"section broken", "figure scores", "figure within"}
    assert "&lt;b&gt;broken" in html(out) and "too small" in html(out) and "results are partial" in html(out)
    drawn = (out / "state/report-maps/lone.json").stat().st_mtime_ns
    assert not ec.run(lone, out, **QUICK).problems
    assert (out / "figures/within.pdf").read_bytes().startswith(b"%PDF")
    assert (out / "state/report-maps/lone.json").stat().st_mtime_ns == drawn


def test_maps_keep_to_their_number_and_their_bytes(study, out, tmp_path, monkeypatch, blank_figures):
    shutil.copytree(out, tmp_path / "out")
    monkeypatch.setattr(report, "MAP_BYTES", 2 * 12_000)
    monkeypatch.setattr(report, "MOST_MAPS", 2)
    ec.report(study, tmp_path / "out", runner=InlineRunner())
    shown = maps(tmp_path / "out")
    assert set(shown) == {SCRIPT, FORMULA} and "2 of 3 fires" in html(tmp_path / "out")
    assert all(len(json.dumps(own)) < 13_000 for own in shown.values())


def test_results_and_cubes_display_in_a_notebook(result):
    shown = result._repr_html_()
    assert "&lt;script&gt;" in shown and "<script>" not in shown and "Simulated data" in shown
    assert f"{result['summary']['within_auc'].iloc[0]:.3f}" in shown and "held-out AUC" in shown
    cube = ec.open_cube(result.cubes[SCRIPT])._repr_html_()
    assert "place_band" in cube and "<script>" not in cube
