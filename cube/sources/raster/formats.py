"""Tell a raster's format, look inside a zip, and cache headers until their files change."""

import fnmatch
import posixpath
from functools import lru_cache
from pathlib import Path

from embercube.cube.errors import InputError
from embercube.cube.io.archive import open_zip
from embercube.cube.sources.raster.file import OpenOptions, RasterFile, reading
from embercube.cube.sources.raster.gdal import PLAIN_SUFFIXES, describe_gdal
from embercube.cube.sources.raster.parts import ZARR_METADATA, version_of_parts
from embercube.cube.sources.versions import version_of
from embercube.zarr_store.location import Location

RASTER_SUFFIXES = (
    *PLAIN_SUFFIXES,
    *(".nc", ".nc4", ".asc", ".img", ".bil", ".bip", ".bsq", ".dat", ".flt", ".grd", ".hgt", ".rst", ".sdat"),
    *(".grb", ".grb2", ".grib", ".grib2", ".gpkg"),
)
"""What counts as a raster among the members of a zip."""
GDALS_OWN_HDF5 = (".kea", ".bag")


def _zarr_version(location: Location) -> str | None:
    for name in ZARR_METADATA:
        try:
            if version := version_of(location / name):
                return version
        except PermissionError:  # How a bucket that may not be listed says that a key is missing.
            if name == ZARR_METADATA[-1]:
                raise
    return None


def raster_version(location: Location) -> str | None:
    """Return the version of a file or of a Zarr store's metadata; None if there is neither."""
    with reading(location):
        if location.is_local:
            return version_of(location)
        if str(location).lower().endswith(".zarr"):
            return _zarr_version(location)
        return version_of(location) or _zarr_version(location)


def read_headers(location: Location, options: OpenOptions) -> tuple[RasterFile, ...]:
    """Describe a file, or the chosen members of a zip, from a cache until one of their parts changes."""
    own = [raster_version(location)]
    if location.is_local:
        own.append(version_of(Location(f"{location.address}.aux.xml")))
    with reading(location):
        first = _headers(location, options, *own)
        if first[0].parts == (location,):
            return first
        return _headers(location, options, *own, version_of_parts(first[0].parts))


@lru_cache(maxsize=32768)
def _headers(location: Location, options: OpenOptions, *versions: str | None) -> tuple[RasterFile, ...]:
    name = str(location).lower()
    if name.endswith(PLAIN_SUFFIXES):
        return (describe_gdal(location, "", options),)
    may_be_folder = name.endswith(".zarr") or (Path(name).suffix == "" or Path(location.address).is_dir())
    if may_be_folder and _zarr_version(location):
        return (_describe(location, "", None, options),)
    if location.is_local and Path(location.address).is_dir():
        return (describe_gdal(location, "", options),)
    head = bytes(location.read_head(8)[0])
    if not head.startswith(b"PK"):
        return (_describe(location, "", head, options),)
    return tuple(
        _describe(location, *member, options) for member in _members(location, options.members).items()
    )


def _describe(location: Location, member: str, head: bytes | None, options: OpenOptions) -> RasterFile:
    """`head` is a file's first bytes, and None for a Zarr store."""
    if head is None:
        engine = "zarr"
    elif head.startswith(b"CDF\x05"):
        raise InputError(f"{location} is a CDF-5 file, which is not read. Convert it with `nccopy -k nc4`.")
    elif head.startswith(b"CDF"):
        engine = "scipy"
    elif head.startswith(b"\x89HDF") and not str(location).lower().endswith(GDALS_OWN_HDF5):
        engine = "h5netcdf"
    else:
        return describe_gdal(location, member, options)
    from embercube.cube.sources.raster.arrays import describe_arrays

    return describe_arrays(location, member, engine, options)


def _members(location: Location, pattern: str) -> dict[str, bytes | None]:
    """Return the rasters of a zip that a glob names, or its only one, each with its first bytes."""
    with open_zip(location) as archive:
        names = sorted(name for name in archive.namelist() if not name.startswith("__MACOSX/"))
        nodes = {posixpath.dirname(name) for name in names if posixpath.basename(name) in ZARR_METADATA}
        stores = [node or "." for node in sorted(nodes) if not node or posixpath.dirname(node) not in nodes]
        rasters = stores + [name for name in names if name.lower().endswith(RASTER_SUFFIXES)]
        chosen = rasters
        if pattern:
            chosen = [
                name for name in rasters if fnmatch.fnmatchcase(f"/{name}".lower(), f"*/{pattern}".lower())
            ]
            chosen = [pattern] if pattern in names else chosen
        if not rasters and not chosen:
            raise InputError(
                f"{location} holds no raster that is known by its name. Give `path` as ZIP/MEMBER."
            )
        if not chosen or (len(chosen) > 1 and not pattern):
            listed = ", ".join(rasters[:8]) + ", …" * (len(rasters) > 8)
            raise InputError(
                f"{location} holds {listed}. Name one in `path`, like {posixpath.basename(str(location))}/"
                f"{rasters[0]}, or the pieces of one layer with a glob."
            )
        heads: dict[str, bytes | None] = dict.fromkeys(chosen)
        for name in set(chosen) - set(stores):
            with archive.open(name) as file:
                heads[name] = file.read(8)
        return heads
