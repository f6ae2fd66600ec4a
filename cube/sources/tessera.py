"""TESSERA embeddings, read straight from their sharded Zarr stores."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
from affine import Affine
from pydantic import field_validator, model_validator

from embercube.cube.errors import InputError, SourceError, nearest
from embercube.cube.grid import Window
from embercube.cube.resample import Box, Warp
from embercube.cube.sources.base import Address, Found, Input, Request, Source, Tile
from embercube.cube.sources.common import (
    ahead,
    at_once,
    missing_year,
    nominal_zones,
    per_version,
    service,
    version_of,
    zones_in,
)
from embercube.cube.sources.seams import find_seam
from embercube.zarr_store.layer import VALUES, Arrays, Layer
from embercube.zarr_store.location import Location
from embercube.zarr_store.shards import Index, ShardedArray, is_readable

SERVICE = "https://s3.us-west-2.amazonaws.com/us-west-2.opendata.source.coop/tessera/tessera"
CREDIT = "TESSERA embeddings (CC0): Feng et al., arXiv:2506.20380."
COUNTS = ("s2_obs_count", "s1_asc_obs_count", "s1_desc_obs_count")
LAYOUT_KEYS = ("shape", "data_type", "fill_value", "chunk_grid", "codecs")
STORED_AS = {VALUES: "embeddings", "scale": "scales"} | {name: name for name in COUNTS}


class Variant(NamedTuple):
    version: str
    folder: str


VARIANTS = {
    "dclimate": Variant("1.1", "v1.1-dclimate"),
    "vultr": Variant("1.0", "v1"),
    "cambridge": Variant("1.1", "v1.1"),
    "beta1": Variant("2.0", "v2-2B-L~beta1"),
    "beta2": Variant("2.0", "v2-2B-L~beta2"),
}


@per_version(size=1024)
def _metadata(location: Location) -> dict[str, Any]:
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
    files: dict[str, Any] = {key: Buffer.from_bytes((folder / key).read()) for key in keys}
    return np.asarray(zarr.open_array(zarr.storage.MemoryStore(files), mode="r")).tolist()


def years_in(group: Location) -> list[int]:
    """Read a zone's time axis."""
    metadata = _metadata(group / "time/zarr.json")
    chunks = -(-metadata["shape"][0] // metadata["chunk_grid"]["configuration"]["chunk_shape"][0])
    keys = ["zarr.json", *(f"c/{chunk}" for chunk in range(chunks))]
    return _years(group / "time", tuple(version_of(group / "time" / key) for key in keys))


@lru_cache(maxsize=256)
def _chunk_bytes(folder: Location, shard: Index, version: str) -> np.ndarray:
    """Return the stored size of each of a shard's chunks, by row and column."""
    array = ShardedArray(folder, _metadata(folder / "zarr.json"))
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
        arrays = {
            name: ShardedArray(group / STORED_AS[name], meta) for name, meta in layout["arrays"].items()
        }
        return cls(layout["zone"], layout["time"], Affine(*layout["transform"][:6]), arrays)

    def warp(self, window: Window) -> Warp:
        height, width = self.arrays[VALUES].shape[-2:]
        if window.epsg == 32700 + self.number:
            north = self.transform
            return Warp(window, window.epsg, Affine(*north[:5], north.f + 10_000_000), (height, width))
        return Warp(window, 32600 + self.number, self.transform, (height, width))

    def input_id(self, year: int, shard: Index) -> str:
        return f"utm{self.number:02d}/{year}/{shard[-2]}/{shard[-1]}"

    def box(self, name: str, pixels: Box) -> tuple[slice, ...]:
        bands = [slice(0, size) for size in self.arrays[name].shape[1:-2]]
        return (slice(self.time, self.time + 1), *bands, *pixels)


Piece = tuple[Zone, Warp, Box, dict[str, list[tuple[Index, memoryview]]]]


class Tessera(Source):
    """128 int8 codes and a scale per pixel."""

    embedding: ClassVar[bool] = True

    variant: str | None = None
    """By default the one that `root` holds, else `dclimate`. No two variants share an embedding space."""
    root: Address = SERVICE
    """The service's top folder, or one store in it such as `zarr/v1`."""

    @field_validator("variant")
    @classmethod
    def _known(cls, variant: str | None) -> str | None:
        if variant is not None and variant.lower() not in VARIANTS:
            raise ValueError(f"there is no TESSERA variant {variant!r}. {nearest(variant, VARIANTS)}")
        return variant and variant.lower()

    @model_validator(mode="after")
    def _agrees_with_root(self) -> "Tessera":
        if self.variant and self._named_by_root not in (None, self.variant):
            raise ValueError(
                f"`root` is the folder of TESSERA's {self._named_by_root} variant, not of {self.variant}, "
                f"which is in zarr/{VARIANTS[self.variant].folder}. Change `root` or `variant`"
            )
        return self

    @property
    def _named_by_root(self) -> str | None:
        last = str(Location.of(self.root)).rpartition("/")[2]
        return next((name for name, variant in VARIANTS.items() if variant.folder == last), None)

    def _store(self, inside: str) -> Location:
        root = Location.of(self.root, public=True)
        return root / inside if inside else root

    def _locate(self) -> tuple[str, str]:
        """Return the store's path within the root, and its variant."""
        variant = self.variant or self._named_by_root
        folder = VARIANTS[variant or "dclimate"].folder
        for inside in [f"zarr/{folder}"] if self.root == SERVICE else ["", f"zarr/{folder}", folder]:
            if version_of(self._store(inside) / "zarr.json"):
                break
        else:
            raise InputError(
                f"There is no TESSERA store at {self._store('')}, nor in zarr/{folder} below it. Set `root` "
                "to the folder that holds zarr.json and the utm groups."
            )
        model = _metadata(self._store(inside) / "zarr.json").get("attributes", {}).get("geoemb:model", "")
        version = "".join(re.findall(r"geotessera\.org/model/(\d+\.\d+)$", model))
        variant = variant or ("vultr" if version == "1.0" else "dclimate")
        if version not in ("", VARIANTS[variant].version):
            raise InputError(
                f"{self._store(inside)} holds TESSERA {version}, but the {variant} variant is "
                f"{VARIANTS[variant].version}. Set `variant` to the one that the store holds."
            )
        return inside, variant

    def find(self, request: Request) -> Found:
        with service("TESSERA"):
            inside, variant = self._locate()
            identity = f"tessera {VARIANTS[variant].version} {variant}"
            name = f"TESSERA {VARIANTS[variant].version} {variant}"
            inputs: dict[str, Input] = {}
            covered, download = 0.0, 0
            layouts: dict[int, dict[str, Any] | None] = {}
            for tile in request.tiles:
                for number, share in _zone_shares(tile).items():
                    if number not in layouts:
                        layouts[number] = self._layout(inside, number, request.year, name)
                    if layout := layouts[number]:
                        stored, size = self._survey(layout, tile, request.year, inputs)
                        covered += min(stored, share) * tile.size
                        download += size
        if not download:
            raise InputError(
                f"{name} has no embeddings for {request.year} in this area. Try another `variant`, or leave "
                "out this fire or this descriptor."
            )
        arrays = {name: meta for item in inputs.values() for name, meta in item.detail["arrays"].items()}
        layer = Layer(
            tuple(f"T{band:03d}" for band in range(arrays[VALUES]["shape"][1])),
            "int8",
            "scaled",
            extras={"scale": "float32"} | {name: "uint16" for name in COUNTS if name in arrays},
        )
        facts = {
            "coverage": round(covered / sum(tile.size for tile in request.tiles), 3),
            "download_bytes": 0 if self._store(inside).is_local else download,
            "variant": variant,
        }
        return Found(layer, tuple(inputs.values()), request.year, identity, CREDIT, facts)

    def _layout(self, inside: str, number: int, year: int, name: str) -> dict[str, Any] | None:
        """Return all that a worker needs to read a zone, or None if the store lacks the zone."""
        group = self._store(inside) / f"utm{number:02d}"
        files = {name: group / stored / "zarr.json" for name, stored in STORED_AS.items()}
        present = dict(zip(files, at_once(version_of, files.values()), strict=True))
        if not present[VALUES]:
            return None
        counts = [name for name in COUNTS if present[name] and is_readable(_metadata(files[name]))]
        wanted = [VALUES, "scale", *counts]
        years = years_in(group)
        if year not in years:
            raise missing_year(name, year, years)
        return {
            "store": inside,
            "zone": number,
            "time": years.index(year),
            "transform": _metadata(group / "zarr.json")["attributes"]["spatial:transform"],
            "arrays": {name: {key: _metadata(files[name])[key] for key in LAYOUT_KEYS} for name in wanted},
        }

    def _survey(
        self, layout: dict[str, Any], tile: Window, year: int, inputs: dict[str, Input]
    ) -> tuple[float, int]:
        """Add a tile's shards to `inputs`; return the share of it that is stored, and the bytes."""
        zone = Zone.of(self._store(layout["store"]), layout)
        pixels = zone.warp(tile).needs("nearest")
        if pixels is None:
            return 0.0, 0
        array, stored, size = zone.arrays[VALUES], 0, 0
        parts = array.shards_in(zone.box(VALUES, pixels))
        for shard, chunks in parts.items():
            files = [array.file(shard), zone.arrays["scale"].file((shard[0], *shard[-2:]))]
            versions = [version_of(file) for file in files]
            if versions[0]:
                sizes = _chunk_bytes(array.location, shard, versions[0])[chunks[-2:]]
                stored, size = stored + np.count_nonzero(sizes), size + int(sizes.sum())
                key = zone.input_id(year, shard)
                paths = (files[0].address,) if files[0].is_local else ()
                inputs[key] = Input(key, " ".join(map(str, versions)), paths, layout)
        total = sum(np.prod([side.stop - side.start for side in chunks[-2:]]) for chunks in parts.values())
        inside = min(np.prod([side.stop - side.start for side in pixels]) / tile.size, 1)
        return float(inside * stored / total), size

    def read(self, found: Found, windows: Sequence[Window]) -> Iterator[Tile]:
        layouts = {item.detail["zone"]: item.detail for item in found.inputs}
        zones = {number: Zone.of(self._store(layout["store"]), layout) for number, layout in layouts.items()}

        def fetch(window: Window) -> tuple[np.ndarray, list[Piece]]:
            nominal, pieces = nominal_zones(window), []
            for number in zones_in(window):
                if number in zones and (pixels := (warp := zones[number].warp(window)).needs("nearest")):
                    pieces.append((zones[number], warp, pixels, _fetch(zones[number], pixels)))
                    _require_listed_shards(zones[number], pixels, found)
            return nominal, pieces

        with service("TESSERA"):
            for window, (nominal, pieces) in ahead(fetch, windows):
                tile = _masked(window, _assemble(found.layer, window, nominal, pieces))
                if seam := find_seam(window, tile.arrays[VALUES], tile.arrays["scale"]):
                    tile.counts["seams"] = 1
                    tile.notes[f"tile {window.cell[0]}, {window.cell[1]} of EPSG:{window.epsg}"] = seam
                yield tile


def _zone_shares(tile: Window) -> dict[int, float]:
    zones = nominal_zones(tile)
    return {number: float(np.mean(zones == number)) for number in zones_in(tile)}


def _fetch(zone: Zone, pixels: Box) -> dict[str, list[tuple[Index, memoryview]]]:
    def chunks(name: str) -> list[tuple[Index, memoryview]]:
        array = zone.arrays[name]
        return list(array.fetch(array.chunks_in(zone.box(name, pixels))))

    return dict(zip(zone.arrays, at_once(chunks, zone.arrays), strict=True))


def _require_listed_shards(zone: Zone, pixels: Box, found: Found) -> None:
    """An absent shard reads as no data, which is wrong for one that `find` saw."""
    listed, array = {item.id for item in found.inputs}, zone.arrays[VALUES]
    for shard in array.shards_in(zone.box(VALUES, pixels)):
        if zone.input_id(found.year, shard) in listed and array.index(shard) is None:
            raise SourceError(f"TESSERA could not be read: {array.file(shard)} has gone. Run again.")


def _assemble(layer: Layer, window: Window, nominal: np.ndarray, pieces: list[Piece]) -> Arrays:
    """Decode the chunks, and give each pixel the values of its own zone. Empties `pieces`."""
    arrays: Arrays = {}
    while pieces:
        zone, warp, pixels, chunks = pieces.pop()
        own = nominal == zone.number
        for name, array in zone.arrays.items():
            data = array.assemble(chunks.pop(name), *zone.box(name, pixels))[0]
            data = data.astype(layer.dtypes[name], copy=False)
            if zone.number != window.epsg % 100 or data.shape[-2:] != window.shape:
                data = warp.nearest(data, layer.fill(name))
            if not own.all():
                np.copyto(data, arrays.get(name, layer.fill(name)), where=~own)
            arrays[name] = data
    return arrays if len(arrays) == len(layer.dtypes) else layer.empty(window.shape) | arrays


def _masked(window: Window, arrays: Arrays) -> Tile:
    """Mark as missing the zero vectors, which stand for no data, and the vectors with a corrupt scale."""
    codes, scale = arrays[VALUES], arrays["scale"]
    written = np.bitwise_or.reduce(codes, axis=0) != 0
    sound = (scale > 0) & (scale < 1)
    corrupt = written & ~sound
    scale[~(written & sound)] = np.nan
    if corrupt.any():
        codes *= ~corrupt
    counts = {"bad_scale": int(corrupt.sum()), "zero_vector": int((~written).sum())}
    return Tile(window, arrays, {cause: count for cause, count in counts.items() if count})
