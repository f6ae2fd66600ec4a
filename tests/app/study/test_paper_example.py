from pathlib import Path

import pytest

from embercube.analysis.protocol.sample import Features
from embercube.cube.errors import InputError
from embercube.cube.fires.load import load_fires
from embercube.study.file import load_study
from tests.support.perimeters import square
from tests.support.samples import A, B, evaluate, fire_table, one
from tests.support.servers.cems import CemsService

PAPER = Path(__file__).parents[3] / "examples" / "paper.toml"
ACTIVATIONS = {
    "EMSR675": (27.9, 36.1, "2023-07-18"),
    "EMSR686": (26.0, 40.95, "2023-08-19"),
    "EMSR685": (-16.5, 28.35, "2023-08-15"),
    "EMSR667": (-6.5, 40.25, "2023-05-17"),
    "EMSR690": (23.65, 38.1, "2023-08-22"),
    "EMSR746": (23.87, 38.1, "2024-08-11"),
}


def test_the_example_holds_the_papers_settings():
    study = load_study(PAPER)
    assert {source.source for source in study.descriptors.values()} == {
        *("worldcover", "sentinel2", "tessera", "alphaearth")
    }
    assert study.descriptors["tessera"].variant == "vultr" and study.water is None
    assert (study.labels.burned, study.labels.controls, study.labels.block_m) == (5000, 15000, 5000)


def test_each_activation_is_checked_against_its_place_and_date(tmp_path):
    with CemsService(tmp_path) as service:
        for code, (lon, lat, day) in ACTIVATIONS.items():
            service.activate(code, [service.product([square(lon, lat, 0.08)])], eventTime=f"{day}T12:00:00")
        entries = [entry.model_copy(update={"root": service.root}) for entry in load_study(PAPER).fires]
        fires = load_fires(entries)
        assert list(fires["name"]) == ["rhodes", "evros", "tenerife", "caceres", "parnitha", "varnavas"]
        assert list(fires["role"]) == ["benchmark"] * 4 + ["pair"] * 2
        assert fires["region"].nunique() == 5

        service.activate("EMSR690", [service.product([square(22.9, 38.3)])], eventTime="2023-08-22T12:00:00")
        with pytest.raises(InputError, match="EMSR690 has no fire within"):
            load_fires(entries)


def test_the_examples_roles_and_regions_fill_the_paper_table():
    study = load_study(PAPER)
    tables, facts = {}, {}
    for entry in study.fires:
        lon, lat = entry.expect.lon, entry.expect.lat
        tables[entry.name] = fire_table(entry.name, lon - 0.17, lat - 0.13, rows=900, side=30_000)
        facts[entry.name] = {"date": entry.expect.date, "region": entry.region, "role": entry.role}
        facts[entry.name] |= {
            "perimeter": square(lon - 0.05, lat - 0.05, 0.1),
            "margin_m": study.labels.margin_m,
        }
    columns = {"worldcover": ["cover"], "s2": B, "tessera": A[:3], "alphaearth": A[3:], "both": A}
    features = Features(columns, {"cover": ()}, {name: d.source for name, d in study.descriptors.items()})
    only = ["within", "buffers", "transfer", "adaptation", "weights", "forecast"]
    results = evaluate(tables, only, features, facts=facts)

    paper = results["paper"]
    assert set(paper["result"][paper["ours"].isna()]) == {
        "gain over Sentinel-2 with boosting",
        "AUC change without dequantisation",
        "AUC change with no-data pixels",
    }
    assert set(paper["fires"][paper["result"].str.startswith("pair")]) == {1}
    assert one(paper, result="held-out AUC", descriptor="s2")["fires"] == 4
    held_out = results["transfer"].query("kind == 'held_out' and descriptor == 's2'")
    assert held_out.set_index("target")["sources"].to_dict() == {
        name: 4 if fact["role"] == "pair" else 3 for name, fact in facts.items()
    }
    forecast = results["forecast"].query("descriptor == 's2' and not gap")
    assert forecast[["target", "training", "sources"]].to_numpy().tolist() == [
        ["parnitha", "reverse", 1],
        ["varnavas", "nearby", 1],
        ["varnavas", "pooled", 5],
    ]
