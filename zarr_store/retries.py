"""The one policy by which every client waits for an answer and repeats a failed request."""

import math
import os
import random
import re
import time
from collections.abc import Callable
from http.client import responses
from typing import NamedTuple, TypeVar

T = TypeVar("T")
TEMPORARY_STATUSES = (408, 429, *range(500, 600))
LONGEST_WAIT_S = 300
"""The most of a `Retry-After` that is honoured."""
CONNECTION_FAULTS = (
    (
        "certificate has expired|certificate is not yet valid|ExpiredContext|NotValidYet|certificate expired",
        "the server's certificate is out of date; check this computer's clock",
        False,
    ),
    (
        "NotValidForName|not valid for name|certificate is not valid for",
        "the server's certificate is for another host; check the address, and any network login or proxy",
        False,
    ),
    (
        "InvalidCertificate|invalid peer certificate|CERTIFICATE_VERIFY_FAILED",
        "the server's certificate is not trusted; if your network has its own authority, set SSL_CERT_FILE "
        "to its PEM file",
        False,
    ),
    (
        "ProxyAuthRequired|Tunnel connection failed: 407",
        "the proxy asks for a password; put it in HTTPS_PROXY as http://user:password@host:port",
        False,
    ),
    (
        "ProxyError|TunnelUnsuccessful|TunnelUnexpectedEof|ConnectFailed",
        "the proxy did not connect; check HTTPS_PROXY and NO_PROXY",
        True,
    ),
    ("dns error|NameResolutionError", "the host was not found; check the connection and the address", True),
    ("TimedOut|timed out|Timeout", "the server stopped answering", True),
)
"""The words of obstore and requests for a broken connection, its cause, and whether that may pass."""


class TooLarge(OSError):
    """A file holds more than its reader will take."""


class RequestFailed(OSError):
    """Why a request failed. The text holds no address and none of the server's words, so no token."""

    def __init__(self, reason: str, *, temporary: bool = False, status: int | None = None) -> None:
        super().__init__(reason)
        self.temporary, self.status = temporary, status
        self.retry_after = 0.0

    @classmethod
    def answered(cls, status: int) -> "RequestFailed":
        reason = f"the server answered {status} {responses.get(status, '')}".strip()
        return cls(reason, temporary=status in TEMPORARY_STATUSES, status=status)

    @classmethod
    def unanswered(cls, words: str) -> "RequestFailed":
        """Explain a broken connection from the words of the library that made it."""
        for pattern, reason, temporary in CONNECTION_FAULTS:
            if re.search(pattern, words):
                return cls(reason, temporary=temporary)
        return cls("the connection failed", temporary=True)


class RetryPolicy(NamedTuple):
    """The values of `EMBERCUBE_TIMEOUT`, `EMBERCUBE_RETRIES` and `EMBERCUBE_RETRY_WAIT`."""

    timeout: float = 30
    """Seconds without a byte after which a request counts as stalled."""
    retries: float = 8
    retry_wait: float = 0.5
    """Seconds before the first retry. Later waits double, up to 32 times this."""

    @classmethod
    def from_environment(cls) -> "RetryPolicy":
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

    def run(self, attempt: Callable[[], T]) -> T:
        """Call a function again while it raises a temporary `RequestFailed`, until the retries run out."""
        for retry in range(int(self.retries)):
            try:
                return attempt()
            except RequestFailed as failure:
                if not failure.temporary:
                    raise
                # Jittered, so that threads do not return together.
                backoff = self.retry_wait * 2 ** min(retry, 5) * random.uniform(1, 1.5)
                time.sleep(max(backoff, min(failure.retry_after, LONGEST_WAIT_S)))
        return attempt()
