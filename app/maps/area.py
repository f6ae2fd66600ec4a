"""Bring the map of an area up to date, in `maps/<name>/`."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import xxhash
from shapely.geometry.base import BaseGeometry

from embercube.analysis.stats.advice import expected_auc
from embercube.cluster.threads import single_threaded
from embercube.cube.errors import InputError
from embercube.cube.maps.parts import Parts
from embercube.maps import backtest, inputs
from embercube.maps.facts import as_rows, model_facts
from embercube.maps.fires import burns_in
from embercube.maps.model_file import model_bytes
from embercube.maps.models import Model
from embercube.maps.plan import AreaPlan, Choices
from embercube.maps.publish import FILES, publish
from embercube.maps.sample import take_sample
from embercube.maps.tiles import score_tiles
from embercube.maps.training import Training
from embercube.runs import archive
from embercube.runs.freshness import fingerprint
from embercube.runs.job import Job
from embercube.runs.output import Output
from embercube.runs.statements import perimeter_credits
from embercube.study.descriptors import main_descriptor


def require_same_area(job: Job, name: str, outline: BaseGeometry, plan: AreaPlan) -> None:
    """Refuse a default name that the map of another area has."""
    if (record := job.records.stored.get(f"areas/{name}")) is None:
        return
    if record.facts:
        is_same = record.facts["area"] == fingerprint(outline.wkb_hex)
    else:  # Output format 1 tells only a map's bounds.
        earlier, window = job.output / f"maps/{name}/map.json", plan.area.window
        bounds = (
            job.output.read_json(f"maps/{name}/map.json")["bounds"] if earlier.exists() else window.bounds
        )
        is_same = np.allclose(bounds, window.bounds, rtol=0, atol=window.pixel)
    if not is_same:
        raise InputError(
            f"{job.output / f'maps/{name}'} holds the map of another area. Give this one a --name; to "
            f"replace that map, --name {name}."
        )


def map_with_training(
    name: str, outline: BaseGeometry, plan: AreaPlan, choices: Choices, tested: bool
) -> dict[str, Any]:
    """Train and, if it is to be `tested`, backtest a model, draw its map, and return the map's record."""
    sample, advice = cache(partial(take_sample, plan)), _expected_auc(plan, choices)

    def train() -> Model:
        region = name.removesuffix(f"-{plan.year}")
        tables = backtest.tables_of(backtest.tested_years(plan, choices, region, sample)) if tested else None
        with single_threaded():
            training = Training(sample(), plan.year, choices.learner, list(plan.descriptors.yearly))
            if choices.descriptor:
                for own, reason in training.left_out.items():
                    raise InputError(f"descriptors.{own}: {reason} Name other fires or descriptors.")
            return training.model(model_facts(training, choices, tables) | {"expected_auc": advice})

    said = (
        [(fire.name, fire.when) for fire in plan.fires],
        choices.descriptor,
        plan.descriptors.left_out,
        advice,
    )
    return _map(name, outline, plan, train, [plan.model_key(plan.year, choices), tested, said], is_own=True)


def map_with_model(name: str, outline: BaseGeometry, plan: AreaPlan, model: Model) -> dict[str, Any]:
    """Draw the map of a saved model, and return its record."""

    def ready() -> Model:
        inputs.store(plan.runner, plan.static_inputs, [])
        return model

    return _map(name, outline, plan, ready, xxhash.xxh3_128_hexdigest(model_bytes(model)), is_own=False)


def _expected_auc(plan: AreaPlan, choices: Choices) -> list[dict[str, Any]]:
    """For a region with no training fire nearby, sum up the `adaptation` experiment, if the output has it."""
    job = plan.job
    if any(fire.is_near for fire in plan.fires) or "results/adaptation" not in job.records.current():
        return []
    adaptation = job.output.read_results(["adaptation"])["adaptation"]
    return as_rows(expected_auc(adaptation, main_descriptor(job.study, choices.descriptor)))


def _map(
    name: str,
    outline: BaseGeometry,
    plan: AreaPlan,
    get_model: Callable[[], Model],
    made_by: Any,
    is_own: bool,
) -> dict[str, Any]:
    job, area, found, folder = plan.job, plan.area, plan.descriptors, f"maps/{name}"
    records, settings = job.records, job.study.map
    records.inputs |= plan.local_files
    burns = burns_in(job, area.window, plan.year - settings.recent_years, plan.year - 1)
    values = plan.input_keys, [own.key(job.study, area.tiles) for own in found.yearly.values()]
    credits = [own.found.credit for own in (found.stored | found.yearly).values()], perimeter_credits(job)
    shown = settings.breaks, settings.recent_years, job.study.simulated, job.study.labels.block_m, credits
    shapes = sorted(fingerprint(shape.wkb_hex) for shape in burns)
    key = fingerprint(made_by, plan.area_key, plan.year, values, found.masks, shown, shapes)
    if is_own:
        archive.expect(records, job.burns, upstream := archive.names(records, plan.local_files, plan.year))
        target = records.target("area map", f"areas/{name}", upstream, plan=key)
    else:
        target = records.target("area map of a saved model", f"areas/{name}", plan=key)

    if not records.reuse(target):
        records.require_free(target.name, [f"{folder}/{file}" for file in (*FILES, "model.zip")])
        draft, model = records.draft(target), get_model()
        parts = Parts(draft / "parts")
        score_tiles(plan, model, parts, burns)
        with single_threaded():
            files = publish(name, plan, model, is_own, parts, Output(draft / folder))
        facts = {"area": fingerprint(outline.wkb_hex), "area_inputs": plan.input_keys}
        records.commit(target, [f"{folder}/{file}" for file in files], facts)
        if f"zones/{name}" in records.stored:
            records.move_aside(f"zones/{name}")
    return job.output.read_json(f"{folder}/map.json")
