"""Rows of features whose categorical columns still hold class codes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from embercube.cube.jit import kernel


@dataclass(frozen=True, eq=False)
class FeatureMatrix:
    """(rows, columns) values, and the codes of each categorical column, by its index.

    A model sees one feature for each code: 1 in the rows of that class, and 0 elsewhere.
    """

    values: np.ndarray
    classes: Mapping[int, Sequence[int]] = field(default_factory=dict)

    @classmethod
    def of(cls, x: "np.ndarray | FeatureMatrix") -> "FeatureMatrix":
        return x if isinstance(x, FeatureMatrix) else cls(x)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def width(self) -> int:
        """The number of features."""
        return self.values.shape[1] + sum(len(codes) - 1 for codes in self.classes.values())

    def take(self, rows: np.ndarray) -> "FeatureMatrix":
        return FeatureMatrix(self.values.take(rows, axis=0), self.classes)

    def class_index(self, column: int) -> np.ndarray:
        """Return the place of each row's code among a column's codes, from 1; 0 if it is none of them."""
        values = np.array(self.values[:, column], np.result_type(np.float32, self.values.dtype))
        index = np.zeros(len(values), np.int32)
        _find_codes(values, np.array(self.classes[column], values.dtype), index)
        return index

    def encoded(self) -> np.ndarray:
        """Return the (rows, features) array."""
        if not self.classes:
            return self.values
        parts, start = [], 0
        for column, codes in sorted(self.classes.items()):
            one_hot = np.eye(len(codes) + 1, len(codes), -1, dtype=self.values.dtype)
            parts += [self.values[:, start:column], one_hot.take(self.class_index(column), axis=0)]
            start = column + 1
        return np.concatenate([*parts, self.values[:, start:]], axis=1)

    def with_one_class_column(self) -> "FeatureMatrix":
        """Return the same features, with all but the largest categorical column one-hot."""
        if len(self.classes) <= 1:
            return self
        kept = max(self.classes, key=lambda column: len(self.classes[column]))
        others = {column: codes for column, codes in self.classes.items() if column != kept}
        place = kept + sum(len(codes) - 1 for column, codes in others.items() if column < kept)
        return FeatureMatrix(FeatureMatrix(self.values, others).encoded(), {place: self.classes[kept]})


@kernel()
def _find_codes(values: np.ndarray, codes: np.ndarray, index: np.ndarray) -> None:
    """Compare each code with a stretch of rows at a time, which vectorises and beats a search."""
    for start in range(0, len(values), 1024):
        own, found = values[start : start + 1024], index[start : start + 1024]
        for place in range(len(codes)):
            for i in range(len(own)):
                found[i] |= np.int32(place + 1) * (own[i] == codes[place])
