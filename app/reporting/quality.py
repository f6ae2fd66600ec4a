"""The tables on data quality and provenance."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from embercube.reporting.reasons import skipped_work
from embercube.reporting.results import StudyResults
from embercube.runs.job import Job

MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
LEFT_OUT = {
    "edge": "too near the perimeter",
    "water": "water",
    "other_fire": "burned in another fire",
    "reburn": "burned shortly before",
}


def count_columns(job: Job, slug: str) -> dict[str, tuple[str, str]]:
    """Return the descriptor and name of each pixel-table column that counts a fire's observations."""
    return {
        f"quality_{name}_{extra}": (name, extra.replace("_", " "))
        for name, found in job.recipes[slug].found.items()
        for extra in found.layer.extras
        if extra.endswith("_count")
    }


def tables(job: Job, found: StudyResults, drawn: Mapping[str, Mapping[str, Any]]) -> dict[str, pd.DataFrame]:
    """Return the tables by caption. `drawn` holds the saved maps by slug, which carry the clear counts."""
    fires, lost, scenes, clear, notes = [], [], [], [], []
    for fire in job.fires:
        facts, own = job.samples[fire.slug].facts, {"fire": fire.name}
        counts = facts["counts"]
        sizes = {key: facts[key] for key in ("burned", "controls", "blocks", "burned_blocks")}
        fires.append(own | {"ignition": fire.when, "area (ha)": round(fire.area_ha)} | sizes)
        lost.append(
            own
            | {"burned, usable": counts["burned valid"], "controls, usable": counts["control valid"]}
            | {cause: counts[key] for key, cause in LEFT_OUT.items()}
            | {key: number for key, number in counts.items() if " without " in key}
        )
        for name, layer in facts["provenance"].items():
            about = own | {"descriptor": "water mask" if name == "label" else name}
            if months := layer.get("facts", {}).get("scenes_per_month"):
                scenes.append(about | {"scenes": sum(months)} | dict(zip(MONTHS, months, strict=True)))
            notes += [about | {"note": note} for note in _notes(layer)]
        for column, ends in drawn.get(fire.slug, {}).get("counts", {}).items():
            name, what = count_columns(job, fire.slug)[column]
            spread = dict(zip(("fewest", "median", "most"), map(round, ends), strict=True))
            clear.append(own | {"descriptor": name, "count": what} | spread)
    pixels = pd.DataFrame(lost).convert_dtypes()
    made = {
        "Fires and their samples": pd.DataFrame(fires),
        "Pixels left out, by cause": pixels.loc[:, [c == "fire" or pixels[c].any() for c in pixels]],
        "Scenes per month": pd.DataFrame(scenes),
        "Clear observations per sampled pixel": pd.DataFrame(clear),
        "Inputs skipped, missing or flagged": pd.DataFrame(notes),
    }
    return _with_gaps(made, found)


def of_table(found: StudyResults) -> dict[str, pd.DataFrame]:
    """Return the tables for a labelled table, by caption."""
    fires = found.rows("summary").drop_duplicates("fire")
    fires = fires.assign(controls=fires["rows"] - fires["burned"])
    sizes = fires[["fire", "burned", "controls", "blocks", "burned_blocks"]]
    return _with_gaps({"Fires and their samples": sizes}, found)


def _with_gaps(made: dict[str, pd.DataFrame], found: StudyResults) -> dict[str, pd.DataFrame]:
    """Add the tables on work that was not done, and leave out those that are empty."""
    if found.has("skipped"):
        made["Skipped work"] = skipped_work(found.rows("skipped"))
    if found.has("backtest_skipped"):
        made["Skipped backtests"] = found.rows("backtest_skipped")
    if found.has("limits"):
        reached = found.rows("limits", reached=True).rename(columns={"counts": "what"})
        made["Limits reached"] = reached[["what", "used", "available", "setting", "value"]]
    return {caption: table for caption, table in made.items() if len(table)}


def _notes(layer: Mapping[str, Any]) -> list[str]:
    facts = layer.get("facts", {})
    notes = [f"absent: {layer['absent']}"] if "absent" in layer else []
    if facts.get("coverage", 1) < 0.995:
        notes.append(f"the inputs cover {facts['coverage']:.0%} of the study area")
    if facts.get("missing_months"):
        notes.append(f"months without a scene: {facts['missing_months']}")
    if facts.get("counts_left_out"):
        notes.append(f"observation counts that could not be read: {facts['counts_left_out']}")
    notes += [f"{number:,} pixels: {cause}" for cause, number in layer.get("counts", {}).items() if number]
    notes += [f"skipped {item}: {why}" for item, why in layer.get("skipped", {}).items()]
    return notes + [f"{item}: {note}" for item, note in layer.get("notes", {}).items()]


def provenance(job: Job) -> pd.DataFrame:
    """Describe what each descriptor was made from."""
    rows = []
    for name, layer in job.layers.items():
        own = [found for fire in job.fires if (found := job.recipes[fire.slug].found.get(name))]
        source, years = job.study.descriptors[name], sorted({found.year for found in own})
        rows.append(
            {
                "descriptor": name,
                "source": source.source,
                "edition": job.identities[name],
                "for the years": ", ".join(map(str, years)) if source.yearly else "as given",
                "bands": len(layer.bands),
                "inputs": len({item.id for found in own for item in found.inputs}),
                "fires": len(own),
            }
        )
    return pd.DataFrame(rows)
