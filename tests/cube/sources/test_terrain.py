import numpy as np
import pytest

from embercube.cube.errors import InputError
from embercube.cube.grid import transformer
from embercube.cube.sources.terrain import Terrain, tile_key
from embercube.demo.degree_files import write_terrain
from tests.support.servers.files import FileServer
from tests.support.stand_ins import CHILE, around, lon_lat, read

CORNER = around(24, 38, 32634)


def hillside(window):
    """Return a plane that rises 0.3 m a metre to the east and falls 0.4 to the north."""

    def heights(lon, lat):
        x, y = transformer(4326, window.epsg).transform(lon, lat)
        return 900 + 0.3 * (x - window.x[0]) - 0.4 * (y - window.y[0])

    return heights


def terrain(root):
    return Terrain(source="terrain", root=str(root))


@pytest.mark.parametrize(
    "window", [CORNER, CHILE, around(10.5, 50, 32632)], ids=["four tiles", "chile", "50N"]
)
def test_a_plane_has_one_slope_and_aspect_across_files_and_windows(tmp_path, window):
    write_terrain(tmp_path, [window], hillside(window))
    with FileServer(tmp_path) as server:
        found, arrays, _ = read(terrain(server.url), window, year=2016, side=50)
    elevation, slope, sine, cosine = arrays["values"]
    np.testing.assert_allclose(elevation, hillside(window)(*lon_lat(window)), atol=0.01)
    np.testing.assert_allclose(slope, np.degrees(np.arctan(0.5)), atol=0.01)
    np.testing.assert_allclose(sine, -0.6, atol=0.001)
    np.testing.assert_allclose(cosine, 0.8, atol=0.001)
    np.testing.assert_array_equal(arrays["values"], read(terrain(tmp_path), window)[1]["values"])
    assert "Copernicus WorldDEM-30" in found.credit


def test_an_absent_ocean_tile_is_missing_and_makes_no_cliff(tmp_path):
    write_terrain(tmp_path, [CORNER], lambda lon, lat: np.full(lon.shape, 1234.5))
    for latitude in ("N37", "N38"):
        (tmp_path / tile_key(latitude, "E024")).unlink()
    found, arrays, _ = read(terrain(tmp_path), CORNER)
    valid, (lon, _) = found.layer.valid(arrays), lon_lat(CORNER)
    assert valid[lon < 23.9996].all() and not valid[lon > 24].any()
    assert np.abs(arrays["values"][1][valid]).max() < 0.01 and not arrays["values"][2:, valid].any()
    assert found.facts["coverage"] == pytest.approx(0.5, abs=0.03)


def test_no_tile_at_all_is_an_error(tmp_path):
    with pytest.raises(InputError, match="S36_00_W072_00"):
        read(terrain(tmp_path), CHILE)
