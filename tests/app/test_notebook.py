"""The default cluster starts and stops cleanly from a notebook and from a script without a guard."""

import subprocess
import sys

import nbformat
from nbclient import NotebookClient

from tests.support import raster_study as simulated

CODE = """import embercube as ec
result = ec.evaluate("study.toml", out="out", only="within", progress=False)
"""


def test_a_notebook_runs_a_study_and_shows_the_result_and_the_cube(tmp_path):
    simulated.write_study(tmp_path)
    cells = [
        nbformat.v4.new_code_cell(code) for code in (CODE + "result", 'ec.open_cube(result.cubes["east"])')
    ]
    notebook = nbformat.v4.new_notebook(cells=cells)
    NotebookClient(notebook, resources={"metadata": {"path": str(tmp_path)}}).execute()
    [[result], [cube]] = (cell.outputs for cell in notebook.cells)
    assert "corner" in result.data["text/html"]
    assert "noise_band" in cube.data["text/html"]


def test_a_script_named_like_our_folders_runs_once_and_silently(tmp_path):
    simulated.write_study(tmp_path)
    (tmp_path / "analysis.py").write_text(CODE + 'print(len(result["within"]))')
    ended = subprocess.run([sys.executable, "analysis.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (ended.stdout, ended.stderr) == ("40\n", "")
