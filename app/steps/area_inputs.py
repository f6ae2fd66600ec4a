"""Find an area's inputs from metadata alone, and with them the recipe of its cube."""

import datetime
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shapely.geometry.base import BaseGeometry

from embercube.cube.area import MASK_LAYER, Area
from embercube.cube.crs import BOX, Crs
from embercube.cube.cube_grid import cube_for
from embercube.cube.errors import InputError
from embercube.cube.io.vectors import read_outline
from embercube.cube.names import slug
from embercube.cube.polygons import parse_boxes
from embercube.cube.sources import any_grid
from embercube.cube.sources.base import Found, NotPublished, Request, Source
from embercube.cube.sources.versions import begin_run
from embercube.cube.years import parse_years, years_text
from embercube.runs.freshness import fingerprint, key_of
from embercube.runs.output import Output
from embercube.runs.recipe import layer_key, layer_record, request_key
from embercube.steps.inputs import SEARCHES_AT_ONCE, require_distinct_names
from embercube.study.file import Study
from embercube.version import VERSION
from embercube.zarr_store import lifecycle
from embercube.zarr_store.cube import Cube, is_cube
from embercube.zarr_store.metadata import MASK, split_part, year_part


@dataclass(frozen=True)
class AreaRecipe:
    """An area's cube as it should be. `reads` holds the source and its answer for each part but the mask."""

    slug: str
    area: Area
    cube: Cube
    reads: dict[str, tuple[Source, Found]]

    @property
    def absent(self) -> dict[str, list[int]]:
        """By descriptor, the years that are older than its first edition."""
        years: dict[str, list[int]] = {}
        for part, record in self.cube.attrs["provenance"].items():
            if "absent" in record:
                years.setdefault(split_part(part)[0], []).append(record["year"])
        return years


def find_area_recipe(
    study: Study, output: Output, area: Any, years: Any, name: str | None, pixel_m: float | None, crs: Crs
) -> AreaRecipe:
    """Place an area and ask each source for each year. Writes nothing."""
    begin_run()
    years, outline = parse_years(years), _outline(area, crs)
    outline_key = fingerprint(outline.wkb_hex)
    is_file = isinstance(area, str | Path) and os.path.isfile(area)  # noqa: PTH113 (a long box is no error here)
    title = (name or "").removesuffix(".zarr") or (Path(area).stem if is_file else f"area-{outline_key[:6]}")
    _require_free(output, slug(title), None if name else outline_key)
    wanted = _parts(study, years)
    latest = years[-1] if years else datetime.date.today().year - 1
    placed = any_grid.area_for(study.descriptors.values(), outline, latest, pixel_m, crs)

    def find(part: str) -> Found | NotPublished:
        descriptor, year = split_part(part)[0], wanted[part]
        try:
            return any_grid.find(study.descriptors[descriptor], Request(placed.tiles, year or latest))
        except NotPublished as reason:
            return reason
        except InputError as error:
            raise InputError(f"descriptors.{descriptor}{f', for {year}' if year else ''}: {error}") from None

    with ThreadPoolExecutor(SEARCHES_AT_ONCE) as pool:
        answers = dict(zip(wanted, pool.map(find, wanted), strict=True))
    reads, keys = {}, {}
    provenance: dict[str, dict[str, Any]] = {}
    for part, found in answers.items():
        descriptor, year = split_part(part)[0], wanted[part]
        source, provenance[part] = study.descriptors[descriptor], {"year": year, "embercube": VERSION}
        if isinstance(found, NotPublished):
            provenance[part]["absent"] = str(found)
            continue
        asked = request_key(study, descriptor, source, placed.tiles, year)
        made_from = source.method_version, found.identity, found.layer, found.inputs
        reads[part], keys[part] = (source, found), layer_key(study, descriptor, asked, *made_from)
        provenance[part] = layer_record(source, asked, keys[part], found) | provenance[part]
    if not reads:
        raise InputError(f"No descriptor has data for {years_text(years)}. Choose later years.")
    _require_one_layer_each(reads)

    keys[MASK] = key_of("area mask", study, tiles=placed.tiles, outline=outline_key)
    layers = {part: found.layer for part, (_, found) in reads.items()} | {MASK: MASK_LAYER}
    attrs: dict[str, Any] = {"area": title, "outline": outline_key, "years": years}
    attrs |= {"data": "simulated" if study.simulated else "as given", "provenance": provenance}
    cube = cube_for(output.area(slug(title)), placed.window, layers, keys, attrs)
    require_distinct_names(cube.descriptors)
    return AreaRecipe(slug(title), placed, cube, reads)


def _outline(area: Any, crs: Crs) -> BaseGeometry:
    """Read an area in degrees. A box whose numbers cannot be degrees is in the grid's CRS."""
    is_box = isinstance(area, list | tuple) or (isinstance(area, str) and BOX.fullmatch(area))
    if (
        is_box
        and crs is not None
        and max(abs(edge) for box in parse_boxes(area) for edge in box.bounds) > 360
    ):
        return read_outline(area, crs=crs)
    return read_outline(area)


def _parts(study: Study, years: list[int]) -> dict[str, int | None]:
    """Return the year of each part of the cube; None for a static descriptor."""
    parts: dict[str, int | None] = {}
    for name, source in study.descriptors.items():
        if name.lower() in ("year", "area", MASK):
            raise InputError(f"descriptors.{name}: an area's cube uses this name. Rename the descriptor.")
        if not source.yearly:
            parts[name] = None
        elif not years:
            raise InputError(
                f"descriptors.{name} differs by year. Name the years, such as --years 2019-2024."
            )
        else:
            parts |= {year_part(name, position): year for position, year in enumerate(years)}
    return parts


def _require_free(output: Output, name: str, outline_key: str | None) -> None:
    """Refuse to replace other files and, given the key of an outline, the cube of another one."""
    location = output.area(name)
    if not is_cube(location) and location.files():
        raise InputError(f"{location} holds files that embercube did not write. Choose another --name.")
    stored = lifecycle.finished(location) if outline_key else None
    if stored and stored.attrs.get("outline") != outline_key:
        raise InputError(
            f"{location} holds the cube of another area. Give this one a --name; to replace that cube, "
            f"--name {name}."
        )


def _require_one_layer_each(reads: dict[str, tuple[Source, Found]]) -> None:
    """Refuse a descriptor whose years differ in bands, edition or storage."""
    firsts: dict[str, Found] = {}
    for part, (_, found) in reads.items():
        name = split_part(part)[0]
        first = firsts.setdefault(name, found)
        if _form(found) != _form(first):
            raise InputError(
                f"descriptors.{name} is {first.identity!r} in {first.year} but {found.identity!r} in "
                f"{found.year}, or is stored otherwise. Give every year the same bands and edition."
            )


def _form(found: Found) -> tuple[Any, ...]:
    return found.identity, found.layer.bands, found.layer.encoding, found.layer.nodata, found.layer.dtypes
