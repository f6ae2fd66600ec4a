"""Give every valid pixel of each fire's cube an out-of-fold score, in `maps/<fire>.tif`."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from embercube.analysis.models.linear import Probes
from embercube.cube.batches import batches
from embercube.cube.grid import Window
from embercube.cube.maps.geotiff import Sheet, write_cog
from embercube.cube.maps.linear import Linear, as_linear
from embercube.cube.maps.parts import Parts
from embercube.cube.maps.rounding import rounding_step
from embercube.cube.maps.stored import Band, score_tile
from embercube.runs.freshness import Target
from embercube.runs.job import Job
from embercube.runs.output import Output
from embercube.runs.recipe import Fire
from embercube.runs.statements import perimeter_credits, statements
from embercube.steps.evaluate import load_probes
from embercube.study.descriptors import main_descriptor
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import Layer
from embercube.zarr_store.location import Location

SPLIT_PIXELS = 8_000_000
"""A larger cube is scored by several tasks, unless other fires keep every worker busy."""
SCORED_BY = {
    "folds": "out of fold: each block by a model of this fire that did not see the block",
    "neighbours": "a model of neighbouring fires, trained on no pixel of this fire's area",
    "held_out": "a model of other regions, trained on no pixel of this fire's area",
}
NO_MODEL = "it has too few burned blocks for folds, and no other fire has pixels outside its area"


def _band(probes: Probes, layers: dict[str, Layer]) -> tuple[str, Band] | None:
    if probes.folds:
        folds = as_linear(probes.folds, layers)
        # No model saw a block that holds no sampled pixel, so their mean scores it.
        weights, offset = (
            np.concatenate([part, [part.mean(axis=0)]]) for part in (folds.weights, folds.offset)
        )
        models = Linear(folds.terms, weights, offset, folds.centre, folds.stretch)
        return "folds", Band(models, probes.fold_of_block)
    for kind in ("neighbours", "held_out"):
        if model := getattr(probes, kind):
            return kind, Band(as_linear([model], layers))
    return None


@dataclass(frozen=True, eq=False)
class _Map:
    """All that a worker needs to make one fire's map."""

    slug: str
    cube: Location
    tiles: list[Window]
    bands: list[Band]
    sheet: Sheet
    target: Target
    draft: Output

    @property
    def path(self) -> str:
        return f"maps/{self.slug}.tif"


def _plan(job: Job, main: str, perimeters: list[str], fire: Fire) -> _Map | Exception | None:
    try:
        recipe, probes = job.recipes[fire.slug], load_probes(job.output, fire.slug)
        bands, tags, used = [], {}, []
        for name in sorted(probes, key=lambda name: name != main):
            if chosen := _band(probes[name], recipe.cube.descriptors):
                kind, band = chosen
                bands.append(band)
                tags[name] = {"MODEL": kind, "SCORED_BY": SCORED_BY[kind]}
                used += [term.name for term in band.models.terms]
        if not bands:
            return None
        about = statements(job.study, [*(recipe.found[name].credit for name in used), *perimeters])
        about |= {
            "FIRE": fire.name,
            "DESCRIPTOR_YEAR": str(fire.descriptor_year),
            **next(iter(tags.values())),
        }
        numbers = [
            (b.models.weights.tobytes().hex(), b.models.offset.tolist(), b.model_of_block) for b in bands
        ]
        upstream = ["credits", f"samples/{fire.slug}"]
        if any(own["MODEL"] != "folds" for own in tags.values()):
            upstream.append("results/transfer")
        name, said = f"maps/{fire.slug}", [about, list(tags.items())]
        target = job.records.target(
            "fire map", name, upstream, cube=recipe.cube.keys, models=numbers, tags=said
        )
        sheet, draft = Sheet(fire.area.window, tags, about), job.records.draft(target)
        return _Map(fire.slug, recipe.cube.location, fire.area.tiles, bands, sheet, target, draft)
    except Exception as error:
        return error


def _score(task: tuple[_Map, Parts, list[Window]]) -> None:
    plan, parts, tiles = task
    cube = Cube.open(plan.cube)
    for tile in tiles:
        parts.write(tile, "scores", score_tile(cube, tile, plan.bands))


def _write(task: tuple[_Map, Parts | None, int]) -> None:
    plan, parts, threads = task
    if parts is None:
        scores = partial(score_tile, Cube.open(plan.cube), bands=plan.bands)
    else:
        scores = partial(parts.read, array="scores", dtype="float32")
    largest = max(plan.tiles, key=lambda tile: tile.size)
    first = scores(largest)
    sheet = replace(plan.sheet, rounding=[rounding_step(band) for band in first])
    tiles = ((tile, first if tile == largest else scores(tile)) for tile in plan.tiles)
    write_cog(plan.draft / plan.path, sheet, tiles, threads)


def map_fires(job: Job) -> pd.DataFrame:
    """Bring each fire's map up to date from the models that `within` and `transfer` saved.

    Returns
    -------
    pandas.DataFrame
        `fire, path, band, descriptor, model, note`: one row per band, or one that says why a fire has no map.
    """
    output, records, main = job.output, job.records, main_descriptor(job.study)
    fires = {} if job.study.table_only else {fire.slug: fire for fire in job.fires}
    with ThreadPoolExecutor(1 if output.root.is_local else 16) as pool:
        found = pool.map(partial(_plan, job, main, perimeter_credits(job)), fires.values())
        planned = dict(zip(fires, found, strict=True))
    plans = {slug: plan for slug, plan in planned.items() if isinstance(plan, _Map)}
    errors: dict[str, BaseException] = {
        s: error for s, error in planned.items() if isinstance(error, Exception)
    }
    records.release(f"maps/{slug}" for slug, plan in planned.items() if plan is None)
    if stale := [plan for plan in plans.values() if not records.reuse(plan.target)]:
        errors |= _make(job, stale)

    rows: list[tuple[object, ...]] = []
    for slug, fire in fires.items():
        if slug in errors:
            job.report_problem(fire.name, "map", errors[slug])
        elif slug not in plans:
            rows.append((fire.name, None, None, None, None, f"no map: {NO_MODEL}"))
        else:
            for number, (name, tags) in enumerate(plans[slug].sheet.bands.items(), 1):
                rows.append((fire.name, f"maps/{slug}.tif", number, name, tags["MODEL"], tags["SCORED_BY"]))
    table = pd.DataFrame(rows, columns=["fire", "path", "band", "descriptor", "model", "note"])
    table = table.astype({"band": "Int64"})
    made = [plan.target.name for slug, plan in plans.items() if slug not in errors]
    target = records.target("list of maps", "results/maps", ["fires", *made], rows=rows)
    if not records.reuse(target):
        records.commit(target, records.draft(target).write_result("maps", table))
    return table


def _make(job: Job, plans: list[_Map]) -> dict[str, BaseException]:
    """Write maps, largest first, and return the error of each that failed."""
    sizes = {plan: sum(tile.size for tile in plan.tiles) for plan in plans}
    slots, errors = job.runner.slots, {}
    fair_share = sum(sizes.values()) / slots
    largest = max(SPLIT_PIXELS, fair_share)
    split = {p: Parts(p.draft / "parts") for p in plans if sizes[p] > largest}
    shares = []
    for plan, parts in split.items():
        tiles = parts.missing(plan.tiles, "scores")
        for share in batches(tiles, [list(range(len(tiles)))], 4, slots) if tiles else []:
            shares.append((plan, parts, [tiles[number] for number in share]))
    for scored in job.runner.map(_score, shares, label="Scoring cubes"):
        if scored.error is not None:
            errors[scored.item[0].slug] = scored.error
    # One task writes each file, so a large one borrows the cores of the workers that are left idle.
    ready = [
        (plan, split.get(plan), max(1, round(sizes[plan] / fair_share)))
        for plan in sorted(plans, key=sizes.__getitem__, reverse=True)
        if plan.slug not in errors
    ]
    for outcome in job.runner.map(_write, ready, label="Mapping fires"):
        plan = outcome.item[0]
        try:
            outcome.result()
            job.records.commit(plan.target, [plan.path])
        except Exception as error:
            errors[plan.slug] = error
    return errors
