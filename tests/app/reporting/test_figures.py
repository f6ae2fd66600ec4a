"""Sections and figures, from the experiments' real tables."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from PIL import Image

from embercube.cube.maps import lettering
from embercube.reporting import drawing
from embercube.reporting.charts import Chart
from embercube.reporting.markup import MOST_ROWS, grid
from embercube.reporting.results import StudyResults, over_fires
from embercube.reporting.sections import chapters
from tests.support import samples as simulated


@pytest.fixture(scope="module")
def tables():
    facts = {f"f{k}": {"year": 2020 + k, "role": "benchmark"} for k in range(3)}
    only = "within bootstrap transfer weights rank adaptation forecast buffers"
    return simulated.evaluate(
        simulated.far_apart(3, rows=600), only, facts=facts, allocations=2, max_detailed=1
    )


def sections(tables):
    found = StudyResults(tables, ["a", "b", "cover"], ["a"], "b", classes={"cover": {}})
    parts = chapters(found, lambda name, error: pytest.fail(f"{name}: {error!r}"))
    return found, {section.name: section for own in parts.values() for section in own}


def test_a_descriptor_keeps_its_colour_and_every_figure_is_marked(tables):
    found, made = sections(tables)
    charts = [section.chart for section in made.values() if section.chart]
    assert len(charts) >= 11
    for chart in charts:
        figure = drawing.draw(chart, found.styles, simulated=True)
        assert drawing.SIMULATED in [text.get_text() for text in figure.texts]
        for entry in figure.legends[0].legend_handles if figure.legends else ():
            if entry.get_label() in found.styles:
                assert to_hex(entry.get_color()) == found.styles[entry.get_label()][0].lower()
    assert not drawing.draw(charts[0], found.styles, simulated=False).texts


def test_the_matrix_has_sources_down_and_targets_across(tables):
    found, made = sections(tables)
    axes = drawing.draw(made["transfer"].chart, found.styles, False).axes[0]
    pair = simulated.one(tables["transfer"], source="f2", target="f0", descriptor="a")
    assert axes.collections[0].get_array()[2, 0] == pair["auc"]
    assert (axes.get_ylabel(), axes.get_yticklabels()[2].get_text()) == ("Trained on", "f2 (3)")


def test_gains_are_over_the_reference(tables):
    gain = simulated.one(sections(tables)[1]["gains"].chart.data, fire="f0", descriptor="a", scope="within")
    scores = tables["summary"].query("fire == 'f0'").set_index("descriptor")["within_auc"]
    assert gain["value"] == pytest.approx(scores["a"] - scores["b"], abs=1e-6)
    assert gain["low"] < gain["value"] < gain["high"]


def test_a_fire_with_a_missing_fold_is_left_out_and_fires_weigh_the_same():
    table = pd.DataFrame({"fire": list("aaabcc"), "descriptor": "d", "auc": [0.6, 0.6, 0.6, 0.8, 1, np.nan]})
    row = over_fires(table, ["descriptor"]).iloc[0]
    assert (row["value"], row["fires"]) == (pytest.approx(0.7), 2)


def test_a_curve_keeps_the_same_fires_and_says_how_many():
    reach = {"a": 8, "b": 4, "c": 4, "d": 4, "e": 1}
    rows = [
        (fire, "a", "local", blocks, 0.6 + ord(fire) % 10 / 50)
        for fire, most in reach.items()
        for blocks in (1, 2, 4, 8)
        if blocks <= most
    ]
    table = pd.DataFrame(rows, columns=["fire", "descriptor", "training", "blocks", "auc"])
    by_sources = table.rename(columns={"fire": "target", "blocks": "sources"})
    made = sections({"adaptation": table, "transfer_sources": by_sources})[1]
    for name in ("adaptation", "sources"):
        data = made[name].chart.data
        assert data["x"].tolist() == [1, 2, 4] and data["panel"].str.endswith("(4 fires)").all()
        assert data["value"].tolist() == pytest.approx([(0.74 + 0.76 + 0.78 + 0.6) / 4] * 3)
        assert next(iter(made[name].tables.values()))["fires"].tolist() == ["4"] * 3


def test_no_table_or_column_is_empty_and_steps_are_numbers(tables):
    made = sections(tables)[1]
    assert all(table.notna().any().all() for own in made.values() for table in own.tables.values())
    assert made["buffers"].tables["Mean AUC"]["buffer (m)"].tolist() == [500, 1000]
    assert made["sources"].tables["By regularisation"]["C"].is_monotonic_increasing
    assert "buffers" not in sections(tables | {"buffers": tables["buffers"][:0]})[1]


def test_a_thousand_fires_give_figures_and_tables_of_the_usual_size(tables):
    def repeated(table):
        many = table.loc[table.index.repeat(334)]
        suffix = np.tile(np.arange(334), len(table)).astype(str)
        names = [name for name in ("fire", "target", "source", "other") if name in table]
        return many.assign(**{name: many[name].astype(str) + "-" + suffix for name in names}).reset_index(
            drop=True
        )

    found, made = sections({name: repeated(table) for name, table in tables.items()})
    assert "1,002 fires" in made["scores"].text
    for name in ("scores", "within", "transfer"):
        assert (
            Image.open(io.BytesIO(drawing.render(made[name].chart, found.styles, False)["png"])).height < 1600
        )
    for section in made.values():
        assert section.chart is None or len(section.chart.data) < 2000
        assert all(len(grid(table)["rows"]) <= MOST_ROWS for table in section.tables.values())


def test_a_letter_that_the_font_lacks_comes_from_another_that_is_installed(monkeypatch):
    monkeypatch.setattr(lettering, "EAST_ASIAN", ("Not Installed", "STIXGeneral"))
    chart = Chart("dots", pd.DataFrame({"row": ["の fire"], "descriptor": "a", "value": 0.7}))
    assert b"STIXGeneral" in drawing.render(chart, {"a": ("#000000", "o")}, False)["pdf"]


def test_an_unknown_table_is_still_shown(tables):
    assert list(sections({**tables, "mine": pd.DataFrame({"x": [1]})})[1]["other"].tables) == ["mine"]
