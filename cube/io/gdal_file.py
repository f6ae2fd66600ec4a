"""Open a raster with GDAL. A remote file's bytes come through `Location`, so GDAL never sees a token."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from embercube.cube.io.archive import open_zip, temporary_copy
from embercube.cube.io.file_bytes import AsFile, FileBytes, parsing
from embercube.cube.io.quiet import quietly
from embercube.zarr_store.certificates import gdal_options
from embercube.zarr_store.location import Location

ROOT = "files/"
"""Stands for a server or a zip in the names that GDAL is given."""


def beside(location: Location, name: str) -> Location:
    """Return the file that a name relative to a file's folder stands for, with the same query."""
    base, mark, query = (location.address, "", "") if location.is_local else location.address.partition("?")
    scheme, slashes, path = base.rpartition("://")
    path = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
    return replace(location, address=f"{scheme}{slashes}{path}{mark}{query}")


@contextmanager
def open_dataset(
    location: Location, sidecars: bool = False, member: str = "", **options: Any
) -> Iterator[Any]:
    """Yield a file, or a zip's member, as a rasterio dataset.

    Bad content raises `CorruptFile`, and a failed request its `OSError`. A remote file's sidecars cost a
    request each, so they are looked for only on demand.
    """
    import rasterio

    failures: list[OSError] = []
    name, settings = location.address, {"GDAL_NUM_THREADS": "1"}
    if (member or str(location)).lower().endswith(".vrt"):  # GDAL itself requests the sources named by URL.
        settings |= gdal_options()
    if member or not location.is_local:
        name, options["opener"] = (
            _member_opener(location, member) if member else _remote_opener(location, failures)
        )
        settings["GDAL_DISABLE_READDIR_ON_OPEN"] = "TRUE" if sidecars or member else "EMPTY_DIR"
    with parsing(location, failures), rasterio.Env(**settings):
        # This also keeps threads from changing GDAL's table of openers while another opens a file.
        with quietly():
            dataset = rasterio.open(name, **options)
        try:
            yield dataset
        finally:
            with quietly():
                dataset.close()


def _remote_opener(location: Location, failures: list[OSError]) -> tuple[str, Callable[..., AsFile]]:
    """Return GDAL's name for a remote file, and the function that opens it and the files beside it."""
    own = ROOT + location.address.partition("?")[0].split("/", 3)[-1]
    files = {own: FileBytes.of(location, failures)}

    def opener(name: str, mode: str = "rb") -> AsFile:
        if name not in files and name.startswith(ROOT):
            try:
                file = beside(location, posixpath.relpath(name, posixpath.dirname(own)))
                files[name] = FileBytes.of(file, failures)
            except (FileNotFoundError, PermissionError):
                pass
            except OSError as error:
                failures.append(error)
        if name not in files:
            raise FileNotFoundError(name)
        return AsFile(files[name])

    return own, opener


def _member_opener(location: Location, member: str) -> tuple[str, Callable[..., AsFile]]:
    """The same for a zip's member. It is unpacked once, since a compressed one cannot be read in pieces."""
    with open_zip(location) as archive:
        members = {ROOT + name: name for name in archive.namelist()}
    temporary_copy(location, member)

    def opener(name: str, mode: str = "rb") -> AsFile:
        if name not in members or name.endswith("/"):
            raise FileNotFoundError(name)
        return temporary_copy(location, members[name])

    return ROOT + member, opener
