"""The folders depend on each other in one direction only."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {"cube": {"zarr_store"}, "analysis": set(), "zarr_store": set(), "cluster": set()}


def imports(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_lower_folder_imports_only_what_it_may(folder):
    allowed = tuple(f"embercube.{name}." for name in {folder, *MAY_IMPORT[folder]})
    found = [(file.name, name) for file in (ROOT / folder).rglob("*.py") for name in imports(file)]
    assert found
    assert not [pair for pair in found if pair[1].startswith("embercube") and not pair[1].startswith(allowed)]


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {file.parent for top in ("app", *MAY_IMPORT) for file in (ROOT / top).rglob("*.py")}
    names = {".".join(["embercube", *f.relative_to(ROOT).parts]).replace(".app", "", 1) for f in folders}
    assert names == set(listed)


def test_help_imports_nothing_heavy():
    script = "import sys, embercube.cli as cli; cli.application(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "typer" in loaded
    assert not loaded & {"numpy", "pandas", "pydantic", "dask", "obstore"}
