"""The paper's tables in each format, and names that must stay text."""

import io
import shutil
import subprocess
from html import escape

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from embercube.reporting.paper_tables import FOLDER, paper_files

NAMES = ["=1+1", r"\input{missing} 50% & $x_1^2$ #~", "[a] *b* | <i>c</i> `d` --"]
AUCS = np.array([[0.71, 0.62], [0.83, 0.66], [0.75, 0.70]])


@pytest.fixture(scope="module")
def files():
    index = pd.MultiIndex.from_product([NAMES, ["my_layer", "+s2"]], names=["fire", "descriptor"])
    summary = pd.DataFrame({"within_auc": AUCS.ravel()}, index).reset_index()
    summary = summary.assign(within_low=summary["within_auc"] - 0.1, within_high=summary["within_auc"] + 0.1)
    summary = summary.assign(held_out_auc=0.6, neighbour_auc=np.nan, forecast_auc=np.nan)
    steps = [summary.assign(training="local", blocks=blocks, auc=0.6) for blocks in range(1, 9)]
    return paper_files({"summary": summary, "adaptation": pd.concat(steps, ignore_index=True)}, True)


def test_a_table_has_a_row_per_fire_and_students_interval_of_the_mean(files):
    assert {path.partition(".")[0] for path in files} == {
        f"{FOLDER}/{name}" for name in ("within", "held_out", "adaptation")
    }
    table = pd.read_csv(io.StringIO(files[f"{FOLDER}/within.csv"]))
    assert table["fire"].tolist() == ["'=1+1", *NAMES[1:], "Mean of 3 fires"]
    assert table["'+s2 AUC"].tolist() == pytest.approx([*AUCS[:, 1], AUCS[:, 1].mean()])
    low = stats.ttest_1samp(AUCS[:, 0], 0).confidence_interval().low
    assert table["my_layer low"].tolist() == pytest.approx([*AUCS[:, 0] - 0.1, low], abs=1e-4)
    assert all("simulated" in text.lower() for text in files.values())


def test_names_stay_text_in_markdown(files):
    html = MarkdownIt().enable("table").render(files[f"{FOLDER}/within.md"])
    assert all(f"<td>{escape(name)}</td>" in html for name in NAMES)
    assert ">0.710 (0.61, 0.81)</td>" in html


def test_names_stay_text_in_latex(files, tmp_path):
    assert r"\textbackslash{}input\{missing\} 50\% \& \$x\_1" in files[f"{FOLDER}/within.tex"]
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not on PATH")
    tables = "\n".join(text for path, text in files.items() if path.endswith(".tex"))
    assert r"\begin{tabular}" in tables and r"\begin{longtable}" in tables
    start = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{tables}\n\\end{{document}}\n")
    command = ["pdflatex", "-no-shell-escape", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
