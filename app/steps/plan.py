"""What a study will cost, and which of its fires would fail, from metadata alone."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from embercube.cube.errors import InputError
from embercube.cube.sampling.sample import feature_columns
from embercube.runs.job import Job, new_job, new_runner, output_of
from embercube.runs.recipe import Recipe
from embercube.steps.build import plan_build
from embercube.steps.cubes import free_bytes, needed_bytes, stored_bytes
from embercube.steps.inputs import find_recipes
from embercube.study.file import Study, load_study

FIXED_COLUMNS_BYTES = 40
"""A sampled pixel's position, block and label."""


def _of_fire(job: Job, recipe: Recipe) -> dict[str, Any]:
    fire, cube, tiles, study = recipe.fire, recipe.cube, recipe.tiles, job.study
    pixels = sum(tile.size for tile in tiles.values())
    if study.table_only:
        left = {name: list(tiles) for name in cube.layers}
    else:
        left = plan_build(job, recipe).plan.remaining
    descriptors: dict[str, dict[str, Any]] = {}
    for name in study.descriptors:
        if (found := recipe.found.get(name)) is None:
            descriptors[name] = cube.attrs["provenance"][name]
            continue
        facts = {"identity": found.identity, "year": found.year, "inputs": len(found.inputs), **found.facts}
        descriptors[name] = facts | {
            "disk_bytes": 0 if study.table_only else stored_bytes(found.layer, fire.area.tiles)
        }

    downloads = {name: found.facts.get("download_bytes", 0) for name, found in recipe.found.items()}
    if recipe.labelling.water:
        downloads["label"] = recipe.labelling.water[1].facts.get("download_bytes", 0)
    download = sum(
        size * sum(tiles[cell].size for cell in left[name]) // pixels for name, size in downloads.items()
    )
    features = sum(len(feature_columns(name, layer)) for name, layer in job.layers.items())
    table = min(study.labels.burned + study.labels.controls, pixels) * (FIXED_COLUMNS_BYTES + 4 * features)
    disk, needed = table, 0 if f"samples/{fire.slug}" in job.records.stored else table
    if not study.table_only:
        disk += sum(stored_bytes(layer, fire.area.tiles) for layer in cube.layers.values())
        needed += needed_bytes(cube, tiles, left)
    return {
        "name": fire.name,
        "date": fire.when,
        "year": fire.descriptor_year,
        "area_ha": round(fire.area_ha, 2),
        "crs": f"EPSG:{fire.area.window.epsg}",
        "pixels": pixels,
        "tiles": len(tiles),
        "built": not any(left.values()),
        "download_bytes": download,
        "disk_bytes": disk,
        "needed_bytes": needed,
        "descriptors": descriptors,
    }


def plan(
    study: str | Path | Mapping[str, Any] | Study, out: str | Path | None = None, *, table_only: bool = False
) -> dict[str, Any]:
    """Estimate a study's downloads and disk without reading a pixel or writing a file.

    Returns
    -------
    dict
        `fires`, each with its `pixels` and its `descriptors`' coverage, scenes per month and sizes;
        `problems`, the fires that would fail and why; `too_small`, those with no pixel to sample; and the
        totals. `download_bytes` and `needed_bytes` leave out what `out` already holds.
        `fits` compares `needed_bytes` with `free_bytes`.
    """
    study = load_study(study)
    if table_only:
        study = study.model_copy(update={"table_only": True})
    output = output_of(study, out)
    job = new_job(study, output, new_runner())
    try:
        with job.runner:
            find_recipes(job)
    except (InputError, OSError):
        if job.fires:
            raise
    fires = [_of_fire(job, job.recipes[fire.slug]) for fire in job.fires]
    totals = {
        key: sum(f[key] for f in fires) for key in ("pixels", "download_bytes", "disk_bytes", "needed_bytes")
    }
    free = free_bytes(output)
    facts = {"name": study.name, "out": str(output.root), "simulated": study.simulated}
    facts |= {"table_only": study.table_only, "fires": fires, "problems": list(map(asdict, job.problems))}
    facts["too_small"] = list(job.too_small)
    return facts | totals | {"free_bytes": free, "fits": free is None or totals["needed_bytes"] <= free}
