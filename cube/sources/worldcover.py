"""ESA WorldCover land-cover classes."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from embercube.cube.errors import InputError
from embercube.cube.grid import Window
from embercube.cube.sources import mosaic
from embercube.cube.sources.base import Address, Found, NotPublished, Request, Source, Tile
from embercube.cube.sources.services import service
from embercube.zarr_store.layer import VALUES, Layer
from embercube.zarr_store.location import Location

SERVICE = "https://esa-worldcover.s3.eu-central-1.amazonaws.com"
CREDIT = (
    "© ESA WorldCover project {year} / Contains modified Copernicus Sentinel data ({year}) processed by "
    "ESA WorldCover consortium"
)
EDITIONS = {2021: "v200", 2020: "v100"}
WATER = 80
WATER_CODES = (0, WATER)
"""The open sea has no class."""
CLASSES = {
    10: "trees",
    20: "shrubs",
    30: "grass",
    40: "crops",
    50: "built-up",
    60: "bare",
    70: "snow and ice",
    WATER: "water",
    90: "wetland",
    95: "mangroves",
    100: "moss and lichen",
}
LAYER = Layer(("class",), "uint8", "class", nodata=0, classes=CLASSES)


def tile_key(year: int, latitude: str, longitude: str) -> str:
    """Return a 3° tile's path within the service."""
    version = EDITIONS[year]
    return f"{version}/{year}/map/ESA_WorldCover_10m_{year}_{version}_{latitude}{longitude}_Map.tif"


class WorldCover(Source):
    """One class per pixel. The open sea has none."""

    root: Address = SERVICE
    edition: Literal["before", "any"] = "before"
    """`before`: the newest edition that predates the fire's year. `any`: failing that, a later one."""

    def find(self, request: Request) -> Found:
        years = [year for year in EDITIONS if year <= request.year]
        if self.edition == "any":
            years += sorted(set(EDITIONS) - set(years))
        elif years:
            years = years[:1]
        else:
            raise NotPublished(
                f"WorldCover starts with {min(EDITIONS)}, so it cannot describe {request.year}"
            )
        root, cells = Location.of(self.root, public=True), mosaic.degree_cells(request.tiles, 3)
        with service("WorldCover"):
            for year in years:
                if images := mosaic.headers(root, [tile_key(year, *cell) for cell in cells]):
                    break
            else:
                raise InputError(
                    f"WorldCover {years[0]} has no tile here: {root / tile_key(years[0], *cells[0])} does "
                    "not exist. Check `root`, and that the area is on land."
                )
            pieces = [p for tile in request.tiles for p in mosaic.pieces_of(images.values(), tile, "nearest")]
            facts = mosaic.facts(images.values(), request.tiles, pieces) | {"edition": year}
            credit = CREDIT.format(year=year)
            return Found(LAYER, mosaic.as_inputs(images), request.year, "worldcover", credit, facts)

    def is_water(self, values: np.ndarray) -> np.ndarray:
        return np.isin(values, WATER_CODES)

    def read(self, found: Found, windows: Sequence[Window]) -> Iterator[Tile]:
        with service("WorldCover"):
            images = mosaic.reopen(Location.of(self.root, public=True), found.inputs)
            groups = [mosaic.pieces_of(images, window, "nearest") for window in windows]
            for window, pieces, pixels in zip(windows, groups, mosaic.read_pieces(groups), strict=True):
                classes = LAYER.empty(window.shape)[VALUES]
                for piece, values in zip(pieces, pixels, strict=True):
                    np.copyto(classes, piece.warp.nearest(values), where=classes == LAYER.nodata)
                yield Tile(window, {VALUES: classes})
