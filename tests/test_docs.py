"""The Python examples in the manual run, in order, on a small simulated study."""

import re
from pathlib import Path

import pandas as pd
import pytest

import embercube as ec
from embercube.cli import COMMANDS
from tests.app import simulated

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
STAND_INS = {"parnitha": "corner", "varnavas": "east", "rhodes": "corner", "tessera_T": "noise_"}
TESTED_ELSEWHERE = ("adding-a-descriptor.md",)


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    text = simulated.STUDY.replace("allocations = 2", 'allocations = 2\nonly = ["within", "transfer"]')
    study = simulated.write_study(tmp_path_factory.mktemp("manual"), text=text)
    ec.run(study, study.parent / "out", progress=False)
    ground = simulated.GROUND.footprint().buffer(-0.02)
    options = {"name": "attica-2025", "descriptor": "noise", "backtest": False, "progress": False}
    ec.map_area(study, ground, 2025, study.parent / "out", **options)
    return study.parent


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page.name not in TESTED_ELSEWHERE],
    ids=lambda p: p.name,
)
def test_the_python_examples_run(page, folder, monkeypatch, caplog):
    monkeypatch.chdir(folder)
    table = pd.read_parquet("out/pixels.parquet").rename(columns={"noise_a": "emb_0", "noise_b": "emb_1"})
    table = table.assign(ndvi=table["place_east"], nbr=table["place_north"])
    wide = table.assign(x=table["x"] * 50, y=table["y"] * 50, lon=(table["lon"] - 21) * 20)
    names = {"ec": ec, "table": wide, "X": table[["emb_0", "emb_1"]], "y": table["burned"]}
    names["pixels"] = simulated.pixels("out")
    for block in blocks(page, "python"):
        for real, own in STAND_INS.items():
            block = block.replace(real, own)
        exec(block, names)
    assert not [record for record in caplog.records if record.name == "embercube"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_commands_and_functions_exist(page):
    text = page.read_text(encoding="utf-8")
    assert [link for link in re.findall(r"\]\(([\w./-]+)", text) if not (page.parent / link).exists()] == []
    assert set(re.findall(r"(?:^|`)embercube ([a-z]+)", "\n".join(blocks(page, "sh")), re.MULTILINE)) <= set(
        COMMANDS
    )
    assert set(re.findall(r"\bec\.(\w+)", text)) <= set(ec.__all__)
