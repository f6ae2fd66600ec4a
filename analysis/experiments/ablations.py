"""What two steps in the handling of a scaled int8 embedding, such as TESSERA, are worth within a fire."""

import numpy as np
import pandas as pd

from embercube.analysis.errors import Unsupported
from embercube.analysis.protocol.case import Case
from embercube.analysis.stats.folds import Folds
from embercube.analysis.stats.metrics import aucs

TABLES = {"ablations": ["fire", "descriptor", "variant", "allocation", "fold", "auc", "change", "added_rows"]}


def run(case: Case) -> None:
    scaled = [name for name in case.descriptors if case.sample.has(f"quality_{name}_scale")]
    if not scaled:
        raise Unsupported("it has no descriptor of int8 codes with a scale, such as TESSERA")
    for descriptor in scaled:
        standard = case.within(descriptor).auc
        variants = {"standard": (standard, 0)}
        with case.part("raw codes"):
            variants["raw_codes"] = _raw_codes(case, descriptor), 0
        with case.part("no-data pixels"):
            variants["with_nodata"] = _with_nodata(case, descriptor)
        for variant, (auc, added) in variants.items():
            labels = {"fire": case.name, "descriptor": descriptor, "variant": variant, "added_rows": added}
            case.add("ablations", **labels, **case.folds.labels, auc=auc, change=auc - standard)


def _raw_codes(case: Case, descriptor: str) -> np.ndarray:
    scale = case.sample.column(f"quality_{descriptor}_scale")
    if not (np.isfinite(scale) & (scale != 0)).all():
        raise Unsupported(f"quality_{descriptor}_scale is missing or zero in some rows")
    return case.cross_validate(np.rint(case.x(descriptor) / scale[:, None])).auc


def _with_nodata(case: Case, descriptor: str) -> tuple[np.ndarray, int]:
    """Add the controls that lack the descriptor, as the all-zero vectors that the source publishes."""
    if case.fire.read_nodata is None:
        raise Unsupported("the table has no side sample of no-data controls")
    side = case.fire.read_nodata()
    side = side[side[list(case.study.features.columns[descriptor])].isna().all(axis=1)]
    if side.empty:
        raise Unsupported(f"none of its controls lacks {descriptor}")
    # Blocks that hold only such controls join folds at random; all others keep their saved fold.
    known = pd.Index(case.sample.block_names)
    new = pd.Index(side["block"].unique()).difference(known)
    extra = case.rng("no-data folds").integers(case.folds.count, size=(len(case.folds.of_block), len(new)))
    block = np.append(case.block, np.sort(known.append(new).get_indexer(side["block"])))
    folds = Folds(np.hstack([case.folds.of_block, extra]), block)
    x, burned = np.pad(case.x(descriptor), ((0, len(side)), (0, 0))), np.pad(case.burned, (0, len(side)))
    return aucs(burned, case.fit(x, burned, folds.train, block).scores(x), folds.test), len(side)
