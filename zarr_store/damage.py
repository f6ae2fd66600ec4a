"""Find the files of a finished cube that differ from what was written, and mark them."""

import json
from collections.abc import Iterable

from embercube.zarr_store.cube import DAMAGED, ROOT, Cube, checksum
from embercube.zarr_store.metadata import to_json

LAYOUT = ("shape", "dimension_names", "data_type", "chunk_grid", "codecs")
"""The fields of an array's document that decide how its bytes are read. Users may edit the attributes."""


def _same_layout(data: bytes, written: bytes) -> bool:
    try:
        found, expected = json.loads(data), json.loads(written)
    except ValueError:
        return False
    return all(found.get(field, []) == expected[field] for field in LAYOUT)


def find_damage(cube: Cube) -> dict[str, str]:
    """Read every file; return what is wrong with each bad one, by path."""
    documents = cube.documents()[1]
    expected = {path: (len(data), checksum(data)) for path, data in documents.items()}
    faults = {}
    for path, (size, digest) in (expected | (cube.shards or {})).items():
        try:
            data = (cube.location / path).read()
        except FileNotFoundError:
            faults[path] = "missing"
            continue
        if checksum(data) != digest and not (path.endswith(ROOT) and _same_layout(data, documents[path])):
            faults[path] = "truncated" if len(data) < size else "altered"
    return faults


def mark_damage(cube: Cube, paths: Iterable[str]) -> None:
    """List the bad files in the root document, so that reading one is an error and a build redoes it."""
    root = json.loads((cube.location / ROOT).read())
    root["attributes"][DAMAGED] = json.dumps(sorted(paths))
    (cube.location / ROOT).write(to_json(root))
