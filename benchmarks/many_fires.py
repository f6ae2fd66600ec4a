"""10, 100 and 1,000 small simulated fires end to end, a second worker, and a projection to many workers."""

import shutil
import sys
import time
from functools import partial

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from scipy.ndimage import gaussian_filter

import embercube as ec
from benchmarks import watch
from benchmarks.harness import report, scratch, timed
from embercube.cluster.runner import Outcome, Runner
from embercube.cube.grid import Window

STUDY = """simulated = true
[[fires]]
path = "fires.gpkg"
[labels]
exclusion_m = 100
margin_m = 800
block_m = 250
burned = 500
controls = 1500
[descriptors.fuel]
source = "raster"
path = "fuel/*.tif"
"""


def write_study(count):
    """Regions 60 km apart, each with ten fires of about 40 ha in six years and one raster of eight bands."""
    folder = scratch(f"many-fires-{count}")
    if (folder / "study.toml").exists():
        return folder / "study.toml"
    (folder / "fuel").mkdir(exist_ok=True)
    random, fires = np.random.default_rng(count), []
    for region in range(count // 10):
        west, south = 230_000 + region % 10 * 60_000, 4_000_000 + region // 10 * 60_000
        window = Window.around(32634, (west, south, west + 9000, south + 6000))
        values = gaussian_filter(random.standard_normal((8, *window.shape), np.float32), (0, 4, 4)) * 10_000
        profile = {"count": 8, "dtype": "int16", "crs": window.epsg, "transform": window.transform}
        with rasterio.open(
            folder / f"fuel/{region}.tif", "w", "GTiff", 900, 600, tiled=True, **profile
        ) as file:
            file.write(values.astype(np.int16))
        for number in range(10):
            centre = shapely.Point(west + 1300 + number % 5 * 1600, south + 1500 + number // 5 * 3000)
            date = f"{random.integers(2018, 2024)}-07-{number + 1:02d}"
            fires.append((f"simulated-{region}-{number}", date, centre.buffer(random.uniform(300, 420))))
    gpd.GeoDataFrame(fires, columns=["name", "date", "geometry"], crs=32634).to_file(folder / "fires.gpkg")
    (folder / "study.toml").write_text(STUDY)
    return folder / "study.toml"


def fresh(study):
    shutil.rmtree(study.parent / "out", ignore_errors=True)
    return study.parent / "out"


def growth():
    runs = {}
    for count in (10, 100, 1000):
        study = write_study(count)
        runs[count] = run = watch.embercube("run", study, "--out", fresh(study))
        report(
            f"{count:,} small fires, `run`", run.seconds, "s", detail=f"{run.seconds / count:.2f} s a fire"
        )
    report("Time per fire, 1,000 against 100", runs[1000].seconds / runs[100].seconds / 10, "×", at_most=1.3)
    detail = f"one process; largest worker {runs[1000].worker_gb:.2f} GB"
    report("Client and scheduler, 1,000 fires", runs[1000].client_gb, "GB", at_most=1.5, detail=detail)


def workers():
    study = write_study(100)
    one, two = (watch.embercube("run", study, "--out", fresh(study), "--workers", n).seconds for n in (1, 2))
    detail = f"`run`: {one:.0f} and {two:.0f} s"
    report("Two one-thread workers against one, 100 small fires", one / two, "×", at_least=1.7, detail=detail)


def _with_time(function, item):
    return timed(partial(function, item))


class Stopwatch(Runner):
    """Records the seconds of each task, stage by stage, and the client's processor time in each stage."""

    def __init__(self):
        super().__init__(progress=False)
        self.stages, self.inside = [], 0.0

    def _run(self, function, waiting):
        seconds, start, busy = [], time.perf_counter(), time.process_time()
        for outcome in super()._run(partial(_with_time, function), waiting):
            took, value = outcome.value or (0, None)
            seconds.append(took)
            yield Outcome(outcome.item, value, outcome.error)
        self.inside += time.perf_counter() - start
        self.stages.append((seconds, time.process_time() - busy))


def projection():
    """A stage lasts at least its work shared evenly, its longest task, and the scheduling of its tasks."""
    study, runner = write_study(1000), Stopwatch()
    total, _ = timed(lambda: ec.run(study, fresh(study), runner=runner))
    serial, tasks = total - runner.inside, sum(len(seconds) for seconds, _ in runner.stages)
    work, overhead = sum(sum(s) for s, _ in runner.stages), sum(busy for _, busy in runner.stages)
    basis = f"{tasks:,} tasks, {work:.0f} s of work, {overhead / tasks * 1000:.0f} ms to schedule each"
    for workers in (100, 1000):
        stages = (max(sum(seconds) / workers, max(seconds), busy) for seconds, busy in runner.stages)
        detail = f"not run; from {basis}, {serial:.0f} s between stages"
        report(
            f"Projection: 1,000 small fires on {workers:,} workers", serial + sum(stages), "s", detail=detail
        )


if __name__ == "__main__":
    for case in sys.argv[1:] or ["growth", "workers", "projection"]:
        globals()[case]()
