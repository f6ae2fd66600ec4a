"""The tasks of an area map: score tiles, then sum up the small samples that each leaves behind."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import shapely
from shapely.geometry.base import BaseGeometry

from embercube.analysis.stats.advice import first_blocks
from embercube.cube.errors import InputError
from embercube.cube.grid import Window, transformer
from embercube.cube.maps import layers
from embercube.cube.maps.features import Mask, non_burnable_since
from embercube.cube.maps.outlines import cover, lattice, near, stride_for
from embercube.cube.maps.parts import Parts
from embercube.cube.maps.static_tiles import StaticTiles
from embercube.cube.maps.stream import read_together
from embercube.cube.sources import any_grid
from embercube.cube.sources.base import Found, Source
from embercube.evaluation.arrays import pack, unpack
from embercube.maps.inputs import tiles_near
from embercube.maps.models import Model
from embercube.maps.plan import AreaPlan
from embercube.maps.scoring import TileScorer
from embercube.maps.tasks import run_all, share_out
from embercube.runs.admission import require_readable

SAMPLES = "samples"
"""The part that is written last, and so makes a tile done."""
RANKED, PROBED = 1_000_000, 12_000
"""Pixels whose scores give the class breaks, and pixels whose features are kept."""
CHECKED = 4000
ADVISED = 32
SMALL_BLOCK = 128


@dataclass(frozen=True, eq=False)
class _TileTask:
    """Some tiles to score, with their part of the outline and of the recent burns."""

    tiles: Sequence[Window]
    outline: Sequence[BaseGeometry]
    burns: Sequence[BaseGeometry]
    year: int
    model: Model
    stored: Mapping[str, StaticTiles]
    masks: Sequence[Mask]
    yearly: Mapping[str, tuple[Source, Found]]
    parts: Parts
    area_pixels: float


def _score(task: _TileTask) -> None:
    for tile, pixels, skipped in read_together(task.yearly, task.tiles):
        inside, scorer = cover(task.outline, tile), TileScorer(task.model, task.stored, tile, pixels)
        non_burnable = non_burnable_since(task.stored, task.masks, tile) <= task.year
        scored = scorer.score(inside)
        masks = {"non_burnable": non_burnable, "recently_burned": cover(task.burns, tile)}
        layers.keep(task.parts, tile, inside, scored.score, scored.spread, scored.dissimilarity, masks)
        land = np.isfinite(scored.score) & ~non_burnable
        ranked, probed = (lattice(tile, stride_for(task.area_pixels, most)) for most in (RANKED, PROBED))
        rows, columns = (
            own.start + n * own.step for own, n in zip(probed, np.nonzero(land[probed]), strict=True)
        )
        samples = {
            "score": scored.score[ranked][land[ranked]],
            "features": scorer.features(rows, columns),
            "quick": scored.dissimilarity[rows, columns],
            "xy": np.column_stack([tile.x[columns], tile.y[rows]]),
            "counts": np.array([[scored.filled, np.count_nonzero(np.isfinite(scored.score))]]),
            "skipped": np.array([json.dumps(skipped)]),
        }
        task.parts.file(tile, SAMPLES).write(pack(samples))
        del scorer, pixels


def score_tiles(plan: AreaPlan, model: Model, parts: Parts, burns: list[BaseGeometry]) -> None:
    """Score the tiles that `parts` lacks."""
    area, tree, tasks = plan.area, shapely.STRtree(burns), []
    used = (plan.descriptors.yearly[term.name] for terms in model.yearly_terms for term in terms)
    yearly = {own.name: (own.source, own.found) for own in used}
    require_readable(plan.runner, (item for _, found in yearly.values() for item in found.inputs))
    # A task is as large as the sources' blocks need, and else small, so that the workers finish together.
    sides = [
        any_grid.task_side(own, area.window) for own, _ in yearly.values() if own.block_side > SMALL_BLOCK
    ]
    side = min(sides, default=2 if len(area.tiles) > 8 * plan.runner.slots else 1)
    for tiles in share_out(parts.missing(area.tiles, SAMPLES), side, plan.runner.slots):
        window = Window.hull(*tiles)
        tasks.append(
            _TileTask(
                tiles=tiles,
                outline=near([area.outline], window),
                burns=near(tree.geometries[tree.query(shapely.box(*window.bounds))], window),
                year=plan.year,
                model=model,
                stored=tiles_near(plan.static[window.epsg], window.grown(plan.rim + 2)),
                masks=plan.descriptors.masks,
                yearly=yearly,
                parts=parts,
                area_pixels=area.outline.area / window.pixel**2,
            )
        )
    run_all(plan.runner, _score, tasks, "Mapping")


@dataclass(frozen=True, eq=False)
class Survey:
    """What the tiles' samples say of the whole map.

    Attributes
    ----------
    fifths
        The scores that part the burnable land into five equal classes.
    error
        Of the applicability's approximate search, against the exact one.
    advice
        The blocks to label first.
    """

    fifths: list[float]
    error: dict[str, Any]
    advice: pd.DataFrame
    filled_share: float
    skipped: dict[str, str]


def survey(plan: AreaPlan, model: Model, parts: Parts) -> Survey:
    """Sum up the scored tiles, and let each source refuse a map that lost too many of its inputs."""
    tiles = [unpack(parts.file(tile, SAMPLES).read()) for tile in plan.area.tiles]
    samples = {name: np.concatenate([tile[name] for tile in tiles]) for name in tiles[0]}
    skipped = _check_skipped(plan, parts, [json.loads(text) for text in samples["skipped"]])
    if not len(samples["score"]):
        raise InputError(
            "Next to none of the area is burnable land with a value in every descriptor. Check the area's "
            "coordinates (west, south, east, north) and the descriptors' coverage."
        )
    x, is_inside = samples["features"], samples["quick"] <= 1
    checked = np.random.default_rng(0).permutation(len(x))[:CHECKED]
    exact, said, count = model.applicability.exact(x[checked]) <= 1, is_inside[checked], max(len(checked), 1)
    error = {"checked_pixels": len(checked), "wrongly_inside": np.count_nonzero(said & ~exact) / count}
    error["wrongly_outside"] = np.count_nonzero(exact & ~said) / count
    fifths = np.quantile(samples["score"], [0.2, 0.4, 0.6, 0.8]).astype(np.float32).tolist()
    filled, scored = samples["counts"].sum(axis=0).tolist()
    return Survey(fifths, error, _advice(plan, model, x, samples["xy"], is_inside), filled / scored, skipped)


def _check_skipped(plan: AreaPlan, parts: Parts, by_tile: list[dict[str, dict[str, str]]]) -> dict[str, str]:
    every: dict[str, str] = {}
    for name, own in plan.descriptors.yearly.items():
        every |= (skipped := {key: why for tile in by_tile for key, why in tile.get(name, {}).items()})
        try:
            own.source.check(own.found, skipped)
        except OSError:
            for tile, lost in zip(plan.area.tiles, by_tile, strict=True):
                if lost.get(name):
                    parts.file(tile, SAMPLES).delete()
            raise
    return every


def _advice(
    plan: AreaPlan, model: Model, x: np.ndarray, xy: np.ndarray, is_inside: np.ndarray
) -> pd.DataFrame:
    block_m = plan.job.study.labels.block_m
    squares, block = np.unique(xy // block_m, axis=0, return_inverse=True)
    advice = first_blocks(model.applicability.place(x), block, model.applicability.rows, ADVISED)
    chosen = advice.pop("block").to_numpy(int)
    advice["applicable_share"] = (np.bincount(block, is_inside) / np.bincount(block))[chosen]
    corner = squares[chosen] * block_m
    advice["lon"], advice["lat"] = transformer(plan.area.window.epsg, 4326).transform(
        *(corner + block_m / 2).T
    )
    return advice.join(
        pd.DataFrame(np.hstack([corner, corner + block_m]), columns=["west", "south", "east", "north"])
    )
