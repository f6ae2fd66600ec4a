"""What other people's computers lack: a writable cache, UTF-8, OpenMP."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import embercube as ec
from embercube.cluster.runner import InlineRunner
from tests.support.processes import embercube
from tests.support.raster_study import FIRES, write_fires, write_study

ROOT = Path(__file__).parents[1]


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    nowhere = {
        "NUMBA_CACHE_DIR": f"{tmp_path}/file/cache",
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    (tmp_path / "program.py").write_text(
        "import embercube.cube.resample_kernels\nfrom embercube.cube.jit import kernel\n"
        "@kernel()\ndef double(x):\n    return 2 * x\nprint(double(21))"
    )
    assert (
        subprocess.check_output([sys.executable, tmp_path / "program.py"], env=os.environ | nowhere).strip()
        == b"42"
    )


def test_every_kernel_is_compiled_in_that_way():
    files = [file for top in ("app", "analysis", "cube") for file in (ROOT / top).rglob("*.py")]
    assert [file.name for file in files if "cache=True" in file.read_text("utf-8")] == ["jit.py"]


def test_a_name_that_the_console_cannot_show_is_escaped(tmp_path):
    write_fires(tmp_path, {"山火事𠮷é": FIRES["corner"]})
    console = {"env": {"PYTHONIOENCODING": "cp1252"}, "encoding": "cp1252"}
    table = embercube("fires", tmp_path / "fires.gpkg", **console)
    assert table.returncode == 0 and "\\u5c71" in table.stdout and "é" in table.stdout
    facts = embercube("fires", tmp_path / "fires.gpkg", "--json", **console)
    assert json.loads(facts.stdout)["fires"][0]["name"] == "山火事𠮷é"


def test_a_lightgbm_that_cannot_load_stops_the_run_before_the_build(tmp_path, monkeypatch):
    (tmp_path / "lightgbm.py").write_text("raise OSError('Library not loaded: @rpath/libomp.dylib')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    with pytest.raises(ec.InputError, match=r"libomp\.dylib.*brew install libomp"):
        ec.run(write_study(tmp_path), tmp_path / "out", lightgbm=True, runner=InlineRunner())
    assert not (tmp_path / "out/cubes").exists()
