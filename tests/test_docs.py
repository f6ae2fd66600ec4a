"""The manual's examples run on a small simulated study. Those that need a service or cluster are parsed.

The tutorials run in tests/app/test_demo.py.
"""

import re
import shutil
import tomllib
from importlib import import_module

import pandas as pd
import pytest
import typer.main
from typer.testing import CliRunner

import embercube as ec
from embercube.analysis import registry
from embercube.analysis.protocol.settings import Settings
from embercube.cli import application
from embercube.cluster.runner import InlineRunner
from embercube.cube.fires.entry import FireEntry
from embercube.cube.maps.settings import MapSettings
from embercube.cube.sampling.settings import LabelSettings
from embercube.cube.sources import registry as sources
from embercube.study.file import Study
from tests.support import manual
from tests.support.manual import PAGES, ROOT, TUTORIALS, blocks, commands

TESTED_ELSEWHERE = ("adding-a-descriptor.md", "adding-an-experiment.md")
CLI = typer.main.get_command(application())
COMMON_OPTIONS = {"--help", "--debug", "--version"}


def pages_with(language, but=()):
    pages = [page for page in PAGES if blocks(page, language) and page.name not in but]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, inline = tmp_path_factory.mktemp("manual"), {"runner": InlineRunner()}
    manual.write_inputs(folder)
    assert not ec.run(folder / "study.toml", folder / "out", **inline).problems
    ec.map_area(folder / "study.toml", folder / "attica.gpkg", 2025, folder / "out", **inline)
    return folder


@pytest.fixture
def folder(built):
    with manual.working_in(built):
        yield built


@pages_with("python", but=TESTED_ELSEWHERE)
def test_the_python_examples_run(page, folder, caplog):
    table = manual.labelled_table()
    names = {"ec": ec, "table": table, "X": table[["emb_0", "emb_1"]], "y": table["burned"]}
    names["pixels"] = pd.read_parquet("out/pixels.parquet")
    for block in blocks(page, "python"):
        exec(block, names)
    assert not [record for record in caplog.records if record.name == "embercube"]


def is_offline(words):
    """Tell whether a command needs only the files of the simulated study."""
    return not any(re.search(r"://|^examples/|^EMSR|^--scheduler|^demo$|^check$", word) for word in words)


@pages_with("sh")
def test_the_shell_examples_that_need_no_network_run(page, folder, tmp_path, monkeypatch):
    for program, *words in commands(page):
        if program == "embercube" and is_offline(words):
            # `init` writes a study of the live services, which must not replace the simulated one.
            shutil.copy(folder / "perimeters.gpkg", tmp_path)
            monkeypatch.chdir(tmp_path if words[0] == "init" else folder)
            done = CliRunner().invoke(application(), list(map(manual.moved, words)), catch_exceptions=False)
            assert done.exit_code == 0, (words, done.output)
            if "-o" in words:
                assert list(folder.glob(words[words.index("-o") + 1].replace("{fire}", "*"))), words
            else:
                assert done.stdout, words


@pages_with("sh")
def test_every_shell_example_parses(page):
    for program, *words in commands(page):
        if program == "embercube":
            name, *rest = (word for word in words if word != "--debug")
            given = CLI.commands[name].make_context(name, list(rest)).params
            Settings().with_options(only=given.get("only") or None)
            for path in (word for word in rest if word.startswith("examples/")):
                ec.load_study(ROOT / path)
        elif program == "dask":
            import_module(f"distributed.cli.dask_{words[0]}").main.make_context(program, words[1:])
        elif program == "make":
            assert re.search(rf"^{words[0]}:", (ROOT / "Makefile").read_text(), re.MULTILINE), words
        else:
            assert program in ("pip", "python", "git", "cd"), f"no test knows {program}"


@pages_with("toml", but=TESTED_ELSEWHERE)
def test_each_toml_example_is_a_study_or_part_of_one(page):
    for block in blocks(page, "toml"):
        ec.load_study(tomllib.loads(manual.STUDY) | tomllib.loads(block))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES + TUTORIALS, ids=lambda page: page.name)
def test_the_links_commands_options_and_functions_in_the_text_exist(page):
    text = page.read_text(encoding="utf-8")
    for path, heading in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", text):
        target = page.parent / (path or page.name)
        assert target.exists() and (not heading or heading in anchors(target)), (path, heading)
    assert set(re.findall(r"\bec\.(\w+)", text)) <= set(ec.__all__)
    prose = re.sub(r"^```.*?^```", "", text, flags=re.DOTALL | re.MULTILINE)
    for span in re.findall(r"`([^`]+)`", prose):
        if named := re.match(r"embercube ([a-z]+)|--", span):
            among = [CLI.commands[named[1]]] if named[1] else CLI.commands.values()
            known = {flag for command in among for option in command.params for flag in option.opts}
            assert set(re.findall(r"--[a-z][\w-]*", span)) <= known | COMMON_OPTIONS, span


def test_every_key_command_function_and_table_is_in_the_manual():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))
    models = [Study, FireEntry, LabelSettings, Settings, MapSettings]
    models += map(sources.source_class, sources.BUILT_IN)
    names = {field.alias or key for model in models for key, field in model.model_fields.items()}
    names |= {*CLI.commands, *ec.__all__}
    names |= {table for name in registry.BUILT_IN for table in registry.load(name).tables if table[0] != "_"}
    assert names - set(re.findall(r"\w+", code)) == set()
