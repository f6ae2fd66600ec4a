"""Simulated perimeters, served in pages like an ArcGIS layer and like EFFIS's REST service."""

import json
import re
from urllib.parse import parse_qsl, urlsplit

import pandas as pd

from tests.support.servers.files import FileServer, Handler

LAYER = "/arcgis/rest/services/Fires/FeatureServer/0"
REST = "/rest/2/burntareas/current/"


def outline(lon, lat, side=0.01):
    corners = [(0, 0), (side, 0), (side, side), (0, side), (0, 0)]
    return {"type": "Polygon", "coordinates": [[[lon + x, lat + y] for x, y in corners]]}


class FeedHandler(Handler):
    def send_file(self, path, fault):
        server, query = self.server, dict(parse_qsl(urlsplit(self.path).query))
        server.queries.append(query)
        offset = int(query.get("resultOffset", query.get("offset", 0)))
        if path in (f"{LAYER}/query", REST) and (spoil := server.spoiled.pop(offset, None)):
            return self.reply(spoil) if isinstance(spoil, int) else self.reply(200, spoil.encode())
        if path == LAYER:
            answer = {"fields": [{"name": server.id_field, "type": "esriFieldTypeOID"}]}
        elif path == f"{LAYER}/query":
            answer = self.arcgis(query, offset * server.pages)
        elif path == REST:
            answer = self.effis(query, offset)
        else:
            return self.chunked(path)
        return self.reply(200, json.dumps(answer).encode())

    def chunked(self, path):
        """Send a file without a length, as a service does that makes it on request."""
        body = (self.server.folder / path[1:]).read_bytes()
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body))

    def arcgis(self, query, offset):
        server, rows = self.server, list(enumerate(self.server.rows, 1))
        if query.get("token") != server.token:
            return {"error": {"code": 499, "message": "Token Required"}}
        if query["orderByFields"] != server.id_field:
            return {"error": {"code": 400, "message": "Invalid query parameters"}}
        if "geometry" in query:
            west, south, east, north = map(float, query["geometry"].split(","))
            rows = [(n, row) for n, row in rows if west <= row[1] <= east and south <= row[2] <= north]
        if since := re.fullmatch(r"(\w+) >= DATE '(.*)'", query["where"]):
            rows = [(n, row) for n, row in rows if row[0][since[1]] >= pd.Timestamp(since[2]).value // 10**6]
        end = offset + min(int(query["resultRecordCount"]), server.cap)
        features = [
            {"type": "Feature", "properties": {server.id_field: n, **own}, "geometry": outline(lon, lat)}
            for n, (own, lon, lat) in rows[offset:end]
        ]
        flag = {"exceededTransferLimit": True} if end < len(rows) else {}
        return {"type": "FeatureCollection", "features": features} | (
            {"properties": flag} if server.nested else flag
        )

    def effis(self, query, offset):
        rows = [
            {"id": n, **own, "shape": outline(lon, lat)}
            for n, (own, lon, lat) in enumerate(self.server.rows)
            if query.get("country", own["country"]) == own["country"]
            and own["firedate"] >= query.get("firedate__gte", "")
        ]
        end = offset + min(int(query["limit"]), self.server.cap)
        following = f"{self.server.url}/never-followed" if end < len(rows) else None
        return {"count": len(rows), "next": following, "previous": None, "results": rows[offset:end]}


class FeedService(FileServer):
    """`rows` are properties, a longitude and a latitude.

    `spoiled` holds, by offset, a status or a body that a page is answered with once. A service that does
    not page has `pages` false. With `nested`, ArcGIS's flag is under `properties`.
    """

    cap, id_field, token, pages, nested = 2000, "OBJECTID", None, True, False

    def __init__(self, folder, rows=()):
        super().__init__(folder)
        self.RequestHandlerClass, self.rows, self.spoiled, self.queries = FeedHandler, list(rows), {}, []
        self.layer, self.rest = self.url + LAYER, self.url + REST
