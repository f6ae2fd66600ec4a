"""What an area map says of itself: `map.json`, and the same in words."""

import textwrap
from collections.abc import Mapping
from typing import Any

from embercube.cube.maps.styles import Style
from embercube.maps.inputs import NO_TRANSFER, Inputs
from embercube.maps.models import Model
from embercube.runs.statements import SIMULATED
from embercube.study.file import public
from embercube.version import VERSION

NOT_RUN = "Untested on later fires: the backtest was not run."
OTHER_FILES = {
    "classes.csv": "the breaks and the area of each class",
    "zones.csv": "the map summed over each polygon, if zones were given",
    "backtest*.csv": "how such maps did on later fires, if that could be tested",
    "label_first.csv, .geojson": "the blocks whose labels would add most to the training pixels",
    "expected_auc.csv": "AUC by number of labelled local blocks, if it was measured",
    "model.zip": "the model, for --model",
    "map.json": "this text as data, with the exact inputs",
}


def describe(
    name: str, year: int, inputs: Inputs, model: Model, tags: Mapping[str, str], nearby: bool, typical: bool
) -> dict[str, Any]:
    """Return what is known of a map before its layers are written."""
    facts, window = model.facts, inputs.feed.land.window
    fires, validation = facts["fires"], facts["validation"]
    names = ", ".join(fire["name"] for fire in fires[:6]) + (
        f" and {len(fires) - 6} more" if fires[6:] else ""
    )
    training = (
        f"A {facts['learner']} model of {facts['descriptor']} ({year - 1} values here), trained on {names}."
    )
    if validation["auc"] is not None:
        training += f" AUC on their held-out blocks: {validation['auc']:.2f} (not a forecast score)."
    if any(int(fire["date"][:4]) >= year for fire in fires):
        training += f" Not a forecast: a training fire is from {year} or later."
    if not nearby:
        training += f" No training fire is near this area. {NO_TRANSFER}"
    record = {"name": name, "year": year, "descriptor": facts["descriptor"], "learner": facts["learner"]}
    record |= {"statement": tags["STATEMENT"], "meaning": tags["MEANING"], "credits": tags["CREDITS"]}
    record |= {"simulated": tags["DATA"] == SIMULATED, "training": training, "training_fires": fires}
    record |= {"validation": validation, "backtest": facts.get("verdict", NOT_RUN), "new_region": not nearby}
    if facts.get("backtest") and not typical:
        record["backtest"] += (
            " Those maps had other training fires, or another region, and may flatter this one."
        )
    record |= {"expected_auc": facts.get("expected_auc", []), "non_burnable": inputs.mask}
    record["inputs"] = {
        "mask" if key not in model.layers else f"descriptors.{key}": {
            "settings": public(source),
            "identity": found.identity,
            "files": {item.id: item.version for item in found.inputs},
        }
        for key, (source, found) in inputs.feed.sources.items()
    }
    return record | {"epsg": window.epsg, "bounds": window.bounds, "embercube": VERSION}


def advice(record: Mapping[str, Any]) -> str:
    """Say what labelling some blocks of a new region is likely to give."""
    curve: dict[int, dict[str, Any]] = {}
    for row in record["expected_auc"]:
        if row["training"] == "local" or not row["blocks"]:
            curve[row["blocks"]] = row
    text = "To adapt the model, label burned and unburned land in the blocks of label_first.csv, in order."
    steps = [
        f"{row['auc']:.2f} with {n} ({row['low']:.2f} to {row['high']:.2f})"
        for n, row in sorted(curve.items())
    ]
    if not steps:
        return f"{text} The study gives no adaptation curve from which to expect an AUC."
    return f"{text} In the study's fires, the AUC by number of random local blocks was {', '.join(steps)}."


def notes(record: Mapping[str, Any]) -> list[str]:
    """Return the paragraphs that go wherever the map is shown."""
    area = record["applicability"]
    cover = f"{area['inside_share']:.0%} of the scored land is inside the area of applicability."
    if (gap := 1 - record["scored_ha"] / record["area_ha"]) >= 0.005:
        cover += f" {gap:.0%} of the area has no score, for lack of descriptor values."
    return [
        " ".join([SIMULATED] * record["simulated"] + [record["statement"], record["meaning"]]),
        record["training"],
        record["backtest"],
        f"{cover} Non-burnable land: {record['non_burnable']}.",
        *([advice(record)] if record["new_region"] else []),
        f"Data: {record['credits']}",
    ]


def readme(record: Mapping[str, Any], styles: Mapping[str, Style]) -> str:
    area = record["applicability"]
    error = (
        f"The area of applicability comes from an approximate search. Against the exact one, on "
        f"{area['checked_pixels']:,} pixels of this map, it puts {area['wrongly_inside']:.1%} wrongly "
        f"inside and {area['wrongly_outside']:.1%} wrongly outside."
    )
    files = {f"{name}.tif": style.meaning for name, style in styles.items()} | OTHER_FILES
    paragraphs = [f"{record['name']}: wildfire susceptibility in {record['year']}", *notes(record), error]
    listing = "\n".join(f"{name:<27}{meaning}" for name, meaning in files.items())
    return "\n\n".join([*(textwrap.fill(text, 105) for text in paragraphs), listing]) + "\n"
