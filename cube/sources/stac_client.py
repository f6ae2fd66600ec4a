"""pystac-client's search, over a session that follows the retry policy and logs no token."""

import json
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from pystac_client import ItemSearch
from pystac_client.stac_api_io import StacApiIO

from embercube.zarr_store.retries import RequestFailed
from embercube.zarr_store.web import Session


class NoSearch(Exception):
    """The address is not the root of a STAC API with item search."""


class StacClient(StacApiIO):
    def __init__(self, session: Session, root: str) -> None:
        super().__init__()
        self._session = session
        try:
            landing = json.loads(session.fetch(root))
            searchable = any("item-search" in name for name in landing["conformsTo"])
            links = [link["href"] for link in landing.get("links", ()) if link["rel"] == "search"]
        except RequestFailed as failure:
            if failure.status != 404:
                raise
            searchable = False
        except (ValueError, KeyError, TypeError):
            searchable = False
        if not searchable:
            raise NoSearch
        self._search = urljoin(root.partition("?")[0].rstrip("/") + "/", links[0] if links else "search")

    def request(self, href: str, method: Any = None, headers: Any = None, parameters: Any = None) -> str:
        """Return a page. pystac-client would take one without features, such as an error, for the last."""
        sent = {"json" if method == "POST" else "params": parameters}

        def page() -> str:
            reply = self._session.request(method or "GET", href, headers=headers, **sent)
            reply.raise_for_status()
            text = reply.content.decode(errors="replace")
            with suppress(ValueError, KeyError, TypeError):
                if isinstance(json.loads(text)["features"], list):
                    return text
            raise RequestFailed("a page of its answer is not an ItemCollection", temporary=True)

        return self._session.retrying(page)

    def items(self, **query: Any) -> list[dict[str, Any]]:
        return list(ItemSearch(self._search, stac_io=self, **query).items_as_dicts())
