"""Check anyone's labelled table, and bring it into the form of a pixel table."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from embercube.analysis.protocol.sample import Features
from embercube.analysis.stats.geo import cartesian, utm
from embercube.cube.errors import InputError, nearest
from embercube.cube.missing import FILL_CODES, MISSING

WIDEST_FIRE_KM = 2000
MOST_CLASSES = 256
MOST_FEATURES = 4096
_WORDS = {"true": 1, "yes": 1, "burned": 1, "burnt": 1, "false": 0, "no": 0, "unburned": 0, "control": 0}
_OURS = ("fire", "x", "y", "lon", "lat", "block", "burned", "date", "region", "role")


def match_features(
    patterns: Mapping[str, str | Sequence[str]], names: Sequence[str], roles: Mapping[str, str]
) -> dict[str, list[str]]:
    """Return each descriptor's columns, given names, and glob patterns that skip the `roles` columns."""
    if not isinstance(patterns, Mapping) or not patterns:
        raise InputError('Give features as a name for each set of columns, such as {"embedding": ["A*"]}.')
    free = [name for name in names if name not in roles.values()]
    found: dict[str, list[str]] = {}
    for descriptor, wanted in patterns.items():
        columns = []
        for pattern in map(str, [wanted] if isinstance(wanted, str) else wanted):
            matches = [pattern] if pattern in names else [name for name in free if fnmatchcase(name, pattern)]
            matches = matches or [name for name in free if fnmatchcase(name.lower(), pattern.lower())]
            if not matches:
                raise InputError(
                    f"Features {descriptor!r}: no column matches {pattern!r}. {nearest(pattern, free)}"
                )
            columns += matches
        found[str(descriptor)] = columns = list(dict.fromkeys(columns))
        if not 0 < len(columns) <= MOST_FEATURES:
            raise InputError(
                f"Features {descriptor!r} has {len(columns)} columns; give 1 to {MOST_FEATURES}."
            )
        if roles["burned"] in columns:
            raise InputError(f"Features {descriptor!r} include the label {roles['burned']!r}. Leave it out.")
    return found


def pixel_table(
    table: pd.DataFrame,
    roles: Mapping[str, str],
    descriptors: Mapping[str, Sequence[str]],
    categorical: Sequence[str],
    block_m: float,
) -> tuple[pd.DataFrame, Features]:
    """Return `fire, x, y, lon, lat, block, burned` and the features, in the table's row order.

    Parameters
    ----------
    roles
        The table's column for each of `fire, lon, lat, burned`, and for `block` if it has one.
    categorical
        Feature columns that hold classes. Those of pandas' category type do so too.
    """
    if table.empty:
        raise InputError("The table has no rows.")
    if not 0 < block_m < np.inf:
        raise InputError(f"block_m is {block_m}; give the side of a block in metres, such as 5000.")
    table = table.reset_index(drop=True)
    fire = labels(_filled(table[roles["fire"]]))
    lon, lat = (_numbers(_filled(table[roles[name]])).astype(float) for name in ("lon", "lat"))
    _refuse(table[roles["lon"]], ~((lon >= -180) & (lon <= 360)), "a longitude in degrees")
    _refuse(table[roles["lat"]], ~(np.abs(lat) <= 90), "a latitude in degrees; are the columns swapped?")
    xy = np.empty((len(table), 2))
    for name, rows in fire.groupby(fire).indices.items():
        if (span := np.ptp(cartesian(lon[rows], lat[rows]), axis=0).max() / 1000) > WIDEST_FIRE_KM:
            raise InputError(
                f"The rows of {name!r} span over {span:,.0f} km, and one fire may span {WIDEST_FIRE_KM:,}. "
                f"Check the coordinates, and that {roles['fire']!r} names single events."
            )
        xy[rows] = utm(lon[rows], lat[rows])
    if "block" in roles:
        block = _filled(table[roles["block"]])
        block = block if pd.api.types.is_numeric_dtype(block) else labels(block)
    else:
        block = np.floor(xy / block_m).astype(np.int64) @ [10**8, 1]
    burned = _burned(table[roles["burned"]])
    data = {
        "fire": fire,
        "x": xy[:, 0],
        "y": xy[:, 1],
        "lon": lon,
        "lat": lat,
        "block": block,
        "burned": burned,
    }

    used = Features(descriptors).used
    if unused := [name for name in categorical if name not in used]:
        raise InputError(f"categorical names {unused[0]!r}, which is no feature. {nearest(unused[0], used)}")
    renamed = {name: f"feature_{name}" if name in _OURS else name for name in used}
    classes: dict[str, Sequence[int]] = {}
    for name in used:
        if name in categorical or isinstance(table[name].dtype, pd.CategoricalDtype):
            values, classes[renamed[name]] = _codes(table[name]), ()
        else:
            values = _numbers(table[name], "a number. If the column holds classes, name it in `categorical`")
            values = _without_no_data(values)
        if not np.isfinite(values).any():
            raise InputError(f"Column {name!r} is empty. Leave it out of the features.")
        data[renamed[name]] = values
    data |= {n: _numbers(table[n]) for n in table if re.fullmatch("quality_.+_scale", n) and n not in data}
    columns = {descriptor: [renamed[name] for name in names] for descriptor, names in descriptors.items()}
    return pd.DataFrame(data), Features(columns, classes)


def labels(column: pd.Series) -> pd.Series:
    """Return names as text with plain single spaces and composed accents, and "" where there is none."""
    codes, names = pd.factorize(column)
    texts = [str(int(n) if isinstance(n, float) and n.is_integer() else n) for n in names]
    texts = [" ".join(unicodedata.normalize("NFC", text).split()) for text in texts]
    return pd.Series(np.array([*texts, ""], dtype=object)[codes], name=column.name)


def per_fire(fire: pd.Series, column: pd.Series) -> dict[str, str]:
    """Return the one value, in any letter case, that a column has for each fire, if any."""
    pairs = pd.DataFrame({"fire": fire, "value": labels(column)}).drop_duplicates().query("value != ''")
    pairs = pairs[~pairs.assign(value=pairs["value"].map(str.casefold)).duplicated()]
    if len(twice := pairs[pairs["fire"].duplicated(keep=False)]):
        name = twice["fire"].iloc[0]
        first, second = twice["value"][twice["fire"] == name].iloc[:2]
        raise InputError(
            f"Column {column.name!r} has both {first!r} and {second!r} for fire {name!r}; give it one."
        )
    return dict(zip(pairs["fire"], pairs["value"], strict=True))


def _refuse(column: pd.Series, bad: np.ndarray | pd.Series, expected: str) -> None:
    if len(rows := np.flatnonzero(bad)):
        more = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
        found = "nothing" if _blank(column)[rows[0]] else repr(str(column.iloc[rows[0]]))
        end = "" if expected.endswith("?") else "."
        raise InputError(
            f"Column {column.name!r} has {found} in data row {rows[0] + 1}{more}. Expected {expected}{end}"
        )


def _blank(column: pd.Series) -> np.ndarray:
    return (column.isna() if pd.api.types.is_numeric_dtype(column) else labels(column) == "").to_numpy()


def _filled(column: pd.Series) -> pd.Series:
    _refuse(column, _blank(column), "a value in every row")
    return column


def _numbers(column: pd.Series, expected: str = "a number") -> np.ndarray:
    if not pd.api.types.is_numeric_dtype(column):
        text = labels(column)
        missing = text.str.lower().isin(MISSING)
        numbers = pd.to_numeric(text.mask(missing), errors="coerce")
        _refuse(column, numbers.isna() & ~missing, expected)
        column = numbers
    return column.to_numpy(np.float32 if column.dtype == np.float32 else float, na_value=np.nan)


def _without_no_data(values: np.ndarray) -> np.ndarray:
    """Blank what sampling a raster leaves for no data: the ends of float32, or a code far below the rest."""
    missing = np.abs(values) > 3.4e38
    low = (values < max(FILL_CODES) / 2) & ~missing
    if np.isin(values[low], FILL_CODES).all():
        missing |= low
    return np.where(missing, np.nan, values) if missing.any() else values


def _burned(column: pd.Series) -> np.ndarray:
    codes, names = pd.factorize(labels(column).str.lower())
    values = np.array([_WORDS.get(name, pd.to_numeric(name, errors="coerce")) for name in names], float)[
        codes
    ]
    _refuse(column, ~np.isin(values, (0, 1)), "1 for burned or 0 for a control")
    if values.min() == values.max():
        raise InputError(
            f"Column {column.name!r} is {values[0]:g} in every row. Give burned rows (1) and controls (0)."
        )
    return values.astype(np.int8)


def _codes(column: pd.Series) -> np.ndarray:
    """Whole numbers stay as they are; other classes are numbered in alphabetical order."""
    text = labels(column)
    codes, names = pd.factorize(text.mask(text == ""), sort=True)
    if len(names) > MOST_CLASSES:
        raise InputError(
            f"Column {column.name!r} has {len(names):,} classes, and at most {MOST_CLASSES} are allowed."
        )
    whole = all(re.fullmatch(r"0|-?[1-9]\d{0,5}", name) for name in names)
    return np.array([*(map(int, names) if whole else range(len(names))), np.nan], dtype=np.float32)[codes]
