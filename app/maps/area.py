"""Map any area for a year, from the sources through a model, into `maps/<name>/`."""

import operator
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from shapely.geometry.base import BaseGeometry

from embercube.cube.errors import InputError
from embercube.cube.maps import parts as scored_tiles
from embercube.cube.maps.land import Land, near, project, stride_for
from embercube.cube.maps.layers import Written, write_layer
from embercube.cube.maps.styles import CLASSES, LAYERS, Style
from embercube.cube.maps.zones import tally
from embercube.maps import tiles as map_tiles
from embercube.maps.inputs import recent_burns
from embercube.maps.models import Model, load_model
from embercube.maps.plan import MapPlan
from embercube.maps.record import describe, notes, readme
from embercube.maps.training import Training
from embercube.runs.freshness import fingerprint
from embercube.runs.job import Job
from embercube.runs.output import Output
from embercube.runs.statements import perimeter_credits, statements
from embercube.version import VERSION
from embercube.zarr_store.location import Location

T = TypeVar("T")
FILES = [
    *(f"{name}.{kind}" for name in LAYERS for kind in ("tif", "qml")),
    *("model.zip", "preview.png", "map.json", "README.txt", "classes.csv"),
    *("label_first.csv", "label_first.geojson"),
]


def _on_worker(job: Job, label: str, function: Callable[[], T]) -> T:
    (outcome,) = job.runner.map(operator.call, [function], label=label)
    return outcome.result()


def _train(training: Training, evidence: Mapping[str, Any], target: Location) -> None:
    model = training.run()
    model.facts.update(evidence)
    model.save(target)


def require_same_area(job: Job, name: str, land: Land) -> None:
    """Refuse a default name that the map of another area has."""
    record = job.records.stored.get(f"areas/{name}")
    if record and record.facts and record.facts["area"] != fingerprint(land.outline.wkb_hex):
        raise InputError(
            f"{job.output / f'maps/{name}'} holds the map of another area. Give this one a --name; to "
            f"replace that map, --name {name}."
        )


def map_area(job: Job, order: MapPlan) -> dict[str, Any]:
    """Bring a map up to date, scoring only the tiles that no earlier run finished, and return its record."""
    output, model, land = job.output, order.model, order.inputs.feed.land
    burns = recent_burns(job, land, order.year)
    if isinstance(model, Training):
        model_key = model.key
    else:
        model_key = fingerprint([member.to_dict() for member in model.members], model.facts)
    shapes = [shape.wkb_hex for shape in burns]
    tiles_key = fingerprint(VERSION, order.inputs.key, model_key, shapes)
    settings = job.study.simulated, job.study.map.recent_years, job.study.labels.block_m
    key = fingerprint(
        tiles_key, order.evidence, order.nearby, order.typical, settings, perimeter_credits(job)
    )
    records, name = job.records, f"areas/{order.name}"
    tables = [name for name, rows in order.evidence.items() if isinstance(rows, list) and rows]
    files = [f"{order.folder}/{name}" for name in [*FILES, *(f"{name}.csv" for name in tables)]]
    if isinstance(model, Training):
        target = records.target("area map", name, ["fires"], plan=key)
    else:
        target = records.target("area map of a saved model", name, plan=key)
    if not records.reuse(target):
        records.require_free(name, files)
        draft = records.draft(target)
        _make(job, order, draft, scored_tiles.Parts(draft / "parts"), burns)
        for table in tables:
            draft.write_csv(f"{order.folder}/{table}.csv", pd.DataFrame(order.evidence[table]))
        records.commit(target, files, {"area": fingerprint(land.outline.wkb_hex)})
        if f"zones/{order.name}" in records.stored:
            records.move_aside(f"zones/{order.name}")
    return output.read_json(f"{order.folder}/map.json")


def _make(
    job: Job, order: MapPlan, draft: Output, parts: scored_tiles.Parts, burns: list[BaseGeometry]
) -> None:
    """Train or copy the model, score the tiles that `parts` lacks, and write the map's files."""
    model, land = order.model, order.inputs.feed.land
    saved = draft / f"{order.folder}/model.zip"
    if isinstance(model, Training):
        _on_worker(job, "Training", partial(_train, model, order.evidence, saved))
    else:
        model.save(saved)
    _paint(job, order, parts, saved, burns)
    found = _on_worker(
        job, "Finding class breaks", partial(map_tiles.survey, parts, land, saved, job.study.labels.block_m)
    )
    try:
        order.inputs.check(found["skipped"])
    except OSError:
        for tile, skipped in zip(land.tiles, found["skipped"], strict=True):
            if any(skipped.values()):
                parts.file(tile, map_tiles.SAMPLES).delete()
        raise
    _publish(job, order, draft, parts, load_model(saved), found)


def _paint(
    job: Job, order: MapPlan, parts: scored_tiles.Parts, model: Location, burns: list[BaseGeometry]
) -> None:
    feed = order.inputs.feed
    area, tree = feed.land.outline.area, shapely.STRtree(burns)
    strides = stride_for(area, map_tiles.RANKED), stride_for(area, map_tiles.PROBED)
    order.inputs.require_readable(job)
    tasks = []
    for share in feed.split(parts.missing(feed.land.tiles, map_tiles.SAMPLES), job.runner.slots):
        own = near(tree.geometries[tree.query(share.land.outline)], share.land.window)
        tasks.append(map_tiles.Painting(share, model, own, parts, strides))
    # One task's failure stops no other, so that the next run has less to do.
    for outcome in list(job.runner.map(map_tiles.paint, tasks, label="Mapping")):
        outcome.result()


def _styles(breaks: list[float]) -> dict[str, Style]:
    """Put the breaks into the classes' labels."""
    cuts = [f"{cut:.3g}" for cut in breaks]
    ranges = [f"≤ {cuts[0]}", *map(" to ".join, pairwise(cuts)), f"> {cuts[-1]}"]
    codes = {
        k: (f"{label} ({ranges[k - 1]})", colour) for k, (label, colour) in LAYERS["classes"].codes.items()
    }
    return LAYERS | {"classes": LAYERS["classes"]._replace(codes=codes)}


def _publish(
    job: Job, order: MapPlan, output: Output, parts: scored_tiles.Parts, model: Model, found: dict[str, Any]
) -> None:
    """Write the layers, then the tables, the picture and the record."""
    from embercube.cube.maps.preview import preview

    feed, breaks = order.inputs.feed, found["breaks"]
    land, styles, folder = feed.land, _styles(breaks), output / order.folder
    credits = [*(answer.credit for _, answer in feed.sources.values()), *model.facts["credits"]]
    about = statements(job.study, credits + perimeter_credits(job), model.facts["simulated"])
    record = describe(order.name, order.year, order.inputs, model, about, order.nearby, order.typical)
    tags = about | {
        "YEAR": str(order.year),
        "DESCRIPTOR": record["descriptor"],
        "BACKTEST": record["backtest"],
    }
    tags |= {"TRAINING": record["training"], "CLASS_BREAKS": " ".join(map(repr, breaks))}
    threads = max(1, job.runner.slots // 2)  # The two float layers take most of the time.
    tasks = {
        partial(write_layer, name, style, parts, land, breaks, tags, folder, threads): name
        for name, style in styles.items()
    }
    outcomes = list(job.runner.map(operator.call, tasks, label="Writing layers"))
    written: dict[str, Written] = {tasks[outcome.item]: outcome.result() for outcome in outcomes}

    hectares = np.array(list(written["classes"].hectares.values()))
    classes = {"class": range(1, 6), "label": CLASSES, "above": [None, *breaks], "up_to": [*breaks, None]}
    output.write_csv(
        f"{order.folder}/classes.csv",
        pd.DataFrame(classes | {"ha": hectares, "share": hectares / hectares.sum()}),
    )
    advice = found["advice"]
    output.write_csv(f"{order.folder}/label_first.csv", advice)
    squares = shapely.box(*advice[["west", "south", "east", "north"]].to_numpy().T)
    blocks = gpd.GeoDataFrame(
        advice[["rank", "distance_left", "applicable_share"]], geometry=squares, crs=land.window.epsg
    )
    (folder / "label_first.geojson").write(blocks.to_json(to_wgs84=True).encode())

    scored, masked = written["applicability"].hectares, written["non_burnable"].hectares
    record |= {"class_breaks": breaks, "area_ha": sum(masked.values()), "scored_ha": sum(scored.values())}
    record |= {"non_burnable_ha": masked[1], "recently_burned_ha": written["recently_burned"].hectares[1]}
    record |= {"recent_years": job.study.map.recent_years, "skipped_inputs": _skipped(found["skipped"])}
    record["applicability"] = {"inside_share": scored[1] / sum(scored.values()), **found["error"]}
    trained = {(fire["name"], fire["date"]) for fire in model.facts["fires"]}
    ground = land.window.footprint()
    fires = [
        project(fire.geometry, land.window.epsg)
        for fire in job.fires
        if (fire.name, str(fire.date)) in trained and ground.intersects(fire.geometry)
    ]
    title = (
        f"Wildfire susceptibility in {order.year}: {order.name.removesuffix(f'-{order.year}')}"
        + " (SIMULATED data)" * record["simulated"]
    )
    (folder / "preview.png").write(preview(land.window, written, styles, fires, title, notes(record)))
    (folder / "README.txt").write(readme(record, styles).encode())
    output.write_json(f"{order.folder}/map.json", record)


def _skipped(tiles: list[dict[str, dict[str, str]]]) -> dict[str, str]:
    return {key: why for tile in tiles for own in tile.values() for key, why in own.items()}


def sum_zones(job: Job, order: MapPlan, zones: gpd.GeoDataFrame) -> pd.DataFrame:
    """Bring `zones.csv` and `.parquet` up to date from the finished layers, and return the table."""
    output, grid = job.output, order.inputs.feed.land.window
    own = pd.DataFrame(zones.drop(columns=zones.geometry.name))
    # Only what is near the map is projected: a zone's metres mean nothing on the far side of the Earth.
    close = zones.geometry.intersection(grid.footprint().buffer(0.05).envelope)
    shapes = [shapely.MultiPolygon(list(_polygons(project(shape, grid.epsg)))) for shape in close]
    records, made = job.records, job.records.stored[f"areas/{order.name}"].key
    zoning = own.to_csv(), [shape.wkb_hex for shape in shapes]
    target = records.target("zones", f"zones/{order.name}", map=made, zones=zoning)
    files = [f"{order.folder}/zones.{kind}" for kind in ("parquet", "csv")]
    if not records.reuse(target):
        table = _on_worker(job, "Summing zones", partial(tally, output / order.folder, grid, shapes))
        own = own.rename(columns={name: f"zone_{name}" for name in table})
        own = own.astype(dict.fromkeys(own.columns[own.dtypes == "O"], "string"))
        table = (own if len(own.columns) else pd.DataFrame({"zone": table.index + 1})).join(table)
        records.draft(target).write_parquet(files[0], table)
        records.draft(target).write_csv(files[1], table)
        records.commit(target, files)
    return output.read_parquet(files[0])


def _polygons(shape: BaseGeometry) -> np.ndarray:
    parts = shapely.get_parts(shapely.get_parts(shape))
    return parts[shapely.area(parts) > 0]
