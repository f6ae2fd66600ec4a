import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import LinearSVC

import embercube as ec
from embercube.cluster.runner import InlineRunner
from tests.support.raster_study import FIRES, pixels, write_study


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("estimators")
    ec.sample(write_study(folder, {"east": FIRES["east"]}), folder / "out", runner=InlineRunner())
    return folder / "out/cubes/east.zarr", pixels(folder / "out")


def at(scores, rows):
    return scores.sel(x=rows["x"].to_xarray(), y=rows["y"].to_xarray()).to_numpy()


@pytest.mark.parametrize(
    "estimator",
    [RandomForestClassifier(5, random_state=0), LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1)],
)
def test_any_estimator_maps_a_cube_by_its_column_names(sampled, estimator):
    cube, rows = sampled
    x = rows[["noise_a", "place_north", "place_east"]]
    scores = ec.map_cube(cube, estimator.fit(x, rows["burned"]))
    assert scores.chunks
    assert scores.rio.crs == ec.open_cube(cube).rio.crs
    np.testing.assert_allclose(at(scores, rows), estimator.predict_proba(x)[:, 1], atol=1e-6)
    np.testing.assert_array_equal(scores.isnull(), ec.open_cube(cube)["noise"][0].isnull())


def test_an_estimator_of_plain_arrays_needs_its_descriptor_named(sampled):
    cube, rows = sampled
    x = rows[["noise_a", "noise_b"]].to_numpy()
    estimator = LinearSVC().fit(x, rows["burned"])
    np.testing.assert_allclose(
        at(ec.map_cube(cube, estimator, "noise"), rows), estimator.decision_function(x), atol=1e-6
    )
    with pytest.raises(ec.InputError, match="fitted on 2 features"):
        ec.map_cube(cube, estimator)
