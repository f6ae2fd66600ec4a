"""One fire as an experiment sees it: its rows, folds and shared fits, and the results so far."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property, wraps
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from embercube.analysis.errors import Unsupported
from embercube.analysis.models.learner import Fits
from embercube.analysis.models.linear import Probes
from embercube.analysis.models.matrix import FeatureMatrix
from embercube.analysis.protocol.design import StudyDesign
from embercube.analysis.protocol.pooled_rows import TrainingRows
from embercube.analysis.protocol.sample import Sample
from embercube.analysis.protocol.scorer import Scorer
from embercube.analysis.protocol.settings import Settings
from embercube.analysis.protocol.transfer_models import TransferModel, TransferModels
from embercube.analysis.stats.folds import Folds
from embercube.analysis.stats.metrics import aucs
from embercube.analysis.stats.seeds import stream

F = TypeVar("F", bound=Callable[..., Any])
ONE_REGION = "no other region was available"


def shared(function: F) -> F:
    """Compute `function(fire, *arguments)` once per fire, whichever experiment asks first."""

    @wraps(function)
    def cached(fire: "TargetFire", *arguments: Any) -> Any:
        key = (function, *arguments)
        if key not in fire.cache:
            fire.cache[key] = function(fire, *arguments)
        return fire.cache[key]

    return cast(F, cached)


def saved_folds(sample: Sample, name: str, settings: Settings, seed: int) -> Folds:
    """Return the allocations that every experiment uses for a fire."""
    rng = stream(seed, "folds", name)
    return Folds.draw(sample.block, sample.burned, settings.folds, settings.allocations, rng)


@dataclass
class ExperimentOutput:
    """What one experiment found for one fire: table rows, reasons for skipping, models and pixel scores."""

    tables: Mapping[str, Sequence[str]]
    rows: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    probes: dict[str, Probes] = field(default_factory=dict)
    scores: pd.DataFrame | None = None


@dataclass(frozen=True, eq=False)
class WithinFits:
    """A descriptor's model, its scores of every row as (splits, rows), and its test AUC, for each split."""

    fits: Fits
    scores: np.ndarray
    auc: np.ndarray


class TargetFire:
    """The fire being scored. Whatever the data cannot give raises `Unsupported`, with the reason."""

    def __init__(self, models: TransferModels, index: int) -> None:
        self.models, self.index, self.study = models, index, models.study
        self.settings, self.fit = models.study.settings, models.study.learner.fit
        self.data, self.name = models.targets[index], models.study.fires[index].name
        self.descriptors = list(models.study.fires[index].descriptors)
        self.cache: dict[Any, Any] = {}
        self.output = ExperimentOutput({})

    @cached_property
    def sample(self) -> Sample:
        return self.models.sample(self.index)

    @property
    def burned(self) -> np.ndarray:
        return self.sample.burned

    @property
    def block(self) -> np.ndarray:
        return self.sample.block

    def add(self, table: str, /, **columns: Any) -> None:
        """Add a row to a table, or as many rows as the arrays among the columns are long.

        The column `fire` or `target` is filled with this fire's name.
        """
        if table not in self.output.tables or not columns.keys() <= set(self.output.tables[table]):
            raise ValueError(f"TABLES does not list the table {table!r} with the columns {list(columns)}")
        self.output.rows.setdefault(table, []).append({"fire": self.name, "target": self.name} | columns)

    def skip(self, reason: str) -> None:
        """Record that a part of the experiment was not done."""
        if reason not in self.output.skipped:
            self.output.skipped.append(reason)

    @contextmanager
    def part(self, what: str) -> Iterator[None]:
        """Let the experiment go on if this part of it is unsupported."""
        try:
            yield
        except Unsupported as reason:
            self.skip(f"{what}: {reason}")

    def rng(self, *purpose: object) -> np.random.Generator:
        return stream(self.study.seed, self.name, *purpose)

    def require_detailed(self) -> None:
        if self.index not in self.study.detailed:
            raise Unsupported(f"done for {self.settings.max_detailed} of the fires only (max_detailed)")

    def require_folds(self) -> None:
        if reason := self.study.fires[self.index].no_folds:
            raise Unsupported(reason)

    def require_probe(self) -> None:
        if self.study.learner.estimator is not None:
            raise Unsupported("it needs the built-in probe, and an estimator was given")

    @cached_property
    def x(self) -> Callable[[str], np.ndarray]:
        """Gives a descriptor's (rows, features) array."""
        return cache(self.sample.x)

    def matrix(self, descriptor: str) -> FeatureMatrix:
        """Return `x` with class codes in place of one-hot features, on which fits are quicker."""
        return self.sample.matrix(descriptor)

    @property
    def land_cover(self) -> str | None:
        """Its first categorical descriptor, if any."""
        return next(iter(self.study.features.class_maps(self.descriptors)), None)

    @property
    def has_folds(self) -> bool:
        return not self.study.fires[self.index].no_folds

    @property
    @shared
    def folds(self) -> Folds:
        return saved_folds(self.sample, self.name, self.settings, self.study.seed)

    def cross_validate(self, x: np.ndarray | FeatureMatrix, train: np.ndarray | None = None) -> WithinFits:
        """Fit and score any features of these rows on the saved folds, or on stricter `train` masks."""
        fits = self.fit(x, self.burned, self.folds.train if train is None else train, self.block)
        scores = fits.scores(FeatureMatrix.of(x).encoded())
        return WithinFits(fits, scores, aucs(self.burned, scores, self.folds.test))

    @shared
    def within(self, descriptor: str) -> WithinFits:
        return self.cross_validate(self.matrix(descriptor))

    def remote(self, descriptor: str) -> np.ndarray:
        """Return the mask of the fires of other regions that have a descriptor."""
        remote = self.study.remote(self.index)
        if not remote.any():
            raise Unsupported(ONE_REGION)
        if not (remote := remote & self.study.having(descriptor)).any():
            raise Unsupported(f"no fire of another region has {descriptor}")
        return remote

    def held_out(self, descriptor: str) -> TransferModel:
        """Return the model of the other regions."""
        self.remote(descriptor)
        return self.models.pooled(self.index, descriptor, StudyDesign.remote)

    def held_out_rows(self, descriptor: str) -> TrainingRows:
        """Return the rows on which `held_out` is trained."""
        return self.models.rows_for(self.index, descriptor, self.remote(descriptor))

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.sample, self.folds if self.has_folds else None, self.x)

    def judge_models(self, trained: Sequence[TransferModel], descriptor: str) -> list[dict[str, Any]]:
        """Return the columns that describe each model of other fires, and how it scores this one."""
        fits: list[Any] = [model.fit for model in trained]
        return [
            found
            | {
                "sources": len(model.sources),
                "train_rows": model.rows,
                "dropped_share": model.dropped_share,
                "converged": bool(model.fit.converged[0]),
            }
            for model, found in zip(
                trained, self.scorer.judge_fits(fits[0].join(fits), descriptor), strict=True
            )
        ]
