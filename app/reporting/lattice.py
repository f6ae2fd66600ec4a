"""The pixels of a map that a page shows."""

from dataclasses import dataclass

import numpy as np

from embercube.cube.grid import Window


@dataclass(frozen=True)
class Lattice:
    """The middle pixel of each square of `step` by `step` pixels of a window."""

    window: Window
    step: int

    @classmethod
    def over(cls, window: Window, side: int) -> "Lattice":
        """Return the finest lattice with at most so many pixels along a side."""
        return cls(window, -(-max(window.shape) // side))

    def _spaced(self, start: int, stop: int) -> np.ndarray:
        return np.minimum(np.arange(start, stop, self.step) + self.step // 2, stop - 1)

    @property
    def rows(self) -> np.ndarray:
        return self._spaced(self.window.top, self.window.bottom)

    @property
    def columns(self) -> np.ndarray:
        return self._spaced(self.window.left, self.window.right)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def copy(self, part: Window, values: np.ndarray, target: np.ndarray) -> None:
        """Copy the lattice's pixels from the values of a part of the window to an array of its shape."""
        rows = slice(*np.searchsorted(self.rows, (part.top, part.bottom)))
        columns = slice(*np.searchsorted(self.columns, (part.left, part.right)))
        values = values.take(self.rows[rows] - part.top, axis=-2)
        target[..., rows, columns] = values.take(self.columns[columns] - part.left, axis=-1)
