"""Simulated activations, laid out and served like Copernicus EMS Rapid Mapping."""

import json
from urllib.parse import parse_qs, urlsplit

from tests.support.perimeters import write
from tests.support.servers.files import FileServer, Handler

API = "/backend/dashboard-api/public-activations/"


class CemsHandler(Handler):
    def send_file(self, path, fault):
        if path == API:
            code = parse_qs(urlsplit(self.path).query)["code"][0]
            if int(code[4:]) < 656:
                return self.reply(403)
            path += f"{code}.json"
            if not (self.server.folder / path[1:]).exists():
                return self.reply(200, b'{"count": 0, "next": null, "previous": null, "results": []}')
        return super().send_file(path, fault)


class CemsService(FileServer):
    def __init__(self, folder):
        super().__init__(folder)
        self.RequestHandlerClass, self.root, self.made = CemsHandler, f"{self.url}/backend", 0
        (self.folder / API[1:]).mkdir(parents=True)

    def product(
        self, shapes, image="2023-07-20T09:00:00", kind="DEL", status="F", event="8-Wildfire", **more
    ):
        self.made += 1
        name = f"EMSR000_AOI01_{kind}_MONIT{self.made:02}_observedEventA_v1"
        count = len(shapes)
        write(
            self.folder / "backend" / f"{name}.json",
            shapes,
            event_type=[event] * count,
            obj_desc=[""] * count,
        )
        return {
            "type": kind,
            "monitoringNumber": 0,
            "images": [{"sensorName": "simulated", "acquisitionTime": image}],
            "layers": [
                {"name": "image", "format": "cog"},
                {"name": "aoi", "format": "vt", "json": f"{self.root}/absent_areaOfInterestA_v1.json"},
                {"name": name, "format": "vt", "json": f"{self.root}/{name}.json"},
            ],
            "downloadPath": f"{self.root}/forbidden.zip",
            "version": {"number": 1, "statusCode": status, "deliveryTime": "2023-08-30T12:00:00"},
            **more,
        }

    def activate(self, code, *areas, **more):
        extent = "POLYGON ((0 0, 40 0, 40 60, 0 60, 0 0))"
        activation = {
            "code": code,
            "name": "Simulated",
            "category": "Wildfire",
            "eventTime": "2023-07-18T15:00:00",
            "activationTime": "2023-07-21T08:00:00",
            "extent": extent,
            "aois": [
                {"number": n, "extent": extent, "products": products} for n, products in enumerate(areas)
            ],
            **more,
        }
        reply = {"count": 1, "next": None, "previous": None, "results": [activation]}
        (self.folder / API[1:] / f"{code}.json").write_text(json.dumps(reply))
