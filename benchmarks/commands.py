"""Each command and public function on a small simulated study and on one ten times larger.

The inputs are ragged scars south of the equator, and a 24-band raster of 13 m pixels in Web Mercator with
blocks of 208 pixels. Each command starts cold, and the functions share one process, whose first calls
include imports. Both have their default cluster. Run it twice after a change, since it may compile kernels.
Each row has a command's time on 30 fires, and the other three times as its detail.

    python -m benchmarks.commands [steps] [demo]
"""

import shutil
import sys
import tempfile
from contextlib import chdir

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


def _rows(out):
    table = pd.read_parquet(f"{out}/pixels.parquet")
    return table.filter(like="land_"), table["burned"], table.groupby(["fire", "block"]).ngroup()


def _validate(out):
    features, burned, blocks = _rows(out)
    return cross_val_score(ec.Probe(), features, burned, groups=blocks, cv=ec.BlockKFold(), scoring="roc_auc")


FILE, AREA, FIRES, QUIET = "study.toml", "area.geojson", "fires.geojson", {"progress": False}
OUT, CUBE = "run/python", "run/python/cubes/simulated-0.zarr"
STEP_OF = f"{FILE} --out run/cli"
LIKE = {"like": AREA, "like_fire": "simulated-0"}
WORK = {
    "`init`": (f"init {FIRES} -o run/new.toml", None),
    "`fires`": (f"fires {FIRES}", lambda: ec.read_fires(FIRES)),
    "`plan`": (f"plan {STEP_OF}", lambda: ec.plan(FILE, OUT)),
    "`build`": (f"build {STEP_OF}", lambda: ec.build(FILE, OUT, **QUIET)),
    "`sample`": (f"sample {STEP_OF}", lambda: ec.sample(FILE, OUT, **QUIET)),
    "`evaluate`": (f"evaluate {STEP_OF}", lambda: ec.evaluate(FILE, out=OUT, **QUIET)),
    "`map`": (f"map {STEP_OF}", lambda: ec.map(FILE, OUT, **QUIET)),
    "`report`": (f"report {STEP_OF}", lambda: ec.report(FILE, OUT, **QUIET)),
    "`run`, unchanged": (f"run {STEP_OF}", lambda: ec.run(FILE, OUT, **QUIET)),
    "`evaluate TABLE`": (
        "evaluate run/cli/pixels.parquet --features land_* --only within,transfer",
        lambda: ec.evaluate(f"{OUT}/pixels.parquet", {"land": "land_*"}, only="within,transfer", **QUIET),
    ),
    "`query --points`": (
        "query run/cli --points points.csv -o run/cli.parquet",
        lambda: ec.query(OUT, "points.csv", to="run/python.parquet"),
    ),
    "`query --stats`": (
        f"query run/cli --polygons {FIRES} --stats -o run/stats.csv",
        lambda: ec.polygon_stats(OUT, FIRES),
    ),
    "`query --like`": (
        f"query run/cli --like {AREA} --like-fire simulated-0 -o run/like.csv",
        lambda: ec.similar(OUT, **LIKE),
    ),
    "`query --like` to GeoTIFFs": (
        f"query run/cli --like {AREA} --like-fire simulated-0 -o run/like-{{fire}}.tif",
        lambda: ec.similarity_map(OUT, **LIKE, to="run/similar-{fire}.tif"),
    ),
    "`query --polygons` to GeoTIFFs": (
        f"query run/cli --polygons {AREA} -o run/part-{{fire}}.tif",
        lambda: ec.clip(OUT, AREA, to="run/clip-{fire}.tif"),
    ),
    "`backtest`": (f"backtest {STEP_OF}", lambda: ec.backtest(FILE, OUT, **QUIET)),
    "`map --area`, with zones": (
        f"map {STEP_OF} --area {AREA} --year 2024 --zones {FIRES} --no-backtest",
        lambda: ec.map_area(FILE, AREA, 2024, OUT, zones=FIRES, backtest=False, **QUIET),
    ),
    "`plan --area`": (
        f"plan {STEP_OF} --area {AREA} --years 2023",
        lambda: ec.plan_area(FILE, AREA, 2023, OUT),
    ),
    "`build --area`": (f"build {STEP_OF} --area {AREA}", lambda: ec.build_area(FILE, AREA, out=OUT, **QUIET)),
    "`info`": ("info run/cli", lambda: ec.info(OUT)),
    "`verify`": ("verify run/cli", lambda: ec.verify(OUT)),
    "`clean`": ("clean run/cli", lambda: ec.clean(OUT)),
    "`ec.open_cube`, one fire": (None, lambda: ec.open_cube(CUBE).compute()),
    "`ec.Probe` with `ec.BlockKFold`": (None, lambda: _validate(OUT)),
    "`ec.map_cube`, one fire": (None, lambda: ec.map_cube(CUBE, ec.Probe().fit(*_rows(OUT)[:2])).compute()),
}
"""Each row's command line and its Python call, in the order in which they run."""


def _measure(folder):
    """Return the seconds of each command and of each function, by row."""
    shutil.rmtree(folder / "run", ignore_errors=True)
    (folder / "run").mkdir()
    with chdir(folder):
        functions = {name: timed(call)[0] for name, (_, call) in WORK.items() if call}
        commands = {name: watch.embercube(*line.split()).seconds for name, (line, _) in WORK.items() if line}
        for table in ("/results/summary.parquet", ".parquet"):
            pd.testing.assert_frame_equal(
                *(pd.read_parquet(f"run/{way}{table}") for way in ("cli", "python"))
            )
    return commands, functions


def steps():
    (many_cli, many_python), (few_cli, few_python) = (_measure(write_inputs(rows)) for rows in (10, 1))
    for name, (line, call) in WORK.items():
        detail = f"3 fires: {(few_cli if line else few_python)[name]:.2g} s"
        if line and call:
            detail += f"; in Python {many_python[name]:.2g} and {few_python[name]:.2g} s"
        report(name, (many_cli if line else many_python)[name], "s", detail=detail)


def demo():
    """The commands that take no input."""
    seconds, _ = timed(lambda: watch.embercube("--help"), repeats=3)
    report("`--help`", seconds, "s")
    with tempfile.TemporaryDirectory() as folder:
        report("`demo`", watch.embercube("demo", cwd=folder).seconds, "s", detail="a whole simulated study")


if __name__ == "__main__":
    for case in sys.argv[1:] or ["steps", "demo"]:
        globals()[case]()
