"""Hand the placebo test the pixels of a fire's scar, moved about its cube."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from embercube.analysis.errors import Unsupported
from embercube.cube.sampling.labels import Scar
from embercube.cube.sampling.placements import NoPlacement, Placement, draw_placements
from embercube.cube.sampling.settings import LabelSettings
from embercube.runs.job import Job
from embercube.runs.recipe import Fire
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.location import Location


def placements_of(job: Job, fire: Fire) -> Callable[..., Iterator[Placement]] | None:
    """Return the picklable call that draws a fire's placements on a worker; None if no cube is stored."""
    if job.study.table_only:
        return None
    recipe = job.recipes[fire.slug]
    return partial(_draw, recipe.cube.location, recipe.labelling.scar, job.study.labels)


def _draw(
    cube: Location,
    scar: Scar,
    settings: LabelSettings,
    sizes: tuple[int, int],
    count: int,
    rng: np.random.Generator,
) -> Iterator[Placement]:
    try:
        yield from draw_placements(Cube.open(cube), scar, settings, sizes, count, rng)
    except NoPlacement as reason:
        raise Unsupported(str(reason)) from None
