"""What two steps in the handling of a scaled int8 embedding, such as TESSERA, are worth within a fire."""

import numpy as np
import pandas as pd

from embercube.analysis.errors import Unsupported
from embercube.analysis.protocol.settings import FOLDS
from embercube.analysis.protocol.target import TargetFire
from embercube.analysis.stats.folds import Folds
from embercube.analysis.stats.metrics import aucs

VERSION = 1
SETTINGS = (*FOLDS, "c")
TABLES = {"ablations": ["fire", "descriptor", "variant", "allocation", "fold", "auc", "change", "added_rows"]}


def run(fire: TargetFire) -> None:
    scaled = [name for name in fire.descriptors if fire.sample.has(f"quality_{name}_scale")]
    if not scaled:
        raise Unsupported("it has no descriptor of int8 codes with a scale, such as TESSERA")
    for descriptor in scaled:
        standard = fire.within(descriptor).auc
        variants = {"standard": (standard, 0)}
        with fire.part("raw codes"):
            variants["raw_codes"] = _raw_codes(fire, descriptor), 0
        with fire.part("no-data pixels"):
            variants["with_nodata"] = _with_nodata(fire, descriptor)
        for variant, (auc, added) in variants.items():
            labels = {"descriptor": descriptor, "variant": variant, "added_rows": added}
            fire.add("ablations", **labels, **fire.folds.labels, auc=auc, change=auc - standard)


def _raw_codes(fire: TargetFire, descriptor: str) -> np.ndarray:
    scale = fire.sample.column(f"quality_{descriptor}_scale")
    if not (np.isfinite(scale) & (scale != 0)).all():
        raise Unsupported(f"quality_{descriptor}_scale is missing or zero in some rows")
    return fire.cross_validate(np.rint(fire.x(descriptor) / scale[:, None])).auc


def _with_nodata(fire: TargetFire, descriptor: str) -> tuple[np.ndarray, int]:
    """Add the controls that lack the descriptor, as the all-zero vectors that the source publishes."""
    if fire.data.read_nodata is None:
        raise Unsupported("the table has no side sample of no-data controls")
    side = fire.data.read_nodata()
    side = side[side[list(fire.study.features.columns[descriptor])].isna().all(axis=1)]
    if side.empty:
        raise Unsupported(f"none of its controls lacks {descriptor}")
    # Blocks that hold only such controls join folds at random; all others keep their saved fold.
    known = pd.Index(fire.sample.block_names)
    new = pd.Index(side["block"].unique()).difference(known)
    extra = fire.rng("no-data folds").integers(fire.folds.count, size=(len(fire.folds.of_block), len(new)))
    block = np.append(fire.block, np.sort(known.append(new).get_indexer(side["block"])))
    folds = Folds(np.hstack([fire.folds.of_block, extra]), block)
    x, burned = np.pad(fire.x(descriptor), ((0, len(side)), (0, 0))), np.pad(fire.burned, (0, len(side)))
    return aucs(burned, fire.fit(x, burned, folds.train, block).scores(x), folds.test), len(side)
