import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from embercube.zarr_store.location import Location
from embercube.zarr_store.shards import ShardedArray, StoreError
from tests.support.servers.files import FileServer

SHAPE = (3, 70, 90)
BLOSC = zarr.codecs.BloscCodec(cname="zstd", shuffle="shuffle")
spans = st.builds(lambda start, size: slice(start, start + size), st.integers(-20, 95), st.integers(1, 80))


def create(path, dtype="int8", fill=-128, compressors=BLOSC, **layout):
    layout = {"chunks": (3, 8, 8), "shards": (3, 32, 32)} | layout
    return zarr.create_array(
        path, shape=SHAPE, dtype=dtype, fill_value=fill, compressors=compressors, **layout
    )


def filled(path, **settings):
    oracle = create(path, **settings)
    oracle[:, 5:, :60] = np.random.default_rng(0).integers(0, 100, (3, 65, 60))
    oracle[:, 16:24] = oracle.fill_value
    return oracle


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"dtype": "float32", "fill": np.nan},
        {"dtype": "float32", "fill": np.inf, "compressors": zarr.codecs.ZstdCodec()},
        {"dtype": "uint16", "fill": 0, "compressors": None, "chunks": (1, 16, 8)},
    ],
)
def test_any_box_reads_as_zarr_reads_it(tmp_path, settings):
    oracle = filled(tmp_path, **settings)
    padded = np.pad(oracle[:], [(0, 0), (20, 200), (20, 200)], constant_values=oracle.fill_value)

    @given(spans, spans)
    def check(rows, columns):
        expected = padded[:, rows.start + 20 : rows.stop + 20, columns.start + 20 : columns.stop + 20]
        np.testing.assert_array_equal(ShardedArray(Location.of(tmp_path)).read(rows, columns), expected)

    check()


@pytest.mark.parametrize(("dtype", "fill"), [("int8", -128), ("float32", np.nan)])
def test_zarr_reads_an_encoded_shard(tmp_path, dtype, fill):
    oracle, array = create(tmp_path, dtype, fill), ShardedArray(Location.of(tmp_path))
    values = np.random.default_rng(0).integers(0, 100, (3, 20, 23)).astype(dtype)
    box = slice(35, 55), slice(67, 90)
    array.file((0, 1, 2)).write(array.encode(values, *box))
    expected = np.full(SHAPE, fill, dtype)
    expected[:, *box] = values
    np.testing.assert_array_equal(oracle[:], expected)
    assert array.encode(np.full_like(values, fill), *box) == b""


def test_a_remote_shard_takes_two_requests_and_an_absent_one_is_fill(tmp_path):
    oracle = filled(tmp_path)
    with FileServer(tmp_path) as server:
        array = ShardedArray(Location.of(server.url))
        np.testing.assert_array_equal(array.read(slice(0, 70), slice(0, 90)), oracle[:])
        assert server.requests["/c/0/1/0"] == 2 and server.requests["/c/0/1/2"] == 1


def test_sizes_are_those_of_the_stored_chunks(tmp_path):
    filled(tmp_path)
    array = ShardedArray(Location.of(tmp_path))
    sizes = array.sizes((0, 0, 0))
    assert not sizes[0, 2].any() and not array.sizes((0, 0, 2)).any()
    assert sizes.sum() == (tmp_path / "c/0/0/0").stat().st_size - 16 * 16 - 4
    assert array.shards_in([slice(0, 3), slice(30, 41), slice(0, 8)]) == {
        (0, 0, 0): (slice(0, 1), slice(3, 4), slice(0, 1)),
        (0, 1, 0): (slice(0, 1), slice(0, 2), slice(0, 1)),
    }


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: b"\xff" * 40 + data[40:]])
def test_a_damaged_shard_is_an_error(tmp_path, damage):
    filled(tmp_path)
    shard = tmp_path / "c/0/0/0"
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(StoreError, match="damaged"):
        ShardedArray(Location.of(tmp_path)).read(slice(0, 32), slice(0, 32))


def test_an_unsharded_array_is_refused(tmp_path):
    create(tmp_path, shards=None)
    with pytest.raises(StoreError, match="not a sharded array"):
        ShardedArray(Location.of(tmp_path))
