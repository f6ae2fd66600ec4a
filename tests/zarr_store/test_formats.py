"""Cubes that earlier releases stored still open, whole. The archives are simulated and never change."""

import zipfile
from pathlib import Path

import numpy as np

import embercube as ec


def test_a_format_1_cube_opens_and_verifies(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("format-1.zip")) as archive:
        archive.extractall(tmp_path)
    cube, codes = ec.open_cube(tmp_path), np.arange(24).reshape(2, 3, 4)
    np.testing.assert_array_equal(cube["plain"], codes)
    np.testing.assert_array_equal(cube["scaled"], codes * 0.5)
    np.testing.assert_allclose(cube["square"], (codes / 127.5) ** 2, rtol=1e-6)
    np.testing.assert_array_equal(cube["cover"], np.where(codes[:1] == 0, np.nan, codes[:1]))
    np.testing.assert_array_equal(cube["label"], codes[0] % 2)
    assert (cube.rio.crs.to_epsg(), float(cube.x[0]), cube.attrs["embercube_format"]) == (32634, 512_005, 1)
    assert ec.verify(tmp_path) == []
