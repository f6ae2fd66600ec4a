"""The files that a raster's path names, indexed so that a large mosaic is scanned once for many fires."""

import glob
import re
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import shapely

from embercube.cube.errors import InputError
from embercube.cube.grid import Window
from embercube.cube.sources.footprints import ground, outline
from embercube.cube.sources.raster.file import RasterFile, read_header
from embercube.cube.sources.versions import version_of
from embercube.zarr_store.location import Location

SIDECARS = (".aux.xml", ".ovr", ".msk", ".prj", ".tfw", ".hdr")
FEW_FILES = 16
"""A mosaic of no more files is scanned for every request."""
RESCAN_AFTER = 20
"""A larger one is scanned again when a folder changes, or after this many times as long as the scan took."""
MARGIN_M = 100


class Listing:
    """Files in order of priority, and where each lies."""

    def __init__(self, files: Sequence[RasterFile]) -> None:
        self.files = [file.placed(place) for file in files for place in file.transforms]
        self._trees = {
            crs: shapely.STRtree(
                [outline(file.transform, file.shape) if file.crs == crs else None for file in self.files]
            )
            for crs in {file.crs for file in files}
        }

    def near(self, tiles: Sequence[Window]) -> list[RasterFile]:
        """Return the files that reach the tiles or lie just beside them."""
        hits = (tree.query(ground(tiles, crs, MARGIN_M), "intersects") for crs, tree in self._trees.items())
        return [self.files[number] for number in sorted(number for found in hits for number in found)]


class _Scan(NamedTuple):
    listing: Listing
    folders: dict[Location, str | None]
    expiry: float


_scans: dict[tuple[Path, str], _Scan] = {}
_scanning = threading.Lock()


def list_files(template: str, fire: str, any_case: bool = False) -> Listing | None:
    """Expand a glob, in which the fire's name and the folders that exist are taken literally."""
    literal = Location(template.replace("{fire}", fire))
    if literal.is_local and len(Path(literal.address).name.encode()) > 255:
        return None
    if version_of(literal):
        return Listing([read_header(literal)])
    if not literal.is_local:
        return None
    folder = next(parent for parent in Path(template).parents if parent.is_dir())
    pattern = str(Path(template).relative_to(folder)).replace("{fire}", glob.escape(fire))
    if any_case:
        pattern = re.sub(r"\[.[^]]*\]|\w", _either_case, pattern)
    with _scanning:
        scan = _scans.pop((folder, pattern), None)
        if scan is None or not _is_current(scan):
            scan = _scan(folder, pattern)
        if len(scan.listing.files) > FEW_FILES:
            _scans[folder, pattern] = scan
            if len(_scans) > 32:
                del _scans[next(iter(_scans))]
    spellings: dict[str, Location] = {}
    for file in scan.listing.files if any_case else ():
        if (other := spellings.setdefault(file.location.address.lower(), file.location)) != file.location:
            raise InputError(f"{other} and {file.location} differ only in letter case. Rename or remove one.")
    return scan.listing if scan.listing.files else None


def _either_case(match: re.Match[str]) -> str:
    cases = {match[0], match[0].lower(), match[0].upper()}
    is_letter = len(cases) > 1 and all(len(case) == 1 for case in cases)
    return f"[{''.join(sorted(cases))}]" if is_letter else match[0]


def _is_current(scan: _Scan) -> bool:
    unchanged = (version_of(folder) == version for folder, version in scan.folders.items())
    return time.monotonic() < scan.expiry and all(unchanged)


def _scan(folder: Path, pattern: str) -> _Scan:
    start = time.monotonic()
    matches = sorted(folder.glob(pattern), key=str)
    paths = [path for path in matches if not (path.name.endswith(SIDECARS) or path.name.startswith("."))]
    listing = Listing([read_header(Location(str(path))) for path in paths])
    # With a folder per file, looking at every folder would cost as much as the scan.
    watched = sorted({folder, *(path.parent for path in paths)})[:FEW_FILES]
    folders = {(location := Location(str(path))): version_of(location) for path in watched}
    return _Scan(listing, folders, start + RESCAN_AFTER * (time.monotonic() - start))
