"""A study's result tables, with what is needed to word and colour them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
import scipy

from embercube.analysis.protocol.means import mean_by, rows_where
from embercube.analysis.protocol.sample import Features
from embercube.reporting.reasons import causes
from embercube.runs.job import Job
from embercube.study.descriptors import features_of, meanings_of

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#222222", "#56B4E9", "#999999")
"""After Okabe and Ito's palette, which readers with any common colour blindness can tell apart."""
MARKERS = "osD^vpX"
"""One fewer than the colours, so that no pair of colour and marker repeats before the 57th descriptor."""
Style = tuple[str, str]
FEWEST_FIRES = 3
"""For an interval over fires. A smooth map can hit one or two scars by luck."""


@dataclass(frozen=True)
class StudyResults:
    """The results, and the part that each descriptor plays in them.

    Attributes
    ----------
    descriptors
        Descriptors and combinations, in the study's order.
    embeddings, reference
        The embeddings, and the descriptor against which gains are measured.
    classes
        Names of land-cover codes, by descriptor.
    meanings, columns
        What each descriptor is in plain words, and its columns.
    """

    tables: Mapping[str, pd.DataFrame]
    descriptors: Sequence[str]
    embeddings: Sequence[str] = ()
    reference: str | None = None
    has_indices: bool = False
    """Whether the reference is Sentinel-2."""
    classes: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    block_m: float | None = 5000
    """None if a table brought its own blocks."""
    undated: Sequence[str] = ()
    """The descriptors with values of the user's own, which may postdate the fire."""
    meanings: Mapping[str, str] = field(default_factory=dict)
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    reference_chosen: bool = False
    """Whether the user named the reference."""

    @classmethod
    def of(cls, job: Job, tables: Mapping[str, pd.DataFrame]) -> "StudyResults":
        study, features = job.study, features_of(job.study, job.layers)
        return replace(
            cls.of_table(tables, features, study.evaluate.reference, study.labels.block_m),
            classes={name: job.layers[name].classes for name in features.class_maps(features.sources)},
            undated=[name for name in job.layers if study.descriptors[name].own_files],
            meanings=meanings_of(study, job.layers),
        )

    @classmethod
    def of_table(
        cls, tables: Mapping[str, pd.DataFrame], features: Features, asked: str | None, block_m: float | None
    ) -> "StudyResults":
        """`asked` is the reference that the user named, if any."""
        reference, names = features.reference(asked), list(features.columns)
        return cls(
            tables,
            names,
            [name for name in features.embeddings if name != reference],
            reference,
            reference == features.from_source("sentinel2"),
            {name: {} for name in features.class_maps(names)},
            block_m,
            names,
            {name: _listed(own) for name, own in features.columns.items()},
            features.columns,
            asked is not None,
        )

    @property
    def styles(self) -> dict[str, Style]:
        """Each descriptor's colour and marker."""
        return {
            name: (COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)])
            for number, name in enumerate(self.descriptors)
        }

    @property
    def compared(self) -> list[str]:
        """The descriptors that must beat the reference. None if the reference is a mere default."""
        if self.embeddings or not (self.reference_chosen or self.has_indices):
            return list(self.embeddings)
        return [name for name in self.descriptors if name != self.reference]

    def has(self, *names: str) -> bool:
        return all(len(self.tables.get(name, ())) for name in names)

    def rows(self, name: str, **where: Any) -> pd.DataFrame:
        return rows_where(self.tables[name], **where)

    def by_fire(self, name: str, column: str = "auc", **where: Any) -> pd.Series:
        """Return each fire's mean of a column, for the fires that have one."""
        if not self.has(name):
            return pd.Series(dtype=float)
        return mean_by(self.rows(name, **where), ["fire"], column).dropna()

    def why_skipped(self, experiment: str) -> str:
        """Say why an experiment has no result."""
        if self.has("skipped") and len(rows := self.rows("skipped", experiment=experiment)):
            return (
                f"The most common reason: {str(causes(rows['reason']).value_counts().index[0]).rstrip('.')}."
            )
        ran = experiment in self.tables
        return "No fire gave a result." if ran else f"The {experiment} experiment was not run."

    def cover_name(self, code: str, descriptor: str | None = None) -> str:
        """Name a class of a categorical descriptor, by default of the land-cover map."""
        names = self.classes.get(descriptor or next(iter(self.classes), ""), {})
        known = {str(number): name for number, name in names.items()} | {"all": "all land"}
        return known.get(code.removesuffix(".0"), f"class {code}")


def _listed(columns: Sequence[str]) -> str:
    if len(columns) > 4:
        return f"{len(columns):,} columns of the table, {columns[0]} to {columns[-1]}"
    return f"the table's {', '.join(columns)}"


def interval(values: pd.Series) -> tuple[float, float] | None:
    """Return the 95 % t interval of the mean over fires, if there are enough of them."""
    if len(values) < FEWEST_FIRES:
        return None
    half = scipy.special.stdtrit(len(values) - 1, 0.975) * values.sem()
    return values.mean() - half, values.mean() + half


def same_fires(table: pd.DataFrame, step: str) -> pd.DataFrame:
    """Return the mean `auc` by `fire, descriptor` and step, with the same fires at a descriptor's every step.

    The steps that most fires have are taken first, for as long as half of the fires have them all.
    """
    means = mean_by(table, ["descriptor", "fire", step]).dropna()
    kept = []
    for _, own in means.groupby(level="descriptor", sort=False):
        grid = own.unstack(step)
        order = grid.count().sort_values(ascending=False, kind="stable").index
        complete = grid[order].notna().cummin(axis=1).sum()
        steps = complete.index[2 * complete >= complete.iloc[0]]
        kept.append(grid[steps].dropna().stack())
    return (pd.concat(kept) if kept else means).reset_index(name="auc")


def over_fires(table: pd.DataFrame, keys: Sequence[str], column: str = "auc") -> pd.DataFrame:
    """Average within each fire, then give the mean (`value`), range and number of the fires."""
    own = mean_by(table, ["fire", *keys], column).dropna()
    groups = own.groupby(level=list(keys), sort=False)
    return groups.agg(value="mean", low="min", high="max", fires="count").reset_index()


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
