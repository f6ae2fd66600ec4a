"""Draw a chart once, and save it as PNG and PDF. Margins are worked out, since fitting them is slow."""

import io
import math
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from embercube.analysis import registry
from embercube.cube.maps.lettering import lettering
from embercube.reporting.charts import AnyChart, Chart, ExperimentChart
from embercube.reporting.results import Style

WIDTH = 7.2
"""Inches, as are all lengths here: a journal's two columns."""
DPI = 220
LETTER, LINE = 0.062, 0.125
INK, FAINT = "#22262b", "#e3e5e8"
SIMULATED = "SIMULATED DATA"
SETTINGS: dict[Any, Any] = {
    "font.size": 7.5,
    "pdf.fonttype": 42,
    "axes.titlesize": 8,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.titlepad": 4,
    "axes.edgecolor": "#9aa0a6",
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "grid.linewidth": 0.5,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
}


def render(chart: AnyChart, styles: Mapping[str, Style], simulated: bool) -> dict[str, bytes]:
    """Return the figure's files by suffix."""
    files = {}
    with lettering(SETTINGS):
        figure = draw(chart, styles, simulated)
        notes = {"Title": SIMULATED} if simulated else {}
        for suffix, more in (("png", {}), ("pdf", {"CreationDate": None})):
            buffer = io.BytesIO()
            figure.savefig(buffer, format=suffix, dpi=DPI, metadata=notes | more)
            files[suffix] = buffer.getvalue()
    return files


def draw(chart: AnyChart, styles: Mapping[str, Style], simulated: bool) -> Figure:
    figure = _plug_in(chart) if isinstance(chart, ExperimentChart) else _built_in(chart, styles)
    if simulated:
        corner = 1 - 0.06 / WIDTH, 0.05 / figure.get_figheight()
        figure.text(*corner, SIMULATED, ha="right", va="bottom", color="#a33a00", size=7)
    return figure


def _plug_in(chart: ExperimentChart) -> Figure:
    figure = Figure((WIDTH, 3), layout="constrained")
    if paint := registry.load(chart.experiment).figure:
        paint(chart.tables, figure.add_subplot())
    return figure


def _built_in(chart: Chart, styles: Mapping[str, Style]) -> Figure:
    data = chart.data if "panel" in chart.data else chart.data.assign(panel="")
    panels = {str(name): rows for name, rows in data.groupby("panel", sort=False)}
    if chart.kind == "matrix":
        return _matrix(chart, panels)
    present = set(data["descriptor"])
    used = {name: style for name, style in {**styles, **chart.styles}.items() if name in present}
    return (_dots if chart.kind == "dots" else _curves)(chart, panels, used)


def _short(name: object, width: int = 30, lines: int = 2) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    parts = textwrap.wrap(text, width) or [""]
    return "\n".join(parts[:lines]) + "…" * (len(parts) > lines)


def _length(labels: Iterable[str]) -> float:
    """Estimate the longest line's length. Capitals and CJK letters are wide."""
    lines = [line for label in labels for line in label.split("\n")]
    return LETTER * max(
        sum(1.25 if c.isupper() else 1 if c.isascii() else 1.3 for c in line) for line in lines
    )


def _frame(
    count: int, across: int, height: float, left: float, right: float, below: float, gap: float, above: float
) -> tuple[Figure, list[Axes]]:
    """Lay out panels of one height in rows, each with room for a title above and for labels below."""
    width = (WIDTH - left - right - gap * (across - 1)) / across
    step = 0.22 + height + below
    total = above + step * math.ceil(count / across) + 0.1
    figure, axes = Figure((WIDTH, total)), []
    for number in range(count):
        row, column = divmod(number, across)
        x, y = left + column * (width + gap), total - above - step * (row + 1) + below
        axes.append(figure.add_axes((x / WIDTH, y / total, width / WIDTH, height / total)))
    return figure, axes


def _key(chart: Chart, styles: Mapping[str, Style]) -> tuple[list[Line2D], int, float]:
    """Return the legend's entries, how many fit in a line, and its height."""
    entries = [
        Line2D([], [], color=colour, marker=marker, ms=4.5, ls="", label=_short(name, lines=1))
        for name, (colour, marker) in styles.items()
    ]
    for text, face in zip(chart.keys, ("#666666", "white"), strict=False):
        entries.append(Line2D([], [], color="#666666", marker="o", mfc=face, ms=4.5, ls="", label=text))
    lengths = [_length([str(entry.get_label())]) + 0.3 for entry in entries]
    across = len(entries) if sum(lengths) < WIDTH - 0.2 else max(1, int((WIDTH - 0.2) / max(lengths)))
    return entries, across, 0.1 + 0.16 * math.ceil(len(entries) / across)


def _legend(figure: Figure, entries: list[Line2D], across: int) -> None:
    spacing = {"handletextpad": 0.1, "columnspacing": 1.0, "borderaxespad": 0.2}
    figure.legend(handles=entries, ncols=across, loc="upper center", frameon=False, **spacing)


def _limits(rows: pd.DataFrame, line: float | None) -> tuple[float, float]:
    columns = [column for column in ("value", "low", "high", "other") if column in rows]
    values = np.append(rows[columns].to_numpy(float), [] if line is None else [line])
    values = values[np.isfinite(values)]
    margin = 0.05 * np.ptp(values) or 0.05
    return values.min() - margin, values.max() + margin


def _dots(chart: Chart, panels: dict[str, pd.DataFrame], styles: dict[str, Style]) -> Figure:
    everything = pd.concat(panels.values())
    places = pd.Index(chart.data["row"].unique())
    labels = [_short(name) for name in places]
    crowd = everything.groupby("row")["descriptor"].nunique().max()
    pitch = max(0.085 * crowd + 0.1, 0.06 + LINE * max(label.count("\n") + 1 for label in labels))
    entries, across, above = _key(chart, styles)
    height = max(pitch * len(places), 0.6)
    figure, axes = _frame(len(panels), len(panels), height, _length(labels) + 0.2, 0.15, 0.38, 0.2, above)
    _legend(figure, entries, across)
    for ax, (title, rows) in zip(axes, panels.items(), strict=True):
        for shaded in range(0, len(places), 2):
            ax.axhspan(shaded - 0.5, shaded + 0.5, color="#f5f6f7", lw=0, zorder=0)
        for number, (name, (colour, marker)) in enumerate(styles.items()):
            own = rows[rows["descriptor"] == name]
            if own.empty:
                continue
            shift = (number - (len(styles) - 1) / 2) * 0.8 / len(styles) if crowd > 1 else 0
            y = places.get_indexer(own["row"]) + shift
            if "low" in own:
                ends = np.column_stack([own["low"], own["high"], np.full(len(own), np.nan)]).astype(float)
                ax.plot(ends.ravel(), y.repeat(3), color=colour, lw=1.1, alpha=0.55)
            if "cloud" in own:
                heights = y.repeat(own["cloud"].map(len))
                ticks = np.concatenate(own["cloud"].tolist())
                ax.plot(ticks, heights, "|", color=colour, ms=4, mew=0.5, alpha=0.5)
            if "other" in own:
                ax.plot(own["other"], y, marker, color=colour, mfc="white", ms=3.8, mew=0.8)
            ax.plot(own["value"], y, marker, color=colour, ms=4.2, mec="white", mew=0.3)
        line = None if chart.own_scales else chart.line
        if line is not None:
            ax.axvline(line, color="#666666", lw=0.7, ls=(0, (3, 2)), zorder=1)
        ax.set(xlim=_limits(rows if chart.own_scales else everything, line), ylim=(len(places) - 0.5, -0.5))
        ax.set(title=title, xlabel=chart.x_labels.get(title, chart.label))
        ax.set_yticks([])
        ax.xaxis.set_major_locator(MaxNLocator(6 if len(panels) < 3 else 4, steps=[1, 2, 5, 10]))
        ax.grid(axis="x")
        ax.spines["left"].set_visible(False)
    axes[0].set_yticks(range(len(places)), labels)
    return figure


def _curves(chart: Chart, panels: dict[str, pd.DataFrame], styles: dict[str, Style]) -> Figure:
    entries, across, above = _key(chart, styles)
    side = 1.3 if len(panels) == 1 else 0
    figure, axes = _frame(len(panels), len(panels), 2.1, 0.55 + side, 0.15 + side, 0.42, 0.25, above)
    _legend(figure, entries, across)
    for ax, (title, rows) in zip(axes, panels.items(), strict=True):
        ticks = np.unique(rows["x"].to_numpy(float))
        smallest = ticks[ticks > 0].min(initial=np.inf)

        def place(x: Any, log: bool = title in chart.log_x, zero: float = min(smallest, 1e9) / 2) -> Any:
            return np.log2(np.maximum(x, zero)) if log else x

        for number, (name, (colour, marker)) in enumerate(styles.items()):
            own = rows[rows["descriptor"] == name].sort_values("x")
            x, dense = place(own["x"].to_numpy(float)), len(own) >= 20
            if "low" in own and dense:
                ax.fill_between(x, own["low"], own["high"], color=colour, alpha=0.15, lw=0)
            elif "low" in own:
                x = x + (number - (len(styles) - 1) / 2) * 0.015 * np.ptp(place(ticks))
                ax.vlines(x, own["low"], own["high"], color=colour, alpha=0.45, lw=0.9)
            ax.plot(x, own["value"], color=colour, marker="" if dense else marker, ms=3.8, lw=1.2)
        if title in chart.log_x:
            shown = ticks if len(ticks) <= 9 else 10.0 ** np.arange(-9, 9)
            shown = shown[(shown >= ticks[0]) & (shown <= ticks[-1])]
            shown = shown if len(shown) > 1 else ticks[[0, -1]].round()
            ax.set_xticks(place(shown), [f"{tick:g}" for tick in shown])
        else:
            whole = bool((ticks % 1 == 0).all())
            ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole))
        if chart.line is not None:
            ax.axhline(chart.line, color="#666666", lw=0.7, ls=(0, (3, 2)), zorder=1)
        if chart.diagonal:
            ax.plot([0, 1], [0, 1], color="#666666", lw=0.7, ls=(0, (3, 2)), zorder=1)
        ax.set(title=title, xlabel=chart.x_labels[title], ylim=_limits(chart.data, chart.line))
        ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        ax.tick_params(labelleft=ax is axes[0])
        ax.grid(axis="y")
    axes[0].set_ylabel(chart.label)
    return figure


def _matrix(chart: Chart, panels: dict[str, pd.DataFrame]) -> Figure:
    names = list(dict.fromkeys([*chart.data["column"], *chart.data["row"]]))
    size, across = len(names), min(len(panels), 3 if len(names) <= 12 else 2)
    labels = [f"{_short(name, 22, 1)} ({number})" for number, name in enumerate(names, 1)]
    left, gap = _length(labels) + 0.35, 0.15
    side = min((WIDTH - left - 0.8 - gap * (across - 1)) / across, max(0.42 * size, 1.3))
    right = WIDTH - left - side * across - gap * (across - 1)
    figure, axes = _frame(len(panels), across, side, left, right, 0.36, gap, 0.05)
    middle = chart.line or 0
    colours = mpl.colormaps["PuOr_r"].with_extremes(bad="#d9dcdf")
    letters = min(7.5, 60 * side / size)
    for number, (ax, (title, rows)) in enumerate(zip(axes, panels.items(), strict=True)):
        grid = rows.pivot(index="row", columns="column", values="value").reindex(index=names, columns=names)
        values, edges = grid.to_numpy(float), np.arange(size + 1) - 0.5
        cells = ax.pcolormesh(
            edges, edges, values, cmap=colours, vmin=2 * middle - 1, vmax=1, ec="white", lw=0.4
        )
        for y, x in np.argwhere(np.isfinite(values)) if side / size > 0.2 else ():
            ink = "white" if abs(values[y, x] - middle) > 0.5 * (1 - middle) else INK
            ax.text(x, y, f"{values[y, x]:.2f}", ha="center", va="center", size=5.5, color=ink)
        step = 1 if size <= 12 else 2
        ax.set(title=_short(title, lines=1), xlabel=chart.x_labels["column"], ylim=(size - 0.5, -0.5))
        ax.set_xticks(range(0, size, step), map(str, range(1, size + 1, step)), size=letters)
        ax.set_yticks([])
        ax.spines[:].set_visible(False)
        if number % across == 0:
            ax.set_yticks(range(size), labels, size=letters)
            ax.set_ylabel(chart.x_labels["row"])
    box = axes[across - 1].get_position()
    bar = figure.colorbar(cells, figure.add_axes((box.x1 + 0.15 / WIDTH, box.y0, 0.09 / WIDTH, box.height)))
    bar.set_ticks([2 * middle - 1, middle, 1])
    bar.set_label(chart.label)
    bar.ax.spines[:].set_visible(False)
    return figure
