"""Write a tile that is too large for memory, part by part."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xxhash

from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import Arrays
from embercube.zarr_store.metadata import SHARD
from embercube.zarr_store.shards import ShardIndex


class TileWriter:
    """Gathers a tile's shards in scratch files. Its parts must not share a chunk. Close it when done."""

    def __init__(self, cube: Cube, name: str) -> None:
        self._cube, self._name = cube, name
        self._folder = tempfile.TemporaryDirectory(prefix="embercube-shards-")
        self._arrays = {array: cube.array(name, array) for array in cube.layers[name].dtypes}
        self._indexes = {array: ShardIndex(stored.per_shard) for array, stored in self._arrays.items()}
        self._checksums = {array: xxhash.xxh3_128() for array in self._arrays}

    def _append(self, array: str, data: bytes) -> None:
        with Path(self._folder.name, array).open("ab") as file:
            file.write(data)
        self._checksums[array].update(data)

    def add(self, rows: slice, columns: slice, arrays: Arrays) -> None:
        self._cell = rows.start // SHARD, columns.start // SHARD
        for array, stored in self._arrays.items():
            for chunk, data in stored.encode_chunks(arrays[array], rows, columns):
                self._indexes[array].add(chunk, len(data))
                self._append(array, data)

    def finish(self, quality: Mapping[str, Any]) -> None:
        """Store the shards and then the marker, as `Cube.write_tile` does."""
        shards = {}
        for array, stored in self._arrays.items():
            if tail := self._indexes[array].tail():
                self._append(array, tail)
                path, file = (
                    Path(self._folder.name, array),
                    stored.file((0,) * (len(stored.shape) - 2) + self._cell),
                )
                file.upload(path)
                shards[self._cube.path_of(file)] = path.stat().st_size, self._checksums[array].hexdigest()
        self._cube.mark_done(self._name, self._cell, shards, quality)

    def close(self) -> None:
        self._folder.cleanup()
