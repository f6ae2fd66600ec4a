"""Composites from ItemCollection files."""

import json

import numpy as np
import pytest
import rasterio
import shapely
from pydantic import ValidationError
from pyproj import Transformer

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.cube.errors import InputError, SourceError
from embercube.cube.grid import Window, reproject
from embercube.cube.io import cog
from embercube.cube.sources.base import Request
from embercube.cube.sources.sentinel2 import composite, source
from embercube.cube.sources.sentinel2.source import Sentinel2
from embercube.demo.sentinel2_files import scene_item, write_items, write_scene
from tests.support.sentinel2_scenes import (
    INNER,
    SCENE,
    Built,
    blend,
    day,
    expected,
    flat,
    noisy,
    observe,
    pick,
)


@pytest.fixture
def scene(tmp_path):
    def write(when, pixels, window=SCENE, **options):
        return write_scene(
            tmp_path, window, day(when) if isinstance(when, int) else when, pixels, block=64, **options
        )

    return write


@pytest.fixture
def build(tmp_path):
    return lambda items, *where, **settings: Built(
        write_items(tmp_path / "items.json", items), *where, **settings
    )


@pytest.mark.parametrize("count", [1, 2, 7, 37])
def test_summaries_match_numpy(scene, build, count):
    pixels = [noisy(seed) for seed in range(count)]
    built = build([scene(360 // count * n, p) for n, p in enumerate(pixels)], bands=["B11", "red"])
    assert built.found.layer.bands[:5] == ("ndvi_p10", "ndvi_p50", "ndvi_p90", "ndvi_mean", "ndvi_std")
    assert built.found.layer.bands[-2:] == ("B11_p50", "B04_p50")
    built.matches(expected([observe(p, INNER) for p in pixels], bands=["B11", "B04"]))
    assert not built.notes


def test_values_depend_on_neither_window_nor_memory(scene, build, monkeypatch):
    shifted = Window(SCENE.epsg, *(edge + 37 for edge in SCENE[1:5]))
    places = [SCENE, shifted, SCENE, shifted]
    items = [scene(n * 5, noisy(n), place) for n, place in enumerate(places)]
    wide = Window(SCENE.epsg, SCENE.top - 9, SCENE.left - 8, SCENE.bottom + 50, SCENE.right + 51)
    whole = build(items, wide)
    whole.matches(expected([observe(noisy(n), wide, place) for n, place in enumerate(places)]))
    build(items, wide, side=128).equals(whole)
    monkeypatch.setattr(composite, "STACK_BYTES", 100_000)
    monkeypatch.setattr(cog, "KEPT_IN_MEMORY", 0)
    monkeypatch.setattr(source, "WAITING_BYTES", 0)
    build(items, wide).equals(whole)
    build(items, wide, threads=3).equals(whole)


def coordinates(window, step, epsg):
    """Digital numbers that grow by 1 for each metre east (B08, B11) or north (B04, B12) in another zone."""
    x, y = np.meshgrid(window.x.reshape(-1, step).mean(axis=1), window.y.reshape(-1, step).mean(axis=1))
    x, y = Transformer.from_crs(window.epsg, epsg, always_xy=True).transform(x, y)
    return np.rint(x % 20_000).astype(int) + 1, np.rint(y % 20_000).astype(int) + 1


@pytest.mark.parametrize(
    ("ours", "theirs", "lon", "lat"),
    [
        (32634, 32634, 23.9, 38.05),
        (32634, 32635, 24.0, 38.05),
        (32719, 32719, -71.1, -33.1),
        (32719, 32619, -71.1, -33.1),
    ],
)
def test_pixels_keep_their_place_in_any_zone_and_hemisphere(scene, build, ours, theirs, lon, lat):
    point = shapely.Point(lon, lat)
    window = Window.around(ours, reproject(point, 4326, ours).bounds, 500)
    top, left = Window.around(theirs, reproject(point, 4326, theirs).bounds)[1:3]
    place = Window(theirs, top - 80, left - 80, top + 80, left + 80)
    (b08, b04), (b11, b12) = coordinates(place, 1, ours), coordinates(place, 2, ours)
    pixels = {"B04": b04, "B08": b08, "B11": b11, "B12": b12, "SCL": np.full(b11.shape, 5)}
    items = [scene(0, pixels, place, baseline="03.00")]
    built = build(items, window, indices=[], bands=["B08", "B11", "B04", "B12"])
    x, y = np.meshgrid(window.x % 20_000 + 1, window.y % 20_000 + 1)
    np.testing.assert_allclose(built.values * 10_000, [x, x, y, y], atol=0.6)
    build(items, window, side=32, indices=[], bands=["B08", "B11", "B04", "B12"]).equals(built)


def test_red_above_near_infrared_gives_negative_ndvi(scene, build):
    np.testing.assert_allclose(build([scene(0, flat(0.3, 0.1, classes=5))])["ndvi_p50"], -0.5, atol=1e-6)


def test_the_offset_follows_the_baseline_and_layout_not_the_date(scene, build):
    kinds = [
        {"baseline": "02.14"},
        {"baseline": "05.00"},
        {"baseline": "05.00", "layout": "earth-search"},
        {"baseline": "05.00", "layout": "earth-search-legacy"},
        {"baseline": "02.14", "layout": "earth-search-legacy"},
    ]
    built = build(
        [scene(day(n, 2020), flat(), **kind) for n, kind in enumerate(kinds)], year=2020, bands=["B04"]
    )
    assert (built.count == 5).all() and not built.notes
    np.testing.assert_allclose(built["ndvi_std"], 0, atol=1e-6)
    np.testing.assert_allclose(built["B04_p50"], 0.05, atol=1e-6)


@pytest.mark.parametrize(("stored", "stated"), [(0, False), (0, None), (1000, True)])
def test_a_mislabelled_offset_is_found_and_reported_in_every_window(scene, build, stored, stated):
    # The window itself holds only bright soil, which could be read either way.
    soil = np.indices(SCENE.shape)[1] < 100
    pixels = flat(np.where(soil, 2500, 400) + stored, 3500 + stored, np.where(soil, 5, 4))
    item = scene(0, pixels, layout="earth-search")
    if stated is not None:
        item["properties"]["earthsearch:boa_offset_applied"] = stated
    built = build([item], INNER._replace(right=SCENE.left + 60), bands=["B04"])
    np.testing.assert_allclose(built["B04_p50"], 0.25, atol=1e-6)
    assert "offset" in built.notes[item["id"]]


def test_a_rightly_flagged_offset_is_kept_and_the_setting_overrules(scene, build):
    item = scene(0, flat(), layout="earth-search")
    item["properties"]["earthsearch:boa_offset_applied"] = False
    np.testing.assert_allclose(build([item], bands=["B04"])["B04_p50"], 0.05, atol=1e-6)
    np.testing.assert_allclose(build([item], bands=["B04"], offset=0)["B04_p50"], 0.15, atol=1e-6)


@pytest.mark.parametrize(("baseline", "clear"), [("03.01", [2, 4, 5, 6, 7]), ("04.00", [4, 5, 6, 7])])
def test_burn_scar_classes_count_as_clear(scene, build, baseline, clear):
    classes = np.indices(SCENE.shape)[1] // 2 % 12
    built = build([scene(0, flat(classes=classes), baseline=baseline)])
    np.testing.assert_array_equal(built.count, np.isin(classes, clear)[INNER.within(SCENE)])


@pytest.mark.parametrize("strips", [True, False])
def test_only_the_newest_processing_counts(scene, build, strips):
    cloud = np.where(np.indices(SCENE.shape)[0] < 100, 9, 4)
    items = [scene(0, flat(nir=0.15), baseline="02.14"), scene(0, flat(classes=cloud), baseline="05.00")]
    for item in [] if strips else items:
        del item["properties"]["s2:datastrip_id"]
    built = build(items)
    assert [found.id for found in built.found.inputs] == [items[1]["id"]]
    built.equals(build(items[1:]))


def test_parts_from_two_ground_stations_merge_and_count_once(scene, build):
    rows = np.indices(SCENE.shape)[0]
    parts = [flat(classes=np.where(rows < 140, 4, 0)), flat(classes=np.where(rows >= 100, 4, 0))]
    built = build([scene(0, parts[0]), scene(0, parts[1], strip_seconds=20)])
    assert len(built.found.inputs) == 2
    assert (built.count == 1).all()


def test_overlapping_tiles_count_once_and_fill_each_others_clouds(scene, build):
    west, east = SCENE._replace(right=SCENE.left + 160), SCENE._replace(left=SCENE.left + 100)
    cloud = np.where(np.indices(east.shape)[1] < 30, 8, 4)
    items = [
        scene(0, flat(window=west), west, tile="34AAA"),
        scene(0, flat(classes=cloud, window=east), east, tile="34ZZZ"),
    ]
    assert (build([*items, scene(5, flat())]).count == 2).all()


@pytest.mark.parametrize("damage", ["truncated", "missing", "garbage", "unlisted"])
def test_an_unreadable_scene_is_skipped_and_named(scene, build, tmp_path, damage):
    items = [scene(n, noisy(n)) for n in range(4)]
    path = tmp_path / items[1]["assets"]["B11"]["href"]
    if damage == "unlisted":
        del items[1]["assets"]["B11"]
    elif damage == "missing":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:9000] if damage == "truncated" else b"<html>Oops</html>")
    built = build(items)
    assert list(built.skipped) == [items[1]["id"]] and "B11" in built.skipped[items[1]["id"]]
    built.equals(build(items[:1] + items[2:]))
    built.source.check(built.found, built.skipped)
    with pytest.raises(SourceError, match="2 of 4 Sentinel-2 scenes"):
        built.source.check(built.found, built.skipped | {items[2]["id"]: "damaged"})


def test_a_damaged_block_costs_only_its_own_pixels(scene, build, tmp_path):
    items = [scene(n, noisy(n)) for n in range(3)]
    with (tmp_path / items[1]["assets"]["B08"]["href"]).open("r+b") as file:
        file.seek(50_000)
        file.write(bytes(100))
    built = build(items)
    assert list(built.skipped) == [items[1]["id"]]
    lost = expected([observe(noisy(n), INNER) for n in range(3)])[1] - built.count
    assert 0 < lost.sum() <= 64 * 64
    build(items, side=128).equals(built)


def listing(tmp_path, months, window=SCENE, **settings):
    hrefs = {band: f"{band}.tif" for band in ("B04", "B08", "B11", "B12", "SCL")}
    items = [scene_item(window, day(0).replace(month=month), hrefs) for month in months]
    catalog = write_items(tmp_path / "items.json", items)
    return Sentinel2(catalog=str(catalog), **settings).find(Request(window.tiles(), 2023))


def test_a_missing_season_stops_a_years_catalogue_but_not_a_selection(tmp_path):
    without_summer = [1, 2, 3, 4, 5, 9, 10, 11, 12]
    with pytest.raises(InputError, match=r"June, July, August .* 1 1 1 1 1 0 0 0 1 1 1 1.*require_seasons"):
        listing(tmp_path, without_summer)
    facts = listing(tmp_path, without_summer, require_seasons=False).facts
    assert facts["scenes_per_month"] == [1, 1, 1, 1, 1, 0, 0, 0, 1, 1, 1, 1]
    assert facts["coverage"] > 0.999 and facts["download_bytes"] > 9 * SCENE.size
    assert "January" in listing(tmp_path, [6, 8]).facts["missing_months"]
    with pytest.raises(InputError, match="season"):
        listing(tmp_path, [6, 8], require_seasons=True)


def test_the_polar_night_is_no_missing_season(tmp_path):
    lapland = Window(32634, -760_000, 50_000, -759_900, 50_100)
    assert "missing_months" not in listing(tmp_path, range(2, 11), lapland).facts


def test_other_years_never_enter(scene, build):
    built = build([scene(0, flat()), scene(day(0, 2024), flat()), scene(day(0, 2022), flat())])
    assert (built.count == 1).all()
    with pytest.raises(InputError, match="no Sentinel-2 L2A scene of 2021"):
        build([scene(0, flat())], year=2021)


def test_a_changed_file_changes_its_input(scene, build):
    before = build([scene(0, flat())]).found.inputs[0]
    after = build([scene(0, noisy(0))]).found.inputs[0]
    assert before.id == after.id and before.version != after.version and len(after.paths) == 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,date", "is not JSON"),
        ('{"type": "Catalog"}', "no list of `features`"),
        ('{"features": []}', "no Sentinel-2 L2A item"),
        ('{"features": [{"id": "x", "properties": {}}]}', "Item 1 .* has no 'assets'"),
        (None, "there is no file"),
    ],
)
def test_a_bad_catalogue_is_explained(tmp_path, content, message):
    if content:
        (tmp_path / "items.json").write_text(content)
    with pytest.raises(InputError, match=message):
        Built(tmp_path / "items.json")


def test_settings_take_any_spelling_and_refuse_unknown_names():
    settings = Sentinel2(catalog="Earth Search", indices="NDVI", bands=["b4", "red", "b8a"])
    assert (settings.catalog, settings.indices, settings.bands) == ("earth-search", ("ndvi",), ("B04", "B8A"))
    for bad, message in [
        ({"indices": ["ndvii"]}, "'ndvi'"),
        ({"bands": ["B10"]}, "B8A"),
        ({"indices": []}, "empty"),
    ]:
        with pytest.raises(ValidationError, match=message):
            Sentinel2(**bad)


def test_real_multi_band_scenes_in_three_crss_match_numpy(shared_data, build):
    window = Window.around(32630, (462_000, 5_617_000, 465_000, 5_620_000))
    names, items, observations = ["B02", "B03", "B04", "B08", "SCL"], [], []
    for path in sorted((shared_data / "s2-exeter").glob("*.tif")):
        asset = {"href": str(path), "eo:bands": [{"name": name} for name in names]}
        properties = {"datetime": f"{path.name[4:14]}T11:21:00Z"}
        items.append({"id": path.stem, "properties": properties, "assets": {"data": asset}})
        with rasterio.open(path) as file:
            to_file = Transformer.from_crs(32630, file.crs.to_wkt(), always_xy=True)
            columns, rows = ~file.transform @ to_file.transform(*np.meshgrid(window.x, window.y))
            pixels = dict(zip(names, file.read(), strict=True))
        clear = np.isin(pick(pixels.pop("SCL"), rows, columns), [4, 5, 6, 7])
        reflectance = {
            band: (blend(values, rows, columns) - 1000).clip(1) / 1e4 for band, values in pixels.items()
        }
        observations.append({band: np.where(clear, values, np.nan) for band, values in reflectance.items()})
    built = build(items, window, 2024, indices=["ndvi"], bands=["B02"])
    values, count = expected(observations, ["ndvi"], ["B02"])
    same = built.count == count  # A centre within a millimetre of a pixel's edge may fall on either side.
    assert same.mean() > 0.9999 and count.max() >= 3 and not built.notes
    np.testing.assert_allclose(built.values[:, same], values[:, same], atol=1e-4)
    with pytest.raises(InputError, match=r"have no B11.*indices"):
        build(items, window, 2024)


@pytest.mark.parametrize("flag", [True, False])
def test_real_earth_search_scenes_get_no_double_offset(shared_data, build, flag):
    items = []
    for path in sorted((shared_data / "s2-earth-search").glob("*/*.json")):
        items.append(json.loads(path.read_text()))
        items[-1]["links"].append({"rel": "self", "href": str(path)})
        items[-1]["properties"]["earthsearch:boa_offset_applied"] = flag
    window = Window.around(32633, (560_000, 5_150_000, 566_000, 5_156_000))
    built = build(items, window, indices=["ndvi"], bands=["B04"])
    assert 0.7 < np.nanmedian(built["ndvi_p50"]) < 0.92
    assert 0.015 < np.nanmedian(built["B04_p50"]) < 0.06
    assert not built.skipped and bool(built.notes) != flag


def test_a_build_names_a_skipped_scene_and_fails_on_too_many(scene, tmp_path):
    items = [scene(n, noisy(n)) for n in range(4)]
    scar = reproject(shapely.box(*INNER.bounds).centroid.buffer(200), INNER.epsg, 4326)
    (tmp_path / "fire.geojson").write_text(shapely.to_geojson(scar))
    study = {
        "fires": [{"path": str(tmp_path / "fire.geojson"), "name": "oak", "date": "2024-07-01"}],
        "labels": {"margin_m": 800, "water": False},
        "descriptors": {
            "s2": {"source": "sentinel2", "catalog": str(write_items(tmp_path / "items.json", items))}
        },
    }
    (tmp_path / items[0]["assets"]["B08"]["href"]).write_bytes(b"II*\0")
    cube = ec.open_cube(ec.build(study, tmp_path / "out", runner=InlineRunner()).cubes["oak"])
    window = Window.around(INNER.epsg, (cube.x[-150], cube.y[-1], cube.x[-1], cube.y[-150]))
    answer, _ = expected([observe(noisy(n), window) for n in (1, 2, 3)])
    np.testing.assert_allclose(cube.s2.sel(x=window.x, y=window.y), answer, atol=1e-5)
    recorded = "".join(path.read_text() for path in (tmp_path / "out").rglob("*.json"))
    assert f"{items[0]['id']}/B08.tif is not a readable image" in recorded
    (tmp_path / items[1]["assets"]["B08"]["href"]).write_bytes(b"II*\0")
    with pytest.raises(OSError, match="2 of 4 Sentinel-2 scenes"):
        ec.build(study, tmp_path / "out", runner=InlineRunner())
