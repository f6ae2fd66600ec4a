"""Keep a page or map that no longer matches the study from passing for a current one.

Each step brings only the earlier ones up to date, so `build`, `sample` or `evaluate` can leave these behind.
"""

from contextlib import suppress
from typing import Any

from embercube.runs.job import Job
from embercube.runs.output import Output, fingerprint
from embercube.runs.statements import perimeter_credits
from embercube.study.descriptors import parts_of
from embercube.study.file import public
from embercube.version import VERSION

FOLDER = "state/outdated"
"""Holds the files under their old paths."""
NOTE = "OUTDATED.txt"
NOTE_TEXT = (
    "The study's fires, settings or data have changed since this map was made. It is kept as it was.\n"
    "To bring it up to date, repeat the `embercube map --area` command that made it.\n"
)


def _fire_keys(job: Job) -> dict[str, str]:
    """Fingerprint each fire's cube as it should be, so that the answer is known before any work."""
    return {
        slug: fingerprint(own.fire.name, own.fire.date, own.fire.region, own.fire.role, own.cube.keys)
        for slug, own in job.recipes.items()
    }


def map_origins(job: Job) -> dict[str, dict[str, str]]:
    """Return by slug what each map depends on: its `own` fire and, if their models score it, `others`."""
    study, fires = job.study, _fire_keys(job)
    others = fingerprint(fires, job.output.stamped("results/transfer"))
    settings = fingerprint(
        VERSION,
        study.model_dump(include={"seed", "simulated", "table_only"}),
        public(study.labels),
        study.evaluate.model_dump(exclude={"only", "lightgbm"}),
        list(parts_of(study).items()),
        study.map.descriptor,
        perimeter_credits(job),
    )
    return {slug: {"own": fingerprint(settings, key), "others": others} for slug, key in fires.items()}


def report_origin(job: Job) -> str:
    """Return the fingerprint of what the page depends on."""
    results = {name: job.output.stamped(name) for name in job.output.stamps("results")}
    return fingerprint(VERSION, public(job.study), _fire_keys(job), results)


def area_origin(job: Job) -> str:
    """Return the fingerprint of what an area map that trains its own model takes from the study."""
    study = job.study
    training = study.evaluate.model_dump(include={"c", "folds", "max_pooled_rows", "region_km", "gap_m"})
    settings = study.seed, public(study.labels), public(study.map), study.combinations, training
    return fingerprint(VERSION, settings, _fire_keys(job))


def note_areas(job: Job) -> None:
    """Mark the area maps of an earlier state of the study. They stay, since no other step remakes them."""
    output = job.output
    names = output.stamps("areas")
    origin = area_origin(job) if names else None
    for name in names:
        folder = output / f"maps/{name.removeprefix('areas/')}"
        if (output.stamped(name) or {}).get("facts") in (None, origin):
            (folder / NOTE).delete()
        elif (folder / "map.json").exists() and not (folder / NOTE).exists():
            (folder / NOTE).write(NOTE_TEXT.encode())


def _set_aside(output: Output, name: str, stamp: dict[str, Any]) -> None:
    for path in stamp["files"]:
        with suppress(FileNotFoundError):
            (output / path).move(output / f"{FOLDER}/{path}")
    output.clear(name)


def check(job: Job) -> bool:
    """Set aside the page and the fires' maps that no longer hold. Return whether any map was."""
    output, moved = job.output, False
    names = output.stamps("maps")
    origins = map_origins(job) if names else {}
    for name in names:
        stamp, now = output.stamped(name), origins.get(name.removeprefix("maps/"), {})
        if stamp and not (stamp["facts"] and stamp["facts"].items() <= now.items()):
            _set_aside(output, name, stamp)
            moved = True
    if moved:
        output.clear("results/maps")
    check_report(job)
    note_areas(job)
    return moved


def check_report(job: Job) -> None:
    """Set aside the page and its figures if they were made from other cubes, settings or results."""
    stamp = job.output.stamped("report")
    if stamp and stamp["facts"] != report_origin(job):
        discard_report(job.output)
        _set_aside(job.output, "report", stamp)


def waiting(output: Output) -> list[str]:
    """Say what is set aside: `report`, `maps`, both or neither."""
    found = {path.partition("/")[0] for path in (output / FOLDER).files()}
    return [name for name, path in (("report", "report.html"), ("maps", "maps")) if path in found]


def discard_report(output: Output) -> None:
    """Remove the page and figures that were set aside."""
    (output / f"{FOLDER}/report.html").delete()
    (output / f"{FOLDER}/figures").delete_folder()


def discard_maps(output: Output) -> None:
    """Remove the maps that were set aside."""
    (output / f"{FOLDER}/maps").delete_folder()
