"""Why an evaluation, or a part of it, cannot go ahead."""

import difflib
from collections.abc import Iterable


class BadInput(ValueError):
    """The table or a setting cannot be used. The message names the field and the remedy."""


class Unsupported(ValueError):
    """The data is sound but cannot support this experiment. The message is the reason that is reported."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence with the choices closest to a misspelt word, or else the first of them."""
    known = list(choices)
    close = difflib.get_close_matches(word, known, n=1)
    if close:
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(known[:30])}{', ...' if len(known) > 30 else '.'}"
