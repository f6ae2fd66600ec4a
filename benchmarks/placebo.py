"""How often the placebo test rejects on simulated landscapes, and what it costs on a large cube.

Run `python -m benchmarks.placebo [size] [sharp] [smooth] [small] [cost]`; by default all five.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy.stats import binomtest

from benchmarks.harness import report, scratch, timed
from embercube.analysis.protocol.sample import Features
from embercube.cube.sampling.labels import Scar
from embercube.cube.sampling.placements import draw_placements
from embercube.cube.sampling.sample import draw_tiles, feature_columns, final_tables
from embercube.cube.sampling.settings import LabelSettings
from embercube.zarr_store.layer import Layer
from tests.support import small_fires
from tests.support.samples import evaluate
from tests.support.scars import EPSG, blob, rejection_rates, smooth, write_cube

RATES = {
    "size": ("No signal", None, 400),
    "sharp": ("Sharp signal", "sharp", 100),
    "smooth": ("Smooth signal", "smooth", 100),
}
METHODS = {
    "cube": "moved scars",
    "sample": "patches in a sample",
    "points": "patches in scattered points",
}
LAYERS = {
    "s2": Layer(tuple(f"S{band}" for band in range(15))),
    "alphaearth": Layer(tuple(f"A{band}" for band in range(64)), "int8", "signed-square"),
    "tessera": Layer(tuple(f"T{band}" for band in range(128)), "int8", "scaled", extras={"scale": "float32"}),
}


def rates(what: str, signal: str | None, trials: int) -> None:
    """With 19 placebos the test has the same 5 % level as with 99, at a fifth of the cost."""
    found = rejection_rates(scratch("placebo-rates"), range(trials), signal, placebos=19)
    for method, rate in found.items():
        low, high = binomtest(round(rate * trials), trials).proportion_ci()
        detail = f"of {trials}; {100 * low:.1f} to {100 * high:.1f}"
        report(f"{what}: {METHODS[method]}", 100 * rate, "%", detail=detail)


def small() -> None:
    """Measure the test of fires without folds: each fire's alone, and that of a study's fires together."""
    for what, signal, trials in RATES.values():
        trials //= 4
        for method, label in (("cube", "moved scars"), ("sample", "patches")):
            studies = 2 * trials if signal is None and method == "cube" else trials
            with ProcessPoolExecutor(2) as pool:
                found = list(
                    pool.map(partial(small_fires.p_values, method=method, signal=signal), range(studies))
                )
            passed = sum(combined <= 0.05 for combined, _ in found)
            singly = (np.concatenate([own for _, own in found]) <= 0.05).mean()
            low, high = binomtest(passed, studies).proportion_ci()
            detail = f"of {studies}; {100 * low:.1f} to {100 * high:.1f}; each alone {100 * singly:.1f} %"
            report(f"{what}: small fires, {label}", 100 * passed / studies, "%", detail=detail)


def paint(tile):
    """Mix fields that vary over 200 m to 5 km into every band, with noise."""
    rng = np.random.default_rng([-tile.top, tile.left])
    fields = np.array([smooth(rng, tile.shape, step) for step in (20, 60, 200, 500) for _ in range(4)])
    painted = {}
    for number, (name, layer) in enumerate(LAYERS.items()):
        values = np.empty((len(layer.bands), *tile.shape), layer.dtype)
        for band, mix in zip(
            values, np.random.default_rng(number).normal(0, 5, (len(values), 16)), strict=True
        ):
            noise = rng.integers(-8, 9, tile.shape, np.int8)
            band[:] = (np.tensordot(mix.astype(np.float32), fields, 1) + noise).clip(-127, 127)
        painted[name] = {"values": values, "scale": np.ones(tile.shape, np.float32)}
    return painted


def cost() -> None:
    """Time one fire of the paper's usual size, with its continuous descriptors and default settings."""
    settings, scar = (
        LabelSettings(),
        Scar(blob(np.random.default_rng(0), np.array([506_000, 4_408_000]), 6000)),
    )
    cube, tiles = write_cube(scratch("placebo-cube"), scar, settings, LAYERS, paint)
    table = final_tables(draw_tiles(cube, tiles, settings, 0), "fire", EPSG, LAYERS, settings)[0]
    columns = {name: feature_columns(name, layer) for name, layer in LAYERS.items()}
    features = Features(columns | {"both": columns["alphaearth"] + columns["tessera"]})
    facts = {"fire": {"placements": partial(draw_placements, cube, scar, settings)}}
    seconds, _ = timed(lambda: evaluate({"fire": table}, "placebo", features, facts=facts))
    detail = f"{scar.perimeter.area / 1e4:,.0f} ha, 2,000 fits of 15 to 192 features"
    report("Placebo test of one fire", seconds, "s", detail=detail)


if __name__ == "__main__":
    for part in sys.argv[1:] or [*RATES, "small", "cost"]:
        rates(*RATES[part]) if part in RATES else {"small": small, "cost": cost}[part]()
