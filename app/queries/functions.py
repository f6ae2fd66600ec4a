"""Questions to finished cubes. None starts a cluster."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
import pandas as pd

from embercube.cube.errors import InputError, nearest
from embercube.cube.polygons import Polygons
from embercube.cube.query.cubes import Cubes, slug_of
from embercube.cube.query.filters import listed, parse_filters
from embercube.cube.query.points import point_rows
from embercube.cube.query.regions import SIDE, region_rows
from embercube.cube.query.rows import Selection, free_name
from embercube.cube.query.similarity import Reference, choose_space, top_rows
from embercube.cube.years import parse_years
from embercube.queries.arrays import write_netcdf, write_zarr
from embercube.queries.files import RASTERS, STDOUT, TABLES, RowStream, destination, suffix
from embercube.queries.inputs import Places, open_cubes, read_places

log = logging.getLogger("embercube")
MAX_K = 10_000_000
To = str | Path | None


class Options(TypedDict, total=False):
    """What every query takes; see `query`."""

    fires: str | Iterable[str] | None
    years: Any
    descriptors: str | Iterable[str] | None
    label: Any
    block: Any
    land_cover: Any
    where: str | Iterable[str] | None
    crs: Any
    layer: str | None
    encoding: str | None


class _Question:
    """The cubes, filters and destination of one query, all checked before any pixel is read."""

    def __init__(self, out: Any, options: Options, to: To, inputs: list[Any], raster: bool = False) -> None:
        for unknown in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unknown option {unknown!r}. {nearest(unknown, Options.__annotations__)}")
        self.options, self.to, self.all_cubes = options, to, open_cubes(out)
        is_file = to is not None and (raster or to != STDOUT)
        self.target = destination(str(to), RASTERS if raster else TABLES, inputs, out) if is_file else None
        cubes = self.all_cubes.only(listed(options.get("fires")), parse_years(options.get("years")))
        filters = (options.get(name) for name in ("label", "block", "land_cover", "where"))
        descriptors = cubes.descriptors(listed(options.get("descriptors")))
        self.selection = Selection(cubes, descriptors, parse_filters(cubes.layers | cubes.codes, *filters))

    def places(self, given: Any, kind: str) -> Places:
        options = self.options
        return read_places(given, kind, options.get("crs"), options.get("layer"), options.get("encoding"))

    def polygons(self, given: Any) -> Polygons | None:
        return None if given is None else self.places(given, "polygons").polygons()

    def reference(self, like: Any, space: str | None, fire: str | None, year: int | None) -> Reference:
        # The years that narrow the search of an area also say which year the reference is of.
        usual = self.options.get("years") if self.all_cubes.kind == "area" else None
        cubes: Cubes = self.all_cubes.only(listed(fire), parse_years(usual if year is None else year))
        name, places = (
            choose_space(cubes, space, listed(self.options.get("descriptors"))),
            self.places(like, "either"),
        )
        if places.are_points:
            return Reference.at_points(cubes, name, *places.points())
        return Reference.in_polygon(cubes, name, places.polygons().union())

    def table(self, batches: Iterable[pd.DataFrame], **geometry: Any) -> Any:
        rows = RowStream(batches, self.all_cubes.simulated, **geometry)
        if self.to is None:
            return rows.frame()
        if self.all_cubes.simulated:
            log.warning("These cubes hold simulated data.")
        return rows.write(self.target)

    def raster(self, polygons: Any, crs: Any, reference: Reference | None = None) -> Any:
        from embercube.cube.query.rasters import SIMILARITY, rasters

        cubes, found = (
            self.selection.cubes,
            list(rasters(self.selection, self.polygons(polygons), reference, crs)),
        )
        if not found:
            raise InputError(
                f"No cube of {cubes.label} reaches the area. `embercube info` shows their bounds."
            )
        entries, mark = [cubes.entries[raster.pieces[0].number] for raster in found], f"{{{cubes.kind}}}"
        if found[1:] and mark not in str(self.to):
            names = ", ".join(entry.name for entry in entries[:10]) + ", ..." * (len(found) > 10)
            choice = "Name one with `fires` (--fire)" if cubes.kind == "fire" else "Give the path of one"
            raise InputError(
                f"A raster comes from one cube, and {len(found):,} match: {names}. {choice}, or put {mark} "
                "in the file's name to write one each."
            )
        if self.target is None:
            return found[0].dataset()[SIMILARITY] if reference else found[0].dataset()
        written = []
        for raster, entry in zip(found, entries, strict=True):
            target = replace(self.target, address=self.target.address.replace(mark, slug_of(entry)))
            if writer := {".nc": write_netcdf, ".zarr": write_zarr}.get(suffix(target.address)):
                writer(raster.dataset(SIDE), target)
            else:
                raster.write_geotiff(target)
            written.append(str(target))
        return written


def _identified(own: pd.DataFrame, geometry: str | None) -> pd.DataFrame:
    """Keep rows apart where their index and geometry are dropped: by a named index, or else by number."""
    if named := [name for name in own.index.names if name is not None and name not in own.columns]:
        own = own.reset_index(named)
    if len(own) > 1 and own.columns.difference(listed(geometry), sort=False).empty:
        own = own.assign(place=np.arange(len(own)) + 1)
    return own


def _with_geometry(places: Places, to: To) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the caller's columns with the shapes among them, and how `RowStream` finds those."""
    name = places.geometry_name or free_name("geometry", places.own.columns)
    own = places.own if places.geometry_name else places.own.assign(**{name: places.shapes})
    return own if to is None else _identified(own, name), {"crs": places.crs, "geometry": name}


def _renumbered(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    start = 0
    for batch in batches:
        yield batch.set_axis(pd.RangeIndex(start, start := start + len(batch)))


def query(
    out: Any,
    points: Any = None,
    *,
    box: Any = None,
    polygons: Any = None,
    to: To = None,
    **options: Unpack[Options],
) -> Any:
    """Read the pixels under points, in a box, in polygons, or (with none of these) in the whole cubes.

    Parameters
    ----------
    out
        A run's output or one cube, on disk or in an object store.
    points
        A GeoDataFrame, a CSV or vector file, a table with `lon` and `lat`, geometries, or (x, y) pairs.
    box
        West, south, east and north.
    polygons
        A GeoDataFrame, a vector file or geometries. A pixel is in a polygon if its centre is.
    to
        A `.parquet` or `.csv` file to stream the rows to.
    fires, descriptors, years
        Read only these. Years are those of the data, which for a fire is the year before it.
    label, block, land_cover
        Keep the pixels that have this value, or one of these values.
    where
        Comparisons that must all hold, such as `"s2_ndvi_p50 > 0.3 and terrain_slope <= 20"`.
    crs, layer
        The CRS of coordinates that state none (default: longitude, latitude), and a file's layer or sheet.
    encoding
        Of a file's text. By default what a shapefile states, or else UTF-8.

    Returns
    -------
    geopandas.GeoDataFrame or int
        A row per point (or polygon and pixel) and covering cube: the caller's own columns, then those of
        `pixels.parquet`, `year` and `label`. Where a name is taken, ours gets the prefix `cube_`. An area's
        cube gives a row for each year, with `area` and `inside` in place of the fire's columns. A point
        outside every cube keeps its row, with `covered` false. With `to`, the number of rows written.
    """
    if sum(given is not None for given in (points, box, polygons)) > 1:
        raise InputError("Give points, a box or polygons, not several of them.")
    question = _Question(out, options, to, [points, polygons])
    if points is not None:
        places = question.places(points, "points")
        own, geometry = _with_geometry(places, to)
        return question.table(point_rows(question.selection, own, *places.points()), **geometry)
    own, shapes = pd.DataFrame(index=[0]), None
    if (area := polygons if box is None else box) is not None:
        places = question.places(area, "polygons")
        own, shapes = (
            _identified(places.own.drop(columns=listed(places.geometry_name)), None),
            places.polygons(),
        )
    lon, lat = (free_name(name, own.columns) for name in ("lon", "lat"))
    return question.table(_renumbered(region_rows(question.selection, own, shapes)), xy=(lon, lat))


def polygon_stats(
    out: Any, polygons: Any, *, pooled: bool = False, to: To = None, **options: Unpack[Options]
) -> Any:
    """Summarise the pixels in each polygon, or in a box. Takes the options of `query`.

    Returns
    -------
    geopandas.GeoDataFrame or int
        A row per polygon and cube: pixel counts by label and class, and each band's count, mean, standard
        deviation, least and greatest value. `shared_pixels` counts those that another cube holds too. With
        `pooled`, a row per polygon, in which such a pixel counts once, from the first of its cubes.
    """
    from embercube.cube.query.statistics import polygon_rows

    question = _Question(out, options, to, [polygons])
    places = question.places(polygons, "polygons")
    own, geometry = _with_geometry(places, to)
    return question.table(polygon_rows(question.selection, own, places.polygons(), pooled), **geometry)


def similar(
    out: Any,
    like: Any,
    *,
    k: int = 100,
    space: str | None = None,
    like_fire: str | None = None,
    like_year: int | None = None,
    within: Any = None,
    to: To = None,
    **options: Unpack[Options],
) -> Any:
    """Find the k pixels, across cubes, with the highest cosine to a reference. Takes the options of `query`.

    Parameters
    ----------
    like
        Points, polygons or a box. The reference is the mean vector of their pixels, whatever the filters.
    space
        The descriptor to compare in. Default: the only embedding.
    like_fire, like_year
        The cube or the year to take the reference from, where cubes of several years hold it.
    within
        Polygons or a box to search in.

    Returns
    -------
    geopandas.GeoDataFrame or int
        `rank`, `similarity` and the pixel's columns. A pixel that several cubes hold appears once.
    """
    if not (isinstance(k, int | np.integer) and 1 <= k <= MAX_K):
        raise InputError(
            f"k must be a whole number from 1 to {MAX_K:,}, not {k!r}. For all pixels, make a map."
        )
    question = _Question(out, options, to, [like, within])
    reference = question.reference(like, space, like_fire, like_year)
    return question.table(_renumbered(top_rows(question.selection, reference, question.polygons(within), k)))


def similarity_map(
    out: Any,
    like: Any,
    *,
    space: str | None = None,
    like_fire: str | None = None,
    like_year: int | None = None,
    within: Any = None,
    to: To = None,
    out_crs: Any = None,
    **options: Unpack[Options],
) -> Any:
    """Map each pixel's cosine to a reference. Takes the options of `similar` and `clip`.

    Returns
    -------
    xarray.DataArray or list of str
        Lazy, for one cube. With `to`, the files written.
    """
    question = _Question(out, options, to, [like, within], raster=True)
    return question.raster(within, out_crs, question.reference(like, space, like_fire, like_year))


def clip(
    out: Any, area: Any = None, *, to: To = None, out_crs: Any = None, **options: Unpack[Options]
) -> Any:
    """Cut polygons or a box out of a cube, missing wherever a pixel is outside them or filtered out.

    Takes the options of `query`. `to` ends in `.tif`, `.nc` or `.zarr`; `{fire}` or `{area}` in it writes one
    per cube. With `out_crs`, any projected CRS, each pixel there takes the cube's nearest.

    Returns
    -------
    xarray.Dataset or list of str
        Lazy, for one cube, laid out as `open_cube` does. With `to`, the files written.
    """
    return _Question(out, options, to, [area], raster=True).raster(area, out_crs)
