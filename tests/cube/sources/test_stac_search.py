"""Searches against the Planetary Computer's recorded replies, served on loopback."""

import json
import time

import pytest

from embercube.cube.errors import SourceError
from embercube.cube.sources.stac_search import search_api
from tests.support.servers.files import FileServer, Handler

LIVE = "https://planetarycomputer.microsoft.com"
QUERY = {"collections": ["naip"], "bbox": [-73.21, 43.99, -73.12, 44.05]}


class Recorded(Handler):
    def do_GET(self):
        self.reply(200, json.dumps(self.server.landing).encode())

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert self.path == "/api/stac/v1/search" and body["collections"] == ["naip"]
        page = self.server.tokens.index(body.get("token"))
        self.server.asked.append(page)
        if page == 1 and self.server.spoiled:
            delay, status, text = self.server.spoiled.pop()
            time.sleep(delay)
            return self.reply(status, text)
        return self.reply(200, json.dumps(self.server.pages[page]).encode())


@pytest.fixture
def api(shared_data, monkeypatch):
    monkeypatch.setenv("EMBERCUBE_RETRY_WAIT", "0.001")
    monkeypatch.setenv("EMBERCUBE_RETRIES", "2")
    with FileServer() as server:
        server.landing, *pages = (
            json.loads((shared_data / f"replies/pc-{name}.json").read_text("utf-8").replace(LIVE, server.url))
            for name in ("landing", "search-page1", "search-page2")
        )
        following = [link for page in pages for link in page["links"] if link["rel"] == "next"]
        server.tokens = [None, *(link["body"]["token"] for link in following)]
        server.pages = [*pages, {"type": "FeatureCollection", "features": [], "links": []}]
        server.RequestHandlerClass, server.asked, server.spoiled = Recorded, [], []
        server.root = f"{server.url}/api/stac/v1"
        yield server


@pytest.mark.parametrize(
    "spoiled", [(0, 504, b"upstream request timeout"), (0, 429, b""), (0, 200, b"<html>Maintenance</html>")]
)
def test_a_failed_page_is_asked_for_again_by_itself(api, spoiled):
    api.spoiled = [spoiled] * 2
    found = search_api(api.root, **QUERY)
    assert [item["id"] for item in found] == [item["id"] for page in api.pages for item in page["features"]]
    assert len(found) == 20 and api.asked == [0, 1, 1, 1, 2]


def test_a_search_outwaits_the_gateway(api, monkeypatch):
    """The gateway answers 504 just after the time that a file's request is given."""
    monkeypatch.setenv("EMBERCUBE_TIMEOUT", "1.5")
    monkeypatch.setenv("EMBERCUBE_RETRIES", "0")
    api.spoiled = [(1.6, 504, b"upstream request timeout")]
    with pytest.raises(SourceError, match="answered 504 Gateway Timeout"):
        search_api(api.root, **QUERY)


def test_an_error_in_a_page_with_status_200_never_ends_the_search(api):
    api.spoiled = [(0, 200, b'{"code": "ServerError"}')] * 3
    with pytest.raises(SourceError, match="not an ItemCollection"):
        search_api(api.root, **QUERY)
