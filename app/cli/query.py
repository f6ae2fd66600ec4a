"""`query`."""

import sys
from typing import Annotated, Any

from typer import Argument, Option

from embercube.cube.errors import InputError

Cubes = Annotated[
    str, Argument(help="A run's output or one cube: a folder or URL.", show_default=False, metavar="OUT")
]


def _option(flag: str, metavar: str, text: str) -> Any:
    return Option(flag, metavar=metavar, help=text, show_default=False)


def query(
    out: Cubes,
    point: Annotated[list[str] | None, _option("--point", "LON,LAT", "A point. May be repeated.")] = None,
    points: Annotated[
        str | None, _option("--points", "FILE", "A CSV or workbook with coordinates, or a vector file.")
    ] = None,
    box: Annotated[str | None, _option("--box", "W,S,E,N", "The pixels in a box.")] = None,
    polygons: Annotated[str | None, _option("--polygons", "FILE", "The pixels in polygons.")] = None,
    stats: Annotated[bool, Option("--stats", help="Statistics for each polygon and cube.")] = False,
    pooled: Annotated[
        bool, Option("--pooled", help="Statistics for each polygon, counting shared pixels once.")
    ] = False,
    like: Annotated[
        str | None,
        _option("--like", "PLACE", "Find pixels like a point, a box, or a file's points or polygons."),
    ] = None,
    top: Annotated[
        int | None, Option("--top", "-k", metavar="K", help="How many to find. Default: 100.")
    ] = None,
    space: Annotated[
        str | None, _option("--space", "NAME", "The descriptor to compare in. Default: the only embedding.")
    ] = None,
    like_fire: Annotated[
        str | None, _option("--like-fire", "NAME", "Take the reference from this cube.")
    ] = None,
    like_year: Annotated[
        int | None, _option("--like-year", "YEAR", "Take the reference from this year.")
    ] = None,
    years: Annotated[
        list[str] | None,
        Option("--year", "--years", metavar="YEARS", help="Only data of these years.", show_default=False),
    ] = None,
    fire: Annotated[list[str] | None, _option("--fire", "NAME", "Only this fire. May be repeated.")] = None,
    descriptor: Annotated[
        list[str] | None, _option("--descriptor", "NAME", "Only this descriptor. May be repeated.")
    ] = None,
    label: Annotated[list[str] | None, _option("--label", "LABELS", "Such as burned,control.")] = None,
    block: Annotated[list[str] | None, _option("--block", "NUMBERS", "Such as 4,5.")] = None,
    land_cover: Annotated[
        list[str] | None, _option("--land-cover", "CLASSES", "Such as 10,shrubland.")
    ] = None,
    where: Annotated[list[str] | None, _option("--where", "TEST", "Such as 's2_ndvi_p50 > 0.3'.")] = None,
    crs: Annotated[
        str | None, _option("--crs", "CRS", "Of coordinates that state none. Default: longitude, latitude.")
    ] = None,
    out_crs: Annotated[
        str | None, _option("--out-crs", "CRS", "A projected CRS for a raster. Default: the cube's own.")
    ] = None,
    layer: Annotated[
        str | None, _option("--layer", "NAME", "The layer of a vector file, or a workbook's sheet.")
    ] = None,
    encoding: Annotated[
        str | None, _option("--encoding", "NAME", "Of a file's text, such as cp1252.")
    ] = None,
    to: Annotated[
        str,
        Option(
            "--out",
            "--to",
            "-o",
            metavar="FILE",
            show_default=False,
            help="A .csv, .parquet, .tif, .nc or .zarr file or URL. Default: CSV on standard output.",
        ),
    ] = "-",
) -> None:
    """Read points, areas, statistics or similar pixels from cubes."""
    from embercube.queries import functions as queries
    from embercube.queries.files import RASTERS, STDOUT, suffix

    places = {"--point": point, "--points": points, "--box": box, "--polygons": polygons}
    given = [flag for flag, value in places.items() if value is not None]
    at, area, is_raster = point or points, box or polygons, suffix(to) in RASTERS
    stats, filtered = stats or pooled, any((fire, years, label, block, land_cover, where))
    faults = {
        f"Give {' or '.join(given)}, not both.": len(given) > 1,
        "--stats needs --polygons or --box, and no --like.": stats and (not area or like),
        "--like searches in a --box or --polygons, not at points.": like and at,
        "--top, --space, --like-fire and --like-year go with --like.": not like
        and (top is not None or space or like_fire or like_year),
        "Points, --stats and --top give rows. Write them to .csv or .parquet.": is_raster
        and (at or stats or top is not None),
        "--out-crs is for a raster. Write to .tif, .nc or .zarr.": out_crs and not is_raster,
        "--crs is that of the coordinates given, and none are. For the raster's own, use --out-crs.": (
            crs and is_raster and not (given or like or out_crs)
        ),
        "Say what to read: --point, --points, --box, --polygons, --like, a filter, or --out for all.": (
            to == STDOUT and not (given or like or filtered)
        ),
    }
    for fault in filter(faults.get, faults):
        raise InputError(fault)

    options: dict[str, Any] = {"fires": fire, "descriptors": descriptor, "label": label, "block": block}
    options |= {"land_cover": land_cover, "where": where, "crs": crs, "layer": layer, "encoding": encoding}
    options |= {"years": years, "to": to} | ({"out_crs": out_crs} if is_raster else {})
    if like:
        options |= {"space": space, "like_fire": like_fire, "like_year": like_year, "within": area}
        if is_raster:
            written = queries.similarity_map(out, like, **options)
        else:
            written = queries.similar(out, like, k=100 if top is None else top, **options)
    elif is_raster:
        written = queries.clip(out, area, **options)
    elif stats:
        written = queries.polygon_stats(out, area, pooled=pooled, **options)
    else:
        written = queries.query(out, at, box=box, polygons=polygons, **options)

    if is_raster:
        print(*written, sep="\n")
    elif not written:
        print("No pixel matches. `embercube info` shows where the cubes lie.", file=sys.stderr)
    elif to != STDOUT:
        print(f"{written:,} row(s) written.")
