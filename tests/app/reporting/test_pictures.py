import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.cube.grid import Window
from embercube.reporting import pictures
from embercube.reporting.lattice import Lattice
from embercube.runs.job import open_job
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import Layer
from tests.support import raster_study as simulated


def test_thinning_spans_the_tiles_and_keeps_to_its_memory(tmp_path, monkeypatch):
    study = simulated.write_study(tmp_path / "inputs", {"corner": simulated.FIRES["corner"]})
    cube = Cube.open(ec.build(study, tmp_path / "out", runner=InlineRunner()).cubes["corner"])
    with open_job(study, tmp_path / "out", runner=InlineRunner()) as job:
        area = job.fires[0].area
    assert len(area.tiles) == 4
    lattice = Lattice.over(Window.hull(*area.tiles), 70)
    east, north = pictures.thinned(cube, "place", area.grid, area.tiles, lattice)["values"]
    assert (east == (lattice.columns + 0.5) * 10 - simulated.X).all()
    assert (-(lattice.rows + 0.5) * 10 - simulated.Y == north.T).all()
    monkeypatch.setattr(pictures, "MOST_BYTES", 5000)
    lattice = Lattice.over(lattice.window, pictures.affordable_side(cube.layers["place"]))
    assert pictures.thinned(cube, "place", area.grid, area.tiles, lattice)["values"].nbytes <= 5000


def test_colours_are_scikit_learns_components():
    rng = np.random.default_rng(0)
    values = np.einsum("bk,kyx->byx", rng.normal(size=(12, 3)) * [3, 2, 1], rng.uniform(size=(3, 40, 50)))
    values[:, 0] = np.nan
    colours = pictures.component_colours(Layer(tuple("abcdefghijkl")), {"values": values.astype("f4")})
    assert not colours[0, :, 3].any() and colours[1:, :, 3].all()
    expected = PCA(3).fit_transform(scale(values[:, 1:].reshape(12, -1).T))
    for band in range(3):
        assert abs(np.corrcoef(colours[1:, :, band].ravel(), expected[:, band])[0, 1]) > 0.99


@pytest.mark.parametrize("value", [np.nan, 3.0])
def test_a_blank_layer_has_no_colours(value):
    assert pictures.component_colours(Layer(("a",)), {"values": np.full((1, 9, 9), value, "f4")}) is None


def test_one_band_is_grey():
    colours = pictures.component_colours(
        Layer(("a",)), {"values": np.arange(81, dtype="f4").reshape(1, 9, 9)}
    )
    assert (colours[..., 0] == colours[..., 2]).all() and np.ptp(colours[..., 0]) == 255


def test_noise_is_shrunk_until_it_fits():
    noise = np.random.default_rng(0).integers(256, size=(400, 300, 4), dtype=np.uint8)
    assert 4000 < len(pictures.as_data_uri(noise, 20_000)) < 20_100
