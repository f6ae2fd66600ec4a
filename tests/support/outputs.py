"""A very small simulated study, and ways to compare what runs of it leave behind."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd

from embercube.cube.grid import Window
from embercube.reporting import drawing
from tests.support.raster_study import EPSG, X, Y, write_fires, write_raster

WEST, NORTH = X + 500, Y - 500
GROUND = Window.around(EPSG, (WEST - 450, NORTH - 450, WEST + 2500, NORTH + 450))
FIRES = {
    "west": (WEST, NORTH, 110, "2020-07-01"),
    "middle": (WEST + 1000, NORTH, 110, "2021-07-01"),
    "east": (WEST + 2000, NORTH, 100, "2022-07-01"),
}
STUDY = {
    "simulated": True,
    "fires": [{"path": "fires.gpkg", "name_column": "name", "date_column": "date"}],
    "labels": {"exclusion_m": 20, "margin_m": 250, "block_m": 80, "burned": 80, "controls": 160},
    "descriptors": {name: {"source": "raster", "path": f"{name}.tif"} for name in ("a", "b")},
    "evaluate": {"only": ["within", "transfer"], "allocations": 1, "folds": 2, "gap_m": 0},
}


def write_layer(path, seed, bands=2):
    values = np.random.default_rng(seed).standard_normal((bands, *GROUND.shape), np.float32)
    write_raster(path, values, [f"v{band}" for band in range(bands)], GROUND)


def write_inputs(folder):
    folder.mkdir(exist_ok=True, parents=True)
    write_fires(folder, FIRES)
    for seed, name in enumerate("abc"):
        write_layer(folder / f"{name}.tif", seed)
    water = np.broadcast_to(GROUND.y > NORTH + 40, GROUND.shape[::-1]).T
    write_raster(folder / "water.tif", water[None].astype(np.uint8), ["water"], GROUND)


def blank_figures(monkeypatch):
    monkeypatch.setattr(drawing, "render", lambda *_: {"png": b"png", "pdf": b"pdf"})


def visible(out):
    """The bytes of every file that a user sees, by path."""
    paths = (path for path in Path(out).rglob("*") if path.is_file())
    found = {path.relative_to(out).as_posix(): path for path in paths}
    return {
        name: path.read_bytes() for name, path in found.items() if not re.match("state/|cubes/.*/done/", name)
    }


def differences(first, second):
    """The paths at which two results of `visible` differ by more than the solver's tolerance."""
    return sorted(path for path in first | second if not _same(path, first.get(path), second.get(path)))


def _same(path, first, second):
    if first is None or second is None or first == second:
        return first == second
    if path == "embercube.json":
        return json.loads(first) | {"root": ""} == json.loads(second) | {"root": ""}
    if not path.startswith("results/") or path.endswith(".json"):
        return False
    read = pd.read_csv if path.endswith(".csv") else pd.read_parquet
    try:
        pd.testing.assert_frame_equal(read(io.BytesIO(first)), read(io.BytesIO(second)), atol=1e-6)
    except AssertionError:
        return False
    return True
