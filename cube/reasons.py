"""Say once what is wrong with many fires or rows."""

import re
from collections.abc import Iterable, Sequence

NAMED = 5


def _without_values(message: str, name: str) -> str:
    """Return what two messages share if they differ only in the names, numbers and texts that they quote."""
    message = re.sub(r"(?<!\w)'.*?'|\(.*?\)", "", message).replace(name, "", 1)
    return re.sub(r"\d+([.,]\d+)*|\s", "", message)


def by_reason(messages: Iterable[tuple[str, str]]) -> list[str]:
    """Take pairs of a name and a message about it. Return the first message of each kind, with who else."""
    groups: dict[str, list[tuple[str, str]]] = {}
    for name, message in messages:
        groups.setdefault(_without_values(message, name), []).append((name, message))
    lines = []
    for (_, message), *others in groups.values():
        likewise = f" Likewise {len(others):,} more: {some_of([name for name, _ in others])}"
        lines.append(message + likewise if others else message)
    return lines


def some_of(names: Sequence[str]) -> str:
    """List the first few names."""
    listed = ", ".join(names[:NAMED]) + ", ..." * (len(names) > NAMED)
    return "".join(character if character.isprintable() else " " for character in listed)


def too_small_note(names: Sequence[str]) -> str:
    """Count the fires that hold no pixel to sample."""
    return (
        f"{len(names):,} fire(s) are too small to sample at this labels.interior_m, and only count as burned "
        f"land: {some_of(names)}"
    )
