"""What burned and control pixels are like, with no model."""

import numpy as np

from embercube.analysis.protocol.pooled_rows import thin
from embercube.analysis.protocol.settings import DETAILED
from embercube.analysis.protocol.target import TargetFire
from embercube.analysis.stats.components import Components, as_rgb

VERSION = 1
SETTINGS = (*DETAILED,)
TABLES = {
    "describe": ["fire", "descriptor", "cover", "burned", "controls", "separation", "cosine"],
    "land_cover": ["fire", "descriptor", "cover", "burned_share", "control_share"],
    "components": ["fire", "descriptor", "lon", "lat", "burned", "red", "green", "blue"],
}
FEWEST_IN_CLASS = 30
COLOURED_ROWS = 2000


def run(fire: TargetFire) -> None:
    features = fire.study.features
    maps = features.class_maps(fire.descriptors)
    if not maps:
        fire.skip("land cover: it has no categorical descriptor")
    subsets = {"all": np.ones(len(fire.burned), dtype=bool)}
    for name in maps:
        codes = [str(code) for code in features.classes[features.columns[name][0]]]
        member = fire.x(name).astype(bool)
        burned, controls = member[fire.burned], member[~fire.burned]
        shares = {"burned_share": burned.mean(axis=0), "control_share": controls.mean(axis=0)}
        fire.add("land_cover", descriptor=name, cover=codes, **shares)
        if name == maps[0]:
            enough = np.minimum(burned.sum(axis=0), controls.sum(axis=0)) >= FEWEST_IN_CLASS
            subsets |= {codes[k]: member[:, k] for k in np.flatnonzero(enough)}
    for descriptor in fire.descriptors:
        if not features.is_categorical(descriptor):
            _separation(fire, descriptor, subsets)
            with fire.part("components"):
                fire.require_detailed()
                _colours(fire, descriptor)


def _separation(fire: TargetFire, descriptor: str, subsets: dict[str, np.ndarray]) -> None:
    """Measure the gap between the class means, against the typical distance of a row from its own mean."""
    x = fire.x(descriptor).T.astype(float, order="C")
    variance = x.var(axis=1)
    weight = np.divide(1, variance, out=np.zeros_like(variance), where=np.ptp(x, axis=1) > 0)
    for cover, rows in subsets.items():
        burned, controls = (x.compress(rows & label, axis=1) for label in (fire.burned, ~fire.burned))
        first, second = burned.mean(axis=1), controls.mean(axis=1)
        spread = weight @ (burned.var(axis=1) + controls.var(axis=1)) / 2
        with np.errstate(divide="ignore", invalid="ignore"):
            separation = np.sqrt(weight @ (first - second) ** 2 / spread)
            cosine = first @ second / np.sqrt((first @ first) * (second @ second))
        counts = {"burned": burned.shape[1], "controls": controls.shape[1]}
        fire.add(
            "describe", descriptor=descriptor, cover=cover, **counts, separation=separation, cosine=cosine
        )


def _colours(fire: TargetFire, descriptor: str) -> None:
    """Stretch the first three components from their 2nd to their 98th percentile."""
    rows = thin(fire.burned, COLOURED_ROWS, fire.rng("colours"))
    values = Components.fit(fire.x(descriptor), 3).transform(fire.x(descriptor)[rows])
    colours = as_rgb(values, np.percentile(values, [2, 98], axis=0)).T
    columns = {name: fire.sample.column(name)[rows] for name in ("lon", "lat", "burned")}
    columns |= dict(zip(("red", "green", "blue"), colours, strict=True))
    fire.add("components", descriptor=descriptor, **columns)
