"""Sharded Zarr v3 arrays: read the index once, fetch the chunks needed together, write whole shards."""

import itertools
import json
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import google_crc32c
import numpy as np
import xxhash
from numcodecs import blosc, zstd

from embercube.zarr_store.location import Location

ABSENT = np.iinfo(np.uint64).max
SHARDS_IN_FLIGHT = 4
Index = tuple[int, ...]
Compressed = dict[bytes, bytes]
"""Compressed chunks of one type and shape, by the digest of their values."""


class StoreError(OSError):
    """Stored data is incomplete, damaged or of a format that this release does not read."""


def _crc(data: bytes) -> bytes:
    return google_crc32c.value(data).to_bytes(4, "little")


def _layout(metadata: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the sharding settings, and those of each codec within."""
    sharding = metadata["codecs"][0].get("configuration", {})
    return sharding, {codec["name"]: codec.get("configuration", {}) for codec in sharding.get("codecs", [])}


def is_readable(metadata: Mapping[str, Any]) -> bool:
    """Return whether `ShardedArray` reads the array that a `zarr.json` describes."""
    sharding, codecs = _layout(metadata)
    return (
        list(codecs) in (["bytes"], ["bytes", "blosc"], ["bytes", "zstd"])
        and codecs["bytes"].get("endian") != "big"
        and sharding.get("index_location", "end") == "end"
    )


class ShardIndex:
    """The index of a shard whose chunks are written one after another."""

    def __init__(self, per_shard: Index) -> None:
        self._per_shard, self.end = per_shard, 0
        self._entries: dict[Index, tuple[int, int]] = {}

    def add(self, chunk: Index, length: int) -> None:
        self._entries[chunk] = self.end, length
        self.end += length

    def tail(self) -> bytes:
        """Return what follows the last chunk: nothing if there is none."""
        if not self._entries:
            return b""
        index = np.full((*self._per_shard, 2), ABSENT, "<u8")
        index[tuple((np.array(list(self._entries)) % self._per_shard).T)] = list(self._entries.values())
        return index.tobytes() + _crc(index.tobytes())


class ShardedArray:
    """One array, given its folder and, to save a request, its `zarr.json`.

    `keys` is the folder of the shards within it. With `c/3`, `metadata` describes the fourth slice alone.
    """

    def __init__(
        self, location: Location, metadata: Mapping[str, Any] | None = None, keys: str = "c"
    ) -> None:
        metadata = metadata or json.loads((location / "zarr.json").read())
        sharding, codecs = _layout(metadata)
        if not is_readable(metadata):
            raise StoreError(f"{location} is not a sharded array with Blosc or Zstandard chunks.")
        self.location, self.keys = location, keys
        self.shape: Index = tuple(metadata["shape"])
        self.dtype = np.dtype(metadata["data_type"])
        self.fill = self.dtype.type(float(metadata["fill_value"]))
        self.shard: Index = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
        self.chunk: Index = tuple(sharding["chunk_shape"])
        self.per_shard = tuple(outer // inner for outer, inner in zip(self.shard, self.chunk, strict=True))
        self._codecs = codecs
        self._checked = any(codec["name"] == "crc32c" for codec in sharding["index_codecs"])
        self._indexes: dict[Index, np.ndarray | None] = {}

    def file(self, shard: Index) -> Location:
        return self.location / "/".join([self.keys, *map(str, shard)])

    def index(self, shard: Index) -> np.ndarray | None:
        """Return each chunk's offset and length in a shard, or None if the shard is all fill."""
        if shard not in self._indexes:
            length = 16 * math.prod(self.per_shard)
            try:
                tail = bytes(self.file(shard).read_tail(length + 4 * self._checked))
            except FileNotFoundError:
                self._indexes[shard] = None
                return None
            if len(tail) < length or (self._checked and _crc(tail[:length]) != tail[length:]):
                raise StoreError(f"{self.file(shard)} is damaged: its index fails its checksum.")
            self._indexes[shard] = np.frombuffer(tail[:length], "<u8").reshape(*self.per_shard, 2)
        return self._indexes[shard]

    def fetch(self, chunks: Sequence[Index]) -> Iterator[tuple[Index, memoryview]]:
        """Yield the compressed bytes of the stored ones among the chunks, numbered over the whole array."""
        by_shard: dict[Index, list[Index]] = {}
        for chunk in chunks:
            by_shard.setdefault(tuple(map(operator.floordiv, chunk, self.per_shard)), []).append(chunk)
        if self.location.is_local or len(by_shard) < 2:
            for shard, wanted in by_shard.items():
                yield from self._fetch_from(shard, wanted)
            return
        groups = list(by_shard.items())
        with ThreadPoolExecutor(SHARDS_IN_FLIGHT) as pool:
            for first in range(0, len(groups), SHARDS_IN_FLIGHT):
                batch = groups[first : first + SHARDS_IN_FLIGHT]
                for fetched in pool.map(self._fetch_from, *zip(*batch, strict=True)):
                    yield from fetched

    def _fetch_from(self, shard: Index, wanted: list[Index]) -> list[tuple[Index, memoryview]]:
        index = self.index(shard)
        if index is None:
            return []
        entries = index[tuple((np.array(wanted) % self.per_shard).T)].tolist()
        stored = {chunk: entry for chunk, entry in zip(wanted, entries, strict=True) if entry[0] != ABSENT}
        ranges = [(start, start + length) for start, length in stored.values()]
        return list(zip(stored, self.file(shard).read_ranges(ranges), strict=True))

    def sizes(self, shard: Index) -> np.ndarray:
        """Return the stored bytes of each chunk in a shard, 0 for a chunk that is all fill."""
        index = self.index(shard)
        if index is None:
            return np.zeros(self.per_shard, np.int64)
        return np.where(index[..., 0] == ABSENT, 0, index[..., 1]).astype(np.int64)

    def shards_in(self, box: Sequence[slice]) -> dict[Index, tuple[slice, ...]]:
        """Return the shards that a box inside the array reaches, and the slices of its chunks in each."""
        axes = []
        for part, side, count in zip(box, self.chunk, self.per_shard, strict=True):
            first, stop = part.start // side, -(-part.stop // side)
            numbers = range(first // count, -(-stop // count))
            axes.append({n: slice(max(first - n * count, 0), min(stop - n * count, count)) for n in numbers})
        return {
            shard: tuple(axis[number] for axis, number in zip(axes, shard, strict=True))
            for shard in itertools.product(*axes)
        }

    def decode(self, data: memoryview, out: np.ndarray | None = None) -> np.ndarray:
        """Decompress one chunk, into `out` or else into an array that is read-only."""
        try:
            if "blosc" in self._codecs:
                data = blosc.decompress(data, out)
            elif "zstd" in self._codecs:
                data = zstd.decompress(data, out)
            elif out is not None:
                out[...] = np.frombuffer(data, self.dtype).reshape(self.chunk)
            return np.frombuffer(data, self.dtype).reshape(self.chunk) if out is None else out
        except (RuntimeError, ValueError) as error:
            raise StoreError(f"{self.location} is damaged: a chunk does not decompress.") from error

    def stack(
        self, fetched: Iterable[tuple[Index, memoryview]], chunks: Sequence[Index], out: np.ndarray
    ) -> None:
        """Decode what `fetch` gave for distinct chunks along the first axis of `out`; fill for the others."""
        places = {chunk: place for place, chunk in enumerate(chunks)}
        for chunk, data in fetched:
            self.decode(data, out[places.pop(chunk)])
        out[list(places.values())] = self.fill

    def _spans(self, box: Sequence[slice]) -> list[range]:
        return [
            range(max(part.start, 0) // side, -(-min(part.stop, size) // side) if part.start < size else 0)
            for part, side, size in zip(box, self.chunk, self.shape, strict=True)
        ]

    def chunks_in(self, box: Sequence[slice]) -> list[Index]:
        """List the chunks that a box reaches. Parts of the box may lie outside the array."""
        return list(itertools.product(*self._spans(box)))

    def _meetings(self, box: Sequence[slice]) -> dict[Index, tuple[tuple[slice, ...], ...]]:
        """Return where each chunk meets a box, within the chunk and within the box."""
        in_chunk: list[list[slice]] = []
        in_box: list[list[slice]] = []
        for span, side, size, part in zip(self._spans(box), self.chunk, self.shape, box, strict=True):
            ends = [(n * side, max(n * side, part.start), min((n + 1) * side, part.stop, size)) for n in span]
            in_chunk.append([slice(start - origin, stop - origin) for origin, start, stop in ends])
            in_box.append([slice(start - part.start, stop - part.start) for _, start, stop in ends])
        meetings = zip(itertools.product(*in_chunk), itertools.product(*in_box), strict=True)
        return dict(zip(self.chunks_in(box), meetings, strict=True))

    def _whole_leading_axes(self, box: Sequence[slice]) -> tuple[slice, ...]:
        return (*(slice(0, size) for size in self.shape[: len(self.shape) - len(box)]), *box)

    def read(self, *box: slice) -> np.ndarray:
        """Read a box, given by explicit slices of the last axes; fill where nothing is stored."""
        box = self._whole_leading_axes(box)
        return self.assemble(self.fetch(self.chunks_in(box)), *box)

    def assemble(self, fetched: Iterable[tuple[Index, memoryview]], *box: slice) -> np.ndarray:
        """Decode the chunks that `fetch` gave for a box."""
        box = self._whole_leading_axes(box)
        shape = [part.stop - part.start for part in box]
        inside = all(
            part.start >= 0 and part.stop <= size for part, size in zip(box, self.shape, strict=True)
        )
        out = np.empty(shape, self.dtype) if inside else np.full(shape, self.fill, self.dtype)
        meetings, last = self._meetings(box), None
        for chunk, data in fetched:
            if data != last:  # Labels and classes repeat from chunk to chunk.
                decoded, last = self.decode(data), data
            in_chunk, in_box = meetings.pop(chunk)
            out[in_box] = decoded[in_chunk]
        for _, in_box in meetings.values():
            out[in_box] = self.fill
        return out

    def encode(self, values: np.ndarray, *box: slice, known: Compressed | None = None) -> memoryview:
        """Return the shard that holds `values` in a box within it and fill elsewhere; empty if all fill."""
        index, chunks = ShardIndex(self.per_shard), len(self.chunks_in(self._whole_leading_axes(box)))
        room = chunks * (math.prod(self.chunk) * self.dtype.itemsize + blosc.MAX_OVERHEAD)
        content = np.empty(room + 16 * math.prod(self.per_shard) + 4, np.uint8).data
        for chunk, data in self.encode_chunks(values, *box, known=known):
            content[index.end : index.end + len(data)] = data
            index.add(chunk, len(data))
        tail = index.tail()
        content[index.end : index.end + len(tail)] = tail
        return content[: index.end + len(tail)]

    def encode_chunks(
        self, values: np.ndarray, *box: slice, known: Compressed | None = None
    ) -> Iterator[tuple[Index, bytes]]:
        """Yield each compressed chunk that a box reaches, unless it is all fill.

        With `known`, which grows, a chunk that this or another cube's array has had is not compressed again.
        """
        box = self._whole_leading_axes(box)
        settings = self._codecs["blosc"]
        shuffle = blosc.SHUFFLE if settings["shuffle"] == "shuffle" else blosc.NOSHUFFLE
        blank = np.full(self.chunk, self.fill, self.dtype)
        blank_bytes, scratch = blank.tobytes(), blank.copy()
        # One block per chunk: Blosc's automatic blocks of 32 KB are a third slower to compress.
        options = (
            settings["cname"].encode(),
            settings["clevel"],
            shuffle,
            settings["blocksize"] or blank.nbytes,
        )
        for chunk, (in_chunk, in_box) in self._meetings(box).items():
            if (part := values[in_box]).shape != self.chunk:
                scratch[...] = blank
            scratch[in_chunk] = part
            if blank_bytes.startswith(scratch.data):
                continue
            if known is None:
                yield chunk, blosc.compress(scratch, *options)
                continue
            if (digest := xxhash.xxh3_128_digest(scratch.data)) not in known:
                known[digest] = blosc.compress(scratch, *options)
            yield chunk, known[digest]
