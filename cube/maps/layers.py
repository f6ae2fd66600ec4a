"""From a scored tile to the parts that are kept of it, and from those to the layers of an area map."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from embercube.cube.area import Area
from embercube.cube.grid import Window
from embercube.cube.maps.geotiff import Sheet, write_cog
from embercube.cube.maps.outlines import pixel_hectares
from embercube.cube.maps.parts import Parts
from embercube.cube.maps.styles import AT_THRESHOLD, LAYERS, Style, qml, rgba
from embercube.zarr_store.location import Location

THUMBNAIL = 900
SPREAD_BITS = np.uint32(0xFFFF0000)


def keep(
    parts: Parts,
    tile: Window,
    inside: np.ndarray,
    score: np.ndarray,
    spread: np.ndarray,
    dissimilarity: np.ndarray,
    masks: Mapping[str, np.ndarray],
) -> None:
    """Store a tile's planes, and its masks where they are `inside` the area."""
    codes = np.minimum(np.ceil(dissimilarity * AT_THRESHOLD), 254)
    # The spread is a rough figure, so its last bits are dropped, which makes its file far smaller.
    kept = {"score": score, "spread": (spread.view(np.uint32) & SPREAD_BITS).view(np.float32)}
    kept["dissimilarity"] = np.where(np.isnan(codes), 255, codes).astype(np.uint8)
    kept |= {name: np.where(inside, mask, np.uint8(255)) for name, mask in masks.items()}
    for name, values in kept.items():
        parts.write(tile, name, values)


def _read(parts: Parts, tile: Window, name: str, breaks: Sequence[float]) -> np.ndarray:
    if name == "classes":
        score = _read(parts, tile, "score", breaks)
        classes = sum(((score > cut).view(np.uint8) for cut in np.array(breaks, np.float32)), np.uint8(1))
        return classes * (np.isfinite(score) & (_read(parts, tile, "non_burnable", breaks) == 0))
    if name == "applicability":
        codes = _read(parts, tile, "dissimilarity", breaks)
        return np.where(codes == 255, codes, codes <= AT_THRESHOLD)
    return parts.read(tile, name, LAYERS[name].dtype)


@dataclass(frozen=True, eq=False)
class Written:
    """A layer's thumbnail, NaN where it has no data, its colour range, and the hectares of each code."""

    thumbnail: np.ndarray
    limits: tuple[float, float]
    hectares: dict[int, float]


def write_layer(
    name: str,
    style: Style,
    parts: Parts,
    area: Area,
    breaks: Sequence[float],
    tags: Mapping[str, str],
    folder: Location,
    threads: int = 1,
) -> Written:
    """Write `<name>.tif` and its QGIS style."""
    grid, hectares = area.window, np.zeros(256)
    step = -(-max(grid.shape) // THUMBNAIL)
    thumbnail = np.full([-(-side // step) for side in grid.shape], np.nan, np.float32)

    def tiles() -> Iterator[tuple[Window, np.ndarray]]:
        for tile in area.tiles:
            values = _read(parts, tile, name, breaks)
            rows, columns = tile.within(grid)
            few = values[0, -rows.start % step :: step, -columns.start % step :: step]
            place = (slice(-(-side.start // step), -(-side.stop // step)) for side in (rows, columns))
            thumbnail[*place] = np.where(few == style.nodata, np.nan, few * style.scale)
            each = pixel_hectares(tile)
            for code in style.codes:
                hectares[code] += np.count_nonzero(values == code) * each
            yield tile, values

    palette = {code: rgba(colour) for code, (_, colour) in style.codes.items()}
    labels = {"MEANING": style.meaning} | {f"CODE_{code}": label for code, (label, _) in style.codes.items()}
    sheet = Sheet(grid, {name: labels}, tags, style.dtype, style.nodata, palette, style.scale)
    write_cog(folder / f"{name}.tif", sheet, tiles(), threads)
    known = thumbnail[np.isfinite(thumbnail)]
    low, high = np.quantile(known, [0.02, 0.98]).tolist() if len(known) else (0, 1)
    (folder / f"{name}.qml").write(qml(style, low, high))
    return Written(thumbnail, (low, high), {code: float(hectares[code]) for code in style.codes})
