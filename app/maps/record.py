"""What an area map says of itself: `map.json`, and the same in words."""

import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pandas as pd

from embercube.cube.maps.styles import Style
from embercube.maps.facts import FAR_M
from embercube.maps.fires import LEAST_FIRES, LEAST_YEARS, NO_TRANSFER
from embercube.maps.models import Model
from embercube.maps.plan import AreaPlan
from embercube.runs.recipe import WATER
from embercube.runs.statements import SIMULATED
from embercube.study.file import public
from embercube.version import VERSION

NOT_RUN = "Untested on later fires: the backtest was not run."
LEARNERS = {"linear": "Logistic regression", "lightgbm": "Boosted trees"}
HELD_OUT = {"year": "years", "fire": "fires", "sector": "parts of the same scars"}
OTHER_FILES = {
    "preview.png": "the map as a picture",
    "classes.csv": "the breaks and the area of each class",
    "drivers.csv": "the held-out fire AUC that the model loses without each descriptor",
    "responses.csv": "how the score changes with each leading feature or class",
    "drivers.png": "the last two as a picture",
    "backtest_summary.csv": "the map, the forest and fire density on later fires, with intervals",
    "backtest.csv": "the same by year; the other backtest tables give fires, curves and skipped years",
    "label_first.csv": "the blocks whose labels would add most to the training pixels; also as .geojson",
    "expected_auc.csv": "AUC by number of labelled local blocks",
    "model.zip": "the model, for --model",
    "map.json": "this text as data, with the exact inputs",
}
WIDTH = 100


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _fires(fires: list[dict[str, Any]]) -> str:
    if len(fires) <= 6:
        return _listed([fire["name"] for fire in fires])
    years = sorted(fire["date"][:4] for fire in fires)
    return f"{len(fires):,} fires of {'–'.join(sorted({years[0], years[-1]}))}"


def _training(model: Model, year: int, is_near: bool) -> str:
    """Say what the model is, and what it was trained on."""
    facts, validation = model.facts, model.facts["validation"]
    learner = LEARNERS.get(facts["learner"], facts["learner"])
    inputs = [*model.layers, *["their surroundings"] * any(term.scales_m for term in model.static)]
    inputs += ["the density of past fires"] * bool(model.density)
    sentences = [f"{learner} on {_listed(inputs)}, trained on {_fires(facts['fires'])}"]
    if facts["background"] == "area":
        sentences[0] += " against all the area's burnable land."
    else:
        sentences[0] += " against the land around them, as in the paper's probe."
        if not facts.get("is_forced", True):
            sentences.append(
                f"The map falls back on this, without surroundings or fire density, because the area has "
                f"under {LEAST_FIRES} earlier fires or under {LEAST_YEARS} years of them. It ranks land near "
                "a fire, and cannot tell which part of the region burns."
            )
    for stage in facts.get("yearly", ()):
        years = "–".join(map(str, sorted({stage["years"][0], stage["years"][-1]})))
        sentences.append(
            f"The part on {_listed(stage['descriptors'])} ({year - 1} values here) was fitted on "
            f"{stage['fires']} fire(s) of {years}."
        )
    if unused := facts.get("unused_fires"):
        sentences.append(f"{unused} more fire(s) had no burnable pixel with values.")
    sentences += [
        f"{name} is left out: {why.rstrip('.')}." for name, why in facts.get("left_out", {}).items()
    ]
    if validation["auc"] is not None:
        held_out = HELD_OUT.get(validation.get("held_out"), "blocks")
        sentences.append(f"AUC on held-out {held_out}: {validation['auc']:.2f} (not a forecast score).")
    if any(int(fire["date"][:4]) >= year for fire in facts["fires"]):
        sentences.append(f"Not a forecast: a training fire is from {year} or later.")
    if not is_near:
        sentences.append(f"No training fire is near this area. {NO_TRANSFER}")
    if (far := facts.get("far_from_fires_share", 0)) >= 0.1:
        sentences.append(
            f"{far:.0%} of the training area is over {FAR_M // 1000} km from any training fire. If the "
            "archive does not cover that land, its scores are too low: map only the land that it covers."
        )
    return " ".join(sentences)


def describe(
    name: str, plan: AreaPlan, model: Model, tags: Mapping[str, str], is_near: bool, is_own: bool
) -> dict[str, Any]:
    """Return what is known of a map before its layers are written. `is_own`: it trained its model."""
    facts, window, found = model.facts, plan.area.window, plan.descriptors
    record: dict[str, Any] = {"name": name, "year": plan.year} | {
        key: facts[key] for key in ("descriptor", "learner", "background")
    }
    record |= {"statement": tags["STATEMENT"], "meaning": tags["MEANING"], "credits": tags["CREDITS"]}
    record |= {"simulated": tags["DATA"] == SIMULATED, "backtest": facts.get("verdict", NOT_RUN)}
    if facts.get("backtest") and not is_own:
        record["backtest"] += " That was in the model's own area and years, and may flatter this map."
    record |= {"training": _training(model, plan.year, is_near), "training_fires": facts["fires"]}
    record |= {"validation": facts["validation"], "new_region": not is_near}
    record |= {key: facts.get(key, []) for key in ("backtest_summary", "drivers", "expected_auc")}
    record["non_burnable"] = "; ".join(found.mask_text) or "none is known; set map.non_burnable to mask it"
    record["inputs"] = {
        "mask" if name == WATER else f"descriptors.{name}": {
            "settings": public(own.source),
            "identity": own.found.identity,
            "files": {item.id: item.version for item in own.found.inputs},
        }
        for name, own in (found.stored | found.yearly).items()
    }
    return record | {
        "epsg": window.epsg,
        "resolution_m": window.pixel,
        "bounds": window.bounds,
        "embercube": VERSION,
    }


def _advice(record: Mapping[str, Any]) -> str:
    """Say what labelling some blocks of a new region is likely to give."""
    curve = {
        row["blocks"]: row
        for row in record["expected_auc"]
        if row["training"] == "local" or not row["blocks"]
    }
    text = "To adapt the model, label burned and unburned land in the blocks of label_first.csv, in order."
    steps = [
        f"{row['auc']:.2f} with {n} ({row['low']:.2f} to {row['high']:.2f})"
        for n, row in sorted(curve.items())
    ]
    if not steps:
        return f"{text} For the AUC to expect, run the adaptation experiment, then map again."
    return f"{text} In the study's fires, the AUC by number of random local blocks was {', '.join(steps)}."


def notes(record: Mapping[str, Any]) -> list[str]:
    """Return the paragraphs that go wherever the map is shown. The backtest's verdict leads."""
    inside = record["applicability"]["inside_share"]
    cover = f"{inside:.0%} of the scored land is inside the area of applicability."
    if (gap := 1 - record["scored_ha"] / record["area_ha"]) >= 0.005:
        cover += f" {gap:.0%} of the area has no score, for lack of descriptor values."
    if record["filled_share"] >= 0.005:
        cover += (
            f" On {record['filled_share']:.0%} of it, a gap in a layer took the mean of its surroundings."
        )
    drivers = [f"{row['descriptor']} {row['importance']:.3f}" for row in record["drivers"]]
    paragraphs = [
        record["backtest"],
        " ".join([SIMULATED] * record["simulated"] + [record["statement"], record["meaning"]]),
        record["training"],
        f"Drivers, by the held-out fire AUC lost without each: {', '.join(drivers)}." if drivers else "",
        f"{cover} Non-burnable land: {record['non_burnable']}.",
        _advice(record) if record["new_region"] else "",
        f"Data: {record['credits']}",
    ]
    return list(filter(None, paragraphs))


def summary_cells(summary: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """Return the header and cells of `backtest_summary` as people read it."""

    def cell(row: Mapping[str, Any], name: str, sign: str = "") -> str:
        mean, low, high = (row[name + end] for end in ("", "_low", "_high"))
        ends = "" if pd.isna(low) else f" ({low:{sign}.2f} to {high:{sign}.2f})"
        return "" if pd.isna(mean) else f"{mean:{sign}.3f}{ends}"

    rows = [
        [
            *(row["model"], str(row["fires"]), cell(row, "fire_auc"), cell(row, "fire_auc_lead", "+")),
            *(cell(row, "auc"), cell(row, "auc_lead", "+")),
        ]
        for row in summary
    ]
    return ["model", "fires", "fire AUC", "the map's lead", "area AUC", "the map's lead"], rows


def readme(record: Mapping[str, Any], styles: Mapping[str, Style], files: Collection[str]) -> str:
    area = record["applicability"]
    error = (
        f"The area of applicability comes from an approximate search. Against the exact one, on "
        f"{area['checked_pixels']:,} pixels of this map, it puts {area['wrongly_inside']:.1%} wrongly "
        f"inside and {area['wrongly_outside']:.1%} wrongly outside."
    )
    title = f"{record['name']}: wildfire susceptibility in {record['year']}, at {record['resolution_m']:g} m"
    paragraphs = [textwrap.fill(text, WIDTH) for text in (title, *notes(record), error)]
    if record["backtest_summary"]:
        header, rows = summary_cells(record["backtest_summary"])
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows))
        paragraphs.insert(2, "\n".join(lines))
    meanings = {f"{name}.tif": style.meaning for name, style in styles.items()} | OTHER_FILES
    listed = {name: meaning for name, meaning in meanings.items() if name in files}
    listed["zones.gpkg"] = "with --zones, the map summed over each polygon and ranked; also .csv and .parquet"
    listed = {"index.html": "the map and all this as a page: start here"} | listed
    listing = "\n".join(f"{name:<22}{meaning}" for name, meaning in listed.items())
    return (
        "\n\n".join([*paragraphs, listing, "Each .tif has a .qml style beside it, which QGIS loads."]) + "\n"
    )
