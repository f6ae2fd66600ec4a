"""What a figure shows, as a small tidy table that travels to a worker to be drawn."""

from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

from embercube.reporting.results import Style


@dataclass(frozen=True, eq=False)
class Chart:
    """One figure. Its data may have a `panel` column, which splits it into panels side by side.

    Parameters
    ----------
    kind, data
        `dots`: `row, descriptor, value`, and optionally `low, high` (a bar), `other` (a hollow marker) and
        `cloud` (a list of values). `curves`: `x, descriptor, value`, and optionally `low, high`.
        `matrix`: `row, column, value`.
    label
        Names the values.
    line
        A value to mark, such as chance; for a matrix, the middle of a colour scale that ends at 1.
    x_labels
        For curves, the name of each panel's x axis. For a matrix, the names of its `row` and `column`.
    log_x
        The panels whose x axis is logarithmic.
    keys
        What the filled and the hollow markers stand for, where there are both.
    styles
        For series that are not descriptors.
    """

    kind: Literal["dots", "curves", "matrix"]
    data: pd.DataFrame
    label: str = "ROC AUC"
    line: float | None = 0.5
    x_labels: dict[str, str] = field(default_factory=dict)
    log_x: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    styles: dict[str, Style] = field(default_factory=dict)
    own_scales: bool = False
    """Whether each panel of dots has its own axis, with no line."""
    diagonal: bool = False
    """Whether curves are shown against y = x."""


@dataclass(frozen=True, eq=False)
class ExperimentChart:
    """The figure that an experiment of another package draws from its tables."""

    experiment: str
    tables: dict[str, pd.DataFrame]


AnyChart = Chart | ExperimentChart


@dataclass(frozen=True, eq=False)
class Section:
    """An experiment's part of the page: a figure, how to read it, and its tables by caption."""

    name: str
    title: str
    text: str
    chart: AnyChart | None
    tables: dict[str, pd.DataFrame]
    files: tuple[str, ...]
    """The result tables that hold the rest."""
