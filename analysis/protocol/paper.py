"""A study's results beside the figures of Stark, Sopasakis and Hall (arXiv 2609.34602)."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from embercube.analysis.protocol.design import StudyDesign
from embercube.analysis.protocol.means import fire_means

COLUMNS = ["result", "descriptor", "ours", "ours_low", "ours_high", "fires", "paper_low", "paper_high"]
T, A, S, W, BOTH = "tessera", "alphaearth", "sentinel2", "worldcover", "both"
ByDescriptor = dict[str, pd.Series]
Figures = Mapping[str, float | tuple[float, float]]
"""The paper's figure, or its range over fires, by source."""


def beside_paper(tables: Mapping[str, pd.DataFrame], study: StudyDesign) -> pd.DataFrame:
    """Return a row per figure. Ours is the mean and range over fires, or empty if the study lacks it."""
    names, rows = _descriptors(study), []
    for result, figures, ours in _results(tables, study, names[S]):
        for source, figure in figures.items():
            name = names.get(source, source)
            values = np.asarray(ours.get(name, []), dtype=float)
            found = (values.mean(), values.min(), values.max()) if len(values) else (np.nan,) * 3
            rows.append((result, name, *found, len(values), *np.broadcast_to(figure, 2)))
    return pd.DataFrame(rows, columns=COLUMNS)


def _descriptors(study: StudyDesign) -> dict[str, str]:
    """Return the study's own name for each of the paper's descriptors."""
    columns = study.features.columns
    names = {source: study.features.from_source(source) or source for source in (T, A, S, W)}
    together = {column for source in (T, A) for column in columns.get(names[source], ["?"])}
    return names | {BOTH: next((name for name in columns if set(columns[name]) == together), BOTH)}


def _results(
    tables: Mapping[str, pd.DataFrame], study: StudyDesign, sentinel2: str
) -> Iterator[tuple[str, Figures, ByDescriptor]]:
    """Yield each result with the paper's figures and our value for each fire."""
    benchmark = study.names[study.benchmark & ~study.pair]

    def ours(table: str, column: str = "auc", fires: Any = benchmark, **where: Any) -> ByDescriptor:
        means = fire_means(tables, table, column, **where)
        means = means[means.index.get_level_values("fire").isin(fires)]
        return {str(key): own.droplevel("descriptor") for key, own in means.groupby(level="descriptor")}

    def gain(table: str, **where: Any) -> ByDescriptor:
        scores = ours(table, **where)
        return {name: own - scores[sentinel2] for name, own in scores.items()} if sentinel2 in scores else {}

    def of_fire(word: str, table: str, **where: Any) -> ByDescriptor:
        return ours(table, fires=[name for name in benchmark if word in name.lower()], **where)

    def pair(training: str, column: str) -> ByDescriptor:
        return ours("forecast", column, study.names[study.pair], training=training, gap=False)

    blocks = pd.Series([fire.blocks for fire in study.fires if fire.name in benchmark])
    yield "blocks per fire", {"": (39, 90)}, {"": blocks}
    yield "within-fire AUC", {BOTH: (0.832, 0.975)}, ours("within")
    yield "within-fire gain over Sentinel-2", {T: (0.061, 0.132), A: (0.053, 0.105)}, gain("within")
    yield "within-fire AUC, Tenerife", {W: 0.81}, of_fire("tenerife", "within")
    yield "within-fire AUC, Rhodes", {T: 0.846}, of_fire("rhodes", "within")
    yield "within-fire AUC, Evros", {T: 0.855}, of_fire("evros", "within")
    yield "AUC with a 1 km buffer, Rhodes", {T: 0.820}, of_fire("rhodes", "buffers", buffer_m=1000)
    yield "AUC with a 1 km buffer, Evros", {T: 0.839}, of_fire("evros", "buffers", buffer_m=1000)
    yield "share removed by a 1 km buffer", {T: 0.14}, ours("buffers", "removed_share", buffer_m=1000)
    boosted = gain("models", model="lightgbm", scope="within")
    yield "gain over Sentinel-2 with boosting", {T: (0.042, 0.119)}, boosted
    raw, filled = (ours("ablations", "change", variant=name) for name in ("raw_codes", "with_nodata"))
    yield "AUC change without dequantisation", {T: (-0.006, 0.006)}, raw
    yield "AUC change with no-data pixels", {T: (-0.004, 0.004)}, filled
    yield "held-out AUC", {T: 0.69, A: 0.71, S: 0.71}, ours("transfer", kind="held_out")
    yield "held-out AUC, regularised", {T: 0.73}, ours("transfer_regularisation", chosen=True)
    yield "loss when held out", {T: 0.18, A: 0.15, S: 0.06}, ours("summary", "held_out_loss")
    remainder = ours("weights", "remainder_norm")
    yield "remainder's share of the weight norm", {T: (0.91, 0.99), A: (0.91, 0.99)}, remainder
    for count, figure in ((8, (0.04, 0.12)), (16, (0.05, 0.13))):
        local = gain("adaptation", training="local", blocks=count)
        yield f"gain over Sentinel-2 with {count} local blocks", {T: figure}, local
    yield "pair forecast, fold mean", {T: 0.772}, pair("nearby", "fold_auc")
    yield "pair forecast, loss", {T: 0.040}, pair("nearby", "loss")
    pooled = pair("pooled", "fold_auc")
    yield "pair forecast pooled with remote fires, fold mean", {T: 0.783, A: 0.761}, pooled
    yield "pair forecast, whole fire", {T: 0.738, A: 0.719, S: 0.669}, pair("nearby", "auc")
    yield "pair reversed, whole fire", {T: 0.619, A: 0.695, S: 0.593}, pair("reverse", "auc")
    yield "pair reversed, loss", {T: 0.29, S: 0.16}, pair("reverse", "loss")
