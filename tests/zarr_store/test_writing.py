import errno
import subprocess
import sys

import pytest

from embercube.zarr_store.location import Location
from tests.support.servers.s3 import S3Server


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path, monkeypatch):
    if request.param == "disk":
        yield Location.of(tmp_path / "out #1 100%")
        return
    with S3Server() as s3:
        for name, value in s3.environment(signed=True).items():
            monkeypatch.setenv(name, value)
        yield Location.of(s3.bucket("written")) / "out"


def test_files_are_moved_listed_and_deleted(folder):
    assert folder.versions() == {}
    (folder / "draft/Évros 1").write(b"new")
    (folder / "kept/Évros 1").write(b"older")
    (folder / "other").write(b"")
    (folder / "draft/Évros 1").move(folder / "kept/Évros 1")
    (folder / "other").move(folder / "a/b/c")
    (folder / "a/b/c").move(folder / "a/b/c")
    assert (folder / "kept/Évros 1").read() == b"new"
    assert folder.files() == {"kept/Évros 1": 3, "a/b/c": 0}
    assert folder.versions() == {path: (folder / path).version() for path in folder.files()}
    assert (folder / "a/b/c").files() == {}
    with pytest.raises(FileNotFoundError):
        (folder / "absent").move(folder / "a/b/c")
    (folder / "a/b/c").delete()
    (folder / "a/b/c").delete()
    assert list(folder.files()) == ["kept/Évros 1"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_a_write_that_finds_no_room_names_the_file_and_leaves_the_old_one(tmp_path):
    (tmp_path / "table").write_bytes(b"old")
    program = """
import resource, sys
from embercube.zarr_store.location import Location
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
try:
    Location.of(sys.argv[1]).write(bytes(2000))
except OSError as error:
    print(type(error).__name__, error.errno, error)
"""
    said = subprocess.check_output([sys.executable, "-c", program, tmp_path / "table"], text=True)
    assert said.startswith(f"OSError {errno.EFBIG} {tmp_path / 'table'} could not be written")
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"table": b"old"}


def test_a_file_that_is_being_written_is_not_listed(tmp_path):
    (tmp_path / ".embercube-0123.tmp").touch()
    assert Location.of(tmp_path).files() == {}
