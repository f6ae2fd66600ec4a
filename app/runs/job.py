"""One run of a study: its fires, its output, its cluster, and what has gone wrong so far."""

import logging
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from embercube.cluster.runner import Runner
from embercube.cube.errors import InputError, TooSmall
from embercube.cube.fires.copies import Copies
from embercube.cube.grid import study_area
from embercube.cube.names import slug
from embercube.cube.reasons import by_reason
from embercube.cube.sources.versions import begin_run
from embercube.runs import archive, manifest
from embercube.runs.admission import admit
from embercube.runs.output import FORMAT, MANIFEST, Out, Output
from embercube.runs.recipe import Fire, Recipe, inputs_of
from embercube.runs.records import Records
from embercube.study.file import Study, load_study, public
from embercube.version import VERSION
from embercube.zarr_store.layer import Layer
from embercube.zarr_store.location import redact

if TYPE_CHECKING:
    import geopandas as gpd

log = logging.getLogger("embercube")


@dataclass(frozen=True)
class Problem:
    """Work that failed. The run goes on without it and exits non-zero."""

    fire: str
    step: str
    cause: str
    bad_input: bool = False

    @classmethod
    def of(cls, what: str, step: str, error: BaseException) -> "Problem":
        expected = isinstance(error, InputError | OSError | MemoryError)
        cause = redact(str(error) if expected else f"{type(error).__name__}: {error}")
        log.debug("%s failed for %s", step, what, exc_info=error)
        return cls(what, step, cause, isinstance(error, InputError))

    def __str__(self) -> str:
        return f"{self.fire} ({self.step}): {self.cause}"


@dataclass(frozen=True)
class SampleFiles:
    """A fire's rows in the pixel table."""

    key: str
    """Changes whenever the rows may."""
    path: str
    nodata_path: str
    facts: dict[str, Any]
    """`burned`, `controls`, `blocks`, `burned_blocks`, pixel `counts` by label and loss, `provenance`."""


@dataclass
class Job:
    """What the steps share. Each step fills in its part and drops the fires that it could not finish."""

    study: Study
    output: Output
    runner: Runner
    burns: "gpd.GeoDataFrame"
    """Every fire in the study's files, studied or not."""
    fires: list[Fire] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    recipes: dict[str, Recipe] = field(default_factory=dict)
    """By slug: how the cube is made."""
    layers: dict[str, Layer] = field(default_factory=dict)
    """By descriptor, for those that some fire has."""
    identities: dict[str, str] = field(default_factory=dict)
    samples: dict[str, SampleFiles] = field(default_factory=dict)
    """By slug."""
    built: set[str] = field(default_factory=set)
    """The slugs of the fires whose stored cubes are those of their recipes."""
    failed_fires: list[Fire] = field(default_factory=list)
    too_small: dict[str, str] = field(default_factory=dict)
    """Why, by name, for the fires that hold no pixel to sample. They are no failures."""
    has_searched: bool = False
    """Whether the run is about the fires' own cubes and samples, and so speaks for them in the manifest."""

    @cached_property
    def records(self) -> Records:
        return Records(self.output, self.study)

    @cached_property
    def burn_rows(self) -> list[Any]:
        """The rows of `burns` as named tuples, which are far quicker to pick."""
        return list(self.burns.itertuples())

    def gather_layers(self) -> None:
        """Note the layer and identity of each descriptor that some fire has, in the study's order."""
        answers = {
            name: found for fire in self.fires for name, found in self.recipes[fire.slug].found.items()
        }
        self.layers = {name: answers[name].layer for name in self.study.descriptors if name in answers}
        self.identities = {name: answers[name].identity for name in self.layers}

    def report_problem(self, what: str, step: str, error: BaseException) -> None:
        """Record a failure that leaves the fires in the run."""
        self.problems.append(Problem.of(what, step, error))

    def fail(self, fire: Fire, step: str, error: BaseException) -> None:
        """Record a fire's first failure, and leave it out of the later steps."""
        if any(other is fire for other in self.fires):
            self.fires = [other for other in self.fires if other is not fire]
            if isinstance(error, TooSmall):
                self.too_small[fire.name] = str(error)
            else:
                self.report_problem(fire.name, step, error)
                self.failed_fires.append(fire)

    def take_back(self, recipes: Sequence[Recipe], note: str) -> None:
        """Return failed fires to the run with these recipes, and add a note to their problems."""
        if not recipes:
            return
        names = {recipe.fire.name for recipe in recipes}
        self.recipes |= {recipe.fire.slug: recipe for recipe in recipes}
        place = {slug: number for number, slug in enumerate(self.burns["slug"])}
        self.fires = sorted([*self.fires, *(recipe.fire for recipe in recipes)], key=lambda f: place[f.slug])
        self.failed_fires = [fire for fire in self.failed_fires if fire.name not in names]
        self.built |= set() if self.study.table_only else {recipe.fire.slug for recipe in recipes}
        self.problems = [
            replace(problem, cause=f"{problem.cause.rstrip('.')}. {note}")
            if problem.fire in names
            else problem
            for problem in self.problems
        ]
        self.gather_layers()

    def failed_slugs(self) -> set[str]:
        """Return the slugs of the fires that had a problem in this run, unreadable rows included."""
        names = {problem.fire for problem in self.problems}
        if not names:
            return set()
        known = [(fire.name, fire.slug) for fire in (*self.fires, *self.failed_fires)]
        known += [(entry["name"], entry["slug"]) for entry in manifest.entries(self.output.manifest())]
        return {slug for name, slug in known if name in names}

    def require_fires(self) -> None:
        """Stop the run if no fire is left."""
        if self.fires:
            return
        messages = [(problem.fire, str(problem)) for problem in self.problems]
        lines = by_reason(messages + [(name, f"{name}: {why}") for name, why in self.too_small.items()])
        lines[20:] = [f"... and {len(lines) - 20:,} more causes."] * (len(lines) > 20)
        if not lines:
            lines = ["The filters under [[fires]] leave no fire to study. See `embercube fires FILE`."]
        raise (InputError if all(problem.bad_input for problem in self.problems) else OSError)(
            "\n".join(lines)
        )

    def save_manifest(self, **more: Any) -> None:
        """Describe the run so far, for the commands that read the output without the study file."""
        earlier = self.output.manifest()
        ready = self.built | self.samples.keys()
        finished = [
            manifest.entry_of(fire, fire.slug in self.built, self.recipes[fire.slug].checked)
            for fire in self.fires
            if fire.slug in ready
        ]
        waiting = {fire.name for fire in self.fires} | {problem.fire for problem in self.problems}
        entries = {
            "fires": manifest.with_unchecked(finished, manifest.entries(earlier), waiting),
            "unfinished": sorted({f.slug for f in self.fires} - ready | {f.slug for f in self.failed_fires}),
            "problems": [asdict(problem) for problem in self.problems],
        }
        if finished or not entries["fires"]:
            descriptors = {
                name: layer.to_json()
                | {"identity": self.identities[name], "embedding": self.study.descriptors[name].embedding}
                for name, layer in self.layers.items()
            }
            more |= {"embercube": VERSION, "root": str(self.output.root), "study": public(self.study)}
            more |= {"descriptors": descriptors}
        self.output.write_manifest(**more, **entries)

    def note_inputs(self) -> None:
        """Keep this run, and later queries, from writing over the files that the recipes read."""
        self.records.inputs |= {path for item in inputs_of(self.recipes.values()) for path in item.paths}
        self.output.note_inputs(self.records.inputs)


def new_job(
    study: Study, output: Output, runner: Runner, copies: Copies | None = None, per_fire: bool = True
) -> Job:
    """Read the study's fires and, if the work is `per_fire`, place each on the grid. Writes nothing."""
    from embercube.cube.fires.load import load_fires

    if not study.fires:
        raise InputError(
            f"The study {study.name} has no fires. Add a [[fires]] table, or make a cube without fires "
            "with `embercube build --area`."
        )
    begin_run()
    unusable: list[Any] = []
    former = manifest.former_names(output.manifest()) if (output / MANIFEST).exists() else []
    burns = load_fires(study.fires, unusable, copies or Copies(output / "state"), former)
    job = Job(study, output, runner, burns)
    for problem in unusable:
        if problem.wanted:
            job.report_problem(problem.name or f"row {problem.row}", "fires", InputError(str(problem)))
    if ignored := sum(not problem.wanted for problem in unusable):
        log.warning(
            "%d unusable row(s) outside the filters count as burned land only if they have a year.", ignored
        )
    if not per_fire:
        return job
    for row in (row for row in job.burn_rows if row.studied):
        try:
            area = study_area(row.name, row.geometry, study.labels.margin_m)
        except InputError as error:
            job.report_problem(row.name, "fires", error)
            continue
        region, role = (value if isinstance(value, str) else None for value in (row.region, row.role))
        facts = (row.name, row.slug, row.date.date(), row.area_ha, row.geometry, area, region, role)
        job.fires.append(Fire(*facts, year_only=row.year_only))
    job.require_fires()
    return job


def output_of(study: Study, out: Out) -> Output:
    """Return the output that the user names, by default the study's name in the current folder."""
    return Output.of(Path.cwd() / slug(study.name) if out is None else out)


@contextmanager
def claim(records: Records, study: Study) -> Iterator[None]:
    """Hold an output for one run, and bring it to today's format."""
    with records.output.claim():
        if records.output.manifest()["format"] < FORMAT:
            from embercube.runs.upgrade import upgrade

            upgrade(records, study)
        yield


def new_runner(output: Output | None = None, *, runner: Runner | None = None, **options: Any) -> Runner:
    """Return a runner whose workers must have this release and reach the output."""
    if runner is not None:
        return runner
    try:
        return Runner(**options, check=partial(admit, VERSION, output, uuid.uuid4().hex))
    except ValueError as error:
        raise InputError(str(error)) from None


@contextmanager
def open_job(
    study: str | Path | Mapping[str, Any] | Study,
    out: str | Path | None = None,
    *,
    table_only: bool = False,
    per_fire: bool = True,
    **cluster: Any,
) -> Iterator[Job]:
    """Validate a study, read its fires and hold its output. `cluster` holds the options of `Runner`."""
    study = load_study(study)
    if table_only:
        study = study.model_copy(update={"table_only": True})
    output = output_of(study, out)
    runner = new_runner(output, **cluster)
    job = new_job(study, output, runner, copies := Copies(output / "state"), per_fire)
    with claim(job.records, study), runner:
        copies.save()
        upstream = (name for record in job.records.stored.values() for name in record.upstream)
        archive.expect(job.records, job.burns, upstream)
        try:
            yield job
        finally:
            with suppress(OSError):
                outdated = job.records.outdated()
                job.records.note_area_maps(outdated)
                save = job.save_manifest if job.has_searched else output.write_manifest
                save(outdated=outdated)
