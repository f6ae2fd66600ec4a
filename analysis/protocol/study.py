"""What every task knows of the whole study: who is whose neighbour, and who may train for whom."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from embercube.analysis.models.learner import Learner
from embercube.analysis.protocol.sample import Features, Fire
from embercube.analysis.protocol.settings import Settings
from embercube.analysis.protocol.shelf import Shelf
from embercube.analysis.stats.geo import kilometres
from embercube.analysis.stats.seeds import stream


@dataclass(frozen=True, eq=False)
class Site:
    """A fire, without its geometry, and what a first look at its rows found.

    Parameters
    ----------
    centre, radius
        The Earth-centred mean of its rows, and the distance from there to the farthest, in metres.
    pooled
        How many of its rows are in the pool.
    no_folds
        Why it has no within-fire score, or "".
    """

    fire: Fire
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
        return self.fire.name


@dataclass(frozen=True, eq=False)
class Study:
    """Fires are named by their index in `sites`, and sets of them by masks or arrays of indices.

    Parameters
    ----------
    scratch, pool_files
        Where the pool is.
    keep
        Where scores and fitted weights go, if anywhere.
    """

    sites: Sequence[Site]
    features: Features
    settings: Settings
    seed: int
    learner: Learner
    experiments: Sequence[str]
    scratch: Shelf
    pool_files: Sequence[str]
    keep: Shelf | None = None

    @cached_property
    def names(self) -> np.ndarray:
        return np.array([site.name for site in self.sites], dtype=object)

    @cached_property
    def centres(self) -> np.ndarray:
        return np.array([site.centre for site in self.sites])

    @cached_property
    def radii(self) -> np.ndarray:
        return np.array([site.radius for site in self.sites])

    @cached_property
    def years(self) -> np.ndarray:
        """NaN for a fire without a date."""
        return np.array([site.fire.date.year if site.fire.date else np.nan for site in self.sites])

    @cached_property
    def pair(self) -> np.ndarray:
        """The fires with the role `pair`."""
        return np.array([site.fire.role == "pair" for site in self.sites])

    @cached_property
    def benchmark(self) -> np.ndarray:
        """The fires that train for other regions: those with the role `benchmark`, or all if none has it."""
        named = np.array([site.fire.role == "benchmark" for site in self.sites])
        return named if named.any() else ~named

    @cached_property
    def detailed(self) -> frozenset[int]:
        """The fires that get the costly extras: benchmark fires first, then those with folds, by lot."""
        luck = [stream(self.seed, "detailed", name).random() for name in self.names]
        order = np.lexsort(np.array([luck, [bool(site.no_folds) for site in self.sites], ~self.benchmark]))
        return frozenset(order[: self.settings.max_detailed].tolist())

    @cached_property
    def _regions(self) -> np.ndarray:
        return np.array([(site.fire.region or "").casefold() for site in self.sites])

    @cached_property
    def _having(self) -> dict[str, np.ndarray]:
        return {
            name: np.array([name in site.descriptors for site in self.sites])
            for name in self.features.columns
        }

    def having(self, descriptor: str) -> np.ndarray:
        return self._having[descriptor]

    def distances(self, target: int) -> np.ndarray:
        """Return the kilometres between the target's centre and every fire's."""
        return kilometres(self.centres[target], self.centres)

    def region(self, target: int) -> np.ndarray:
        """Return the mask of the target's region, itself included.

        Names, where both fires have one, decide. A study's only pair is one region however far apart.
        """
        inside = self.distances(target) <= self.settings.region_km
        if name := self._regions[target]:
            inside = np.where(self._regions == "", inside, self._regions == name)
        return inside | self.pair if self.pair[target] and self.pair.sum() == 2 else inside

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

    def partners(self, target: int) -> np.ndarray:
        """Return the fires that are transferred to the target one by one.

        Past `max_pairs`, half of each target's share are its nearest fires and the rest a seeded choice.
        """
        share = max(1, self.settings.max_pairs // len(self.sites))
        order = self.nearest(target, self.benchmark | self.region(target), len(self.sites))
        near, far = np.split(order, [share // 2])
        luck = stream(self.seed, "partners", self.names[target])
        return np.sort(np.concatenate([near, luck.permutation(far)[: share - len(near)]]))
