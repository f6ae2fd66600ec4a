"""Pixels as rows with the columns of the pixel table, beside the caller's own."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from embercube.cube.grid import transformer
from embercube.cube.query.cubes import Cubes, centres, chunk_keys
from embercube.cube.query.filters import Condition, passing
from embercube.cube.sampling.labels import Label
from embercube.cube.sampling.sample import columns_of
from embercube.zarr_store.layer import VALUES, Arrays
from embercube.zarr_store.metadata import MASK

CHUNKS_PER_TASK = 16
_LABEL_NAMES = [Label(code).name.lower() for code in range(min(Label), max(Label) + 1)]


@dataclass(frozen=True)
class Selection:
    """Which cubes, which of their descriptors, and the conditions on their pixels."""

    cubes: Cubes
    descriptors: Sequence[str]
    conditions: Sequence[Condition] = ()

    @property
    def names(self) -> list[str]:
        """The layers to read."""
        return [*self.cubes.codes, *self.descriptors]

    def empty(self, count: int) -> dict[str, Arrays]:
        return {name: (self.cubes.layers | self.cubes.codes)[name].empty((count,)) for name in self.names}

    def read(
        self, numbers: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, dict[str, Arrays]]:
        """Read scattered pixels of several cubes, and tell which pass. Cube number -1 is no cube."""
        passed, stored = numbers < 0, self.empty(len(rows))
        keys = chunk_keys(rows, columns)
        order = np.lexsort((keys, numbers))[np.count_nonzero(passed) :]
        tasks = []
        for own in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(order) else ():
            chunk_starts = np.flatnonzero(np.diff(keys[own])) + 1
            tasks += np.split(own, chunk_starts[CHUNKS_PER_TASK - 1 :: CHUNKS_PER_TASK])

        def fill(places: np.ndarray) -> None:
            reader = self.cubes.open(int(numbers[places[0]]))
            places = places[passing(reader, self.conditions, rows[places], columns[places])]
            passed[places] = True
            for name, arrays in reader.gather(self.names, rows[places], columns[places]).items():
                for array, values in arrays.items():
                    stored[name][array][..., places] = values

        for _ in self.cubes.each(fill, tasks):
            pass
        return passed, stored

    def table(
        self, numbers: np.ndarray, rows: np.ndarray, columns: np.ndarray, stored: dict[str, Arrays]
    ) -> pd.DataFrame:
        """Return a row for each pixel, blank where the cube number is -1."""
        outside = numbers < 0
        windows = [entry.window for entry in self.cubes.entries]
        x, y = centres(rows, columns, np.array([*(window.pixel for window in windows), np.nan])[numbers])
        lon, lat = np.full((2, len(x)), np.nan)
        systems = list(dict.fromkeys(window.epsg for window in windows))
        system = np.array([*(systems.index(window.epsg) for window in windows), -1])[numbers]
        for index in np.unique(system[~outside]).tolist():
            own = system == index
            lon[own], lat[own] = transformer(systems[index], 4326).transform(x[own], y[own])
        table = cube_columns(self.cubes, numbers) | {"x": x, "y": y, "lon": lon, "lat": lat}
        if self.cubes.kind == "area":
            table[MASK] = pd.arrays.BooleanArray(stored[MASK][VALUES] == 1, outside.copy())
        else:
            labels = stored["label"][VALUES].astype(np.int64)
            table["block"] = pd.arrays.IntegerArray(stored["block"][VALUES], outside.copy())
            table["burned"] = pd.arrays.IntegerArray(labels, labels < 0)
            table["label"] = _text(_LABEL_NAMES, np.where(outside, -1, labels - min(Label)))
        for name in self.descriptors:
            for column, values in columns_of(name, self.cubes.layers[name], stored[name]).items():
                whole = values.dtype.kind in "iu"
                table[column] = pd.arrays.IntegerArray(values, outside.copy()) if whole else values
        return pd.DataFrame(table)


def _text(words: Sequence[str], picks: np.ndarray) -> Any:
    return pd.Series(words).array.take(picks, allow_fill=True)


def cube_columns(cubes: Cubes, numbers: np.ndarray) -> dict[str, Any]:
    """Return the fire or area, and the year, of entries by their numbers; missing for -1."""
    years = pd.array([entry.year for entry in cubes.entries], "Int64").take(numbers, allow_fill=True)
    return {cubes.kind: _text([entry.name for entry in cubes.entries], numbers), "year": years}


def free_name(name: str, taken: Iterable[Any]) -> str:
    """Prefix one of our column names until it differs from all of the caller's."""
    taken = set(taken)
    while name in taken:
        name = f"cube_{name}"
    return name


def beside(own: pd.DataFrame, picks: np.ndarray, *tables: pd.DataFrame) -> pd.DataFrame:
    """Put our columns after some rows of the caller's table, whose names, values and index stay."""
    left = pd.DataFrame(own).take(picks)
    right = pd.concat(tables, axis=1)
    taken = {*own.columns, *right.columns}
    right.columns = pd.Index(
        [free_name(name, taken) if name in own.columns else name for name in right.columns]
    )
    return pd.concat([left.reset_index(drop=True), right], axis=1).set_axis(left.index)
