"""Reduce the time steps of a year to one image each, skipping missing values."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

Reduction = Literal["mean", "median", "min", "max", "sum", "std", "commonest"]
OF_ALL_STEPS = frozenset({"median", "commonest"})
"""The reductions that hold every step in memory at once."""


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(values))


ONE_OR_MORE = Field(min_length=1), BeforeValidator(_listed), AfterValidator(_distinct)
Names = Annotated[tuple[str, ...], *ONE_OR_MORE]
Reductions = Annotated[tuple[Reduction, ...], *ONE_OR_MORE]
Months = Annotated[tuple[Annotated[int, Field(ge=1, le=12)], ...], *ONE_OR_MORE]


def reductions_for(asked: Sequence[Reduction] | None, categorical: bool) -> tuple[Reduction, ...]:
    """Return the reductions of a descriptor: by default the mean, or for classes the commonest."""
    if categorical and asked and tuple(asked) not in (("commonest",), ("min",), ("max",)):
        raise ValueError('classes take one reduction that gives a class: "commonest", "min" or "max"')
    return tuple(asked or ["commonest" if categorical else "mean"])


def reduce_steps(batches: Iterable[np.ndarray], reductions: Sequence[Reduction]) -> list[np.ndarray]:
    """Reduce batches of (step, y, x) floats with NaN where missing. A pixel without any value stays NaN."""
    kept: list[np.ndarray] = []
    count: Any = 0
    total: Any = 0.0
    squares: Any = 0.0
    low: Any = np.nan
    high: Any = np.nan
    for batch in batches:
        dtype = batch.dtype
        if OF_ALL_STEPS.intersection(reductions):
            kept.append(batch)
        if "min" in reductions:
            low = np.fmin(low, np.fmin.reduce(batch))
        if "max" in reductions:
            high = np.fmax(high, np.fmax.reduce(batch))
        if {"mean", "sum", "std"}.intersection(reductions):
            known = ~np.isnan(batch)
            values = np.where(known, batch, 0)
            count = count + known.sum(axis=0)
            total = total + values.sum(axis=0, dtype=np.float64)
            if "std" in reductions:
                squares = squares + np.einsum("tyx,tyx->yx", values, values, dtype=np.float64)
    count = np.where(count, count, np.nan)
    results = {
        "mean": lambda: total / count,
        "sum": lambda: np.where(np.isnan(count), np.nan, total),
        "std": lambda: np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0)),
        "min": lambda: low,
        "max": lambda: high,
        "median": lambda: _median(np.concatenate(kept)),
        "commonest": lambda: _commonest(np.concatenate(kept)),
    }
    return [results[name]().astype(dtype, copy=False) for name in reductions]


def _median(steps: np.ndarray) -> np.ndarray:
    """Several times faster than `np.nanmedian`."""
    count = (~np.isnan(steps)).sum(axis=0)
    steps.sort(axis=0)
    return np.take_along_axis(steps, np.stack([(count - 1) // 2, count // 2]), 0).mean(axis=0)


def _commonest(steps: np.ndarray) -> np.ndarray:
    """The lowest class wins a tie."""
    steps.sort(axis=0)
    best, most, run = steps[0].copy(), np.ones(steps.shape[1:], int), np.ones(steps.shape[1:], int)
    for before, step in pairwise(steps):
        run = np.where(step == before, run + 1, 1)
        np.copyto(best, step, where=run > most)
        np.maximum(most, run, out=most)
    return best
