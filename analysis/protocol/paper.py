"""A study's results beside the figures of Stark, Sopasakis and Hall (arXiv 2609.34602)."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from embercube.analysis.protocol.design import StudyDesign
from embercube.analysis.protocol.means import fire_means

COLUMNS = ["result", "descriptor", "ours", "ours_low", "ours_high", "fires", "paper_low", "paper_high"]
T, A, S, W, BOTH = "tessera", "alphaearth", "sentinel2", "worldcover", "both"

# The paper's figure, or its range over fires, by result and source.
FIGURES: dict[str, dict[str, float | tuple[float, float]]] = {
    "blocks per fire": {"": (39, 90)},
    "within-fire AUC": {BOTH: (0.832, 0.975)},
    "within-fire gain over Sentinel-2": {T: (0.061, 0.132), A: (0.053, 0.105)},
    "within-fire AUC, Tenerife": {W: 0.81},
    "within-fire AUC, Rhodes": {T: 0.846},
    "within-fire AUC, Evros": {T: 0.855},
    "AUC with a 1 km buffer, Rhodes": {T: 0.820},
    "AUC with a 1 km buffer, Evros": {T: 0.839},
    "share removed by a 1 km buffer": {T: 0.14},
    "gain over Sentinel-2 with boosting": {T: (0.042, 0.119)},
    "AUC change without dequantisation": {T: (-0.006, 0.006)},
    "AUC change with no-data pixels": {T: (-0.004, 0.004)},
    "held-out AUC": {T: 0.69, A: 0.71, S: 0.71},
    "held-out AUC, regularised": {T: 0.73},
    "loss when held out": {T: 0.18, A: 0.15, S: 0.06},
    "remainder's share of the weight norm": {T: (0.91, 0.99), A: (0.91, 0.99)},
    "gain over Sentinel-2 with 8 local blocks": {T: (0.04, 0.12)},
    "gain over Sentinel-2 with 16 local blocks": {T: (0.05, 0.13)},
    "pair forecast, fold mean": {T: 0.772},
    "pair forecast, loss": {T: 0.040},
    "pair forecast pooled with remote fires, fold mean": {T: 0.783, A: 0.761},
    "pair forecast, whole fire": {T: 0.738, A: 0.719, S: 0.669},
    "pair reversed, whole fire": {T: 0.619, A: 0.695, S: 0.593},
    "pair reversed, loss": {T: 0.29, S: 0.16},
}


def beside_paper(tables: Mapping[str, pd.DataFrame], study: StudyDesign) -> pd.DataFrame:
    """Return a row per figure. Ours is the mean and range over fires, or empty if the study lacks it."""
    names = _descriptors(study)
    ours = dict(_ours(tables, study, names[S]))
    rows = []
    for result, figures in FIGURES.items():
        for source, figure in figures.items():
            name = names.get(source, source)
            values = ours[result].get(name, pd.Series(dtype=float))
            values = values.to_numpy(dtype=float)
            found = (values.mean(), values.min(), values.max()) if len(values) else (np.nan,) * 3
            rows.append((result, name, *found, len(values), *np.broadcast_to(figure, 2)))
    return pd.DataFrame(rows, columns=COLUMNS)


def _descriptors(study: StudyDesign) -> dict[str, str]:
    """Return the study's own name for each of the paper's descriptors."""
    columns = study.features.columns
    names = {source: study.features.from_source(source) or source for source in (T, A, S, W)}
    together = {column for source in (T, A) for column in columns.get(names[source], ["?"])}
    return names | {BOTH: next((name for name in columns if set(columns[name]) == together), BOTH)}


def _ours(
    tables: Mapping[str, pd.DataFrame], study: StudyDesign, sentinel2: str
) -> Iterator[tuple[str, dict[str, pd.Series]]]:
    """Yield each result as a value per fire, by descriptor."""
    benchmark = study.names[study.benchmark & ~study.pair]

    def by_fire(name: str, column: str = "auc", fires: Any = benchmark, **where: Any) -> dict[str, pd.Series]:
        means = fire_means(tables, name, column, **where)
        means = means[means.index.get_level_values("fire").isin(fires)]
        return {str(key): own.droplevel("descriptor") for key, own in means.groupby(level="descriptor")}

    def gain(scores: dict[str, pd.Series]) -> dict[str, pd.Series]:
        return {name: own - scores[sentinel2] for name, own in scores.items()} if sentinel2 in scores else {}

    def called(word: str) -> list[str]:
        return [name for name in benchmark if word.lower() in name.lower()]

    yield (
        "blocks per fire",
        {"": pd.Series([summary.blocks for summary in study.fires if summary.name in benchmark])},
    )
    yield "within-fire AUC", by_fire("within")
    yield "within-fire gain over Sentinel-2", gain(by_fire("within"))
    for fire in ("Tenerife", "Rhodes", "Evros"):
        yield f"within-fire AUC, {fire}", by_fire("within", fires=called(fire))
        yield f"AUC with a 1 km buffer, {fire}", by_fire("buffers", fires=called(fire), buffer_m=1000)
    yield "share removed by a 1 km buffer", by_fire("buffers", "removed_share", buffer_m=1000)
    yield "gain over Sentinel-2 with boosting", gain(by_fire("models", model="lightgbm", scope="within"))
    yield "AUC change without dequantisation", by_fire("ablations", "change", variant="raw_codes")
    yield "AUC change with no-data pixels", by_fire("ablations", "change", variant="with_nodata")
    yield "held-out AUC", by_fire("transfer", kind="held_out")
    yield "held-out AUC, regularised", by_fire("transfer_regularisation", chosen=True)
    yield "loss when held out", by_fire("summary", "held_out_loss")
    yield "remainder's share of the weight norm", by_fire("weights", "remainder_norm")
    for blocks in (8, 16):
        local = by_fire("adaptation", training="local", blocks=blocks)
        yield f"gain over Sentinel-2 with {blocks} local blocks", gain(local)
    for result, training, column in (
        ("pair forecast, fold mean", "nearby", "fold_auc"),
        ("pair forecast, loss", "nearby", "loss"),
        ("pair forecast pooled with remote fires, fold mean", "pooled", "fold_auc"),
        ("pair forecast, whole fire", "nearby", "auc"),
        ("pair reversed, whole fire", "reverse", "auc"),
        ("pair reversed, loss", "reverse", "loss"),
    ):
        yield result, by_fire("forecast", column, study.names[study.pair], training=training, gap=False)
