import pickle

import numpy as np
import pytest
import zarr

from embercube.cube.errors import InputError, SourceError
from embercube.cube.sources.base import Request
from embercube.cube.sources.tessera import Tessera
from embercube.demo.tessera_files import quantise, write_tessera
from tests.support.servers.files import FileServer
from tests.support.servers.s3 import S3Server
from tests.support.stand_ins import (
    BORDER,
    BORDER_EAST,
    CHILE,
    GREECE,
    around,
    assert_in_place,
    coded,
    grown,
    lon_lat,
    read,
    zones_of,
)


def paint(window, year):
    scales, count = np.full(window.shape, 0.03, "float32"), np.full(window.shape, 41, "uint16")
    return {"embeddings": coded(window, year, 128), "scales": scales, "s2_obs_count": count}


def tessera(root, **settings):
    return Tessera(source="tessera", root=str(root), **settings)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("tessera")
    areas = [(grown(window), 2022) for window in (GREECE, BORDER, BORDER_EAST, CHILE)]
    write_tessera(root, [*areas, (grown(GREECE), 2024)], paint, shard=128)
    write_tessera(root, [(GREECE, 2022)], paint, variant="vultr", shard=128)
    return root


@pytest.mark.parametrize("window", [GREECE, BORDER, CHILE], ids=["greece", "24E", "chile"])
@pytest.mark.parametrize("side", [1024, 64])
def test_each_pixel_comes_from_its_own_ground_and_nominal_zone(root, window, side):
    found, arrays, _ = read(tessera(root), window, side=side)
    assert_in_place(arrays["values"], window, zones_of(window))
    assert (arrays["s2_obs_count"] == 41).all() and found.facts["coverage"] == 1
    np.testing.assert_allclose(found.layer.decode(arrays), arrays["values"] * 0.03, rtol=1e-6)


def test_the_stand_in_keeps_chile_at_negative_northings_as_zarr_reads_it(root):
    group = zarr.open_group(root / "zarr/v1.1-dclimate/utm19", mode="r")
    assert group.attrs["proj:code"] == "EPSG:32619"
    [row], [column] = (
        np.flatnonzero(group["y"][:] == CHILE.y[0] - 1e7),
        np.flatnonzero(group["x"][:] == CHILE.x[0]),
    )
    expected = group["embeddings"][0, :, row : row + 9, column : column + 9]
    np.testing.assert_array_equal(read(tessera(root), CHILE)[1]["values"][:, :9, :9], expected)


def test_the_year_picks_its_slice_and_a_missing_year_is_named(root):
    assert_in_place(read(tessera(root), GREECE, 2024)[1]["values"], GREECE, 34, 2024)
    with pytest.raises(InputError, match="no data for 2023 here; it has 2022, 2024"):
        tessera(root).find(Request([GREECE], 2023))
    with pytest.raises(InputError, match="no embeddings for 2024 in this area"):
        tessera(root).find(Request(BORDER._replace(right=BORDER.left + 9).tiles(), 2024))


def test_variants_have_identities_of_their_own(root):
    sources = [tessera(root), tessera(root, variant="vultr"), tessera(root / "zarr/v1")]
    found = [read(pickle.loads(pickle.dumps(source)), GREECE)[0] for source in sources]
    assert [one.identity for one in found] == ["tessera 1.1 dclimate", *["tessera 1.0 vultr"] * 2]
    assert list(found[1].layer.extras) == ["scale"]
    assert found[0].layer.bands[::127] == ("T000", "T127")


def test_a_root_of_another_variant_is_refused(root, tmp_path):
    with pytest.raises(ValueError, match="cambridge variant, not of dclimate"):
        tessera(root / "zarr/v1.1", variant="dclimate")
    with pytest.raises(ValueError, match="Did you mean 'vultr'"):
        tessera(root, variant="vulture")
    renamed = write_tessera(tmp_path, [(GREECE, 2022)], paint, variant="vultr").rename(tmp_path / "copy")
    with pytest.raises(InputError, match=r"holds TESSERA 1\.0"):
        read(tessera(renamed, variant="dclimate"), GREECE)
    with pytest.raises(InputError, match="no TESSERA store"):
        read(tessera(tmp_path / "nowhere"), GREECE)


def test_bad_scales_and_zero_vectors_are_masked_and_counted(tmp_path):
    def spoilt(window, year):
        arrays = paint(window, year)
        arrays["scales"][0, :6] = [1273.0, np.nan, np.inf, 0, -0.1, 1]
        arrays["embeddings"][:, 1, :4] = 0
        return arrays

    write_tessera(tmp_path, [(GREECE, 2022)], spoilt, variant="vultr")
    found, arrays, tiles = read(tessera(tmp_path, variant="vultr"), GREECE)
    missing = np.isnan(found.layer.decode(arrays)).all(axis=0)
    assert missing[0, :6].all() and missing[1, :4].all() and missing.sum() == 10
    assert [sum(tile.counts.get(cause, 0) for tile in tiles) for cause in ("bad_scale", "zero_vector")] == [
        6,
        4,
    ]


def test_ground_beyond_the_store_is_missing_and_lowers_coverage(root):
    found, arrays, _ = read(tessera(root, variant="vultr"), grown(GREECE, 1200))
    assert found.layer.valid(arrays).sum() == GREECE.size
    assert 0.1 < found.facts["coverage"] < 0.3


@pytest.mark.parametrize("feature", ["none", "road", "meridian", "parallel", "column"])
def test_a_planted_seam_is_flagged_and_a_road_is_not(tmp_path, feature):
    window = around(23.8, 38.2, 32634, 1800)

    def seamed(part, year):
        lon, lat = lon_lat(part)
        east = np.broadcast_to(part.x - window.x[50], part.shape)
        shifted = {"meridian": lon > 23.8, "parallel": lat > 38.2, "column": east > 0, "road": abs(east) < 15}
        vectors = np.random.default_rng(0).standard_normal((128, *part.shape), "float32") * 0.1 + 2
        return quantise(vectors + shifted.get(feature, 0))

    write_tessera(tmp_path, [(window, 2022)], seamed)
    notes = [note for tile in read(tessera(tmp_path), window)[2] for note in tile.notes.values()]
    assert any("seam" in note for note in notes) == (feature not in ("none", "road"))


def test_an_updated_shard_changes_the_inputs(tmp_path):
    versions = []
    for years in ([2022], [2021, 2022]):
        write_tessera(tmp_path, [(GREECE, year) for year in years], paint)
        found, arrays, _ = read(tessera(tmp_path), GREECE)
        assert_in_place(arrays["values"], GREECE, 34)
        versions.append(found.inputs[0].version)
    assert versions[0] != versions[1]


def test_http_faults_are_retried_and_metadata_is_fetched_once(root):
    with FileServer(root) as server:
        for fault in ("429", "503", "short"):
            server.fail(fault, match="embeddings/c", after=3)
        found, arrays, _ = read(tessera(server.url), BORDER)
        assert_in_place(arrays["values"], BORDER, zones_of(BORDER))
        assert found.facts["download_bytes"] > 0
        server.reset()
        assert tessera(server.url).find(Request(BORDER.tiles(), 2022)) == found
        assert not server.requests


@pytest.mark.parametrize("status", ["400", "404"])
def test_a_failed_request_is_no_hole(root, status):
    with FileServer(root) as server:
        source = tessera(server.url)
        found = source.find(Request(GREECE.tiles(), 2022))
        server.fail(status, times=None, match="embeddings/c")
        with pytest.raises(SourceError, match="TESSERA could not be read"):
            list(source.read(found, GREECE.tiles()))


def test_a_bucket_is_read_anonymously(root, monkeypatch):
    with S3Server() as s3:
        for name, value in s3.environment().items():
            monkeypatch.setenv(name, value)
        url = s3.upload(root / "zarr/v1", "tessera-mirror", "zarr/v1")
        assert_in_place(read(tessera(url), GREECE)[1]["values"], GREECE, 34)


def test_the_stores_build_version_is_recorded(tmp_path):
    store = write_tessera(tmp_path, [(GREECE, 2022)], paint, variant="vultr", shard=128)
    zarr.open_group(store).attrs["geoemb:build_version"] = "0.9.1"
    found = Tessera(source="tessera", root=str(store)).find(Request(GREECE.tiles(), 2022))
    assert found.facts["build_version"] == "0.9.1"
