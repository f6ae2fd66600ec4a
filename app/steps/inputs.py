"""Find each fire's inputs from metadata alone, and with them the recipe of its cube."""

import datetime
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from embercube.analysis.stats.seasons import SEASON_DAYS
from embercube.cluster.runner import InlineRunner, Runner, ThreadRunner
from embercube.cube.cube_grid import cube_for
from embercube.cube.errors import InputError
from embercube.cube.grid import reproject
from embercube.cube.sampling import labels
from embercube.cube.sampling.labelling import Labelling
from embercube.cube.sampling.sample import feature_columns, too_small
from embercube.cube.sources.base import Found, Input, NotPublished, Request, Source
from embercube.runs.freshness import key_of
from embercube.runs.job import Job
from embercube.runs.output import Output
from embercube.runs.recipe import (
    FOUND_FIELDS,
    WATER,
    Fire,
    Recipe,
    from_recorded,
    layer_key,
    layer_record,
    request_key,
    table_of,
)
from embercube.study.file import Study
from embercube.version import VERSION
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import Layer
from embercube.zarr_store.lifecycle import finished
from embercube.zarr_store.metadata import array_name

SEARCHES_AT_ONCE = 8

Finder = Callable[[str, Source, Request, str], tuple[Found, str]]
"""Takes a layer's name and source, the request and its key. Returns the answer and the layer's key."""


def find_recipes(job: Job, *, search: bool = True) -> None:
    """Give each fire its recipe, or fail it.

    Without `search`, a finished cube keeps the remote inputs that it was built from, so that the later
    steps need no network. Local inputs are always looked at again.
    """
    job.has_searched, study, fires = True, job.study, job.fires
    sources = [*study.descriptors.values(), *filter(None, [study.water])]
    runner: Runner = ThreadRunner(SEARCHES_AT_ONCE, progress=job.runner.progress)
    if all(source.own_files and _is_local(source) for source in sources):
        runner = job.runner.for_quick_items(len(fires))
    attempt = partial(_search, study, job.output, study.water, search)
    found: dict[str, Recipe | BaseException] = {}
    shared: dict[tuple[str, str], Input] = {}
    items = [(fire, scar_of(job, fire)) for fire in fires]
    for outcome in runner.map(attempt, items, label="Finding inputs"):
        fire, scar = outcome.item
        if isinstance(outcome.error, InputError) and runner is job.runner:
            # A worker may not see the client's files, which the build then reports.
            [outcome] = InlineRunner().map(attempt, [outcome.item], label="")
        found[fire.slug] = outcome.error or _held_once(outcome.value, fire, scar, shared)
    for fire in fires:
        if isinstance(recipe := found[fire.slug], Recipe):
            job.recipes[fire.slug] = recipe
        else:
            job.fail(fire, "inputs", recipe)
    _require_one_feature_space(job)
    job.require_fires()
    require_distinct_names(job.layers)


def _is_local(source: Source) -> bool:
    settings = source.model_dump(mode="json")
    return any(isinstance(value, str) and Path(value).is_absolute() for value in settings.values())


def _search(
    study: Study, output: Output, water: Source | None, search: bool, item: tuple[Fire, labels.Scar]
) -> Recipe:
    fire, scar = item
    stored = None if search else finished(output.cube(fire.slug))
    return _recipe(study, output, fire, scar, water, partial(_find, study, stored))


def _held_once(recipe: Recipe, fire: Fire, scar: labels.Scar, shared: dict[tuple[str, str], Input]) -> Recipe:
    """Drop the copies that a worker sent back, and those of the scenes that fires share."""
    answers = {}
    for name, found in recipe.found.items():
        inputs = [(shared.setdefault((name, item.id), item), item) for item in found.inputs]
        answers[name] = replace(
            found, inputs=tuple(first if first == item else item for first, item in inputs)
        )
    return replace(recipe, fire=fire, found=answers, labelling=replace(recipe.labelling, scar=scar))


def _find(
    study: Study, stored: Cube | None, name: str, source: Source, request: Request, asked: str
) -> tuple[Found, str]:
    record = stored.attrs["provenance"].get(name, {}) if stored else {}
    is_same = record.get("request") == asked and not _is_local(source)
    # Settings that hold a token differ from the recorded ones, whose inputs could not be read.
    if stored and is_same and record["settings"] == source.model_dump(mode="json"):
        found = _recorded_answer(record, from_recorded(stored.inputs(name)))
    else:
        found = source.find(request)
    key = layer_key(study, name, asked, source.method_version, found.identity, found.layer, found.inputs)
    return found, key


def _recorded_answer(record: Mapping[str, Any], inputs: Iterable[Input]) -> Found:
    return Found(
        Layer.from_json(record["layer"]), tuple(inputs), **{key: record[key] for key in FOUND_FIELDS}
    )


@dataclass(frozen=True)
class _EarlierAnswers:
    """A `Finder` that asks no source. Raises `LookupError` if the earlier run asked something else."""

    provenance: Mapping[str, Any]
    cube: Cube | None

    def __call__(self, name: str, source: Source, request: Request, asked: str) -> tuple[Found, str]:
        record = self.provenance[name]
        if "absent" in record:
            raise NotPublished(record["absent"])
        if record["request"] != asked:
            raise LookupError(name)
        inputs = from_recorded(self.cube.inputs(name)) if self.cube else map(Input, record.get("inputs", ()))
        return _recorded_answer(record, inputs), record["key"]


def earlier_recipe(job: Job, fire: Fire) -> Recipe | None:
    """Return the recipe of a failed fire's stored cube or sample, if today's study asks for the same."""
    with suppress(LookupError, OSError, InputError):
        if job.study.table_only:
            answers = _EarlierAnswers(job.records.stored[f"samples/{fire.slug}"].facts["provenance"], None)
        else:
            cube = Cube.open(job.output.cube(fire.slug))
            answers = _EarlierAnswers(cube.attrs["provenance"], cube)
        recipe = _recipe(job.study, job.output, fire, scar_of(job, fire), job.study.water, answers)
        spaces = {name: (job.identities[name], layer.bands) for name, layer in job.layers.items()}
        if all(spaces.get(name, _space(found)) == _space(found) for name, found in recipe.found.items()):
            return replace(recipe, checked=False)
    return None


def _recipe(
    study: Study, output: Output, fire: Fire, scar: labels.Scar, water: Source | None, find: Finder
) -> Recipe:
    settings, area = study.labels, fire.area
    if labels.too_thin(area.perimeter, settings.interior_m):
        raise too_small(settings)
    request = Request(area.tiles, fire.descriptor_year, fire.name)
    keys, found = {}, {}
    provenance: dict[str, dict[str, Any]] = {}
    for name, source in (({WATER: water} if water else {}) | study.descriptors).items():
        asked = request_key(study, name, source, request.tiles, request.year)
        try:
            found[name], keys[name] = find(name, source, request, asked)
        except NotPublished as reason:
            provenance[name] = {"absent": str(reason)}
            continue
        except InputError as error:
            raise InputError(f"{'labels.water' if name == WATER else table_of(name)}: {error}") from None
        provenance[name] = layer_record(source, asked, keys[name], found[name])
    labelling = Labelling(scar, settings, (water, found.pop(WATER)) if water else None)
    if not found:
        raise InputError(f"no descriptor has data from before {fire.date.year}. Add one that has.")

    burns, mask = burn_digests(scar), keys.pop(WATER, None)
    keys |= dict.fromkeys(labels.LAYERS, key_of("labels", study, tiles=area.tiles, burns=burns, water=mask))
    provenance[WATER] = provenance.get(WATER, {}) | settings.model_dump(
        exclude={"burned", "controls", "water"}
    )
    attrs: dict[str, Any] = {
        "fire": fire.name,
        "date": fire.when,
        "year": fire.descriptor_year,
        "data": "simulated" if study.simulated else "as given",
        "provenance": {name: entry | {"embercube": VERSION} for name, entry in provenance.items()},
    }
    layers = {name: answer.layer for name, answer in found.items()} | labels.LAYERS
    cube = cube_for(output.cube(fire.slug), area.window, layers, keys, attrs)
    return Recipe(fire, cube, found, labelling)


def scar_of(job: Job, fire: Fire, season_days: int = SEASON_DAYS) -> labels.Scar:
    """Gather the other fires that burned nearby, from the descriptor year to the end of this one's season.

    One counts as earlier if it may have begun first, as far as years without dates leave that open.
    """
    window = fire.area.window
    near = np.sort(job.burns.sindex.query(window.footprint(), predicate="intersects"))
    first = datetime.date(fire.descriptor_year, 1, 1)
    last = max(datetime.date(fire.date.year, 12, 31), fire.last_day + datetime.timedelta(season_days))
    earlier: list[Any] = []
    later: list[Any] = []
    for other in map(job.burn_rows.__getitem__, near):
        day = other.date.date()
        if other.slug != fire.slug and first <= day <= last:
            is_earlier = day < fire.last_day or (other.year_only and day.year == fire.date.year)
            (earlier if is_earlier else later).append(reproject(other.geometry, 4326, window.epsg))
    return labels.Scar(fire.area.perimeter, tuple(earlier), tuple(later))


def burn_digests(scar: labels.Scar) -> list[list[str]]:
    burns = (scar.perimeter,), scar.earlier, scar.later
    return [sorted(xxhash.xxh3_64_hexdigest(shape.wkb) for shape in kind) for kind in burns]


def _space(found: Found) -> tuple[str, tuple[str, ...]]:
    return found.identity, found.layer.bands


def _require_one_feature_space(job: Job) -> None:
    """Fail the fires whose bands or edition differ from those of most fires."""
    for name in job.study.descriptors:
        having = [(fire, found) for fire in job.fires if (found := job.recipes[fire.slug].found.get(name))]
        spaces = Counter(_space(found) for _, found in having)
        for fire, found in having:
            if _space(found) != (usual := spaces.most_common(1)[0][0]):
                message = f"descriptors.{name} is {found.identity!r} here but {usual[0]!r} for other fires. "
                job.fail(fire, "inputs", InputError(message + "Give every fire the same bands and edition."))
    job.gather_layers()


def require_distinct_names(layers: dict[str, Layer]) -> None:
    for names in (
        [
            array
            for n, layer in layers.items()
            for array in (f"{n}_band", *map(partial(array_name, n), layer.dtypes))
        ],
        [column for name, layer in layers.items() for column in feature_columns(name, layer)],
    ):
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"Two descriptors would both be stored as {twice[0]!r}. Rename one of them.")
