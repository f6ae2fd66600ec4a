"""The two ways in which a job fails for reasons outside the program."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The user's input cannot be used. The message names the file, the field and the remedy."""


class TooSmall(InputError):
    """A fire holds no pixel to sample. Archives are full of such, so it fails no run that has others."""


class SourceError(OSError):
    """A data service failed or sent unusable data. A later run may succeed."""


def nearest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice closest to a misspelt word, or lists the choices."""
    known = {choice.lower(): choice for choice in choices}
    match = difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.6)
    if match:
        return f"Did you mean {known[match[0]]!r}?"
    listed = ", ".join(list(known.values())[:30]) + (", ..." if len(known) > 30 else "")
    return f"Choose from: {listed}." if known else "There is nothing to choose from."
