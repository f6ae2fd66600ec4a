"""The design of a study: each fire's region and neighbours, and which fires may train for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from embercube.analysis.models.learner import Learner
from embercube.analysis.protocol.sample import Features, FireData
from embercube.analysis.protocol.settings import Settings
from embercube.analysis.stats.geo import Regions, kilometres
from embercube.analysis.stats.seasons import SEASON_DAYS
from embercube.analysis.stats.seeds import stream


@dataclass(frozen=True, eq=False)
class FireSummary:
    """A fire, without its geometry, and the counts of its rows.

    Parameters
    ----------
    centre, radius
        The Earth-centred mean of its rows, and the distance from there to the farthest, in metres.
    pooled
        How many of its rows are among the `PooledRows`.
    no_folds
        Why it has no within-fire score, or "".
    """

    data: FireData
    centre: np.ndarray
    radius: float
    rows: int
    burned: int
    blocks: int
    burned_blocks: int
    pooled: int
    descriptors: tuple[str, ...]
    no_folds: str

    @property
    def name(self) -> str:
        return self.data.name


@dataclass(frozen=True, eq=False)
class StudyDesign:
    """Fires are named by their index in `fires`, and sets of them by masks or arrays of indices."""

    fires: Sequence[FireSummary]
    features: Features
    settings: Settings
    seed: int
    learner: Learner

    @cached_property
    def names(self) -> np.ndarray:
        return np.array([fire.name for fire in self.fires], dtype=object)

    @cached_property
    def centres(self) -> np.ndarray:
        return np.array([fire.centre for fire in self.fires])

    @cached_property
    def radii(self) -> np.ndarray:
        return np.array([fire.radius for fire in self.fires])

    @cached_property
    def years(self) -> np.ndarray:
        """NaN for a fire without a date."""
        return np.array([fire.data.date.year if fire.data.date else np.nan for fire in self.fires])

    @cached_property
    def pair(self) -> np.ndarray:
        """The fires with the role `pair`."""
        return np.array([fire.data.role == "pair" for fire in self.fires])

    @cached_property
    def benchmark(self) -> np.ndarray:
        """The fires that train for other regions: those with the role `benchmark`, or all if none has it."""
        named = np.array([fire.data.role == "benchmark" for fire in self.fires])
        return named if named.any() else ~named

    @cached_property
    def detailed(self) -> frozenset[int]:
        """The fires that get the costly extras: benchmark fires first, then those with folds, by lot."""
        lots = [stream(self.seed, "detailed", name).random() for name in self.names]
        order = np.lexsort(np.array([lots, [bool(fire.no_folds) for fire in self.fires], ~self.benchmark]))
        return frozenset(order[: self.settings.max_detailed].tolist())

    @cached_property
    def _regions(self) -> Regions:
        return Regions(self.centres, [fire.data.region for fire in self.fires], self.settings.region_km)

    @cached_property
    def _days(self) -> np.ndarray:
        return np.array([fire.data.date.toordinal() if fire.data.date else np.nan for fire in self.fires])

    @cached_property
    def _last_days(self) -> np.ndarray:
        last = [fire.data.last_day.toordinal() if fire.data.last_day else np.nan for fire in self.fires]
        return np.fmax(self._days, last)

    @cached_property
    def _having(self) -> dict[str, np.ndarray]:
        return {
            name: np.array([name in fire.descriptors for fire in self.fires])
            for name in self.features.columns
        }

    def having(self, descriptor: str) -> np.ndarray:
        return self._having[descriptor]

    def distances(self, target: int) -> np.ndarray:
        """Return the kilometres between the target's centre and every fire's."""
        return kilometres(self.centres[target], self.centres)

    def region(self, target: int) -> np.ndarray:
        """Return the mask of the target's region. A study's only pair is one region however far apart."""
        inside = self._regions.around(target)
        return inside | self.pair if self.pair[target] and self.pair.sum() == 2 else inside

    def earlier(self, target: int) -> np.ndarray:
        """Return the mask of the fires of earlier years, but for those of the target's own fire season."""
        return (self.years < self.years[target]) & (self._last_days < self._days[target] - SEASON_DAYS)

    def later(self, target: int) -> np.ndarray:
        """Return the mask of the fires to which the target is `earlier`."""
        return (self.years > self.years[target]) & (self._days > self._last_days[target] + SEASON_DAYS)

    def remote(self, target: int) -> np.ndarray:
        """Return the mask of the fires that train the target's held-out model."""
        return self.benchmark & ~self.region(target)

    def nearest(self, target: int, among: np.ndarray, count: int) -> np.ndarray:
        """Return the indices of at most `count` other fires of a mask, nearest first."""
        order = np.argsort(self.distances(target), kind="stable")
        return order[among[order] & (order != target)][:count]

    def neighbours(self, target: int, among: np.ndarray) -> np.ndarray:
        """Return the nearest other fires of the target's region that are in a mask."""
        return self.nearest(target, among & self.region(target), self.settings.max_neighbours)

    @property
    def most_partners(self) -> int:
        """Each target's share of `max_pairs`."""
        return max(1, self.settings.max_pairs // len(self.fires))

    def partners(self, target: int) -> np.ndarray:
        """Return the fires that are transferred to the target one by one.

        Past `max_pairs`, half of each target's share are its nearest fires and the rest a seeded choice.
        """
        share = self.most_partners
        order = self.nearest(target, self.benchmark | self.region(target), len(self.fires))
        near, far = np.split(order, [share // 2])
        lots = stream(self.seed, "partners", self.names[target])
        return np.sort(np.concatenate([near, lots.permutation(far)[: share - len(near)]]))
