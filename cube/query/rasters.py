"""An area of one cube as a raster: a lazy xarray object, or a GeoTIFF written piece by piece."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from embercube.cube.cube_grid import store_grid
from embercube.cube.grid import Window
from embercube.cube.maps.geotiff import Sheet, write_cog
from embercube.cube.query.cubes import Reader
from embercube.cube.query.filters import Condition
from embercube.cube.query.regions import SIDE, RegionWindow, outlines_by_window, reach
from embercube.cube.query.rows import Selection
from embercube.cube.query.similarity import Reference
from embercube.cube.sampling.labels import LAYERS
from embercube.cube.sampling.sample import feature_columns
from embercube.zarr_store.layer import VALUES, Arrays, Layer
from embercube.zarr_store.location import Location

if TYPE_CHECKING:
    import xarray as xr


def _read(
    whole: RegionWindow,
    conditions: Sequence[Condition],
    reference: Reference | None,
    name: str,
    arrays: Sequence[str],
    rows: slice,
    columns: slice,
) -> Arrays:
    """Read a box of a window: the similarity to the reference if there is one, or else a layer's arrays."""
    top, left = whole.window.top, whole.window.left
    window = whole.window._replace(
        top=top + rows.start, left=left + columns.start, bottom=top + rows.stop, right=left + columns.stop
    )
    piece = replace(whole, window=window)
    if reference:
        return {VALUES: reference.scores(piece, conditions)}
    mask = piece.mask(conditions)
    return {array: piece.reader.read(name, array, window, mask) for array in arrays}


def _decoded(name: str, piece: RegionWindow, mask: np.ndarray) -> np.ndarray:
    layer = piece.reader.layers[name]
    needed = {VALUES, "scale"} & layer.dtypes.keys()
    return layer.decode({array: piece.reader.read(name, array, piece.window, mask) for array in needed})


@dataclass(frozen=True)
class Clip:
    """The bounding pixels of an area in one cube. Pixels that lie outside it or do not pass are missing."""

    selection: Selection
    number: int
    reader: Reader
    window: Window
    shapes: dict[int, Any] | None

    @property
    def attrs(self) -> dict[str, Any]:
        return {key: self.reader.cube.attrs[key] for key in ("fire", "date", "year", "data")}

    def _pieces(self, windows: Sequence[Window]) -> list[RegionWindow]:
        outlines = [None] * len(windows) if self.shapes is None else outlines_by_window(self.shapes, windows)
        return [RegionWindow(self.number, self.reader, *pair) for pair in zip(windows, outlines, strict=True)]

    def _dataset(self, layers: dict[str, Layer], reference: Reference | None = None) -> "xr.Dataset":
        from embercube.zarr_store.dataset import lazy_dataset

        read = partial(_read, self._pieces([self.window])[0], self.selection.conditions, reference)
        return lazy_dataset(store_grid(self.window), layers, read, self.attrs, 2 * SIDE, uuid.uuid4().hex)

    def dataset(self) -> "xr.Dataset":
        """Return the variables that `open_cube` gives."""
        return self._dataset({name: self.reader.layers[name] for name in self.selection.names})

    def similarity(self, reference: Reference) -> "xr.DataArray":
        array = self._dataset({"similarity": Layer(())}, reference)["similarity"]
        return array.assign_attrs(self.attrs, space=reference.name)

    def _all_bands(self, piece: RegionWindow) -> np.ndarray:
        mask = piece.mask(self.selection.conditions)
        bands = [_decoded(name, piece, mask) for name in self.selection.descriptors]
        codes = [self.reader.read(name, VALUES, piece.window, mask) for name in LAYERS]
        return np.concatenate([*bands, np.where(mask, codes, np.nan)], dtype=np.float32)

    def write(self, target: Location, reference: Reference | None = None) -> None:
        """Write the similarity to a reference, or else the descriptors' bands, `label` and `block`."""
        layers = self.reader.layers
        names = [c for name in self.selection.descriptors for c in feature_columns(name, layers[name])]
        bands = {"similarity": {"SPACE": reference.name}} if reference else {n: {} for n in (*names, *LAYERS)}

        def read(piece: RegionWindow) -> tuple[Window, np.ndarray]:
            if reference:
                return piece.window, reference.scores(piece, self.selection.conditions)[None]
            return piece.window, self._all_bands(piece)

        sheet = Sheet(self.window, bands, {key.upper(): str(value) for key, value in self.attrs.items()})
        whole = self.window
        corners = product(range(whole.top, whole.bottom, SIDE), range(whole.left, whole.right, SIDE))
        windows = [
            whole.overlap(whole._replace(top=r, left=c, bottom=r + SIDE, right=c + SIDE)) for r, c in corners
        ]
        write_cog(target, sheet, self.selection.cubes.each(read, self._pieces(windows)))


def rasters(selection: Selection, polygons: np.ndarray | None) -> Iterator[Clip]:
    """Yield a raster for each cube that the polygons reach."""
    for number, reader, shapes in reach(selection.cubes, polygons):
        window = reader.window
        if shapes is not None:
            around = [window.overlap(Window.around(window.epsg, shape.bounds)) for shape in shapes.values()]
            window = Window.hull(*around)
        yield Clip(selection, number, reader, window, shapes)
