"""The files that a raster's path names, indexed so that a large mosaic is scanned once for many fires."""

import glob
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import shapely
from affine import Affine
from shapely.geometry.base import BaseGeometry

from embercube.cube.errors import InputError
from embercube.cube.grid import Window
from embercube.cube.sources.footprints import ground, outline
from embercube.cube.sources.raster.file import OpenOptions, RasterFile
from embercube.cube.sources.raster.formats import raster_version, read_headers
from embercube.cube.sources.versions import per_run
from embercube.zarr_store.location import Location

SIDECARS = (".xml", ".ovr", ".msk", ".prj", ".tfw", ".hdr")
MARGIN_M = 100


class Placed(NamedTuple):
    """A file at one of its places."""

    file: RasterFile
    transform: Affine

    @property
    def reach(self) -> BaseGeometry:
        """The file's outline and a rim of one pixel, within which it takes part in interpolation."""
        height, width = self.file.shape
        return outline(self.transform @ Affine.translation(-1, -1), (height + 2, width + 2))


class Listing:
    """Files in order of priority, and where each lies."""

    def __init__(self, files: Sequence[RasterFile]) -> None:
        self.files = [Placed(file, place) for file in files for place in file.places]
        self._trees = {
            crs: shapely.STRtree([one.reach if one.file.crs == crs else None for one in self.files])
            for crs in {file.crs for file in files}
        }

    def near(self, tiles: Sequence[Window]) -> list[Placed]:
        """Return the files that reach the tiles or lie just beside them."""
        margin = max(MARGIN_M, tiles[0].pixel)
        hits = (tree.query(ground(tiles, crs, margin), "intersects") for crs, tree in self._trees.items())
        return [self.files[number] for number in sorted(number for found in hits for number in found)]


_scanning = threading.Lock()


def list_files(template: str, fire: str, any_case: bool, options: OpenOptions) -> Listing | None:
    """Expand a glob, in which the fire's name and the folders that exist are taken literally."""
    literal = Location(template.replace("{fire}", fire))
    if literal.is_local and len(Path(literal.address).name.encode()) > 255:
        return None
    if raster_version(literal):
        return Listing(read_headers(literal, options))
    if not literal.is_local:
        return None
    folder = next(parent for parent in Path(template).parents if parent.is_dir())
    pattern = str(Path(template).relative_to(folder)).replace("{fire}", glob.escape(fire))
    if any_case:
        pattern = re.sub(r"\[.[^]]*\]|\w", _either_case, pattern)
    with _scanning:
        listing = _scan(folder, pattern, options)
    spellings: dict[str, Location] = {}
    for file, _ in listing.files if any_case else ():
        if (other := spellings.setdefault(file.location.address.lower(), file.location)) != file.location:
            raise InputError(f"{other} and {file.location} differ only in letter case. Rename or remove one.")
    return listing if listing.files else None


def _either_case(match: re.Match[str]) -> str:
    cases = {match[0], match[0].lower(), match[0].upper()}
    is_letter = len(cases) > 1 and all(len(case) == 1 for case in cases)
    return f"[{''.join(sorted(cases))}]" if is_letter else match[0]


@per_run(32)
def _scan(folder: Path, pattern: str, options: OpenOptions) -> Listing:
    matches = sorted(folder.glob(pattern), key=str)
    paths = [path for path in matches if not (path.name.endswith(SIDECARS) or path.name.startswith("."))]
    return Listing([file for path in paths for file in read_headers(Location(str(path)), options)])
