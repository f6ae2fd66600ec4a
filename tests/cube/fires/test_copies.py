import hashlib
import json
import logging

import pandas as pd
import pytest
import shapely

from embercube.cube.errors import SourceError
from embercube.cube.fires.copies import Copies
from embercube.cube.fires.load import load_fires
from embercube.cube.fires.read import make_entry
from embercube.zarr_store.location import Location
from tests.support.perimeters import days, square
from tests.support.servers.feeds import FeedService


@pytest.fixture
def service(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("EMBERCUBE_RETRY_WAIT", "0.001")
    monkeypatch.setattr(logging.getLogger("embercube"), "handlers", [caplog.handler])
    own = {"firedate": "2021-07-13", "country": "EL", "commune": "Borgo", "area_ha": None}
    with FeedService(tmp_path, [(own, 23, 38), (own | {"commune": "Alto", "area_ha": 9}, 24, 38)]) as running:
        yield running


def load(entry, folder):
    fires = load_fires([entry], copies=(copies := Copies(Location.of(folder))))
    copies.save()
    return fires, {file: file.stat().st_mtime_ns for file in folder.glob("feeds/*")}


@pytest.mark.parametrize("kind", ["effis", "layer"])
def test_a_stored_feed_gives_the_same_fires_offline(service, tmp_path, caplog, kind):
    service.token = "secret"
    entry = (
        make_entry("effis", root=service.rest)
        if kind == "effis"
        else make_entry(f"{service.layer}?token=secret")
    )
    fires, files = load(entry, tmp_path / "copies")
    assert load(entry, tmp_path / "copies")[1] == files and len(files) == 1 and not caplog.text
    service.down = True
    pd.testing.assert_frame_equal(load(entry, tmp_path / "copies")[0], fires)
    assert "did not answer, so this run uses the perimeters stored on 2" in caplog.text
    assert "secret" not in caplog.text and b"secret" not in next(iter(files)).read_bytes()
    with pytest.raises(SourceError, match="did not answer"):
        load(entry.model_copy(update={"area": (22, 37, 25, 39)}), tmp_path / "copies")


def test_an_activation_stored_as_json_still_serves(service, tmp_path, caplog):
    properties = {"event_type": "8-Wildfire", "obj_desc": "Forest Fire"}
    feature = {"type": "Feature", "properties": properties, "geometry": shapely.geometry.mapping(square())}
    layer = json.dumps({"type": "FeatureCollection", "features": [feature]})
    record = {"began": "2023-07-18", "layers": {"layer.json": layer}, "stored": "2026-12-01"}
    digest = hashlib.sha256(service.url.encode()).hexdigest()[:8]
    (tmp_path / "cems").mkdir()
    (tmp_path / "cems" / f"EMSR675-{digest}.json").write_text(json.dumps(record))
    service.down = True
    fires, _ = load(make_entry("EMSR675", root=service.url), tmp_path)
    assert days(fires) == ["2023-07-18"] and fires.geometry[0].equals(square())
    assert "stored on 2026-12-01" in caplog.text
