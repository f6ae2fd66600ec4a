"""Write an area map's files from its scored tiles."""

import operator
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from embercube.cube.maps.layers import Written, write_layer
from embercube.cube.maps.parts import Parts
from embercube.cube.maps.styles import CLASSES, FIXED_CLASSES, LAYERS, Style
from embercube.maps import backtest
from embercube.maps.fires import projected_near
from embercube.maps.model_file import model_bytes
from embercube.maps.models import Model
from embercube.maps.plan import AreaPlan
from embercube.maps.record import describe, notes, readme
from embercube.maps.tasks import run_all
from embercube.maps.tiles import Survey, survey
from embercube.runs.output import Output
from embercube.runs.statements import perimeter_credits, statements

FILES = [
    *(f"{name}.{kind}" for name in LAYERS for kind in ("tif", "qml")),
    *("preview.png", "map.json", "README.txt", "classes.csv", "label_first.csv", "label_first.geojson"),
]
"""Those that every map has."""
TABLES = ("drivers", "responses", *backtest.NAMES, "expected_auc")
"""A model's facts that become CSV files if they have rows."""


def _styles(breaks: list[float], is_fixed: bool) -> dict[str, Style]:
    """Put the breaks into the classes' labels."""
    cuts, style = [f"{cut:.3g}" for cut in breaks], LAYERS["classes"]
    ranges = [f"≤ {cuts[0]}", *map(" to ".join, pairwise(cuts)), f"> {cuts[-1]}"]
    codes = {code: (f"{label} ({ranges[code - 1]})", colour) for code, (label, colour) in style.codes.items()}
    return LAYERS | {
        "classes": style._replace(codes=codes, meaning=FIXED_CLASSES if is_fixed else style.meaning)
    }


def publish(name: str, plan: AreaPlan, model: Model, is_own: bool, parts: Parts, folder: Output) -> list[str]:
    """Write a map's files into a folder, and return their names."""
    job, area = plan.job, plan.area
    label = name.removesuffix(f"-{plan.year}") + " (SIMULATED data)" * (
        job.study.simulated or model.facts["simulated"]
    )
    steps: list[Callable[[], Any]] = [
        partial(survey, plan, model, parts),
        partial(_draw_drivers, model, f"{plan.year}: {label}", folder),
    ]
    found, pictures = run_all(job.runner.in_this_process(), operator.call, steps, "Finding class breaks")
    breaks = list(job.study.map.breaks or found.fifths)
    styles = _styles(breaks, job.study.map.breaks is not None)
    used = [own for name, own in plan.descriptors.yearly.items() if name in model.layers]
    credits = [own.found.credit for own in (*plan.descriptors.stored.values(), *used)]
    credits += [*model.facts["credits"], *perimeter_credits(job)]
    about = statements(job.study, credits, model.facts["simulated"])
    boxes = shapely.box(*np.transpose([fire["bounds"] for fire in model.facts["fires"]]))
    is_near = not shapely.is_missing(projected_near(job, area, boxes)).all()
    record = describe(name, plan, model, about, is_near, is_own)

    tags = about | {"YEAR": str(plan.year), "CLASS_BREAKS": " ".join(map(repr, breaks))}
    tags |= {key.upper(): record[key] for key in ("descriptor", "backtest", "training")}
    threads = max(1, plan.runner.slots // 2)  # The two float layers take most of the time.
    tasks = [
        partial(write_layer, layer, style, parts, area, breaks, tags, folder.root, threads)
        for layer, style in styles.items()
    ]
    written = dict(zip(styles, run_all(plan.runner, operator.call, tasks, "Writing layers"), strict=True))
    record |= _totals(plan, written, found) | {"class_breaks": breaks}

    files = [*FILES, *pictures, *_write_tables(plan, model, written["classes"], breaks, found, folder)]
    from embercube.cube.maps.preview import preview

    trained = {fire["name"] for fire in model.facts["fires"]}
    fires = [fire.shape for fire in plan.fires if fire.name in trained and fire.is_near]
    title = f"Wildfire susceptibility in {plan.year}: {label}"
    (folder / "preview.png").write(preview(area.window, written, styles, fires, title, notes(record)))
    if model.can_be_saved:
        (folder / "model.zip").write(model_bytes(model))
        files.append("model.zip")
    (folder / "README.txt").write(readme(record, styles, files).encode())
    folder.write_json("map.json", record)
    return files


def _totals(plan: AreaPlan, written: dict[str, Written], found: Survey) -> dict[str, Any]:
    scored, masked = written["applicability"].hectares, written["non_burnable"].hectares
    return {
        "area_ha": sum(masked.values()),
        "scored_ha": sum(scored.values()),
        "non_burnable_ha": masked[1],
        "recently_burned_ha": written["recently_burned"].hectares[1],
        "recent_years": plan.job.study.map.recent_years,
        "filled_share": found.filled_share,
        "skipped_inputs": found.skipped,
        "applicability": {"inside_share": scored[1] / sum(scored.values()), **found.error},
    }


def _write_tables(
    plan: AreaPlan, model: Model, classes: Written, breaks: list[float], found: Survey, folder: Output
) -> list[str]:
    """Write the tables, and return the names of those that not every map has."""
    hectares, advice = np.array(list(classes.hectares.values())), found.advice
    limits = {"class": range(1, 6), "label": CLASSES, "above": [None, *breaks], "up_to": [*breaks, None]}
    folder.write_csv(
        "classes.csv", pd.DataFrame(limits | {"ha": hectares, "share": hectares / hectares.sum()})
    )
    folder.write_csv("label_first.csv", advice)
    squares = shapely.box(*advice[["west", "south", "east", "north"]].to_numpy().T)
    columns = advice[["rank", "distance_left", "applicable_share"]]
    blocks = gpd.GeoDataFrame(columns, geometry=squares, crs=plan.area.window.crs)
    (folder / "label_first.geojson").write(blocks.to_json(to_wgs84=True).encode())
    tables = {f"{name}.csv": rows for name in TABLES if (rows := model.facts.get(name))}
    for file, rows in tables.items():
        folder.write_csv(file, pd.DataFrame(rows))
    return list(tables)


def _draw_drivers(model: Model, label: str, folder: Output) -> list[str]:
    """Draw the drivers, if the model has any, and return the names of the files."""
    from embercube.cube.maps.drivers_picture import drivers_picture

    if not model.facts.get("responses"):
        return []
    tables = pd.DataFrame(model.facts["drivers"]), pd.DataFrame(model.facts["responses"])
    (folder / "drivers.png").write(drivers_picture(*tables, f"What drives the score in {label}"))
    return ["drivers.png"]
