"""Find the vector files in a folder, a zip, a folder of zips or a download."""

import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from tempfile import mkdtemp
from urllib.parse import urlsplit

import pyarrow.parquet as pq
from pyogrio.util import vsi_path

from embercube.cube import limits
from embercube.cube.errors import InputError, SourceError
from embercube.cube.io.replies import is_metadata, not_a_vector_file
from embercube.zarr_store.location import Location
from embercube.zarr_store.retries import TooLarge

# In order of preference, where a package holds one layer in several formats.
SUFFIXES = (".gpkg", ".gdb", ".parquet", ".geoparquet", ".shp", ".fgb", ".geojson", ".json", ".kml", ".kmz")
SIDECARS = (".shx", ".dbf", ".prj", ".cpg")
SIGNATURES = {b"PK\3\4": ".zip", b"SQLite": ".gpkg", b"PAR1": ".parquet", b"fgb\3": ".fgb", b"{": ".geojson"}
"""How a format begins, for a file or address that does not end in it."""
DEEPEST_ZIP = 3


def unpacked_size(file: Path) -> int:
    """Return a file's bytes, unpacked, and with its table if it is a shapefile."""
    if file.is_dir():
        return sum(member.stat().st_size for member in file.iterdir())
    if file.suffix.lower() == ".kmz" and zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            return sum(member.file_size for member in archive.infolist())
    if file.suffix.lower().endswith("parquet"):
        about = pq.read_metadata(file)
        return sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
    table = file.with_suffix({".shp": ".dbf", ".SHP": ".DBF"}.get(file.suffix, file.suffix))
    return sum(part.stat().st_size for part in {file, table} if part.exists())


def download(location: Location) -> bytes:
    """Return a vector file's bytes, unless it is past the size limit."""
    try:
        return location.download(limits.VECTOR_BYTES.most)
    except TooLarge:
        raise limits.VECTOR_BYTES.refusal(location) from None
    except FileNotFoundError as error:
        raise InputError(f"{error}. Check the address.") from None
    except OSError as error:
        raise SourceError(str(error)) from None


def local_copy(location: Location, scratch: Path) -> Path:
    """Download a file."""
    name = PurePosixPath(urlsplit(location.address).path)
    if name.suffix.lower() == ".shp":
        raise InputError(f"{location}: a shapefile is several files. Give the URL of a zip of them.")
    file = scratch / (name.name or "download")
    file.write_bytes(download(location))
    return file


def _with_its_suffix(file: Path, scratch: Path) -> Path:
    """Return the file, or a copy whose name ends in its format."""
    if file.is_dir() or file.suffix.lower() in (*SUFFIXES, ".zip"):
        return file
    with file.open("rb") as stream:
        start = stream.read(100).lstrip(b"\xef\xbb\xbf \t\r\n")
    for signature, suffix in SIGNATURES.items():
        if start.startswith(signature):
            limits.VECTOR_BYTES.check(file.stat().st_size, file)
            return Path(shutil.copyfile(file, Path(mkdtemp(dir=scratch), file.stem + suffix)))
    return file


def readable_by_gdal(file: Path, scratch: Path) -> Path:
    """Return the file, or a copy if pyogrio would take its path for an address, as it does one with `!`."""
    if vsi_path(str(file)) == str(file):
        return file
    copy = Path(mkdtemp(dir=scratch), f"copy{file.suffix}")
    if file.is_dir():
        return Path(shutil.copytree(file, copy))
    sidecars = [file.with_suffix(spell(suffix)) for suffix in SIDECARS for spell in (str.lower, str.upper)]
    for part in filter(Path.exists, [file, *sidecars]):
        shutil.copyfile(part, copy.with_suffix(part.suffix))
    return copy


def _is_vector_part(name: str) -> bool:
    path = PurePosixPath(name.lower())
    return path.suffix in (*SUFFIXES, *SIDECARS, ".zip") or path.parent.suffix == ".gdb"


def _files_in(folder: Path) -> list[Path]:
    """Return a folder's vector files, each layer in one format, and the zips not yet unzipped there."""
    found: dict[Path, Path] = {}
    order = (*SUFFIXES, ".zip")
    files = [file for file in folder.rglob("*") if file.suffix.lower() in order and not is_metadata(file)]
    unzipped = {parent for file in files for parent in (file, *file.parents)}
    for file in sorted(files, key=lambda file: order.index(file.suffix.lower())):
        hidden = any(part.startswith((".", "__MACOSX")) for part in file.relative_to(folder).parts)
        if not hidden and not (file.suffix.lower() == ".zip" and file.with_suffix("") in unzipped):
            found.setdefault(file.with_suffix(""), file)
    return sorted(found.values())


def vector_files(top: Path, label: str, scratch: Path) -> dict[Path, str]:
    """Return each vector file at or below a path, with what messages call it. Zips go to `scratch`."""
    found: dict[Path, str] = {}
    waiting, unzipped = [(_with_its_suffix(top, scratch), label, 0)], 0
    while waiting:
        file, name, depth = waiting.pop()
        if file.is_dir() and file.suffix.lower() != ".gdb":
            members = reversed(_files_in(file))
            waiting += [(one, f"{name}/{one.relative_to(file).as_posix()}", depth) for one in members]
        elif file.suffix.lower() != ".zip":
            found[file] = name
        elif depth == DEEPEST_ZIP:
            raise InputError(f"{name} lies inside {DEEPEST_ZIP} other zips. Unzip them first.")
        else:
            folder = Path(mkdtemp(dir=scratch))
            try:
                with zipfile.ZipFile(file) as archive:
                    parts = [part for part in archive.infolist() if _is_vector_part(part.filename)]
                    unzipped += sum(part.file_size for part in parts)
                    limits.VECTOR_BYTES.check(unzipped, f"{label}, unzipped,")
                    archive.extractall(folder, parts)
            except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
                cause = not_a_vector_file(file) or error
                raise InputError(f"{name} cannot be unzipped: {cause}. Download or zip it again.") from None
            waiting.append((folder, name, depth + 1))
    return found
