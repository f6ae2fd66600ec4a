"""Small simulated fires end to end: the client's share of 1,000, and a second worker on 100.

    python -m benchmarks.many_fires [thousand] [workers] [ten_thousand]

The last runs only when named, and needs 10 GB of disk.
"""

import shutil
import sys
import time
from contextlib import contextmanager
from functools import partial

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
from scipy.ndimage import gaussian_filter

import embercube as ec
from benchmarks import watch
from benchmarks.harness import report, scratch, timed
from embercube.cluster import tune_own_process
from embercube.cluster.runner import Outcome, Runner
from embercube.cube.grid import Window

STUDY = """simulated = true
[[fires]]
path = "fires.gpkg"
[labels]
exclusion_m = {exclusion}
margin_m = {margin}
block_m = {block}
burned = {burned}
controls = {controls}
[descriptors.fuel]
source = "raster"
path = "fuel/*.tif"
"""


def write_study(count, scale=1.0, block_m=250):
    """Regions 60 km apart, each with ten fires of about 40 ha in six years and one raster of eight bands.

    `scale` shrinks every length within a region, but for the blocks.
    """
    folder = scratch(f"many-fires-{count}-{scale:g}")
    if (folder / "study.toml").exists():
        return folder / "study.toml"
    (folder / "fuel").mkdir(exist_ok=True)
    random, fires = np.random.default_rng(count), []
    for region in range(count // 10):
        west, south = 230_000 + region % 10 * 60_000, 1_000_000 + region // 10 * 60_000
        window = Window.around(32634, (west, south, west + 9000 * scale, south + 6000 * scale))
        values = gaussian_filter(random.standard_normal((8, *window.shape), np.float32), (0, 4, 4)) * 10_000
        profile = {"count": 8, "dtype": "int16", "crs": window.epsg, "transform": window.transform}
        path = folder / f"fuel/{region}.tif"
        with rasterio.open(path, "w", "GTiff", *window.shape[::-1], tiled=True, **profile) as file:
            file.write(values.astype(np.int16))
        for number in range(10):
            east, north = scale * (1300 + number % 5 * 1600), scale * (1500 + number // 5 * 3000)
            scar = shapely.Point(west + east, south + north).buffer(scale * random.uniform(300, 420))
            date = f"{random.integers(2018, 2024)}-07-{number + 1:02d}"
            fires.append((f"simulated-{region}-{number}", date, scar))
    gpd.GeoDataFrame(fires, columns=["name", "date", "geometry"], crs=32634).to_file(folder / "fires.gpkg")
    lengths = {"exclusion": 100 * scale, "margin": 800 * scale, "block": block_m}
    sizes = {"burned": round(500 * scale**2), "controls": round(1500 * scale**2)}
    (folder / "study.toml").write_text(STUDY.format(**lengths, **sizes))
    return folder / "study.toml"


@contextmanager
def checked_output(study, count):
    """Yield a new output folder, and afterwards check that every fire has a score and a map."""
    out = study.parent / "out"
    shutil.rmtree(out, ignore_errors=True)
    yield out
    assert pd.read_parquet(out / "results/summary.parquet")["neighbour_auc"].count() == count
    assert len(list(out.glob("maps/*.tif"))) == count
    shutil.rmtree(out)


def _run(study, count, *options):
    with checked_output(study, count) as out:
        return watch.embercube("run", study, "--out", out, *options)


def workers():
    one, two = (_run(write_study(100), 100, "--workers", n).seconds for n in (1, 2))
    report(
        "Two workers against one, 100 small fires", one / two, "×", detail=f"`run`: {one:.0f} and {two:.0f} s"
    )


def ten_thousand():
    """As in a real archive, most of these fires are too small for folds of their own."""
    run = _run(write_study(10_000, 0.4, 200), 10_000)
    detail = f"of 6 ha; {run.client_cpu:.0f} s of processor time; largest worker {run.worker_gb:.2f} GB"
    report("Peak memory of the client and scheduler, 10,000 fires", run.client_gb, "GB", detail=detail)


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


def thousand():
    """A stage lasts at least its work shared evenly, its longest task, and the client's part in it."""
    study, runner = write_study(1000), Stopwatch()
    with checked_output(study, 1000) as out:
        total, _ = timed(lambda: ec.run(study, out, runner=runner))
        peak = watch.peak_gigabytes()
    serial, within = total - runner.inside, sum(busy for _, busy in runner.stages)
    work = sum(sum(seconds) for seconds, _ in runner.stages)
    report(
        "1,000 small fires, `run`", total, "s", detail=f"{work:.0f} s of tasks; client's peak {peak:.2f} GB"
    )
    detail = f"and {within:.0f} s of processor time while tasks run"
    report("The client's serial time between stages, 1,000 fires", serial, "s", detail=detail)
    stages = (max(sum(seconds) / 100, max(seconds), busy) for seconds, busy in runner.stages)
    report("1,000 fires on 100 workers", serial + sum(stages), "s", detail="projected from these, not run")


if __name__ == "__main__":
    tune_own_process()  # As the command line does.
    for case in sys.argv[1:] or ["thousand", "workers"]:
        globals()[case]()
