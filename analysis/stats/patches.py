"""Made-up scars in a table of labelled rows, for the placebo test of a fire that has no cube."""

from collections.abc import Callable, Iterator

import numpy as np
import scipy

from embercube.analysis.errors import Unsupported

TRIES = 20
"""Rows tried as a centre for each patch wanted."""
NEIGHBOUR = 6
"""The distance to this nearest row of its class measures the room around a row."""
EVEN_ENOUGH = 0.75
MOST_UNEVEN = 100
"""How much more room a class's sparse rows may have than its crowded ones. Random points reach about 3."""
CONTROLS_KEPT = 0.75
"""The most of a table's controls that a patch must be able to muster, since its gap takes some."""


def evenly_dense(xy: np.ndarray, burned: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the rows that remain once the denser class is thinned to the density of the other.

    Samples are usually far denser in the scar. A patch of as many rows elsewhere would then cover more ground
    and more blocks, score more steadily, and let the real scar stand out by chance. Rows that cluster
    strongly within a class do the same, beyond what thinning can mend, and raise `Unsupported`.
    """
    classes = np.flatnonzero(~burned), np.flatnonzero(burned)
    if min(map(len, classes)) <= NEIGHBOUR:
        return np.arange(len(xy))
    rooms = (scipy.spatial.KDTree(xy[rows]).query(xy[rows], [NEIGHBOUR + 1])[0] ** 2 for rows in classes)
    crowded, room, sparse = np.transpose([np.quantile(own, [0.25, 0.5, 0.95]) for own in rooms])
    if (sparse > MOST_UNEVEN * crowded).any():
        raise Unsupported("its rows are too clustered for made-up patches to be like the real scar")
    if not 0 < room.min() < EVEN_ENOUGH * room.max():
        return np.arange(len(xy))
    counts = np.ceil(room / room.max() * list(map(len, classes))).astype(int)
    kept = [rng.choice(rows, count, replace=False) for rows, count in zip(classes, counts, strict=True)]
    return np.sort(np.concatenate(kept))


def draw_patches(
    xy: np.ndarray,
    burned: np.ndarray,
    sizes: tuple[int, int],
    count: int,
    rng: np.random.Generator,
    admits: Callable[[np.ndarray], bool],
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the centre, sorted rows and their labels of the real scar, then of patches, as many as are taken.

    A patch is the rows nearest to a random row, as many as really burned. Its controls keep the gap that the
    real controls keep from the real scar. Every scar gives the same numbers of rows, at most `sizes`.
    `admits` judges all the rows of one class, by the rule that let the real scar be tested.
    """
    ones, zeros = np.flatnonzero(burned), np.flatnonzero(~burned)
    gap = scipy.spatial.KDTree(xy[ones]).query(xy[zeros])[0].min()
    sizes = min(sizes[0], len(ones)), min(sizes[1], max(1, int(CONTROLS_KEPT * len(zeros))))

    def chosen(inside: np.ndarray, outside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        picks = [
            rng.choice(rows, size, replace=False) for rows, size in zip((inside, outside), sizes, strict=True)
        ]
        rows = np.concatenate(picks)
        order = np.argsort(rows)
        return rows[order], order < sizes[0]

    yield xy[ones].mean(axis=0), *chosen(ones, zeros)
    for centre in xy[rng.integers(len(xy), size=TRIES * count)]:
        inside, outside = patch(xy, centre, len(ones), gap)
        if len(outside) >= sizes[1] and admits(inside) and admits(outside):
            yield centre, *chosen(inside, outside)


def patch(xy: np.ndarray, centre: np.ndarray, size: int, gap: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the `size` rows nearest to a point, and the other rows that are at least `gap` from them all."""
    distance = np.hypot(*(xy - centre).T)
    order = np.argpartition(distance, size - 1)
    inside, outside = np.sort(order[:size]), np.sort(order[size:])
    radius = distance[order[size - 1]]
    near = distance[outside] < radius + gap
    if near.any():
        rim = inside[distance[inside] >= radius - gap]
        near[near] = scipy.spatial.KDTree(xy[rim]).query(xy[outside[near]])[0] < gap
    return inside, outside[~near]
