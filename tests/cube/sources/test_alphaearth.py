import numpy as np
import pytest
import rasterio

from embercube.cube.errors import InputError, SourceError
from embercube.cube.sources import alphaearth as source
from embercube.cube.sources.alphaearth import AlphaEarth
from embercube.cube.sources.alphaearth_index import read_index
from embercube.cube.sources.base import Request
from embercube.cube.sources.versions import begin_run, per_version
from embercube.demo.alphaearth_files import quantise, write_alphaearth
from tests.support.servers.files import FileServer
from tests.support.stand_ins import (
    BORDER,
    BORDER_EAST,
    CHILE,
    GREECE,
    assert_in_place,
    coded,
    grown,
    read,
    zones_of,
)


def paint(window, year):
    return coded(window, year, 64)


def alphaearth(root):
    return AlphaEarth(source="alphaearth", root=str(root))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    files = [*grown(GREECE).tiles(150), grown(BORDER), BORDER_EAST, grown(CHILE)]
    areas = [(window, 2022) for window in files] + [(GREECE, 2024)]
    return write_alphaearth(tmp_path_factory.mktemp("alphaearth"), areas, paint, block=64)


@pytest.mark.parametrize("window", [GREECE, BORDER, CHILE], ids=["greece", "24E", "chile"])
@pytest.mark.parametrize("side", [1024, 50])
def test_each_pixel_comes_from_its_own_ground_and_nominal_zone(root, window, side):
    found, arrays, _ = read(alphaearth(root), window, side=side)
    assert_in_place(arrays["values"], window, zones_of(window))
    assert found.facts["coverage"] == 1 and found.layer.bands[::63] == ("A00", "A63")
    assert "produced by Google and Google DeepMind" in found.credit


def test_bottom_up_and_top_down_copies_agree(root, tmp_path):
    with rasterio.open(next(root.glob("2024/*/*.tiff"))) as file:
        assert file.transform.e == 10
    write_alphaearth(tmp_path, [(GREECE, 2024)], paint, block=64, bottom_up=False)
    ours, theirs = (read(alphaearth(folder), GREECE, 2024)[1]["values"] for folder in (root, tmp_path))
    np.testing.assert_array_equal(ours, theirs)


def test_the_other_zone_fills_what_the_nominal_one_lacks(tmp_path):
    write_alphaearth(tmp_path, [(BORDER_EAST, 2022)], paint, block=64)
    assert_in_place(read(alphaearth(tmp_path), BORDER)[1]["values"], BORDER, 35)


def test_codes_decode_to_unit_vectors_with_minus_128_missing_and_zero_valid(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(64, *GREECE.shape))
    codes = quantise(vectors)
    codes[:, 0, 0], codes[:3, 0, 1] = -128, [0, 127, -127]
    write_alphaearth(tmp_path, [(GREECE, 2022)], lambda *_: codes, block=64)
    found, arrays, _ = read(alphaearth(tmp_path), GREECE)
    values = found.layer.decode(arrays)
    assert np.isnan(values[:, 0, 0]).all() and found.layer.valid(arrays).sum() == GREECE.size - 1
    np.testing.assert_allclose(values[:3, 0, 1], np.array([0, 1, -1]) * (127 / 127.5) ** 2, rtol=1e-6)
    np.testing.assert_allclose(values[:, 1:], (vectors / np.linalg.norm(vectors, axis=0))[:, 1:], atol=0.01)


def test_a_missing_year_is_named_until_the_index_gains_it(tmp_path):
    write_alphaearth(tmp_path, [(GREECE, 2022)], paint, block=64)
    with pytest.raises(InputError, match="no data for 2016 here; it has 2022"):
        read(alphaearth(tmp_path), GREECE, 2016)
    write_alphaearth(tmp_path, [(GREECE, 2022), (GREECE, 2016)], paint, block=64)
    assert_in_place(read(alphaearth(tmp_path), GREECE, 2016)[1]["values"], GREECE, 34, 2016)


def test_a_missing_index_or_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no aef_index\.parquet"):
        read(alphaearth(tmp_path), GREECE)
    write_alphaearth(tmp_path, [(GREECE, 2022)], paint, block=64)
    next(tmp_path.rglob("*.tiff")).unlink()
    with pytest.raises(SourceError, match="index, but does not exist"):
        read(alphaearth(tmp_path), GREECE)


def test_blocks_are_fetched_once_as_planned_and_metadata_is_cached(root):
    with FileServer(root) as server:
        source, request = alphaearth(server.url), Request(CHILE.tiles(), 2022)
        found = source.find(request)
        server.reset()
        assert source.find(request) == found and not server.requests
        list(source.read(found, CHILE.tiles(50)))
        assert 0 <= sum(server.bytes.values()) - found.facts["download_bytes"] < 64 << 10


def test_passing_faults_are_retried_and_a_lasting_one_is_no_hole(root):
    with FileServer(root) as server:
        for fault in ("429", "503", "short"):
            server.fail(fault, match=".tiff", after=2)
        found, arrays, _ = read(alphaearth(server.url), GREECE)
        assert_in_place(arrays["values"], GREECE, 34)
        server.fail("404", times=None, match=".tiff", after=len(found.inputs))
        with pytest.raises(SourceError, match="AlphaEarth could not be read"):
            list(alphaearth(server.url).read(found, GREECE.tiles()))


def test_a_served_index_is_kept_on_disk_until_it_changes(tmp_path, monkeypatch):
    def downloaded():
        """Find as a new process would, and return the bytes of the index that it took."""
        begin_run()
        server.reset()
        monkeypatch.setattr(source, "read_index", per_version(2)(read_index.__wrapped__))
        assert len(alphaearth(f"{server.url}?sig=hunter2").find(Request(GREECE.tiles(), 2022)).inputs) == 1
        return server.bytes["/aef_index.parquet"]

    monkeypatch.setenv("EMBERCUBE_CACHE_DIR", str(tmp_path / "cache"))
    root = write_alphaearth(tmp_path / "root", [(GREECE, 2022)], paint, block=64)
    with FileServer(root) as server:
        assert downloaded() and not downloaded()
        write_alphaearth(root, [(GREECE, 2022), (GREECE, 2023)], paint, block=64)
        assert downloaded() and not downloaded()
        [copy] = (tmp_path / "cache").rglob("*.parquet")
        assert "hunter2" not in str(copy)
        copy.write_bytes(copy.read_bytes()[:100])
        assert downloaded() and not downloaded()
        monkeypatch.setenv("EMBERCUBE_CACHE_DIR", str(copy / "no folder"))
        assert downloaded() and downloaded()
