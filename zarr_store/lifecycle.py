"""Start, resume, finish and verify a cube.

A cube has its root `zarr.json` only while every tile is done, so no Zarr reader opens a partial one.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from embercube.zarr_store import metadata
from embercube.zarr_store.cube import Cell, Cube, IncompleteCube, checksum
from embercube.zarr_store.location import Location, request_pool
from embercube.zarr_store.shards import StoreError

T = TypeVar("T")
U = TypeVar("U")


def _each(cube: Cube, function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    return list((map if cube.location.is_local else request_pool().map)(function, items))


def _read_marker(file: Location) -> dict[str, Any] | None:
    try:
        return json.loads(file.read())
    except (FileNotFoundError, ValueError):
        return None


def _documents(cube: Cube) -> tuple[dict[str, dict[str, Any]], dict[str, bytes]]:
    """Return each array's metadata, and every small file that does not hold pixels or records."""
    coordinates = metadata.coordinates(cube.grid, cube.layers)
    arrays = {
        metadata.array_name(name, array): metadata.pixel_array(name, layer, array, cube.grid)
        for name, layer in cube.layers.items()
        for array in layer.dtypes
    } | {name: document for name, (document, _) in coordinates.items()}
    files = {f"{name}/zarr.json": metadata.to_json(document) for name, document in arrays.items()}
    files |= {f"{name}/c" + "/0" * len(doc["shape"]): data for name, (doc, data) in coordinates.items()}
    return arrays, files


def finished(location: Location) -> Cube | None:
    """Return the cube at a location if it is finished. One of a later format is refused, not replaced."""
    try:
        return Cube.open(location)
    except (FileNotFoundError, IncompleteCube):
        return None


def is_current(cube: Cube) -> bool:
    """Tell whether the stored cube is finished, has these settings and inputs, and has lost no file."""
    stored = finished(cube.location)
    if stored is None or stored.keys != cube.keys:
        return False
    if any(stored.attrs.get(key) != value for key, value in cube.attrs.items() if key != "provenance"):
        return False
    files = cube.location.files()
    sizes = {path: size for path, (size, _) in (stored.shards or {}).items()}
    whole = all(files.get(path) == size for path, size in sizes.items())
    return whole and _documents(cube)[1].keys() <= files.keys()


def remaining(cube: Cube, cells: Sequence[Cell]) -> dict[str, list[Cell]]:
    """Return each layer's tiles that are not done, or whose shards are gone or cut short. Writes nothing."""
    files = cube.location.files()

    def done(name: str, cell: Cell) -> bool:
        file = cube.marker(name, cell)
        marker = _read_marker(file) if cube.path_of(file) in files else None
        return marker is not None and all(files.get(p) == size for p, (size, _) in marker["shards"].items())

    pairs = [(name, cell) for name in cube.layers for cell in cells]
    states = dict(zip(pairs, _each(cube, lambda pair: done(*pair), pairs), strict=True))
    return {name: [cell for cell in cells if not states[name, cell]] for name in cube.layers}


def begin(cube: Cube, inputs: Mapping[str, list[dict[str, Any]]]) -> None:
    """Mark the cube incomplete, drop the layers that other settings made, and describe the arrays."""
    (cube.location / "zarr.json").delete()
    files = cube.location.files()
    lists = {name: cube.path_of(cube.records(name) / "inputs.json") for name in cube.layers}
    kept = {
        metadata.array_name(name, array)
        for name, layer in cube.layers.items()
        if lists[name] in files
        for array in layer.dtypes
    }
    ours = {path.partition("/")[0] for path in files if path.partition("/")[2] == "zarr.json"}
    # Markers go first: a deletion that is cut short must not leave a done tile without its shards.
    stale = [path for path in files if path.partition("/")[0] in ours - kept and "/done/" in path]
    _each(cube, lambda path: (cube.location / path).delete(), stale)
    for folder in ours - kept:
        (cube.location / folder).delete_folder()
    listed = {lists[name]: metadata.to_json(inputs.get(name, [])) for name in cube.layers if name not in kept}
    for documents in (_documents(cube)[1], listed):
        _each(cube, lambda file: (cube.location / file[0]).write(file[1]), documents.items())


def provenance(cube: Cube, markers: Mapping[str, list[dict[str, Any]]]) -> dict[str, dict[str, Any]]:
    """Add what the tiles' markers say of quality to the record of each layer's settings."""
    records = dict(cube.attrs.get("provenance", {}))
    for name, own in markers.items():
        counts: Counter[str] = Counter()
        notes, skipped = {}, {}
        for marker in own:
            counts.update(marker.get("counts", {}))
            notes.update(marker.get("notes", {}))
            skipped.update(marker.get("skipped", {}))
        records[name] = records.get(name, {}) | {"counts": dict(counts), "notes": notes, "skipped": skipped}
    return records


def finish(cube: Cube, cells: Sequence[Cell], accept: Callable[[str, dict[str, str]], None]) -> Cube:
    """Gather the tile markers into the root document, which makes the cube readable.

    `accept` sees each layer's name and skipped inputs, and raises to refuse them. The tiles that skipped
    any are then undone, so that the next build reads them again.
    """
    markers = {}
    for name in cube.layers:
        read = _each(cube, _read_marker, [cube.marker(name, cell) for cell in cells])
        markers[name] = [marker for marker in read if marker is not None]
        if len(markers[name]) < len(cells):
            raise StoreError(f"{cube.location} lacks a tile of {name}. Run the build again.")
    records = provenance(cube, markers)
    for name in cube.layers:
        try:
            accept(name, records[name]["skipped"])
        except Exception:
            for cell, marker in zip(cells, markers[name], strict=True):
                if marker.get("skipped"):
                    cube.marker(name, cell).delete()
            raise
    shards = {path: entry for own in markers.values() for m in own for path, entry in m["shards"].items()}
    done = replace(cube, attrs=cube.attrs | {"provenance": records}, shards=shards)
    root = metadata.group(done.root_attributes(), _documents(cube)[0])
    (cube.location / "zarr.json").write(metadata.to_json(root))
    return done


def damage(cube: Cube) -> dict[str, str]:
    """Read every file of a finished cube; return what is wrong with each bad one, by path."""
    expected = {path: (len(data), checksum(data)) for path, data in _documents(cube)[1].items()}
    del expected["spatial_ref/zarr.json"]  # its WKT text varies with the PROJ release
    faults = {}
    for path, (size, digest) in (expected | (cube.shards or {})).items():
        try:
            data = (cube.location / path).read()
        except FileNotFoundError:
            faults[path] = "missing"
            continue
        if checksum(data) != digest:
            faults[path] = "truncated" if len(data) < size else "altered"
    return faults


def condemn(cube: Cube, paths: Iterable[str]) -> None:
    """Mark the cube incomplete and undo the tiles of the damaged files, for the next build to redo."""
    layer_of = {
        metadata.array_name(n, array): n for n, layer in cube.layers.items() for array in layer.dtypes
    }
    for path in paths:
        if path in (cube.shards or {}):
            folder, *_, row, column = path.split("/")
            cube.marker(layer_of[folder], (int(row), int(column))).delete()
    (cube.location / "zarr.json").delete()
