"""The layout of a TESSERA store: a group per UTM zone, each with a time axis and sharded arrays."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from affine import Affine

from embercube.cube.errors import InputError, SourceError
from embercube.cube.grid import FALSE_NORTHING, Window
from embercube.cube.resample import Box, Warp
from embercube.cube.sources.base import Input
from embercube.cube.sources.footprints import nominal_zones
from embercube.cube.sources.plain_zarr import open_array
from embercube.cube.sources.services import at_once, missing_year
from embercube.cube.sources.versions import per_version, version_of
from embercube.zarr_store.layer import VALUES
from embercube.zarr_store.location import Location
from embercube.zarr_store.shards import Index, ShardedArray, StoreError

COUNTS = ("s2_obs_count", "s1_asc_obs_count", "s1_desc_obs_count")
LAYOUT_KEYS = ("shape", "data_type", "fill_value", "chunk_grid", "codecs")
STORED_AS = {VALUES: "embeddings", "scale": "scales"} | {name: name for name in COUNTS}


@per_version(size=1024)
def metadata_of(location: Location) -> dict[str, Any]:
    try:
        metadata = json.loads(location.read())
    except ValueError:
        raise SourceError(f"{location} is no Zarr metadata.") from None
    metadata.pop("consolidated_metadata", None)
    return metadata


@lru_cache(maxsize=256)
def _years(folder: Location, versions: tuple[str | None, ...]) -> list[int]:
    import zarr
    from zarr.core.buffer.cpu import Buffer

    keys = ["zarr.json", *(f"c/{chunk}" for chunk, version in enumerate(versions[1:]) if version)]
    contents = at_once(Location.read, [folder / key for key in keys])
    files: dict[str, Any] = {key: Buffer.from_bytes(data) for key, data in zip(keys, contents, strict=True)}
    return np.asarray(zarr.open_array(zarr.storage.MemoryStore(files), mode="r")).tolist()


def years_in(group: Location) -> list[int]:
    """Read a zone's time axis."""
    metadata = metadata_of(group / "time/zarr.json")
    chunks = -(-metadata["shape"][0] // metadata["chunk_grid"]["configuration"]["chunk_shape"][0])
    keys = ["zarr.json", *(f"c/{chunk}" for chunk in range(chunks))]
    return _years(group / "time", tuple(at_once(version_of, [group / "time" / key for key in keys])))


@lru_cache(maxsize=256)
def _chunk_bytes(folder: Location, shard: Index, version: str) -> np.ndarray:
    """Return the stored size of each of a shard's chunks, by row and column."""
    array = open_array(folder, metadata_of(folder / "zarr.json"))
    return array.sizes(shard).reshape(-1, *array.per_shard[-2:]).sum(axis=0)


@dataclass(frozen=True)
class Zone:
    """One year of one zone's group. Southern pixels are in the northern CRS, at negative northings."""

    number: int
    time: int
    transform: Affine
    arrays: dict[str, ShardedArray]

    @classmethod
    def of(cls, store: Location, layout: dict[str, Any]) -> "Zone":
        group = store / f"utm{layout['zone']:02d}"
        arrays = {name: open_array(group / STORED_AS[name], meta) for name, meta in layout["arrays"].items()}
        return cls(layout["zone"], layout["time"], Affine(*layout["transform"][:6]), arrays)

    def warp(self, window: Window) -> Warp:
        height, width = self.arrays[VALUES].shape[-2:]
        if window.epsg == 32700 + self.number:
            return Warp(
                window, window.epsg, Affine.translation(0, FALSE_NORTHING) @ self.transform, (height, width)
            )
        return Warp(window, 32600 + self.number, self.transform, (height, width))

    def input_id(self, year: int, shard: Index) -> str:
        return f"utm{self.number:02d}/{year}/{shard[-2]}/{shard[-1]}"

    def box(self, name: str, pixels: Box) -> tuple[slice, ...]:
        bands = [slice(0, size) for size in self.arrays[name].shape[1:-2]]
        return (slice(self.time, self.time + 1), *bands, *pixels)


def describe_zone(store: Location, number: int, year: int, edition: str) -> dict[str, Any] | None:
    """Return all that a worker needs to read a zone, or None if the store lacks the zone."""
    group = store / f"utm{number:02d}"
    files = {name: group / stored / "zarr.json" for name, stored in STORED_AS.items()}
    wanted = [*files.values(), group / "zarr.json", group / "time/zarr.json"]
    loaded = at_once(lambda file: metadata_of(file) if version_of(file) else None, wanted)
    present = dict(zip(files, loaded, strict=False))
    if not present[VALUES]:
        return None
    attributes = (loaded[-2] or {}).get("attributes", {})
    parts = {"scales": present["scale"], "time": loaded[-1]}
    parts["the attribute spatial:transform"] = attributes.get("spatial:transform")
    if lacking := [name for name, part in parts.items() if not part]:
        raise InputError(f"{group} lacks {' and '.join(lacking)}. Copy the whole group, or change `root`.")
    shapes = [metadata_of(files[name])["shape"] for name in (VALUES, "scale")]
    if len(shapes[0]) != 4 or [shapes[0][0], *shapes[0][2:]] != shapes[1]:
        raise InputError(
            f"{group} has embeddings of shape {shapes[0]} and scales of shape {shapes[1]}. TESSERA's axes "
            "are (time, band, y, x) and (time, y, x). Change `root`."
        )
    years = years_in(group)
    if year not in years:
        raise missing_year(f"TESSERA {edition}", year, years)
    transform = list(attributes["spatial:transform"])
    if attributes.get("proj:code") == f"EPSG:{32700 + number}":
        transform[5] -= FALSE_NORTHING
    arrays = {name: {key: meta[key] for key in LAYOUT_KEYS} for name, meta in present.items() if meta}
    layout: dict[str, Any] = {"zone": number, "time": years.index(year), "transform": transform}
    for name in list(arrays):
        try:
            open_array(group / STORED_AS[name], arrays[name])
        except StoreError as error:
            if name not in COUNTS:
                raise
            del arrays[name]
            layout.setdefault("left_out", {})[name] = str(error)
    return layout | {"arrays": arrays}


def survey(zone: Zone, tiles: Sequence[Window], year: int) -> tuple[list[Input], float, int]:
    """Return the stored shards that the tiles reach, about how many pixels they cover, and the bytes."""
    array = zone.arrays[VALUES]
    boxes = {tile: pixels for tile in tiles if (pixels := zone.warp(tile).needs("nearest"))}
    reached = {tile: array.shards_in(zone.box(VALUES, pixels)) for tile, pixels in boxes.items()}
    shards = sorted({shard for parts in reached.values() for shard in parts})

    def look(shard: Index) -> tuple[Input | None, np.ndarray]:
        ground = [slice(n * side, (n + 1) * side) for n, side in zip(shard, array.shard, strict=True)][-2:]
        scales = zone.arrays["scale"]
        files = [
            array.file(shard),
            *map(scales.file, scales.shards_in(zone.box("scale", (ground[0], ground[1])))),
        ]
        versions = at_once(version_of, files)
        if versions[0] is None:
            return None, np.zeros(array.per_shard[-2:], int)
        paths = (files[0].address,) if files[0].is_local else ()
        item = Input(zone.input_id(year, shard), " ".join(map(str, versions)), paths)
        return item, _chunk_bytes(array.location, shard, versions[0])

    seen = dict(zip(shards, at_once(look, shards), strict=True))
    covered, size = 0.0, 0
    for tile, parts in reached.items():
        sizes = np.concatenate([seen[shard][1][chunks[-2:]].ravel() for shard, chunks in parts.items()])
        held = math.prod(side.stop - side.start for side in boxes[tile]) * float(np.mean(sizes > 0))
        covered += min(held, tile.size * float(np.mean(nominal_zones(tile) == zone.number)))
        size += int(sizes.sum())
    return [item for item, _ in seen.values() if item], covered, size
