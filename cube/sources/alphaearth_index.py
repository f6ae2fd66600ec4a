"""AlphaEarth's index of files. The service's is 78 MB, so the columns in use are kept on disk."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from embercube.cube.errors import SourceError
from embercube.cube.io.file_bytes import HEAD_BYTES, AsFile, FileBytes
from embercube.cube.sources.versions import per_version, version_of
from embercube.zarr_store import disk
from embercube.zarr_store.location import Location

if TYPE_CHECKING:
    import pyarrow as pa

EDGES = ("utm_west", "utm_south", "utm_east", "utm_north")
COLUMNS = ["path", "year", "crs", *EDGES]


def _digest(text: object) -> str:
    return hashlib.sha256(str(text).encode()).hexdigest()[:16]


def _fetch(location: Location) -> "pa.Table":
    """Read only the columns in use, which leaves out the files' outlines."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    head, size = location.read_head(HEAD_BYTES)
    content = FileBytes(location, bytes(head), size, [])
    try:
        file = pq.ParquetFile(AsFile(content), pre_buffer=False)
        return file.read(COLUMNS, use_threads=False).select(COLUMNS)
    except (pa.ArrowException, OSError, KeyError) as error:
        if content.failures:
            raise content.failures[0] from None
        raise SourceError(f"{location} is no AlphaEarth index: {str(error).splitlines()[0]}") from None


def _cached(location: Location) -> "pa.Table":
    import platformdirs
    import pyarrow as pa
    import pyarrow.parquet as pq

    root = os.environ.get("EMBERCUBE_CACHE_DIR") or platformdirs.user_cache_dir("embercube", appauthor=False)
    folder = Path(root).expanduser() / "alphaearth" / _digest(location)
    copy = folder / f"{_digest(version_of(location))}.parquet"
    with suppress(pa.ArrowException, OSError, KeyError):
        return pq.ParquetFile(copy, page_checksum_verification=True).read().select(COLUMNS)
    table = _fetch(location)
    with suppress(OSError):  # Without a folder that can be written, each process fetches the index.
        with disk.replacing(copy) as file:
            pq.write_table(table, file, write_page_checksum=True)
        for older in set(folder.glob("*.parquet")) - {copy}:
            older.unlink()
    return table


@per_version(size=2)
def read_index(location: Location) -> dict[str, dict[str, np.ndarray]]:
    """Return the index's columns for each CRS."""
    table = _fetch(location) if location.is_local else _cached(location)
    return {
        crs: {column: rows[column].to_numpy() for column in ("path", "year", *EDGES)}
        for crs, rows in table.to_pandas().astype({"year": int}).groupby("crs", observed=True)
    }
