"""Spans and their statistics, against shapely and NumPy."""

import numpy as np
import shapely

from embercube.cube.geometry import with_short_edges
from embercube.cube.grid import Window
from embercube.cube.spans import Outlines, as_pixels, by_window, cut
from embercube.cube.zonal import Stretches

WINDOW = Window(32634, -150, -70, -20, 90)
CENTRES = np.random.default_rng(0).uniform((-800, 100), (1000, 1600), (40, 2))
RINGS = shapely.difference(*(shapely.buffer(shapely.points(CENTRES), radius) for radius in (601, 93)))
INSIDE = shapely.contains_xy(RINGS[:, None, None], *np.meshgrid(WINDOW.x, WINDOW.y))


def test_overlapping_polygons_come_in_batches_with_the_centres_that_shapely_finds():
    batches = [outlines for _, outlines in by_window(RINGS, [WINDOW])]
    assert len(batches) > 1
    pixels = np.hstack([as_pixels(outlines.spans(WINDOW)) for outlines in batches])
    np.testing.assert_array_equal(pixels.T - (0, WINDOW.top, WINDOW.left), np.argwhere(INSIDE))


def test_statistics_of_many_classes_and_of_values_with_a_large_mean():
    random = np.random.default_rng(1)
    kept, codes = random.random(WINDOW.shape) < 0.5, random.integers(-150, 150, WINDOW.shape)
    values = np.where(codes % 5, 1e6 + random.standard_normal(WINDOW.shape), np.nan).astype(np.float32)
    spans = cut(Outlines.of(RINGS).spans(WINDOW), WINDOW, kept)
    stretches = Stretches.of(spans, spans[:, 1] - WINDOW.top, spans[:, 2] - WINDOW.left)
    moments, classes = stretches.moments(values[:, None]), stretches.classes(codes[:, None])
    assert len(stretches.polygons) == len(RINGS)
    for row, inside in enumerate(INSIDE & kept):
        own = values[inside & ~np.isnan(values)].astype(float)
        expected = len(own), own.mean(), own.var() * len(own), own.min(), own.max()
        np.testing.assert_allclose(moments[:, row, 0], expected, rtol=1e-9)
        found = {code: counts[row] for code, counts in classes.items() if counts[row]}
        assert found == dict(zip(*np.unique(codes[inside], return_counts=True), strict=True))


def test_long_edges_get_the_vertices_that_shapely_gives_them():
    holed = shapely.box(2000, 0, 3000, 900) - shapely.box(2100, 100, 2900, 800)
    shapes = np.array(
        [None, RINGS[0], shapely.box(0, 0, 500, 10), holed, shapely.union(holed, RINGS[0].centroid.buffer(1))]
    )
    assert list(with_short_edges(shapes, 200)) == list(shapely.segmentize(shapes, 200))
