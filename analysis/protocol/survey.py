"""The first pass over the fires: count their rows, draw their folds and choose their pooled rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from embercube.analysis.errors import Unsupported
from embercube.analysis.protocol.design import FireSummary
from embercube.analysis.protocol.pooled_rows import thin
from embercube.analysis.protocol.sample import FireData, Sample
from embercube.analysis.protocol.settings import Settings
from embercube.analysis.protocol.target import saved_folds
from embercube.analysis.stats.seeds import stream

FOLD_COLUMNS = ["fire", "allocation", "block", "fold", "burned", "controls"]


class BlockFolds(NamedTuple):
    """A fire's blocks, their counts of rows, and their folds as (allocations, blocks)."""

    fire: str
    names: np.ndarray
    burned: np.ndarray
    controls: np.ndarray
    of_block: np.ndarray


@dataclass
class FireSurvey:
    """What the first pass found of one fire. It has no `summary` if it cannot be evaluated.

    Parameters
    ----------
    notes
        What was left out, and why.
    classes
        The codes in each categorical column.
    pooled
        Its part of the `PooledRows`.
    """

    notes: list[str]
    summary: FireSummary | None = None
    folds: BlockFolds | None = None
    classes: dict[str, set[int]] = field(default_factory=dict)
    pooled: dict[str, np.ndarray] = field(default_factory=dict)


def survey(fire: FireData, sample: Sample, settings: Settings, seed: int, most_pooled: int) -> FireSurvey:
    features = sample.features
    found = FireSurvey([f"it has no values for {n}" for n in features.columns if n not in sample.descriptors])
    if sample.incomplete:
        found.notes.append(
            f"{sample.incomplete} rows with a missing feature were left out of every descriptor"
        )
    if not 0 < sample.burned.sum() < len(sample):
        found.notes.append(f"it has no {'control' if sample.burned.any() else 'burned'} rows")
        return found
    if not sample.descriptors:
        return found

    no_folds = ""
    try:
        of_block = saved_folds(sample, fire.name, settings, seed).of_block.astype(np.int8)
        burned = np.bincount(sample.block[sample.burned], minlength=of_block.shape[1])
        controls = np.bincount(sample.block) - burned
        found.folds = BlockFolds(fire.name, sample.block_names, burned, controls, of_block)
    except Unsupported as reason:
        no_folds = str(reason)
    for column in features.classes:
        codes = np.unique(sample.values[:, features.used.index(column)])
        found.classes[column] = set(codes[np.isfinite(codes)].astype(int).tolist())
    rows = thin(sample.burned, most_pooled, stream(seed, "pool", fire.name))
    found.pooled = {name: getattr(sample, name)[rows] for name in ("values", "burned", "position")}
    centre = sample.position.mean(axis=0)
    found.summary = FireSummary(
        replace(fire, perimeter=None, placements=None),
        centre,
        radius=float(np.linalg.norm(sample.position - centre, axis=1).max()),
        rows=len(sample),
        burned=int(sample.burned.sum()),
        blocks=len(sample.block_names),
        burned_blocks=len(np.unique(sample.block[sample.burned])),
        pooled=len(rows),
        descriptors=tuple(sample.descriptors),
        no_folds=no_folds,
    )
    return found


def fold_table(fires: Sequence[BlockFolds]) -> pd.DataFrame:
    """Return the table `folds`. It is a large study's longest, so its columns have small types."""
    if not fires:
        return pd.DataFrame(columns=FOLD_COLUMNS)

    def column(values: Callable[[BlockFolds], np.ndarray], dtype: type | None = np.int32) -> np.ndarray:
        spread = [np.broadcast_to(values(fire), fire.of_block.shape) for fire in fires]
        return np.concatenate(spread, axis=None, dtype=dtype)

    columns = {
        "fire": pd.Categorical([fire.fire for fire in fires]).repeat([fire.of_block.size for fire in fires]),
        "allocation": column(lambda fire: np.arange(len(fire.of_block))[:, None]),
        "block": column(lambda fire: fire.names, None),
        "fold": column(lambda fire: fire.of_block),
        "burned": column(lambda fire: fire.burned),
        "controls": column(lambda fire: fire.controls),
    }
    return pd.DataFrame(columns, copy=False)
