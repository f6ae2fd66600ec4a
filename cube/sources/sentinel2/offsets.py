"""Check a scene's stated reflectance offset against its pixels.

The sample is a fixed part of the scene's coarsest overview, so every window reaches the same verdict.
"""

import numpy as np

from embercube.cube.io.cog import Part, read_parts
from embercube.cube.sources.sentinel2.placement import View
from embercube.cube.sources.sentinel2.scenes import OFFSET, OFFSET_BASELINE, Scene

SAMPLED_BLOCKS = 4
SAMPLED_SIDE = 128
ENOUGH = 50
DARK = 900
"""With the offset present, red below this is a reflectance under -0.01, which land does not have."""
VEGETATION, BARE, UNCLASSIFIED = 4, 5, 7


def sample(red: View, classes: View) -> tuple[np.ndarray, np.ndarray]:
    """Return red values spread over a scene, and the class of each."""
    image, class_image = red.image.coarsest(), classes.image.coarsest()
    blocks = image.blocks(slice(0, image.shape[0]), slice(0, image.shape[1]), [red.band])
    count = min(len(blocks), SAMPLED_BLOCKS)
    parts, picks = [], []
    for number in range(count):
        # Steps of the golden ratio spread over rows and columns alike.
        block = blocks[number if count == len(blocks) else int((number + 1) * 0.618034 % 1 * len(blocks))]
        box = image.box(block)[1:]
        here = [
            np.arange(0, part.stop - part.start, -(-(part.stop - part.start) // SAMPLED_SIDE)) for part in box
        ]
        there = [
            ((part.start + steps + 0.5) * theirs / ours).astype(int)
            for part, steps, ours, theirs in zip(box, here, image.shape, class_image.shape, strict=True)
        ]
        rows, columns = (slice(int(steps[0]), int(steps[-1]) + 1) for steps in there)
        parts += [Part(image, *box, [red.band]), Part(class_image, rows, columns, [classes.band])]
        picks += [np.ix_(*here), np.ix_(*(steps - steps[0] for steps in there))]
    picked = [values[0][pick].ravel() for values, pick in zip(read_parts(parts), picks, strict=True)]
    values, codes = np.concatenate(picked[::2]), np.concatenate(picked[1::2])
    valid = (values != 0) & (values != image.fill)
    return values[valid], codes[valid]


def can_be_wrong(scene: Scene) -> bool:
    """No product before baseline 04.00 ever held an offset."""
    return scene.baseline is None or scene.baseline >= OFFSET_BASELINE


def judge(scene: Scene, red: np.ndarray, classes: np.ndarray) -> tuple[int, str]:
    """Return the offset to add, and why if that is not the stated one."""
    green = red[classes == VEGETATION]
    clear = red[(classes >= VEGETATION) & (classes <= UNCLASSIFIED)]

    def dark(values: np.ndarray, share: float) -> bool:
        return len(values) >= ENOUGH and bool(np.mean(values < DARK) >= share)

    if scene.offset:
        if dark(green, 0.25) or dark(red[classes == BARE], 0.25) or (scene.doubtful and dark(clear, 0.02)):
            return 0, (
                "its metadata implies a reflectance offset, but clear land is too dark to hold one; "
                "none was subtracted"
            )
    elif len(green) >= max(ENOUGH, 0.1 * len(red)) and np.mean(red < -OFFSET) < 0.001:
        return OFFSET, (
            "its metadata implies no reflectance offset, but even its vegetation has no red value below "
            "1000; 1000 was subtracted"
        )
    return scene.offset, ""
