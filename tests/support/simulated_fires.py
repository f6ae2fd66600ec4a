"""Simulated pixel tables of the paper's size: correlated, spatially smooth features and one burned patch."""

import numpy as np
import pandas as pd

from embercube.analysis.protocol.sample import Features

ROWS, BURNED, SIDE_M, BLOCK_M = 20_000, 5_000, 40_000, 5_000
S2, ALPHAEARTH, TESSERA = (
    [f"{name}_{j}" for j in range(n)] for name, n in (("s2", 15), ("ae", 64), ("t", 128))
)
FEATURES = Features(
    {
        "worldcover": ["cover"],
        "s2": S2,
        "alphaearth": ALPHAEARTH,
        "tessera": TESSERA,
        "both": TESSERA + ALPHAEARTH,
    },
    {"cover": ()},
)
_LATENT = 32


def simulated_fire(number: int, lon: float = 0.0, lat: float = 40.0) -> pd.DataFrame:
    """Return 64 blocks of rows. Every descriptor is a noisy view of the same latent landscape."""
    world, rng = np.random.default_rng(0), np.random.default_rng([1, number])
    xy = rng.uniform(0, SIDE_M, (30 * ROWS, 2))
    radius = np.linalg.norm((xy - SIDE_M / 2 - rng.uniform(-3000, 3000, 2)) * [0.8, 1.25], axis=1)
    xy = np.vstack([xy[radius < 8500][:BURNED], xy[radius > 9000][: ROWS - BURNED]])
    burned = np.arange(ROWS) < BURNED

    waves = rng.normal(size=(2, 200)) / rng.choice([500, 1500, 5000], 200)
    smooth = np.cos(xy @ waves + rng.uniform(0, 7, 200)) @ rng.normal(size=(200, _LATENT)) / 10
    rule = 0.15 * world.normal(size=_LATENT) + 0.2 * rng.normal(size=_LATENT)
    latent = 0.5 * smooth + 0.85 * rng.normal(size=(ROWS, _LATENT)) + np.outer(burned, rule)
    table = {"x": xy[:, 0], "y": xy[:, 1], "block": (xy // BLOCK_M).astype(int) @ [100, 1], "burned": burned}
    table |= {"lon": lon + xy[:, 0] / (111_320 * np.cos(np.radians(lat))), "lat": lat + xy[:, 1] / 111_000}
    table["cover"] = np.digitize(latent[:, 0], np.linspace(-2, 2, 10)).astype(np.float32)
    for columns in (S2, ALPHAEARTH, TESSERA):
        mixing = world.normal(size=(_LATENT, len(columns))) / np.arange(1, _LATENT + 1)[:, None] ** 0.7
        values = np.tanh(latent @ mixing / 2) + 0.05 * rng.normal(size=(ROWS, len(columns)))
        if columns is TESSERA:
            table["quality_tessera_scale"] = scale = (np.abs(values).max(axis=1) / 127).astype(np.float32)
            values = np.rint(values / scale[:, None]) * scale[:, None]
        table |= dict(zip(columns, values.astype(np.float32).T, strict=True))
    return pd.DataFrame(table).sort_values("block", kind="stable", ignore_index=True)
