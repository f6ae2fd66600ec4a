"""The page of a simulated raster study whose fires have awkward names."""

import base64
import csv
import io
import json
import re
import shutil

import numpy as np
import pytest
import rasterio
from PIL import Image

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.reporting import drawing, within_sections
from embercube.reporting.sections import CHAPTERS
from embercube.steps import report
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
    return {m["name"]: m for m in json.loads(re.search(r'id="map-data".*?>(.*?)</script>', html(out))[1])}


def picture(layer):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(layer["image"].split(",")[1]))).convert("RGBA"))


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
    assert f"AUC {means['within_auc'].max():.2f} at best" in answers[0]
    assert f"noise: AUC {means.loc['noise', 'held_out_auc']:.2f}" in answers[2]
    assert "Backtest of place" in answers[4]


def test_names_stay_text(browse, out):
    with browse(out) as page:
        assert set(page.locator("#fire option").all_text_contents()) == set(FIRES)
        assert set(FIRES) <= set(page.locator("#scores td").all_text_contents())
        assert page.locator("script").count() == 2
    for path in (out / "results").glob("*.csv"):
        with path.open(encoding="utf-8", newline="") as file:
            assert not [cell for row in csv.reader(file) for cell in row if cell.startswith("=")]
    assert "'=1+1" in (out / "results/summary.csv").read_text(encoding="utf-8")


def test_the_maps_pan_and_zoom_together(browse, out):
    def view():
        left, right = (svg.get_attribute("viewBox") for svg in page.locator(".view svg").all())
        assert left == right
        return np.array(left.split(), float)

    with browse(out) as page:
        whole, svg = view(), page.locator(".view svg").first
        page.click("#zoom-in")
        near = view()
        assert near[2:] == pytest.approx(whole[2:] / 2)
        svg.hover()
        box = svg.bounding_box()
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] / 2 - 50, box["y"] + box["height"] / 2)
        page.mouse.up()
        assert (view() - near)[0] == pytest.approx(50 * near[2] / box["width"], abs=0.5)
        page.keyboard.press("+")
        assert view()[2] == pytest.approx(whole[2] / 4)
        page.mouse.wheel(0, 200)
        page.wait_for_timeout(300)
        assert view()[2] > whole[2] / 3
        page.click("#reset")
        assert view() == pytest.approx(whole)


def test_the_controls_choose_the_fire_the_layer_and_the_overlays(browse, out):
    with browse(out) as page:
        pane = page.locator(".pane").first
        for name, own in maps(out).items():
            page.select_option("#fire", label=name)
            assert pane.locator(".perimeter path").last.get_attribute("d") == own["perimeter"]
            for layer in ("colours", "score", "cover", "folds"):
                pane.locator("select").select_option(layer)
                assert pane.locator("image").get_attribute("href") == own["layers"][layer]["image"]
        assert pane.locator(".key .chip").count() == 5
        page.check("#samples")
        assert [pane.locator(k).get_attribute("d").count("M") for k in (".burned", ".controls")] == [300, 900]
        page.uncheck("#perimeter")
        assert pane.locator(".perimeter path").last.get_attribute("d") == ""


def test_tables_unfold_and_sort(browse, out):
    with browse(out) as page:
        page.click("#scores summary")
        page.click("#scores th:has-text('within AUC')")
        values = list(map(float, page.locator("#scores td:nth-child(3)").all_inner_texts()))
        assert len(values) == 9 and values == sorted(values)


def test_the_page_fits_a_phone(browse, out):
    with browse(out, width=390) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_layers_lie_where_the_data_does(out, result):
    own = maps(out)[SCRIPT]
    west, north = X - 1500, Y + 1500
    assert own["size"] == pytest.approx([300, 300], abs=2)
    pixels = simulated.pixels(out).query("fire == @SCRIPT")
    places = np.array(re.findall(r"M(\d+) (\d+)", own["samples"]["burned"]), int)
    burned = pixels.query("burned == 1")
    shift = places.min(axis=0) - [(burned["x"].min() - west) // 10, (north - burned["y"].max()) // 10]
    assert abs(shift).max() <= 1
    columns, rows = (
        ((pixels["x"] - west) // 10 + shift[0]).astype(int),
        ((north - pixels["y"]) // 10 + shift[1]).astype(int),
    )
    outline = np.array(re.findall(r"([\d.]+) ([\d.]+)", own["perimeter"]), float)
    assert np.hypot(*(outline - shift - 150).T) == pytest.approx(60, abs=0.2)

    def names(layer):
        key = {colour.lower(): name for name, colour in own["layers"][layer]["key"]}
        return [key["#" + bytes(colour[:3]).hex()] for colour in picture(own["layers"][layer])[rows, columns]]

    folds = result["folds"].query("fire == @SCRIPT and allocation == 0").set_index("block")["fold"]
    assert names("folds") == [f"fold {fold}" for fold in pixels["block"].map(folds)]
    assert names("cover") == [f"class {code:.0f}" for code in pixels["cover_class"]]
    with rasterio.open(out / result["maps"].query("fire == @SCRIPT")["path"].iloc[0]) as file:
        scores = [value[0] for value in file.sample(zip(pixels["x"], pixels["y"], strict=True))]
    brightness = picture(own["layers"]["score"])[rows, columns, :3] @ [0.3, 0.6, 0.1]
    assert np.corrcoef(scores, brightness)[0, 1] > 0.9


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
    assert maps(tmp_path / "out")[SCRIPT]["samples"] != maps(out)[SCRIPT]["samples"]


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
        assert page.is_checked("#samples")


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
