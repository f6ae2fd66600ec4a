"""Plan, start and finish the build of a cube.

A finished cube stays readable while its changed layers are built in a folder of versions beside it, as
`<versions>/<key>/<layer>/...`. They are moved in once all are whole, and the layers that they displace are
moved out to the same folder, where a later build finds them by their key.

Each year of a yearly layer counts as a layer here. One whose position on the year axis changes is copied,
as a renamed layer is.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from embercube.zarr_store import metadata
from embercube.zarr_store.cube import FIRST_FILES, INPUTS, ROOT, Cell, Cube, IncompleteCube
from embercube.zarr_store.location import Location
from embercube.zarr_store.shards import StoreError

RECORDS = re.compile(r"([^/]+(?:/\d+)?)/done/([^/]+)/")
"""The start of the path of a layer's marker, with the layer's name and key."""
SHARD_FOLDERS = re.compile(r"[^/]+/c/"), re.compile(r"[^/]+/c/\d+/")
"""The start of a shard's path, for its whole array and for its year."""


class TileCopy(NamedTuple):
    """A tile that is done in another folder, or under another layer's name."""

    origin: Location
    origin_name: str
    name: str
    cell: Cell


@dataclass(frozen=True)
class Build:
    """The way from what is stored to `cube`.

    Attributes
    ----------
    targets
        By layer, the cube to write its tiles to: `cube` itself, or its twin among the versions.
    remaining
        By layer, the tiles that must be made.
    """

    cube: Cube
    cells: Sequence[Cell]
    versions: Location
    stored: Cube | None
    targets: dict[str, Cube]
    remaining: dict[str, list[Cell]]
    copies: list[TileCopy]


def finished(location: Location) -> Cube | None:
    """Return the cube at a location if it is finished. One of a later format is refused, not replaced."""
    try:
        return Cube.open(location)
    except (FileNotFoundError, IncompleteCube):
        return None


def has_layers(cube: Cube, stored: Cube) -> bool:
    """Tell whether a stored cube has the layers wanted, and has lost no file."""
    if stored.damaged or stored.keys != cube.keys:
        return False
    files = cube.location.files()
    whole = all(files.get(path) == size for path, (size, _) in (stored.shards or {}).items())
    return whole and stored.documents()[1].keys() <= files.keys()


def is_built(cube: Cube) -> bool:
    """Tell whether a cube is stored as it is described."""
    stored = finished(cube.location)
    return stored is not None and is_current(cube, stored)


def is_current(cube: Cube, stored: Cube) -> bool:
    """Tell whether a stored cube has the layers wanted, and says the same of them and of itself."""
    attrs = [name for name in cube.attrs if name != "provenance"]
    same_attrs = all(stored.attrs.get(name) == cube.attrs[name] for name in attrs)
    return same_attrs and _description(stored) == _description(cube) and has_layers(cube, stored)


def _description(cube: Cube) -> tuple[object, ...]:
    """Return what a cube says of its layers before their tiles are made."""
    records = cube.attrs.get("provenance", {})
    stated = {
        (name, field): record[field]
        for name, record in records.items()
        for field in ("settings", "credit", "absent")
        if field in record
    }
    return list(cube.layers.items()), stated


def _read_marker(file: Location) -> dict[str, Any] | None:
    try:
        return json.loads(file.read())
    except (FileNotFoundError, ValueError):
        return None


def _held(paths: Iterable[str]) -> set[tuple[str, str]]:
    """Return the name and key of each layer that has records among some paths."""
    return {(match[1], match[2]) for match in map(RECORDS.match, paths) if match}


def _shard_folders(cube: Cube, name: str) -> tuple[str, ...]:
    return tuple(f"{metadata.shard_folder(name, array)}/" for array in cube.layers[name].dtypes)


def plan(cube: Cube, cells: Sequence[Cell], versions: Location) -> Build:
    """Find the tiles that are done, in the cube or among its versions. Writes nothing."""
    stored = finished(cube.location)
    files: dict[Location, dict[str, int]] = defaultdict(dict, {cube.location: cube.location.files()})
    for path, size in versions.files().items():
        key, _, rest = path.partition("/")
        files[versions / key][rest] = size
    for path in stored.damaged if stored else ():
        files[cube.location].pop(path, None)
    held = {folder: _held(paths) for folder, paths in files.items()}
    taken = {
        match[0] for path in files[cube.location] for start in SHARD_FOLDERS if (match := start.match(path))
    }
    taken |= {name for name, _ in held[cube.location]}

    def fits_in_place(name: str, key: str) -> bool:
        places = name, metadata.split_part(name)[0], *_shard_folders(cube, name)
        is_free = taken.isdisjoint(places) and (name, key) not in held.get(versions / key, ())
        return is_free or (name, key) in held[cube.location]

    # Layers with one key, such as `label` and `block`, are written by one task and so to one place.
    beside = {key for name, key in cube.keys.items() if not fits_in_place(name, key)}
    targets = {
        name: replace(cube, location=versions / key) if key in beside else cube
        for name, key in cube.keys.items()
    }

    def locate(tile: tuple[str, Cell]) -> TileCopy | None:
        name, cell = tile
        key, places = cube.keys[name], [(targets[name].location, name)]
        for folder in (cube.location, versions / key):
            twins = sorted(other for other, own in held.get(folder, ()) if own == key)
            places += [(folder, other) for other in twins if other == name or cube.layers[name].bands]
        for folder, other in places:
            path = f"{other}/done/{key}/{cell[0]}.{cell[1]}"
            marker = _read_marker(folder / path) if path in files.get(folder, ()) else None
            if marker and all(files[folder].get(shard) == n for shard, (n, _) in marker["shards"].items()):
                return TileCopy(folder, other, name, cell)
        return None

    tiles = [(name, cell) for name in cube.layers for cell in cells]
    remaining: dict[str, list[Cell]] = {name: [] for name in cube.layers}
    copies = []
    for (name, cell), done in zip(tiles, cube.location.each(locate, tiles), strict=True):
        if done is None:
            remaining[name].append(cell)
        elif (done.origin, done.origin_name) != (targets[name].location, name):
            copies.append(done)
    return Build(cube, cells, versions, stored, targets, remaining, copies)


def begin(build: Build, inputs: Mapping[str, list[dict[str, Any]]]) -> None:
    """Record each layer's inputs, and copy the tiles that are done elsewhere."""
    cube = build.cube
    documents = {
        target.records(name) / INPUTS: metadata.to_json(inputs.get(name, []))
        for name, target in build.targets.items()
        if build.remaining[name] or not (target.records(name) / INPUTS).exists()
    }
    if build.stored is None:
        described = cube.documents()[1]
        documents |= {cube.location / path: described[path] for path in FIRST_FILES if path in described}
    cube.location.each(lambda file: file.write(documents[file]), documents)

    def copy(tile: TileCopy) -> None:
        target, (row, column) = build.targets[tile.name], tile.cell
        path = f"{tile.origin_name}/done/{cube.keys[tile.name]}/{row}.{column}"
        marker, shards = json.loads((tile.origin / path).read()), {}
        for array in cube.layers[tile.name].dtypes:
            old, new = (f"{metadata.shard_folder(name, array)}/" for name in (tile.origin_name, tile.name))
            for shard in [shard for shard in marker["shards"] if shard.startswith(old)]:
                shards[renamed := new + shard.removeprefix(old)] = marker["shards"][shard]
                if tile.origin.is_local:  # A shard of hundreds of bands need not fit in memory.
                    (target.location / renamed).upload(Path((tile.origin / shard).address))
                else:
                    (target.location / renamed).write((tile.origin / shard).read())
        target.marker(tile.name, tile.cell).write(metadata.to_json(marker | {"shards": shards}))

    for tile in build.copies:
        copy(tile)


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


def finish(build: Build, accept: Callable[[str, dict[str, str]], None]) -> Cube:
    """Gather the tile markers into the root document, and put the new layers in place.

    `accept` sees each layer's name and skipped inputs, and raises to refuse them. The tiles that skipped
    any are then undone, so that the next build reads them again.
    """
    cube, markers = build.cube, {}
    for name, target in build.targets.items():
        read = cube.location.each(_read_marker, [target.marker(name, cell) for cell in build.cells])
        markers[name] = [marker for marker in read if marker is not None]
        if len(markers[name]) < len(build.cells):
            raise StoreError(f"{cube.location} lacks a tile of {name}. Run the build again.")
    records = provenance(cube, markers)
    for name, target in build.targets.items():
        try:
            accept(name, records[name]["skipped"])
        except Exception:
            for cell, marker in zip(build.cells, markers[name], strict=True):
                if marker.get("skipped"):
                    target.marker(name, cell).delete()
            raise
    shards = {path: entry for own in markers.values() for m in own for path, entry in m["shards"].items()}
    done = replace(cube, attrs=cube.attrs | {"provenance": records}, shards=shards)
    _install(build, done)
    return done


def _install(build: Build, done: Cube) -> None:
    """Make `done` the stored cube. While layers change places the root is gone, and files are only moved."""
    home, stored, files = done.location, build.stored, done.location.files()
    arrays, documents = done.documents()
    wanted = {*documents, *(done.shards or ())}
    sound = stored.documents()[1] if stored else {}
    documents = {
        path: data
        for path, data in documents.items()
        if path not in files or sound.get(path) != data or (stored and path in stored.damaged)
    }
    root = metadata.to_json(metadata.group(done.root_attributes(), arrays))
    leaving = _held(files) - done.keys.items()
    arriving = {target.location for target in build.targets.values()} - {home}
    staging = build.versions / "documents" if stored and (leaving or arriving) else home
    home.each(lambda path: (staging / path).write(documents[path]), documents)
    if staging != home:
        (staging / ROOT).write(root)
        (home / ROOT).delete()

    ours = {path.partition("/")[0] for path in [*wanted, *sound]}
    for name, key in leaving:
        tiles = _tiles(home, name, key, files)
        if not _is_succeeded(build, name, key):
            _move_tiles(home, build.versions / key, tiles)
        (home / f"{name}/done/{key}").delete_folder()
        layer = metadata.split_part(name)[0]
        ours |= {layer, f"{layer}_band", *(path.partition("/")[0] for paths in tiles for path in paths)}
    for name, target in build.targets.items():
        if (origin := target.location) != home:
            # A static layer's shards have the paths of a yearly one's folders, so nothing old may stay.
            for folder in _shard_folders(done, name):
                (home / folder.rstrip("/")).delete_folder()
            _move_tiles(origin, home, _tiles(origin, name, done.keys[name], origin.files()))
    for folder in ours - {path.partition("/")[0] for path in wanted}:
        (home / folder).delete_folder()
    for path in (home.files() if arriving else files).keys() - wanted:
        if path.partition("/")[0] in ours and "/c/" in path:
            (home / path).delete()

    if staging == home:
        (home / ROOT).write(root)
    else:
        home.each(lambda path: (staging / path).move(home / path), documents)
        (staging / ROOT).move(home / ROOT)
    for folder in {path.partition("/")[0] for path in build.versions.files()} & set(done.keys.values()):
        (build.versions / folder).delete_folder()


def _tiles(folder: Location, name: str, key: str, files: Mapping[str, int]) -> list[list[str]]:
    """Return the paths of each stored tile of a layer, its marker last. `inputs.json` counts as a tile."""

    def paths(record: str) -> list[str]:
        marker = None if record.endswith(INPUTS) else _read_marker(folder / record)
        return [*(shard for shard in (marker["shards"] if marker else ()) if shard in files), record]

    return folder.each(paths, [path for path in files if path.startswith(f"{name}/done/{key}/")])


def _move_tiles(origin: Location, target: Location, tiles: list[list[str]]) -> None:
    """Move tile by tile, so that an interruption leaves nearly all done in one place or the other."""

    def move(paths: list[str]) -> None:
        for path in paths:
            (origin / path).move(target / path)

    origin.each(move, tiles)


def _is_succeeded(build: Build, name: str, key: str) -> bool:
    """Tell whether the new cube has the same values under another name, or a later answer to the request."""
    cube, stored = build.cube, build.stored
    if key in cube.keys.values():
        return True
    if name not in cube.layers:
        return False
    if not cube.layers[name].bands or build.targets[name] is cube:
        return True
    old, new = (
        own.attrs.get("provenance", {}).get(name, {}).get("request") for own in (stored or cube, cube)
    )
    return stored is not None and old is not None and old == new


def rekey(cube: Cube, keys: Mapping[str, str]) -> None:
    """Store a finished cube's root again with other keys for some layers, whose shards stay as they are."""
    new = replace(cube, keys=cube.keys | dict(keys))
    for name in keys:
        for file in cube.records(name).files():
            (new.records(name) / file).write((cube.records(name) / file).read())
    (cube.location / ROOT).write(metadata.to_json(metadata.group(new.root_attributes(), new.documents()[0])))
    for name in keys:
        if keys[name] != cube.keys[name]:
            cube.records(name).delete_folder()


def delete(location: Location) -> None:
    """Remove a cube, finished or not, but leave files that others have put beside its arrays."""
    (location / ROOT).delete()
    folders = {path.partition("/")[0] for path in location.files() if "/" in path}
    for folder in sorted(folders, key=lambda name: name == "label"):
        if any(path == ROOT or path.startswith(("c/", "done/")) for path in (location / folder).files()):
            (location / folder).delete_folder()
    if not location.files():
        location.delete_folder()
