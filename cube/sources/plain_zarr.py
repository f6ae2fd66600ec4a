"""Zarr v3 arrays that are unsharded or have other codecs, behind the interface of `ShardedArray`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from embercube.cube.sources.versions import version_of
from embercube.zarr_store.location import Location
from embercube.zarr_store.shards import Index, ShardedArray, StoreError, is_readable

SHARDING = "sharding_indexed"
RAW = [{"name": "bytes", "configuration": {"endian": "little"}}]


class PlainArray(ShardedArray):
    """Its chunks are decoded by zarr-python, which is slower. An unsharded chunk counts as a shard of one."""

    def __init__(self, location: Location, metadata: Mapping[str, Any]) -> None:
        first, *others = metadata["codecs"]
        self._sharded = first["name"] == SHARDING
        chunk = metadata["chunk_grid"]["configuration"]["chunk_shape"]
        inner = {"chunk_shape": chunk, "codecs": metadata["codecs"], "index_codecs": RAW}
        if self._sharded:
            inner = first["configuration"]
        if inner.get("index_location", "end") != "end" or any(codec["name"] == SHARDING for codec in others):
            raise StoreError(f"{location} has a shard layout that is not read.")
        raw = {"name": SHARDING, "configuration": {**inner, "codecs": RAW}}
        super().__init__(location, {**metadata, "codecs": [raw]})
        self._one_chunk = {
            **metadata,
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.chunk,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.chunk}},
            "chunk_key_encoding": {"name": "default"},
            "codecs": inner["codecs"],
        }
        try:
            self._holding(b"")
        except (ValueError, KeyError, TypeError, ImportError) as error:
            raise StoreError(f"{location} has a codec that is not installed: {error}") from None

    def _holding(self, data: bytes) -> Any:
        import zarr
        from zarr.core.buffer.cpu import Buffer

        files: dict[str, Any] = {"c" + "/0" * len(self.chunk): Buffer.from_bytes(data)}
        return zarr.Array.from_dict(zarr.storage.StorePath(zarr.storage.MemoryStore(files)), self._one_chunk)

    def index(self, shard: Index) -> np.ndarray | None:
        if self._sharded:
            return super().index(shard)
        version = version_of(self.file(shard))
        return None if version is None else np.reshape([0, int(version.split("-")[0])], (*self.per_shard, 2))

    def decode(self, data: memoryview, out: np.ndarray | None = None) -> np.ndarray:
        try:
            return np.asarray(self._holding(bytes(data))[...])
        except (RuntimeError, ValueError, EOFError) as error:
            raise StoreError(f"{self.location} is damaged: a chunk does not decompress.") from error


def open_array(location: Location, metadata: Mapping[str, Any]) -> ShardedArray:
    """Return the fastest reader for an array. Raises `StoreError` if there is none."""
    return (ShardedArray if is_readable(metadata) else PlainArray)(location, metadata)
