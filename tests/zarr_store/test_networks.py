"""Private authorities, proxies, slow uplinks, AWS profiles and few file handles, all on loopback."""

import datetime as dt
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest

from embercube.cube.io.gdal_file import open_dataset
from embercube.zarr_store import certificates, transport
from embercube.zarr_store.location import Location
from embercube.zarr_store.web import Session
from tests.support.raster_study import GROUND, write_raster
from tests.support.servers.files import FileServer, Handler
from tests.support.servers.tls import private_authority

CLIENTS = {
    "obstore": lambda url: Location.of(url).read(),
    "download": lambda url: Location.of(url).download(),
    "session": lambda url: Session().fetch(url),
}
each_client = pytest.mark.parametrize("read", CLIENTS.values(), ids=CLIENTS)


@pytest.fixture(autouse=True)
def quick(tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(b"content")
    monkeypatch.setenv("EMBERCUBE_RETRY_WAIT", "0.001")
    monkeypatch.setenv("EMBERCUBE_RETRIES", "1")


@pytest.mark.parametrize("variable", certificates.VARIABLES)
def test_any_one_variable_serves_every_client(tmp_path, monkeypatch, variable):
    tls, authority = private_authority(tmp_path, monkeypatch)
    monkeypatch.setenv(variable, authority)
    with FileServer(tmp_path, tls=tls) as server:
        assert [read(f"{server.url}/a") for read in CLIENTS.values()] == [b"content"] * 3
    assert certificates.authorities().count(b"BEGIN") > 50  # The public authorities stay.


def test_gdals_own_requests_trust_the_same_authority(tmp_path, monkeypatch):
    tls, authority = private_authority(tmp_path, monkeypatch)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", authority)
    window = GROUND._replace(bottom=GROUND.top + 16, right=GROUND.left + 16)
    write_raster(tmp_path / "x.tif", np.full((1, 16, 16), 7, np.uint8), ["a"], window)
    # GDAL holds the interpreter's lock while it asks, so the server runs in the test and GDAL outside it.
    with FileServer(tmp_path, tls=tls) as server:
        (tmp_path / "x.vrt").write_text(
            '<VRTDataset rasterXSize="16" rasterYSize="16"><VRTRasterBand dataType="Byte" band="1">'
            f"<SimpleSource><SourceFilename>/vsicurl/{server.url}/x.tif</SourceFilename></SimpleSource>"
            "</VRTRasterBand></VRTDataset>"
        )
        program = f"""
import sys
from {Location.__module__} import Location
from {open_dataset.__module__} import open_dataset
with open_dataset(Location.of(sys.argv[1])) as file:
    print(file.read().mean())
"""
        assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "x.vrt"]).strip() == b"7.0"


@each_client
@pytest.mark.parametrize(
    ("trusted", "issued", "cause"),
    [
        (False, {}, "certificate is not trusted.*SSL_CERT_FILE"),
        (True, {"host": "other.invalid"}, "certificate is for another host"),
        (True, {"not_after": dt.datetime(2020, 1, 1)}, "certificate is out of date"),
    ],
)
def test_a_bad_certificate_is_named_at_once(tmp_path, monkeypatch, read, trusted, issued, cause):
    tls, authority = private_authority(tmp_path, monkeypatch, **issued)
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", authority)
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    with FileServer(tmp_path, tls=tls) as server, pytest.raises(OSError, match=cause):
        read(f"{server.url}/a")
    assert not waits


@each_client
def test_a_setting_that_names_no_certificates_is_refused(tmp_path, monkeypatch, read):
    tls, _ = private_authority(tmp_path, monkeypatch)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "a"))
    with FileServer(tmp_path, tls=tls) as server, pytest.raises(OSError, match=r"SSL_CERT_FILE names .*PEM"):
        read(f"{server.url}/a")


@each_client
@pytest.mark.parametrize(
    ("status", "cause"), [(403, "proxy did not connect"), (407, "proxy asks for a password")]
)
def test_a_refusing_proxy_is_named(tmp_path, monkeypatch, read, status, cause):
    class Proxy(Handler):
        def do_CONNECT(self):
            self.reply(status)

    with FileServer(tmp_path) as proxy, FileServer(tmp_path) as server:
        proxy.RequestHandlerClass = Proxy
        for name, value in (("https_proxy", proxy.url.replace("://", "://me:hunter2@")), ("no_proxy", "")):
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        with pytest.raises(OSError, match=cause) as caught:
            read(server.url.replace("http", "https") + "/a")
    assert "hunter2" not in str(caught.value)


class Bucket(Handler):
    """Takes uploads at 8 MB/s, and notes who signed them."""

    def do_PUT(self):
        left = int(self.headers["Content-Length"])
        self.server.uploads.append((left, self.headers["Authorization"]))
        while left and (piece := self.rfile.read(min(left, 400_000))):
            left -= len(piece)
            time.sleep(len(piece) / 8e6)
        self.reply(200, headers={"ETag": '"1"'})


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    with FileServer(tmp_path) as server:
        server.RequestHandlerClass, server.uploads = Bucket, []
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION", "AWS_DEFAULT_REGION"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", server.url)
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        keys = "[{0}]\naws_access_key_id = {0}-key\naws_secret_access_key = hunter2\n"
        (tmp_path / "credentials").write_text(keys.format("default") + keys.format("lab"))
        (tmp_path / "config").write_text(f"[profile lab]\nregion = eu-south-2\nendpoint_url = {server.url}\n")
        yield server
        assert not server.requests  # Nothing looked for credentials elsewhere.


def test_an_upload_may_take_longer_than_the_timeout(bucket, monkeypatch):
    monkeypatch.setenv("EMBERCUBE_TIMEOUT", "0.5")
    Location.of("s3://out/shard").write(bytes(12_000_000))
    assert [size for size, _ in bucket.uploads] == [12_000_000]


def test_the_credentials_file_and_the_profile_sign_the_output(bucket, monkeypatch):
    def signer():
        Location.of("s3://out/a").write(b"1")
        key, _, region = bucket.uploads.pop()[1].partition("Credential=")[2].split("/")[:3]
        return key, region

    assert signer() == ("default-key", "us-east-1")
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert signer() == ("lab-key", "eu-south-2")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "variable-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    monkeypatch.setenv("AWS_REGION", "us-west-1")
    assert signer() == ("variable-key", "us-west-1")
    monkeypatch.setenv("AWS_PROFILE", "lap")
    with pytest.raises(OSError, match=r"s3://out/a: the AWS profile cannot be used .*lap"):
        signer()


def test_a_profile_gives_its_endpoint(bucket, monkeypatch):
    """Only the client is made; nothing is sent."""
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert transport.client("s3://out", False, 30).config["endpoint"] == bucket.url


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on open files")
def test_many_busy_clients_fit_in_256_open_files(tmp_path):
    program = """
import resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
from embercube.zarr_store.location import Location, request_pool
for url in sys.argv[1:]:
    assert set(request_pool().map(Location.read, [Location.of(url) / "a"] * 64)) == {b"content"}
"""
    with ExitStack() as stack:
        urls = [stack.enter_context(FileServer(tmp_path, latency=0.2)).url for _ in range(6)]
        subprocess.run([sys.executable, "-c", program, *urls], check=True)
