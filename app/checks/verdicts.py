"""Check several services at once within a time limit, and name the cause of each failure."""

import logging
import re
import threading
import time
import urllib.request
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from embercube.checks.services import SERVICES, Implausible
from embercube.cube.errors import InputError, nearest
from embercube.zarr_store.location import redact

log = logging.getLogger("embercube")
OK, TOO_SLOW = "ok", "too slow"
CAUSES = {
    "certificate": r"certificate",
    "proxy": r"[Pp]roxy",
    "moved address": r"does not exist|There is no|not a STAC API|answered (30\d|404|410)|another region",
    "refused": r"access was refused|answered 40[13]|is not open|error 49[89]",
    "outage": r"(answered|error) (429|5\d\d)|stopped answering",
    "no connection": r"connection failed|host was not found",
}
"""Each cause, by the words with which the clients report it."""
ADVICE = {
    "moved address": "If the service has moved, give its new address as the study's `root` or `catalog`.",
    "refused": "The service may have moved or closed, or your network may block it.",
    "no connection": "If your network needs a proxy, set HTTPS_PROXY.",
}


class Verdict(NamedTuple):
    service: str
    address: str
    result: str
    """`OK`, or the cause of the failure."""
    seconds: float
    detail: str


def _is_proxied(address: str) -> bool:
    url = urlsplit(address)
    return url.scheme in urllib.request.getproxies() and not urllib.request.proxy_bypass(url.hostname or "")


def _diagnose(error: Exception, address: str) -> tuple[str, str]:
    text = redact(str(error)).rstrip(".") + "."
    if isinstance(error, Implausible):
        return "implausible", text
    if not isinstance(error, OSError | InputError):
        return "unexpected reply", f"{type(error).__name__}: {text}"
    words = re.sub(r"\S+://\S+", "", text)
    cause = next(
        (cause for cause, pattern in CAUSES.items() if re.search(pattern, words)), "unexpected reply"
    )
    if cause == "no connection" and _is_proxied(address):
        return "proxy", f"{text} The request went through a proxy; check HTTPS_PROXY and NO_PROXY."
    return cause, f"{text} {ADVICE.get(cause, '')}".strip()


def choose(names: Sequence[str], roots: Sequence[str]) -> dict[str, str]:
    """Return the address of each service named, or of all. Each of `roots` is NAME=ADDRESS."""

    def known(name: str) -> str:
        if name.strip().lower() not in SERVICES:
            raise InputError(f"There is no service {redact(name)!r}. {nearest(name, SERVICES)}")
        return name.strip().lower()

    moved = {}
    for root in roots:
        name, _, address = root.partition("=")
        if not address or "://" in name:
            raise InputError(
                f"--root {redact(root)}: write NAME=ADDRESS, such as tessera=https://host/folder."
            )
        moved[known(name)] = address
    chosen = [known(name) for text in names for name in text.split(",")] or list(moved or SERVICES)
    return {name: moved.get(name, SERVICES[name].address) for name in [*chosen, *moved]}


def check(addresses: Mapping[str, str], seconds: float) -> list[Verdict]:
    """Return each service's verdict. A read that outlasts `seconds` is left running."""
    start, late = time.monotonic(), f"No result within {seconds:.0f} s. Check it alone, or raise --seconds."
    verdicts = {
        name: Verdict(name, redact(at), TOO_SLOW, round(seconds), late) for name, at in addresses.items()
    }

    def read(name: str) -> None:
        try:
            result, detail = OK, SERVICES[name].read(addresses[name])
        except Exception as error:
            log.debug("Traceback", exc_info=error)
            result, detail = _diagnose(error, addresses[name])
        took = round(time.monotonic() - start, 1)
        verdicts[name] = verdicts[name]._replace(result=result, seconds=took, detail=detail)

    threads = [threading.Thread(target=read, args=(name,), daemon=True) for name in addresses]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(start + seconds - time.monotonic(), 0))
    return list(verdicts.values())
