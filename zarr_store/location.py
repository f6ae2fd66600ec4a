"""A file or folder, on disk or behind a URL, read and written through obstore."""

import math
import os
import random
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote, urlsplit, urlunsplit

from obstore import exceptions
from obstore.store import HTTPStore, LocalStore, from_url

T = TypeVar("T")
REQUESTS_IN_FLIGHT = 64
PASSING_STATUSES = (408, 429, *range(500, 600))
"""HTTP answers after which a request is tried again."""
LONGEST_WAIT_S = 300
"""The most of a `Retry-After` that is honoured."""
LARGEST_WITHOUT_RANGES = 256 << 20
"""A server that ignores byte ranges resends a file for every range, which is bearable up to this size."""
NO_RANGES = re.compile("non-partial response|RangeNotSupported|NotPartial")
NO_SUFFIXES = re.compile("status code: (400|416|501)|support suffix range")
NO_HEAD = re.compile("MissingContentLength|status code: 501")
_pool = ThreadPoolExecutor(REQUESTS_IN_FLIGHT, thread_name_prefix="embercube-request")


class Patience(NamedTuple):
    """How long requests wait, from `EMBERCUBE_TIMEOUT`, `EMBERCUBE_RETRIES` and `EMBERCUBE_RETRY_WAIT`."""

    timeout: float = 30
    """Seconds without a byte after which a request counts as stalled."""
    retries: float = 8
    retry_wait: float = 0.5
    """Seconds before the first retry. Later waits double, up to 32 times this."""

    @classmethod
    def from_environment(cls) -> "Patience":
        values = []
        for field, default in cls._field_defaults.items():
            name = f"EMBERCUBE_{field.upper()}"
            try:
                values.append(float(os.environ.get(name) or default))
            except ValueError:
                values.append(math.nan)
            if not 0 <= values[-1] < 1e6:
                raise ValueError(f"{name} must be a number such as {default}, not {os.environ[name]!r}.")
        return cls(*values)

    def when_busy(self) -> Any:
        """Return the urllib3 policy that repeats a busy answer, POST included, and honours Retry-After.

        A broken connection is left to the caller, who starts over after each of `waits`.
        """
        from urllib3 import Retry

        return Retry(
            total=int(self.retries),
            connect=0,
            read=0,
            backoff_factor=self.retry_wait,
            backoff_max=32 * self.retry_wait,
            status_forcelist=PASSING_STATUSES,
            allowed_methods=None,
            raise_on_status=False,
        )

    def waits(self) -> Iterator[float]:
        """Yield the pause before each retry, jittered so that threads do not return together."""
        for retry in range(int(self.retries)):
            yield self.retry_wait * 2 ** min(retry, 5) * random.uniform(1, 1.5)


def redact(text: str) -> str:
    """Drop passwords and query strings, which carry tokens, from the URLs in a text."""
    text = re.sub(r"://[^/\s?]*@", "://", text)
    text = re.sub(r"(://[^\s?]*)\?[^\s\"')]*", r"\1", text)
    return re.sub(r"\?[\w.%-]+=[^\s\"')]*", "", text) if "://" in text else text  # A path may hold spaces.


def request_pool() -> ThreadPoolExecutor:
    """Return the threads on which a process waits for its requests."""
    return _pool


@lru_cache(maxsize=64)
def _store(origin: str, public: bool, timeout: float, endpoint: str | None) -> Any:
    """Return a client with its open connections. It reads `endpoint` from the environment itself."""
    if not origin:
        return LocalStore()
    client = {
        "allow_http": True,
        "user_agent": "embercube",
        "connect_timeout": timedelta(seconds=timeout),
        "read_timeout": timedelta(seconds=timeout),
        "timeout": timedelta(hours=1),
    }
    # Retries happen in `Location`, where they also cover a body that breaks off and can renew a token.
    options: dict[str, Any] = {"client_options": client, "retry_config": {"max_retries": 0}}
    if origin.startswith("http"):
        # `from_url` would take an Amazon or Azure host for a bucket, drop its token and seek credentials.
        return HTTPStore(origin, **options)
    if public:
        options["skip_signature"] = True
    if not endpoint and (region := re.match(r"s3://([a-z]{2}-[a-z]+-\d)\.opendata\.source\.coop$", origin)):
        options["region"] = region[1]
    return from_url(origin, **options)


def _open(address: str, method: str) -> Any:
    """Send one request without obstore."""
    import urllib.request

    request = urllib.request.Request(address, headers={"User-Agent": "embercube"}, method=method)
    return urllib.request.urlopen(request, timeout=Patience.from_environment().timeout)


def _retry_after(address: str) -> float:
    """Ask a throttling server how many seconds to wait, since obstore's errors carry no headers."""
    import http.client
    from email.utils import parsedate_to_datetime
    from urllib.error import HTTPError

    with suppress(OSError, ValueError, http.client.HTTPException):
        try:
            _open(address, "HEAD").close()
        except HTTPError as refusal:
            with refusal:
                asked = refusal.headers.get("Retry-After", "0").strip()
            wait = int(asked) if asked.isdigit() else parsedate_to_datetime(asked).timestamp() - time.time()
            return min(wait, LONGEST_WAIT_S)
    return 0


def _get(store: Any, key: str) -> bytes:
    """Return a whole file, also from a web service that states no length, which obstore refuses."""
    try:
        return bytes(store.get(key).bytes())
    except exceptions.BaseError as error:
        if "MissingContentLength" not in str(error):
            raise
    import http.client

    origin = urlsplit(store.url)
    try:
        with _open(origin._replace(path=quote(f"/{key}")).geturl(), "GET") as answer:
            return answer.read()
    except (OSError, http.client.HTTPException):
        raise ValueError("HTTP error") from None


def _get_range(store: Any, key: str, start: int, end: int) -> tuple[memoryview, int]:
    """Return a byte range and the file's size, also from a server that only sends whole files."""
    try:
        answer = store.get(key, options={"range": (start, end)})
        size = answer.meta["size"]
        return memoryview(answer.bytes()), size
    except exceptions.BaseError as error:
        if not start and "status code: 416" in str(error):
            return memoryview(b""), 0
        if not NO_RANGES.search(str(error)):
            raise
        answer = store.get(key)
        if (size := answer.meta["size"]) > LARGEST_WITHOUT_RANGES:
            raise
    body, position = bytearray(), 0
    for piece in answer.stream(1 << 20):
        body += memoryview(piece)[max(start - position, 0) : end - position]
        if (position := position + len(piece)) >= end:
            break
    return memoryview(body), size


def _head(store: Any, key: str) -> Any:
    """Describe a file, by its first byte where a proxy or an address signed for GET spoils a HEAD."""
    try:
        return store.head(key)
    except exceptions.BaseError as error:
        refused = isinstance(error, exceptions.PermissionDeniedError)
        if not isinstance(store, HTTPStore) or not (refused or NO_HEAD.search(str(error))):
            raise
    return store.get(key, options={"range": (0, 1)}).meta


def _get_tail(store: Any, key: str, length: int) -> memoryview:
    """Return a file's last bytes. Azure and simple servers cannot count from the end."""
    try:
        return memoryview(store.get(key, options={"range": {"suffix": length}}).bytes())
    except exceptions.BaseError as error:
        if not (NO_RANGES.search(str(error)) or NO_SUFFIXES.search(str(error))):
            raise
    size = _head(store, key)["size"]
    return _get_range(store, key, max(size - length, 0), size)[0] if size else memoryview(b"")


def _explain(error: Exception) -> tuple[str, bool]:
    """Return why a request failed, without the server's own words, and whether it may work next time."""
    text = str(error)
    if status := re.search(r"status code: (\d{3})([\w ]*)", text):
        return f"the server answered {status[1]}{status[2]}", int(status[1]) in PASSING_STATUSES
    if NO_RANGES.search(text):
        return "the server does not serve byte ranges", False
    if "incorrectly configured region" in text:
        return "the bucket is in another region; set AWS_REGION", False
    if re.search("TimedOut|timed out|Timeout", text):
        return "the server stopped answering", True
    if "HTTP error" in text or "HttpError" in text:
        return "the connection failed", True
    return redact(text).partition("\n")[0], False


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
                store = _store(origin, self.public, patience.timeout, os.environ.get("AWS_ENDPOINT_URL"))
                return action(store, key.lstrip("/"))
            except FileNotFoundError:
                raise FileNotFoundError(f"{self} does not exist") from None
            except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError):
                kind, reason, passing = PermissionError, "access was refused", self._renew(address)
            except (exceptions.BaseError, ValueError) as error:
                reason, passing = _explain(error)
            wait = next(waits, None) if passing else None
            if wait is None:
                raise kind(f"{self}: {reason}")
            throttled += "answered 429" in reason
            if throttled > 1 and "answered 429" in reason and address.startswith("http"):
                wait = max(wait, _retry_after(address))
            time.sleep(wait)

    def read(self) -> bytes:
        return self._request(_get)

    def read_head(self, length: int) -> tuple[memoryview, int]:
        """Return up to `length` first bytes and the file's size, in one request."""
        if self.is_local:
            return self.read_range(0, length), Path(self.address).stat().st_size
        return self._request(lambda store, key: _get_range(store, key, 0, length))

    def read_tail(self, length: int) -> memoryview:
        return self._request(lambda store, key: _get_tail(store, key, length))

    def read_range(self, start: int, end: int) -> memoryview:
        if not self.is_local:
            return self._request(lambda store, key: _get_range(store, key, start, end)[0])
        try:
            with open(self.address, "rb") as file:  # noqa: PTH123
                file.seek(start)
                return memoryview(file.read(end - start))
        except FileNotFoundError:
            raise FileNotFoundError(f"{self} does not exist") from None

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

    def version(self) -> str:
        """Return a text that changes when the file's content does."""
        if self.is_local:
            status = Path(self.address).stat()
            return f"{status.st_size}-{status.st_mtime_ns}"
        meta = self._request(_head)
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
