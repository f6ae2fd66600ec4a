"""Read a CSV file as people save it: any usual separator and decimal mark, titles and empty rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from embercube.cube import limits
from embercube.cube.errors import InputError
from embercube.cube.fires.schemas import find_column
from embercube.cube.missing import SPELLINGS

SEPARATORS = "\t;,|"
HEAD_LINES = 60
LONGEST_LINE = 1 << 20
Row = tuple[int, list[str]]
"""The number of a row's last line, and its cells."""
Columns = dict[str, pa.ChunkedArray]


def _number(mark: str, grouping: str) -> str:
    whole = rf"(0|[1-9]\d*|[1-9]\d{{0,2}}([{grouping} '\x{{a0}}\x{{202f}}]\d{{3}})+)"
    return rf"^[-+−]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"


NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
"""By decimal mark. A leading zero makes a value text, so that the id 007 is kept."""
DECIMAL = {mark: re.compile(rf"-?(0|[1-9]\d{{0,14}})([{mark}]\d+)?([eE][-+]?\d+)?") for mark in NUMBER}
"""A number as programs write it, by decimal mark."""
INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
EITHER_MARK = re.compile(r"[^.,]*|-?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class _Layout:
    """What the first lines of a file show."""

    path: Path
    separator: str
    header: list[str]
    above: list[str]
    """The lines up to the end of the header."""
    sample: list[list[str]]
    """The first rows."""

    @property
    def start(self) -> int:
        """The byte at which the rows begin."""
        return len("".join(self.above).encode())


def _not_utf8(path: Path) -> InputError:
    return InputError(
        f'{path} is not UTF-8 text. Save it as "CSV UTF-8", or set encoding (--encoding), such as cp1252.'
    )


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.,]+", cell))


def _header(rows: list[Row]) -> tuple[int, int]:
    """Return the header's place among a file's first rows, and how many rows are as wide as most."""
    widths = Counter(len(row) for _, row in rows if len(row) > 1) or Counter({1: len(rows)})
    width = max(widths, key=lambda width: (widths[width], width))
    filled = [sum(map(bool, row)) * (len(row) == width) for _, row in rows]
    # A title that a spreadsheet has padded with separators fills few cells.
    first = next(n for n, count in enumerate(filled) if count >= max(max(filled) - 1, min(max(filled), 2)))
    above = rows[first - 1][1] if first else []
    if sum(map(bool, above)) > 1 and any(map(_is_number, rows[first][1])):
        first -= 1  # That row was data, under a header that does not fit it.
    return first, widths[width] * (width > 1)


def _layout(path: Path) -> _Layout:
    with path.open(encoding="utf-8", newline="") as file:
        lines = list(islice(iter(partial(file.readline, LONGEST_LINE), ""), HEAD_LINES))
    if any("\0" in line for line in lines):
        raise _not_utf8(path)
    candidates, failures = [], []
    for separator in SEPARATORS:
        bare = (line.removeprefix("\ufeff") for line in lines)
        reader = csv.reader(bare, delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            failures.append(error)
            continue
        rows = [(end, row) for end, row in rows if any(row) and not row[0].lower().startswith("sep=")]
        if not rows:
            raise InputError(f"{path} is empty. Give a table with a header row.")
        first, regular = _header(rows)
        end, header = rows[first]
        worded = sum(bool(cell) and not _is_number(cell) and ";" not in cell for cell in header)
        sample = [row for _, row in rows[first + 1 :] if len(row) == len(header)]
        candidates.append(((regular, worded), _Layout(path, separator, header, lines[:end], sample)))
    if not candidates:
        raise InputError(f"{path} is not a CSV table: {failures[0]}. Check its quotation marks.")
    (_, worded), layout = max(candidates, key=lambda candidate: candidate[0])
    if not worded:
        raise InputError(
            f"{path}, line {len(layout.above)}: expected a header that names each column. Add one, and if "
            "the numbers have decimal commas, separate the columns with semicolons."
        )
    if repeated := [name for name, count in Counter(filter(None, layout.header)).items() if count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
    return layout


def _scan(layout: _Layout) -> bool:
    """Refuse a table with too many lines, and tell whether any value below the header is quoted."""
    width, ending, rows, quoted = len(layout.header), ord(layout.above[-1][-1]), 0, False
    # Each value takes a byte at least.
    may_be_long = layout.path.stat().st_size > min(limits.VALUES.most, limits.ROWS.most * width)
    with layout.path.open("rb") as file:
        file.seek(layout.start)
        while block := file.read(1 << 18):
            quoted = quoted or b'"' in block
            rows += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ending)) if may_be_long else 0
            limits.ROWS.check(rows, layout.path)
            limits.VALUES.check(rows * width, layout.path)
    return quoted


def _numeric(layout: _Layout, text: set[str]) -> tuple[str, dict[int, pa.DataType]]:
    """Return a decimal mark, and the types of the columns whose first rows can only be numbers.

    Those are decimals that fit no other mark, and signed integers, which are no ids. The first column is
    left out, since it tells an empty row or a total from data.
    """
    decimals: dict[str, list[int]] = {mark: [] for mark in DECIMAL}
    types = {}
    for index, column in enumerate(zip(*layout.sample, strict=True)):
        cells = set(column).difference(SPELLINGS)
        if not index or layout.header[index] in text:
            continue
        if not all(map(EITHER_MARK.fullmatch, cells)):
            for mark, pattern in DECIMAL.items():
                decimals[mark] += [index] * all(map(pattern.fullmatch, cells))
        elif min(cells, default="").startswith("-") and all(map(INTEGER.fullmatch, cells)):
            types[index] = pa.int64()
    mark = max(decimals, key=lambda mark: len(decimals[mark]))
    return mark, types | dict.fromkeys(decimals[mark], pa.float64())


def _parse(
    layout: _Layout, mark: str, types: dict[int, pa.DataType], *, threads: bool, **parsing: Any
) -> list[pa.ChunkedArray]:
    """Return the columns, as text unless `types` has them. `parsing` holds pyarrow's options."""
    schema = pa.schema((str(index), types.get(index, pa.string())) for index in range(len(layout.header)))
    block = max(1 << 20, min(len(schema) << 14, 16 << 20)) if threads else 16 << 20
    with pa.OSFile(str(layout.path)) as file:
        if file.seek(layout.start) == file.size():
            return schema.empty_table().columns
        return pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(column_names=schema.names, use_threads=threads, block_size=block),
            pyarrow.csv.ParseOptions(delimiter=layout.separator, **parsing),
            pyarrow.csv.ConvertOptions(column_types=schema, null_values=SPELLINGS, decimal_point=mark),
        ).columns


def _as_text(layout: _Layout) -> list[pa.ChunkedArray]:
    """Return every column as text, without blank lines of any width, or say what is wrong with the file."""
    path, ragged = layout.path, list[pyarrow.csv.InvalidRow]()

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f"{layout.separator} \t"):
            return "skip"
        ragged.append(row)
        return "error"

    try:
        return _parse(layout, ".", {}, threads=False, newlines_in_values=True, invalid_row_handler=on_ragged)
    except pa.ArrowInvalid as error:
        if "invalid UTF8" in str(error):
            raise _not_utf8(path) from None
        if not ragged:
            raise InputError(f"{path} is not a CSV table: {error}.") from None
    row = ragged[0]
    with path.open(encoding="utf-8", errors="replace") as file:
        start, below = row.text.splitlines()[0], islice(enumerate(file, 1), len(layout.above), None)
        line = next((f", line {number}" for number, text in below if text.rstrip("\n") == start), "")
    raise InputError(
        f"{path}{line}: {row.actual_columns} values under {len(layout.header)} column names "
        f"({row.text[:60]!r}). Remove the line, or quote values that hold {layout.separator!r}."
    )


def _is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type)


def _filled(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.not_equal(column, "") if _is_text(column) else column.is_valid()


def _cells(layout: _Layout, text: set[str]) -> tuple[Columns, set[str]]:
    """Return the columns, trimmed and without empty rows, and the decimal mark of those read as floats."""
    mark, types = _numeric(layout, text)
    try:
        columns = _parse(layout, mark, types, threads=True, newlines_in_values=_scan(layout))
    except pa.ArrowInvalid:  # A later row is unlike the first ones.
        columns, types = _as_text(layout), {}
    filled = np.zeros(len(columns[0]), bool)
    for index, column in enumerate(columns):
        columns[index] = pc.utf8_trim_whitespace(column) if _is_text(column) else column
        if not filled.all():
            filled |= _filled(columns[index]).to_numpy()
    cells, whole = {}, filled.all()
    for number, name in enumerate(layout.header, 1):
        column = columns.pop(0)
        if name or pc.any(_filled(column)).as_py():
            cells[name or f"column_{number}"] = column if whole else column.filter(filled)
    last = str(next((column[-1].as_py() for column in cells.values() if len(column)), ""))
    if last.lower().rstrip(":") in ("total", "totals", "grand total", "sum"):
        raise InputError(f"{layout.path}: the last row ({last!r}) is a total, not data. Remove it.")
    return cells, {mark} if pa.float64() in types.values() else set()


def _every(column: pa.ChunkedArray, pattern: str) -> bool:
    # The first few values rule most patterns out.
    parts = (column.slice(0, 50), column)
    return all(pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py() for part in parts)


def _blanked(column: pa.ChunkedArray, words: list[str]) -> pa.ChunkedArray:
    blank = pc.is_in(column, pa.array(words))
    return pc.if_else(blank, pa.scalar(None, pa.string()), column) if pc.any(blank).as_py() else column


def _plain_numbers(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return a column that is written as programs write numbers, or None."""
    for kind in (pa.int64(), pa.float64()):
        try:
            column.slice(0, 50).cast(kind)
            numbers = column.cast(kind)
        except pa.ArrowInvalid:
            if _every(column, r"^\d+$"):  # An id too long for an integer.
                break
            continue
        if kind == pa.float64() and _every(column, r"^\d{16,}\.0*$"):  # Likewise, with a decimal point.
            break
        padded = pc.and_not(pc.starts_with(column, "0"), pc.starts_with(column, "0."))
        is_id = pc.any(pc.match_substring_regex(column.filter(padded).unique(), r"^0[\dxX]")).as_py()
        return None if is_id else numbers
    return None


def _settle(column: pa.ChunkedArray, proven: set[str], separator: str, label: str) -> str:
    """Return the decimal mark of a column of values such as 1.234, from the file's other numbers."""
    marked = column.filter(pc.match_substring_regex(column, "[.,]"))
    if not len(marked):
        return "."
    if "." in (first := marked[0].as_py()) and separator != ";":
        proven = set() if proven == {","} else {"."}
    if len(proven) != 1:
        raise InputError(
            f"{label}: {first!r} is ambiguous, as its mark may set off thousands or decimals. Save the "
            "numbers without thousands separators, with decimal points and with commas between the columns."
        )
    return min(proven)


def _convert(cells: Columns, proven: set[str], text: set[str], layout: _Layout) -> None:
    """Turn the columns of text that hold only numbers, or only true and false, into such."""
    unsure = {}
    for name in [name for name in cells if name not in text and _is_text(cells[name])]:
        column = _blanked(cells[name], SPELLINGS)
        numbers = _plain_numbers(column)
        # Only a value such as 1.234 or 1,234 reads both ways.
        if numbers is not None and (pa.types.is_integer(numbers.type) or not _every(column, NUMBER[","])):
            cells[name] = numbers
            proven |= set() if pa.types.is_integer(numbers.type) else {"."}
        elif column.null_count < len(column) and _every(column, "(?i)^(true|false)$"):
            cells[name] = pc.equal(pc.utf8_lower(column), "true")
        elif not _every(column, r"^\d+$") and (marks := [m for m in NUMBER if _every(column, NUMBER[m])]):
            unsure[name] = marks
            proven |= set() if marks[1:] else set(marks)
    for name, marks in unsure.items():
        column, label = _blanked(cells[name], SPELLINGS), f"{layout.path}, column {name!r}"
        mark = _settle(column, proven, layout.separator, label) if marks[1:] else marks[0]
        bare = pc.replace_substring_regex(column, rf"[^-+−\deE{mark}]", "")
        numbers = _plain_numbers(pc.replace_substring(pc.replace_substring(bare, "−", "-"), mark, "."))
        cells[name] = cells[name] if numbers is None else numbers
    cells |= {name: _blanked(column, [""]) for name, column in cells.items() if _is_text(column)}


def read_csv(path: Path, text: Iterable[str] = ()) -> pa.Table:
    """Return a file's table. The `text` columns, named in any letter case, stay text."""
    limits.CSV_BYTES.check(path.stat().st_size, path)
    try:
        layout = _layout(path)
    except UnicodeDecodeError:
        raise _not_utf8(path) from None
    kept = set(filter(None, (find_column(layout.header, name) for name in text)))
    cells, proven = _cells(layout, kept)
    _convert(cells, proven, kept, layout)
    return pa.table(cells)
