"""No token or password reaches an output, a message or a log."""

import logging
import traceback

import pytest

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.cube.sources.base import Request
from embercube.cube.sources.raster import Raster
from embercube.cube.sources.sentinel2.signing import Signed
from embercube.demo.sentinel2_files import write_items, write_scene
from embercube.demo.tessera_files import write_tessera
from embercube.zarr_store.location import Location
from tests.cube.sources.test_tessera import paint
from tests.support.raster_study import FIRES, GROUND, STUDY, write_study
from tests.support.sentinel2_scenes import day, flat
from tests.support.servers.files import TOKEN_PATH, FileServer, Handler

REMOTE = """
[descriptors.tessera]
source = "tessera"
root = "{root}?{token}"
[descriptors.s2]
source = "sentinel2"
catalog = "{root}/items.json?{token}"
indices = ["ndvi"]
"""


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setenv("EMBERCUBE_RETRY_WAIT", "0.001")
    monkeypatch.setenv("EMBERCUBE_RETRIES", "1")


def test_a_run_on_signed_addresses_leaves_no_token_anywhere(tmp_path, caplog, capfd):
    folder, ground = tmp_path / "inputs", GROUND._replace(right=GROUND.left + 600)
    study = write_study(folder, {"Oak Hill": FIRES["corner"], "lost": FIRES["east"]}, window=ground)
    (folder / "place.tif").rename(folder / "Oak Hill.tif")
    write_tessera(folder, [(ground, 2021)], paint)
    items = [write_scene(folder, ground, day(n, 2021), flat(window=ground)) for n in (0, 9, 18)]
    (folder / items[0]["assets"]["B08"]["href"]).write_bytes(b"II*\0")
    with FileServer(folder, token_seconds=3600) as server, caplog.at_level(logging.INFO):
        token = server.issue_token()["token"]
        for asset in (asset for item in items for asset in item["assets"].values()):
            asset["href"] = f"{server.url}/{asset['href']}?{token}"
        write_items(folder / "items.json", items)
        text = STUDY.replace('"place.tif"', f'"{server.url}/{{fire}}.tif?{token}"')
        text = text.replace('"fires.gpkg"', f'"{server.url}/fires.gpkg?{token}"')
        text = text.replace("[labels]", "[labels]\nwater = false")
        study.write_text(text + REMOTE.format(root=server.url, token=token))
        result = ec.run(study, tmp_path / "out", only="within", runner=InlineRunner())
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert list(result.cubes) == ["Oak Hill"] and result.problems
    assert "B08.tif is not a readable image" in (tmp_path / "out/report.html").read_text()
    assert [path for path in files if b"secret" in path.read_bytes()] == []
    assert "secret" not in repr(result.problems) + caplog.text + "".join(capfd.readouterr())


@pytest.mark.parametrize("query", ["sig=hunter2", "sp=r&sig=head/hunter2"])
@pytest.mark.parametrize("kept", [0.5, 0.000001])
def test_gdals_words_on_a_damaged_raster_hold_no_token(tmp_path, caplog, query, kept):
    write_study(tmp_path)
    content = (tmp_path / "place.tif").read_bytes()
    (tmp_path / "place.tif").write_bytes(content[: int(len(content) * kept)])
    with FileServer(tmp_path) as server, caplog.at_level(logging.DEBUG), pytest.raises(OSError) as caught:
        source = Raster(source="raster", path=f"{server.url}/place.tif?{query}")
        list(source.read(source.find(Request(GROUND.tiles(), 2021)), GROUND.tiles()))
    assert "place.tif could not be read" in str(caught.value)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_a_token_services_own_key_is_sent_and_never_logged(tmp_path, caplog):
    class Keyed(Handler):
        def do_GET(self):
            asked.append(self.path)
            super().do_GET()

    asked = []
    Location.of(tmp_path / "l2a/B04.tif").write(b"pixels")
    with FileServer(tmp_path, token_seconds=3600) as server, caplog.at_level(logging.DEBUG):
        server.RequestHandlerClass = Keyed
        assert (
            Signed(f"{server.url}/l2a/B04.tif", True, f"{server.token_url}?key=hunter2").read() == b"pixels"
        )
    assert asked[0] == f"{TOKEN_PATH}/127/l2a?key=hunter2"
    assert TOKEN_PATH in caplog.text and "hunter2" not in caplog.text
