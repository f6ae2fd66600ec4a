"""The folder or bucket prefix that a run writes."""

import io
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

from embercube.cube.errors import InputError
from embercube.zarr_store.disk import remove_temporary
from embercube.zarr_store.location import Location

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 2
MANIFEST = "embercube.json"
VERSIONS = "state/versions"
"""Holds what is not in place: outputs that are being written, and those that were set aside."""
LAYER_VERSIONS = f"{VERSIONS}/layers"
AREA_VERSIONS = "area="
"""Starts the name of an area's folder among the layer versions. No fire's slug has the sign."""
AREA_INPUTS = "state/area-inputs"
"""Holds, each under its key, the static tiles and the yearly samples that area maps were trained on."""
INPUT_FILES = "state/inputs.txt"
"""The local files that runs have read, one on each line."""
OUR_NAMES = (
    *("cubes", "pixels.parquet", "nodata.parquet", "fires.parquet", "results", "maps", "figures"),
    *("stac", "state", "report.html"),
)
Out = str | Path | None
CSV_ROWS = 200_000


def result_paths(names: Iterable[str]) -> list[str]:
    return [f"results/{name}.{kind}" for name in names for kind in ("parquet", "csv")]


def spreadsheet_safe(table: "pd.DataFrame") -> "pd.DataFrame":
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def quote(value: Any) -> Any:
        risky = isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if risky else value

    safe = table.copy(deep=False)
    for column in table.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]):
        if any(quote(value) is not value for value in table[column].unique()):
            safe[column] = table[column].map(quote)
    return safe.rename(columns=quote)


@dataclass(frozen=True)
class Output:
    """Picklable; paths are relative to the root and use forward slashes."""

    root: Location

    @classmethod
    def of(cls, out: "str | Path | Location | Output") -> "Output":
        return out if isinstance(out, Output) else cls(Location.of(out))

    def __truediv__(self, path: str) -> Location:
        return self.root / path

    def cube(self, slug: str) -> Location:
        return self / f"cubes/{slug}.zarr"

    def area(self, slug: str) -> Location:
        return self / f"areas/{slug}.zarr"

    def layer_versions(self, slug: str) -> Location:
        return self / f"{LAYER_VERSIONS}/{slug}"

    def area_versions(self, slug: str) -> Location:
        return self.layer_versions(f"{AREA_VERSIONS}{slug}")

    def cubes(self, without: Collection[str] = ()) -> dict[str, Location]:
        """Return the cubes under `cubes/` by slug, finished or not, whether or not the study has them."""
        folders = (self / "cubes").folders()
        slugs = sorted(
            {name.removesuffix(".zarr") for name in folders if name.endswith(".zarr")} - set(without)
        )
        return {slug: self.cube(slug) for slug in slugs if (self.cube(slug) / "label/done").files()}

    def manifest(self) -> dict[str, Any]:
        """Return the study's name, settings, descriptors, fires and problems as of the last run."""
        try:
            manifest = self.read_json(MANIFEST)
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"{self.root} is not an embercube output: it has no {MANIFEST}.") from None
        if manifest["format"] > FORMAT:
            raise InputError(f"{self.root} was written by a later embercube. Upgrade to read it.")
        return manifest

    def write_manifest(self, **entries: Any) -> None:
        current = self.manifest() if (self / MANIFEST).exists() else {}
        self.write_json(MANIFEST, current | entries | {"format": FORMAT})

    def _noted_inputs(self) -> list[str]:
        listed = self / INPUT_FILES
        return listed.read().decode().splitlines() if listed.exists() else []

    def note_inputs(self, paths: Iterable[str]) -> None:
        """Keep queries from writing over some more files. Those of earlier runs stay on the list."""
        self.write(INPUT_FILES, "\n".join(sorted({*self._noted_inputs(), *paths})).encode())

    def is_input(self, file: Location) -> bool:
        """Tell whether a run has read a file or the last study names it, even if its folder has moved."""
        manifest, paths = self.manifest(), self._noted_inputs()
        study = manifest.get("study", {})
        tables = [*study.get("fires", ()), *study.get("descriptors", {}).values(), study.get("labels", {})]
        paths += [value for table in tables for value in table.values() if isinstance(value, str)]
        if file.is_local and self.root.is_local:
            then = manifest.get("root", self.root.address)
            local = [path for path in paths if os.path.isabs(path)]  # noqa: PTH117
            paths += [
                os.path.normpath(Path(self.root.address, os.path.relpath(path, then))) for path in local
            ]
        patterns = (re.sub(r"\{\w+\}", "*", path) for path in paths if "{" in path or "*" in path)
        return str(file) in paths or any(fnmatchcase(str(file), pattern) for pattern in patterns)

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the output for one run. Other people's files may stay, but not under our names."""
        from embercube.zarr_store.lock import lock

        if self.root.is_local and Path(self.root.address).is_file():
            raise InputError(f"{self.root} is a file. Give a folder for the output.")
        if not (self / MANIFEST).exists():
            if taken := [name for name in OUR_NAMES if self._holds(name)]:
                raise InputError(
                    f"{self.root} already holds {', '.join(taken)}, which embercube did not write and would "
                    "overwrite. Choose another output folder."
                )
            self.write_manifest()
        self.manifest()
        with lock(self.root):
            try:
                yield
            finally:
                self._sweep()

    def _sweep(self) -> None:
        """Remove the temporary files of local writes that a killed process never finished."""
        if self.root.is_local:
            for name in (*OUR_NAMES, "areas"):
                remove_temporary((self / name).address)

    def _holds(self, name: str) -> bool:
        entry = self / name
        if entry.is_local:
            path = Path(entry.address)
            return path.is_file() or (path.is_dir() and any(path.iterdir()))
        return entry.exists() or bool(entry.files())

    def read_json(self, path: str) -> Any:
        return json.loads((self / path).read())

    def write(self, path: str, data: bytes) -> None:
        """Write a file, unless it already holds the same."""
        if not (self / path).exists() or (self / path).read() != data:
            (self / path).write(data)

    def write_json(self, path: str, value: Any, indent: int | None = 1) -> None:
        """Indenting takes ten times as long, so files that each fire has go without."""
        self.write(path, json.dumps(value, indent=indent, default=str).encode())

    def read_parquet(self, path: str, columns: Sequence[str] | None = None) -> "pd.DataFrame":
        import pyarrow as pa
        import pyarrow.parquet as pq

        file = self / path
        with pq.ParquetFile(file.address if file.is_local else pa.BufferReader(file.read())) as parquet:
            return parquet.read(columns, use_threads=False).to_pandas(use_threads=False, self_destruct=True)

    def write_parquet(self, path: str, table: "pd.DataFrame") -> None:
        buffer = io.BytesIO()
        text = [str(column) for column in table.select_dtypes(exclude="number")]
        table.to_parquet(buffer, index=False, use_dictionary=text)
        (self / path).write(buffer.getbuffer())

    def write_csv(self, path: str, table: "pd.DataFrame") -> None:
        """Arrow writes ten times as fast as pandas. A file on disk keeps the text out of memory."""
        import pyarrow as pa
        import pyarrow.csv

        table = spreadsheet_safe(table)
        as_text = dict.fromkeys(table.select_dtypes(exclude=["number", "bool"]), "string")
        with (self / path).writing() as file:
            for first in range(0, max(len(table), 1), CSV_ROWS):
                part = table.iloc[first : first + CSV_ROWS].astype(as_text)
                rows = pa.Table.from_pandas(part, preserve_index=False, nthreads=1)
                for place, column in enumerate(rows.columns):
                    if pa.types.is_boolean(column.type):
                        words = pa.array(["False", "True"]).take(column.cast("int8"))
                        rows = rows.set_column(place, rows.column_names[place], words)
                pyarrow.csv.write_csv(rows, file, pyarrow.csv.WriteOptions(include_header=not first))

    def write_result(self, name: str, table: "pd.DataFrame") -> list[str]:
        """Write `results/<name>.parquet` and `.csv`, and return their paths."""
        parquet, csv = paths = result_paths([name])
        self.write_parquet(parquet, table)
        self.write_csv(csv, table)
        return paths

    def read_results(self, names: Iterable[str]) -> dict[str, "pd.DataFrame"]:
        return {name: self.read_parquet(f"results/{name}.parquet") for name in names}

    def size(self, path: str) -> int | None:
        try:
            return int((self / path).version().partition("-")[0])
        except (FileNotFoundError, NotADirectoryError):
            return None
