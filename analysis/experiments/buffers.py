"""Within-fire scores without the training pixels that lie close to a test pixel."""

import numpy as np

from embercube.analysis.protocol.settings import FOLDS
from embercube.analysis.protocol.target import TargetFire

VERSION = 1
SETTINGS = (*FOLDS, "c", "buffers_m")
INDEPENDENT = True
TABLES = {"buffers": ["fire", "descriptor", "buffer_m", "allocation", "fold", "auc", "removed_share"]}


def run(fire: TargetFire) -> None:
    folds = fire.folds
    for distance in fire.settings.buffers_m:
        train = folds.buffered(fire.sample.xy, distance)
        removed = 1 - train.sum(axis=1) / folds.train.sum(axis=1)
        for descriptor in fire.descriptors:
            auc = fire.cross_validate(fire.matrix(descriptor), train).auc
            labels = {"descriptor": descriptor, "buffer_m": distance}
            fire.add("buffers", **labels, **folds.labels, auc=auc, removed_share=removed)
            if lost := np.isnan(auc).sum():
                fire.skip(
                    f"a {distance:g} m buffer leaves {lost} of {len(auc)} folds no two classes to train on"
                )
