"""Compile a function with Numba."""

from collections.abc import Callable
from functools import cached_property, partial, update_wrapper
from typing import Any


class _Kernel:
    """Stands for Numba's dispatcher, also when another kernel calls it, and makes that on first use."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._function, self._options = function, options
        update_wrapper(self, function)

    @cached_property
    def _dispatcher(self) -> Any:
        import numba

        try:
            return numba.njit(cache=True, nogil=True, **self._options)(self._function)
        except RuntimeError:  # Neither the installation nor the home folder takes the cache.
            return numba.njit(nogil=True, **self._options)(self._function)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._dispatcher(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dispatcher, name)

    def __reduce__(self) -> str:
        return self._function.__qualname__


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return `numba.njit`, without the GIL, and cached on disk if any folder can be written.

    Numba takes half a second to load, which a command that calls no kernel is spared.
    """
    return partial(_Kernel, **options)
