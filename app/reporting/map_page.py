"""Put an area map's page together from the map's finished files."""

import io
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from embercube.cube.area import Area
from embercube.cube.maps.styles import CLASSES
from embercube.cube.maps.zones import SHARES
from embercube.maps.record import notes, summary_cells
from embercube.maps.verdict import FEW_FIRES
from embercube.reporting.area_map import area_map
from embercube.reporting.line_chart import line_chart
from embercube.reporting.markup import render
from embercube.runs.output import Output

MODELS = {
    "map": "This method",
    "forest": "The usual random forest",
    "history": "Fire density alone",
    "static": "Without the yearly descriptors",
}
PARTS = (
    *("north-west", "north", "north-east"),
    *("west", "centre", "east"),
    *("south-west", "south", "south-east"),
)
NAME_COLUMN = re.compile("name|nom|naam|navn|nazw|nimi|onoma", re.IGNORECASE)
MOST_RESPONSES = 9
MOST_CLASSES = 10
"""Of a descriptor, those whose effect is shown."""


def map_page(folder: Output, area: Area, fires: gpd.GeoDataFrame, files: list[str], is_own: bool) -> str:
    """Return the page of the map whose `files` lie in a folder. `is_own`: it trained its model."""
    record = folder.read_json("map.json")

    def table(name: str) -> pd.DataFrame:
        if f"{name}.csv" not in files:
            return pd.DataFrame()
        text = dict.fromkeys(("descriptor", "feature", "class"), str)
        data = io.BytesIO((folder / f"{name}.csv").read())
        return pd.read_csv(data, dtype=text, keep_default_na=False, na_values=[""])

    zones = _zones(folder) if "zones.gpkg" in files else None
    shown, classes = area_map(folder, record, area, fires, zones)
    _, *method, _ = notes(record)
    return render(
        "map.html",
        record=record,
        place=record["name"].removesuffix(f"-{record['year']}"),
        simulated=record["simulated"],
        is_own=is_own,
        map=shown,
        classes=_classes(table("classes")),
        where=_where(classes),
        zones=None if zones is None else _zone_table(zones),
        responses=_responses(table("responses"), [row["descriptor"] for row in record["drivers"]]),
        test=_backtest(record, table("backtest"), table("backtest_curve")),
        models=MODELS,
        method=method,
        files=sorted(name for name in files if not name.endswith(".qml")),
    )


def _classes(classes: pd.DataFrame) -> pd.DataFrame:
    columns = {"class": classes["label"], "score above": classes["above"], "up to": classes["up_to"]}
    sizes = {"area (ha)": classes["ha"].round(), "burnable land (%)": (100 * classes["share"]).round()}
    return pd.DataFrame(columns | sizes)[::-1]


def _where(classes: np.ndarray) -> dict[str, float]:
    """Return the three ninths of the map that hold most of the highest class, with their shares of it."""
    ninths = [part for rows in np.array_split(classes, 3) for part in np.array_split(rows, 3, axis=1)]
    counts = pd.Series([np.count_nonzero(part == len(CLASSES)) for part in ninths], PARTS)
    shares = (counts / max(counts.sum(), 1)).nlargest(3)
    return shares[shares >= 0.05].to_dict()


def _zones(folder: Output) -> gpd.GeoDataFrame | None:
    """Return the zones that the map reaches, by rank, named by the likeliest of their own columns."""
    with tempfile.TemporaryDirectory(prefix="embercube-map-") as scratch:
        (copy := Path(scratch, "zones.gpkg")).write_bytes((folder / "zones.gpkg").read())
        zones = gpd.read_file(copy)
    if (zones := zones[zones["mapped_ha"] > 0]).empty:
        return None
    own = zones.iloc[:, : zones.columns.get_loc("rank")]
    column = max(
        own,
        key=lambda name: (
            not pd.api.types.is_numeric_dtype(own[name]) and own[name].nunique() >= len(own) / 2,
            bool(NAME_COLUMN.search(name)),
            own[name].nunique(),
        ),
    )
    names = own[column].convert_dtypes().astype("string").fillna("unnamed")
    return zones.assign(zone=names)


def _zone_table(zones: gpd.GeoDataFrame) -> pd.DataFrame:
    shares = {"very high": SHARES[-1], "high": SHARES[-2]}
    shares |= {"applicable": "applicable_share", "recently burned": "recently_burned_share"}
    table = pd.DataFrame(zones[["rank", "zone", "mean_score"]])
    table["burnable (ha)"] = zones["burnable_ha"].round()
    for name, column in shares.items():
        table[f"{name} (%)"] = (100 * zones[column]).round().astype("Int64")
    return table


def _responses(responses: pd.DataFrame, order: list[str]) -> list[dict[str, Any]]:
    """Return a chart of each leading feature, the most important descriptor's first."""
    if responses.empty:
        return []
    place = responses["descriptor"].map({name: number for number, name in enumerate(order)})
    groups = responses.loc[place.sort_values(kind="stable").index].groupby(
        ["descriptor", "feature"], sort=False
    )
    heights, charts = [0, *responses["effect"][responses["class"].isna()]], []
    for (descriptor, feature), own in list(groups)[:MOST_RESPONSES]:
        band = feature.removeprefix(f"{descriptor}_").replace("_", " ")
        band = re.sub(r"^fire density@(\d+)m$", r"log density at \1 m", band)
        chart: dict[str, Any] = {"title": f"{descriptor}: {band}"}
        if own["class"].isna().all():
            chart["curve"] = line_chart({"map": (own["value"], own["effect"])}, heights)
        else:
            common = own.nlargest(MOST_CLASSES, "land_share").sort_values("effect", ascending=False)
            names = common["class"].str.replace(r"^(\d+)$", r"class \1", regex=True)
            chart["bars"] = list(zip(names, common["effect"], strict=True))
            chart["title"] += f" (the {MOST_CLASSES} commonest)" * (len(own) > MOST_CLASSES)
        charts.append(chart)
    return charts


def _backtest(record: Mapping[str, Any], years: pd.DataFrame, curves: pd.DataFrame) -> dict[str, Any] | None:
    if not record["backtest_summary"]:
        return None
    rows = {row["model"]: row for row in record["backtest_summary"]}
    header, cells = summary_cells([row | {"model": MODELS[name]} for name, row in rows.items()])
    header[3], header[5] = "lead in fire AUC", "lead in area AUC"
    years = years[years["scope"] == "overall"]
    aucs = years.pivot(index="year", columns="model", values="fire_auc").reindex(columns=list(rows))
    own = years[years["model"] == "map"].set_index("year")
    sizes = {"fires": own["fires"], "burned (ha)": own["burned_ha"].round()}

    # Each year counts by its burned area, as in the summary's share in the top fifth.
    curves = curves[curves["scope"] == "overall"].merge(years[["year", "model", "burned_ha"]])
    curves["found_ha"] = curves["burned_share"] * curves["burned_ha"]
    sums = curves.groupby(["model", "land_share"])[["found_ha", "burned_ha"]].sum()
    found = 100 * sums["found_ha"] / sums["burned_ha"]
    compared = [name for name in rows if name != "static"]
    lines = {name: (100 * found[name].index, found[name]) for name in reversed(compared)}
    return {
        "headline": record["backtest"].partition(". ")[0],
        "span": " to ".join(map(str, sorted({own.index.min(), own.index.max()}))),
        "is_small": rows["map"]["fires"] < FEW_FIRES,
        "rows": {name: rows[name] for name in compared},
        "summary": pd.DataFrame(cells, columns=header),
        "years": pd.DataFrame(sizes).join(aucs.rename(columns=MODELS)).reset_index(),
        "curve": line_chart({"chance": ([0, 100], [0, 100]), **lines}, [0, 100], "%"),
    }
