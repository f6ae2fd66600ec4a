"""Build each fire's cube."""

from dataclasses import replace
from functools import partial

from embercube.cube.sampling.labelling import Labelling
from embercube.runs.job import Job
from embercube.runs.recipe import WATER, Recipe
from embercube.steps.cubes import CubeBuild, build_cubes, require_inputs_and_space
from embercube.zarr_store import lifecycle


def build(job: Job) -> None:
    """Bring every fire's cube up to date, making only the tiles that are missing or stale.

    A table-only study reads no descriptor into a cube, but keeps up those that hold all of them.
    """
    job.note_inputs()
    work: dict[str, CubeBuild] = {}
    for fire in job.fires:
        recipe = job.recipes[fire.slug]
        if lifecycle.is_built(recipe.cube):
            job.built.add(fire.slug)
            continue
        planned = plan_build(job, recipe)
        if not job.study.table_only or not any(planned.plan.remaining[name] for name in recipe.found):
            work[fire.slug] = planned
    if not work:
        return
    require_inputs_and_space(job.runner, job.output, work, "lower labels.margin_m, or use --table-only")
    job.save_manifest()
    for slug, error in build_cubes(job.runner, work):
        if error is None:
            job.built.add(slug)
        else:
            job.fail(job.recipes[slug].fire, "build", error)
    job.require_fires()
    job.save_manifest()


def plan_build(job: Job, recipe: Recipe) -> CubeBuild:
    tiles = recipe.tiles
    plan = lifecycle.plan(recipe.cube, list(tiles), job.output.layer_versions(recipe.fire.slug))
    reads = {name: (job.study.descriptors[name], found) for name, found in recipe.found.items()}
    fill_labels = partial(_labelling(recipe, plan).fill, plan.targets[WATER])
    return CubeBuild(plan, tiles, reads, recipe.inputs, fill_labels)


def accept_skips(job: Job, recipe: Recipe, name: str, skipped: dict[str, str]) -> None:
    """Let a descriptor's source refuse a fire that lost too many inputs."""
    if name in recipe.found:
        job.study.descriptors[name].check(recipe.found[name], skipped)


def _labelling(recipe: Recipe, plan: lifecycle.Build) -> Labelling:
    """Let new labels take the water mask from the stored cube, if that holds the same one, whole."""
    stored, mask = plan.stored, recipe.cube.attrs["provenance"][WATER].get("key")
    if stored and mask and stored.attrs["provenance"][WATER].get("key") == mask:
        is_whole = lifecycle.has_layers(stored, stored)
        return replace(recipe.labelling, stored_water=stored.location if is_whole else None)
    return recipe.labelling
