"""A study's result tables, with what is needed to word and colour them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from embercube.analysis.protocol.means import mean_by, rows_where
from embercube.runs.job import Job
from embercube.study.descriptors import features_of

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#222222", "#56B4E9", "#999999")
"""After Okabe and Ito's palette, which readers with any common colour blindness can tell apart."""
MARKERS = "osD^vpX"
"""One fewer than the colours, so that no pair of colour and marker repeats before the 57th descriptor."""
Style = tuple[str, str]


@dataclass(frozen=True)
class StudyResults:
    """The results, and the part that each descriptor plays in them.

    Attributes
    ----------
    descriptors
        Descriptors and combinations, in the study's order.
    embeddings, reference
        The embeddings, and the descriptor with which they are compared.
    classes
        Names of land-cover codes, by descriptor.
    """

    tables: Mapping[str, pd.DataFrame]
    descriptors: Sequence[str]
    embeddings: Sequence[str] = ()
    reference: str | None = None
    has_indices: bool = False
    """Whether the reference is Sentinel-2."""
    classes: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    block_m: float = 5000
    rasters: Sequence[str] = ()
    """The user's own descriptors, whose dates are not known."""

    @classmethod
    def of(cls, job: Job, tables: Mapping[str, pd.DataFrame]) -> "StudyResults":
        features = features_of(job.study, job.layers)
        reference = features.reference(job.study.evaluate.reference)
        return cls(
            tables,
            list(features.columns),
            [name for name in features.embeddings if name != reference],
            reference,
            reference == features.from_source("sentinel2"),
            {name: job.layers[name].classes for name in features.class_maps(features.sources)},
            job.study.labels.block_m,
            [name for name, source in features.sources.items() if source == "raster"],
        )

    @property
    def styles(self) -> dict[str, Style]:
        """Each descriptor's colour and marker."""
        return {
            name: (COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)])
            for number, name in enumerate(self.descriptors)
        }

    @property
    def headline(self) -> list[str]:
        """The descriptors that the answers are about. The choice never depends on a score."""
        numeric = [name for name in self.descriptors if name not in self.classes]
        return list(self.embeddings or numeric or self.descriptors)[:4]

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
            return f"The most common reason: {str(rows['reason'].value_counts().index[0]).rstrip('.')}."
        ran = experiment in self.tables
        return "No fire gave a result." if ran else f"The {experiment} experiment was not run."

    def cover_name(self, code: str, descriptor: str | None = None) -> str:
        """Name a class of a categorical descriptor, by default of the land-cover map."""
        names = self.classes.get(descriptor or next(iter(self.classes), ""), {})
        known = {str(number): name for number, name in names.items()} | {"all": "all land"}
        return known.get(code.removesuffix(".0"), f"class {code}")


def over_fires(table: pd.DataFrame, keys: Sequence[str], column: str = "auc") -> pd.DataFrame:
    """Average within each fire, then give the mean (`value`), range and number of the fires."""
    own = mean_by(table, ["fire", *keys], column).dropna()
    groups = own.groupby(level=list(keys), sort=False)
    return groups.agg(value="mean", low="min", high="max", fires="count").reset_index()


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
