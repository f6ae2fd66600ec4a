"""Services that publish one product as many cloud-optimised GeoTIFFs."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import shapely

from embercube.cube.errors import SourceError
from embercube.cube.grid import Window
from embercube.cube.io.cog import BlockReader, Image, Part, open_image
from embercube.cube.resample import Box, Method, Warp
from embercube.cube.sources.base import Input
from embercube.cube.sources.footprints import coverage, ground, outline
from embercube.cube.sources.services import at_once
from embercube.cube.sources.versions import per_version, version_of
from embercube.zarr_store.location import Location

_header = per_version(size=512)(open_image)


class Piece(NamedTuple):
    """What one image holds for one window."""

    image: Image
    warp: Warp
    box: Box

    @classmethod
    def of(cls, image: Image, window: Window, method: Method) -> "Piece | None":
        warp = Warp(window, crs_of(image), image.transform, image.shape)
        box = warp.needs(method)
        return None if box is None else cls(image, warp, box)


def crs_of(image: Image) -> int | str:
    if image.crs is None:
        raise SourceError(f"{image.location} has no CRS.")
    return int(image.crs[5:]) if image.crs.startswith("EPSG:") else image.crs


def degree_cells(tiles: Sequence[Window], degrees: int) -> list[tuple[str, str]]:
    """Name the south-west corners of the cells near the tiles, as in `N39`, `E012`."""
    area = ground(tiles, 4326, margin_m=100)
    west, south, east, north = (math.floor(edge / degrees) * degrees for edge in area.bounds)
    return [
        (f"{'S' if lat < 0 else 'N'}{abs(lat):02d}", f"{'W' if lon < 0 else 'E'}{abs(lon):03d}")
        for lat in range(south, north + 1, degrees)
        for lon in range(west, east + 1, degrees)
        if area.intersects(shapely.box(lon, lat, lon + degrees, lat + degrees))
    ]


def headers(root: Location, keys: Sequence[str]) -> dict[str, Image]:
    """Open those of the files that exist."""
    images = at_once(lambda key: _header(root / key) if version_of(root / key) else None, keys)
    return {key: image for key, image in zip(keys, images, strict=True) if image}


def as_inputs(images: Mapping[str, Image]) -> tuple[Input, ...]:
    return tuple(
        Input(key, version_of(image.location) or "", (image.location.address,) * image.location.is_local)
        for key, image in images.items()
    )


def facts(images: Iterable[Image], tiles: Sequence[Window], pieces: Iterable[Piece]) -> dict[str, Any]:
    """Return the share of the tiles that the images cover, and the bytes of the pieces' remote blocks."""
    spans = {
        (image.location, *image.span(block))
        for image, _, box in pieces
        if not image.location.is_local
        for block in image.blocks(*box)
    }
    outlines = [(crs_of(image), outline(image.transform, image.shape)) for image in images]
    return {
        "coverage": coverage(tiles, outlines),
        "download_bytes": sum(end - start for _, start, end in spans),
    }


def reopen(root: Location, inputs: Iterable[Input]) -> list[Image]:
    """Open the inputs in the order of their ids. One that has gone is an error."""
    return at_once(open_image, [root / key for key in sorted(item.id for item in inputs)])


def pieces_of(images: Iterable[Image], window: Window, method: Method) -> list[Piece]:
    return [piece for image in images if (piece := Piece.of(image, window, method))]


def read_pieces(groups: Sequence[Sequence[Piece]]) -> Iterator[list[np.ndarray]]:
    """Yield the pixels of each group's pieces, fetching ahead and decoding each block once."""
    parts = [Part(piece.image, *piece.box) for group in groups for piece in group]
    with closing(BlockReader(parts)) as reader:
        for group in groups:
            yield [reader.read() for _ in group]
