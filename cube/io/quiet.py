"""Keep a library's warnings about a file from the user, who is told in our own words if they matter."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

_filters = RLock()


@contextmanager
def quietly() -> Iterator[None]:
    """Ignore warnings, one thread at a time, since all threads share the filters."""
    with _filters, warnings.catch_warnings(action="ignore"):
        yield
