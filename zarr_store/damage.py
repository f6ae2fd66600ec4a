"""Find the files of a finished cube that differ from what was written, and mark them."""

import json
from collections.abc import Iterable

import xxhash

from embercube.zarr_store.cube import DAMAGED, ROOT, Cube, checksum
from embercube.zarr_store.location import Location
from embercube.zarr_store.metadata import to_json

LAYOUT = ("shape", "dimension_names", "data_type", "chunk_grid", "codecs")
"""The fields of an array's document that decide how its bytes are read. Users may edit the attributes."""
PART_BYTES = 128 << 20


def _same_layout(data: bytes, written: bytes) -> bool:
    """Each Blosc chunk names its own compressor, so the document's may be Zstandard, as in format 1."""
    try:
        found, expected = json.loads(data.replace(b'"zstd"', b'"lz4"')), json.loads(written)
    except ValueError:
        return False
    return all(found.get(field, []) == expected[field] for field in LAYOUT)


def _measure(file: Location, expected_size: int) -> tuple[int, str]:
    """Return a file's size and checksum. A shard of hundreds of bands is read in parts."""
    if expected_size <= PART_BYTES:
        return len(data := file.read()), checksum(data)
    size, running = file.read_head(1)[1], xxhash.xxh3_128()
    for start in range(0, size, PART_BYTES):
        running.update(file.read_range(start, min(start + PART_BYTES, size)))
    return size, running.hexdigest()


def find_damage(cube: Cube) -> dict[str, str]:
    """Read every file; return what is wrong with each bad one, by path."""
    documents, faults = cube.documents()[1], {}
    expected = {path: (len(data), checksum(data)) for path, data in documents.items()}
    for path, (size, digest) in (expected | (cube.shards or {})).items():
        file = cube.location / path
        try:
            length, found = _measure(file, size)
        except FileNotFoundError:
            faults[path] = "missing"
            continue
        if found != digest and not (path.endswith(ROOT) and _same_layout(file.read(), documents[path])):
            faults[path] = "truncated" if length < size else "altered"
    return faults


def mark_damage(cube: Cube, paths: Iterable[str]) -> None:
    """List the bad files in the root document, so that reading one is an error and a build redoes it."""
    root = json.loads((cube.location / ROOT).read())
    root["attributes"][DAMAGED] = json.dumps(sorted(paths))
    (cube.location / ROOT).write(to_json(root))
