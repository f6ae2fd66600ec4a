"""The requests behind a `Location`: clients, waits, and ways around what plain web servers lack."""

import logging
import math
import os
import random
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from obstore import exceptions
from obstore.store import HTTPStore, from_url

PASSING_STATUSES = (408, 429, *range(500, 600))
"""HTTP answers after which a request is tried again."""
LONGEST_WAIT_S = 300
"""The most of a `Retry-After` that is honoured."""
LARGEST_WITHOUT_RANGES = 256 << 20
"""A server that ignores byte ranges resends a file for every range, which is bearable up to this size."""
NO_RANGES = re.compile("non-partial response|RangeNotSupported|NotPartial")
NO_SUFFIXES = re.compile("status code: (400|416|501)|support suffix range")
NO_HEAD = re.compile("MissingContentLength|status code: (405|501)")
REQUEST_LOGGERS = (
    *("urllib3.connection", "urllib3.connectionpool", "urllib3.poolmanager", "urllib3.response"),
    *("urllib3.util.retry", "pystac.stac_io", "pystac_client.stac_api_io"),
)


def _without_tokens(record: logging.LogRecord) -> bool:
    """Cut passwords, query strings and headers from a library's record of a request."""
    record.msg, record.args = re.sub(r"(?<=://)[^/\s?]*@|\?\S+| Headers: .*", "", record.getMessage()), ()
    record.exc_info = None
    return True


class TooLarge(OSError):
    """A file holds more than its reader will take."""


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

        A broken connection is left to the caller, who starts over after each of `waits`. From now on
        the logs of urllib3 and pystac-client hold no tokens.
        """
        from urllib3 import Retry

        for name in REQUEST_LOGGERS:
            logging.getLogger(name).addFilter(_without_tokens)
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


@lru_cache(maxsize=64)
def client(origin: str, public: bool, timeout: float, endpoint: str | None) -> Any:
    """Return a client with its open connections. It reads `endpoint` from the environment itself."""
    settings = {
        "allow_http": True,
        "user_agent": "embercube",
        "connect_timeout": timedelta(seconds=timeout),
        "read_timeout": timedelta(seconds=timeout),
        "timeout": timedelta(hours=1),
    }
    # Retries happen in `Location`, where they also cover a body that breaks off and can renew a token.
    options: dict[str, Any] = {"client_options": settings, "retry_config": {"max_retries": 0}}
    if origin.startswith("http"):
        # `from_url` would take an Amazon or Azure host for a bucket, drop its token and seek credentials.
        return HTTPStore(origin, **options)
    if public:
        options["skip_signature"] = True
    if not endpoint and (region := re.match(r"s3://([a-z]{2}-[a-z]+-\d)\.opendata\.source\.coop$", origin)):
        options["region"] = region[1]
    return from_url(origin, **options)


def _open(address: str, **headers: str) -> Any:
    """Send one GET without obstore."""
    import urllib.request

    request = urllib.request.Request(address, headers={"User-Agent": "embercube", **headers})
    return urllib.request.urlopen(request, timeout=Patience.from_environment().timeout)


def retry_after(address: str) -> float:
    """Ask a throttling server how many seconds to wait, since obstore's errors carry no headers."""
    import http.client
    from email.utils import parsedate_to_datetime
    from urllib.error import HTTPError

    with suppress(OSError, ValueError, http.client.HTTPException):
        try:
            _open(address, Range="bytes=0-0").close()
        except HTTPError as refusal:
            with refusal:
                asked = refusal.headers.get("Retry-After", "0").strip()
            wait = int(asked) if asked.isdigit() else parsedate_to_datetime(asked).timestamp() - time.time()
            return min(wait, LONGEST_WAIT_S)
    return 0


def get(store: Any, key: str, most: float) -> bytes:
    """Return a whole file, also from a web service that states no length, which obstore refuses."""
    try:
        answer = store.get(key)
        if answer.meta["size"] > most:
            raise TooLarge
        return bytes(answer.bytes())
    except exceptions.BaseError as error:
        if "MissingContentLength" not in str(error):
            raise
    import http.client

    origin = urlsplit(store.url)
    try:
        with _open(origin._replace(path=quote(f"/{key}")).geturl()) as answer:
            body = bytearray()
            while len(body) <= most and (piece := answer.read(1 << 20)):
                body += piece
    except (OSError, http.client.HTTPException):
        raise ValueError("HTTP error") from None
    if len(body) > most:
        raise TooLarge
    return bytes(body)


def get_range(store: Any, key: str, start: int, end: int) -> tuple[memoryview, int]:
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


def head(store: Any, key: str) -> Any:
    """Describe a file, by its first byte where a proxy or an address signed for GET spoils a HEAD."""
    try:
        return store.head(key)
    except (exceptions.BaseError, FileNotFoundError) as error:  # obstore takes a 405 for a missing file.
        refused = isinstance(error, exceptions.PermissionDeniedError)
        if not isinstance(store, HTTPStore) or not (refused or NO_HEAD.search(str(error))):
            raise
    try:
        return store.get(key, options={"range": (0, 1)}).meta
    except exceptions.BaseError as error:
        if not (NO_RANGES.search(str(error)) or "status code: 416" in str(error)):
            raise
    return store.get(key).meta


def listing(store: Any, key: str) -> dict[str, Any]:
    """Describe each file below a folder, by relative path."""
    listed = {meta["path"].removeprefix(key).lstrip("/"): meta for meta in store.list(key).collect()}
    for meta in listed.values():
        if meta["e_tag"] and not meta["e_tag"].endswith('"'):  # Azure quotes it in headers only.
            meta["e_tag"] = f'"{meta["e_tag"]}"'
    return listed


def version(meta: Any) -> str:
    return f"{meta['size']}-{meta['e_tag'] or meta['last_modified'].isoformat()}"


def get_tail(store: Any, key: str, length: int) -> memoryview:
    """Return a file's last bytes. Azure and simple servers cannot count from the end."""
    try:
        return memoryview(store.get(key, options={"range": {"suffix": length}}).bytes())
    except exceptions.BaseError as error:
        if not (NO_RANGES.search(str(error)) or NO_SUFFIXES.search(str(error))):
            raise
    size = head(store, key)["size"]
    return get_range(store, key, max(size - length, 0), size)[0] if size else memoryview(b"")


def explain(error: Exception) -> tuple[str, bool]:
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
    return text.partition("\n")[0], False
