from hypothesis import given, settings
from hypothesis import strategies as st

from embercube.cube.batches import batches
from embercube.cube.grid import TILE, Window


def shared_out(window, slots, rim, side=6):
    tiles = window.tiles()
    return [
        [tiles[n] for n in batch] for batch in batches(tiles, [list(range(len(tiles)))], side, slots, rim)
    ]


def test_a_small_area_on_a_corner_is_split_only_if_its_source_has_small_blocks():
    window = Window(32634, -300, TILE - 300, 300, TILE + 300)
    assert len(shared_out(window, 4, rim=0)) == 4
    assert len(shared_out(window, 4, rim=1024)) == 1


def test_a_large_area_is_split_for_every_worker_despite_large_blocks():
    assert len(shared_out(Window(32634, 0, 0, 4 * TILE, 4 * TILE), 4, rim=1024)) == 4


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(1, 9000), st.integers(1, 9000), st.integers(1, 40), st.sampled_from([0, 1024]))
def test_each_tile_is_in_one_batch_of_bounded_extent(height, width, slots, rim):
    window = Window(32634, -77, 500, height - 77, width + 500)
    found = shared_out(window, slots, rim, side=4)
    assert sorted(tile for batch in found for tile in batch) == sorted(window.tiles())
    assert all(max(Window.hull(*batch).shape) <= 4 * TILE for batch in found)
