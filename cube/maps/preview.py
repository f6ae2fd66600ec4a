"""One picture of an area map's layers."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from shapely.geometry.base import BaseGeometry

from embercube.cube.grid import Window
from embercube.cube.maps.layers import Written
from embercube.cube.maps.lettering import lettering
from embercube.cube.maps.styles import CLEAR, Style, rgba

TITLES = {
    "score": "Relative score",
    "classes": "Classes of the burnable land",
    "spread": "Spread between models",
    "applicability": "Area of applicability",
}
SCALES = {"score": "log-odds", "spread": "standard deviation of the score"}
OUTLINE, NO_SCORE = "#08306b", "#f4f4f4"
MOST_OUTLINES = 50
PANEL, LEGEND, MARGIN, LINE = 4.6, 2.1, 0.6, 0.17
"""Inches."""


def _overlay(axes: Axes, layer: Written, style: Style, extent: Any) -> list[Any]:
    """Draw a layer of codes, and return its legend."""
    shown = {code: entry for code, entry in style.codes.items() if entry[1] != CLEAR}
    colours = np.zeros((256, 4), np.uint8)
    colours[list(shown)] = [rgba(colour) for _, colour in shown.values()]
    axes.imshow(
        colours[np.nan_to_num(layer.thumbnail, nan=255).astype(int)], extent=extent, interpolation="nearest"
    )
    return [Patch(fc=colour, ec="#777777", lw=0.4, label=label) for label, colour in shown.values()]


def _ramp(axes: Axes, name: str, layer: Written, style: Style, extent: Any, width: float) -> None:
    colours, (low, high) = LinearSegmentedColormap.from_list(name, style.ramp), layer.limits
    image = axes.imshow(layer.thumbnail, colours, vmin=low, vmax=high, extent=extent, interpolation="nearest")
    bar = axes.figure.colorbar(
        image, axes.inset_axes((1 + 0.15 / width, 0, 0.15 / width, 0.6)), extend="both"
    )
    bar.set_label(SCALES[name])
    bar.ax.locator_params(nbins=5)


def _fires(axes: Axes, fires: Sequence[BaseGeometry]) -> list[Any]:
    """Outline fires, unless they are so many as to hide the map, and return their legend."""
    if not 0 < len(fires) <= MOST_OUTLINES:
        return []
    rings = shapely.get_exterior_ring(shapely.get_parts(fires))
    axes.add_collection(
        LineCollection([shapely.get_coordinates(r) / 1000 for r in rings], color=OUTLINE, lw=0.8)
    )
    return [Line2D([], [], color=OUTLINE, lw=0.8, label="training fire")]


@lettering({"font.size": 8})
def preview(
    grid: Window,
    layers: Mapping[str, Written],
    styles: Mapping[str, Style],
    fires: Sequence[BaseGeometry],
    title: str,
    notes: Sequence[str],
) -> bytes:
    """Return a PNG of four panels, with the first note above them and the others below."""
    height, width = np.maximum(PANEL * np.array(grid.shape) / max(grid.shape), 1.9)
    page_width = 2 * (MARGIN + width + LEGEND)
    letters = int(15.5 * (page_width - 2 * MARGIN))
    above, *rest = (textwrap.wrap(note, letters) for note in notes)
    below = [line for lines in rest for line in lines]
    foot, head = 0.2 + LINE * len(below), 0.55 + LINE * len(above)
    page_height = foot + 2 * (height + 0.85) + head
    figure = Figure((page_width, page_height))
    inches: dict[str, Any] = {"transform": figure.dpi_scale_trans, "linespacing": 1.4}
    figure.text(MARGIN, page_height - 0.35, title, size=14, weight="bold", **inches)
    figure.text(MARGIN, page_height - 0.5, "\n".join(above), size=8.5, va="top", **inches)
    figure.text(MARGIN, 0.15, "\n".join(below), size=8.5, color="#333333", **inches)
    west, south, east, north = np.array(grid.bounds) / 1000
    extent = west, east, south, north

    for number, (name, heading) in enumerate(TITLES.items()):
        left = MARGIN + number % 2 * page_width / 2
        bottom = foot + 0.5 + (1 - number // 2) * (height + 0.85)
        axes = figure.add_axes(
            (left / page_width, bottom / page_height, width / page_width, height / page_height)
        )
        axes.set_facecolor(NO_SCORE)
        handles = []
        if styles[name].codes:
            handles += _overlay(axes, layers[name], styles[name], extent)[::-1]
        else:
            _ramp(axes, name, layers[name], styles[name], extent, width)
        for mask in ("non_burnable", "recently_burned") if name == "classes" else ("non_burnable",):
            if layers[mask].hectares[1]:
                handles += _overlay(axes, layers[mask], styles[mask], extent)
        if name == "score":
            handles += _fires(axes, fires)
        if np.isnan(layers["score"].thumbnail).any():
            handles.append(Patch(fc=NO_SCORE, ec="#777777", lw=0.4, label="no score"))
        if handles:
            axes.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        axes.set(xlim=(west, east), ylim=(south, north), anchor="NW")
        axes.set_title(heading, size=10.5, loc="left", y=1)
        axes.set_xlabel(f"km, {grid.crs}" if isinstance(grid.epsg, int) else "km")
        axes.locator_params(nbins=4)
        axes.ticklabel_format(useOffset=False, style="plain")
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=115, pil_kwargs={"compress_level": 1})
    return picture.getvalue()
