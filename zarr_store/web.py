"""Requests to web services, which compute their answers: searches, feeds and tokens."""

import logging
import math
import re
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, TypeVar

import requests

from embercube.zarr_store import certificates
from embercube.zarr_store.logs import filtered_logs
from embercube.zarr_store.retries import RequestFailed, RetryPolicy, TooLarge

T = TypeVar("T")
LOGGERS = [
    f"urllib3.{name}" for name in ("connection", "connectionpool", "poolmanager", "response", "util.retry")
]


def _without_tokens(record: logging.LogRecord) -> bool:
    record.msg, record.args = re.sub(r"(?<=://)[^/\s?]*@|\?\S+", "", record.getMessage()), ()
    record.exc_info = None
    return True


def _retry_after(reply: requests.Response) -> float:
    asked = reply.headers.get("Retry-After", "0").strip()
    try:
        return int(asked) if asked.isdigit() else parsedate_to_datetime(asked).timestamp() - time.time()
    except ValueError:
        return 0


class Session(requests.Session):
    """A connection that follows the retry policy. Failures are `RequestFailed`."""

    def __init__(self, policy: RetryPolicy | None = None) -> None:
        super().__init__()
        self.policy = policy or RetryPolicy.from_environment()
        self.headers["User-Agent"] = "embercube"

    def request(self, *arguments: Any, **options: Any) -> requests.Response:  # type: ignore[override]
        # Gateways give up on a slow search after 30 s. Their 504 is worth the wait, as is a late answer.
        options["timeout"] = (self.policy.timeout, 2 * self.policy.timeout)
        return super().request(*arguments, **options)

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        if str(request.url).startswith("https"):
            options["verify"] = certificates.bundle()
        return super().send(request, **options)

    def fetch(self, url: str, method: str = "GET", most: float = math.inf, **options: Any) -> bytes:
        """Return the body of a reply, or raise `TooLarge` past `most` bytes. `options` go to requests."""
        return self.retrying(partial(self._body, url, method, most, options))

    def retrying(self, action: Callable[[], T]) -> T:
        """Run a function that uses this session, again after each temporary failure."""
        return self.policy.run(partial(self._attempt, action))

    def _attempt(self, action: Callable[[], T]) -> T:
        try:
            with filtered_logs(LOGGERS, _without_tokens):
                return action()
        except requests.RequestException as error:
            if isinstance(error, requests.HTTPError) and error.response is not None:
                failure = RequestFailed.answered(error.response.status_code)
                failure.retry_after = _retry_after(error.response)
            elif isinstance(error, ValueError):
                failure = RequestFailed("the address or the reply is malformed")
            else:
                failure = RequestFailed.unanswered(repr(error))
        raise failure  # Outside the handler, so that no traceback holds the address.

    def _body(self, url: str, method: str, most: float, options: dict[str, Any]) -> bytes:
        with self.request(method, url, stream=True, **options) as reply:
            reply.raise_for_status()
            stated, body = reply.headers.get("Content-Length", ""), bytearray()
            if stated.isdigit() and int(stated) > most:
                raise TooLarge
            for piece in reply.iter_content(1 << 18):
                body += piece
                if len(body) > most:
                    raise TooLarge
        return bytes(body)


def get_once(url: str, most: float = math.inf, **options: Any) -> bytes:
    """Make one attempt, for a caller that repeats it."""
    with Session(RetryPolicy.from_environment()._replace(retries=0)) as session:
        return session.fetch(url, most=most, **options)
