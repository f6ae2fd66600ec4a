"""A read-only Zarr store over any way to fetch bytes by key."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype

Fetch = Callable[[str, int, int | None], bytes | memoryview | None]
"""Returns a key's bytes from a start, which counts from the end if negative, to an end; None if absent."""


class FetchedStore(Store):
    """`children` names the arrays of a group, and is called only if the metadata is not consolidated."""

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, fetch: Fetch, children: Callable[[str], Iterable[str]]) -> None:
        super().__init__(read_only=True)
        self._fetch, self._children = fetch, children

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        start, end = 0, None
        if isinstance(byte_range, RangeByteRequest):
            start, end = byte_range.start, byte_range.end
        elif byte_range is not None:
            start = byte_range.offset if isinstance(byte_range, OffsetByteRequest) else -byte_range.suffix
        data = await asyncio.to_thread(self._fetch, key, start, end)
        return None if data is None else prototype.buffer.from_bytes(bytes(data))

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> Any:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self._fetch, key, 0, None) is not None

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        names: Sequence[str] = await asyncio.to_thread(lambda: sorted(self._children(prefix.strip("/"))))
        for name in names:
            yield name

    def _unsupported(self, *arguments: Any, **options: Any) -> Any:
        raise NotImplementedError("this store only reads arrays")

    set = delete = list = list_prefix = _unsupported
