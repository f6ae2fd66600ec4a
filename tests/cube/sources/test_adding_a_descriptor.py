import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

PAGE = Path(__file__).parents[3] / "docs/adding-a-descriptor.md"
STUDY = """
[[fires]]
path = "fire.gpkg"
name = "oak"
date = 2023-07-18

[labels]
exclusion_m = 100
margin_m = 400
block_m = 200
burned = 100
controls = 100
water = false
"""


def test_the_example_runs_as_a_plugin(tmp_path):
    code, project, table = re.findall(r"```\w+\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / "roads.py").write_text(code)
    (tmp_path / "study.toml").write_text(STUDY + table)
    [(group, entries)] = tomllib.loads(project)["project"]["entry-points"].items()
    (installed := tmp_path / "roads-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: roads\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\nroads = {entries['roads']}\n")
    gpd.GeoSeries([shapely.Point(600_000, 4_200_000).buffer(300)], crs=32634).to_file(tmp_path / "fire.gpkg")
    road = shapely.LineString([(598_000, 4_190_000), (598_000, 4_210_000)])
    gpd.GeoSeries([road], crs=32634).to_file(tmp_path / "roads.gpkg")

    command = [sys.executable, "-m", "embercube", "sample", "study.toml", "--out", "out", "--workers", "1"]
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, check=True)

    pixels = pd.read_parquet(tmp_path / "out/pixels.parquet")
    assert len(pixels) == 200
    np.testing.assert_allclose(pixels["access_metres"], np.minimum(pixels["x"] - 598_000, 2000))
