"""Conditions on label, block, land cover and band values. Text is parsed, never evaluated."""

import math
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from embercube.cube.errors import InputError, nearest
from embercube.cube.query.cubes import Reader
from embercube.cube.sampling.labels import LAYERS
from embercube.cube.sampling.sample import feature_columns
from embercube.zarr_store.layer import VALUES, Arrays, Layer

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
MAX_CHARACTERS = 10_000
WORLDCOVER_LEGEND = {
    "tree_cover": "trees",
    "shrubland": "shrubs",
    "grassland": "grass",
    "cropland": "crops",
    "bare_sparse_vegetation": "bare",
    "permanent_water_bodies": "water",
    "herbaceous_wetland": "wetland",
}
"""The names in WorldCover's own legend, for the classes that cubes name more briefly."""


@dataclass(frozen=True)
class Condition:
    """A test of one column. A missing value fails every test."""

    layer: str
    array: str = VALUES
    band: int | None = None
    sign: str = "="
    values: tuple[float, ...] = ()

    def test(self, layer: Layer, stored: Arrays) -> np.ndarray:
        column = stored[self.array]
        known = np.ones(column.shape[-1], bool)
        if self.band is not None:
            column = column[self.band]
            if layer.encoding == "class":
                known = column != layer.nodata
            else:
                column = layer.decode(stored | {VALUES: column})
        known = known & ~np.isnan(column)
        with np.errstate(over="ignore"):
            values = np.array(self.values, column.dtype if column.dtype.kind == "f" else float)
        if self.sign in ORDERINGS:
            return known & ORDERINGS[self.sign](column, values[0])
        return known & np.isin(column, values, invert=self.sign == "!=")


def listed(values: Any) -> list[Any]:
    """Return None, one value or several as a list."""
    if values is None:
        return []
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def _number(text: Any, what: str, classes: Mapping[int, str]) -> float:
    word = str(text).strip(" '\"")
    try:
        number = float(word.replace("−", "-"))
    except ValueError:
        codes = {_plain(name): code for code, name in classes.items()}
        number = codes.get(_plain(word), codes.get(WORLDCOVER_LEGEND.get(_plain(word), ""), math.nan))
    if not math.isfinite(number) or (classes and number not in classes):
        if classes:
            raise InputError(f"{what}: there is no class {word!r}. {nearest(word, classes.values())}")
        raise InputError(f"{what}: {word!r} is not a number. Write it like 0.25, with a decimal point.")
    return number


def _codes(values: Any, what: str, classes: Mapping[int, str]) -> tuple[float, ...]:
    return tuple(_number(word, what, classes) for value in listed(values) for word in str(value).split(","))


def _columns(layers: Mapping[str, Layer]) -> dict[str, Condition]:
    columns = {name: Condition(name) for name, layer in layers.items() if not layer.bands}
    for name, layer in layers.items():
        columns |= {column: Condition(name, band=n) for n, column in enumerate(feature_columns(name, layer))}
        columns |= {f"quality_{name}_{extra}": Condition(name, extra) for extra in layer.extras}
    return columns


def _comparison(text: str, layers: Mapping[str, Layer]) -> list[Condition]:
    name, *rest = (part.strip() for part in re.split(r"(<=|>=|==|!=|=|<|>)", text))
    if len(rest) != 2 or not name:
        raise InputError(
            f"The filter {text!r} is not a column, one of < <= > >= = != and a value. Write it like "
            "'s2_ndvi_p50 > 0.3', and join several with 'and'."
        )
    sign, value = rest
    if name.casefold() == "burned" and "label" in layers:
        return [Condition("label", values=(0, 1)), *_comparison(f"label {sign} {value}", layers)]
    columns, what = _columns(layers), f"The filter {text!r}"
    column = columns.get(name) or {key.casefold(): c for key, c in columns.items()}.get(name.casefold())
    if column is None:
        raise InputError(f"{what}: there is no column {name!r}. {nearest(name, columns)}")
    layer = layers[column.layer]
    if layer.encoding == "class" and column.array == VALUES and sign not in ORDERINGS:
        return [replace(column, sign=sign, values=_codes(value, what, layer.classes))]
    return [replace(column, sign=sign, values=(_number(value, what, {}),))]


def _land_cover(values: Any, layers: Mapping[str, Layer]) -> Condition:
    names = [name for name, layer in layers.items() if layer.encoding == "class" and layer.bands]
    names = [name for name in names if layers[name].classes] or names
    if not names:
        raise InputError("There is no land cover to filter on. Build with a worldcover descriptor.")
    if names[1:]:
        column = feature_columns(names[0], layers[names[0]])[0]
        raise InputError(
            f"Land cover could be {' or '.join(names)}. Name one in `where`, such as '{column} = 10'."
        )
    return Condition(names[0], band=0, values=_codes(values, "Land cover", layers[names[0]].classes))


def parse_filters(
    layers: Mapping[str, Layer],
    label: Any = None,
    block: Any = None,
    land_cover: Any = None,
    where: Any = None,
) -> tuple[Condition, ...]:
    """Return the conditions that a pixel must all meet. Each argument is one value or several.

    `layers` holds the descriptors, and the layers without bands that the cubes have.
    """
    if "label" not in layers and listed(label) + listed(block):
        raise InputError("An area's cube has no labels or blocks. Its outline is --where 'inside = 1'.")
    conditions = [
        Condition(name, values=_codes(values, name.capitalize(), LAYERS[name].classes))
        for name, values in (("label", label), ("block", block))
        if listed(values)
    ]
    if listed(land_cover):
        conditions.append(_land_cover(land_cover, layers))
    for text in map(str, listed(where)):
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"A filter is over {MAX_CHARACTERS:,} characters, the limit. Split it.")
        for part in re.split(r"\sand\s|&&?", text, flags=re.IGNORECASE):
            conditions += _comparison(part.strip(), layers)
    return tuple(conditions)


def passing(
    reader: Reader, conditions: Sequence[Condition], rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return the positions of the pixels that meet the conditions.

    Narrow layers are tested first, and each later one is read only where pixels are left.
    """
    kept = np.arange(len(rows))
    for name in sorted(
        {c.layer for c in conditions}, key=lambda name: (len(reader.layers[name].bands), name)
    ):
        stored = reader.gather([name], rows[kept], columns[kept])[name]
        tests = [c.test(reader.layers[name], stored) for c in conditions if c.layer == name]
        kept = kept[np.logical_and.reduce(tests) & (name in reader.parts)]
    return kept
