"""The fires that a map learns from, and whether they are enough for the area to be the background."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import shapely
import xxhash
from shapely.geometry.base import BaseGeometry

from embercube.analysis.stats.seasons import SEASON_DAYS
from embercube.cube.area import Area
from embercube.cube.errors import InputError, nearest
from embercube.cube.grid import Window, reproject, utm_epsg
from embercube.runs.job import Job

LEAST_FIRES, LEAST_YEARS = 20, 3
NO_TRANSFER = (
    "A model of distant fires does not transfer well: it learns what set their scars apart from their own "
    "surroundings, and elsewhere it can do little better than chance."
)


@dataclass(frozen=True, eq=False)
class PastFire:
    """A fire on the area's grid or, if it is far away, on that of its own UTM zone.

    Attributes
    ----------
    when
        Its date as text, or its year if no more is known.
    first_map
        The first year whose map it may train.
    geometry, shape, inside
        Its outline in degrees, the same in `epsg`, and the part of that which is in the area, if any.
    digest
        Stands for its date and outline, so that its name shapes no value.
    """

    name: str
    date: datetime.date
    when: str
    area_ha: float
    first_map: int
    geometry: BaseGeometry
    epsg: int | str
    shape: BaseGeometry
    inside: BaseGeometry | None
    is_near: bool
    digest: str


def first_map_year(date: datetime.date) -> int:
    """A fire of the last 60 days of a year belongs to the next one's season, and does not train its map.

    One that is known only by its year is dated 1 January, and so trains the next year's.
    """
    return (date + datetime.timedelta(SEASON_DAYS)).year + 1


def background_of(fires: Sequence[PastFire], year: int, setting: str | None) -> str:
    """Return `area` or `surroundings`: what the burned pixels of a year's map are compared with."""
    years = [fire.date.year for fire in fires if fire.inside is not None and fire.first_map <= year]
    is_enough = len(years) >= LEAST_FIRES and len(set(years)) >= LEAST_YEARS
    return setting or ("area" if is_enough else "surroundings")


def projected_near(job: Job, area: Area, shapes: np.ndarray) -> np.ndarray:
    """Move longitude, latitude shapes to the area's CRS; None for those beyond `evaluate.region_km` of it."""
    reach, window = job.study.evaluate.region_km * 1000, area.window
    around = Window.around(window.epsg, window.bounds, min(reach, 1e6) + 1000).footprint().envelope
    moved, close = np.full(len(shapes), None, object), shapely.intersects(around, shapes)
    moved[close] = reproject(shapes[close], 4326, window.epsg)
    shapely.prepare(area.outline)
    moved[~shapely.dwithin(area.outline, moved, reach)] = None
    return moved


def past_fires(job: Job, area: Area, year: int, named: Sequence[str] = ()) -> list[PastFire]:
    """Return by date the `named` fires (`all` is each before `year`), or else the earlier ones nearby."""
    studied = job.burns[job.burns["studied"]]
    is_earlier = (studied["date"].dt.year < year).to_numpy()
    by_name, takes_all = _named(studied, named)
    moved = projected_near(job, area, studied.geometry.to_numpy())
    is_near = ~shapely.is_missing(moved)
    wanted = by_name | (is_earlier & (takes_all if named else is_near))
    fires = []
    for number, row in zip(np.flatnonzero(wanted), studied[wanted].itertuples(), strict=True):
        date, shape, epsg = row.date.date(), moved[number], area.window.epsg
        first_map = min(first_map_year(date), year) if by_name[number] else first_map_year(date)
        inside = None if shape is None else _part_inside(shape, area.outline)
        if shape is None:
            epsg = utm_epsg(*row.geometry.representative_point().coords[0])
            shape = reproject(row.geometry, 4326, epsg)
        when = str(date.year if row.year_only else date)
        digest = xxhash.xxh3_64_hexdigest(str(date).encode() + row.geometry.wkb)
        placed = row.geometry, epsg, shape, inside, bool(is_near[number])
        fires.append(PastFire(row.name, date, when, row.area_ha, first_map, *placed, digest))
    return sorted(fires, key=lambda fire: (fire.date, fire.digest))


def _part_inside(shape: BaseGeometry, outline: BaseGeometry) -> BaseGeometry | None:
    if outline.contains(shape):
        return shape
    if not outline.intersects(shape):
        return None
    part = polygons_of(shapely.make_valid(shape).intersection(shapely.make_valid(outline)))
    return None if part.is_empty else part


def polygons_of(shape: BaseGeometry) -> BaseGeometry:
    """Drop the points and lines that cutting a shape can leave."""
    parts = shapely.get_parts(shapely.get_parts(shape))
    return shapely.MultiPolygon(list(parts[shapely.area(parts) > 0]))


def _named(studied: gpd.GeoDataFrame, named: Sequence[str]) -> tuple[np.ndarray, bool]:
    """Return which fires are named, and whether `all` is among the names."""
    known = {key.lower(): n for n, keys in enumerate(studied[["slug", "name"]].to_numpy()) for key in keys}
    chosen, takes_all = np.zeros(len(studied), bool), False
    for text in named:
        for name in map(str.strip, [text] if text.strip().lower() in known else text.split(",")):
            if name.lower() in known:
                chosen[known[name.lower()]] = True
            elif name.lower() == "all":
                takes_all = True
            else:
                raise InputError(
                    f"train: the study has no usable fire {name!r}. {nearest(name, studied['name'])}"
                )
    return chosen, takes_all


def require_training(job: Job, area: Area, year: int, fires: Sequence[PastFire], is_named: bool) -> None:
    """Refuse a map that no fire can train."""
    training = [fire for fire in fires if fire.first_map <= year]
    if job.study.map.background == "area" and training and all(fire.inside is None for fire in training):
        raise InputError(
            f'map.background is "area", but no training fire burned in the area before {year}. Remove the '
            "setting, to train on the fires' surroundings."
        )
    if training:
        return
    before = f"before {year} (and not in the last {SEASON_DAYS} days of {year - 1})"
    if is_named:
        raise InputError(f"train: no fire of the study burned {before}. Name the fires, or map a later year.")
    studied = job.burns[job.burns["studied"]]
    close = studied[~shapely.is_missing(projected_near(job, area, studied.geometry.to_numpy()))]
    later = (
        f" The earliest nearby is from {close['date'].min().year}: map a later year." if len(close) else ""
    )
    raise InputError(
        f"No fire of the study burned within {job.study.evaluate.region_km:g} km of the area {before}."
        f"{later} {NO_TRANSFER} Add the region's past fires to the study or, to map it all the same, name "
        f"the training fires with --train NAME (repeat it) or --train all. The study has: "
        + ", ".join(studied["name"][:10])
        + (", ..." if len(studied) > 10 else ".")
    )


def burns_in(job: Job, window: Window, first: int, last: int) -> list[BaseGeometry]:
    """Return the outlines of all fires, studied or not, that burned in or near a window in some years."""
    burns = job.burns.iloc[np.sort(job.burns.sindex.query(window.footprint().buffer(0.01).envelope))]
    burns = burns[burns["date"].dt.year.between(first, last)]
    return list(reproject(burns.geometry.to_numpy(), 4326, window.epsg))
