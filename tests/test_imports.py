"""What is installed, and what is imported when. import-linter checks the directions."""

import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
TOPS = ("app", "analysis", "cluster", "cube", "zarr_store")


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {file.parent for top in TOPS for file in (ROOT / top).rglob("*.py")}
    names = {".".join(["embercube", *f.relative_to(ROOT).parts]).replace(".app", "", 1) for f in folders}
    assert names == set(listed)


def test_help_imports_nothing_heavy():
    script = "import sys, embercube.cli as cli; cli.application(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "typer" in loaded
    assert not loaded & {"numpy", "pandas", "pydantic", "dask", "obstore"}
