"""Say once what is wrong with many fires or rows."""

import re
from collections.abc import Iterable

NAMED = 3


def without_values(message: str) -> str:
    """Return what two messages share if they differ only in the numbers and texts that they quote."""
    return re.sub(r"(?<!\w)'.*?'|\(.*?\)|\d+([.,]\d+)*", "", message)


def by_reason(reasons: Iterable[tuple[str, str]]) -> list[str]:
    """Return a line for each reason among pairs of a name and a reason, in the words of its first pair."""
    groups: dict[str, list[tuple[str, str]]] = {}
    for name, reason in reasons:
        groups.setdefault(without_values(reason.replace(name, "")), []).append((name, reason))
    lines = []
    for (name, reason), *others in groups.values():
        listed = ", ".join(other for other, _ in others[:NAMED]) + ", ..." * (len(others) > NAMED)
        line = f"{name}: {reason}" + (f" Likewise {len(others):,} more: {listed}" if others else "")
        lines.append("".join(character if character.isprintable() else " " for character in line))
    return lines
