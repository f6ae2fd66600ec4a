"""The reasons for skipped work, gathered so that each is said once."""

import re
from collections.abc import Iterable

import pandas as pd

from embercube.evaluation.reports import FAILED

WORK = {
    "all": "some rows or descriptors",
    "within": "within-fire scores",
    "buffers": "buffers",
    "bootstrap": "intervals",
    "models": "other models",
    "transfer": "models of other fires",
    "adaptation": "local blocks",
    "weights": "shared and local weights",
    "rank": "rank curves",
    "forecast": "forecasts",
    "describe": "what burned",
    "placebo": "placebo scars",
    "baselines": "plain baselines",
    "matched": "scores beyond land cover",
    "decay": "decay of transfer",
}
"""What a reader calls each experiment's results."""
_WHOLE_NUMBER = re.compile(r"(?<![\w.,-])(\d+)(?![\w-]|[.,]\d)")


def cause(reason: str) -> str:
    """Return a reason without the parts of the experiment that lead it, as in `held out: ...`."""
    return reason if reason.startswith(FAILED) else reason.rpartition(": ")[2]


def merged(reasons: Iterable[str]) -> dict[str, str]:
    """Give reasons that differ only in their numbers one wording, which holds the numbers' ranges."""
    alike: dict[tuple[str, ...], dict[str, list[int]]] = {}
    for reason in dict.fromkeys(reasons):
        parts = _WHOLE_NUMBER.split(reason.replace("block holds", "blocks hold"))
        alike.setdefault(tuple(parts[::2]), {})[reason] = list(map(int, parts[1::2]))
    wordings: dict[str, str] = {}
    for words, numbers in alike.items():
        columns = zip(*numbers.values(), strict=True)
        ranges = [" to ".join(map(str, sorted({min(own), max(own)}))) for own in columns]
        text = "".join(word + number for word, number in zip(words, [*ranges, ""], strict=True))
        wordings |= {reason: text if len(numbers) > 1 else reason for reason in numbers}
    return wordings


def causes(reasons: pd.Series) -> pd.Series:
    """Return the `merged` cause of each reason."""
    own = reasons.map(cause)
    return own.map(merged(own))


def skipped_work(skipped: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each cause in the `skipped` table, those of the most fires first."""
    rows = []
    for why, own in skipped.groupby(causes(skipped["reason"]), sort=False):
        work = ", ".join(WORK.get(name, name) for name in own["experiment"].unique())
        fires = own["fire"].unique()
        names = ", ".join(fires[:3]) + f" and {len(fires) - 3:,} more" * (len(fires) > 3)
        rows.append((why, work, len(fires), names))
    table = pd.DataFrame(rows, columns=["why", "left out, in whole or part", "fires", "which"])
    return table.sort_values("fires", ascending=False, kind="stable")
