"""Turn a cube of any size into small pictures, in bounded memory."""

import base64
import io

import numpy as np
from PIL import Image

from embercube.analysis.stats.components import Components, as_rgb
from embercube.cube.grid import Window
from embercube.reporting.lattice import Lattice
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import VALUES, Arrays, Layer

MOST_BYTES = 192 << 20
"""Of a layer's stored values, held at once."""
FITTED_PIXELS = 10_000


def _pixel_bytes(layer: Layer) -> int:
    return len(layer.bands) * np.dtype(layer.dtype).itemsize


def affordable_side(layer: Layer) -> int:
    """Return the side of the largest square of a layer that may be held at once."""
    return int((MOST_BYTES / _pixel_bytes(layer)) ** 0.5)


def thinned(cube: Cube, name: str, grid: Window, tiles: list[Window], lattice: Lattice) -> Arrays:
    """Read a lattice's pixels of a layer's tiles, as they are stored."""
    layer = cube.layers[name]
    kept = {
        array: values for array, values in layer.empty(lattice.shape).items() if array in (VALUES, "scale")
    }
    stored = {array: cube.array(name, array) for array in kept}
    for part in (part for tile in tiles for part in tile.tiles(1024 if _pixel_bytes(layer) <= 128 else 256)):
        for array, values in kept.items():
            lattice.copy(part, stored[array].read(*part.within(grid)), values)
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


def as_data_uri(colours: np.ndarray, most_bytes: int) -> str:
    """Encode RGBA as WebP, shrinking it until it fits."""
    image = Image.fromarray(colours)
    while True:
        buffer = io.BytesIO()
        image.save(buffer, "WEBP", quality=80, method=1)
        text = base64.b64encode(buffer.getvalue()).decode()
        if len(text) <= most_bytes or max(image.size) <= 16:
            return f"data:image/webp;base64,{text}"
        scale = 0.9 * (most_bytes / len(text)) ** 0.5
        size = max(1, int(image.width * scale)), max(1, int(image.height * scale))
        image = image.resize(size, Image.Resampling.BOX)
