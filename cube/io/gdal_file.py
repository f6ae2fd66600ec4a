"""Open a raster with GDAL. A remote file's bytes come through `Location`, so GDAL never sees a token."""

import posixpath
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Lock
from typing import Any

from embercube.cube.io.file_bytes import HEAD_BYTES, AsFile, FileBytes, parsing
from embercube.zarr_store.certificates import gdal_options
from embercube.zarr_store.location import Location

HOST = "remote/"
"""Stands for the scheme and host in the names that GDAL is given."""
_warning_filters = Lock()


def beside(location: Location, name: str) -> Location:
    """Return the file that a name relative to a file's folder stands for, with the same query."""
    base, mark, query = (location.address, "", "") if location.is_local else location.address.partition("?")
    scheme, slashes, path = base.rpartition("://")
    path = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
    return replace(location, address=f"{scheme}{slashes}{path}{mark}{query}")


@contextmanager
def open_dataset(location: Location, sidecars: bool = False, **options: Any) -> Iterator[Any]:
    """Yield a rasterio dataset. Bad content raises `CorruptFile`, and a failed request its `OSError`.

    A remote file's sidecars cost a request each, so they are looked for only on demand.
    """
    import rasterio

    own = HOST + location.address.partition("?")[0].split("/", 3)[-1]
    files: dict[str, FileBytes] = {}
    failures: list[OSError] = []

    def opener(name: str, mode: str = "rb") -> AsFile:
        if not name.startswith(HOST):
            raise FileNotFoundError(name)
        if name not in files:
            file = beside(location, posixpath.relpath(name, posixpath.dirname(own)))
            try:
                head, size = file.read_head(HEAD_BYTES)
            except OSError as error:
                if name == own or not isinstance(error, FileNotFoundError | PermissionError):
                    failures.append(error)
                raise FileNotFoundError(name) from None
            files[name] = FileBytes(file, bytes(head), size, failures)
        return AsFile(files[name])

    settings = {"GDAL_NUM_THREADS": "1"}
    if own.lower().endswith(".vrt"):  # GDAL itself requests the sources that it names by URL.
        settings |= gdal_options()
    if not location.is_local:
        settings["GDAL_DISABLE_READDIR_ON_OPEN"] = "TRUE" if sidecars else "EMPTY_DIR"
        options["opener"] = opener
    with parsing(location, failures), rasterio.Env(**settings):
        with _warning_filters, warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            dataset = rasterio.open(location.address if location.is_local else own, **options)
        with dataset:
            yield dataset
