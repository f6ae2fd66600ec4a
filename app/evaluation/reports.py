"""What the experiments made, and what they skipped or failed to do."""

from dataclasses import dataclass, field

import pandas as pd

ALL = "all"
"""In `skipped`: every experiment, or every fire."""
FAILED = "failed: "


def failure(error: BaseException) -> str:
    """Return the reason that `skipped` gives for work that broke."""
    return f"{FAILED}{type(error).__name__}: {error}"


@dataclass
class Report:
    """What one experiment made. `skipped` holds (fire, reason), and `files` the paths kept."""

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    files: list[str] = field(default_factory=list)


@dataclass
class Evaluation:
    """Every result table by name, and the share that each experiment has in them."""

    tables: dict[str, pd.DataFrame]
    reports: dict[str, Report]

    @property
    def failures(self) -> pd.DataFrame:
        """The rows of `skipped` that record an error, and not a limit of the data."""
        skipped = self.tables["skipped"]
        return skipped[skipped["reason"].astype(str).str.startswith(FAILED)]

    @property
    def failed(self) -> set[str]:
        """The experiments whose tables an error left incomplete."""
        names = set(self.failures["experiment"])
        return set(self.reports) if ALL in names else names
