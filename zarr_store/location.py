"""A file or folder, on disk or behind a URL, read and written in one way."""

import itertools
import math
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from urllib.parse import urlsplit

from embercube.zarr_store import disk, forked, transport
from embercube.zarr_store.retries import RequestFailed, RetryPolicy, TooLarge

T = TypeVar("T")
U = TypeVar("U")


def redact(text: str) -> str:
    """Drop passwords and query strings, which carry tokens, from the URLs in a text."""
    text = re.sub(r"://[^/\s?]*@", "://", text)
    text = re.sub(r"(://[^\s?]*)\?[^\s\"')]*", r"\1", text)
    return re.sub(r"\?[\w.%-]+=[^\s\"')]*", "", text) if "://" in text else text  # A path may hold spaces.


def request_pool() -> ThreadPoolExecutor:
    """Return the threads on which a process waits for its requests. A forked one gets its own."""
    return _pool_of(os.getpid())


@cache
def _pool_of(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(transport.REQUESTS_IN_FLIGHT, thread_name_prefix="embercube-request")


@dataclass(frozen=True, repr=False)
class Location:
    """An absolute path or a URL. Failures are `OSError`s that name it, without any token.

    Parameters
    ----------
    address
        A local path, or an `http(s)://`, `s3://`, `gs://` or `az://` URL.
    public
        Send no credentials, and look for none.
    """

    address: str
    public: bool = False

    @classmethod
    def of(cls, address: "str | Path | Location", public: bool = False) -> "Location":
        if isinstance(address, Location):
            return address
        text = re.sub(r"^file://(/(?=[A-Za-z]:))?", "", str(address))
        return cls(
            text.rstrip("/") if "://" in text else Path(text).expanduser().resolve().as_posix(), public
        )

    def __str__(self) -> str:
        return self.address if self.is_local else redact(self.address.partition("?")[0])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def __truediv__(self, name: str) -> "Location":
        base, mark, query = (self.address, "", "") if self.is_local else self.address.partition("?")
        return replace(self, address=f"{base}/{name}{mark}{query}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.address

    def _url(self) -> str:
        """Return the address for one attempt. A subclass may sign it."""
        return self.address

    def _renew(self, refused: str) -> bool:
        """Return whether a request that was refused at this URL is worth repeating."""
        return False

    def _retrying(self, send: Callable[[str, float], T]) -> T:
        """Call `send` with the URL and the timeout until it works, fails for good or runs out of retries."""
        policy, throttled = RetryPolicy.from_environment(), itertools.count()

        def attempt() -> T:
            address = self._url()
            try:
                return send(address, policy.timeout)
            except RequestFailed as failure:
                if failure.status in (401, 403):
                    failure.temporary = self._renew(address)
                # Asking for the wait costs a request, and a lone busy answer usually passes at once.
                elif failure.status in (429, 503) and next(throttled) and address.startswith("http"):
                    failure.retry_after = failure.retry_after or transport.retry_after(address)
                raise

        try:
            return policy.run(attempt)
        except RequestFailed as failure:
            if failure.status == 404:
                raise FileNotFoundError(f"{self} does not exist") from None
            if failure.status in (401, 403):
                raise PermissionError(f"{self}: access was refused") from None
            raise OSError(f"{self}: {redact(str(failure))}") from None

    def _request(self, action: Callable[[Any, str], T], sent: int = 0) -> T:
        """Call `action` with obstore's store and key, under the retry policy."""
        if forked.is_forked():
            return forked.call_in_helper(lambda: self._request(action, sent))
        return self._retrying(lambda url, timeout: transport.request(url, self.public, timeout, action, sent))

    def read(self) -> bytes:
        """Return the whole file."""
        if not self.is_local:
            return self._request(transport.get)
        with disk.reading(self.address) as file:
            return file.read()

    def download(self, most: float = math.inf) -> bytes:
        """Return a file that a service may compute as it is asked for; raise `TooLarge` past `most` bytes."""
        if self.address.startswith(("http://", "https://")):
            from embercube.zarr_store.web import get_once

            return self._retrying(lambda url, _: get_once(url, most))
        if not self.is_local:
            return self._request(lambda store, key: transport.get(store, key, most))
        with disk.reading(self.address) as file:
            if os.fstat(file.fileno()).st_size > most:
                raise TooLarge
            return file.read()

    def read_head(self, length: int) -> tuple[memoryview, int]:
        """Return up to `length` first bytes and the file's size, in one request."""
        if self.is_local:
            return self.read_range(0, length), Path(self.address).stat().st_size
        return self._request(lambda store, key: transport.get_range(store, key, 0, length))

    def read_tail(self, length: int) -> memoryview:
        if not self.is_local:
            return self._request(lambda store, key: transport.get_tail(store, key, length))
        with disk.reading(self.address) as file:
            file.seek(max(os.fstat(file.fileno()).st_size - length, 0))
            return memoryview(file.read())

    def read_range(self, start: int, end: int) -> memoryview:
        if not self.is_local:
            return self._request(lambda store, key: transport.get_range(store, key, start, end)[0])
        with disk.reading(self.address) as file:
            file.seek(start)
            return memoryview(file.read(end - start))

    def read_ranges(self, ranges: Sequence[tuple[int, int]], longest: int = 4 << 20) -> list[memoryview]:
        """Fetch start, end byte ranges concurrently, joining adjacent ones up to `longest` bytes."""
        spans: list[list[int]] = []
        span_of = [0] * len(ranges)
        for index in sorted(range(len(ranges)), key=ranges.__getitem__):
            start, end = ranges[index]
            if spans and start <= spans[-1][1] + 64 and end - spans[-1][0] <= longest:
                spans[-1][1] = max(end, spans[-1][1])
            else:
                spans.append([start, end])
            span_of[index] = len(spans) - 1
        each = map if self.is_local or len(spans) < 2 else request_pool().map
        bodies = list(each(lambda span: self.read_range(*span), spans))
        return [
            bodies[span][start - spans[span][0] : end - spans[span][0]]
            for span, (start, end) in zip(span_of, ranges, strict=True)
        ]

    def write(self, data: bytes | bytearray | memoryview) -> None:
        """Replace the file in one step, so that a reader sees the old content or the new."""
        if self.is_local:
            with disk.replacing(Path(self.address)) as file:
                file.write(data)
        else:
            self._request(
                lambda store, key: store.put(key, data, use_multipart=False), memoryview(data).nbytes
            )

    def upload(self, path: Path) -> None:
        """Replace the file with a local one, in one step and without holding it in memory."""
        if self.is_local:
            with path.open("rb") as source, disk.replacing(Path(self.address)) as file:
                shutil.copyfileobj(source, file, 1 << 20)
        else:
            in_flight = min(path.stat().st_size, 4 * (5 << 20))  # Four parts at a time.
            self._request(lambda store, key: store.put(key, path, max_concurrency=4), in_flight)

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        """Yield a file on this machine's disk, which replaces this one once it is whole."""
        if self.is_local:
            with disk.replacing(Path(self.address)) as file:
                yield file
            return
        with tempfile.TemporaryDirectory(prefix="embercube-") as folder:
            with (path := Path(folder, "upload")).open("wb") as file:
                yield file
            self.upload(path)

    def move(self, target: "Location") -> None:
        """Rename the file within its disk or bucket, over any that is there."""
        if self.is_local:
            disk.move(self.address, target.address)
        elif target.address != self.address:
            self._request(lambda store, key: store.copy(key, urlsplit(target.address).path.lstrip("/")))
            self.delete()

    def version(self) -> str:
        """Return a text that changes when the file's content does."""
        if self.is_local:
            return disk.version(os.stat(self.address))  # noqa: PTH116 (a Path takes longer to make)
        return transport.version(self._request(transport.head))

    def exists(self) -> bool:
        try:
            return bool(self.version())
        except disk.ABSENT:
            return False

    def files(self) -> dict[str, int]:
        """Return the size of each file below this folder, by relative path."""
        if self.is_local:
            return {path: status.st_size for path, status in disk.walk(self.address)}
        return {path: meta["size"] for path, meta in self._request(transport.listing).items()}

    def versions(self) -> dict[str, str]:
        """Return the `version` of each file below this folder, by relative path, from one listing."""
        if self.is_local:
            return {path: disk.version(status) for path, status in disk.walk(self.address)}
        return {path: transport.version(meta) for path, meta in self._request(transport.listing).items()}

    def folders(self) -> set[str]:
        """Return the names of the folders directly below this one."""
        if self.is_local:
            return {path.name for path in Path(self.address).glob("*/")}
        return {path.partition("/")[0] for path in self.files() if "/" in path}

    def each(self, function: Callable[[U], T], items: Iterable[U]) -> list[T]:
        """Call a function that makes requests here on every item: concurrently, unless on a local disk."""
        return list((map if self.is_local else request_pool().map)(function, items))

    def delete(self) -> None:
        """Remove the file, if there is one."""
        with suppress(FileNotFoundError, NotADirectoryError):
            if self.is_local:
                Path(self.address).unlink()
            else:
                self._request(lambda store, key: store.delete(key))

    def delete_folder(self) -> None:
        if not self.is_local:
            self.each(lambda name: (self / name).delete(), self.files())
        elif Path(self.address).exists():
            shutil.rmtree(self.address)
