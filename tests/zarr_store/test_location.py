import time
import traceback
from email.utils import formatdate

import pytest
from obstore.store import HTTPStore

from embercube.cube.sources import alphaearth, terrain, tessera, worldcover
from embercube.cube.sources.sentinel2.signing import STORAGE_HOST
from embercube.zarr_store import transport
from embercube.zarr_store.location import Location, redact
from embercube.zarr_store.retries import RetryPolicy, TooLarge
from tests.support.servers.files import FileServer, Handler
from tests.support.servers.s3 import S3Server

CONTENT = bytes(range(256)) * 400


class Busy(Handler):
    def reply(self, status, body=b"", headers=None, length=None):
        asked = {"Retry-After": self.server.retry_after} if status == 503 else {}
        super().reply(status, body, (headers or {}) | asked, length)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("EMBERCUBE_RETRY_WAIT", "0.005")
    monkeypatch.setenv("EMBERCUBE_RETRIES", "3")
    (tmp_path / "a b.bin").write_bytes(CONTENT)
    with FileServer(tmp_path) as running:
        running.file = Location.of(f"{running.url}/a%20b.bin")
        yield running


@pytest.mark.parametrize("remote", [False, True])
def test_ranges_heads_and_tails_are_the_files_bytes(server, tmp_path, remote):
    file = server.file if remote else Location.of(tmp_path / "a b.bin")
    assert file.read() == CONTENT
    assert file.read_range(5, 300) == CONTENT[5:300]
    assert file.read_tail(7) == CONTENT[-7:]
    assert file.read_head(10**6) == (CONTENT, len(CONTENT))
    ranges = [(9000, 9100), (0, 10), (10, 50)]
    assert file.read_ranges(ranges) == [CONTENT[start:end] for start, end in ranges]


def test_an_empty_file_has_an_empty_head(server, tmp_path):
    (tmp_path / "empty").touch()
    assert (Location.of(server.url) / "empty").read_head(100) == (b"", 0)


def test_adjacent_ranges_share_a_request(server):
    server.file.read_ranges([(0, 100), (100, 200), (5000, 5100)])
    assert server.requests["/a b.bin"] == 2


@pytest.mark.parametrize("fault", ["429", "503", "504", "525", "short", "stall", "stall-body", "down"])
def test_passing_faults_are_retried(server, monkeypatch, fault):
    monkeypatch.setenv("EMBERCUBE_TIMEOUT", "0.3" if "stall" in fault else "30")
    server.fail(fault, times=2)
    assert server.file.read_range(10, 90_000) == CONTENT[10:90_000]
    assert server.requests["/a b.bin"] >= 3
    server.fail(fault)
    assert server.file.read() == CONTENT


def test_waits_between_retries_grow(server, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", lambda seconds: seconds and waits.append(seconds))
    server.fail("500", times=3)
    server.file.read()
    assert len(waits) == 3
    assert 0.005 <= waits[0] < waits[1] < waits[2]


@pytest.mark.parametrize(("asked", "wait"), [(40, 40), ("date", 100), (86_400, 300), ("soon", 0)])
@pytest.mark.parametrize("status", ["429", "503"])
def test_a_server_that_keeps_throttling_sets_the_wait(server, monkeypatch, status, asked, wait):
    waits = []
    monkeypatch.setattr(time, "sleep", lambda seconds: seconds and waits.append(seconds))
    server.retry_after = formatdate(time.time() + 100, usegmt=True) if asked == "date" else asked
    server.RequestHandlerClass = Busy
    server.fail(status, times=3)
    assert server.file.read() == CONTENT
    assert waits[-1] == pytest.approx(wait, rel=0.3, abs=0.1)


def test_a_server_without_ranges_serves_small_files_only(server, monkeypatch):
    server.fail("whole", times=None)
    assert server.file.read_range(5, 300) == CONTENT[5:300]
    assert server.file.read_tail(7) == CONTENT[-7:]
    assert server.file.read_head(10**6) == (CONTENT, len(CONTENT))
    monkeypatch.setattr(transport, "LARGEST_WITHOUT_RANGES", 1000)
    with pytest.raises(OSError, match="does not serve byte ranges"):
        server.file.read_range(5, 300)


def test_a_reply_that_states_no_length_is_read_whole(server):
    class Streaming(Handler):
        def send_file(self, path, fault):
            assert self.path == "/a%20b.bin?service=WFS"
            self.send_response(200)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            self.wfile.write(b"3\r\nabc\r\n" + (b"" if fault else b"2\r\nde\r\n0\r\n\r\n"))
            self.close_connection = True

    server.RequestHandlerClass = Streaming
    server.fail("short", times=2)
    assert Location.of(f"{server.file.address}?service=WFS").read() == b"abcde"
    server.reset()
    assert Location.of(f"{server.file.address}?service=WFS").download() == b"abcde"
    assert server.requests.total() == 1
    with pytest.raises(TooLarge):
        Location.of(f"{server.file.address}?service=WFS").download(4)


@pytest.mark.parametrize("status", [200, 403, 405, 501])
def test_a_version_is_found_where_head_is_refused_or_states_no_length(server, status):
    class NoHead(Handler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("Connection", "close")
            self.end_headers()

    expected = server.file.version()
    with FileServer(server.folder) as other:
        other.RequestHandlerClass = NoHead
        assert Location.of(f"{other.url}/a%20b.bin").version() == expected
        assert not Location.of(f"{other.url}/absent").exists()
        other.fail("whole", times=None)
        assert Location.of(f"{other.url}/a%20b.bin").version() == expected


def test_a_file_past_the_readers_limit_is_refused(server):
    assert server.file.download(len(CONTENT)) == CONTENT
    with pytest.raises(TooLarge):
        server.file.download(len(CONTENT) - 1)


def test_a_tail_is_read_where_suffix_ranges_are_refused(server):
    server.fail("400")
    assert server.file.read_tail(7) == CONTENT[-7:]


@pytest.mark.parametrize(
    "origin",
    [
        *("/".join(source.SERVICE.split("/")[:3]) for source in (alphaearth, terrain, tessera, worldcover)),
        f"https://{STORAGE_HOST}?sig=token",
    ],
)
def test_the_services_own_hosts_get_a_plain_web_client(origin):
    """Only the client is made; nothing is sent."""
    store = transport.client(origin, True, 30)
    assert isinstance(store, HTTPStore) and store.url.endswith(origin.partition("?")[2])


def test_the_source_cooperative_bucket_needs_no_region_setting():
    store = transport.client("s3://us-west-2.opendata.source.coop", True, 30)
    assert store.config["region"] == "us-west-2"


@pytest.mark.parametrize(
    ("fault", "reason", "attempts"),
    [
        ("500", "answered 500", 4),
        ("down", "connection failed", 4),
        ("short", "connection failed", 4),
        ("400", "answered 400", 1),
        ("403", "access was refused", 1),
        ("404", "does not exist", 1),
    ],
)
def test_a_lasting_fault_names_the_file_and_no_token(server, fault, reason, attempts):
    server.fail(fault, times=None)
    file = Location.of(server.file.address.replace("://", "://me:hunter2@") + "?sig=hunter2")
    with pytest.raises(OSError, match=reason) as caught:
        file.read_range(0, 1000)
    assert "a%20b.bin" in str(caught.value)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + repr(file)
    assert isinstance(caught.value, FileNotFoundError) == (fault == "404")
    assert server.requests["/a b.bin"] == attempts


def test_a_query_string_reaches_the_server(server):
    server.token_seconds = 60
    assert (Location.of(f"{server.url}?{server.issue_token()['token']}") / "a%20b.bin").read() == CONTENT


def test_redaction_keeps_the_rest_of_a_text():
    assert redact("at https://u:p@host/x.tif?sig=1 (twice)") == "at https://host/x.tif (twice)"
    assert redact("https://u:p@ss@host/Oak 2.tif?sig=1&a=2 is gone") == "https://host/Oak 2.tif is gone"
    assert redact("tiles/a?b=.tif") == "tiles/a?b=.tif"


def test_a_bad_wait_names_its_variable(monkeypatch):
    monkeypatch.setenv("EMBERCUBE_TIMEOUT", "soon")
    with pytest.raises(ValueError, match="EMBERCUBE_TIMEOUT"):
        RetryPolicy.from_environment()


def test_public_buckets_need_no_credentials_and_private_ones_take_them(tmp_path, monkeypatch):
    (tmp_path / "x.bin").write_bytes(CONTENT)
    with S3Server() as s3:
        root = s3.upload(tmp_path, "open-data", "v1")
        for name, value in s3.environment().items():
            monkeypatch.setenv(name, value)
        # Any search for credentials ends at this counting server.
        with FileServer(tmp_path) as metadata:
            monkeypatch.setenv("AWS_METADATA_ENDPOINT", metadata.url)
            assert (Location.of(root, public=True) / "x.bin").read_range(3, 9) == CONTENT[3:9]
            assert not metadata.requests
        for name, value in s3.environment(signed=True).items():
            monkeypatch.setenv(name, value)
        folder = Location.of(s3.bucket("own-data")) / "out"
        (folder / "a/b").write(b"12345")
        (folder / "c").upload(tmp_path / "x.bin")
        assert folder.files() == {"a/b": 5, "c": len(CONTENT)}
        folder.delete_folder()
        assert not (folder / "a/b").exists()
