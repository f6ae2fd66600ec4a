"""Write a commented study file for a user's perimeters or activation codes."""

import datetime as dt
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from embercube.cube.crs import BOX
from embercube.cube.errors import InputError
from embercube.cube.fires.entry import FireEntry
from embercube.cube.fires.read import make_entry, read_entry, summary
from embercube.cube.fires.rows import BadRow
from embercube.cube.sampling.settings import LabelSettings
from embercube.zarr_store.location import redact

FIRST_FIRE_YEAR = 2018
"""The embeddings start in 2017, and descriptors come from the year before a fire."""
OPENING = """\
# An embercube study. Paths are relative to this file.
#   embercube plan FILE    what it will download and store
#   embercube run FILE     cubes, scores, maps and a report
seed = 0
"""
FILTERS = {
    "since": f"{FIRST_FIRE_YEAR}-01-01",
    "min_ha": "500",
    "area": "[23.0, 37.5, 24.5, 38.5]  # west, south, east, north; or a file of polygons",
    "names": '["first", "second"]',
    "where": '{ STATE = "CA" }',
    "prescribed": "true  # study prescribed burns too",
}
LABELS = {
    "interior_m": "burned pixels lie this far inside the perimeter",
    "exclusion_m": "controls lie this far outside it",
    "margin_m": "and no farther than this",
    "block_m": "folds are made of whole blocks; a within-fire score needs five burned ones",
    "burned": "pixels sampled per fire",
    "controls": "likewise",
}
DESCRIPTORS = """\
# Each descriptor comes from the calendar year before the fire. None needs an account.
[descriptors.s2]
source = "sentinel2"

[descriptors.tessera]
source = "tessera"

[descriptors.alphaearth]
source = "alphaearth"

[descriptors.worldcover]
source = "worldcover"

# [descriptors.terrain]
# source = "terrain"

# [descriptors.fuel]
# source = "raster"
# path = "fuel/{fire}.tif"  # {fire} and {year} are filled in; a glob is a mosaic
"""


def _toml(values: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield each key's assignment. Inner tables take dotted keys, so that keys can be added below."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _toml(value, f"{key}.")
        else:
            yield prefix + tomli_w.dumps({key: value}).rstrip("\n")


def _comment(text: str) -> str:
    return "# " + "".join(character if character.isprintable() else " " for character in text)


def _relative(address: str, folder: Path) -> str:
    """Return a path relative to the study if the two are near each other, so that they can move together."""
    if "://" in address or BOX.fullmatch(address):
        return address
    path = Path(address)
    return Path(os.path.relpath(path, folder)).as_posix() if path.is_relative_to(folder.parent) else address


def _entry_table(entry: FireEntry, folder: Path, problems: list[BadRow]) -> str:
    notes = []
    if path := entry.path:  # An activation is looked up when the study runs.
        fires, found = read_entry(entry)
        recent = fires["date"][fires["studied"]].dt.year >= FIRST_FIRE_YEAR
        if not recent.all():
            notes.append(
                f"The embeddings do not reach the year before a fire of {FIRST_FIRE_YEAR - 1} or earlier."
            )
            if recent.any() and not (entry.since or entry.names):
                entry = entry.model_copy(update={"since": dt.date(FIRST_FIRE_YEAR, 1, 1)})
                fires, found = read_entry(entry)
        studied = fires[fires["studied"]]
        if studied.empty:
            raise InputError(f"{redact(path)}: {summary(fires)} Loosen the filters.")
        largest = studied.nlargest(5, "area_ha").itertuples()
        notes[:0] = [
            summary(fires),
            *(f"  {x.name}, {x.date:%Y-%m-%d}, {x.area_ha:,.0f} ha" for x in largest),
        ]
        problems += found
    values = entry.model_dump(exclude_defaults=True)
    for key in ("path", "area", "root"):
        if isinstance(values.get(key), str):
            values[key] = _relative(values[key], folder)
    lines = [*map(_comment, notes), "[[fires]]", *_toml(values)]
    if entry.path:
        lines += ["# A fire that a filter leaves out still counts as burned land."]
        lines += [f"# {key} = {example}" for key, example in FILTERS.items() if key not in values]
    return "\n".join(lines) + "\n"


def _labels_table() -> str:
    defaults = LabelSettings.model_validate({})
    lines = [f"# {key} = {getattr(defaults, key):g}".ljust(22) + f"# {text}" for key, text in LABELS.items()]
    return "\n".join(["[labels]  # defaults shown", *lines]) + "\n"


def write_study(sources: Sequence[str | Path], out: str | Path, **options: Any) -> list[BadRow]:
    """Write a study of perimeter files or activation codes, and return the files' unusable rows.

    `options` are keys of each `[[fires]]` table. An existing file is never replaced.
    """
    out, problems = Path(out).expanduser(), list[BadRow]()
    exists = InputError(f"{out} already exists. Choose another file with --out, or remove it.")
    if out.exists():
        raise exists
    folder = out.resolve().parent
    entries = [_entry_table(make_entry(source, **options), folder, problems) for source in sources]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with out.open("x", encoding="utf-8") as file:
            file.write("\n".join([OPENING, *entries, _labels_table(), DESCRIPTORS]))
    except FileExistsError:
        raise exists from None
    return problems
