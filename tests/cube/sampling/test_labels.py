import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from embercube.cube.grid import Window
from embercube.cube.sampling.labels import Label, Scar, blocks, too_thin
from embercube.cube.sampling.settings import LabelSettings

WINDOW = Window(32634, -420_150, 50_000, -420_000, 50_170)


def ragged(seed, radius=350):
    """Blobs with holes and islands, around the window's centre."""
    random = np.random.default_rng(seed)
    centre = np.array([WINDOW.x.mean(), WINDOW.y.mean()])
    discs = [
        shapely.Point(centre + random.normal(0, 200, 2)).buffer(radius * random.random(), 3) for _ in range(7)
    ]
    return shapely.union_all(discs[:5]).difference(shapely.union_all(discs[5:]).buffer(-100))


def by_shapely(perimeter, settings):
    points = shapely.points(*np.meshgrid(WINDOW.x, WINDOW.y))
    distance, inside = shapely.distance(perimeter.boundary, points), shapely.contains(perimeter, points)
    expected = np.full(WINDOW.shape, Label.EDGE)
    expected[inside & (distance > settings.interior_m)] = Label.BURNED
    expected[~inside & (distance > settings.exclusion_m)] = Label.CONTROL
    expected[~inside & (distance > settings.margin_m)] = Label.OUTSIDE
    return expected


@given(st.integers(0, 1000), st.floats(0, 150), st.floats(0, 200), st.floats(201, 700), st.integers(7, 200))
def test_labels_equal_shapely_distances_for_any_tiling(seed, interior, exclusion, margin, side):
    settings = LabelSettings(interior_m=interior, exclusion_m=exclusion, margin_m=margin)
    scar = Scar(ragged(seed))
    labels = np.empty(WINDOW.shape, np.int8)
    for tile in WINDOW.tiles(side):
        labels[tile.within(WINDOW)] = scar.labels(tile, settings)
    np.testing.assert_array_equal(labels, by_shapely(scar.perimeter, settings))


@pytest.mark.parametrize("interior", [0, 30])
def test_a_centre_exactly_at_a_distance_is_not_beyond_it(interior):
    settings = LabelSettings(interior_m=interior, exclusion_m=100, margin_m=300)
    square = shapely.box(WINDOW.x[50], WINDOW.y[90], WINDOW.x[100], WINDOW.y[40])
    np.testing.assert_array_equal(Scar(square).labels(WINDOW, settings), by_shapely(square, settings))


def test_other_burns_and_water_take_pixels_from_the_right_class():
    settings = LabelSettings(exclusion_m=100, margin_m=900)
    west, south, east, north = WINDOW.bounds
    earlier, later = shapely.box(west, south, west + 800, north), shapely.box(west, north - 700, east, north)
    water = np.zeros(WINDOW.shape, bool)
    water[75:] = True
    plain = by_shapely(ragged(1), settings)
    labels = Scar(ragged(1), (earlier,), (later,)).labels(WINDOW, settings, water)
    x, y = np.meshgrid(WINDOW.x, WINDOW.y)
    before, after = shapely.contains_xy(earlier, x, y), shapely.contains_xy(later, x, y)
    np.testing.assert_array_equal(labels == Label.BURNED, (plain == Label.BURNED) & ~before & ~water)
    np.testing.assert_array_equal(
        labels == Label.CONTROL, (plain == Label.CONTROL) & ~before & ~after & ~water
    )
    assert {Label.REBURN, Label.OTHER_FIRE, Label.WATER} <= set(np.unique(labels))


@pytest.mark.parametrize("block_m", [50, 500, 333.3])
def test_blocks_are_the_squares_of_the_zone(block_m):
    numbers = np.empty(WINDOW.shape, int)
    for tile in WINDOW.tiles(64):
        numbers[tile.within(WINDOW)] = blocks(tile, WINDOW, block_m)
    x, y = np.meshgrid(WINDOW.x // block_m, WINDOW.y // block_m)
    squares = set(zip(x.flat, y.flat, strict=True))
    assert len(squares) == len(np.unique(numbers)) == len(set(zip(x.flat, y.flat, numbers.flat, strict=True)))
    assert numbers.min() == 0


def test_a_long_strip_is_too_thin_only_below_twice_the_interior_distance():
    assert too_thin(shapely.box(0, 0, 50_000, 59), 30)
    assert not too_thin(shapely.box(0, 0, 50_000, 62), 30)
