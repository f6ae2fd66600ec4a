"""Which work this process does in about the time that a cluster takes to start."""

from collections.abc import Iterable, Sequence

from embercube.analysis import registry
from embercube.cube.grid import PIXEL_M, Window
from embercube.cube.sources.base import Found
from embercube.runs.recipe import Recipe

FEW_VALUES = 200_000_000
"""To read from sources or cubes."""
FEW_ROWS = 20_000
"""To evaluate, map and report."""


def values_in(tiles: Sequence[Window], found: Found | None) -> float:
    """Estimate the work on some tiles. A pixel of many bands, scenes or files counts for each."""
    pixels = sum(tile.size for tile in tiles)
    if found is None or not tiles:
        return pixels
    finer = max(tiles[0].pixel / (found.pixel_m or PIXEL_M), 1) ** 2
    return pixels * finer * max(len(found.layer.bands), len(found.inputs))


def have_few_values(recipes: Iterable[Recipe]) -> bool:
    work = (values_in(recipe.fire.area.tiles, found) for recipe in recipes for found in recipe.found.values())
    return sum(work) <= FEW_VALUES


def are_quick(experiments: Iterable[str], lightgbm: bool, estimator: object) -> bool:
    """Tell whether some experiments make few fits, all linear. Thousands would wait for the GIL."""
    is_slow = any(experiment.slow for experiment in registry.with_needs(list(experiments)))
    return estimator is None and not lightgbm and not is_slow
