"""Find what describes a piece of land in a year, and the fires that may train for it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from shapely.geometry.base import BaseGeometry

from embercube.cube.errors import InputError, nearest
from embercube.cube.grid import Window
from embercube.cube.maps.land import Land, project
from embercube.cube.maps.stream import MASK, Feed
from embercube.cube.sources.base import NotPublished, Request
from embercube.cube.sources.worldcover import WATER_CODES
from embercube.runs.admission import require_readable
from embercube.runs.freshness import fingerprint
from embercube.runs.job import Job
from embercube.runs.recipe import Fire
from embercube.study.file import public
from embercube.zarr_store.layer import Layer

NO_TRANSFER = (
    "A model of distant fires does not transfer well: it learns what set their scars apart from their own "
    "surroundings, and elsewhere it can do little better than chance."
)


@dataclass(frozen=True)
class Inputs:
    """A feed of tiles, its fingerprint, and a sentence on what counts as non-burnable."""

    feed: Feed
    key: str
    mask: str

    @property
    def descriptors(self) -> tuple[dict[str, Layer], dict[str, str]]:
        """The layers and the identities."""
        found = {name: found for name, (_, found) in self.feed.sources.items()}
        return {name: f.layer for name, f in found.items()}, {name: f.identity for name, f in found.items()}

    def require_readable(self, job: Job) -> None:
        require_readable(
            job.runner, (item for _, found in self.feed.sources.values() for item in found.inputs)
        )

    def check(self, skipped: Iterable[Mapping[str, Mapping[str, str]]]) -> None:
        """Let each source refuse a map that lost too many of its inputs, given each tile's losses."""
        tiles = list(skipped)
        for name, (source, found) in self.feed.sources.items():
            source.check(found, {key: why for tile in tiles for key, why in tile.get(name, {}).items()})


def find_inputs(job: Job, land: Land, year: int, names: Sequence[str], fire: str | None = None) -> Inputs:
    """Search, by metadata alone, for some descriptors of the year before `year`, and for the mask."""
    study, request = job.study, Request(land.tiles, year - 1, fire)
    wanted = {name: study.descriptors[name] for name in names}
    if (water := study.water) is not None:
        wanted[MASK] = water
    sources: dict[str, Any] = {}
    for name, source in wanted.items():
        try:
            sources[name] = source, source.find(request)
        except (InputError, NotPublished) as error:
            place = "labels.water" if name == MASK else f"descriptors.{name}"
            raise InputError(f"{place}, for a map of {year}: {error}") from None
    codes: tuple[int, ...] | None = None
    if water is None:
        mask = 'none is known; set labels.water = "worldcover" to mask it'
    elif water.source != "worldcover":
        mask = "the non-zero pixels of labels.water"
    else:
        edition = sources[MASK][1].facts["edition"]
        # A later edition may show the map's own fires as bare ground.
        codes = WATER_CODES if edition >= year else (0, *study.map.non_burnable)
        mask = f"the open sea and WorldCover {edition} classes {', '.join(map(str, codes[1:])) or '(none)'}"
    used = {
        name: [
            public(source),
            found.identity,
            sorted(fingerprint(i.id, i.version, public(i.detail)) for i in found.inputs),
        ]
        for name, (source, found) in sources.items()
    }
    return Inputs(
        Feed(land, sources, codes), fingerprint(used, codes, year, land.window, land.outline.wkb_hex), mask
    )


def are_near(job: Job, land: Land, shapes: Sequence[BaseGeometry]) -> list[bool]:
    """Tell which longitude, latitude shapes lie within `evaluate.region_km` of some land."""
    reach, epsg = job.study.evaluate.region_km * 1000, land.window.epsg
    around = Window.around(epsg, land.window.bounds, min(reach, 1e6) + 1000).footprint().envelope
    return [
        around.intersects(shape) and land.outline.dwithin(project(shape, epsg), reach) for shape in shapes
    ]


def nearby(job: Job, land: Land) -> list[Fire]:
    return list(compress(job.fires, are_near(job, land, [fire.geometry for fire in job.fires])))


def training_fires(job: Job, land: Land, year: int, named: Sequence[str] | None) -> list[Fire]:
    """Return the fires named, where `all` is every fire before `year`; or else the earlier ones nearby."""
    earlier = [fire for fire in job.fires if fire.date.year < year]
    if not named:
        close = nearby(job, land)
        if fires := [fire for fire in close if fire.date.year < year]:
            return fires
        later = (
            f" The earliest nearby is from {min(f.date.year for f in close)}: map a later year."
            if close
            else ""
        )
        names = ", ".join(fire.name for fire in (earlier or job.fires)[:10])
        raise InputError(
            f"No fire of the study burned within {job.study.evaluate.region_km:g} km of the area before "
            f"{year}.{later} {NO_TRANSFER} Add the region's past fires to the study or, to map it all the "
            f"same, name the training fires with --train NAME (repeat it) or --train all. "
            f"The study has: {names}" + (", ..." if len(earlier or job.fires) > 10 else ".")
        )
    known = {key.lower(): fire for fire in job.fires for key in (fire.slug, fire.name)}
    chosen: dict[str, Fire] = {}
    for text in named:
        for name in map(str.strip, [text] if text.strip().lower() in known else text.split(",")):
            if name.lower() not in {*known, "all"}:
                advice = nearest(name, [fire.name for fire in job.fires])
                raise InputError(f"train: the study has no usable fire {name!r}. {advice}")
            chosen |= {
                fire.slug: fire for fire in ([known[name.lower()]] if name.lower() in known else earlier)
            }
    if not chosen:
        raise InputError(
            f"train: no fire of the study burned before {year}. Name the fires, or map a later year."
        )
    return list(chosen.values())


def having(job: Job, fires: Iterable[Fire], names: Sequence[str]) -> list[Fire]:
    """Keep the fires whose samples have all of some descriptors."""
    return [f for f in fires if f.slug in job.samples and job.recipes[f.slug].found.keys() >= set(names)]


def recent_burns(job: Job, land: Land, year: int) -> list[BaseGeometry]:
    """Return the outlines of all fires, studied or not, that burned some of the land in the years before."""
    burns = job.burns.iloc[np.sort(job.burns.sindex.query(land.window.footprint().buffer(0.01).envelope))]
    recent = burns[burns["date"].dt.year.between(year - job.study.map.recent_years, year - 1)]
    return [project(shape, land.window.epsg) for shape in recent.geometry]
