"""Planetary Computer tokens, added to each request as it is sent and renewed when they run out."""

import threading
import time
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlsplit

from embercube.cube.errors import SourceError
from embercube.zarr_store.location import Location

STORAGE_HOST = "sentinel2l2a01.blob.core.windows.net"
SPARE_SECONDS = 60

_tokens: dict[tuple[str | None, str, str], tuple[str, float]] = {}
"""Each token and the time at which to replace it, by its service, account and container."""
_lock = threading.Lock()


def _new_token(service: str | None, account: str, container: str) -> tuple[str, float]:
    from obstore.auth.planetary_computer import PlanetaryComputerCredentialProvider

    from embercube.zarr_store.web import Session

    with Session() as session:
        url, _, query = (service or "").partition("?")
        session.params = dict(parse_qsl(query))
        provider = PlanetaryComputerCredentialProvider(
            account_name=account, container_name=container, session=session, sas_url=url.rstrip("/")
        )
        try:
            answer = session.retrying(provider)
        except (OSError, ValueError, KeyError, TypeError) as error:
            # A missing token service must not pass for a missing scene.
            reason = error if isinstance(error, OSError) else "the reply held none"
            raise SourceError(
                f"The token service gave no token for {account}/{container}: {reason}."
            ) from None
    life = answer["expires_at"].timestamp() - time.time() if answer["expires_at"] else 0
    # If the clock says that a new token has expired, the clock is wrong: wait for a refusal.
    return str(answer["sas_token"]), time.time() + (max(life - SPARE_SECONDS, life / 2) if life > 0 else 600)


@dataclass(frozen=True, repr=False)
class Signed(Location):
    """A file in Azure storage, read with a token for its own account and container."""

    token_url: str | None = None
    """By default `PC_SDK_SAS_URL`, or else the Planetary Computer's token service."""

    @property
    def _scope(self) -> tuple[str | None, str, str]:
        url = urlsplit(self.address)
        return self.token_url, (url.hostname or "").partition(".")[0], url.path.lstrip("/").partition("/")[0]

    def _url(self) -> str:
        scope = self._scope
        with _lock:
            if scope not in _tokens or _tokens[scope][1] < time.time():
                _tokens[scope] = _new_token(*scope)
            return f"{self.address.partition('?')[0]}?{_tokens[scope][0]}"

    def _renew(self, refused: str) -> bool:
        with _lock:
            if self._scope in _tokens and refused.endswith(_tokens[self._scope][0]):
                del _tokens[self._scope]
        return True


def needs_token(address: str, always: bool) -> bool:
    url = urlsplit(address)
    return url.scheme.startswith("http") and (always or url.hostname == STORAGE_HOST)
