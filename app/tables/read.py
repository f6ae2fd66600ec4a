"""Read a user's table, and points from a table or a vector file."""

from collections.abc import Iterable
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from embercube.cube import limits
from embercube.cube.crs import Crs, parse_crs
from embercube.cube.errors import InputError
from embercube.cube.fires.schemas import as_text, find_column
from embercube.cube.io.integers import NULLABLE, whole_integers
from embercube.cube.io.vectors import read_vector, to_lonlat
from embercube.cube.missing import MISSING
from embercube.tables.as_csv import read_recoded, read_workbook
from embercube.tables.csv_file import read_csv

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
LON, LAT = ("lon", "longitude", "long", "lng"), ("lat", "latitude")
X, Y = ("x", "easting"), ("y", "northing")


def _read_parquet(path: Path) -> pa.Table:
    try:
        dataset = pq.ParquetDataset(path, pre_buffer=False)
        rows = sum(fragment.count_rows() for fragment in dataset.fragments)
        limits.ROWS.check(rows, path)
        limits.VALUES.check(rows * len(dataset.schema), path)
        return dataset.read(use_pandas_metadata=True)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None


def read_table(
    path: str | Path, *, text: Iterable[str] = (), sheet: str | None = None, encoding: str | None = None
) -> pd.DataFrame:
    """Read Parquet (a file or a dataset folder), a workbook, or CSV as it is usually saved.

    Titles above the header and empty rows are passed over. Look columns up with `find_column`.

    Parameters
    ----------
    text
        CSV columns to keep as text even if they look like numbers. A column that holds 007 always is.
    sheet, encoding
        A workbook's sheet, by default the first; the encoding of a CSV file, by default UTF-8.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_dir() or path.suffix.lower() in (".parquet", ".geoparquet", ".pq"):
        table = _read_parquet(path)
    elif path.suffix.lower() in WORKBOOKS:
        table = read_workbook(path, sheet, text)
    else:
        table = read_recoded(path, encoding, text) if encoding else read_csv(path, text)
    frame = whole_integers(table.to_pandas(types_mapper=NULLABLE.get))
    del table
    pa.default_memory_pool().release_unused()
    return frame


def numeric_column(table: pd.DataFrame, column: str, label: object) -> np.ndarray:
    """Return a column as floats, NaN where blank; name its first other value that is not a finite number."""
    values = table[column]
    blank = values.isna().to_numpy()
    if not pd.api.types.is_numeric_dtype(values):
        blank = as_text(values).str.lower().isin(MISSING).to_numpy()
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
    in_degrees = parse_crs(crs).is_geographic
    if not pairs:
        raise InputError(
            f"{path} has no coordinate columns. Name them lon and lat, or x and y with a crs. "
            f"Its columns: {', '.join(map(str, table.columns[:30]))}."
        )
    if crs is None and "degrees" not in pairs:
        raise InputError(
            f"{path} has x and y but no CRS. Set crs (--crs; EPSG:4326 if they are degrees), "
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
    return path.suffix.lower() in (*TEXT_SUFFIXES, ".parquet", *WORKBOOKS)


def _has_points(frame: gpd.GeoDataFrame) -> bool:
    return bool((shapely.get_dimensions(frame.geometry.to_numpy()) == 0).any())


def read_points(
    path: str | Path, *, crs: Crs = None, layer: str | None = None, encoding: str | None = None
) -> gpd.GeoDataFrame:
    """Return points in EPSG:4326, with their own columns, from a table with coordinates or a vector file.

    A row without a place is kept, with no geometry.

    Parameters
    ----------
    crs
        The CRS of a table's `x` and `y`, or of a vector file that states none. Without it a table needs `lon`
        and `lat`.
    layer, encoding
        The layer, in a vector file with several that hold points, or a workbook's sheet; that of the text.
    """
    if not _is_plain_table(file := Path(path).expanduser()):
        frame = read_vector(path, layer, crs, _has_points, limits.ROWS, encoding=encoding)
        shapes = frame.geometry.to_numpy()
        counts = shapely.get_num_coordinates(shapes)
        if (wrong := counts > 1).any():
            raise InputError(
                f"{path}, row {frame.index[wrong][0] + 1}: the geometry is not one point. Give points only."
            )
        points = np.full(len(shapes), None, object)
        points[counts == 1] = shapely.points(shapely.get_coordinates(shapes))
        return frame.set_geometry(points, crs=4326).reset_index(drop=True)
    table = read_table(file, sheet=layer, encoding=encoding)
    columns = coordinate_columns(table, crs, file)
    x, y = (numeric_column(table, column, file) for column in columns)
    if parse_crs(crs).is_geographic and (off := (abs(x) > 180) | (abs(y) > 90)).any():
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
