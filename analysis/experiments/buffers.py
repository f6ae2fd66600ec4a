"""Within-fire scores without the training pixels that lie close to a test pixel."""

import numpy as np

from embercube.analysis.protocol.case import Case

APART = True
TABLES = {"buffers": ["fire", "descriptor", "buffer_m", "allocation", "fold", "auc", "removed_share"]}


def run(case: Case) -> None:
    folds = case.folds
    for distance in case.settings.buffers_m:
        train = folds.buffered(case.sample.xy, distance)
        removed = 1 - train.sum(axis=1) / folds.train.sum(axis=1)
        for descriptor in case.descriptors:
            auc = case.cross_validate(case.x(descriptor), train).auc
            labels = {"fire": case.name, "descriptor": descriptor, "buffer_m": distance}
            case.add("buffers", **labels, **folds.labels, auc=auc, removed_share=removed)
            if lost := np.isnan(auc).sum():
                case.skip(
                    f"a {distance:g} m buffer leaves {lost} of {len(auc)} folds no two classes to train on"
                )
