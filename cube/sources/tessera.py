"""TESSERA embeddings, read straight from their sharded Zarr stores."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import field_validator, model_validator

from embercube.cube.errors import InputError, SourceError, nearest
from embercube.cube.grid import PIXEL_M, Window
from embercube.cube.resample import Box, Warp
from embercube.cube.sources.base import Address, Found, Input, NoCoverage, Request, Source, Tile
from embercube.cube.sources.footprints import nominal_zones, zones_in
from embercube.cube.sources.seams import find_seam
from embercube.cube.sources.services import ahead, at_once, service
from embercube.cube.sources.tessera_store import COUNTS, Zone, describe_zone, metadata_of, survey
from embercube.cube.sources.versions import version_of
from embercube.zarr_store.layer import VALUES, Arrays, Layer
from embercube.zarr_store.location import Location
from embercube.zarr_store.shards import Index

SERVICE = "https://s3.us-west-2.amazonaws.com/us-west-2.opendata.source.coop/tessera/tessera"
CREDIT = "TESSERA embeddings (CC0): Feng et al., arXiv:2506.20380."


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


Piece = tuple[Zone, Warp, Box, dict[str, list[tuple[Index, memoryview]]]]


class Tessera(Source):
    """128 int8 codes and a scale per pixel."""

    embedding: ClassVar[bool] = True
    block_side: ClassVar[int] = 32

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
        model = metadata_of(self._store(inside) / "zarr.json").get("attributes", {}).get("geoemb:model", "")
        version = "".join(re.findall(r"geotessera\.org/model/(\d+\.\d+)$", str(model)))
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
            store, edition = self._store(inside), f"{VARIANTS[variant].version} {variant}"
            build = metadata_of(store / "zarr.json").get("attributes", {}).get("geoemb:build_version")
            inputs: list[Input] = []
            covered, download = 0.0, 0
            for number in zones_in(request.window):
                tiles = [tile for tile in request.tiles if number in zones_in(tile)]
                if tiles and (layout := describe_zone(store, number, request.year, edition)):
                    layout["store"] = inside
                    shards, pixels, size = survey(Zone.of(store, layout), tiles, request.year)
                    inputs += [replace(item, detail=layout) for item in shards]
                    covered, download = covered + pixels, download + size
        if not download:
            raise NoCoverage(
                f"TESSERA {edition} has no embeddings for {request.year} in this area. Try another "
                "`variant`, or leave out this fire or this descriptor."
            )
        arrays = {name: meta for item in inputs for name, meta in item.detail["arrays"].items()}
        layer = Layer(
            tuple(f"T{band:03d}" for band in range(arrays[VALUES]["shape"][1])),
            "int8",
            "scaled",
            extras={"scale": "float32"} | {name: "uint16" for name in COUNTS if name in arrays},
        )
        facts: dict[str, Any] = {
            "coverage": round(covered / sum(tile.size for tile in request.tiles), 3),
            "download_bytes": 0 if store.is_local else download,
            "variant": variant,
            "build_version": build,
        }
        if left_out := {
            name: why for item in inputs for name, why in item.detail.get("left_out", {}).items()
        }:
            facts["counts_left_out"] = left_out
        return Found(layer, tuple(inputs), request.year, f"tessera {edition}", CREDIT, facts, PIXEL_M)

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
