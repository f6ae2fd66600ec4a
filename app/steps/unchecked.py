"""Keep a fire that failed in the study, with what an earlier run stored of it."""

from embercube.runs.job import Job
from embercube.steps.inputs import earlier_recipe
from embercube.steps.sample import sample_target
from embercube.zarr_store import lifecycle

NOTE = "Its stored data is used, and was not checked in this run."


def keep_unchecked(job: Job) -> bool:
    """Take back the failed fires whose stored data has today's settings. Return whether there was any."""
    kept = []
    for fire in job.failed_fires:
        if (recipe := earlier_recipe(job, fire)) is None:
            continue
        if job.study.table_only:
            is_stored = job.records.holds(sample_target(job, recipe))
        else:
            stored = lifecycle.finished(recipe.cube.location)
            is_stored = stored is not None and lifecycle.has_layers(recipe.cube, stored)
        if is_stored:
            kept.append(recipe)
    job.take_back(kept, NOTE)
    return bool(kept)
