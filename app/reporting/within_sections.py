"""The sections on what a descriptor knows inside a fire."""

import math

import pandas as pd

from embercube.analysis.experiments.placebo import NEAREST
from embercube.analysis.protocol.means import mean_by
from embercube.reporting.charts import Chart, Section
from embercube.reporting.comparisons import PATCHES_CAVEAT, gains, has_patches
from embercube.reporting.layouts import OVER_FIRES, SCOPES, per_fire, stack, wide
from embercube.reporting.markup import headline_scores
from embercube.reporting.results import StudyResults, over_fires

INTERVALS = "Bars are 95 % jackknife intervals over blocks, which assume that blocks are independent."


def scores(found: StudyResults) -> Section:
    summary = found.rows("summary")
    panels = {}
    for scope, title in (SCOPES | {"neighbour": "From neighbours", "forecast": "Forecast"}).items():
        ends = {end: summary.get(f"{scope}_{end}", math.nan) for end in ("low", "high")}
        panels[title] = summary[["fire", "descriptor"]].assign(value=summary[f"{scope}_auc"], **ends)
    chart, bars = per_fire(stack(panels), INTERVALS)
    table = headline_scores(summary)
    text = (
        "Each within-fire score stands beside the scores of models that never saw the fire: trained on other "
        "regions (held out), on neighbouring fires, or on earlier years (forecast). The table's notes "
        "say why a score is missing."
    )
    return Section("scores", "All scores", text + bars, chart, {"Scores": table}, ("summary", "bootstrap"))


def within(found: StudyResults) -> Section:
    means = mean_by(found.rows("within"), ["fire", "descriptor", "allocation"]).dropna()
    groups = means.groupby(level=["fire", "descriptor"], sort=False)
    data = groups.agg(value="mean", low="min", high="max", cloud=list).reset_index()
    chart, bars = per_fire(data, "Each tick is one allocation, and the marker is their mean.")
    text = (
        "Whole blocks are dealt into folds, and each fold is scored by a probe trained on the others. The "
        "deal is repeated, since one allocation can be lucky."
    )
    tables = {"Mean AUC": wide(found, data, ["fire"])}
    if found.has("within_differences"):
        tables["Paired differences"] = found.rows("within_differences")
    return Section(
        "within", "Allocation spreads", text + bars, chart, tables, ("within", "within_differences")
    )


def differences(found: StudyResults) -> Section:
    table = gains(found)
    data = stack({title: table[table["scope"] == scope] for scope, title in SCOPES.items()})
    label = f"AUC minus that of “{found.reference}”"
    chart, bars = per_fire(data.rename(columns={"difference": "value"}), INTERVALS, label=label, line=0)
    text = "Differences are paired: both descriptors are scored on the same pixels and folds."
    tables = {"Differences": table, "Intervals of the scores": found.rows("bootstrap")}
    title = f"Gain over “{found.reference}”" if found.reference else "Intervals"
    return Section("gains", title, text + bars, chart, tables, ("bootstrap_differences", "bootstrap"))


def placebo(found: StudyResults) -> Section:
    table = found.rows("placebo")
    names = {"auc": "value", "placebo_auc": "other", "placebo_low": "low", "placebo_high": "high"}
    bars = "Bars span the made-up scars."
    chart, bars = per_fire(table.rename(columns=names), bars, keys=("real scar", "made-up, mean"))
    text = (
        "Made-up scars are placed in the same landscape and scored as if they had burned. The real scar is "
        "scored in the same way, on a smaller sample, so its AUC here differs from the headline one. A large "
        "p is inconclusive."
    )
    if (table["model"] == NEAREST).any():
        text += " For a fire too small for folds, one model of the nearest fires scores all the scars."
    text += PATCHES_CAVEAT * has_patches(found)
    tables = {"By fire": table}
    for name, caption in (("placebo_combined", "Fires combined"), ("placebo_differences", "Gains")):
        if found.has(name):
            tables[caption] = found.rows(name)
    files = ("placebo", "placebo_combined", "placebo_differences", "placebo_placements")
    return Section("placebo", "Placebo scars", text + bars, chart, tables, files)


def buffers(found: StudyResults) -> Section:
    table = found.rows("buffers")
    keys, heading = ["buffer_m", "descriptor"], {"buffer_m": "buffer (m)"}
    data, label, line = over_fires(table, keys), "ROC AUC", 0.5
    tables = {"Mean AUC": wide(found, data, heading)}
    if found.has("within"):
        plain = mean_by(found.rows("within"), ["fire", "descriptor"]).rename("plain")
        table = table.join(plain, on=["fire", "descriptor"])
        data = over_fires(table.assign(auc=table["auc"] - table["plain"]), keys)
        label, line, tables["Mean change"] = "Change in within-fire AUC", 0, wide(found, data, heading)
    chart = Chart("dots", data.assign(row=data["buffer_m"].map("{:,g} m".format)), label, line)
    removed = over_fires(table, ["buffer_m"], "removed_share")
    tables["Share of training pixels removed"] = removed.rename(columns={"value": "mean"} | heading)
    text = (
        "Training pixels near a test pixel are left out. A score that falls was leaning on its surroundings. "
        "A fire counts only if every fold keeps both classes to train on."
    )
    return Section("buffers", "Buffers", text + OVER_FIRES * bool(len(data)), chart, tables, ("buffers",))


def baselines(found: StudyResults) -> Section:
    table = found.rows("baselines")
    table = table.assign(
        row=table["baseline"] + " alone", descriptor=table["descriptor"].replace("", "(position)")
    )
    summary = found.rows("summary")
    summary = summary[~summary["descriptor"].isin(table["descriptor"]) & summary["fire"].isin(table["fire"])]
    table = pd.concat([table, summary.assign(row=summary["descriptor"])], ignore_index=True)
    data = stack({t: over_fires(table, ["row", "descriptor"], f"{scope}_auc") for scope, t in SCOPES.items()})
    chart = Chart("dots", data, styles={"(position)": ("#777777", "h")})
    text = (
        "What position, land cover or terrain achieve alone. Within a fire, position scores high only "
        "because a scar is one patch, which the blocks around give away. It predicts nothing, so a "
        "descriptor that scores less is not worse than chance: the placebo tests that."
    )
    tables = {"By fire": found.rows("baselines")}
    return Section("baselines", "Plain baselines", text + OVER_FIRES, chart, tables, ("baselines",))


def matched(found: StudyResults) -> Section:
    parts = []
    if found.has("matched"):
        table = found.rows("matched")
        parts += [
            table.assign(row="all controls", auc=table["unmatched_auc"]),
            table.assign(row="matched controls"),
        ]
    if found.has("matched_classes"):
        table = _common_classes(found.rows("matched_classes"))
        parts.append(table.assign(row="within " + table["cover"].map(found.cover_name)))
    data = over_fires(pd.concat(parts, ignore_index=True), ["row", "descriptor"])
    text = (
        "Controls are weighted to the burned pixels' land-cover shares, or compared within one class. What "
        "is left of the score goes beyond land cover."
    )
    tables = {"Mean AUC": wide(found, data, {"row": "controls"})}
    files = ("matched", "matched_classes")
    return Section("matched", "Beyond land cover", text + OVER_FIRES, Chart("dots", data), tables, files)


def _common_classes(table: pd.DataFrame, most: int = 10) -> pd.DataFrame:
    return table[table["cover"].isin(table["cover"].value_counts().index[:most])]


def models(found: StudyResults) -> Section:
    table = found.rows("models")
    table = table.assign(row=table["model"].map({"logistic": "tuned logistic", "lightgbm": "tuned LightGBM"}))
    summary = found.rows("summary")
    panels = {}
    for scope, title in SCOPES.items():
        own = table[table["scope"] == scope]
        probe = summary[summary["fire"].isin(own["fire"])].assign(row="probe", auc=summary[f"{scope}_auc"])
        panels[title] = over_fires(pd.concat([probe, own]).dropna(subset="fire"), ["row", "descriptor"])
    data = stack(panels)
    text = (
        "Whether tuning or a non-linear model changes the picture. Tuning sees training rows only, and uses "
        "fewer allocations than the probe."
    )
    tables = {"Mean AUC": wide(found, data, {"panel": "scored", "row": "model"})}
    return Section("models", "Other models", text + OVER_FIRES, Chart("dots", data), tables, ("models",))


def ablations(found: StudyResults) -> Section:
    names = {"raw_codes": "without dequantisation", "with_nodata": "with no-data pixels"}
    table = found.rows("ablations")
    data = over_fires(table.assign(row=table["variant"].map(names)), ["row", "descriptor"], "change")
    chart = Chart("dots", data, "Change in within-fire AUC", 0)
    text = "What two steps in the handling of a scaled int8 embedding are worth."
    tables = {"Mean change": wide(found, data, {"row": "variant"})}
    return Section("ablations", "Ablations", text + OVER_FIRES, chart, tables, ("ablations",))


def separation(found: StudyResults) -> Section:
    table = _common_classes(found.rows("describe"))
    data = over_fires(
        table.assign(row=table["cover"].map(found.cover_name)), ["row", "descriptor"], "separation"
    )
    chart = Chart("dots", data, "Gap between class means, in typical distances from a mean", 0)
    text = "How far the mean burned pixel lies from the mean control, with no model."
    tables = {"Mean separation": wide(found, data, {"row": "land"})}
    return Section("separation", "Separation", text + OVER_FIRES, chart, tables, ("describe", "components"))


def land_cover(found: StudyResults) -> Section:
    table = found.rows("land_cover")
    names = map(found.cover_name, table["cover"], table["descriptor"])
    table = table.assign(cover=list(names))
    first = table[table["descriptor"] == table["descriptor"].iloc[0]].rename(columns={"cover": "row"})
    data = over_fires(first, ["row", "descriptor"], "burned_share")
    data["other"] = over_fires(first, ["row", "descriptor"], "control_share")["value"]
    data = data.loc[(data["value"] + data["other"]).nlargest(12).index].drop(columns=["low", "high"])
    chart = Chart("dots", data, "Share of sampled pixels", 0, keys=("burned", "controls"))
    text = "The land cover of burned and control pixels, as means over fires."
    return Section("land_cover", "What burned", text, chart, {"By fire": table}, ("land_cover",))
