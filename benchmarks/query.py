"""Points and top-k against xarray and dask.array, a cold command line, and a study of 1,000 cubes.

The cubes are simulated. `--prepare` only writes them.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

import dask.array as da
import geopandas as gpd
import numpy as np
import shapely
import xarray as xr

import embercube as ec
from benchmarks.harness import report, scratch, timed
from embercube.cluster.runner import InlineRunner
from embercube.cube.grid import transformer
from embercube.cube.sources.base import Found, Source, Tile
from embercube.queries.functions import query, similar
from embercube.zarr_store.layer import Layer

EPSG, X, Y = 32634, 512_000, 4_198_400
BANDS = tuple(f"T{number:03}" for number in range(128))
LAYER = Layer(BANDS, "int8", "scaled", extras={"scale": "float32"})
REACH_M = 10_200
POINTS, K, CUBES = 10_000, 100, 1000


class Noise(Source):
    """Bell-shaped int8 codes with a scale, which compress about as little as TESSERA's."""

    source: str = "noise"

    def find(self, request):
        return Found(LAYER, (), request.year, "simulated embedding")

    def read(self, found, windows):
        for window in windows:
            rng, shape = np.random.default_rng([-window.top, window.left]), (len(BANDS), *window.shape)
            codes = sum(rng.integers(-32, 32, shape, np.int8) for _ in range(3))
            yield Tile(window, {"values": codes, "scale": rng.uniform(0.01, 0.1, window.shape).astype("f4")})


def built(name: str, centres: np.ndarray, radius: float, margin: float) -> Path:
    folder = scratch(name)
    if not (folder / "done").exists():
        names = [f"fire {number}" for number in range(len(centres))]
        shapes = shapely.buffer(shapely.points(centres), radius)
        gpd.GeoDataFrame({"name": names}, geometry=shapes, crs=EPSG).to_file(folder / "fires.gpkg")
        study = {
            "simulated": True,
            "fires": [{"path": str(folder / "fires.gpkg"), "name_column": "name", "date": "2023-07-01"}],
            "labels": {"exclusion_m": 20, "margin_m": margin, "water": False},
            "descriptors": {"embedding": Noise()},
        }
        assert not ec.build(study, folder / "out", runner=InlineRunner()).problems
        (folder / "done").touch()
    return folder / "out"


def compare(what: str, ours, peers, agree) -> None:
    ours()
    seconds, answer = timed(ours, 3)
    times = {}
    for name, peer in peers.items():
        times[name], theirs = timed(peer, 2)
        agree(answer, theirs)
    detail = f"{seconds:.2f} s; " + ", ".join(f"{name} {time:.2f} s" for name, time in times.items())
    report(what, min(times.values()) / seconds, "×", detail=detail)


def scattered_points(cube: Path) -> None:
    xy = np.random.default_rng(0).uniform(-REACH_M, REACH_M, (POINTS, 2)) + np.array([X, Y])
    points = gpd.GeoDataFrame(geometry=shapely.points(xy), crs=EPSG)

    def with_xarray(chunks):
        x, y = (xr.DataArray(axis, dims="point") for axis in xy.T)
        found = xr.open_zarr(cube, chunks=chunks).sel(x=x, y=y, method="nearest").compute()
        return (found["embedding"] * found["embedding_scale"]).transpose("point", ...).to_numpy()

    peers = {"no Dask": partial(with_xarray, None)}
    peers |= {f"Dask {side} px": partial(with_xarray, {"x": side, "y": side}) for side in (256, 1024)}
    columns = [f"embedding_{band}" for band in BANDS]
    compare(
        f"{POINTS:,} scattered points, 2040² px × 128 bands, against xarray's .sel",
        lambda: query(cube, points),
        peers,
        lambda ours, theirs: np.testing.assert_array_equal(ours[columns], theirs),
    )


def top_k(cube: Path) -> None:
    def with_dask(side):
        opened = xr.open_zarr(cube, chunks={"x": side, "y": side})["embedding"]
        reference = opened.sel(x=X + 5, y=Y + 5).to_numpy().astype("f4")
        codes = opened.data.astype("f4")  # a pixel's scale cancels, so it is not even read
        dots = da.einsum("b,byx->yx", reference / np.linalg.norm(reference), codes)
        with np.errstate(invalid="ignore"):
            cosines = da.fmax(dots / da.sqrt(da.einsum("byx,byx->yx", codes, codes)), -2)
            rows = da.topk(cosines, K, axis=1).compute()
        return np.sort(rows, axis=None)[::-1][:K]

    compare(
        f"Exact top {K}, 2040² px × 128 bands, against dask.array",
        lambda: similar(cube, (X + 5, Y + 5), k=K, crs=EPSG),
        {f"{side} px chunks": partial(with_dask, side) for side in (256, 512)},
        lambda ours, theirs: np.testing.assert_allclose(ours["similarity"], theirs, atol=1e-5),
    )


def cold_point(what: str, out: Path, x: float, y: float) -> None:
    point = ",".join(map(str, transformer(EPSG, 4326).transform(x, y)))
    command = [sys.executable, "-m", "embercube", "query", out, "--point", point]
    seconds, done = timed(lambda: subprocess.run(command, capture_output=True, text=True, check=True), 3)
    assert '"burned"' in done.stdout.splitlines()[1]
    report(f"One point from a cold command line, {what}", seconds, "s")


def main() -> None:
    large = built("query-large", np.array([[X, Y]]), 2000, REACH_M - 2000)
    centres = np.column_stack(np.divmod(np.arange(CUBES), 32)) * 5120 + np.array([X + 300, Y - 300])
    many = built("query-many", centres, 60, 60)
    if "--prepare" in sys.argv:
        return
    cube = next((large / "cubes").iterdir())
    scattered_points(cube)
    top_k(cube)
    cold_point("one cube", large, X, Y)
    cold_point(f"{CUBES:,} cubes", many, *centres[500])
    xy = centres.repeat(10, axis=0) + np.random.default_rng(0).uniform(-100, 100, (10 * CUBES, 2))
    seconds, found = timed(lambda: query(many, xy, crs=EPSG), 2)
    assert found["covered"].all() and found["fire"].nunique() == CUBES
    report(f"{len(xy):,} points over {CUBES:,} cubes", seconds, "s")


if __name__ == "__main__":
    main()
