"""What goes into an evaluation: fires, descriptors and each fire's labelled rows."""

import datetime
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from embercube.analysis.models.matrix import FeatureMatrix
from embercube.analysis.stats.geo import cartesian
from embercube.cube.errors import InputError, nearest

_SPELLINGS = {"s2": "sentinel2", "sentinel-2": "sentinel2"}


@dataclass(frozen=True)
class FireData:
    """One fire, and how a worker gets its rows.

    Parameters
    ----------
    slug
        Names the fire's files.
    read, read_nodata
        Picklable calls. Each returns `x, y, lon, lat, block, burned` and the feature columns; the second
        gives the side sample of controls that some descriptor lacks.
    perimeter, margin_m
        The scar in longitude and latitude, if known, and how far the study area reaches beyond it.
    placements
        Draws samples of the scar at other places, for `placebo`; None where there is no cube.
    last_day
        The latest day on which it may have begun, if `date` is only the earliest.
    """

    name: str
    slug: str
    read: Callable[[], pd.DataFrame]
    read_nodata: Callable[[], pd.DataFrame] | None = None
    date: datetime.date | None = None
    region: str | None = None
    role: str | None = None
    perimeter: Any | None = None
    margin_m: float = 0.0
    placements: Callable[..., Iterable[Any]] | None = None
    last_day: datetime.date | None = None


@dataclass(frozen=True)
class Features:
    """The columns of each descriptor, the codes of the categorical columns, and what each descriptor is."""

    columns: Mapping[str, Sequence[str]]
    classes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    sources: Mapping[str, str] = field(default_factory=dict)
    embeddings: Sequence[str] = ()

    def names(self, descriptor: str) -> list[str]:
        """Return the name of each feature that a model sees: a categorical column has one for each class."""
        names = []
        for column in self.columns[descriptor]:
            names += (
                [f"{column}={code}" for code in self.classes[column]] if column in self.classes else [column]
            )
        return names

    def matrix(self, descriptor: str, values: np.ndarray) -> FeatureMatrix:
        """Return the (rows, columns) values of a descriptor with the codes of its categorical columns."""
        columns = enumerate(self.columns[descriptor])
        return FeatureMatrix(values, {j: self.classes[name] for j, name in columns if name in self.classes})

    def select(self, descriptor: str, values: np.ndarray) -> FeatureMatrix:
        """Return a descriptor's part of (rows, `used`) values."""
        if list(self.columns[descriptor]) != self.used:
            values = values.take(self.indices(descriptor), axis=1)
        return self.matrix(descriptor, values)

    def is_categorical(self, descriptor: str) -> bool:
        return all(column in self.classes for column in self.columns[descriptor])

    def class_maps(self, among: Iterable[str]) -> list[str]:
        """Return the descriptors that are one column of classes, WorldCover first."""
        maps = [name for name in among if self.is_categorical(name) and len(self.columns[name]) == 1]
        return sorted(maps, key=lambda name: self.sources.get(name) != "worldcover")

    def from_source(self, source: str) -> str | None:
        """Return a descriptor of a source, or else one named after it. Of several, the first by name."""
        names = sorted(self.columns)
        found = [name for name in names if self.sources.get(name) == source]
        found += [name for name in names if _SPELLINGS.get(name.lower(), name.lower()) == source]
        return found[0] if found else None

    def reference(self, asked: str | None = None) -> str:
        """Return the descriptor against which gains are measured, whatever the order of the descriptors.

        By default it is Sentinel-2. Else it is one of plain numbers, else one of classes, else an embedding:
        among those, the one with the fewest columns.
        """
        if asked is not None:
            for name in sorted(self.columns, key=lambda name: name != asked):
                if name.casefold() == asked.casefold():
                    return name
            raise InputError(
                f"evaluate.reference: there is no descriptor {asked!r}. {nearest(asked, self.columns)}"
            )
        embedded = {column for name in self.embeddings for column in self.columns[name]}

        def rank(name: str) -> tuple[bool, bool, int, str]:
            columns = self.columns[name]
            return not embedded.isdisjoint(columns), self.is_categorical(name), len(columns), name

        return self.from_source("sentinel2") or min(self.columns, key=rank)

    @cached_property
    def used(self) -> list[str]:
        """Every column that some descriptor has, once."""
        return list(dict.fromkeys(column for columns in self.columns.values() for column in columns))

    @cached_property
    def _indices(self) -> dict[str, np.ndarray]:
        place = {column: index for index, column in enumerate(self.used)}
        return {name: np.array([place[column] for column in own]) for name, own in self.columns.items()}

    def indices(self, descriptor: str) -> np.ndarray:
        """Return the places of a descriptor's columns in `used`."""
        return self._indices[descriptor]


class Sample:
    """One fire's rows, sorted by block, that are complete in every descriptor that the fire has.

    Attributes
    ----------
    block, block_names
        Each row's block, counted from 0, and what the table calls each block.
    values
        (rows, `features.used`).
    descriptors
        Those that the fire has. It goes without one if any of its columns is empty throughout.
    incomplete
        The number of rows left out for a missing value.
    """

    def __init__(self, table: pd.DataFrame, features: Features) -> None:
        self.features, self._table = features, table
        missing = np.full(len(table), np.nan, np.float32)
        columns = [table[name].to_numpy() if name in table else missing for name in features.used]
        by_column = np.array(columns, np.result_type(np.float32, *{column.dtype for column in columns}))
        finite = np.isfinite(by_column)
        filled = finite.any(axis=1)
        self.descriptors = [name for name in features.columns if filled[features.indices(name)].all()]
        needed = sorted({index for name in self.descriptors for index in features.indices(name).tolist()})
        complete = np.flatnonzero(finite[needed].all(axis=0))
        self.incomplete = len(table) - len(complete)

        block, names = pd.factorize(table["block"].to_numpy()[complete], sort=True)
        order = np.argsort(block.astype(np.min_scalar_type(len(names))), kind="stable")
        self._rows, self.block, self.block_names = complete[order], block[order], np.asarray(names)
        self.values = np.ascontiguousarray(by_column.T).take(self._rows, axis=0)
        self.burned = self.column("burned").astype(bool)

    def __len__(self) -> int:
        return len(self._rows)

    def has(self, column: str) -> bool:
        return column in self._table

    def column(self, name: str) -> np.ndarray:
        """Return any column of the table, in this sample's row order."""
        return self._table[name].to_numpy()[self._rows]

    def matrix(self, descriptor: str) -> FeatureMatrix:
        return self.features.select(descriptor, self.values)

    def x(self, descriptor: str) -> np.ndarray:
        """Return a descriptor's (rows, features) array."""
        return self.matrix(descriptor).encoded()

    @cached_property
    def xy(self) -> np.ndarray:
        """(rows, 2) metres in the fire's UTM zone."""
        return np.column_stack([self.column("x"), self.column("y")]).astype(float)

    @cached_property
    def position(self) -> np.ndarray:
        """(rows, 3) Earth-centred metres."""
        return cartesian(self.column("lon").astype(float), self.column("lat").astype(float))

    def step(self, offset: np.ndarray) -> np.ndarray:
        """Return the change of `position` that some metres along `xy` make."""
        centred = [values - values.mean(axis=0) for values in (self.xy, self.position)]
        return offset @ np.linalg.lstsq(*centred)[0]
