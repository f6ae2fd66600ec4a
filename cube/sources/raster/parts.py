"""The stored files behind a raster, and a version that changes with any of them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import xxhash

from embercube.cube.io.file_bytes import CorruptFile
from embercube.cube.io.gdal_file import beside, open_dataset
from embercube.cube.sources.services import at_once
from embercube.cube.sources.versions import version_of
from embercube.zarr_store.location import Location

ZARR_METADATA = ("zarr.json", ".zmetadata", ".zgroup", ".zarray")
MOST_REMOTE_PARTS = 1000
"""A virtual raster of more remote files is versioned by its own text, as each would cost a request."""


def parts_of(location: Location, dataset: Any) -> tuple[Location, ...]:
    """List a raster's own file, its sidecars, and at any depth the sources of a virtual raster."""
    parts = {location: None}
    _collect(location, dataset, parts)
    too_many = sum(not part.is_local for part in parts) > MOST_REMOTE_PARTS
    return tuple(part for part in parts if part.is_local or part == location or not too_many)


def _collect(location: Location, dataset: Any, parts: dict[Location, None]) -> None:
    for source in _sources(location, dataset) if dataset.driver == "VRT" else ():
        if source not in parts:
            parts[source] = None
            if not str(source).lower().endswith((".tif", ".tiff")):
                with suppress(CorruptFile, FileNotFoundError), open_dataset(source) as inner:
                    _collect(source, inner, parts)
    if location.is_local and not Path(location.address).is_dir():
        parts.update({Location(name): None for name in dataset.files if Path(name).is_file()})


def _sources(location: Location, dataset: Any) -> Iterator[Location]:
    """Yield the files or folders that hold a virtual raster's sources: for a zip's member, the zip."""
    [text] = [f"{key}={value}" for key, value in dataset.tags(ns="xml:VRT").items()]
    for element in ElementTree.fromstring(text[text.index("<") :]).iter():
        if element.tag not in ("SourceFilename", "SourceDataset") or not element.text:
            continue
        wrapped = re.search(r'"(.+)"|\{(.+)\}|^[A-Z_0-9]{2,}:([^:]+):', element.text)
        name = wrapped[wrapped.lastindex or 0] if wrapped else element.text
        name = re.sub(r"^(vrt://|/vsi(zip|tar|gzip|curl)/+(?=vsi)|/?vsi(zip|tar|gzip|curl)/)+", "", name)
        name = re.sub(r"(?i)(\.(zip|tar|tgz|gz))/[^?]*", r"\1", name)
        if name.startswith(("http://", "https://")):
            yield Location(name)
        elif element.get("relativeToVRT") == "1":
            yield beside(location, name)
        elif not name.startswith("/vsi"):
            yield Location.of(name)


def version_of_parts(parts: Sequence[Location]) -> str:
    """Return a text that changes with any part, or any file in a part that is a folder. It holds no path."""
    each = map if all(part.is_local for part in parts) else at_once
    return digest(list(each(_version, parts)))


def digest(versions: Sequence[str | None]) -> str:
    """Return one version for several."""
    return str(versions[0]) if len(versions) == 1 else xxhash.xxh64_hexdigest(repr(versions).encode())


def _version(part: Location) -> str | None:
    folder = Path(part.address)
    if not (part.is_local and folder.is_dir()):
        try:
            return version_of(part)
        except PermissionError:  # How a bucket that may not be listed says that a key is missing.
            return None
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != ".DS_Store")
    versions = [(path.relative_to(folder).as_posix(), Location(str(path)).version()) for path in files]
    return xxhash.xxh64_hexdigest(repr(versions).encode())
