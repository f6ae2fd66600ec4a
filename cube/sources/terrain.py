"""Elevation, slope and aspect from the Copernicus DEM, GLO-30."""

from collections.abc import Iterator, Sequence

import numpy as np

from embercube.cube.errors import InputError
from embercube.cube.grid import PIXEL_M, Window
from embercube.cube.sources import mosaic
from embercube.cube.sources.base import Address, Found, Request, Source, Tile
from embercube.cube.sources.services import service
from embercube.zarr_store.layer import VALUES, Layer
from embercube.zarr_store.location import Location

SERVICE = "https://copernicus-dem-30m.s3.amazonaws.com"
CREDIT = (
    "Produced using Copernicus WorldDEM-30 © DLR e.V. 2010-2014 and © Airbus Defence and Space GmbH "
    "2014-2018 provided under COPERNICUS by the European Union and ESA; all rights reserved."
)
LAYER = Layer(("elevation", "slope", "aspect_sin", "aspect_cos"))


def tile_key(latitude: str, longitude: str) -> str:
    """Return a 1° tile's path within the service."""
    name = f"Copernicus_DSM_COG_10_{latitude}_00_{longitude}_00_DEM"
    return f"{name}/{name}.tif"


class Terrain(Source):
    """Metres above the geoid, degrees of slope, and the direction that the slope faces. Any year will do."""

    root: Address = SERVICE

    def find(self, request: Request) -> Found:
        root = Location.of(self.root, public=True)
        keys = [tile_key(*cell) for cell in mosaic.degree_cells(request.tiles, 1)]
        with service("The Copernicus DEM"):
            images = mosaic.headers(root, keys)
            if not images:
                raise InputError(
                    f"The Copernicus DEM has no tile here: {root / keys[0]} does not exist. The sea and a "
                    "few countries have none. Check `root`, or leave out this descriptor."
                )
            pieces = [
                p for tile in request.tiles for p in mosaic.pieces_of(images.values(), tile, "bilinear")
            ]
            facts = mosaic.facts(images.values(), request.tiles, pieces)
            return Found(LAYER, mosaic.as_inputs(images), request.year, "terrain glo-30", CREDIT, facts)

    def read(self, found: Found, windows: Sequence[Window]) -> Iterator[Tile]:
        rimmed = [Window.around(window.epsg, window.bounds, PIXEL_M) for window in windows]
        with service("The Copernicus DEM"):
            images = mosaic.reopen(Location.of(self.root, public=True), found.inputs)
            groups = [mosaic.pieces_of(images, window, "bilinear") for window in rimmed]
            for window, pieces, pixels in zip(windows, groups, mosaic.read_pieces(groups), strict=True):
                yield Tile(window, {VALUES: _derive(_elevation(window, pieces, pixels))})


def _elevation(window: Window, pieces: Sequence[mosaic.Piece], pixels: Sequence[np.ndarray]) -> np.ndarray:
    """Interpolate over a window and a rim of one pixel.

    Each file adds its samples' shares of the weighted sum and of the weight. A pixel between two files
    therefore blends both, even where their columns differ in width.
    """
    sums = np.zeros((2, window.shape[0] + 2, window.shape[1] + 2), np.float32)
    for (image, warp, (rows, columns)), [heights] in zip(pieces, pixels, strict=True):
        known = np.isfinite(heights) & (heights != image.nodata)
        shares = np.pad([np.where(known, heights, 0), known], [(0, 0), (1, 1), (1, 1)]).astype(np.float32)
        sums += np.nan_to_num(warp.bilinear(shares, origin=(rows.start - 1, columns.start - 1)), copy=False)
    return np.divide(sums[0], sums[1], out=np.full_like(sums[0], np.nan), where=sums[1] >= 0.5)


def _rise(before: np.ndarray, here: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the central difference per metre, or the one-sided one where a neighbour is missing."""
    back, forth = here - before, after - here
    return (np.where(np.isnan(back), forth, back) + np.where(np.isnan(forth), back, forth)) / (2 * PIXEL_M)


def _derive(heights: np.ndarray) -> np.ndarray:
    here = heights[1:-1, 1:-1]
    east = _rise(heights[1:-1, :-2], here, heights[1:-1, 2:])
    north = _rise(heights[2:, 1:-1], here, heights[:-2, 1:-1])
    steepness = np.hypot(east, north)
    length = np.where(steepness < 1e-4, np.inf, steepness)  # Flat ground faces nowhere, despite rounding.
    return np.stack([here, np.degrees(np.arctan(steepness)), -east / length, -north / length])
