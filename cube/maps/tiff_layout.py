"""Lay compressed blocks out as a cloud-optimised GeoTIFF: the directories, then the coarsest level first."""

import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import tifffile

from embercube.cube.maps.tiff_blocks import BlockKey

COLOUR_MAP, NODATA = 320, 42113
GEOTIFF_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 42112, NODATA)
LAYOUT = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
"""The note by which GDAL knows such a file. Each block has 4 bytes before it and 4 after."""
CLASSIC_TIFF_BYTES = 4_000_000_000


def _keys(level: int, bands: int, shape: tuple[int, int], block: int) -> Iterator[BlockKey]:
    counts = bands, *(-(-side // block) for side in shape)
    return (BlockKey(level, *place) for place in itertools.product(*map(range, counts)))


def _copy(tag: tifffile.TiffTag) -> Any:
    """tifffile ends each text with a zero of its own."""
    code, kind, count, value, once = tag.astuple()
    return code, kind, count, value.rstrip(b"\0") if kind == tifffile.DATATYPE.ASCII else value, once


def _directories(
    like: tifffile.TiffPage, shapes: Sequence[tuple[int, int]], block: int, is_big: bool
) -> io.BytesIO:
    """Return a file with every level's tags and no block."""
    header, bands = io.BytesIO(), like.samplesperpixel
    colours = like.tags.valueof(COLOUR_MAP)
    with tifffile.TiffWriter(header, bigtiff=is_big, byteorder="<") as tiff:
        tiff.filehandle.write(b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%s" % (len(LAYOUT), LAYOUT))
        for level, shape in enumerate(shapes):
            copied = (NODATA,) if level else GEOTIFF_TAGS
            tiff.write(
                itertools.repeat(b""),
                shape=(bands, *shape) if bands > 1 else shape,
                dtype=like.dtype,
                photometric="minisblack" if colours is None else "palette",
                colormap=colours,
                planarconfig="separate" if bands > 1 else None,
                tile=(block, block),
                compression="zlib",
                predictor=3 if like.sampleformat == tifffile.SAMPLEFORMAT.IEEEFP else None,
                subfiletype=int(level > 0),
                extratags=[_copy(tag) for tag in like.tags if tag.code in copied],
                metadata=None,
                software=False,
            )
    header.seek(0)
    return header


def write_tiff(
    file: IO[bytes],
    like: bytes,
    shapes: Sequence[tuple[int, int]],
    block: int,
    blocks: IO[bytes],
    spans: Mapping[BlockKey, tuple[int, int]],
    blank: tuple[int, int],
) -> None:
    """Write the file.

    Parameters
    ----------
    like
        A GeoTIFF of any size with the wanted bands, corner and tags.
    spans, blank
        The start and length in `blocks` of each block, and of the one that stands for all others.
    """
    with tifffile.TiffFile(io.BytesIO(like)) as small:
        bands = small.pages.first.samplesperpixel
        levels = [
            [spans.get(key, blank) for key in _keys(level, bands, shape, block)]
            for level, shape in enumerate(shapes)
        ]
        total = sum(length + 8 for level in levels for _, length in level)
        header = _directories(small.pages.first, shapes, block, total > CLASSIC_TIFF_BYTES)
    position = len(header.getvalue())
    with tifffile.TiffFile(header) as tiff:
        for page, level in reversed(list(zip(tiff.pages, levels, strict=True))):
            lengths = [length for _, length in level]
            *starts, position = itertools.accumulate((length + 8 for length in lengths), initial=position)
            page.aspage().tags["TileOffsets"].overwrite([start + 4 for start in starts])
            page.aspage().tags["TileByteCounts"].overwrite(lengths)
    file.write(header.getvalue())
    for start, length in itertools.chain(*reversed(levels)):
        blocks.seek(start)
        data = blocks.read(length)
        file.writelines([length.to_bytes(4, "little"), data, data[-4:]])
