import geopandas as gpd
import numpy as np
import pytest
import shapely

from embercube.cube.errors import InputError
from embercube.cube.sources.vector.source import Vector
from embercube.cube.sources.versions import begin_run
from embercube.study.file import load_study
from tests.support.coded_layers import EAST, NORTH, square
from tests.support.stand_ins import read

PIXELS = [10, 30, 100, 1000]


def shapes_of(kind, pixel):
    """Return shapes in and around a square of 45 pixels, of which some lie on the pixels' edges."""
    rng = np.random.default_rng(0)
    points = rng.uniform(-15, 60, (40, 2))
    shapes = {
        "points": [*shapely.points(points), shapely.MultiPoint([(3.5, 4.2), (3.6, 4.1)])],
        "lines": [
            *shapely.linestrings(points[:, None] + rng.normal(0, 6, (40, 3, 2))),
            shapely.LineString([(2.5, 2), (2.5, 30)]),
        ],
        "polygons": [
            *shapely.buffer(shapely.points(points), rng.uniform(0.2, 7, 40), quad_segs=2),
            shapely.box(-30, 10, 20, 70) - shapely.box(4, 20, 15, 33),
        ],
    }[kind]
    return shapely.transform(np.array(shapes), lambda xy: xy * pixel + (EAST, NORTH))


def save(path, shapes, crs=32634, **columns):
    gpd.GeoDataFrame(columns, geometry=list(shapes), crs=32634).to_crs(crs).to_file(path)
    return path


def load(path, window, **settings):
    """Return the layer and values, having checked that the tiling does not matter."""
    begin_run()
    source = Vector(source="vector", path=str(path), **settings)
    found, arrays, _ = read(source, window)
    np.testing.assert_allclose(read(source, window, side=17)[1]["values"], arrays["values"], 1e-6, 1e-7)
    return found.layer, found.layer.decode(arrays)[0]


def centres(window):
    return shapely.points(*np.meshgrid(window.x, window.y))


def cells(window):
    return shapely.buffer(centres(window), window.pixel / 2, cap_style="square")


@pytest.mark.parametrize("pixel", PIXELS)
@pytest.mark.parametrize("kind", ["points", "lines", "polygons"])
def test_distance_and_density_match_shapely(tmp_path, kind, pixel):
    shapes, window = shapes_of(kind, pixel), square(45 * pixel, pixel)
    path = save(tmp_path / "a.gpkg", shapes, 4326 if pixel == 30 else 32634)
    expected = shapely.distance(centres(window)[..., None], shapes).min(axis=-1)
    np.testing.assert_allclose(load(path, window)[1], expected, 1e-6, 1e-4)
    shapes = [shapely.union_all(shapes)] if kind == "polygons" else shapely.get_parts(shapes)
    cell, shape = shapely.STRtree(shapes).query(cells(window).ravel(), "intersects")
    cut = shapely.intersection(cells(window).ravel()[cell], np.array(shapes)[shape])
    amounts = {
        "points": np.full(len(cut), 1e6),
        "lines": shapely.length(cut) * 1000,
        "polygons": shapely.area(cut),
    }
    expected = np.bincount(cell, amounts[kind], window.size).reshape(window.shape) / pixel**2
    np.testing.assert_allclose(load(path, window, measure="density")[1], expected, 1e-5, 1e-4)


def test_a_line_on_a_pixels_edge_counts_once_and_a_radius_averages(tmp_path):
    road = shapely.LineString([(EAST + 200, NORTH - 900), (EAST + 200, NORTH + 900)])
    path, window = save(tmp_path / "a.geojson", [road], 4326), square(400)
    assert (load(path, window, measure="density")[1] == 100 * (np.arange(40) == 20)).all()
    disc = np.hypot(*np.mgrid[-5:6, -5:6]) <= 5.5
    expected = np.pad(100 * disc.sum(axis=0) / disc.sum(), (15, 14))
    np.testing.assert_allclose(load(path, window, measure="density", radius_m=55)[1][7], expected, atol=1e-5)


@pytest.mark.parametrize("pixel", PIXELS)
@pytest.mark.parametrize("kind", ["points", "lines", "polygons"])
def test_classes_match_shapely_and_the_last_shape_wins(tmp_path, kind, pixel):
    shapes, window = shapes_of(kind, pixel), square(45 * pixel, pixel)
    shapes = shapes[:-1] if kind == "lines" else shapes
    path = save(tmp_path / "a.gpkg", shapes, FUEL=np.arange(len(shapes)) + 100)
    pixel_at, shape = shapely.STRtree(shapes).query(
        (centres if kind == "polygons" else cells)(window).ravel(), "intersects"
    )
    expected = np.zeros(window.size)
    np.maximum.at(expected, pixel_at, shape + 100)
    np.testing.assert_array_equal(load(path, window, column="fuel", background=0)[1].ravel(), expected)


def test_named_classes_are_numbered_and_blanks_are_missing(tmp_path):
    boxes = [shapely.box(EAST + x, NORTH, EAST + x + 10, NORTH + 40) for x in range(0, 40, 10)]
    layer, values = load(
        save(tmp_path / "a.shp", boxes, fuel=["pine", None, " heath", "pine "]), square(40), column="fuel"
    )
    assert layer.classes == {1: "heath", 2: "pine"}
    np.testing.assert_array_equal(values[0], [2, np.nan, 1, 2])


def test_shapes_beyond_the_projection_do_no_harm(tmp_path):
    near = gpd.GeoSeries([shapely.Point(EAST + 5, NORTH + 5)], crs=32634).to_crs(4326)[0]
    world = [near, shapely.LineString([(100, 0), (120, 1), (-160, -40)])]
    gpd.GeoSeries(world, crs=4326).to_file(tmp_path / "a.gpkg")
    np.testing.assert_allclose(load(tmp_path / "a.gpkg", square(30))[1][-1], [0, 10, 20], atol=1e-4)


def test_the_version_follows_the_shapes_of_the_year(tmp_path):
    shapes, source = shapes_of("points", 10), Vector(source="vector", path=str(tmp_path / "{year}.gpkg"))
    for year, own in ((2020, shapes), (2021, shapes), (2022, shapes[1:])):
        save(tmp_path / f"{year}.gpkg", own)
    first, second, third = (
        read(source, square(30), year)[0].inputs[0].version for year in (2020, 2021, 2022)
    )
    assert source.yearly and first == second != third


@pytest.mark.parametrize(
    ("shapes", "settings", "message"),
    [
        ([shapely.Point(EAST, NORTH)], {"column": "fual"}, "no column 'fual'.*fuel"),
        ([shapely.box(EAST, NORTH, EAST + 9, NORTH + 9)], {"column": "fuel"}, "holds fractions"),
        ([shapely.Point(EAST, 100)], {}, "does not reach the study area"),
        (
            [shapely.Point(EAST, NORTH) | shapely.box(EAST + 1, NORTH, EAST + 9, NORTH + 9)],
            {"measure": "density"},
            "points and polygons",
        ),
        ([None], {}, "holds no point, line or polygon"),
    ],
)
def test_bad_input_is_explained(tmp_path, shapes, settings, message):
    with pytest.raises(InputError, match=message):
        load(save(tmp_path / "a.gpkg", shapes, fuel=[0.5]), square(30), **settings)


def test_a_study_of_the_users_own_files_fetches_no_water_mask():
    own = {"roads": {"source": "vector", "path": "a.gpkg"}, "dem": {"source": "terrain", "path": "a.tif"}}
    assert load_study({"descriptors": own}).water is None
    assert load_study({"descriptors": own | {"glo": {"source": "terrain"}}}).water.source == "worldcover"
