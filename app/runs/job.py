"""One run of a study: its fires, its output, its cluster, and what has gone wrong so far."""

import datetime
import logging
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from embercube.cluster.runner import Runner
from embercube.cube.errors import InputError
from embercube.cube.fires.cems_copies import Copies
from embercube.cube.grid import StudyArea, study_area
from embercube.runs.admission import admit
from embercube.runs.output import Output
from embercube.study.file import Study, load_study, public
from embercube.version import VERSION
from embercube.zarr_store.layer import Layer
from embercube.zarr_store.location import redact

if TYPE_CHECKING:
    import geopandas as gpd
    from shapely.geometry.base import BaseGeometry

    from embercube.runs.recipe import Recipe

log = logging.getLogger("embercube")
ACTIVATIONS = "state/cems"


@dataclass(frozen=True)
class Fire:
    """A fire under study. `geometry` is in longitude and latitude; `area` is on its zone's grid."""

    name: str
    slug: str
    date: datetime.date
    area_ha: float
    geometry: "BaseGeometry"
    area: StudyArea
    region: str | None = None
    role: str | None = None

    @property
    def descriptor_year(self) -> int:
        return self.date.year - 1


@dataclass(frozen=True)
class Problem:
    """Work that failed. The run goes on without it and exits non-zero."""

    fire: str
    step: str
    cause: str
    bad_input: bool = False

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
    recipes: dict[str, "Recipe"] = field(default_factory=dict)
    """By slug: how the cube is made."""
    layers: dict[str, Layer] = field(default_factory=dict)
    """By descriptor, for those that some fire has."""
    identities: dict[str, str] = field(default_factory=dict)
    samples: dict[str, SampleFiles] = field(default_factory=dict)
    """By slug."""

    def report_problem(self, what: str, step: str, error: BaseException) -> None:
        """Record a failure that leaves the fires in the run."""
        expected = isinstance(error, InputError | OSError | MemoryError)
        cause = redact(str(error) if expected else f"{type(error).__name__}: {error}")
        log.debug("%s failed for %s", step, what, exc_info=error)
        self.problems.append(Problem(what, step, cause, isinstance(error, InputError)))

    def fail(self, fire: Fire, step: str, error: BaseException) -> None:
        """Record a fire's first failure, and leave it out of the later steps."""
        if any(other is fire for other in self.fires):
            self.report_problem(fire.name, step, error)
            self.fires = [other for other in self.fires if other is not fire]

    def require_fires(self) -> None:
        """Stop the run if no fire is left."""
        if self.fires:
            return
        lines = [str(problem) for problem in self.problems[:20]]
        lines += [f"... and {len(self.problems) - 20:,} more."] * (len(self.problems) > 20)
        if not lines:
            lines = ["The filters under [[fires]] leave no fire to study. See `embercube fires FILE`."]
        raise (InputError if all(problem.bad_input for problem in self.problems) else OSError)(
            "\n".join(lines)
        )

    def save_manifest(self) -> None:
        """Describe the run in the output, for the commands that read it without the study file."""
        descriptors = {
            name: layer.to_json()
            | {"identity": self.identities[name], "embedding": self.study.descriptors[name].embedding}
            for name, layer in self.layers.items()
        }
        fires = [
            {"name": fire.name, "slug": fire.slug, "date": fire.date, "area_ha": round(fire.area_ha, 2)}
            | {"epsg": fire.area.window.epsg, "bounds": fire.area.window.bounds}
            for fire in self.fires
        ]
        problems = [asdict(problem) for problem in self.problems]
        entries = {
            "study": public(self.study),
            "descriptors": descriptors,
            "fires": fires,
            "problems": problems,
        }
        self.output.write_manifest(embercube=VERSION, **entries)


def new_job(study: Study, output: Output, runner: Runner, copies: Copies | None = None) -> Job:
    """Read the study's fires and place each on the grid. Writes nothing."""
    from embercube.cube.fires.load import load_fires

    if not study.fires:
        raise InputError(
            f"The study {study.name} has no fires. Add a [[fires]] table, or make a cube without fires "
            "with `embercube build --area`."
        )
    unusable: list[Any] = []
    burns = load_fires(study.fires, unusable, copies or Copies(output / ACTIVATIONS))
    job = Job(study, output, runner, burns)
    for problem in unusable:
        if problem.wanted:
            job.report_problem(problem.name or f"row {problem.row}", "fires", InputError(str(problem)))
    if ignored := sum(not problem.wanted for problem in unusable):
        log.warning("%d unusable row(s) outside the filters do not count as burned land.", ignored)
    for row in burns[burns["studied"]].itertuples():
        try:
            area = study_area(row.name, row.geometry, study.labels.margin_m)
        except InputError as error:
            job.report_problem(row.name, "fires", error)
            continue
        region, role = (value if isinstance(value, str) else None for value in (row.region, row.role))
        date = datetime.date(row.date.year, row.date.month, row.date.day)
        job.fires.append(Fire(row.name, row.slug, date, row.area_ha, row.geometry, area, region, role))
    job.require_fires()
    return job


def default_output(study: Study) -> Output:
    from embercube.cube.names import slug

    return Output.of(Path.cwd() / slug(study.name))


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
    **cluster: Any,
) -> Iterator[Job]:
    """Validate a study, read its fires and hold its output. `cluster` holds the options of `Runner`."""
    study = load_study(study)
    if table_only:
        study = study.model_copy(update={"table_only": True})
    output = default_output(study) if out is None else Output.of(out)
    runner = new_runner(output, **cluster)
    job = new_job(study, output, runner, copies := Copies(output / ACTIVATIONS))
    with output.claim(), runner:
        copies.save()
        try:
            yield job
        finally:
            if job.recipes:
                with suppress(OSError):
                    job.save_manifest()
