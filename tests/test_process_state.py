"""embercube leaves its caller's process, and the workers of a shared cluster, as it found them."""

import subprocess
import sys
import threading

import geopandas as gpd
from threadpoolctl import threadpool_info, threadpool_limits

from embercube.cluster.threads import single_threaded
from tests.support.raster_study import FIRES, GROUND, STUDY, write_study
from tests.support.servers.files import FileServer

CALLER = """
import gc, logging, os, signal, sys, warnings
import dask.array, distributed, geopandas, numcodecs.blosc, pyogrio, rasterio, requests
import rioxarray, scipy.linalg, threadpoolctl, tifffile, zarr

def state():
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    options = "OGR_GEOJSON_MAX_OBJ_SIZE", "GDAL_CACHEMAX", "GDAL_NUM_THREADS", "GDAL_DISABLE_READDIR_ON_OPEN"
    return {
        "blosc": (numcodecs.blosc.use_threads, numcodecs.blosc.get_nthreads()),
        "gdal": [(pyogrio.get_gdal_config_option(o), rasterio.env.get_gdal_config(o)) for o in options],
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "main": sys.modules["__main__"],
        "warnings": [entry for entry in warnings.filters if "pystac" in str(entry) or "Glyph" in str(entry)],
        **{f"threads of {pool['filepath']}": pool["num_threads"] for pool in threadpoolctl.threadpool_info()},
        **{f"variable {name}": value for name, value in os.environ.items()},
        **{
            f"logger {log.name}": (log.level, log.disabled, log.propagate, [*log.filters], [*log.handlers])
            for log in loggers
            if isinstance(log, logging.Logger) and (log.level or log.disabled or log.filters or log.handlers)
        },
    }

gc.disable()  # Nothing may wait for the collector to put it back.
numcodecs.blosc.use_threads = True
threadpoolctl.threadpool_limits(2)
before = state()
import embercube as ec
ec.build(sys.argv[1], sys.argv[2], workers=1, memory="2GB", progress=False)
ec.sample(sys.argv[1], sys.argv[2], progress=False)  # On threads.
assert len(ec.query(sys.argv[2], fires="corner"))
after = state()
# A library that is loaded later brings its own thread pool.
keys = [key for key in before | after if key in before or not key.startswith("threads")]
changed = {key: (before.get(key), after.get(key)) for key in keys if before.get(key) != after.get(key)}
assert not changed, changed
"""


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_importing_building_and_querying_change_nothing(tmp_path):
    study = write_study(
        tmp_path, {"corner": FIRES["corner"]}, window=GROUND._replace(right=GROUND.left + 600)
    )
    gpd.read_file(tmp_path / "fires.gpkg").to_file(tmp_path / "fires.geojson")
    with FileServer(tmp_path) as server:
        text = STUDY.replace("fires.gpkg", f"{server.url}/fires.geojson")
        study.write_text(
            text.replace("place.tif", f"{server.url}/place.tif").replace(
                "[labels]", "[labels]\nwater = false"
            )
        )
        command = [sys.executable, "-c", CALLER, study, tmp_path / "out"]
        ended = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert ended.returncode == 0, ended.stderr


def test_the_last_of_several_tasks_gives_the_blas_threads_back():
    started, may_end = threading.Event(), threading.Event()

    def slow_task():
        with single_threaded():
            started.set()
            may_end.wait()

    with threadpool_limits(2):
        other = threading.Thread(target=slow_task, daemon=True)
        with single_threaded():
            other.start()
            started.wait()
        assert blas_threads() == {1}
        may_end.set()
        other.join()
        assert blas_threads() == {2}
