"""How each fire's cube is made: its inputs, found from metadata alone, and the fingerprints they give."""

import datetime
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from embercube.cluster.progress import progress_bar
from embercube.cube.cube_grid import store_grid
from embercube.cube.errors import InputError
from embercube.cube.grid import TILE, Window, reproject
from embercube.cube.sampling import labels
from embercube.cube.sampling.labelling import Labelling
from embercube.cube.sampling.sample import feature_columns, too_thin_message
from embercube.cube.sources.base import Found, Input, NotPublished, Request, Source
from embercube.runs.admission import unreadable
from embercube.runs.job import Fire, Job
from embercube.runs.output import fingerprint
from embercube.study.file import public
from embercube.version import VERSION
from embercube.zarr_store.cube import Cell, Cube
from embercube.zarr_store.layer import Layer
from embercube.zarr_store.lifecycle import finished
from embercube.zarr_store.metadata import array_name

SEARCHES_AT_ONCE = 8


@dataclass(frozen=True)
class Recipe:
    """A fire's cube as it should be, whether or not it has been built."""

    fire: Fire
    cube: Cube
    found: dict[str, Found]
    """By descriptor. One with no edition for the fire's year is absent."""
    labelling: Labelling

    @property
    def tiles(self) -> dict[Cell, Window]:
        """The study area's tiles by their place in the cube."""
        grid = self.fire.area.grid
        return {((t.top - grid.top) // TILE, (t.left - grid.left) // TILE): t for t in self.fire.area.tiles}

    @property
    def inputs(self) -> dict[str, tuple[Input, ...]]:
        """By layer. Those of `label` are the water mask's."""
        water = {"label": self.labelling.water[1].inputs} if self.labelling.water else {}
        return {name: found.inputs for name, found in self.found.items()} | water


def find_recipes(job: Job, *, search: bool = True) -> None:
    """Give each fire its recipe, or fail it.

    Without `search`, a finished cube keeps the remote inputs that it was built from, so that the later
    steps need no network. Local inputs are always looked at again.
    """
    known: dict[tuple[str, str, str], Input] = {}
    water = job.study.water
    job.burns.sindex  # noqa: B018 (built once, before the threads)

    def attempt(fire: Fire) -> Recipe | Exception:
        try:
            return _recipe(job, fire, water, None if search else finished(job.output.cube(fire.slug)), known)
        except Exception as error:
            return error

    fires, pool = job.fires, ThreadPoolExecutor(SEARCHES_AT_ONCE)
    try:
        with progress_bar("Finding inputs", len(fires), job.runner.progress) as advance:
            for fire, recipe in zip(fires, pool.map(attempt, fires), strict=True):
                advance()
                if isinstance(recipe, Exception):
                    job.fail(fire, "inputs", recipe)
                else:
                    job.recipes[fire.slug] = recipe
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    _require_one_feature_space(job)
    job.require_fires()
    _require_distinct_names(job.layers)


def _recipe(
    job: Job, fire: Fire, water: Source | None, stored: Cube | None, known: dict[tuple[str, str, str], Input]
) -> Recipe:
    settings, area = job.study.labels, fire.area
    if labels.too_thin(area.perimeter, settings.interior_m):
        raise InputError(too_thin_message(settings))
    request = Request(area.tiles, fire.descriptor_year, fire.name)
    keys, found = {}, {}
    provenance: dict[str, dict[str, Any]] = {}
    for name, source in ({"label": water} | job.study.descriptors).items():
        if source is None:
            continue
        asked = fingerprint(public(source), request.tiles, request.year)
        try:
            answer = _pinned(stored, name, source, asked) or source.find(request)
        except NotPublished as reason:
            provenance[name] = {"absent": str(reason)}
            continue
        except InputError as error:
            place = "labels.water" if name == "label" else f"descriptors.{name}"
            raise InputError(f"{place}: {error}") from None
        # Fires share scenes, so each is held once.
        digests = [fingerprint(item.id, item.version, public(item.detail)) for item in answer.inputs]
        pairs = zip(answer.inputs, digests, strict=True)
        inputs = tuple(known.setdefault((name, item.id, digest), item) for item, digest in pairs)
        found[name] = replace(answer, inputs=inputs)
        keys[name] = fingerprint(asked, answer.identity, answer.layer.to_json(), sorted(digests))
        provenance[name] = {"settings": public(source), "request": asked, "layer": answer.layer.to_json()}
        provenance[name] |= {key: getattr(answer, key) for key in ("year", "identity", "credit", "facts")}

    labelling = Labelling(_scar(job, fire), settings, (water, found.pop("label")) if water else None)
    if not found:
        raise InputError(f"no descriptor has data from before {fire.date.year}. Add one that has.")
    burns = (area.perimeter,), labelling.scar.earlier, labelling.scar.later
    shapes = [sorted(xxhash.xxh3_64_hexdigest(shape.wkb) for shape in kind) for kind in burns]
    distances = settings.model_dump(exclude={"burned", "controls", "water"})
    keys["label"] = keys["block"] = fingerprint(area.tiles, shapes, distances, keys.get("label"))
    provenance["label"] = provenance.get("label", {}) | distances
    attrs: dict[str, Any] = {
        "fire": fire.name,
        "date": fire.date.isoformat(),
        "year": fire.descriptor_year,
        "data": "simulated" if job.study.simulated else "as given",
        "provenance": {name: entry | {"embercube": VERSION} for name, entry in provenance.items()},
    }
    layers = {name: answer.layer for name, answer in found.items()} | labels.LAYERS
    return Recipe(
        fire, Cube(job.output.cube(fire.slug), store_grid(area.grid), layers, keys, attrs), found, labelling
    )


def _pinned(stored: Cube | None, name: str, source: Source, asked: str) -> Found | None:
    """Return what a remote source answered to the same request when the stored cube was built."""
    record = stored.attrs["provenance"].get(name, {}) if stored else {}
    settings = source.model_dump(mode="json").values()
    is_plain = public(source) == source.model_dump(mode="json")
    is_local = any(isinstance(value, str) and Path(value).is_absolute() for value in settings)
    if stored is None or record.get("request") != asked or is_local or not is_plain:
        return None
    inputs = tuple(replace(Input(**item), paths=tuple(item["paths"])) for item in stored.inputs(name))
    facts = {key: record[key] for key in ("year", "identity", "credit", "facts")}
    return Found(Layer.from_json(record["layer"]), inputs, **facts)


def _scar(job: Job, fire: Fire) -> labels.Scar:
    """Gather the other fires that burned nearby from the descriptor year to the end of this fire's year."""
    window = fire.area.window
    near = job.burns.iloc[np.sort(job.burns.sindex.query(window.footprint(), predicate="intersects"))]
    earlier: list[Any] = []
    later: list[Any] = []
    for slug, when, geometry in zip(near["slug"], near["date"], near.geometry, strict=True):
        if slug != fire.slug and fire.descriptor_year <= when.year <= fire.date.year:
            before = datetime.date(when.year, when.month, when.day) < fire.date
            (earlier if before else later).append(reproject(geometry, 4326, window.epsg))
    return labels.Scar(fire.area.perimeter, tuple(earlier), tuple(later))


def _require_one_feature_space(job: Job) -> None:
    """Fail the fires whose bands or edition differ from those of most fires."""
    for name in job.study.descriptors:
        having = [(fire, found) for fire in job.fires if (found := job.recipes[fire.slug].found.get(name))]
        spaces = Counter((found.identity, found.layer.bands) for _, found in having)
        for fire, found in having:
            (identity, bands), _ = spaces.most_common(1)[0]
            if (found.identity, found.layer.bands) == (identity, bands):
                job.layers[name], job.identities[name] = found.layer, identity
                continue
            message = f"descriptors.{name} is {found.identity!r} here but {identity!r} for other fires. "
            job.fail(fire, "inputs", InputError(message + "Give every fire the same bands and edition."))


def _require_distinct_names(layers: dict[str, Layer]) -> None:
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


def recorded_inputs(recipe: Recipe) -> dict[str, list[dict[str, Any]]]:
    return {name: [public(asdict(item)) for item in inputs] for name, inputs in recipe.inputs.items()}


def inputs_of(recipes: Iterable[Recipe]) -> Iterator[Input]:
    return (item for recipe in recipes for inputs in recipe.inputs.values() for item in inputs)


def require_readable(job: Job, items: Iterable[Input]) -> None:
    """Refuse local inputs that the workers of another cluster cannot see."""
    paths = sorted({path for item in items for path in item.paths})
    if not paths:
        return
    for worker, missing in job.runner.on_each_worker(partial(unreadable, paths)).items():
        if missing:
            raise InputError(
                f"Worker {worker} cannot read {missing[0]}"
                + (f" and {len(missing) - 1:,} more inputs" if missing[1:] else "")
                + ". Put the inputs in a folder that all workers share, or behind a URL."
            )
