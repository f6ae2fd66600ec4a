"""Images whose values encode their own coordinates, and ways to read a source whole."""

import numpy as np

from embercube.cube.grid import Window, transformer
from embercube.cube.sources.base import Request


def around(lon, lat, epsg, metres=600):
    x, y = transformer(4326, epsg).transform(lon, lat)
    return Window.around(epsg, (x, y, x, y), metres)


def grown(window, metres=300):
    return Window.around(window.epsg, window.bounds, metres)


def lon_lat(window):
    return transformer(window.epsg, 4326).transform(*np.meshgrid(window.x, window.y))


def read(source, window, year=2022, fire=None, side=1024):
    """Return what was found, the window's arrays and the tiles."""
    found = source.find(Request(window.tiles(), year, fire))
    arrays, tiles = found.layer.empty(window.shape), list(source.read(found, window.tiles(side)))
    assert sorted(tile.window for tile in tiles) == sorted(window.tiles(side))
    for tile in tiles:
        assert {name: str(array.dtype) for name, array in tile.arrays.items()} == found.layer.dtypes
        for name, array in tile.arrays.items():
            arrays[name][..., *tile.window.within(window)] = array
    return found, arrays, tiles


def coded(window, year, bands):
    """Return int8 bands that spell each pixel's row, column, zone and year."""
    rows, columns = np.mgrid[window.top : window.bottom, window.left : window.right]
    codes = np.full((bands, *window.shape), 127, np.int8)
    codes[:6] = [number // 100**place % 100 for number in (-rows, columns) for place in range(3)]
    codes[6], codes[7], codes[-1] = window.epsg % 100, year - 2000, -127
    return codes


def assert_in_place(codes, window, zones, year=2022):
    """Check that each pixel comes from the ground under its centre, in the zone expected."""
    np.testing.assert_array_equal(codes[6], np.broadcast_to(zones, window.shape))
    assert (codes[7] == year - 2000).all()
    north, east = (
        np.tensordot([1, 100, 10_000], codes[first : first + 3].astype(int), 1) for first in (0, 3)
    )
    for zone in np.unique(codes[6]).tolist():
        to_zone = transformer(window.epsg, window.epsg // 100 * 100 + zone)
        x, y = to_zone.transform(*np.meshgrid(window.x, window.y))
        own = codes[6] == zone
        assert np.abs((east + 0.5) * 10 - x)[own].max() < 5.01
        assert np.abs((north - 0.5) * 10 - y)[own].max() < 5.01


def zones_of(window):
    return (lon_lat(window)[0] + 180) // 6 + 1


GREECE = around(22.31, 38.23, 32634)
BORDER = around(24.0, 38.2, 32634)
BORDER_EAST = around(24.0, 38.2, 32635, 900)
CHILE = around(-71.3, -35.2, 32719)
