"""After any field of the study file changes, a rerun equals a fresh run and redoes nothing unrelated."""

import copy
import datetime
import shutil

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rioxarray  # noqa: F401
import tomli_w
import xarray as xr

import embercube as ec
from embercube.analysis import registry
from embercube.cluster.runner import InlineRunner
from embercube.cube.choices import model_in
from embercube.cube.sources.registry import BUILT_IN, source_class
from embercube.runs.freshness import source_settings
from embercube.study.file import Study
from tests.support import outputs
from tests.support.outputs import GROUND, differences, visible
from tests.support.raster_study import times

RESULTS = "results maps"
ROWS = f"samples {RESULTS}"
LABELS = f"labels {ROWS}"
QUICK = {"resamples": 100, "draws": 1, "placebos": 19, "placebo_rows": 100, "local_blocks": [0, 2]}
QUICK |= {"c_grid": [0.1], "buffers_m": [20], "components": [1]}

CHANGES = {
    # The field: its new value, and what may be redone besides the overview, the catalogue and the report.
    "name": ("other", ""),
    "seed": (1, ROWS),
    "simulated": (False, "maps"),
    "table_only": (True, "placebo"),
    "combinations": ({"ab": ["a", "b"]}, RESULTS),
    "labels.interior_m": (20, LABELS),
    "labels.exclusion_m": (30, LABELS),
    "labels.margin_m": (240, f"a b {LABELS}"),
    "labels.block_m": (90, LABELS),
    "labels.burned": (70, ROWS),
    "labels.controls": (150, ROWS),
    "labels.water": ("water.tif", LABELS),
    "descriptors.a.path": ("c.tif", f"a {ROWS}"),
    "descriptors.a.bands": ([1], f"a {ROWS}"),
    "descriptors.a.nodata": (-1, f"a {ROWS}"),
    "descriptors.a.categorical": ({"path": "water.tif", "categorical": True}, f"a {ROWS}"),
    "descriptors.a.embedding": (True, f"a {ROWS}"),
    "descriptors.a.variable": ({"path": "series.nc", "variable": "rain"}, f"a {ROWS}"),
    "descriptors.a.reduce": ({"path": "series.nc", "reduce": ["max"]}, f"a {ROWS}"),
    "descriptors.a.months": ({"path": "series.nc", "months": [7]}, f"a {ROWS}"),
    "descriptors.a.crs": (32634, f"a {ROWS}"),
    "descriptors.a.overviews": (False, f"a {ROWS}"),
    "descriptors.a.credit": ("A survey", "maps"),
    "descriptors.a.as_of": (2010, f"a {ROWS}"),
    "evaluate.only": (["within"], ""),
    "evaluate.lightgbm": (True, "models"),
    "evaluate.reference": ("b", "placebo"),
    "evaluate.folds": (3, RESULTS),
    "evaluate.allocations": (2, RESULTS),
    "evaluate.slow_allocations": (2, "models rank matched"),
    "evaluate.resamples": (120, "bootstrap decay matched"),
    "evaluate.c": (0.01, RESULTS),
    "evaluate.c_grid": ([0.01, 1.0], "models transfer decay"),
    "evaluate.buffers_m": ([30], "buffers"),
    "evaluate.components": ([1, 2], "rank"),
    "evaluate.local_blocks": ([0, 3], "adaptation forecast"),
    "evaluate.draws": (2, "adaptation forecast transfer decay"),
    "evaluate.region_km": (1.5, "results"),
    "evaluate.gap_m": (600, "results"),
    "evaluate.placebos": (21, "placebo"),
    "evaluate.placebo_rows": (120, "placebo"),
    "evaluate.max_pooled_rows": (300, "results"),
    "evaluate.max_pairs": (3, "results"),
    "evaluate.max_neighbours": (1, "results"),
    "evaluate.max_detailed": (1, "results"),
    "map.descriptor": ("b", "maps"),
    "map.learner": ("lightgbm", ""),
    "map.non_burnable": ([80], ""),
    "map.resolution_m": (20, ""),
    "map.crs": ("EPSG:3035", ""),
    "map.background": ("area", ""),
    "map.breaks": ([-1, 0, 1, 2], ""),
    "map.recent_years": (2, ""),
    "fires.path": ("copy.gpkg", ""),
    "fires.layer": ("fires", ""),
    "fires.crs": (32634, ""),
    "fires.name": ({"name": "one", "name_column": None, "where": {"name": "west"}}, f"a b {LABELS}"),
    "fires.name_column": ("alias", f"a b {LABELS}"),
    "fires.date": ({"date": datetime.date(2021, 7, 1), "date_column": None}, f"a b {LABELS}"),
    "fires.date_column": ("contained", RESULTS),
    "fires.id_column": ("alias", ""),
    "fires.year_column": ("year", ""),
    "fires.encoding": ("utf-8", ""),
    "fires.date_order": ("ymd", ""),
    "fires.region": ("Attica", RESULTS),
    "fires.region_column": ("alias", RESULTS),
    "fires.role": ("benchmark", RESULTS),
    "fires.credit": ("An agency", "maps"),
    "fires.since": (datetime.date(2021, 1, 1), RESULTS),
    "fires.until": (datetime.date(2021, 12, 31), RESULTS),
    "fires.min_ha": (3.5, RESULTS),
    "fires.max_ha": (3.5, RESULTS),
    "fires.area": ([20, 37, 22, 39], ""),
    "fires.names": (["west", "east"], RESULTS),
    "fires.where": ({"name": ["west", "middle"]}, RESULTS),
    "fires.prescribed": (True, ""),
    "fires.expect": ({"lon": 21.15, "lat": 37.93}, RESULTS),
}
WITH_PAGE = {"name", "seed", "simulated", "table_only", "combinations", "labels.water", "map.descriptor"}
WITH_PAGE |= {"evaluate.c", "evaluate.only", "fires.credit", "fires.since", "descriptors.a.credit"}
REMOTE_FIRES = {"fires.cems", "fires.feed", "fires.root"}
"""They name a service in place of `path`, and reach a run as its perimeters do."""


def fields(model, prefix=""):
    for name, field in model.model_fields.items():
        inner = model_in(field.annotation)
        if name == "descriptors":
            yield from (
                key for key in fields(source_class("raster"), "descriptors.a.") if ".source" not in key
            )
        elif inner and not prefix:
            yield from fields(inner, f"{name}.")
        else:
            yield prefix + (field.alias or name)


def test_every_field_of_the_study_file_is_walked():
    assert set(fields(Study)) == CHANGES.keys() | REMOTE_FIRES


def changed(study, field):
    study, (value, _) = copy.deepcopy(study), CHANGES[field]
    *tables, key = field.split(".")
    table = study
    for name in tables:
        table = table["fires"][0] if name == "fires" else table.setdefault(name, {})
    table |= value if isinstance(value, dict) and key in value else {key: value}
    for name in [name for name in table if table[name] is None]:
        del table[name]
    return study


def last_step(field):
    """Every field is in the page's key, so a few stand for the rest there."""
    if field in WITH_PAGE:
        return "run"
    return "evaluate" if field.startswith("evaluate.") else "map"


def run(step, folder, study, out):
    (folder / "study.toml").write_text(tomli_w.dumps(study))
    assert not getattr(ec, step)(folder / "study.toml", out=out, runner=InlineRunner()).problems


def base_study(every_experiment):
    study = copy.deepcopy(outputs.STUDY)
    if every_experiment:
        study["evaluate"] |= QUICK | {"region_km": 0.5}
        del study["evaluate"]["only"]
    return study


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Give the inputs' folder, and a finished output of the study with all experiments or with two."""
    folder = tmp_path_factory.mktemp("fields")
    outputs.write_inputs(folder)
    fires = gpd.read_file(folder / "fires.gpkg")
    fires = fires.assign(alias=["w", "m", "e"], contained=fires["date"].str.replace("-01", "-09"))
    fires["year"] = [2020, 2021, 2022]
    steps = pd.date_range("2019-01-01", periods=6, freq="6MS")
    rain = np.random.default_rng(0).random((6, *GROUND.shape), np.float32)
    series = xr.DataArray(rain, {"time": steps, "y": GROUND.y, "x": GROUND.x}, name="rain")
    series.rio.write_crs(GROUND.epsg).to_netcdf(folder / "series.nc")
    for name in ("fires", "copy"):
        fires.to_file(folder / f"{name}.gpkg", layer="fires")

    def output(step, every_experiment):
        if not (out := folder / f"out-{step}-{every_experiment}").exists():
            run(step, folder, base_study(every_experiment), out)
        return out

    return folder, output


def redone(before, out):
    """Name the layers, samples, experiments and maps whose files were written again."""
    found = set()
    for path, time in times(out).items():
        top, *parts = path.split("/")
        if before.get(path) == time:
            continue
        if top == "cubes" and parts[2:3] == ["c"] and len(parts) > 4:
            found.add("labels" if parts[1].startswith(("label", "block")) else parts[1])
        elif top in ("pixels.parquet", "maps"):
            found.add("maps" if top == "maps" else "samples")
        elif top == "state" and parts[0] == "results":
            found |= {parts[1].removesuffix(".json")} & set(registry.BUILT_IN)
    return found


@pytest.mark.parametrize("field", CHANGES)
def test_a_rerun_after_a_change_equals_a_fresh_run_and_redoes_nothing_unrelated(
    field, finished, tmp_path, monkeypatch
):
    outputs.blank_figures(monkeypatch)
    (folder, output), step = finished, last_step(field)
    every_experiment = field.startswith(("evaluate.", "table_only", "seed"))
    out = shutil.copytree(output(step, every_experiment), tmp_path / "rerun")
    before, study = times(out), changed(base_study(every_experiment), field)
    run(step, folder, study, out)
    allowed = CHANGES[field][1].replace("results", " ".join(registry.BUILT_IN)).split()
    assert redone(before, out) <= set(allowed)

    run(step, folder, study, tmp_path / "fresh")
    rerun, fresh = visible(out), visible(tmp_path / "fresh")
    # A cube that the study no longer has stays until `clean`, and a table-only run leaves all there is.
    kept = {path for path in rerun.keys() - fresh.keys() if path.startswith("cubes/")}
    if field == "table_only":
        kept |= {path for path in rerun if path.startswith(("maps/", "stac/", "embercube.json"))}
    assert [path for path in differences(rerun, fresh) if path not in kept] == []


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("name", BUILT_IN)
def test_each_setting_of_a_source_is_in_its_key_unless_declared_neutral(name):
    study, kind = ec.load_study(outputs.STUDY), source_class(name)
    source = kind.model_construct(source=name)
    for field in kind.model_fields.keys() - {"source"}:
        other = source.model_copy(update={field: "changed"})
        same = source_settings(study, "", other) == source_settings(study, "", source)
        assert same == (field in kind.neutral_settings), field
