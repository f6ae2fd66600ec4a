"""The tasks of an area map: score tiles, then sum up the small samples that each leaves behind."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from shapely.geometry.base import BaseGeometry

from embercube.analysis.stats.advice import first_blocks
from embercube.cube.errors import InputError
from embercube.cube.grid import transformer
from embercube.cube.maps import layers
from embercube.cube.maps.design import matrix, take
from embercube.cube.maps.land import Land, lattice
from embercube.cube.maps.parts import Parts
from embercube.cube.maps.stream import Feed, cover
from embercube.evaluation.arrays import pack, unpack
from embercube.maps.models import Model, load_model
from embercube.zarr_store.location import Location

SAMPLES = "samples"
"""The part that is written last, and so makes a tile done."""
RANKED, PROBED = 1_000_000, 20_000
"""Pixels whose scores give the class breaks, and pixels whose features are kept."""
CHECKED = 4000
ADVISED = 32


@lru_cache(maxsize=1)
def cached_model(location: Location, version: str) -> Model:
    return load_model(location)


@dataclass(frozen=True, eq=False)
class Painting:
    """Some tiles to score. `strides` are those of the ranked and the probed pixels."""

    feed: Feed
    model: Location
    burns: tuple[BaseGeometry, ...]
    parts: Parts
    strides: tuple[int, int]


def paint(task: Painting) -> None:
    model = cached_model(task.model, task.model.version())
    for ground in task.feed:
        tile = ground.tile
        planes = model.score_tile(tile, ground.pixels, ground.inside)
        layers.keep(task.parts, ground, planes, cover(task.burns, tile))
        land = np.isfinite(planes["score"]) & ~ground.non_burnable
        ranked, probed = (lattice(tile, stride) for stride in task.strides)
        rows, columns = np.nonzero(land[probed])
        samples = {
            "score": planes["score"][ranked][land[ranked]],
            "features": matrix(model.terms, take(take(ground.pixels, *probed), rows, columns)),
            "quick": planes["dissimilarity"][probed][rows, columns],
            "xy": np.column_stack([tile.x[probed[1]][columns], tile.y[probed[0]][rows]]),
            "skipped": np.array(json.dumps(ground.skipped)),
        }
        task.parts.file(tile, SAMPLES).write(pack(samples))


def survey(parts: Parts, land: Land, location: Location, block_m: float) -> dict[str, Any]:
    """Return the class `breaks`, the applicability's measured `error`, `advice` and `skipped` inputs."""
    model = cached_model(location, location.version())
    tiles = [unpack(parts.file(tile, SAMPLES).read()) for tile in land.tiles]
    score, x, quick, xy = (
        np.concatenate([t[name] for t in tiles]) for name in ("score", "features", "quick", "xy")
    )
    if not len(score) or model.applicability is None:
        raise InputError(
            "Next to none of the area is burnable land with a value in every descriptor. Check the area's "
            "coordinates (west, south, east, north) and the descriptors' coverage."
        )
    checked = np.random.default_rng(0).permutation(len(x))[:CHECKED]
    exact, said = model.applicability.exact(x[checked]) <= 1, quick[checked] <= 1
    count = max(len(checked), 1)
    error = {"checked_pixels": len(checked), "wrongly_inside": np.count_nonzero(said & ~exact) / count}
    error["wrongly_outside"] = np.count_nonzero(exact & ~said) / count

    squares, block = np.unique(xy // block_m, axis=0, return_inverse=True)
    advice = first_blocks(model.applicability.place(x), block, model.applicability.rows, ADVISED)
    chosen = advice.pop("block").to_numpy(int)
    advice["applicable_share"] = (np.bincount(block, quick <= 1) / np.bincount(block))[chosen]
    corner = squares[chosen] * block_m
    advice["lon"], advice["lat"] = transformer(land.window.epsg, 4326).transform(*(corner + block_m / 2).T)
    bounds = pd.DataFrame(np.hstack([corner, corner + block_m]), columns=["west", "south", "east", "north"])
    return {
        "breaks": np.quantile(score, [0.2, 0.4, 0.6, 0.8]).astype(np.float32).tolist(),
        "error": error,
        "advice": advice.join(bounds),
        "skipped": [json.loads(str(tile["skipped"])) for tile in tiles],
    }
