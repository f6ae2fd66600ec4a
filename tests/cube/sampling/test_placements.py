import numpy as np
import pandas as pd
import pytest
import shapely
from shapely.affinity import translate

from embercube.cube import scatter
from embercube.cube.sampling import placements
from embercube.cube.sampling.labels import Scar
from embercube.cube.sampling.placements import NoPlacement, draw_placements, draw_shifts
from embercube.cube.sampling.settings import LabelSettings
from embercube.zarr_store.layer import Layer
from tests.support.scars import blob, table_of, write_cube

SETTINGS = LabelSettings(exclusion_m=100, margin_m=1500, block_m=300)
EAST, NORTH = 512_000, 4_403_200  # where four tiles meet
PERIMETER = blob(np.random.default_rng(0), np.array([EAST, NORTH]), 400)
LAYERS = {
    "where": Layer(("x", "y")),
    "codes": Layer(("a", "b"), "int8", "scaled", extras={"scale": "float32"}),
}
SEA = shapely.box(EAST + 100, NORTH - 5000, EAST + 5000, NORTH + 5000)
GAP = shapely.box(EAST - 5000, NORTH + 250, EAST + 5000, NORTH + 5000)
EARLIER, LATER = (shapely.Point(EAST - 300, NORTH + north).buffer(120) for north in (-200, 100))
NOWHERE = shapely.Point(0, 0)


def mask(shape, tile):
    return shapely.contains_xy(shape, *np.meshgrid(tile.x, tile.y))


def make(folder, scar, sea=NOWHERE, gap=NOWHERE, settings=SETTINGS):
    """Return a cube whose values are their own coordinates."""

    def paint(tile):
        where = np.array(np.meshgrid(tile.x - EAST, tile.y - NORTH), np.float32)
        scale = np.where(mask(gap, tile), np.nan, 0.5).astype(np.float32)
        return {"where": {"values": where}, "codes": {"values": (where % 70).astype(np.int8), "scale": scale}}

    return write_cube(folder, scar, settings, LAYERS, paint, lambda tile: mask(sea, tile))[0]


def draw(cube, scar, count=30, seed=0, settings=SETTINGS):
    found = draw_placements(cube, scar, settings, (100, 300), count, np.random.default_rng(seed))
    return [(placement.east_m, placement.north_m, table_of(placement)) for placement in found]


@pytest.fixture(scope="module")
def coast(tmp_path_factory):
    scar = Scar(PERIMETER, (EARLIER,), (LATER,))
    return make(tmp_path_factory.mktemp("coast"), scar, translate(SEA, 100), GAP), scar


def test_each_placement_is_labelled_as_shapely_would_label_the_moved_scar(coast):
    found = draw(*coast)
    assert len(found) == 31 and found[0][:2] == (0, 0)
    for east, north, table in found:
        moved, points = translate(PERIMETER, east, north), shapely.points(table[["x", "y"]])
        edge, burned = shapely.distance(moved.boundary, points), table["burned"].to_numpy()
        assert (burned.sum(), (~burned).sum()) == (100, 300)
        assert not table.duplicated(["x", "y"]).any()
        assert (shapely.contains(moved, points) == burned).all()
        assert (
            edge[burned].min() > 30 and 100 < edge[~burned].min() < 120 and 430 < edge[~burned].max() <= 450
        )
        squares = ((table[["x", "y"]] - [east, north]) // 300).to_numpy() @ [1e6, 1]
        assert (pd.factorize(squares)[0] == pd.factorize(table["block"])[0]).all()


def test_features_are_those_stored_at_each_pixel(coast):
    table = pd.concat([table for _, _, table in draw(*coast)])
    where = table[["x", "y"]].to_numpy() - [EAST, NORTH]
    assert (table[["where_x", "where_y"]].to_numpy() == where).all()
    assert (table[["codes_a", "codes_b"]].to_numpy() == where % 70 / 2).all()


def test_water_gaps_and_other_fires_are_never_drawn_but_the_real_burn_is(coast):
    table = pd.concat([table for _, _, table in draw(*coast)])
    x, y, burned = (table[name].to_numpy() for name in ("x", "y", "burned"))
    for barred in (translate(SEA, 100), GAP, EARLIER):
        assert not shapely.contains_xy(barred, x, y).any()
    assert set(burned[shapely.contains_xy(LATER, x, y)]) == {True}
    assert set(burned[shapely.contains_xy(PERIMETER, x, y)]) == {True, False}


def test_placements_do_not_depend_on_how_much_is_read_at_once(coast, monkeypatch):
    whole = draw(*coast)
    monkeypatch.setattr(placements, "PIXELS_AT_ONCE", 3000)
    monkeypatch.setattr(scatter, "BYTES_AT_ONCE", 1)
    for one, other in zip(whole, draw(*coast), strict=True):
        assert one[:2] == other[:2] and one[2].equals(other[2])


def test_a_tiny_scar_gives_half_its_pixels_everywhere(tmp_path):
    scar = Scar(shapely.box(EAST, NORTH, EAST + 120, NORTH + 120))
    assert [table["burned"].sum() for _, _, table in draw(make(tmp_path, scar), scar)] == [18] * 31


@pytest.mark.parametrize("cover", ["sea", "gap"])
def test_the_real_scar_must_pass_the_same_rule(tmp_path, cover):
    cube = make(tmp_path, Scar(PERIMETER), **{cover: translate(SEA, -300)})
    with pytest.raises(NoPlacement, match="over half of the scar"):
        draw(cube, Scar(PERIMETER))


def test_an_island_yields_only_the_placements_that_fit(tmp_path):
    sea = PERIMETER.buffer(5000).difference(PERIMETER.buffer(250))
    found = draw(make(tmp_path, Scar(PERIMETER), sea), Scar(PERIMETER), count=99)
    assert all(not shapely.contains_xy(sea, table["x"], table["y"]).any() for _, _, table in found)
    assert max(np.hypot(east, north) for east, north, _ in found) < 700


def test_a_margin_without_room_for_controls_is_explained(coast):
    with pytest.raises(NoPlacement, match=r"Raise labels\.margin_m well above 1,667"):
        draw(*coast, settings=LabelSettings(margin_m=1500))


def test_the_real_place_is_as_likely_as_any_other_to_be_central():
    rng, ranks = np.random.default_rng(0), []
    for _ in range(3000):
        shifts = draw_shifts(350, 9, rng)
        assert np.hypot(*shifts.T).max() <= 700
        off_centre = np.hypot(*(shifts - shifts.mean(axis=0)).T)
        ranks.append((off_centre < off_centre[0]).sum())
    assert np.abs(np.bincount(ranks) / 3000 - 0.1).max() < 0.02
