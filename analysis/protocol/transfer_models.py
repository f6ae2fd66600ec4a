"""Models trained on other fires."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from embercube.analysis.errors import Unsupported
from embercube.analysis.models.learner import Fits
from embercube.analysis.protocol.design import StudyDesign
from embercube.analysis.protocol.pooled_rows import PooledRows, TrainingRows, thin
from embercube.analysis.protocol.sample import FireData, Sample
from embercube.analysis.stats.geo import Surroundings
from embercube.analysis.stats.seeds import stream

KEPT_VALUES = 10_000_000
"""Samples stay in memory while they hold fewer values, and always a target's and its neighbours'."""
Sources = Callable[[StudyDesign, int], np.ndarray]
"""Names the fires that train for a target, as a mask; `StudyDesign.remote` is one."""


@dataclass(frozen=True, eq=False)
class TransferModel:
    """One model of other fires, which of them gave rows, and the share of rows dropped beside the target."""

    fit: Fits
    sources: np.ndarray
    rows: int
    dropped_share: float


class TransferModels:
    """Models trained on other fires, cached per target.

    Parameters
    ----------
    targets
        The fires whose pooled models are fitted together, with their geometry, by index in `study.fires`.
    whole_fire
        The whole-fire models of the targets and their partners, by fire and descriptor.
    read_pooled
        Gives the parts of the `PooledRows`. It is called only if they are needed.
    """

    def __init__(
        self,
        study: StudyDesign,
        targets: Mapping[int, FireData],
        whole_fire: Mapping[int, Mapping[str, Fits]],
        read_pooled: Callable[[], Sequence[Mapping[str, np.ndarray]]],
    ) -> None:
        self.study, self.targets, self.whole_fire = study, targets, whole_fire
        self._read_pooled = read_pooled
        values = max(summary.rows for summary in study.fires) * len(study.features.used)
        self.sample = lru_cache(max(study.settings.max_neighbours + 2, KEPT_VALUES // values))(self._sample)
        self._surroundings: dict[int, Surroundings] = {}
        self._pooled_beside: dict[int, np.ndarray] = {}
        self._beside = lru_cache(4 * study.settings.max_neighbours)(self._rows_beside)
        self._pooled: dict[tuple[str, Sources, bool], dict[int, TransferModel]] = {}

    def _sample(self, index: int) -> Sample:
        return Sample(self.study.fires[index].data.read(), self.study.features)

    @cached_property
    def pooled_rows(self) -> PooledRows:
        return PooledRows(self.study, self._read_pooled())

    def surroundings(self, target: int) -> Surroundings:
        """Return the land around a target from which no other fire's rows may train for it."""
        if target not in self._surroundings:
            fire = self.targets[target]
            position = (
                self.sample(target).position if fire.perimeter is None else self.study.centres[[target]]
            )
            distance = fire.margin_m + self.study.settings.gap_m
            self._surroundings[target] = Surroundings(position, fire.perimeter, distance)
        return self._surroundings[target]

    def touching(self, target: int) -> np.ndarray:
        """Return the mask of the fires that may have rows in the target's surroundings."""
        around = self.surroundings(target)
        return np.linalg.norm(self.study.centres - around.centre, axis=1) <= around.reach + self.study.radii

    def _rows_beside(self, target: int, source: int, shift: tuple[float, ...]) -> np.ndarray | None:
        """Return the mask of a fire's rows in the target's surroundings, moved by `shift`; None if empty."""
        if not any(shift) and not self.touching(target)[source]:
            return None
        inside = self.surroundings(target).hold(self.sample(source).position - shift)
        return inside if inside.any() else None

    def pooled_mask(self, target: int, sources: np.ndarray, gap: bool = True) -> np.ndarray:
        """Return the pooled rows of a mask of fires; with `gap`, not those in the target's surroundings."""
        pooled = self.pooled_rows
        mask = sources.repeat(pooled.counts)
        if gap:
            if target not in self._pooled_beside:
                close = np.flatnonzero(self.touching(target).repeat(pooled.counts))
                self._pooled_beside[target] = close[self.surroundings(target).hold(pooled.position[close])]
            mask[self._pooled_beside[target]] = False
        return mask

    def pooled(self, target: int, descriptor: str, sources: Sources, gap: bool = True) -> TransferModel:
        """Return the target's model on the pooled rows. All the targets are fitted at the first call."""
        key = (descriptor, sources, gap)
        if key not in self._pooled:
            self._pooled[key] = self._fit_pooled(*key)
        if target not in self._pooled[key]:
            raise Unsupported(_nothing_left(self.study) if gap else "no other fire can train for it")
        return self._pooled[key][target]

    def rows_for(self, target: int, descriptor: str, sources: np.ndarray) -> TrainingRows:
        """Return the pooled rows of a mask of fires, without those in the target's surroundings."""
        mask = self.pooled_mask(target, sources)
        if not _both_classes(self.pooled_rows.burned, mask):
            raise Unsupported(_nothing_left(self.study))
        return self.pooled_rows.rows(descriptor, mask)

    def _fit_pooled(self, descriptor: str, sources: Sources, gap: bool) -> dict[int, TransferModel]:
        having, pooled = self.study.having(descriptor), self.pooled_rows
        fires = {target: sources(self.study, target) & having for target in self.targets if having[target]}
        masks = {target: self.pooled_mask(target, chosen, gap) for target, chosen in fires.items()}
        masks = {target: mask for target, mask in masks.items() if _both_classes(pooled.burned, mask)}
        if not masks:
            return {}
        train = np.array(list(masks.values()))
        rows = pooled.rows(descriptor, used := np.asarray(train.any(axis=0)))
        fits = self.study.learner.fit(rows.x, rows.burned, train.compress(used, axis=1), rows.fire)
        offered = {target: int(pooled.counts[fires[target]].sum()) for target in masks}
        return {
            target: _trained(fits.take([k]), pooled.fire[mask], offered[target])
            for k, (target, mask) in enumerate(masks.items())
        }

    def nearby_rows(
        self,
        target: int,
        descriptor: str,
        sources: Sequence[int] | np.ndarray,
        gap: bool = True,
        shift: tuple[float, ...] = (0,),
    ) -> tuple[TrainingRows, int]:
        """Return the rows of a few fires, read in full, and their number before the `gap` was cleared.

        `shift` moves the cleared land, in Earth-centred metres.
        """
        limit = self.study.settings.max_pooled_rows // len(sources)
        fires, values, burned, offered = sorted(map(int, sources)), [], [], 0
        for source in fires:
            sample = self.sample(source)
            rows = np.arange(len(sample))
            if len(rows) > limit:
                rows = thin(sample.burned, limit, stream(self.study.seed, "pool", self.study.names[source]))
            offered += len(rows)
            if gap and (beside := self._beside(target, source, shift)) is not None:
                rows = rows.compress(~beside[rows])
            x, is_whole = sample.matrix(descriptor), len(rows) == len(sample)
            values.append(x.values if is_whole else x.take(rows).values)
            burned.append(sample.burned if is_whole else sample.burned[rows])
        x = self.study.features.matrix(descriptor, np.concatenate(values))
        found = TrainingRows(x, np.concatenate(burned), np.repeat(fires, list(map(len, burned))))
        if not _both_classes(found.burned):
            raise Unsupported(_nothing_left(self.study))
        return found, offered

    def nearby(
        self, target: int, descriptor: str, sources: Sequence[int] | np.ndarray, gap: bool = True
    ) -> TransferModel:
        """Return the target's model on `nearby_rows`."""
        rows, offered = self.nearby_rows(target, descriptor, sources, gap)
        return _trained(self.study.learner.fit(rows.x, rows.burned), rows.fire, offered)

    def single(self, target: int, descriptor: str, source: int) -> TransferModel:
        """Return a partner's own model, fitted anew if it has rows in the target's surroundings."""
        if self._beside(target, source, (0,)) is not None:
            return self.nearby(target, descriptor, [source])
        return TransferModel(
            self.whole_fire[source][descriptor], np.array([source]), self.study.fires[source].rows, 0.0
        )


def _both_classes(burned: np.ndarray, among: np.ndarray | bool = True) -> bool:
    return bool((among & burned).any() and (among & ~burned).any())


def _trained(fit: Fits, fire: np.ndarray, offered: int) -> TransferModel:
    """`fire` is the sorted source of each training row."""
    sources = np.append(fire[0], fire[1:][fire[1:] != fire[:-1]])
    return TransferModel(fit, sources, len(fire), 1 - len(fire) / offered)


def _nothing_left(study: StudyDesign) -> str:
    return f"no burned pixel or no control is left {study.settings.gap_m:g} m beyond its study area"
