import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from embercube.cube.batches import batches, merge_overlaps
from embercube.cube.errors import InputError
from embercube.cube.grid import TILE, Window, study_area


@pytest.mark.parametrize(
    ("lon", "lat", "epsg"), [(23.7, 38.1, 32634), (-71.3, -33.2, 32719), (24.01, 0.2, 32635)]
)
def test_a_study_area_lies_on_the_lattice_of_its_zone(lon, lat, epsg):
    area = study_area("a", shapely.Point(lon, lat).buffer(0.03), 10_000)
    assert area.window.epsg == epsg
    assert area.grid.top % TILE == area.grid.left % TILE == 0
    assert shapely.union_all([shapely.box(*t.bounds) for t in area.tiles]).covers(area.perimeter.buffer(9999))


def test_tiles_wholly_outside_the_study_area_are_left_out():
    area = study_area("a", shapely.LineString([(22, 38), (23, 39)]).buffer(0.01), 1000)
    assert len(area.tiles) < len(area.window.tiles()) / 3


def test_a_fijian_fire_at_the_antimeridian_is_refused_with_the_reason():
    with pytest.raises(InputError, match=r"Taveuni reaches the antimeridian"):
        study_area("Taveuni", shapely.Point(179.95, -16.8).buffer(0.01), 10_000)
    assert study_area("Nadi", shapely.Point(177.5, -17.8).buffer(0.01), 10_000).window.epsg == 32760


@given(st.sets(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=1), st.integers(1, 40))
def test_batches_hold_each_tile_once_and_use_every_worker(cells, slots):
    tiles = [Window(32634, r * TILE, c * TILE, (r + 1) * TILE, (c + 1) * TILE) for r, c in sorted(cells)]
    shares = batches(tiles, [list(range(len(tiles)))], 4, slots)
    assert sorted(number for share in shares for number in share) == list(range(len(tiles)))
    assert all(np.ptp([tiles[number].cell for number in share], axis=0).max() < 4 for share in shares)
    assert len(shares) >= 0.8 * min(slots, len(tiles))


@given(st.lists(st.tuples(*[st.integers(0, 30)] * 2, *[st.integers(1, 12)] * 2), min_size=1, max_size=12))
def test_merged_windows_are_disjoint_and_cover_their_members(boxes):
    windows = [Window(1, top, left, top + height, left + width) for top, left, height, width in boxes]
    merged = merge_overlaps(windows)
    assert sorted(n for members in merged.values() for n in members) == list(range(len(windows)))
    assert all(hull.overlap(windows[n]) == windows[n] for hull, members in merged.items() for n in members)
    assert not any(a.overlap(b).size for a in merged for b in merged if a != b)
