"""What every benchmark shares: a timer, a folder for generated inputs and one way to report a figure."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
FOLDER = Path(os.environ.get("EMBERCUBE_BENCHMARK_DIR", Path(tempfile.gettempdir()) / "embercube-benchmarks"))
COLUMNS = ("What", "Figure", "Detail")


def scratch(name: str) -> Path:
    """Return a folder for a benchmark's simulated inputs, which is kept between runs."""
    folder = FOLDER / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def real_data() -> Path:
    """Return the folder of Catalonia's real archive and layers."""
    if not os.environ.get("EMBERCUBE_TEST_DATA"):
        raise SystemExit("Set EMBERCUBE_TEST_DATA to the folder that holds catalonia/.")
    return Path(os.environ["EMBERCUBE_TEST_DATA"], "catalonia").resolve()


def timed(function: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """Return the best wall time in seconds, and the last answer."""
    best = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        answer = function()
        best = min(best, time.perf_counter() - start)
    return best, answer


def row(*cells: str) -> str:
    return "| " + " | ".join(cells) + " |"


def report(what: str, value: float, unit: str, *, detail: str = "") -> None:
    """Print one figure as a row of `COLUMNS`."""
    figure = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    print(row(what, f"{figure} {unit}".replace(" ×", "×").strip(), detail), flush=True)
