"""A simulated study with every encoding, overlapping fires, two zones and a tile that is left out."""

import geopandas as gpd
import numpy as np
import shapely

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.cube.grid import transformer
from embercube.cube.sampling.sample import tickets
from embercube.cube.sources.base import Found, NotPublished, Source, Tile
from embercube.zarr_store.layer import Layer

EPSG = 32634
X, Y = 757_760, 4_198_400
"""A corner of four tiles. The one to its south-east is not in the study area of `corner`."""
BORDER = transformer(4326, EPSG).transform(24, 37.8)
FIRES = {
    "corner": (X - 1300, Y + 1300, "2022-07-01"),
    "=twin": (X - 3100, Y + 1300, "2022-08-01"),
    "early": (X - 1300, Y + 3300, "2019-08-01"),
    "west": (BORDER[0] - 700, BORDER[1], "2022-07-05"),
    "east": (BORDER[0] + 700, BORDER[1], "2022-07-06"),
}
BANDS = tuple(f"b{number}" for number in range(6))
LAYERS = {
    "scaled": Layer(BANDS, "int8", "scaled", extras={"scale": "float32", "seen": "uint16"}),
    "square": Layer(BANDS, "int8", "signed-square"),
    "plain": Layer(("a", "b c", "d")),
    "cover": Layer(("class",), "uint8", "class", classes={10: "Tree cover", 20: "Shrubland", 80: "Water"}),
}


class Simulated(Source):
    """Values that are a hash of place and year. `square` has no edition before 2020."""

    source: str = "simulated"
    kind: str

    @property
    def embedding(self):
        return self.kind in ("scaled", "square")

    def find(self, request):
        if self.kind == "square" and request.year < 2020:
            raise NotPublished("it begins in 2020")
        facts = {"download_bytes": 3 * sum(tile.size for tile in request.tiles), "coverage": 0.9}
        facts |= {"scenes_per_month": list(range(12))} if self.kind == "plain" else {}
        return Found(LAYERS[self.kind], (), request.year, self.kind, "Simulated", facts)

    def read(self, found, windows):
        for window in windows:
            rows, columns = np.mgrid[window.top : window.bottom, window.left : window.right]
            hashed = tickets(rows, columns, window.epsg, found.year + len(self.kind))
            codes = np.moveaxis(hashed[..., None].view(np.int8), -1, 0).clip(-127)
            missing = codes[7] > 110
            scale = np.where(missing, np.nan, 2 + codes[6] / 100).astype("f4")
            plain = (codes[:3] / 50).astype("f4")
            plain[1, missing] = np.nan
            arrays = {
                "scaled": {"values": codes[:6], "scale": scale, "seen": abs(codes[7]).astype("u2")},
                "square": {"values": np.where(missing, np.int8(-128), codes[:6])},
                "plain": {"values": plain},
                "cover": {"values": np.array([0, 10, 20, 80], "u1")[codes[:1] % 4]},
            }
            yield Tile(window, arrays[self.kind])


def study(folder, fires=FIRES):
    shapes = [shapely.Point(x, y).buffer(600) for x, y, _ in fires.values()]
    table = {"name": list(fires), "date": [fire[2] for fire in fires.values()]}
    gpd.GeoDataFrame(table, geometry=shapes, crs=EPSG).to_file(folder / "fires.gpkg")
    labels = {
        "exclusion_m": 100,
        "margin_m": 900,
        "block_m": 300,
        "burned": 200,
        "controls": 400,
        "water": False,
    }
    return {
        "simulated": True,
        "fires": [{"path": str(folder / "fires.gpkg"), "name_column": "name", "date_column": "date"}],
        "labels": labels,
        "descriptors": {kind: Simulated(kind=kind) for kind in LAYERS},
    }


def build(folder):
    return ec.sample(study(folder), folder / "out", runner=InlineRunner())


def every_pixel(path):
    """A cube's covered pixels as a table, by way of xarray alone."""
    cube = ec.open_cube(path).compute()
    rows, columns = np.nonzero(cube["block"].to_numpy() >= 0)
    table = {"fire": cube.attrs["fire"], "epsg": cube.rio.crs.to_epsg()}
    table |= {"x": cube["x"].to_numpy()[columns], "y": cube["y"].to_numpy()[rows]}
    table |= {name: cube[name].to_numpy()[rows, columns] for name in ("label", "block")}
    for name, layer in LAYERS.items():
        for number, band in enumerate(layer.bands):
            table[f"{name}_{band}"] = cube[name].to_numpy()[number, rows, columns] if name in cube else np.nan
    table["lon"], table["lat"] = transformer(table["epsg"], 4326).transform(table["x"], table["y"])
    return table
