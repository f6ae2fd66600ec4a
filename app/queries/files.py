"""Deliver a query's rows: as one table, or streamed to CSV or GeoParquet."""

import json
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyproj
import shapely

from embercube.cube.errors import InputError
from embercube.cube.query.rows import free_name
from embercube.queries.arrays import require_own_zarr
from embercube.queries.drafts import draft_of
from embercube.runs.output import MANIFEST, OUR_NAMES, Output, spreadsheet_safe
from embercube.zarr_store.location import Location

TABLES, RASTERS = (".csv", ".parquet", ".geoparquet"), (".tif", ".tiff", ".nc", ".zarr")
STDOUT = "-"
VAGUE = ("empty", "mixed", "mixed-integer", "unknown-array")


def suffix(to: str | Path) -> str:
    return Path(str(Location.of(to))).suffix.lower()


def destination(
    to: str | Path, suffixes: tuple[str, ...], inputs: Iterable[Any] = (), out: Any = None
) -> Location:
    """Check where an answer is to go, before any work."""
    target = Location.of(to)
    if suffix(to) not in suffixes:
        raise InputError(
            f"{target}: this answer can be written as {', '.join(suffixes)}. End the name in one."
        )
    if suffix(to) == ".zarr":
        require_own_zarr(target)
    elif target.is_local and Path(target.address).is_dir():
        raise InputError(f"{target} is a folder. Name a file.")
    if any(isinstance(given, str | Path) and Location.of(given) == target for given in inputs):
        raise InputError(f"{target} is an input of this query and would be overwritten. Name another file.")
    if out is not None and target.exists():
        root = Output.of(getattr(out, "out", out)).root
        for output in (Output(root), Output.of(re.sub(r"/(cubes|areas)/[^/]+$", "", root.address))):
            if (output / MANIFEST).exists() and output.is_input(target):
                raise InputError(
                    f"{target} is an input of the study and would be overwritten. Name another file."
                )
    parts = target.address.partition("?")[0].split("/")
    for depth, name in enumerate(parts):
        if name in OUR_NAMES and (Output.of("/".join(parts[:depth]) or "/") / MANIFEST).exists():
            raise InputError(f"{target} is among the files that a run writes. Name a file outside {name}.")
    return target


def _arrow(table: pd.DataFrame, schema: pa.Schema | None, spreadsheet: bool = False) -> pa.Table:
    """Convert one batch to the types of the first. Lists, shapes and mixed values become text."""
    table = table.rename(columns=str)
    for name, dtype in table.dtypes.items():
        if dtype.name == "geometry":
            table[name] = shapely.to_wkt(table[name].to_numpy(), rounding_precision=-1)
        if dtype.name in ("object", "geometry") and pd.api.types.infer_dtype(table[name]) in VAGUE:
            table[name] = table[name].astype("string")
    table = spreadsheet_safe(table) if spreadsheet else table
    converted = pa.Table.from_pandas(table, preserve_index=False, nthreads=1)
    return converted if schema is None else converted.cast(schema)


@dataclass(frozen=True)
class RowStream:
    """An answer that is read as it is consumed, once.

    Parameters
    ----------
    batches
        At least one table, all with the same columns.
    geometry
        The column that holds the caller's geometries, in `crs`.
    xy
        Without one, the columns from which points in `crs` are made.
    """

    batches: Iterable[pd.DataFrame]
    simulated: bool
    crs: Any = 4326
    geometry: str | None = None
    xy: tuple[str, str] = ("lon", "lat")

    def _shapes(self, table: pd.DataFrame) -> tuple[str, np.ndarray]:
        if self.geometry:
            return self.geometry, table[self.geometry].to_numpy()
        x, y = (table[name].to_numpy(float) for name in self.xy)
        return free_name("geometry", table.columns), shapely.points(x, y)

    def frame(self) -> pd.DataFrame:
        """Return all rows as a GeoDataFrame."""
        import geopandas as gpd

        batches = list(self.batches)
        table = pd.concat([batch for batch in batches if len(batch)] or batches[:1])
        name, shapes = self._shapes(table)
        table[name] = gpd.array.from_shapely(shapes, crs=self.crs)
        frame = gpd.GeoDataFrame(table, geometry=name)
        frame.attrs = {"data": "simulated" if self.simulated else "as given"}
        return frame

    def write(self, target: Location | None) -> int:
        """Stream to a file, or as CSV to standard output, and return the number of rows."""
        if target is None:
            sys.stdout.flush()
            return self._write_csv(sys.stdout.buffer)
        with draft_of(target) as draft, draft.open("wb") as file:
            return (self._write_csv if suffix(target.address) == ".csv" else self._write_parquet)(file)

    def _write_csv(self, file: IO[bytes]) -> int:
        import pyarrow.csv

        count = 0
        for number, batch in enumerate(self.batches):
            plain = batch.drop(columns=[self.geometry] if self.geometry else [])
            table, sink = _arrow(plain, None, spreadsheet=True), pa.BufferOutputStream()
            pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=number == 0))
            file.write(sink.getvalue())
            count += len(batch)
        file.flush()
        return count

    def _write_parquet(self, file: IO[bytes]) -> int:
        import pyarrow.parquet as pq

        batches = iter(self.batches)
        first = next(batches)
        first = first if len(first) else next(filter(len, batches), first)  # an empty table has vague types
        name, count = self._shapes(first[:0])[0], 0
        plain = _arrow(first.drop(columns=name, errors="ignore"), None).schema
        column = {"encoding": "WKB", "geometry_types": [], "crs": pyproj.CRS(self.crs).to_json_dict()}
        geo = {"version": "1.1.0", "primary_column": name, "columns": {name: column}}
        about = {"geo": json.dumps(geo), "data": "simulated" if self.simulated else "as given"}
        schema = plain.append(pa.field(name, pa.binary())).with_metadata(plain.metadata | about)
        repetitive = [field.name for field in plain if not pa.types.is_floating(field.type)]
        with pq.ParquetWriter(file, schema, use_dictionary=repetitive) as writer:
            for batch in filter(len, chain([first], batches)):
                table = _arrow(batch.drop(columns=name, errors="ignore"), plain)
                shapes = pa.array(shapely.to_wkb(self._shapes(batch)[1], flavor="iso"), pa.binary())
                writer.write_table(table.append_column(name, shapes))
                count += len(batch)
        return count
