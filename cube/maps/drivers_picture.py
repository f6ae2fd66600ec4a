"""One picture of a map's drivers: each descriptor's importance, and the score's responses."""

import io
import math

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from embercube.cube.maps.lettering import lettering

COLUMNS, MOST_PANELS = 4, 12
WIDTH, HEIGHT = 3.1, 2.6
"""Of a panel with its labels, in inches."""
COLOUR = "#bd0026"
SETTINGS = {"font.size": 8, "axes.titlesize": 9, "axes.spines.top": False, "axes.spines.right": False}


def _importance(axes: Axes, drivers: pd.DataFrame) -> None:
    places = range(len(drivers))
    axes.barh(places, drivers["importance"], 0.6, color=COLOUR)
    axes.hlines(places, drivers["low"].astype(float), drivers["high"].astype(float), color="#252525", lw=1)
    axes.set_yticks(places, [name[:12] for name in drivers["descriptor"]])
    axes.invert_yaxis()
    axes.locator_params("x", nbins=4)
    axes.set(title="Importance", xlabel="Held-out fire AUC lost without it")


def _title(descriptor: str, feature: str) -> str:
    band = feature.removeprefix(f"{descriptor}_").replace("fire_density@3000m", "log density at 3 km")
    return f"{descriptor}: {band}"[:36]


def _response(axes: Axes, feature: str, rows: pd.DataFrame, limits: tuple[float, float]) -> None:
    if rows["class"].notna().any():
        rows = rows.nlargest(20, "land_share").sort_values("effect", ascending=False)
        axes.bar(range(len(rows)), rows["effect"], color=COLOUR)
        axes.set_xticks(range(len(rows)), [str(name)[:9] for name in rows["class"]], rotation=90, size=7)
    else:
        axes.plot(rows["value"], rows["effect"], color=COLOUR)
        axes.locator_params("x", nbins=4)
    axes.axhline(0, color="#999999", lw=0.6)
    axes.locator_params("y", nbins=4)
    axes.set(title=_title(rows["descriptor"].iloc[0], feature), ylim=limits, ylabel="Change in score")


@lettering(SETTINGS)
def drivers_picture(drivers: pd.DataFrame, responses: pd.DataFrame, title: str) -> bytes:
    """Return a PNG of the importances, then of the responses that span most, all on one scale."""
    effects = responses.groupby("feature", sort=False)["effect"]
    first = int(len(drivers) > 0)
    features = (effects.max() - effects.min()).nlargest(MOST_PANELS - first).index
    rows = math.ceil((first + len(features)) / COLUMNS)
    height = HEIGHT * rows + 0.5
    figure = Figure((WIDTH * COLUMNS, height))
    figure.suptitle(title, x=0.01, y=1 - 0.12 / height, ha="left", size=13, weight="bold")
    margins = {"left": 0.075, "right": 0.99, "top": 1 - 0.75 / height, "bottom": 0.6 / height}
    places = figure.add_gridspec(rows, COLUMNS, wspace=0.32, hspace=0.5, **margins)
    if first:
        _importance(figure.add_subplot(places[0]), drivers)
    low, high = responses["effect"].min(), responses["effect"].max()
    pad = 0.05 * (high - low) or 1
    for number, feature in enumerate(features, first):
        own = responses[responses["feature"] == feature]
        _response(figure.add_subplot(places[number]), feature, own, (low - pad, high + pad))
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110, pil_kwargs={"compress_level": 1})
    return picture.getvalue()
