"""AlphaEarth Satellite Embedding V1, from its index and its bottom-up GeoTIFFs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

import numpy as np
import shapely

from embercube.cube.errors import InputError, SourceError
from embercube.cube.grid import PIXEL_M, Window
from embercube.cube.io.cog import Image
from embercube.cube.sources import mosaic
from embercube.cube.sources.alphaearth_index import EDGES, read_index
from embercube.cube.sources.base import Address, Found, NoCoverage, Request, Source, Tile
from embercube.cube.sources.footprints import ground, nominal_zones, zones_in
from embercube.cube.sources.mosaic import Piece
from embercube.cube.sources.services import missing_year, service
from embercube.zarr_store.layer import VALUES, Layer
from embercube.zarr_store.location import Location

SERVICE = "https://s3.us-west-2.amazonaws.com/us-west-2.opendata.source.coop/tge-labs/aef/v1/annual"
CREDIT = "The AlphaEarth Foundations Satellite Embedding dataset is produced by Google and Google DeepMind."
INDEX = "aef_index.parquet"
LAYER = Layer(tuple(f"A{band:02d}" for band in range(64)), "int8", "signed-square")
MISSING = -128


class AlphaEarth(Source):
    """64 int8 codes per pixel, which decode to a vector of unit length."""

    embedding: ClassVar[bool] = True
    block_side: ClassVar[int] = 1024

    root: Address = SERVICE
    """The folder that holds the index and a folder per year."""

    def find(self, request: Request) -> Found:
        root = Location.of(self.root, public=True)
        with service("AlphaEarth"):
            keys = self._keys(root, request)
            images = mosaic.headers(root, keys)
            if absent := sorted(set(keys) - set(images)):
                raise SourceError(f"{root / absent[0]} is in AlphaEarth's index, but does not exist.")
            for image in images.values():
                if (image.count, image.dtype) != (len(LAYER.bands), np.int8):
                    raise InputError(
                        f"{image.location} has {image.count} bands of {image.dtype}, not AlphaEarth's 64 of "
                        'int8. Read a float export with source = "raster" and embedding = true.'
                    )
            pieces = [piece for tile in request.tiles for piece in _own_pieces(images.values(), tile)]
            facts = mosaic.facts(images.values(), request.tiles, pieces)
            inputs = mosaic.as_inputs(images)
            return Found(LAYER, inputs, request.year, "alphaearth v1", CREDIT, facts, PIXEL_M)

    def _keys(self, root: Location, request: Request) -> list[str]:
        """List the year's files that reach the tiles, in their zone and its neighbours."""
        try:
            index = read_index(root / INDEX)
        except FileNotFoundError:
            raise InputError(
                f"There is no {INDEX} at {root}. Set `root` to the folder that holds it and the years."
            ) from None
        zones = {(zone + step - 1) % 60 + 1 for zone in zones_in(request.window) for step in (-1, 0, 1)}
        by_year: dict[int, list[str]] = {}
        for epsg in (base + zone for base in (32600, 32700) for zone in zones):
            if rows := index.get(f"EPSG:{epsg}"):
                area = ground(request.tiles, epsg)
                near = shapely.intersects(area, shapely.box(*(rows[edge] for edge in EDGES)))
                for path, year in zip(rows["path"][near], rows["year"][near], strict=True):
                    by_year.setdefault(int(year), []).append("/".join(path.split("/")[-3:]))
        if request.year not in by_year:
            error = missing_year("AlphaEarth", request.year, by_year)
            raise error if by_year else NoCoverage(str(error))
        return sorted(set(by_year[request.year]))

    def read(self, found: Found, windows: Sequence[Window]) -> Iterator[Tile]:
        with service("AlphaEarth"):
            images = mosaic.reopen(Location.of(self.root, public=True), found.inputs)
            groups = [_own_pieces(images, window) for window in windows]
            for window, pieces, pixels in zip(windows, groups, mosaic.read_pieces(groups), strict=True):
                zones, codes = nominal_zones(window), None
                for piece in pieces:
                    values, own = _on_grid(piece, pixels.pop(0)), zones == _zone(piece.image)
                    if codes is None and own.all():
                        codes = values
                        continue
                    codes = LAYER.empty(window.shape)[VALUES] if codes is None else codes
                    np.copyto(codes, values, where=own & (codes[0] == MISSING))
                codes = LAYER.empty(window.shape)[VALUES] if codes is None else codes
                _fill_from_other_zones(codes, window, zones, images)
                yield Tile(window, {VALUES: codes})


def _zone(image: Image) -> int:
    return int(mosaic.crs_of(image)) % 100


def _bounding(window: Window, pixels: np.ndarray) -> Window:
    rows, columns = (np.flatnonzero(pixels.any(axis=axis)).tolist() for axis in (1, 0))
    top, left = window.top, window.left
    return Window(window.epsg, top + rows[0], left + columns[0], top + rows[-1] + 1, left + columns[-1] + 1)


def _own_pieces(images: Iterable[Image], window: Window) -> list[Piece]:
    """Return the pieces of the images in whose nominal zone some of the window lies."""
    present = zones_in(window)
    return mosaic.pieces_of([image for image in images if _zone(image) in present], window, "nearest")


def _on_grid(piece: Piece, codes: np.ndarray) -> np.ndarray:
    """Move codes onto the piece's window. They decode nonlinearly, so they are never interpolated."""
    window, image = piece.warp.window, piece.image
    same_grid = mosaic.crs_of(image) == window.epsg and image.transform.a == -image.transform.e == PIXEL_M
    return codes if same_grid and codes.shape[1:] == window.shape else piece.warp.nearest(codes, MISSING)


def _fill_from_other_zones(
    codes: np.ndarray, window: Window, zones: np.ndarray, images: Sequence[Image]
) -> None:
    """Give pixels that their own zone lacks the values of a file that reaches across the border."""
    for image in images:
        wanted = (codes[0] == MISSING) & (zones != _zone(image))
        if wanted.any() and (piece := Piece.of(image, _bounding(window, wanted), "nearest")):
            [[values]] = mosaic.read_pieces([[piece]])
            rows, columns = piece.warp.window.within(window)
            np.copyto(codes[:, rows, columns], _on_grid(piece, values), where=wanted[rows, columns])
