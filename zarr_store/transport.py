"""The requests behind a `Location`: obstore's clients, and ways around what plain web servers lack."""

import math
import os
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlsplit, urlunsplit

from obstore import exceptions
from obstore.store import HTTPStore, from_url

from embercube.zarr_store import aws, certificates
from embercube.zarr_store.retries import RequestFailed, TooLarge

T = TypeVar("T")
REQUESTS_IN_FLIGHT = 64
CLIENTS_KEPT = 24
SENT_PER_TIMEOUT = 1 << 20
"""An upload may be as slow as this many bytes per timeout: 35 KB/s by default."""
LARGEST_WITHOUT_RANGES = 256 << 20
"""A server that ignores byte ranges resends a file for every range, which is bearable up to this size."""
NO_RANGES = re.compile("non-partial response|RangeNotSupported|NotPartial")
NO_SUFFIXES = re.compile("status code: (400|416|501)|support suffix range")
NO_HEAD = re.compile("MissingContentLength|status code: (405|501)")
_making_clients = threading.Lock()


def _idle_sockets() -> int:
    """Return how many idle connections a client may keep, so that all fit in the limit on open files."""
    if sys.platform == "win32":
        return REQUESTS_IN_FLIGHT
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return REQUESTS_IN_FLIGHT if limit < 0 else min(REQUESTS_IN_FLIGHT, limit // (2 * CLIENTS_KEPT))


def client(origin: str, public: bool, timeout: float) -> Any:
    """Return a client with its open connections."""
    environment = () if origin.startswith("http") else aws.settings()
    with _making_clients:  # Or each thread of a first burst of requests would make its own.
        return _client(origin, public, timeout, certificates.authorities(), environment)


@lru_cache(maxsize=CLIENTS_KEPT)
def _client(origin: str, public: bool, timeout: float, authorities: bytes, environment: Any) -> Any:
    settings = {
        "allow_http": True,
        "user_agent": "embercube",
        "connect_timeout": timedelta(seconds=timeout),
        "read_timeout": timedelta(seconds=timeout),
        "timeout": timedelta(hours=1, seconds=timeout),
        "pool_max_idle_per_host": str(_idle_sockets()),
        "root_certificate": authorities,
    }
    # Retries happen in `Location`, where they also cover a body that breaks off and can renew a token.
    options: dict[str, Any] = {"client_options": settings, "retry_config": {"max_retries": 0}}
    if origin.startswith("http"):
        # `from_url` would take an Amazon or Azure host for a bucket, drop its token and seek credentials.
        return HTTPStore(origin, **options)
    if public:
        options["skip_signature"] = True
    elif origin.startswith("s3"):
        options |= aws.profile_options()
    region = re.match(r"s3://([a-z]{2}-[a-z]+-\d)\.opendata\.source\.coop$", origin)
    if region and not os.environ.get("AWS_ENDPOINT_URL"):
        options["region"] = region[1]
    return from_url(origin, **options)


def request(address: str, public: bool, timeout: float, action: Callable[[Any, str], T], sent: int = 0) -> T:
    """Call `action` once with the store and key of a URL. Failures are `RequestFailed`.

    obstore's wait for an answer starts before the `sent` bytes have left, so it grows with them: in
    doublings, since each timeout takes a client.
    """
    timeout *= 1 << (sent // SENT_PER_TIMEOUT).bit_length()
    url = urlsplit(address)
    origin = urlunsplit((url.scheme, url.netloc, "", url.query, ""))
    key = unquote(url.path) if url.scheme.startswith("http") else url.path
    try:
        return action(client(origin, public, timeout), key.lstrip("/"))
    except FileNotFoundError:
        failure = RequestFailed.answered(404)
    except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError):
        failure = RequestFailed.answered(403)
    except (exceptions.BaseError, ValueError) as error:
        failure = _explain(str(error))
    raise failure


def retry_after(address: str) -> float:
    """Ask a throttling server how many seconds to wait, since obstore's errors carry no headers."""
    from embercube.zarr_store.web import get_once

    try:
        with suppress(TooLarge):
            get_once(address, 1, headers={"Range": "bytes=0-0"})
    except RequestFailed as failure:
        return failure.retry_after
    return 0


def get(store: Any, key: str, most: float = math.inf) -> bytes:
    """Return a whole file, also from a web service that states no length, which obstore refuses."""
    try:
        answer = store.get(key)
        if answer.meta["size"] > most:
            raise TooLarge
        return bytes(answer.bytes())
    except exceptions.BaseError as error:
        if "MissingContentLength" not in str(error):
            raise
    from embercube.zarr_store.web import get_once

    return get_once(urlsplit(store.url)._replace(path=quote(f"/{key}")).geturl(), most)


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


def _explain(text: str) -> RequestFailed:
    if status := re.search(r"status code: (\d{3})", text):
        return RequestFailed.answered(int(status[1]))
    if NO_RANGES.search(text):
        return RequestFailed("the server does not serve byte ranges")
    if "incorrectly configured region" in text:
        return RequestFailed("the bucket is in another region; set AWS_REGION")
    if re.search("HTTP error|HttpError|TimedOut|timed out|Timeout", text):
        return RequestFailed.unanswered(text)
    return RequestFailed(text.partition("\n")[0])
