"""Read tables, points and areas as people save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import shapely

from embercube.cube.errors import InputError
from embercube.cube.fires.schemas import as_text, find_column
from embercube.cube.fires.vectors import Crs, check_size, parse_crs, read_areas, read_vector, to_lonlat

__all__ = [
    "coordinate_columns",
    "find_column",
    "numeric_column",
    "read_areas",
    "read_points",
    "read_table",
]

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
SEPARATORS = "\t;,|"
HEAD_LINES = 60
MISSING = pa.array(["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"])
LON, LAT = ("lon", "longitude", "long", "lng"), ("lat", "latitude")
X, Y = ("x", "easting"), ("y", "northing")
Row = tuple[int, list[str]]
"""The number of a row's last line, and its cells."""


def _number(mark: str, grouping: str) -> str:
    whole = rf"(0|[1-9]\d*|[1-9]\d{{0,2}}([{grouping} '\x{{a0}}\x{{202f}}]\d{{3}})+)"
    return rf"^[-+−]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"


NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
"""By decimal mark. A leading zero makes a value text, so that the id 007 is kept."""


def _text(path: Path) -> str:
    check_size(path.stat().st_size, str(path))
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8", or give a Parquet file.')
    return text


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.,]+", cell))


def _header(rows: list[Row]) -> tuple[Row, int]:
    """Return the header among a file's first rows, and how many rows are as wide as most."""
    widths = Counter(len(row) for _, row in rows if len(row) > 1) or Counter({1: len(rows)})
    width = max(widths, key=lambda width: (widths[width], width))
    filled = [sum(map(bool, row)) * (len(row) == width) for _, row in rows]
    # A title that a spreadsheet has padded with separators fills few cells.
    first = next(n for n, count in enumerate(filled) if count >= max(max(filled) - 1, min(max(filled), 2)))
    above = rows[first - 1][1] if first else []
    if sum(map(bool, above)) > 1 and any(map(_is_number, rows[first][1])):
        first -= 1  # That row was data, under a header that does not fit it.
    return rows[first], widths[width] * (width > 1)


def _layout(text: str, path: Path) -> tuple[str, int, list[str]]:
    """Return the separator, the number of lines up to the end of the header, and the header."""
    lines = text[: 1 << 22].split("\n", HEAD_LINES)[:HEAD_LINES]
    candidates = []
    for separator in SEPARATORS:
        reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        rows = [(end, row) for end, row in rows if any(row) and not row[0].lower().startswith("sep=")]
        if not rows:
            raise InputError(f"{path} is empty. Give a table with a header row.")
        (end, header), regular = _header(rows)
        worded = sum(bool(cell) and not _is_number(cell) and ";" not in cell for cell in header)
        candidates.append(((regular, worded), separator, end, header))
    (_, worded), separator, end, header = max(candidates, key=lambda candidate: candidate[0])
    if not worded:
        raise InputError(
            f"{path}, line {end}: expected a header that names each column. Add one, and if the numbers have "
            "decimal commas, separate the columns with semicolons."
        )
    return separator, end, header


def _cells(path: Path) -> tuple[dict[str, pa.ChunkedArray], str]:
    """Return each named column as trimmed text, without empty rows, and the separator."""
    text = _text(path)
    try:
        separator, end, header = _layout(text, path)
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table: {error}. Check its quotation marks.") from None
    named = [name for name in header if name]
    if repeated := [name for name, count in Counter(named).items() if count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
    keys = [str(index) for index in range(len(header))]
    body = text.split("\n", end)[end:] or [""]
    ragged = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f"{separator} \t"):
            return "skip"
        ragged.append(row)
        return "error"

    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(body[0].encode() or b"\n"),
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=16 << 20),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise InputError(f"{path} is not a CSV table: {error}.") from None
        row = ragged[0]
        line = text.count("\n", 0, text.find(f"\n{row.text}\n")) + 2
        raise InputError(
            f"{path}, line {min(line, text.count(chr(10)) + 1)}: {row.actual_columns} values under "
            f"{len(header)} column names ({row.text[:60]!r}). Remove the line, or quote values that hold "
            f"{separator!r}."
        ) from None
    columns = [pc.utf8_trim_whitespace(column) for column in table.columns]
    filled = np.zeros(len(table), bool)
    for column in columns:
        filled |= pc.not_equal(column, "").to_numpy()
        if filled.all():
            break
    cells = {}
    for index, (name, column) in enumerate(zip(header, columns, strict=True)):
        if name or pc.any(pc.not_equal(column, "")).as_py():
            cells[name or f"column_{index + 1}"] = column if filled.all() else column.filter(filled)
    last = next((column[-1].as_py() for column in cells.values() if len(column)), "")
    if last.lower().rstrip(":") in ("total", "totals", "grand total", "sum"):
        raise InputError(f"{path}: the last row ({last!r}) is a total, not data. Remove it.")
    return cells, separator


def _every(column: pa.ChunkedArray, pattern: str) -> bool:
    # The first few values rule most patterns out.
    parts = (column.slice(0, 50), column)
    return all(pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py() for part in parts)


def _plain_numbers(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return a column that is written as programs write numbers, or None."""
    if (
        pc.any(pc.starts_with(column, "0")).as_py()
        and pc.any(pc.match_substring_regex(column, r"^0[\dxX]")).as_py()
    ):
        return None
    for kind in (pa.int64(), pa.float64()):
        try:
            column.slice(0, 50).cast(kind)
            return column.cast(kind)
        except pa.ArrowInvalid:
            if _every(column, r"^\d+$"):  # An id too long for an integer.
                break
    return None


def _typed(cells: dict[str, pa.ChunkedArray], separator: str, text: set[str], path: Path) -> pa.Table:
    """Turn the columns that hold only numbers, or only true and false, into such."""
    blank = pa.scalar(None, pa.string())
    typed = {name: pc.if_else(pc.equal(column, ""), blank, column) for name, column in cells.items()}
    values = {
        name: pc.if_else(pc.is_in(column, MISSING), blank, column)
        for name, column in cells.items()
        if name not in text
    }
    proven, unsure = set(), {}
    for name, column in values.items():
        numbers = _plain_numbers(column)
        # Only a value such as 1.234 or 1,234 reads both ways.
        if numbers is not None and (pa.types.is_integer(numbers.type) or not _every(column, NUMBER[","])):
            typed[name] = numbers
            proven |= set() if pa.types.is_integer(numbers.type) else {"."}
        elif column.null_count < len(column) and _every(column, "(?i)^(true|false)$"):
            typed[name] = pc.equal(pc.utf8_lower(column), "true")
        elif not _every(column, r"^\d+$"):
            unsure[name] = [mark for mark, pattern in NUMBER.items() if _every(column, pattern)]
            proven |= set(unsure[name]) if len(unsure[name]) == 1 else set()
    for name, marks in unsure.items():
        column = values[name]
        marked = column.filter(pc.match_substring_regex(column, "[.,]")) if marks else []
        if len(marks) == 2 and len(marked):
            pointed = "." in marked[0].as_py()
            marks = list(proven)
            if pointed and separator != ";":
                marks = [] if proven == {","} else ["."]
            if len(marks) != 1:
                raise InputError(
                    f"{path}, column {name!r}: {marked[0].as_py()!r} is ambiguous, as its mark may set off "
                    "thousands or decimals. Save the numbers without thousands separators, with "
                    "decimal points and with commas between the columns."
                )
        if marks:
            bare = pc.replace_substring_regex(column, rf"[^-+−\deE{marks[0]}]", "")
            bare = pc.replace_substring(pc.replace_substring(bare, "−", "-"), marks[0], ".")
            numbers = _plain_numbers(bare)
            typed[name] = typed[name] if numbers is None else numbers
    return pa.table(typed)


def read_table(path: str | Path, *, text: Iterable[str] = ()) -> pd.DataFrame:
    """Read Parquet (a file or a dataset folder), or CSV with any usual separator and decimal mark.

    Titles above the header and empty rows are passed over. Look columns up with `find_column`.

    Parameters
    ----------
    text
        CSV columns to keep as text even if they look like numbers. A column that holds 007 always is.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f'{path} is a spreadsheet. Save the sheet as "CSV UTF-8".')
    if path.is_dir() or path.suffix.lower() in (".parquet", ".geoparquet", ".pq"):
        try:
            return pd.read_parquet(path)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} cannot be read as Parquet: {error}") from None
    cells, separator = _cells(path)
    kept = set(filter(None, (find_column(cells, name) for name in text)))
    return _typed(cells, separator, kept, path).to_pandas()


def numeric_column(table: pd.DataFrame, column: str, label: object) -> np.ndarray:
    """Return a column as floats, NaN where blank; name its first other value that is not a finite number."""
    values = table[column]
    blank = values.isna().to_numpy()
    if not pd.api.types.is_numeric_dtype(values):
        blank = as_text(values).isin(MISSING.to_pylist()).to_numpy()
        values = pd.to_numeric(as_text(values).str.replace(",", ".").mask(blank), errors="coerce")
    numbers = values.to_numpy(float, na_value=np.nan)
    if (bad := np.flatnonzero(~np.isfinite(numbers) & ~blank)).size:
        text = as_text(table[column].iloc[bad[:1]]).iloc[0]
        raise InputError(
            f"{label}, data row {bad[0] + 1}, column {column!r}: {text!r} is not a number. "
            "Write a plain decimal number, or remove the row."
        )
    if len(blank) and blank.all():
        raise InputError(f"{label}: column {column!r} is empty. Fill it in.")
    return numbers


def coordinate_columns(table: pd.DataFrame, crs: Crs, path: object) -> tuple[str, str]:
    """Return the names of the x and y columns; `path` is what messages call the table."""
    pairs = {}
    for kind, axes in {"degrees": (LON, LAT), "plane": (X, Y)}.items():
        found = [[name for name in table if find_column([name], *aliases)] for aliases in axes]
        if all(found):
            pairs[kind] = found
    in_degrees = crs is None or parse_crs(crs).is_geographic
    if not pairs:
        raise InputError(
            f"{path} has no coordinate columns. Name them lon and lat, or x and y with a crs. "
            f"Its columns: {', '.join(map(str, table.columns[:30]))}."
        )
    if crs is None and "degrees" not in pairs:
        raise InputError(
            f"{path} has x and y but no CRS. Set crs (EPSG:4326 if they are longitude and latitude), "
            "or name the columns lon and lat."
        )
    if not in_degrees and "plane" not in pairs:
        raise InputError(
            f"{path} has lon and lat, but crs {crs} is not in degrees. Name them x and y, or drop crs."
        )
    xs, ys = pairs["degrees" if in_degrees and "degrees" in pairs else "plane"]
    for names in (xs, ys):
        if not all(table[name].equals(table[names[0]]) for name in names):
            raise InputError(f"{path}: the columns {' and '.join(names)} are ambiguous. Rename all but one.")
    return xs[0], ys[0]


def _is_plain_table(path: Path) -> bool:
    if path.suffix.lower() in (".parquet", ".pq") and path.is_file():
        try:
            return b"geo" not in (pq.read_schema(path).metadata or {})
        except pa.ArrowException:
            return True
    return path.suffix.lower() in (*TEXT_SUFFIXES, ".parquet", ".xlsx", ".xls", ".ods")


def read_points(path: str | Path, *, crs: Crs = None, layer: str | None = None) -> gpd.GeoDataFrame:
    """Return points in EPSG:4326, with their own columns, from a table with coordinates or a vector file.

    A row without a place is kept, with no geometry.

    Parameters
    ----------
    crs
        The CRS of a table's `x` and `y`, or of a vector file that states none. Without it a table needs `lon`
        and `lat`.
    layer
        The layer, in a vector file with several that hold points.
    """
    if not _is_plain_table(file := Path(path).expanduser()):
        frame = read_vector(path, layer, crs, lambda frame: bool(frame.geom_type.str.endswith("Point").any()))
        shapes = frame.geometry.to_numpy()
        counts = shapely.get_num_coordinates(shapes)
        if (wrong := counts > 1).any():
            raise InputError(
                f"{path}, row {frame.index[wrong][0] + 1}: the geometry is not one point. Give points only."
            )
        points = np.full(len(shapes), None, object)
        points[counts == 1] = shapely.points(shapely.get_coordinates(shapes))
        return frame.set_geometry(points, crs=4326).reset_index(drop=True)
    table = read_table(file)
    columns = coordinate_columns(table, crs, file)
    x, y = (numeric_column(table, column, file) for column in columns)
    if (crs is None or parse_crs(crs).is_geographic) and (off := (abs(x) > 180) | (abs(y) > 90)).any():
        row = int(off.argmax())
        raise InputError(
            f"{file}, data row {row + 1}: {columns[0]} {x[row]:g}, {columns[1]} {y[row]:g} is out of range "
            "for longitude and latitude. Check that they are not swapped; for metres, name them x and y and "
            "set crs."
        )
    table = table.assign(**{columns[0]: x, columns[1]: y})
    name = "geometry"
    while name in table:
        name = f"_{name}"
    table[name] = np.where(np.isnan(x + y), None, shapely.points(x, y))
    return to_lonlat(gpd.GeoDataFrame(table, geometry=name), crs or 4326, str(file))
