"""Turn a cube of any size into small pictures, in bounded memory."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from embercube.analysis.stats.components import Components, as_rgb
from embercube.cube.grid import Window
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import VALUES, Arrays, Layer

MOST_BYTES = 192 << 20
"""Of a layer's stored values, held at once."""
FITTED_PIXELS = 10_000


@dataclass(frozen=True, eq=False)
class Lattice:
    """Evenly spaced pixels of a window, by their rows and columns in the zone."""

    rows: np.ndarray
    columns: np.ndarray

    @classmethod
    def over(cls, window: Window, side: int) -> "Lattice":
        def spaced(start: int, length: int) -> np.ndarray:
            count = max(1, round(length * min(1, side / max(window.shape))))
            return start + ((np.arange(count) + 0.5) * length / count).astype(int)

        return cls(spaced(window.top, window.shape[0]), spaced(window.left, window.shape[1]))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)


def thinned(cube: Cube, name: str, grid: Window, tiles: list[Window], side: int) -> Arrays:
    """Read at most `side` by `side` evenly spaced pixels of a layer's tiles, as they are stored."""
    layer = cube.layers[name]
    pixel = len(layer.bands) * np.dtype(layer.dtype).itemsize
    lattice = Lattice.over(Window.hull(*tiles), min(side, int((MOST_BYTES / pixel) ** 0.5)))
    kept = {
        array: values for array, values in layer.empty(lattice.shape).items() if array in (VALUES, "scale")
    }
    stored = {array: cube.array(name, array) for array in kept}
    for part in (part for tile in tiles for part in tile.tiles(1024 if pixel <= 128 else 256)):
        rows = slice(*np.searchsorted(lattice.rows, (part.top, part.bottom)))
        columns = slice(*np.searchsorted(lattice.columns, (part.left, part.right)))
        for array, values in kept.items():
            box = stored[array].read(*part.within(grid))
            box = box.take(lattice.rows[rows] - part.top, axis=-2)
            values[..., rows, columns] = box.take(lattice.columns[columns] - part.left, axis=-1)
    return kept


def component_colours(layer: Layer, arrays: Arrays) -> np.ndarray | None:
    """Return RGBA from the first three principal components; None if no band varies."""
    valid = layer.valid(arrays)
    places = np.flatnonzero(valid)
    if len(places) < 4:
        return None

    def decoded(places: np.ndarray) -> np.ndarray:
        flat = {array: values.reshape(*values.shape[:-2], -1) for array, values in arrays.items()}
        return layer.decode({array: values.take(places, axis=-1) for array, values in flat.items()}).T

    chosen = np.random.default_rng(0).choice(places, min(len(places), FITTED_PIXELS), replace=False)
    fitted = decoded(np.sort(chosen))
    components = Components.fit(fitted, 3)
    if not components.shares.any():
        return None
    limits = np.percentile(components.transform(fitted), [2, 98], axis=0)
    colours = np.zeros((valid.size, 4), np.uint8)
    for part in np.array_split(places, -(-len(places) * len(layer.bands) // 4_000_000)):
        colours[part, :3] = as_rgb(components.transform(decoded(part)), limits)
    colours[places, 3] = 255
    return colours.reshape(*valid.shape, 4)


def as_data_uri(colours: np.ndarray, most_bytes: int, exact: bool = False) -> str:
    """Encode RGBA as WebP, shrinking it until it fits. `exact` keeps every colour, as classes need."""
    image = Image.fromarray(colours)
    while True:
        buffer = io.BytesIO()
        image.save(buffer, "WEBP", lossless=exact, quality=30 if exact else 80, method=1)
        text = base64.b64encode(buffer.getvalue()).decode()
        if len(text) <= most_bytes or max(image.size) <= 16:
            return f"data:image/webp;base64,{text}"
        scale = 0.9 * (most_bytes / len(text)) ** 0.5
        size = max(1, int(image.width * scale)), max(1, int(image.height * scale))
        image = image.resize(size, Image.Resampling.NEAREST if exact else Image.Resampling.BOX)
