"""An area of one cube as a raster: a lazy xarray object, or a GeoTIFF written piece by piece."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, product
from typing import TYPE_CHECKING, Any

import numpy as np

from embercube.cube.grid import Window
from embercube.cube.maps.geotiff import Sheet, write_cog
from embercube.cube.query.cubes import Reader
from embercube.cube.query.filters import Condition
from embercube.cube.query.regions import SIDE, RegionWindow, outlines_by_window, reach
from embercube.cube.query.rows import Selection
from embercube.cube.query.similarity import Reference
from embercube.cube.sampling.labels import LAYERS
from embercube.cube.sampling.sample import feature_columns
from embercube.zarr_store.layer import VALUES
from embercube.zarr_store.location import Location
from embercube.zarr_store.metadata import array_name

if TYPE_CHECKING:
    import xarray as xr


def _values(name: str, array: str, piece: RegionWindow, mask: np.ndarray) -> np.ndarray:
    """Read a descriptor's values decoded, and any other array as it is stored."""
    layer, read = piece.reader.layers[name], partial(piece.reader.read, name, window=piece.window, mask=mask)
    if array != VALUES or not layer.bands:
        return read(array)
    return layer.decode({part: read(part) for part in (VALUES, "scale") if part in layer.dtypes})


def _filtered(name: str, array: str, conditions: Sequence[Condition], piece: RegionWindow) -> np.ndarray:
    return _values(name, array, piece, piece.mask(conditions))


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

    def _pieces(self, side: int) -> list[list[RegionWindow]]:
        epsg, top, left, bottom, right = self.window
        tops, lefts = range(top, bottom, side), range(left, right, side)
        windows = [
            self.window.overlap(Window(epsg, r, c, r + side, c + side)) for r, c in product(tops, lefts)
        ]
        outlines = [None] * len(windows) if self.shapes is None else outlines_by_window(self.shapes, windows)
        flat = [RegionWindow(self.number, self.reader, *pair) for pair in zip(windows, outlines, strict=True)]
        return [flat[start : start + len(lefts)] for start in range(0, len(flat), len(lefts))]

    def _lazy(self, read: Callable[[RegionWindow], np.ndarray], lead: tuple[int, ...], dtype: Any) -> Any:
        import dask
        import dask.array

        def block(piece: RegionWindow) -> Any:
            task = dask.delayed(partial(read, piece), pure=False, traverse=False)()
            return dask.array.from_delayed(task, (*lead, *piece.window.shape), dtype)

        return dask.array.block([[block(piece) for piece in row] for row in self._pieces(2 * SIDE)])

    def _dataset(self, variables: dict[str, Any], **coords: Any) -> "xr.Dataset":
        import rioxarray  # noqa: F401 (adds .rio)
        import xarray as xr

        dataset = xr.Dataset(variables, {"y": self.window.y, "x": self.window.x, **coords}, self.attrs)
        return dataset.rio.write_crs(self.window.epsg).rio.write_transform(self.window.transform)

    def dataset(self) -> "xr.Dataset":
        """Return the variables that `open_cube` gives."""
        variables: dict[str, Any] = {}
        coords = {}
        for name in self.selection.names:
            layer = self.reader.layers[name]
            for array, dtype in layer.dtypes.items():
                read = partial(_filtered, name, array, self.selection.conditions)
                if array == VALUES and layer.bands:
                    coords[f"{name}_band"] = list(layer.bands)
                    variables[name] = (f"{name}_band", "y", "x"), self._lazy(read, (len(layer.bands),), "f4")
                else:
                    variables[array_name(name, array)] = ("y", "x"), self._lazy(read, (), dtype)
        return self._dataset(variables, **coords)

    def similarity(self, reference: Reference) -> "xr.DataArray":
        scores = self._lazy(partial(reference.scores, conditions=self.selection.conditions), (), "f4")
        array = self._dataset({"similarity": (("y", "x"), scores)})["similarity"]
        return array.assign_attrs(self.attrs, space=reference.name)

    def _all_bands(self, piece: RegionWindow) -> np.ndarray:
        mask = piece.mask(self.selection.conditions)
        bands = [_values(name, VALUES, piece, mask) for name in self.selection.descriptors]
        codes = [np.where(mask, _values(name, VALUES, piece, mask), np.nan)[None] for name in LAYERS]
        return np.concatenate([*bands, *codes], dtype=np.float32)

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
        write_cog(target, sheet, self.selection.cubes.each(read, chain(*self._pieces(SIDE))))


def rasters(selection: Selection, polygons: np.ndarray | None) -> Iterator[Clip]:
    """Yield a raster for each cube that the polygons reach."""
    for number, reader, shapes in reach(selection.cubes, polygons):
        window = reader.window
        if shapes is not None:
            around = [window.overlap(Window.around(window.epsg, shape.bounds)) for shape in shapes.values()]
            window = Window.hull(*around)
        yield Clip(selection, number, reader, window, shapes)
