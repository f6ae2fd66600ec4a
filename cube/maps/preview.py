"""One picture of an area map's layers."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import shapely
from matplotlib.axes import Axes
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
    "classes": "Classes: fifths of the burnable land",
    "spread": "Spread between models",
    "applicability": "Area of applicability",
}
OUTLINE, NO_SCORE = "#08519c", "#ededed"
PANEL, LEGEND, MARGIN = 4.3, 2.25, 0.7
"""Inches."""


def _paint_codes(axes: Axes, layer: Written, style: Style, extent: Any) -> list[Any]:
    """Draw a layer of codes, and return its legend."""
    colours = np.zeros((*layer.thumbnail.shape, 4), np.uint8)
    for code, (_, colour) in style.codes.items():
        colours[layer.thumbnail == code] = rgba(colour)
    axes.imshow(colours, extent=extent)
    return [Patch(fc=c, ec="#777777", lw=0.4, label=label) for label, c in style.codes.values() if c != CLEAR]


@lettering({})
def preview(
    grid: Window,
    layers: Mapping[str, Written],
    styles: Mapping[str, Style],
    fires: Sequence[BaseGeometry],
    title: str,
    notes: Sequence[str],
) -> bytes:
    """Return a PNG of four panels, with the outlines of the training fires and notes below."""
    height, width = np.maximum(PANEL * np.array(grid.shape) / max(grid.shape), 1.9)
    page_width = 2 * (MARGIN + width + LEGEND)
    lines = [line for note in notes for line in textwrap.wrap(note, int(15.5 * (page_width - 2 * MARGIN)))]
    foot = 0.2 + 0.17 * len(lines)
    page_height = foot + 2 * (height + 0.85) + 0.5
    figure = Figure((page_width, page_height))
    inches: dict[str, Any] = {"transform": figure.dpi_scale_trans}
    figure.text(MARGIN, page_height - 0.35, title, size=14, weight="bold", **inches)
    figure.text(MARGIN, 0.15, "\n".join(lines), size=8.5, color="#333333", linespacing=1.4, **inches)
    west, south, east, north = np.array(grid.bounds) / 1000
    rings = shapely.get_rings(
        shapely.get_parts(shapely.simplify(np.array(fires, object), max(grid.shape) / 100))
    )

    for number, (name, heading) in enumerate(TITLES.items()):
        left = MARGIN + number % 2 * page_width / 2
        bottom = foot + 0.5 + (1 - number // 2) * (height + 0.85)
        axes = figure.add_axes(
            (left / page_width, bottom / page_height, width / page_width, height / page_height)
        )
        axes.set_facecolor(NO_SCORE)
        extent, handles = (west, east, south, north), []
        if styles[name].codes:
            handles = _paint_codes(axes, layers[name], styles[name], extent)
        else:
            ramp, (low, high) = (
                LinearSegmentedColormap.from_list(name, styles[name].ramp),
                layers[name].limits,
            )
            image = axes.imshow(layers[name].thumbnail, ramp, vmin=low, vmax=high, extent=extent)
            bar = figure.colorbar(image, axes.inset_axes((1.04, 0, 0.15 / width, 1)), extend="both")
            bar.set_label("log-odds" if name == "score" else "standard deviation of the score", size=8)
            bar.ax.tick_params(labelsize=8)
        if name == "classes" and layers["non_burnable"].hectares[1]:
            handles += _paint_codes(axes, layers["non_burnable"], styles["non_burnable"], extent)
        burned = layers["recently_burned"].thumbnail == 1
        if name == "classes" and burned.any() and min(burned.shape) > 1:
            axes.contourf(burned, [0.5, 1.5], colors="none", hatches=["////"], extent=extent, origin="upper")
            handles.append(Patch(fc="none", lw=0, hatch="////", label="recently burned"))
        if handles and np.isnan(layers["score"].thumbnail).any():
            handles.append(Patch(fc=NO_SCORE, ec="#777777", lw=0.4, label="no score"))
        for ring in rings:
            axes.plot(*shapely.get_coordinates(ring).T / 1000, color=OUTLINE, lw=0.8)
        if handles:
            handles += [Line2D([], [], color=OUTLINE, lw=0.8, label="training fire")] * bool(len(rings))
            axes.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
        axes.set(xlim=(west, east), ylim=(south, north), anchor="NW")
        axes.set_title(heading, size=10.5, loc="left")
        axes.set_xlabel(f"km, EPSG:{grid.epsg}", size=8)
        axes.locator_params(nbins=5)
        axes.ticklabel_format(useOffset=False, style="plain")
        axes.tick_params(labelsize=8)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130)
    return picture.getvalue()
