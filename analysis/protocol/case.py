"""One fire as an experiment sees it: its rows, folds and shared fits, and where results go."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from embercube.analysis.errors import Unsupported
from embercube.analysis.models.learner import Fits
from embercube.analysis.protocol.crew import Crew, Trained
from embercube.analysis.protocol.pool import Rows
from embercube.analysis.protocol.sample import Sample
from embercube.analysis.protocol.settings import Settings
from embercube.analysis.protocol.study import Study
from embercube.analysis.stats.folds import Folds
from embercube.analysis.stats.intervals import block_wins
from embercube.analysis.stats.metrics import auc, aucs
from embercube.analysis.stats.seeds import stream

F = TypeVar("F", bound=Callable[..., Any])
ONE_REGION = "no other region was available"


def shared(function: F) -> F:
    """Compute `function(case, *arguments)` once per fire, whichever experiment asks first."""

    @wraps(function)
    def cached(case: "Case", *arguments: Any) -> Any:
        key = (function, *arguments)
        if key not in case.memo:
            case.memo[key] = function(case, *arguments)
        return case.memo[key]

    return cast(F, cached)


def saved_folds(sample: Sample, name: str, settings: Settings, seed: int) -> Folds:
    """Return the allocations that every experiment uses for a fire."""
    rng = stream(seed, "folds", name)
    return Folds.draw(sample.block, sample.burned, settings.folds, settings.allocations, rng)


@dataclass
class Findings:
    """What one experiment found for one fire."""

    rows: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Within:
    """A descriptor's model, its scores of every row as (splits, rows), and its test AUC, for each split."""

    fits: Fits
    scores: np.ndarray
    auc: np.ndarray


class Case:
    """Anything here raises `Unsupported`, with the reason, if the data cannot give it."""

    def __init__(self, crew: Crew, index: int) -> None:
        self.crew, self.index, self.study = crew, index, crew.study
        self.settings, self.fit = crew.study.settings, crew.study.learner.fit
        self.fire, self.sample = crew.targets[index], crew.sample(index)
        self.name, self.descriptors = self.fire.name, self.sample.descriptors
        self.burned, self.block = self.sample.burned, self.sample.block
        self.memo: dict[Any, Any] = {}
        self.findings = Findings()

    def add(self, table: str, /, **columns: Any) -> None:
        """Add a row to a table, or as many rows as the arrays among the columns are long."""
        self.findings.rows.setdefault(table, []).append(columns)

    def skip(self, reason: str) -> None:
        """Record that a part of the experiment was not done."""
        if reason not in self.findings.skipped:
            self.findings.skipped.append(reason)

    @contextmanager
    def part(self, what: str) -> Iterator[None]:
        """Let the experiment go on if this part of it is unsupported."""
        try:
            yield
        except Unsupported as reason:
            self.skip(f"{what}: {reason}")

    def keep(self, path: str, data: bytes) -> None:
        """Save a file beside the results, if they are being saved."""
        if self.study.keep is not None:
            self.study.keep.write(path, data)
            self.findings.files.append(path)

    def rng(self, *purpose: object) -> np.random.Generator:
        return stream(self.study.seed, self.name, *purpose)

    def require_detailed(self) -> None:
        if self.index not in self.study.detailed:
            raise Unsupported(f"done for {self.settings.max_detailed} of the fires only (max_detailed)")

    def require_probe(self) -> None:
        if self.study.learner.estimator is not None:
            raise Unsupported("it needs the built-in probe, and an estimator was given")

    @shared
    def x(self, descriptor: str) -> np.ndarray:
        return self.sample.x(descriptor)

    @property
    def has_folds(self) -> bool:
        return not self.study.sites[self.index].no_folds

    @property
    @shared
    def folds(self) -> Folds:
        return saved_folds(self.sample, self.name, self.settings, self.study.seed)

    def cross_validate(self, x: np.ndarray, train: np.ndarray | None = None) -> Within:
        """Fit and score any features of these rows on the saved folds, or on stricter `train` masks."""
        fits = self.fit(x, self.burned, self.folds.train if train is None else train, self.block)
        scores = fits.scores(x)
        return Within(fits, scores, aucs(self.burned, scores, self.folds.test))

    @shared
    def within(self, descriptor: str) -> Within:
        return self.cross_validate(self.x(descriptor))

    def remote(self, descriptor: str) -> np.ndarray:
        """Return the mask of the fires of other regions that have a descriptor."""
        remote = self.study.remote(self.index)
        if not remote.any():
            raise Unsupported(ONE_REGION)
        if not (remote := remote & self.study.having(descriptor)).any():
            raise Unsupported(f"no fire of another region has {descriptor}")
        return remote

    def held_out(self, descriptor: str) -> Trained:
        """Return the model of the other regions."""
        self.remote(descriptor)
        return self.crew.pooled(self.index, descriptor, Study.remote)

    def held_out_rows(self, descriptor: str) -> Rows:
        """Return the rows on which `held_out` is trained."""
        return self.crew.pooled_rows(self.index, descriptor, self.remote(descriptor))

    def judge(self, scores: np.ndarray) -> dict[str, float]:
        """Return an outside model's whole-fire `auc`, and its `fold_auc` over the saved folds, if any."""
        whole, blocks = auc(self.burned, scores), len(self.sample.block_names)
        if not self.has_folds or np.isnan(whole):
            return {"auc": whole, "fold_auc": np.nan}
        if blocks > 500:
            return {"auc": whole, "fold_auc": float(aucs(self.burned, scores, self.folds.test).mean())}
        tested, ones = self.folds.test_blocks.astype(float), np.bincount(self.block, self.burned)
        wins = np.vecdot(tested @ block_wins(self.burned, scores, self.block, blocks), tested)
        pairs = (tested @ ones) * (tested @ (np.bincount(self.block) - ones))
        return {"auc": whole, "fold_auc": float((wins / pairs).mean())}

    def judge_model(self, trained: Trained, descriptor: str) -> dict[str, Any]:
        """Return the columns that describe a model of other fires, and how it scores this one."""
        return self.judge(trained.fit.scores(self.x(descriptor))[0]) | {
            "sources": len(trained.sources),
            "train_rows": trained.rows,
            "dropped_share": trained.dropped_share,
            "converged": bool(trained.fit.converged[0]),
        }
