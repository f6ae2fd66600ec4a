"""ESA WorldCover land-cover classes."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, Literal

import numpy as np

from embercube.cube.errors import InputError
from embercube.cube.geometry import METRES_PER_DEGREE
from embercube.cube.grid import PIXEL_M, TILE, Window
from embercube.cube.io.cog import Image
from embercube.cube.resample import Method
from embercube.cube.sources import mosaic
from embercube.cube.sources.base import Address, Found, NotPublished, Request, Source, Tile
from embercube.cube.sources.mosaic import Piece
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
NON_BURNABLE_CODES = (50, 60, 70, WATER)
"""Built-up, bare, snow and ice, water."""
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
CELLS_PER_PIXEL = 2
"""Overview cells along a pixel's side. With fewer, the cells on its edge would blur it."""
PART_M = 25_600
"""Side of the ground that is resampled at once."""


def tile_key(year: int, latitude: str, longitude: str) -> str:
    """Return a 3° tile's path within the service."""
    version = EDITIONS[year]
    return f"{version}/{year}/map/ESA_WorldCover_10m_{year}_{version}_{latitude}{longitude}_Map.tif"


class WorldCover(Source):
    """The class under a 10 m pixel, or the commonest in a coarser one. The open sea has none."""

    any_grid: ClassVar[bool] = True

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
            pieces = [
                piece for own in _pieces(list(images.values()), request.tiles).values() for piece in own
            ]
            facts = mosaic.facts(images.values(), request.tiles, pieces) | {"edition": year}
            credit = CREDIT.format(year=year)
            return Found(LAYER, mosaic.as_inputs(images), request.year, "worldcover", credit, facts, PIXEL_M)

    def is_water(self, values: np.ndarray) -> np.ndarray:
        return np.isin(values, WATER_CODES)

    def read(self, found: Found, windows: Sequence[Window]) -> Iterator[Tile]:
        with service("WorldCover"):
            images = mosaic.reopen(Location.of(self.root, public=True), found.inputs)
            parts = _pieces(images, windows)
            pixels = mosaic.read_pieces(list(parts.values()))
            for window in windows:
                classes = LAYER.empty(window.shape)[VALUES]
                for part in _parts(window):
                    if values := next(pixels):
                        classes[:, *part.within(window)] = _classes(parts[part], values)
                yield Tile(window, {VALUES: classes})


def _method(window: Window) -> Method:
    return "nearest" if window.pixel == PIXEL_M else "commonest"


def _parts(window: Window) -> list[Window]:
    """Cut a window into squares whose classes fit in memory."""
    return window.tiles(min(TILE, int(PART_M / window.pixel)))


def _for_pixel(image: Image, pixel: float) -> Image:
    """Return the image or an overview that is fine enough. WorldCover's hold the commonest class."""
    largest = pixel / METRES_PER_DEGREE / CELLS_PER_PIXEL
    if largest < 2 * image.transform.a:
        return image
    usable = [o for o in image.overviews if o.transform.a <= largest and image.shape[1] % o.shape[1] == 0]
    return usable[-1] if usable else image


def _pieces(images: Sequence[Image], windows: Sequence[Window]) -> dict[Window, list[Piece]]:
    """Return what the files hold for each part of the windows."""
    pieces: dict[Window, list[Piece]] = {}
    for window in windows:
        near = [
            _for_pixel(own.image, window.pixel) for own in mosaic.pieces_of(images, window, _method(window))
        ]
        pieces |= {part: mosaic.pieces_of(near, part, _method(part)) for part in _parts(window)}
    return pieces


def _classes(pieces: Sequence[Piece], values: Sequence[np.ndarray]) -> np.ndarray:
    """Join the pieces on the grid of the finest, which all the files continue, and resample them."""
    finest = min(pieces, key=lambda piece: piece.image.transform.a)
    grid, corners, cells = finest.image.transform, [], []
    for (image, _, (rows, columns)), own in zip(pieces, values, strict=True):
        corners.append((~grid @ (image.transform @ (columns.start, rows.start)))[::-1])
        factor = round(image.transform.a / grid.a)
        cells.append(own if factor == 1 else own.repeat(factor, 1).repeat(factor, 2))
    starts = np.rint(corners).astype(int)
    stops, origin = starts + [own.shape[1:] for own in cells], starts.min(axis=0)
    joined = np.full((1, *(stops.max(axis=0) - origin)), LAYER.nodata, LAYER.dtype)
    for own, start, stop in zip(cells, starts - origin, stops - origin, strict=True):
        joined[:, *map(slice, start, stop)] = own
    return getattr(finest.warp, _method(finest.warp.window))(joined, LAYER.nodata, tuple(origin))
