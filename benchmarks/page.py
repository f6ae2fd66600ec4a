"""The tables of docs/benchmarks.md. Each follows a comment that names the benchmark which prints it."""

import re
from pathlib import Path

from benchmarks.harness import COLUMNS, row

PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
TABLE = re.compile(r"<!-- python -m benchmarks (\w+) -->\n+((?:\|.*\n)*)")
HEADING = [row(*COLUMNS), "|---" * len(COLUMNS) + "|"]


def names(page: str) -> list[str]:
    return [name for name, _ in TABLE.findall(page)]


def with_table(page: str, name: str, rows: list[str]) -> str:
    """Return the page with one benchmark's table replaced."""
    table = "\n".join([f"<!-- python -m benchmarks {name} -->", "", *HEADING, *rows, ""])
    return TABLE.sub(lambda match: table if match[1] == name else match[0], page)
