"""Read a cube, and write its tiles."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from embercube.zarr_store import metadata
from embercube.zarr_store.layer import VALUES, Arrays, Layer
from embercube.zarr_store.location import Location
from embercube.zarr_store.metadata import CHUNK, MASK, SHARD, Grid, array_name, split_part, to_json
from embercube.zarr_store.shards import Compressed, Index, ShardedArray, StoreError

FORMAT = 2
ROOT, INPUTS = "zarr.json", "inputs.json"
DAMAGED = "embercube_damaged"
"""The root attribute in which `verify` lists bad files."""
FIRST_FILES = (f"label/{ROOT}", f"{MASK}/{ROOT}")
"""A fire's cube has the first from the start of its build, and an area's the second."""
Cell = tuple[int, int]
"""A tile's row and column in the cube, which are those of its shards."""


class IncompleteCube(StoreError):
    """A build has begun on the cube and not finished."""


def checksum(data: bytes | memoryview) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def is_cube(location: Location) -> bool:
    """Tell a cube, finished or not, from any other folder."""
    return any((location / path).exists() for path in FIRST_FILES)


class _ListedArray(ShardedArray):
    """An array whose shards are known, so that a lost or damaged one is an error instead of fill."""

    def __init__(
        self, location: Location, document: Mapping[str, Any], keys: str, stored: set[str], damaged: set[str]
    ) -> None:
        super().__init__(location, document, keys)
        self._stored, self._damaged = stored, damaged

    def index(self, shard: Index) -> np.ndarray | None:
        path = "/".join([self.keys, *map(str, shard)])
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
    """The arrays of a fire or an area. Picklable; get a finished one from `Cube.open`.

    Attributes
    ----------
    layers
        By part, the unit that is built and stored: a static layer under its name, and each year of a yearly
        one as `<name>/<position on the year axis>`. A fire's layers are all static.
    keys
        For each part, the fingerprint of the settings and inputs that make it.
    attrs
        The fire's name and date, or the area's name and years. Under `provenance`, each part's settings,
        identity and quality.
    shards
        Size and checksum of every shard by path. None until the cube is finished.
    damaged
        The paths of the files that `verify` found bad.
    padding
        The rows and columns north and west of the study area. Format 1 does not state them.
    """

    location: Location
    grid: Grid
    layers: dict[str, Layer]
    keys: dict[str, str]
    attrs: dict[str, Any] = field(default_factory=dict)
    shards: dict[str, tuple[int, str]] | None = None
    damaged: frozenset[str] = frozenset()
    padding: tuple[int, int] | None = None

    @classmethod
    def open(cls, path: str | Path | Location) -> "Cube":
        """Open a finished cube with one request."""
        location = Location.of(path)
        try:
            attrs = json.loads((location / ROOT).read()).get("attributes", {})
        except (FileNotFoundError, ValueError):
            if is_cube(location):
                raise IncompleteCube(
                    f"{location} is incomplete. Run `embercube build` to finish it."
                ) from None
            raise FileNotFoundError(
                f"{location} is not a cube. Cubes are in OUT/cubes/FIRE.zarr and OUT/areas/NAME.zarr."
            ) from None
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
        padding = tuple(own["padding"]) if own.get("padding") else None
        return cls(location, Grid(**own["grid"]), layers, own["keys"], attrs, shards, damaged, padding)

    @property
    def format(self) -> int:
        return self.attrs.get("embercube_format", FORMAT)

    @property
    def years(self) -> list[int]:
        """The year axis. A fire's cube has none."""
        return self.attrs.get("years", [])

    def root_attributes(self) -> dict[str, Any]:
        """Return what `open` reads. Nested values are JSON text, so that the cube also saves as netCDF."""
        layers = {name: layer.to_json() for name, layer in self.layers.items()}
        own: dict[str, Any] = {
            "grid": asdict(self.grid),
            "layers": layers,
            "keys": self.keys,
            "shards": self.shards,
        }
        own |= {"padding": self.padding} if self.padding else {}
        nested = {"provenance": self.attrs["provenance"], "embercube": own}
        text = {name: to_json(value).decode() for name, value in nested.items()}
        return {**self.attrs, "embercube_format": self.format, **text}

    def documents(self) -> tuple[dict[str, dict[str, Any]], dict[str, bytes]]:
        """Return each array's metadata, and every small file that does not hold pixels or records."""
        axes, arrays = metadata.coordinates(self.grid, self.variables, self.years), {}
        for name, layer in self.variables.items():
            years = len(self.years) if self.is_yearly(name) else 0
            for array in layer.dtypes:
                document = metadata.pixel_array(name, layer, array, self.grid, years)
                if self.format > 1:
                    document["attributes"] |= metadata.description(name, layer, array, self.grid)
                arrays[array_name(name, array)] = document
        arrays |= {name: document for name, (document, _) in axes.items()}
        files = {f"{name}/{ROOT}": to_json(document) for name, document in arrays.items()}
        files |= {f"{name}/c" + "/0" * len(doc["shape"]): data for name, (doc, data) in axes.items()}
        return arrays, files

    @property
    def variables(self) -> dict[str, Layer]:
        """The layers by name, each yearly one once."""
        return {split_part(part)[0]: layer for part, layer in self.layers.items()}

    @property
    def descriptors(self) -> dict[str, Layer]:
        """The layers that have bands: all but `label`, `block` and `inside`."""
        return {name: layer for name, layer in self.variables.items() if layer.bands}

    def is_yearly(self, name: str) -> bool:
        return name not in self.layers

    def parts(self, year: int | None = None) -> dict[str, str]:
        """Return, by layer, the part that holds a year. A layer that lacks the year is left out."""
        wanted = None, self.years.index(year) if year in self.years else None
        return {split_part(part)[0]: part for part in self.layers if split_part(part)[1] in wanted}

    def provenance(self, name: str) -> dict[str, Any]:
        """Return the record of a layer or, if it is yearly, of its last year."""
        parts = [part for part in self.layers if split_part(part)[0] == name]
        return self.attrs["provenance"].get(parts[-1], {})

    def array(self, part: str, array: str = VALUES) -> ShardedArray:
        """Return one of a part's arrays. Keep it to reuse the shard indexes that it has read."""
        folder, _, keys = metadata.shard_folder(part, array).partition("/")
        document = metadata.pixel_array(split_part(part)[0], self.layers[part], array, self.grid)
        if self.shards is None:
            return ShardedArray(self.location / folder, document, keys)
        stored, damaged = (
            {path.partition("/")[2] for path in paths if path.startswith(f"{folder}/{keys}/")}
            for paths in (self.shards, self.damaged)
        )
        return _ListedArray(self.location / folder, document, keys, stored, damaged)

    def cells(self) -> np.ndarray:
        """Return the row and column of each tile in which a finished cube holds anything."""
        cells = {tuple(map(int, path.split("/")[-2:])) for path in self.shards or ()}
        return np.array(sorted(cells), int).reshape(-1, 2)

    def corner(self) -> tuple[int, int]:
        """Return the study area's first row and column. In format 1, they are the first with a block."""
        if self.padding or "block" not in self.layers:
            return self.padding or (0, 0)
        blocks, cells, first = self.array("block"), self.cells(), []
        for axis in (0, 1):
            cell = cells[cells[:, axis].argmin()]
            corner = cell * SHARD + np.argwhere(blocks.sizes(tuple(cell.tolist())))[0] * CHUNK
            values = blocks.read(*(slice(start, start + CHUNK) for start in corner.tolist()))
            first.append(int(corner[axis] + np.argwhere(values >= 0)[0, axis]))
        return first[0], first[1]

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
        self,
        name: str,
        rows: slice,
        columns: slice,
        arrays: Arrays,
        quality: Mapping[str, Any] | None = None,
        known: Mapping[str, Compressed] | None = None,
    ) -> None:
        """Store a box that lies inside one tile; the rest of the tile is missing.

        The marker, which holds the checksums and `quality`, is written last and makes the tile done.
        `known` holds, by array, the chunks that were compressed before.
        """
        cell = rows.start // SHARD, columns.start // SHARD
        if cell != ((rows.stop - 1) // SHARD, (columns.stop - 1) // SHARD):
            raise ValueError(f"rows {rows} and columns {columns} span more than one tile")
        shards = {}
        for array in self.layers[name].dtypes:
            stored = self.array(name, array)
            file = stored.file((0,) * (len(stored.shape) - 2) + cell)
            if data := stored.encode(
                arrays[array], rows, columns, known=None if known is None else known[array]
            ):
                file.write(data)
                shards[self.path_of(file)] = len(data), checksum(data)
        self.mark_done(name, cell, shards, quality or {})

    def mark_done(
        self,
        name: str,
        cell: tuple[int, int],
        shards: Mapping[str, tuple[int, str]],
        quality: Mapping[str, Any],
    ) -> None:
        """Write a tile's marker, given the size and checksum of each of its stored shards."""
        self.marker(name, cell).write(to_json({"shards": shards, **quality}))
