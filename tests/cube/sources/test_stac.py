import json

import numpy as np
import pytest
import rasterio

from embercube.cube.errors import InputError, SourceError
from embercube.cube.grid import Window
from embercube.cube.sources.stac import source as module
from embercube.cube.sources.stac.source import Stac
from embercube.cube.sources.versions import begin_run
from tests.support.coded_layers import coordinates, square, stac_item
from tests.support.servers.files import TOKEN_PATH, FileServer
from tests.support.servers.stac import stac_api
from tests.support.stand_ins import read

GROUND = square(3000)
SMALL = square(300)


def catalog(folder, items):
    (folder / "items.json").write_text(json.dumps({"type": "FeatureCollection", "features": items}))
    return str(folder / "items.json")


def load(where, window=SMALL, year=2022, side=1024, **settings):
    begin_run()
    found, arrays, _ = read(Stac(source="stac", catalog=where, **settings), window, year, side=side)
    return found, found.layer.decode(arrays)


def flat(value, dtype="float32"):
    return np.full((1, *SMALL.shape), value, dtype)


@pytest.mark.parametrize("pixel", [10, 30, 100, 1000])
def test_the_tiles_of_a_pass_join_without_seams_at_any_pixel_size(tmp_path, pixel):
    items = [
        stac_item(
            tmp_path, f"{day}-{number}", "radar", part, {"xy": coordinates(part) + day},
            f"2022-06-0{day}T10:00:{number:02d}Z", **{"sat:orbit_state": "ascending"},
        )
        for day in (1, 3)
        for number, part in enumerate(GROUND.tiles(233))
    ]  # fmt: skip
    where, window = catalog(tmp_path, items), square(3000, pixel)
    found, values = load(where, window, assets="xy")
    assert found.layer.bands == ("xy_b1_mean", "xy_b2_mean") and found.facts["steps"] == 2
    np.testing.assert_allclose(values, coordinates(window) + 2, atol=1e-3)
    np.testing.assert_array_equal(load(where, window, side=window.shape[0] * 2 // 3, assets="xy")[1], values)


@pytest.mark.parametrize("most", [32_000_000, 2000])
def test_reductions_match_numpy_over_the_year_months_and_query(tmp_path, monkeypatch, most):
    monkeypatch.setattr(module, "MOST_VALUES", most)
    stored = np.random.default_rng(0).integers(0, 9, (8, 1, *SMALL.shape), "int16")
    times = [f"2022-0{month}-01T00:00:00Z" for month in (5, 6, 7, 8, 9, 1)] + ["2023-06-01T00:00:00Z"] * 2
    band = {"scale": 0.5, "offset": -1, "nodata": 0, "unit": "K"}
    items = [
        stac_item(tmp_path, f"i{number}", "c", SMALL, {"VV": values}, time, band=band, cloud=number)
        for number, (values, time) in enumerate(zip(stored, times, strict=True))
    ]
    steps = np.where(stored[1:5] == 0, np.nan, stored[1:5] * 0.5 - 1)
    settings = {"assets": "vv", "months": [5, 6, 7, 8, 9], "query": {"cloud": {"gte": 1}}}
    for names in (["mean", "min", "std"], ["median"]):
        found, values = load(catalog(tmp_path, items), reduce=names, **settings)
        assert found.layer.bands == tuple(f"vv_{name}" for name in names) and found.layer.units[0] == "K"
        np.testing.assert_allclose(
            values, [getattr(np, f"nan{name}")(steps, 0)[0] for name in names], atol=1e-6
        )


def test_yearly_classes_come_from_their_own_year_through_an_api_with_tokens(tmp_path):
    with FileServer(tmp_path, token_seconds=600) as files:
        items = []
        for year in (2021, 2022, 2023):
            classes = np.where(coordinates(SMALL)[:1] < 100, 10, year - 2020).astype("uint8")
            period = f"{year}-01-01T00:00:00Z", f"{year + 1}-01-01T00:00:00Z"
            items.append(
                stac_item(tmp_path, f"y{year}", "cover", SMALL, {"data": classes}, period, f"{files.url}/")
            )
        with stac_api(items, tmp_path) as api:
            settings = {"collection": "cover", "assets": "data", "categorical": True, "nodata": [0, 10]}
            with pytest.raises(SourceError, match=r"access was refused.*may need an account"):
                load(api.url, **settings)
            settings["token_url"] = files.url + TOKEN_PATH
            files.fail("503", times=1, match="y2022")
            found, values = load(api.url, **settings)
            assert [item.id for item in found.inputs] == ["y2022"] and "secret" not in repr(found)
            np.testing.assert_array_equal(values, np.where(coordinates(SMALL)[:1] < 100, np.nan, 2))
            assert np.nanmax(load(api.url, as_of=2021, **settings)[1]) == 1
            with pytest.raises(InputError, match="no item of 2024 here"):
                load(api.url, year=2024, **settings)


def test_an_items_own_token_is_used_but_not_recorded_and_a_lost_file_is_no_hole(tmp_path):
    with FileServer(tmp_path, token_seconds=600) as files:
        items = [
            stac_item(
                tmp_path, f"i{n}", "c", SMALL, {"a": flat(n)}, f"2022-06-0{n}T00:00:00Z", f"{files.url}/"
            )
            for n in (1, 2)
        ]
        for item in items:
            item["assets"]["a"]["href"] += f"?{files.issue_token()['token']}"
        found, values = load(where := catalog(tmp_path, items), assets="a", scale=2, offset=1)
        assert (values == 4).all() and "secret" not in repr(found)
        (tmp_path / "c/i2_a.tif").unlink()
        with pytest.raises(SourceError, match=r"i2_a\.tif.*does not exist"):
            load(where, assets="a")


def test_bad_input_is_explained(tmp_path):
    item = stac_item(tmp_path, "i", "c", SMALL, {"vv": flat(0.5)}, "2022-06-01T00:00:00Z")
    with pytest.raises(InputError, match=r"no asset 'vvv'.*Did you mean 'vv'"):
        load(catalog(tmp_path, [item]), assets="vvv")
    with pytest.raises(InputError, match="no class codes"):
        load(catalog(tmp_path, [item]), assets="vv", categorical=True)
    with pytest.raises(InputError, match=r"Item 2 of .* is not a valid STAC item"):
        load(catalog(tmp_path, [item, {"id": "x"}]), assets="vv")


def test_an_offset_that_earth_search_has_removed_is_not_applied_again(shared_data):
    folder = shared_data / "s2-earth-search/S2B_33TWM_20230813_0_L2A"
    [path] = folder.glob("*.json")
    with rasterio.open(folder / json.loads(path.read_text())["assets"]["red"]["href"]) as file:
        stored = file.read(1, masked=True)
        window = Window.around(32633, file.bounds, pixel=1000)
    values = load(str(path), window, 2023, assets="red")[1]
    assert np.nanmean(values) == pytest.approx(stored.mean() / 10_000, rel=0.03)
