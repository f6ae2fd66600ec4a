"""Compile a function with Numba."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return `numba.njit`, without the GIL, and cached on disk if any folder can be written."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # Neither the installation nor the home folder takes the cache.
            return numba.njit(nogil=True, **options)(function)

    return decorate
