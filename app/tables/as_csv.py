"""Read a workbook, or text in another encoding, by way of UTF-8 CSV, so that one set of rules holds."""

import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from embercube.cube import limits
from embercube.cube.errors import InputError
from embercube.cube.text import known_encoding
from embercube.tables.csv_file import read_csv


def _through_csv(path: Path, write: Callable[[Path], None], text: Iterable[str]) -> pa.Table:
    limits.CSV_BYTES.check(path.stat().st_size, path)
    with tempfile.TemporaryDirectory(prefix="embercube-") as folder:
        write(copy := Path(folder, "table.csv"))
        try:
            return read_csv(copy, text)
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(path))) from None


def _write_sheet(path: Path, sheet: str | None, copy: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            limits.CSV_BYTES.check(sum(part.file_size for part in archive.infolist()), f"{path}, unzipped,")
    try:
        cells = pd.read_excel(path, sheet or 0, header=None, dtype=object, na_filter=False, engine="calamine")
    except (CalamineError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read as a workbook: {error}. Check it, or save it as CSV."
        ) from None
    cells.to_csv(copy, header=False, index=False)


def read_workbook(path: Path, sheet: str | None, text: Iterable[str]) -> pa.Table:
    """Return the table on a workbook's first sheet, or on the one named."""
    return _through_csv(path, partial(_write_sheet, path, sheet), text)


def _write_recoded(path: Path, encoding: str, copy: Path) -> None:
    with (
        path.open(encoding=known_encoding(encoding), newline="") as source,
        copy.open("w", encoding="utf-8", newline="") as target,
    ):
        try:
            shutil.copyfileobj(source, target)
        except UnicodeError:
            raise InputError(f"{path} is not {encoding} text. Set encoding to the one it is in.") from None


def read_recoded(path: Path, encoding: str, text: Iterable[str]) -> pa.Table:
    """Return the table of a CSV file in a stated encoding."""
    return _through_csv(path, partial(_write_recoded, path, encoding), text)
