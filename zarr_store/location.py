"""A file or folder, on disk or behind a URL, read and written through obstore."""

import math
import os
import re
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from urllib.parse import unquote, urlsplit, urlunsplit

from obstore import exceptions

from embercube.zarr_store import transport
from embercube.zarr_store.transport import Patience

T = TypeVar("T")
REQUESTS_IN_FLIGHT = 64
_pool = ThreadPoolExecutor(REQUESTS_IN_FLIGHT, thread_name_prefix="embercube-request")


def redact(text: str) -> str:
    """Drop passwords and query strings, which carry tokens, from the URLs in a text."""
    text = re.sub(r"://[^/\s?]*@", "://", text)
    text = re.sub(r"(://[^\s?]*)\?[^\s\"')]*", r"\1", text)
    return re.sub(r"\?[\w.%-]+=[^\s\"')]*", "", text) if "://" in text else text  # A path may hold spaces.


def request_pool() -> ThreadPoolExecutor:
    """Return the threads on which a process waits for its requests."""
    return _pool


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
        text = str(address).removeprefix("file://")
        return cls(text.rstrip("/") if "://" in text else str(Path(text).expanduser().resolve()), public)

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

    def _request(self, action: Callable[[Any, str], T]) -> T:
        """Call `action` with the store and key until it works, fails for good or runs out of retries."""
        patience = Patience.from_environment()
        waits, throttled = patience.waits(), 0
        while True:
            address = self._url()
            origin, key = "", address
            if not self.is_local:
                url = urlsplit(address)
                origin, key = urlunsplit((url.scheme, url.netloc, "", url.query, "")), url.path
                key = unquote(key) if url.scheme.startswith("http") else key
            kind = OSError
            try:
                store = transport.client(
                    origin, self.public, patience.timeout, os.environ.get("AWS_ENDPOINT_URL")
                )
                return action(store, key.lstrip("/"))
            except FileNotFoundError:
                raise FileNotFoundError(f"{self} does not exist") from None
            except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError):
                kind, reason, passing = PermissionError, "access was refused", self._renew(address)
            except (exceptions.BaseError, ValueError) as error:
                reason, passing = transport.explain(error)
            wait = next(waits, None) if passing else None
            if wait is None:
                raise kind(f"{self}: {redact(reason)}")
            # Asking costs a request, and a lone busy answer usually passes at once.
            busy = "answered 429" in reason or "answered 503" in reason
            if (throttled := throttled + busy) > 1 and busy and address.startswith("http"):
                wait = max(wait, transport.retry_after(address))
            time.sleep(wait)

    def _open(self) -> BinaryIO:
        """Open a local file, which is quicker than a request."""
        try:
            return open(self.address, "rb")  # noqa: PTH123
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise FileNotFoundError(f"{self} does not exist") from None

    def read(self, most: float = math.inf) -> bytes:
        """Return the whole file. One of over `most` bytes is not fetched, and raises `TooLarge`."""
        if not self.is_local:
            return self._request(lambda store, key: transport.get(store, key, most))
        with self._open() as file:
            if os.fstat(file.fileno()).st_size > most:
                raise transport.TooLarge
            return file.read()

    def read_head(self, length: int) -> tuple[memoryview, int]:
        """Return up to `length` first bytes and the file's size, in one request."""
        if self.is_local:
            return self.read_range(0, length), Path(self.address).stat().st_size
        return self._request(lambda store, key: transport.get_range(store, key, 0, length))

    def read_tail(self, length: int) -> memoryview:
        return self._request(lambda store, key: transport.get_tail(store, key, length))

    def read_range(self, start: int, end: int) -> memoryview:
        if not self.is_local:
            return self._request(lambda store, key: transport.get_range(store, key, start, end)[0])
        with self._open() as file:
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
        self._request(lambda store, key: store.put(key, data, use_multipart=False))

    def upload(self, path: Path) -> None:
        """Replace the file with a local one, in one step and without holding it in memory."""
        self._request(lambda store, key: store.put(key, path, max_concurrency=4))

    def move(self, target: "Location") -> None:
        """Rename the file within its disk or bucket, over any that is there."""
        new = target._request(lambda _, key: key)
        self._request(lambda store, key: store.rename(key, new))

    def version(self) -> str:
        """Return a text that changes when the file's content does."""
        if self.is_local:
            status = Path(self.address).stat()
            return f"{status.st_size}-{status.st_mtime_ns}"
        meta = self._request(transport.head)
        return f"{meta['size']}-{meta['e_tag'] or meta['last_modified'].isoformat()}"

    def exists(self) -> bool:
        try:
            return bool(self.version())
        except (FileNotFoundError, NotADirectoryError):
            return False

    def files(self) -> dict[str, int]:
        """Return the size of each file below this folder, by relative path."""
        key, listed = self._request(lambda store, key: (key, store.list(key).collect()))
        return {meta["path"].removeprefix(key).lstrip("/"): meta["size"] for meta in listed}

    def delete(self) -> None:
        """Remove the file, if there is one."""
        with suppress(FileNotFoundError):
            self._request(lambda store, key: store.delete(key))

    def delete_folder(self) -> None:
        if not self.is_local:
            list(request_pool().map(lambda name: (self / name).delete(), self.files()))
        elif Path(self.address).exists():
            shutil.rmtree(self.address)
