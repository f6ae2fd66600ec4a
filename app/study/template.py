"""Write a commented study file for a user's perimeters, activation codes or area."""

import os
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from embercube.cube.crs import BOX
from embercube.cube.errors import InputError
from embercube.cube.fires.entry import FireEntry
from embercube.cube.fires.feeds import feed_for
from embercube.cube.fires.read import make_entry, read_entry, summary
from embercube.cube.fires.rows import BadRow
from embercube.cube.io.vectors import read_outline
from embercube.cube.names import day_texts
from embercube.cube.sampling.settings import LabelSettings
from embercube.zarr_store.location import redact

FIRST_FIRE_YEAR = 2018
"""The embeddings start in 2017, and descriptors come from the year before a fire."""
OPENING = """\
# An embercube study. Paths are relative to this file.
#   embercube plan FILE    what it will download and store
#   embercube run FILE     cubes, scores, maps and a report
#   embercube map FILE --area AREA --year YEAR    a map of a whole area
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
SOURCES = {
    "s2": "sentinel2",
    "tessera": "tessera",
    "alphaearth": "alphaearth",
    "worldcover": "worldcover",
    "terrain": "terrain",
}
FOR_FIRES, FOR_REGION = ("s2", "tessera", "alphaearth", "worldcover"), ("worldcover", "terrain")
"""The descriptors that start switched on. An archive's early fires have only those for a region."""
REGIONAL_MAP = """\
[map]
resolution_m = 100  # of an area's map; without it, the 10 m of WorldCover
"""
OWN_RASTER = """\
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


def _contents(entry: FireEntry, problems: list[BadRow]) -> tuple[list[str], bool]:
    """Return notes on a file's fires, and whether some predate the embeddings."""
    fires, found = read_entry(entry)
    studied = fires[fires["studied"]]
    if studied.empty:
        raise InputError(f"{redact(entry.origin)}: {summary(fires)} Loosen the filters.")
    problems += found
    largest = studied.nlargest(5, "area_ha")
    notes = [summary(fires)]
    for name, day, area in zip(largest["name"], day_texts(largest), largest["area_ha"], strict=True):
        notes.append(f"  {name}, {day}, {area:,.0f} ha")
    if old := int((studied["date"].dt.year < FIRST_FIRE_YEAR).sum()):
        notes += [
            f"Fires from before {FIRST_FIRE_YEAR}: {old:,}. A regional map learns from every year.",
            "The embeddings and Sentinel-2 do not reach back so far. To compare them fire by fire, set since",
            "and switch them on below.",
        ]
    return notes, bool(old)


def _entry_table(entry: FireEntry, folder: Path, notes: list[str]) -> str:
    values = entry.model_dump(exclude_defaults=True)
    for key in ("path", "area", "root"):
        if isinstance(values.get(key), str):
            values[key] = _relative(values[key], folder)
    lines = [*map(_comment, notes), "[[fires]]", *_toml(values)]
    if not entry.cems:
        lines += ["# A fire that a filter leaves out still counts as burned land."]
        lines += [f"# {key} = {example}" for key, example in FILTERS.items() if key not in values]
    return "\n".join(lines) + "\n"


def _labels_table() -> str:
    defaults = LabelSettings.model_validate({})
    lines = [f"# {key} = {getattr(defaults, key):g}".ljust(22) + f"# {text}" for key, text in LABELS.items()]
    return "\n".join(["[labels]  # defaults shown", *lines]) + "\n"


def _descriptor_tables(chosen: Container[str]) -> str:
    tables = ["# Each yearly descriptor comes from the calendar year before the fire. None needs an account."]
    for name, source in SOURCES.items():
        mark = "" if name in chosen else "# "
        tables.append(f'{mark}[descriptors.{name}]\n{mark}source = "{source}"\n')
    return "\n".join([*tables, OWN_RASTER])


def _feed_of(area: Any) -> str:
    if area is None:
        raise InputError("Give perimeter files, Copernicus EMS codes, or --area for the fires of a feed.")
    if feed := feed_for(read_outline(area)):
        return feed
    raise InputError(
        f"No feed covers {redact(str(area))}: effis has Europe and the Mediterranean, and nifc and calfire "
        "the United States. Give the agency's perimeter file, or the URL of its ArcGIS layer."
    )


def write_study(sources: Sequence[str | Path], out: str | Path, **options: Any) -> list[BadRow]:
    """Write a study of perimeter files, feeds or activation codes, and return the files' unusable rows.

    `options` are keys of each `[[fires]]` table. Without sources, the feed that covers `area` is one. An
    existing file is never replaced.
    """
    out, problems = Path(out).expanduser(), list[BadRow]()
    exists = InputError(f"{out} already exists. Choose another file with --out, or remove it.")
    if out.exists():
        raise exists
    folder = out.resolve().parent
    entries = [make_entry(source, **options) for source in sources or [_feed_of(options.get("area"))]]
    tables, regional = [], False
    for entry in entries:
        # A feed or an activation is looked up when the study runs.
        notes, has_old = _contents(entry, problems) if entry.path else ([], False)
        regional |= has_old or entry.feed is not None
        tables.append(_entry_table(entry, folder, notes))
    tables += [REGIONAL_MAP] if regional else []
    tables += [_labels_table(), _descriptor_tables(FOR_REGION if regional else FOR_FIRES)]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with out.open("x", encoding="utf-8") as file:
            file.write("\n".join([OPENING, *tables]))
    except FileExistsError:
        raise exists from None
    return problems
