"""The folder or bucket prefix that a run writes, and the record of what made each file in it."""

import hashlib
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from embercube.cube.errors import InputError
from embercube.zarr_store.location import Location

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
MANIFEST = "embercube.json"
STAGING = re.compile(r"([\d.]+|c|.*\.(parquet|csv|json|tif|png|pdf|npz))#\d+")
OUR_NAMES = (
    *("cubes", "pixels.parquet", "nodata.parquet", "fires.parquet", "results", "maps", "figures"),
    *("stac", "state", "report.html"),
)
Out = str | Path | None


def fingerprint(*parts: Any) -> str:
    """Return a short digest of JSON values; dates, paths and bytes count by their text."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def spreadsheet_safe(table: "pd.DataFrame") -> "pd.DataFrame":
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def quote(value: Any) -> Any:
        risky = isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if risky else value

    safe = table.copy(deep=False)
    for column in table.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]):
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
        """Remove the staging files, `NAME#1`, of local writes that a killed process never finished."""
        if not self.root.is_local:
            return
        for name in OUR_NAMES:
            for folder, _, files in os.walk((self / name).address):
                for file in filter(STAGING.fullmatch, files):
                    Path(folder, file).unlink(missing_ok=True)

    def _holds(self, name: str) -> bool:
        entry = self / name
        if entry.is_local:
            path = Path(entry.address)
            return path.is_file() or (path.is_dir() and any(path.iterdir()))
        return entry.exists() or bool(entry.files())

    def read_json(self, path: str) -> Any:
        return json.loads((self / path).read())

    def write_json(self, path: str, value: Any) -> None:
        """Write JSON, leaving the file alone if it already says the same."""
        data = json.dumps(value, indent=1, default=str).encode()
        if not (self / path).exists() or (self / path).read() != data:
            (self / path).write(data)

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
        (self / path).write(spreadsheet_safe(table).to_csv(index=False).encode())

    def write_result(self, name: str, table: "pd.DataFrame") -> list[str]:
        """Write `results/<name>.parquet` and `.csv`, and return their paths."""
        self.write_parquet(f"results/{name}.parquet", table)
        self.write_csv(f"results/{name}.csv", table)
        return [f"results/{name}.parquet", f"results/{name}.csv"]

    def stamp(self, name: str, key: str, files: Iterable[str], facts: Any = None) -> None:
        """Record that the work `name`, with fingerprint `key`, has written these files."""
        sizes = {path: self._size(path) for path in files}
        self.write_json(f"state/{name}.json", {"key": key, "files": sizes, "facts": facts})

    def reserve(self, name: str, files: Iterable[str]) -> None:
        """List files before they are written, so that `clear` finds them if the run dies before `stamp`."""
        self.write_json(f"state/{name}.json", {"key": None, "files": dict.fromkeys(files), "facts": None})

    def fresh(self, name: str, key: str) -> dict[str, Any] | None:
        """Return the stamp (`files`, `facts`) if it has this fingerprint and its files are whole."""
        stamp = self.stamped(name)
        if stamp and stamp["key"] == key and all(self._size(p) == n for p, n in stamp["files"].items()):
            return stamp
        return None

    def stamped(self, name: str) -> dict[str, Any] | None:
        """Return a stamp, whatever made it."""
        try:
            return self.read_json(f"state/{name}.json")
        except (FileNotFoundError, ValueError):
            return None

    def stamps(self, group: str) -> list[str]:
        """List the stamps named `<group>/...`."""
        return [f"{group}/{file.removesuffix('.json')}" for file in (self / f"state/{group}").files()]

    def clear(self, name: str) -> None:
        """Delete the files that a stamp lists, and the stamp. Call it before redoing the work."""
        if stamp := self.stamped(name):
            for path in stamp["files"]:
                (self / path).delete()
            (self / f"state/{name}.json").delete()

    def _size(self, path: str) -> int | None:
        try:
            return int((self / path).version().partition("-")[0])
        except FileNotFoundError:
            return None
