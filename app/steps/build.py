"""Build each fire's cube."""

import operator
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from rich.filesize import decimal

from embercube.cube.batches import batches
from embercube.cube.errors import InputError
from embercube.cube.fill import TileRequest, fill_each
from embercube.cube.grid import Window
from embercube.runs.job import Job
from embercube.runs.output import Output
from embercube.runs.recipe import Recipe, inputs_of, recorded_inputs, require_readable
from embercube.zarr_store import lifecycle
from embercube.zarr_store.cube import Cell
from embercube.zarr_store.layer import Layer

Work = dict[str, dict[str, list[Cell]]]
"""The tiles to make, by fire's slug and layer."""
COMPRESSION = {"float": 0.8, "scaled": 1.0, "signed-square": 1.0, "class": 0.05}
Task = Callable[[], list[Exception | None] | None]
"""Stores some tiles. One that serves several fires returns each fire's own error."""


def build(job: Job) -> None:
    """Bring every fire's cube up to date, making only the tiles that are missing or stale."""
    stale = [
        recipe for fire in job.fires if not lifecycle.is_current((recipe := job.recipes[fire.slug]).cube)
    ]
    work = {recipe.fire.slug: lifecycle.remaining(recipe.cube, list(recipe.tiles)) for recipe in stale}
    require_space(job, work)
    require_readable(job, inputs_of(recipe for recipe in stale if any(work[recipe.fire.slug].values())))
    for recipe in stale:
        try:
            lifecycle.begin(recipe.cube, recorded_inputs(recipe))
        except OSError as error:
            job.fail(recipe.fire, "build", error)
            del work[recipe.fire.slug]
    tasks = _tasks(job, work)
    open_tasks = Counter(slug for slugs in tasks.values() for slug in slugs)
    failed: set[str] = set()
    for slug in work.keys() - open_tasks.keys():
        _finish(job, job.recipes[slug])
    worthwhile = (fill for fill, slugs in tasks.items() if not failed.issuperset(slugs))
    for outcome in job.runner.map(operator.call, worthwhile, label="Building cubes", total=len(tasks)):
        slugs = tasks[outcome.item]
        for slug, cause in zip(slugs, outcome.value or [outcome.error] * len(slugs), strict=True):
            open_tasks[slug] -= 1
            if cause is not None:
                failed.add(slug)
                job.fail(job.recipes[slug].fire, "build", cause)
            elif not open_tasks[slug] and slug not in failed:
                _finish(job, job.recipes[slug])
    job.require_fires()


def _finish(job: Job, recipe: Recipe) -> None:
    try:
        lifecycle.finish(recipe.cube, list(recipe.tiles), partial(accept_skips, job, recipe))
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
        for slug, layers in work.items():
            recipe = job.recipes[slug]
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
                fill = partial(recipes[0].labelling.fill, recipes[0].cube, *wanted.values())
            else:
                orders = [TileRequest(r.cube, r.found[name], wanted[r.fire.slug]) for r in recipes]
                fill = partial(fill_each, name, source, orders)
            tasks[fill] = list(wanted)
    return tasks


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
    """Estimate the disk that the remaining tiles take, less that of the stale layers which they replace."""
    cube, tiles = recipe.cube, recipe.tiles
    needed = sum(stored_bytes(cube.layers[name], map(tiles.__getitem__, left[name])) for name in left)
    redone = tuple(f"{name}/" for name, cells in left.items() if len(cells) == len(tiles))
    return needed - sum(size for path, size in cube.location.files().items() if path.startswith(redone))


def require_space(job: Job, work: Work) -> None:
    """Refuse a build that cannot fit the disk."""
    needed = sum(needed_bytes(job.recipes[slug], left) for slug, left in work.items())
    free = free_bytes(job.output)
    if free is not None and needed > free:
        raise InputError(
            f"The cubes need about {decimal(needed)} and the disk of {job.output.root} has {decimal(free)} "
            "free. Free some space, choose another output, lower labels.margin_m, or use --table-only."
        )
