"""Build each fire's cube."""

import operator
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.filesize import decimal

from embercube.cube.batches import batches
from embercube.cube.errors import InputError
from embercube.cube.fill import TileRequest, fill_each
from embercube.cube.grid import Window
from embercube.cube.sampling.labelling import Labelling
from embercube.runs.admission import require_readable
from embercube.runs.job import Job
from embercube.runs.output import Output
from embercube.runs.recipe import WATER, Recipe, inputs_of, recorded
from embercube.zarr_store import lifecycle
from embercube.zarr_store.cube import Cell
from embercube.zarr_store.layer import Layer

Work = dict[str, lifecycle.Build]
"""By the fire's slug."""
COMPRESSION = {"float": 0.8, "scaled": 1.0, "signed-square": 1.0, "class": 0.05}
Task = Callable[[], list[Exception | None] | None]
"""Stores some tiles. One that serves several fires returns each fire's own error."""


def build(job: Job) -> None:
    """Bring every fire's cube up to date, making only the tiles that are missing or stale.

    A table-only study reads no descriptor into a cube, but keeps up those that hold all of them.
    """
    job.note_inputs()
    work: Work = {}
    for fire in job.fires:
        recipe = job.recipes[fire.slug]
        if _is_built(job, recipe):
            job.built.add(fire.slug)
            continue
        plan = plan_build(job, recipe)
        if not job.study.table_only or not any(plan.remaining[name] for name in recipe.found):
            work[fire.slug] = plan
    if not work:
        return
    require_space(job, work)
    unread = [job.recipes[slug] for slug, plan in work.items() if any(plan.remaining.values())]
    require_readable(job.runner, inputs_of(unread))
    job.save_manifest()
    for slug, plan in list(work.items()):
        recipe = job.recipes[slug]
        try:
            lifecycle.begin(plan, {name: recorded(inputs) for name, inputs in recipe.inputs.items()})
        except OSError as error:
            job.fail(recipe.fire, "build", error)
            del work[slug]

    tasks = _tasks(job, work)
    open_tasks = Counter(slug for slugs in tasks.values() for slug in slugs)
    failed: set[str] = set()
    for slug in work.keys() - open_tasks.keys():
        _finish(job, job.recipes[slug], work[slug])
    worthwhile = (fill for fill, slugs in tasks.items() if not failed.issuperset(slugs))
    listed, next_listing = len(job.built), 0.0
    for outcome in job.runner.map(operator.call, worthwhile, label="Building cubes", total=len(tasks)):
        slugs = tasks[outcome.item]
        for slug, cause in zip(slugs, outcome.value or [outcome.error] * len(slugs), strict=True):
            open_tasks[slug] -= 1
            if cause is not None:
                failed.add(slug)
                job.fail(job.recipes[slug].fire, "build", cause)
            elif not open_tasks[slug] and slug not in failed:
                _finish(job, job.recipes[slug], work[slug])
        if len(job.built) > listed and (start := time.monotonic()) >= next_listing:
            # Finished cubes can be queried at once, unless listing them would slow a large study.
            job.save_manifest()
            listed, next_listing = len(job.built), start + 50 * (time.monotonic() - start)
    job.require_fires()
    job.save_manifest()


def plan_build(job: Job, recipe: Recipe) -> lifecycle.Build:
    return lifecycle.plan(recipe.cube, list(recipe.tiles), job.output.layer_versions(recipe.fire.slug))


def _is_built(job: Job, recipe: Recipe) -> bool:
    stored = lifecycle.finished(recipe.cube.location)
    return stored is not None and lifecycle.is_current(recipe.cube, stored)


def _finish(job: Job, recipe: Recipe, plan: lifecycle.Build) -> None:
    try:
        lifecycle.finish(plan, partial(accept_skips, job, recipe))
        job.built.add(recipe.fire.slug)
    except (OSError, InputError) as error:
        job.fail(recipe.fire, "build", error)


def accept_skips(job: Job, recipe: Recipe, name: str, skipped: dict[str, str]) -> None:
    """Let a descriptor's source refuse a fire that lost too many inputs."""
    if name in recipe.found:
        job.study.descriptors[name].check(recipe.found[name], skipped)


def _tasks(job: Job, work: Work) -> dict[Task, list[str]]:
    """Batch the tiles of each layer. Fires of one zone and year share a descriptor's tasks."""
    tasks: dict[Task, list[str]] = {}
    for name in [*sorted(job.layers, key=lambda name: -len(job.layers[name].bands)), "label"]:
        source = job.study.descriptors.get(name)
        slugs: list[str] = []
        tiles: list[Window] = []
        groups = defaultdict(list)
        for slug, plan in work.items():
            recipe, layers = job.recipes[slug], plan.remaining
            places, fire = recipe.tiles, recipe.fire
            shared = source is not None and not source.per_fire
            for cell in layers.get(name, []) if source else sorted({*layers["label"], *layers["block"]}):
                groups[(fire.area.window.epsg, fire.descriptor_year) if shared else slug].append(len(tiles))
                slugs.append(slug)
                tiles.append(places[cell])
        if not tiles:
            continue
        side, rim = (source.task_tiles, source.block_side) if source else (4, 0)
        for batch in batches(tiles, list(groups.values()), side, job.runner.slots, rim):
            wanted = defaultdict(list)
            for number in batch:
                wanted[slugs[number]].append(tiles[number])
            recipes = [job.recipes[slug] for slug in wanted]
            fill: Task
            if source is None:
                plan = work[recipes[0].fire.slug]
                fill = partial(_labelling(recipes[0], plan).fill, plan.targets[name], *wanted.values())
            else:
                orders = [
                    TileRequest(work[r.fire.slug].targets[name], r.found[name], wanted[r.fire.slug])
                    for r in recipes
                ]
                fill = partial(fill_each, name, source, orders)
            tasks[fill] = list(wanted)
    return tasks


def _labelling(recipe: Recipe, plan: lifecycle.Build) -> Labelling:
    """Let new labels take the water mask from the stored cube, if that holds the same one, whole."""
    stored, mask = plan.stored, recipe.cube.attrs["provenance"][WATER].get("key")
    if stored and mask and stored.attrs["provenance"][WATER].get("key") == mask:
        is_whole = lifecycle.has_layers(stored, stored)
        return replace(recipe.labelling, stored_water=stored.location if is_whole else None)
    return recipe.labelling


def stored_bytes(layer: Layer, tiles: Iterable[Window]) -> int:
    """Estimate the disk that a layer's tiles take."""
    pixel = sum(values.nbytes for values in layer.empty((1,)).values())
    return round(COMPRESSION[layer.encoding] * pixel * sum(tile.size for tile in tiles))


def free_bytes(output: Output) -> int | None:
    """Return the room left on the output's disk; None for an object store."""
    if not output.root.is_local:
        return None
    folder = Path(output.root.address)
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free


def needed_bytes(recipe: Recipe, left: dict[str, list[Cell]]) -> int:
    """Estimate the disk that the remaining tiles take, beside any that they are to replace."""
    layers, tiles = recipe.cube.layers, recipe.tiles
    return sum(stored_bytes(layers[name], map(tiles.__getitem__, left[name])) for name in left)


def require_space(job: Job, work: Work) -> None:
    """Refuse a build that cannot fit the disk."""
    needed = sum(needed_bytes(job.recipes[slug], plan.remaining) for slug, plan in work.items())
    free = free_bytes(job.output)
    if free is not None and needed > free:
        raise InputError(
            f"The cubes need about {decimal(needed)} and the disk of {job.output.root} has {decimal(free)} "
            "free. Free some space (see `embercube clean`), choose another output, "
            "lower labels.margin_m, or use --table-only."
        )
