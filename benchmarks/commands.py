"""Each command and public function on a small simulated study and on one ten times larger.

Nothing was tuned to these inputs: ragged scars south of the equator, and a 24-band raster of 13 m pixels
in Web Mercator with blocks of 208 pixels. Commands are timed cold; functions on a separate, running cluster.

    python -m benchmarks.commands [cli] [python] [demo]
"""

import shutil
import sys
import tempfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
from affine import Affine
from scipy.ndimage import gaussian_filter
from sklearn.model_selection import cross_val_score

import embercube as ec
from benchmarks import watch
from benchmarks.harness import report, scratch, timed
from tests.support.processes import dask_cluster

X, Y, STEP = -7_930_000, -3_930_000, 2600
STUDY = """simulated = true
[[fires]]
path = "fires.geojson"
[labels]
exclusion_m = 90
margin_m = 700
block_m = 270
burned = 400
controls = 1100
[evaluate]
gap_m = 100
[descriptors.land]
source = "raster"
path = "land.tif"
embedding = true
"""


def write_inputs(rows):
    """Write `rows` rows of three fires, 1,000 points a row, and the area around them."""
    folder, random = scratch(f"commands-{rows}"), np.random.default_rng(77 + rows)
    if (folder / "study.toml").exists():
        return folder
    shape = (rows + 1) * STEP // 13, 4 * STEP // 13
    values = gaussian_filter(random.standard_normal((24, *shape), np.float32), (0, 7, 7))
    place = {"crs": 3857, "transform": Affine(13, 0, X, 0, -13, Y), "count": 24, "dtype": "float32"}
    blocks = {"tiled": True, "blockxsize": 208, "blockysize": 208, "compress": "lzw"}
    with rasterio.open(folder / "land.tif", "w", "GTiff", *shape[::-1], **place, **blocks) as file:
        file.write(values)
    angle, fires = np.linspace(0, 2 * np.pi, 900), []
    for number in range(3 * rows):
        reach = 520 + 90 * np.sin(7 * angle + number) + 20 * np.sin(53 * angle)
        centre = X + (number % 3 + 1) * STEP, Y - (number // 3 + 1) * STEP
        scar = shapely.Polygon(centre + (reach * [np.cos(angle), np.sin(angle)]).T)
        fires.append((f"simulated-{number}", f"{2021 + number % 3}-02-11", scar))
    frame = gpd.GeoDataFrame(fires, columns=["name", "date", "geometry"], crs=3857).to_crs(4326)
    frame.to_file(folder / "fires.geojson")
    area = shapely.box(*frame.total_bounds)
    gpd.GeoSeries([area], crs=4326).to_file(folder / "area.geojson")
    points = random.uniform(area.bounds[:2], area.bounds[2:], (1000 * rows, 2))
    pd.DataFrame(points, columns=["lon", "lat"]).to_csv(folder / "points.csv", index=False)
    (folder / "study.toml").write_text(STUDY)
    return folder


COMMANDS = {
    "init": "init fires.geojson -o run/new.toml",
    "fires": "fires fires.geojson",
    "plan": "plan study.toml --out run/out",
    "build": "build study.toml --out run/out",
    "sample": "sample study.toml --out run/out",
    "evaluate": "evaluate study.toml --out run/out",
    "map": "map study.toml --out run/out",
    "report": "report study.toml --out run/out",
    "run, unchanged": "run study.toml --out run/out",
    "backtest": "backtest study.toml --out run/out",
    "map --area": "map study.toml --out run/out --area area.geojson --year 2024",
    "evaluate TABLE": "evaluate run/out/pixels.parquet --features land_* --only within,transfer -o run/table",
    "query --points": "query run/out --points points.csv -o run/points.parquet",
    "query --stats": "query run/out --polygons fires.geojson --stats -o run/stats.csv",
    "query --like": "query run/out --like area.geojson --like-fire simulated-0 -o run/like.csv",
    "info": "info run/out",
    "verify": "verify run/out",
    "clean": "clean run/out",
    "run": "run study.toml --out run/whole",
}


def _cli(folder):
    return {name: watch.embercube(*line.split(), cwd=folder).seconds for name, line in COMMANDS.items()}


def _rows(out):
    table = pd.read_parquet(out / "pixels.parquet")
    return table.filter(like="land_"), table["burned"], table.groupby(["fire", "block"]).ngroup()


def _validate(out):
    features, burned, blocks = _rows(out)
    return cross_val_score(ec.Probe(), features, burned, groups=blocks, cv=ec.BlockKFold(), scoring="roc_auc")


def _python(folder):
    study, out, area = folder / "study.toml", folder / "run/out", folder / "area.geojson"
    cube, features = out / "cubes/simulated-0.zarr", {"land": ["land_*"]}
    with tempfile.TemporaryDirectory() as own, dask_cluster(Path(own, "cluster")) as (address, _):
        remote = {"scheduler": address, "progress": False}
        calls = {
            "load_study": lambda: ec.load_study(study),
            "read_fires": lambda: ec.read_fires(folder / "fires.geojson"),
            "plan": lambda: ec.plan(study, out),
            "build": lambda: ec.build(study, out, **remote),
            "sample": lambda: ec.sample(study, out, **remote),
            "evaluate": lambda: ec.evaluate(study, out=out, **remote),
            "map": lambda: ec.map(study, out, **remote),
            "report": lambda: ec.report(study, out, **remote),
            "run, unchanged": lambda: ec.run(study, out, **remote),
            "backtest": lambda: ec.backtest(study, out, **remote),
            "map_area": lambda: ec.map_area(study, area, 2024, out, **remote),
            "plan_area": lambda: ec.plan_area(study, area, 2023, out),
            "build_area": lambda: ec.build_area(study, area, 2023, out, **remote),
            "load_model": lambda: ec.load_model(next(out.glob("maps/**/model.zip"))),
            "Probe, with BlockKFold": lambda: _validate(out),
            "BlockKFold": lambda: list(ec.BlockKFold().split(*_rows(out))),
            "map_cube, one fire": lambda: ec.map_cube(cube, ec.Probe().fit(*_rows(out)[:2])).compute(),
            "evaluate(table)": lambda: ec.evaluate(
                out / "pixels.parquet", features, only="within,transfer", **remote
            ),
            "open_cube, one fire": lambda: ec.open_cube(cube).compute(),
            "query": lambda: ec.query(out, folder / "points.csv"),
            "polygon_stats": lambda: ec.polygon_stats(out, folder / "fires.geojson"),
            "similar": lambda: ec.similar(out, area, like_fire="simulated-0"),
            "similarity_map": lambda: ec.similarity_map(
                out, area, like_fire="simulated-0", to=folder / "run/like-{fire}.tif"
            ),
            "clip": lambda: ec.clip(out, area, to=folder / "run/clip-{fire}.tif"),
            "info": lambda: ec.info(out),
            "verify": lambda: ec.verify(out),
            "run": lambda: ec.run(study, folder / "run/whole", **remote),
        }
        return {name: timed(call)[0] for name, call in calls.items()}


def by_size(interface):
    prefix, measure = {"cli": ("embercube ", _cli), "python": ("ec.", _python)}[interface]
    times = []
    for folder in map(write_inputs, (1, 10)):
        shutil.rmtree(folder / "run", ignore_errors=True)
        (folder / "run").mkdir()
        times.append(measure(folder))
    for name, seconds in times[1].items():
        call, comma, remark = name.partition(",")
        report(f"`{prefix}{call}`{comma}{remark}", seconds, "s", detail=f"3 fires: {times[0][name]:.2g} s")


def demo():
    """The commands that take no input."""
    seconds, _ = timed(lambda: watch.embercube("--help"), repeats=3)
    report("`embercube --help`", seconds, "s", at_most=0.5)
    with tempfile.TemporaryDirectory() as folder:
        report("`embercube demo`", watch.embercube("demo", cwd=folder).seconds, "s", detail="Six fires")


if __name__ == "__main__":
    for case in sys.argv[1:] or ["cli", "python", "demo"]:
        demo() if case == "demo" else by_size(case)
