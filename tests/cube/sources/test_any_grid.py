"""The services' sources, and a plug-in that knows only 10 m UTM, on other grids."""

import numpy as np
import pytest
import rasterio.warp
import shapely
from rasterio.enums import Resampling

from embercube.cube.area import place_area
from embercube.cube.errors import InputError
from embercube.cube.grid import TILE, Window, transformer
from embercube.cube.sources import any_grid, regrid
from embercube.cube.sources.alphaearth import AlphaEarth
from embercube.cube.sources.base import Found, Input, NoCoverage, Request, Source, Tile
from embercube.cube.sources.sentinel2.source import Sentinel2
from embercube.cube.sources.tessera import Tessera
from embercube.demo import alphaearth_files, tessera_files
from embercube.demo.sentinel2_files import write_items, write_scene
from embercube.zarr_store.layer import Layer
from tests.support import stand_ins
from tests.support.sentinel2_scenes import day, noisy

LAND = Window(32634, -410_800, 50_000, -410_500, 50_300)
"""3 km square, on the corner of four tiles."""
ALBERS = "+proj=aea +lat_1=35 +lat_2=42 +lat_0=38 +lon_0=10 +datum=WGS84 +units=m"


def read(source, window, side=TILE):
    """Return what was found, and the decoded window, read in squares of `side` that share no call."""
    found = any_grid.find(source, Request(window.tiles(), 2023))
    arrays = found.layer.empty(window.shape)
    for group in [window.tiles()] if side == TILE else [[part] for part in window.tiles(side)]:
        tiles = list(any_grid.read(source, found, group))
        assert sorted(tile.window for tile in tiles) == group
        for tile in tiles:
            assert {name: array.dtype.name for name, array in tile.arrays.items()} == found.layer.dtypes
            for name, array in tile.arrays.items():
                arrays[name][..., *tile.window.within(window)] = array
    return found, arrays


def averaged(values, source, window):
    """GDAL's area mean."""
    out = np.full((len(values), *window.shape), np.nan, np.float32)
    grids = {"src_transform": source.transform, "src_crs": source.crs}
    grids |= {"dst_transform": window.transform, "dst_crs": window.crs}
    rasterio.warp.reproject(values, out, src_nodata=np.nan, resampling=Resampling.average, **grids)
    return out


def vectors(window, bands):
    """Noise on slopes, so that both a shift and a mean of the codes show."""
    rows, columns = np.indices(window.shape)
    values = np.random.default_rng(0).normal(size=(bands, *window.shape)).astype(np.float32)
    values[:2] += np.stack([rows, columns]) / 100
    return values * (1 + columns % 3)


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    root = tmp_path_factory.mktemp("services")
    codes = tessera_files.quantise(vectors(LAND, 128))
    codes["s2_obs_count"] = (np.indices(LAND.shape)[1] % 2 * 20).astype("uint16")

    def paint(window, year):
        return {name: values[..., *window.within(LAND)] for name, values in codes.items()}

    tessera_files.write_tessera(root / "t", [(LAND, 2023)], paint, shard=128)
    unit = alphaearth_files.quantise(vectors(LAND, 64))
    alphaearth_files.write_alphaearth(root / "a", [(LAND, 2023)], lambda *_: unit, block=128)
    scenes = [write_scene(root, LAND, day(9 * n), noisy(n, LAND), block=128) for n in range(4)]
    return {
        "tessera": Tessera(source="tessera", root=str(root / "t")),
        "alphaearth": AlphaEarth(source="alphaearth", root=str(root / "a")),
        "sentinel2": Sentinel2(catalog=str(write_items(root / "items.json", scenes)), indices=["ndvi"]),
    }


@pytest.mark.parametrize("pixel", [30, 125, 100, 1000])
@pytest.mark.parametrize("name", ["tessera", "alphaearth", "sentinel2"])
def test_a_coarser_pixel_is_the_mean_of_the_decoded_ones(services, name, pixel):
    window = Window.around(LAND.epsg, LAND.bounds, 1 - pixel, pixel)
    native, fine, _ = stand_ins.read(services[name], LAND, 2023)
    decoded = native.layer.decode(fine)
    expected = averaged(decoded, LAND, window)
    expected[:, averaged(np.isfinite(decoded[:1]).astype("f4"), LAND, window)[0] < 0.499] = np.nan
    found, arrays = read(services[name], window)
    assert (found.layer, found.identity, found.pixel_m) == (native.layer, native.identity, 10)
    half_a_code = {"tessera": abs(expected).max(axis=0) / 254, "alphaearth": abs(expected) ** 0.5 / 127}
    values = found.layer.decode(arrays)
    np.testing.assert_array_equal(np.isnan(values), np.isnan(expected))
    assert not (abs(values - expected) > half_a_code.get(name, 0) + 3e-5).any()
    if name == "tessera":
        assert abs(arrays["s2_obs_count"].astype(int) - 10).max() <= (4 if pixel == 30 else 0)
    if pixel == 125:
        np.testing.assert_equal(read(services[name], window, side=15)[1], arrays)


class Degrees(Source):
    """Written to the docs of 0.2.0: it relies on 10 m windows of a UTM zone, each inside one tile."""

    source: str = "degrees"
    classes: bool = False
    zones: tuple[int, ...] = (34, 35)

    def find(self, request):
        epsg = request.tiles[0].epsg
        if epsg % 100 not in self.zones:
            raise NoCoverage("nothing here")
        layer = Layer(("class",), "uint8", "class") if self.classes else Layer(("east", "north"))
        return Found(layer, (Input("file", detail={"epsg": epsg}),), request.year, "degrees")

    def read(self, found, windows):
        assert np.ptp([window.cell for window in windows], axis=0).max() < self.task_tiles
        [file] = found.inputs
        for window in reversed(windows):
            assert window.tiles() == [window] and window.epsg == file.detail["epsg"]
            rows, columns = np.mgrid[window.top : window.bottom, window.left : window.right] + 0.5
            values = metres_from_border(window.epsg, columns * 10, rows * -10)
            values = (values[:1] > 0).astype("uint8") + 1 if self.classes else values
            yield Tile(window, {"values": values}, {"pixels": window.size}, skipped={"file": "odd"})


def metres_from_border(crs, x, y):
    """About the metres east of 24°E and north of the equator."""
    lon, lat = transformer(crs, 4326).transform(x, y)
    return np.array([(lon - 24) * 111_000, lat * 111_000], np.float32)


ON_FOUR_ZONES = shapely.box(23.99, -0.01, 24.01, 0.01)


@pytest.mark.parametrize("pixel", [10, 30, 100, 1000])
@pytest.mark.parametrize("crs", [None, 3857, ALBERS], ids=["utm", "mercator", "no code"])
def test_a_plug_in_keeps_its_place_on_any_grid_for_any_tiling(crs, pixel, monkeypatch):
    window = place_area(ON_FOUR_ZONES, pixel, crs).window
    values = read(Degrees(), window)[1]["values"]
    expected = metres_from_border(window.epsg, *np.meshgrid(window.x, window.y))
    np.testing.assert_allclose(values, expected, atol=5.1 if pixel == 10 else 1)
    monkeypatch.setattr(regrid, "WAITING_BYTES", 0)
    np.testing.assert_allclose(read(Degrees(), window, side=max(2, 1300 // pixel))[1]["values"], values, 1e-6)


def test_a_zone_without_data_is_missing_and_all_zones_without_are_refused():
    window = place_area(ON_FOUR_ZONES, 100, 3857).window
    values = read(Degrees(zones=[34]), window)[1]["values"]
    east = metres_from_border(3857, *np.meshgrid(window.x, window.y))[0] > 0
    np.testing.assert_array_equal(np.isnan(values[0]), east)
    with pytest.raises(InputError, match="nothing here"):
        read(Degrees(zones=[]), window)


def test_counts_add_up_and_skipped_inputs_keep_the_ids_of_the_found_ones():
    window = Window.around(LAND.epsg, LAND.bounds, pixel=20)
    found = any_grid.find(Degrees(), Request(window.tiles(), 2023))
    tiles = list(any_grid.read(Degrees(), found, window.tiles(100)))
    assert sum(tile.counts.get("pixels", 0) for tile in tiles) == LAND.size
    assert all(list(tile.skipped) == [found.inputs[0].id] for tile in tiles)


def test_a_plug_ins_classes_are_moved_at_10_m_and_refused_when_coarser():
    source = Degrees(classes=True)
    assert set(read(source, place_area(ON_FOUR_ZONES, 10, 3857).window)[1]["values"].flat) == {1, 2}
    with pytest.raises(InputError, match="only at 10 m"):
        read(source, place_area(ON_FOUR_ZONES, 30).window)
