import numpy as np

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.cube import fill
from embercube.zarr_store import damage
from tests.support.coded_layers import square, write_tiff


def test_a_tile_of_many_bands_is_written_in_parts_to_the_same_effect(tmp_path, monkeypatch):
    ground = square(2000)
    values = np.random.default_rng(0).random((5, *ground.shape), "float32")
    values[:, :70] = np.nan
    study = {
        "descriptors": {
            "wide": {
                "source": "raster",
                "path": str(write_tiff(tmp_path / "a.tif", values, ground.transform)),
            }
        }
    }
    monkeypatch.setattr(fill, "LARGEST_TILE_BYTES", 1)
    monkeypatch.setattr(fill, "PART_BYTES", 200_000)
    monkeypatch.setattr(damage, "PART_BYTES", 50_000)
    area = ground.footprint()
    path = ec.build_area(study, area, [2022], tmp_path / "out", name="a", crs=32634, runner=InlineRunner())
    np.testing.assert_array_equal(ec.open_cube(path).wide.sel(x=ground.x, y=ground.y), values)
    assert not ec.verify(tmp_path / "out")
