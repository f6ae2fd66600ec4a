"""Score a simulated cube of 128 int8 bands with a linear model, against dask-ml on the same cores."""

import os
from concurrent.futures import ThreadPoolExecutor

import dask.array
import numpy as np
from dask_ml.wrappers import ParallelPostFit
from scipy.ndimage import gaussian_filter, zoom
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import embercube as ec
from benchmarks.harness import report, scratch, timed
from embercube.analysis.models.solver import fit_logistic
from embercube.cube.cube_grid import store_grid
from embercube.cube.grid import TILE, Window
from embercube.cube.maps.linear import as_linear
from embercube.cube.maps.stored import Band, score_tile
from embercube.demo.tessera_files import quantise
from embercube.zarr_store import lifecycle
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import VALUES, Layer
from embercube.zarr_store.location import Location

GRID = Window(32634, -410 * TILE, 50 * TILE, -408 * TILE, 52 * TILE)
LAYER = Layer(tuple(f"T{band:03d}" for band in range(128)), "int8", "scaled", extras={"scale": "float32"})


def embedding(shape: tuple[int, int], seed: int) -> np.ndarray:
    """Return 128 simulated bands: 24 fields of falling strength, each partly smooth, plus noise."""
    rng = np.random.default_rng(seed)
    coarse = gaussian_filter(
        rng.standard_normal((24, shape[0] // 16 + 1, shape[1] // 16 + 1), np.float32), (0, 3, 3)
    )
    fields = np.stack([zoom(field, 16, order=1)[: shape[0], : shape[1]] for field in coarse / coarse.std()])
    fields += 0.3 * rng.standard_normal(fields.shape, np.float32)
    mixing = np.random.default_rng(0).standard_normal((128, 24), np.float32) / np.arange(
        1, 25, dtype=np.float32
    )
    values = np.tensordot(mixing, fields, 1)
    for band in values:
        band += 0.05 * rng.standard_normal(shape, np.float32)
    return values


def simulated_cube() -> Cube:
    layers, location = {"tessera": LAYER}, Location.of(scratch("scoring") / "cube.zarr")
    cube = Cube(location, store_grid(GRID), layers, {"tessera": "1"}, {"provenance": {"tessera": {}}})
    if not lifecycle.finished(location):
        cells = [(row, column) for row in range(2) for column in range(2)]
        build = lifecycle.plan(cube, cells, location / "versions")
        lifecycle.begin(build, {})
        stored = quantise(embedding((TILE, TILE), 1))
        for tile in GRID.tiles():
            cube.write_tile(
                "tessera", *tile.within(GRID), {VALUES: stored["embeddings"], "scale": stored["scales"]}
            )
        lifecycle.finish(build, lambda *_: None)
    return Cube.open(location)


def main() -> None:
    cube, cores = simulated_cube(), min(os.cpu_count() or 1, len(GRID.tiles()))
    x = LAYER.decode(cube.read("tessera", slice(0, 20), slice(0, 1000))).reshape(128, -1).T
    burned = x[:, 0] + np.random.default_rng(0).standard_normal(len(x)) > 0.7
    model = fit_logistic(x, burned).model(0, [f"tessera_{band}" for band in LAYER.bands])
    bands = [Band(as_linear([model], cube.descriptors))]

    def ours() -> np.ndarray:
        with ThreadPoolExecutor(cores) as pool:
            tiles = list(pool.map(lambda tile: score_tile(cube, tile, bands)[0], GRID.tiles()))
        return np.block([tiles[:2], tiles[2:]])

    # The peer gets the same weights, float32 throughout, and the block height that suits it best.
    piped = make_pipeline(StandardScaler(), LogisticRegression(tol=1)).fit(x, burned)
    piped[0].mean_, piped[0].scale_ = model.mean.astype("f4"), model.scale.astype("f4")
    piped[1].coef_ = (model.weights * model.scale).astype("f4")[None]
    piped[1].intercept_ = np.float32([model.intercept + model.weights @ model.mean])
    data = ec.open_cube(cube.location)["tessera"].data

    def theirs(rows: int) -> np.ndarray:
        parallel = ParallelPostFit(piped, predict_proba_meta=np.empty((0, 2), np.float32))
        strips = [(top, left) for top in range(0, 2 * TILE, rows) for left in (0, TILE)]
        blocks = [data[:, top : top + rows, left : left + TILE].reshape(128, -1).T for top, left in strips]
        chances = [parallel.predict_proba(block)[:, 1].reshape(rows, TILE) for block in blocks]
        whole = dask.array.block([chances[k : k + 2] for k in range(0, len(chances), 2)])
        return whole.compute(scheduler="threads", num_workers=cores)

    with threadpool_limits(1):
        seconds, scores = timed(ours, 5)
        peer, chances = min(
            (timed(lambda rows=rows: theirs(rows), 2) for rows in (64, 256, TILE)), key=lambda t: t[0]
        )
    error = np.abs(1 / (1 + np.exp(-scores - model.log_odds)) - chances).max()
    if not error < 1e-4:
        raise SystemExit(f"The answers differ by {error}.")
    rates = f"{GRID.size / seconds / 1e6:.1f} against {GRID.size / peer / 1e6:.1f} Mpx/s on {cores} cores"
    what = "Linear scoring of a 128-band cube, against dask-ml ParallelPostFit"
    report(what, peer / seconds, "×", detail=f"{rates}; both read the cube; within {error:.0e}")


if __name__ == "__main__":
    main()
