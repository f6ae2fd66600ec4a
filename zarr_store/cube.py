"""Read a cube, and write its tiles."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from embercube.zarr_store.layer import Arrays, Layer
from embercube.zarr_store.location import Location
from embercube.zarr_store.metadata import SHARD, Grid, array_name, coordinates, pixel_array, to_json
from embercube.zarr_store.shards import Index, ShardedArray, StoreError

FORMAT = 1
ROOT, INPUTS = "zarr.json", "inputs.json"
DAMAGED = "embercube_damaged"
"""The root attribute in which `verify` lists bad files."""
Cell = tuple[int, int]
"""A tile's row and column in the cube, which are those of its shards."""


class IncompleteCube(StoreError):
    """A build has begun on the cube and not finished."""


def checksum(data: bytes | memoryview) -> str:
    return xxhash.xxh3_128_hexdigest(data)


class _ListedArray(ShardedArray):
    """An array whose shards are known, so that a lost or damaged one is an error instead of fill."""

    def __init__(
        self, location: Location, metadata: Mapping[str, Any], stored: set[str], damaged: set[str]
    ) -> None:
        super().__init__(location, metadata)
        self._stored, self._damaged = stored, damaged

    def index(self, shard: Index) -> np.ndarray | None:
        path = "/".join(["c", *map(str, shard)])
        if path not in self._stored:
            return None
        if path in self._damaged:
            raise StoreError(f"{self.file(shard)} is damaged. Run `embercube build` to restore it.")
        index = super().index(shard)
        if index is None:
            raise StoreError(f"{self.file(shard)} is missing. Run `embercube build` to restore it.")
        return index


@dataclass(frozen=True)
class Cube:
    """One fire's arrays. Picklable; get a finished one from `Cube.open`.

    Attributes
    ----------
    keys
        For each layer, the fingerprint of the settings and inputs that make it.
    attrs
        The fire's name and date and, under `provenance`, each layer's settings, identity and quality.
    shards
        Size and checksum of every shard by path. None until the cube is finished.
    damaged
        The paths of the files that `verify` found bad.
    """

    location: Location
    grid: Grid
    layers: dict[str, Layer]
    keys: dict[str, str]
    attrs: dict[str, Any] = field(default_factory=dict)
    shards: dict[str, tuple[int, str]] | None = None
    damaged: frozenset[str] = frozenset()

    @classmethod
    def open(cls, path: str | Path | Location) -> "Cube":
        """Open a finished cube with one request."""
        location = Location.of(path)
        try:
            attrs = json.loads((location / ROOT).read()).get("attributes", {})
        except (FileNotFoundError, ValueError):
            if (location / "label/zarr.json").exists():
                raise IncompleteCube(
                    f"{location} is incomplete. Run `embercube build` to finish it."
                ) from None
            raise FileNotFoundError(f"{location} is not a cube. Cubes are in OUT/cubes/FIRE.zarr.") from None
        if "embercube" not in attrs:
            raise StoreError(f"{location} is a Zarr store that embercube did not write.")
        own = json.loads(attrs.pop("embercube"))
        if attrs["embercube_format"] > FORMAT:
            raise StoreError(
                f"{location} has cube format {attrs['embercube_format']}, and this release reads up to "
                f"{FORMAT}. Upgrade embercube."
            )
        layers = {name: Layer.from_json(layer) for name, layer in own["layers"].items()}
        shards = {path: (size, digest) for path, (size, digest) in own["shards"].items()}
        attrs["provenance"] = json.loads(attrs["provenance"])
        damaged = frozenset(json.loads(attrs.pop(DAMAGED, "[]")))
        return cls(location, Grid(**own["grid"]), layers, own["keys"], attrs, shards, damaged)

    def root_attributes(self) -> dict[str, Any]:
        """Return what `open` reads. Nested values are JSON text, so that the cube also saves as netCDF."""
        layers = {name: layer.to_json() for name, layer in self.layers.items()}
        own = {"grid": asdict(self.grid), "layers": layers, "keys": self.keys, "shards": self.shards}
        nested = {"provenance": self.attrs["provenance"], "embercube": own}
        text = {name: to_json(value).decode() for name, value in nested.items()}
        return {**self.attrs, "embercube_format": FORMAT, **text}

    def documents(self) -> tuple[dict[str, dict[str, Any]], dict[str, bytes]]:
        """Return each array's metadata, and every small file that does not hold pixels or records."""
        axes = coordinates(self.grid, self.layers)
        arrays = {
            array_name(name, array): pixel_array(name, layer, array, self.grid)
            for name, layer in self.layers.items()
            for array in layer.dtypes
        } | {name: document for name, (document, _) in axes.items()}
        files = {f"{name}/{ROOT}": to_json(document) for name, document in arrays.items()}
        files |= {f"{name}/c" + "/0" * len(doc["shape"]): data for name, (doc, data) in axes.items()}
        return arrays, files

    @property
    def descriptors(self) -> dict[str, Layer]:
        """The layers that have bands: all but `label` and `block`."""
        return {name: layer for name, layer in self.layers.items() if layer.bands}

    def array(self, name: str, array: str = "values") -> ShardedArray:
        """Return one of a layer's arrays. Keep it to reuse the shard indexes that it has read."""
        folder = array_name(name, array)
        metadata = pixel_array(name, self.layers[name], array, self.grid)
        if self.shards is None:
            return ShardedArray(self.location / folder, metadata)
        stored, damaged = (
            {path.partition("/")[2] for path in paths if path.startswith(f"{folder}/")}
            for paths in (self.shards, self.damaged)
        )
        return _ListedArray(self.location / folder, metadata, stored, damaged)

    def read(self, name: str, rows: slice, columns: slice) -> Arrays:
        """Read a box of a layer as it is stored; `Layer.decode` turns that into numbers."""
        return {array: self.array(name, array).read(rows, columns) for array in self.layers[name].dtypes}

    def path_of(self, file: Location) -> str:
        return file.address.removeprefix(f"{self.location.address}/")

    def records(self, name: str) -> Location:
        """Return the folder of a layer's `inputs.json` and tile markers."""
        return self.location / f"{name}/done/{self.keys[name]}"

    def marker(self, name: str, cell: Cell) -> Location:
        return self.records(name) / f"{cell[0]}.{cell[1]}"

    def markers(self, name: str) -> list[dict[str, Any]]:
        """Return the markers of a layer's done tiles."""
        files = sorted(self.records(name).files().keys() - {INPUTS})
        return [json.loads((self.records(name) / file).read()) for file in files]

    def inputs(self, name: str) -> list[dict[str, Any]]:
        """Return the exact inputs of a layer."""
        return json.loads((self.records(name) / INPUTS).read())

    def write_tile(
        self, name: str, rows: slice, columns: slice, arrays: Arrays, quality: Mapping[str, Any] | None = None
    ) -> None:
        """Store a box that lies inside one tile; the rest of the tile is missing.

        The marker, which holds the checksums and `quality`, is written last and makes the tile done.
        """
        cell = rows.start // SHARD, columns.start // SHARD
        if cell != ((rows.stop - 1) // SHARD, (columns.stop - 1) // SHARD):
            raise ValueError(f"rows {rows} and columns {columns} span more than one tile")
        shards = {}
        for array in self.layers[name].dtypes:
            stored = self.array(name, array)
            file = stored.file((0,) * (len(stored.shape) - 2) + cell)
            if data := stored.encode(arrays[array], rows, columns):
                file.write(data)
                shards[self.path_of(file)] = len(data), checksum(data)
        self.marker(name, cell).write(to_json({"shards": shards, **(quality or {})}))
