"""Planetary Computer tokens, added to each request as it is sent and renewed when they run out."""

import json
import os
import threading
import time
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import urlsplit

from embercube.cube.errors import SourceError
from embercube.zarr_store.location import Location, redact

TOKEN_URL = "https://planetarycomputer.microsoft.com/api/sas/v1/token"
STORAGE_HOST = "sentinel2l2a01.blob.core.windows.net"
SPARE_SECONDS = 60

_tokens: dict[str, tuple[str, float]] = {}
"""Each token and the time at which to replace it, by the URL that issues it."""
_lock = threading.Lock()


def _token(issuer: str) -> str:
    with _lock:
        if issuer not in _tokens or _tokens[issuer][1] < time.time():
            try:
                answer = json.loads(Location(issuer).read())
                life = datetime.fromisoformat(answer["msft:expiry"]).timestamp() - time.time()
                token = answer["token"]
            except (OSError, ValueError, KeyError, TypeError) as error:
                # A missing token service must not pass for a missing scene.
                reason = error if isinstance(error, OSError) else f"{redact(issuer)} sent none"
                raise SourceError(f"Cannot get a token for the Sentinel-2 files: {reason}.") from None
            # If the clock says that a new token has expired, the clock is wrong: wait for a refusal.
            _tokens[issuer] = token, time.time() + (max(life - SPARE_SECONDS, life / 2) if life > 0 else 600)
        return _tokens[issuer][0]


@dataclass(frozen=True, repr=False)
class Signed(Location):
    issuer: str = ""

    def _url(self) -> str:
        return f"{self.address}?{_token(self.issuer)}"

    def _renew(self, refused: str) -> bool:
        with _lock:
            if self.issuer in _tokens and refused.endswith(_tokens[self.issuer][0]):
                del _tokens[self.issuer]
        return True


def issuer_for(address: str, token_url: str | None, always: bool) -> str | None:
    """Return the URL that issues tokens for a file, or None if it needs none."""
    url = urlsplit(address)
    if not url.scheme.startswith("http") or not (always or token_url or url.hostname == STORAGE_HOST):
        return None
    account, container = (url.hostname or "").partition(".")[0], url.path.lstrip("/").partition("/")[0]
    service = Location.of(token_url or os.environ.get("PC_SDK_SAS_URL") or TOKEN_URL)
    return (service / account / container).address
