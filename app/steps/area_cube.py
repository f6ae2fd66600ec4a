"""Plan and build the cube of an area, which needs no fires."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from embercube.cluster.runner import Runner
from embercube.cube.crs import Crs
from embercube.cube.cube_grid import by_cell, cube_window
from embercube.cube.errors import InputError
from embercube.cube.grid import Window
from embercube.cube.sampling.distance import edges, inside
from embercube.cube.years import years_text
from embercube.runs.job import claim, log, new_runner, output_of
from embercube.runs.output import Out, Output
from embercube.runs.records import Records
from embercube.steps import cubes
from embercube.steps.area_inputs import AreaRecipe, find_area_recipe
from embercube.study.file import StudyLike, load_study
from embercube.zarr_store import lifecycle
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import VALUES
from embercube.zarr_store.location import redact
from embercube.zarr_store.metadata import MASK, split_part


def build_area(
    study: StudyLike,
    area: Any,
    years: Any = None,
    out: Out = None,
    *,
    name: str | None = None,
    resolution_m: float | None = None,
    crs: Crs = None,
    **cluster: Any,
) -> str:
    """Build a study's descriptors over an area into `out/areas/<name>.zarr`, and return that path.

    Parameters
    ----------
    area
        A polygon file, a GeoDataFrame, a shape in degrees, or west, south, east, north.
    years
        The years of the data: a number, several, or text such as `"2019-2024"`. Static descriptors need none.
    name
        By default the area file's name.
    resolution_m
        From 10. By default the pixel size of the finest descriptor.
    crs
        A projected CRS in metres. By default the UTM zone at the area's middle.
    cluster
        The cluster options of `run`.
    """
    study = load_study(study)
    output = output_of(study, out)
    runner = new_runner(output, **cluster)
    recipe = find_area_recipe(study, output, area, years, name, resolution_m, crs)
    with claim(Records(output, study), study), runner:
        inputs = [item for _, found in recipe.reads.values() for item in found.inputs]
        output.note_inputs(path for item in inputs for path in item.paths)
        if not lifecycle.is_built(recipe.cube):
            _build(runner, output, recipe)
        _note_state(output, recipe, "complete")
    for descriptor, absent in recipe.absent.items():
        log.warning("%s has no edition for %s, and is missing there.", descriptor, years_text(absent))
    return str(recipe.cube.location)


def _build(runner: Runner, output: Output, recipe: AreaRecipe) -> None:
    work = {recipe.slug: (build := _plan_build(output, recipe))}
    cubes.require_inputs_and_space(runner, output, work, "a coarser resolution or fewer years")
    _note_state(output, recipe, "unfinished")
    for _, error in cubes.build_cubes(runner, work):
        if isinstance(error, InputError | OSError):
            kind = InputError if isinstance(error, InputError) else OSError
            raise kind(redact(f"{recipe.cube.attrs['area']}: {error}")) from error
        if error is not None:
            raise error
    earlier = build.plan.stored.years if build.plan.stored else []
    if dropped := [year for year in earlier if year not in recipe.cube.years]:
        log.warning(
            "The cube no longer has %s. That data is kept until `embercube clean`, and returns if asked for.",
            years_text(dropped),
        )


def _plan_build(output: Output, recipe: AreaRecipe) -> cubes.CubeBuild:
    tiles = by_cell(recipe.area.window, recipe.area.tiles)
    plan = lifecycle.plan(recipe.cube, list(tiles), output.area_versions(recipe.slug))
    inputs = {part: found.inputs for part, (_, found) in recipe.reads.items()}
    fill_mask = partial(_fill_mask, plan.targets[MASK], edges(recipe.area.outline))
    return cubes.CubeBuild(plan, tiles, recipe.reads, inputs, fill_mask)


def _fill_mask(cube: Cube, outline: np.ndarray, tiles: Sequence[Window]) -> None:
    for tile in tiles:
        cube.write_tile(MASK, *tile.within(cube_window(cube)), {VALUES: inside(outline, tile).view(np.uint8)})


def _note_state(output: Output, recipe: AreaRecipe, state: str) -> None:
    output.write_manifest(areas=output.manifest().get("areas", {}) | {recipe.slug: state})


def plan_area(
    study: StudyLike,
    area: Any,
    years: Any = None,
    out: Out = None,
    *,
    name: str | None = None,
    resolution_m: float | None = None,
    crs: Crs = None,
) -> dict[str, Any]:
    """Estimate the downloads and disk of `build_area` without reading a pixel or writing a file."""
    study = load_study(study)
    output = output_of(study, out)
    recipe = find_area_recipe(study, output, area, years, name, resolution_m, crs)
    build, cube, window = _plan_build(output, recipe), recipe.cube, recipe.area.window
    left, pixels = build.plan.remaining, sum(tile.size for tile in recipe.area.tiles)
    layers = []
    for part, record in cube.attrs["provenance"].items():
        row = {"descriptor": split_part(part)[0], "year": record["year"]}
        if part not in recipe.reads:
            layers.append(row | {"absent": record["absent"]})
            continue
        found, unread = recipe.reads[part][1], sum(build.tiles[cell].size for cell in left[part])
        row |= {"identity": found.identity, "inputs": len(found.inputs), **found.facts, "built": not unread}
        row["download_bytes"] = found.facts.get("download_bytes", 0) * unread // pixels
        layers.append(row | {"disk_bytes": cubes.stored_bytes(found.layer, recipe.area.tiles)})
    needed, free = cubes.needed_bytes(cube, build.tiles, left), cubes.free_bytes(output)
    facts = {"name": study.name, "out": str(output.root), "simulated": study.simulated}
    facts |= {"area": cube.attrs["area"], "cube": str(cube.location), "years": cube.years}
    facts |= {"crs": window.crs, "resolution_m": window.pixel, "height": window.shape[0]}
    facts |= {"width": window.shape[1], "pixels": pixels, "tiles": len(build.tiles), "layers": layers}
    facts |= {key: sum(row.get(key, 0) for row in layers) for key in ("download_bytes", "disk_bytes")}
    return facts | {"needed_bytes": needed, "free_bytes": free, "fits": free is None or needed <= free}
