"""A file or folder, on disk or behind a URL, read and written through obstore."""

import re
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit, urlunsplit

from obstore.exceptions import BaseError
from obstore.store import LocalStore, from_url

REQUESTS_IN_FLIGHT = 64


def redact(text: str) -> str:
    """Drop passwords and query strings, which carry tokens, from the URLs in a text."""
    return re.sub(r"(://[^\s?]*)\?[^\s\"')]*", r"\1", re.sub(r"://[^/\s@]*@", "://", text))


@cache
def request_pool() -> ThreadPoolExecutor:
    """Return the threads on which a process waits for its requests."""
    return ThreadPoolExecutor(REQUESTS_IN_FLIGHT, thread_name_prefix="embercube-request")


@lru_cache(maxsize=64)
def _store(origin: str, public: bool) -> Any:
    if not origin:
        return LocalStore()
    options: dict[str, Any] = {
        "client_options": {"allow_http": True, "timeout": timedelta(seconds=120)},
        "retry_config": {"max_retries": 8, "retry_timeout": timedelta(seconds=120)},
    }
    if public and not origin.startswith("http"):
        options["skip_signature"] = True
    return from_url(origin, **options)


@dataclass(frozen=True)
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
        return redact(self.address)

    def __truediv__(self, name: str) -> "Location":
        base, mark, query = (self.address, "", "") if self.is_local else self.address.partition("?")
        return replace(self, address=f"{base}/{name}{mark}{query}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.address

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, str]]:
        origin, key = "", self.address
        if not self.is_local:
            url = urlsplit(self.address)
            origin, key = urlunsplit((url.scheme, url.netloc, "", url.query, "")), url.path
            key = unquote(key) if url.scheme.startswith("http") else key
        try:
            yield _store(origin, self.public), key.lstrip("/")
        except FileNotFoundError:
            raise FileNotFoundError(f"{self} does not exist") from None
        except BaseError as error:
            raise OSError(f"{self}: {redact(str(error)).partition(chr(10))[0]}") from None

    def read(self) -> bytes:
        with self._open() as (store, key):
            return bytes(store.get(key).bytes())

    def read_tail(self, length: int) -> memoryview:
        with self._open() as (store, key):
            return memoryview(store.get(key, options={"range": {"suffix": length}}).bytes())

    def read_range(self, start: int, end: int) -> memoryview:
        with self._open() as (store, key):
            return memoryview(store.get_range(key, start=start, end=end))

    def read_ranges(self, ranges: Sequence[tuple[int, int]], longest: int = 4 << 20) -> list[memoryview]:
        """Fetch start, end byte ranges concurrently, adjacent ones in one request of up to `longest` bytes."""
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
        with self._open() as (store, key):
            store.put(key, data, use_multipart=False)

    def version(self) -> str:
        """Return a text that changes when the file's content does."""
        if self.is_local:
            status = Path(self.address).stat()
            return f"{status.st_size}-{status.st_mtime_ns}"
        with self._open() as (store, key):
            meta = store.head(key)
            return f"{meta['size']}-{meta['e_tag'] or meta['last_modified'].isoformat()}"

    def exists(self) -> bool:
        try:
            return bool(self.version())
        except (FileNotFoundError, NotADirectoryError):
            return False

    def files(self) -> dict[str, int]:
        """Return the size of each file below this folder, by relative path."""
        with self._open() as (store, key):
            return {
                meta["path"].removeprefix(key).lstrip("/"): meta["size"] for meta in store.list(key).collect()
            }

    def delete(self) -> None:
        """Remove the file, if there is one."""
        try:
            with self._open() as (store, key):
                store.delete(key)
        except FileNotFoundError:
            pass

    def delete_folder(self) -> None:
        if not self.is_local:
            list(request_pool().map(lambda name: (self / name).delete(), self.files()))
        elif Path(self.address).exists():
            shutil.rmtree(self.address)
