"""An area of one cube as a raster: a lazy xarray object, or a GeoTIFF written piece by piece."""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from embercube.cube.crs import Crs, crs_id, parse_crs
from embercube.cube.cube_grid import store_grid
from embercube.cube.errors import InputError
from embercube.cube.geometry import MOST_THREADS
from embercube.cube.grid import ROUND_TRIP_M, Window
from embercube.cube.maps.geotiff import Sheet, write_cog
from embercube.cube.maps.tiff_blocks import fitted_block
from embercube.cube.polygons import Polygons
from embercube.cube.query.filters import Condition
from embercube.cube.query.regions import SIDE, RegionWindow, reach, side_for
from embercube.cube.query.rows import Selection
from embercube.cube.query.similarity import Reference
from embercube.cube.sampling.sample import feature_columns
from embercube.zarr_store.layer import VALUES, Arrays, Layer
from embercube.zarr_store.location import Location

if TYPE_CHECKING:
    import xarray as xr

SIMILARITY = "similarity"
MOST_STRETCH = 100
"""How many times as many pixels another CRS may take. Beyond that, it is not meant for this ground."""


@dataclass(frozen=True)
class _YearReader:
    """Reads one year of a clip, missing wherever a pixel is outside its polygons or does not pass."""

    whole: RegionWindow
    conditions: Sequence[Condition]
    reference: Reference | None

    def reaches(self, window: Window) -> bool:
        """Whether a window of any grid may have a pixel in the polygons."""
        return window.epsg != self.whole.window.epsg or bool(
            replace(self.whole, window=window).mask(()).any()
        )

    def read(self, wanted: Sequence[tuple[str, str]], window: Window) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the pixels that pass and the wanted arrays of layers, in a window of any grid."""
        source = self.whole.window
        if window.epsg == source.epsg:
            return self._read(wanted, window)
        from embercube.cube.resample import Warp

        warp = Warp(window, source.epsg, source.transform, source.shape)
        rows, columns = warp.needs("nearest") or (slice(0, 1), slice(0, 1))
        mask, arrays = self._read(wanted, _box_of(source, rows, columns))
        layers = self.whole.reader.layers
        fills = [np.nan] if self.reference else [layers[name].fill(array) for name, array in wanted]
        return warp.nearest(mask.view(np.uint8)) > 0, list(map(warp.nearest, arrays, fills))

    def _read(self, wanted: Sequence[tuple[str, str]], window: Window) -> tuple[np.ndarray, list[np.ndarray]]:
        piece = replace(self.whole, window=window)
        if self.reference:
            scores = self.reference.scores(piece, self.conditions)
            return np.isfinite(scores), [scores]
        mask = piece.mask(self.conditions)
        return mask, [piece.reader.read(name, array, window, mask) for name, array in wanted]


def _box_of(window: Window, rows: slice, columns: slice) -> Window:
    top, left = window.top, window.left
    return window.at(top + rows.start, left + columns.start, top + rows.stop, left + columns.stop)


@dataclass(frozen=True)
class _ClipReader:
    """A `Read` over a grid. The reader of None serves the layers that have no year axis."""

    grid: Window
    years: Mapping[int | None, _YearReader]

    def __call__(
        self, name: str, arrays: Sequence[str], year: int | None, rows: slice, columns: slice
    ) -> Arrays:
        _, values = self.years[year].read(
            [(name, array) for array in arrays], _box_of(self.grid, rows, columns)
        )
        return dict(zip(arrays, values, strict=True))


@dataclass(frozen=True)
class Clip:
    """The bounding pixels of an area in one cube, or their similarity to a reference.

    Attributes
    ----------
    pieces
        One for each chosen year of an area's cube; one alone for a fire's.
    grid
        The pixels to return: those of the pieces or, in another CRS, the nearest to them.
    """

    selection: Selection
    pieces: Sequence[RegionWindow]
    grid: Window
    reference: Reference | None

    @property
    def attrs(self) -> dict[str, Any]:
        attrs = self.pieces[0].reader.cube.attrs
        return {key: attrs[key] for key in ("area", "fire", "date", "year", "data") if key in attrs}

    @property
    def years(self) -> list[int]:
        """The year axis, which a fire's cube lacks."""
        years = (self.selection.cubes.period(piece.number) for piece in self.pieces)
        return [year for year in years if year is not None]

    @property
    def layers(self) -> dict[str, Layer]:
        if self.reference:
            return {SIMILARITY: Layer(())}
        selection = self.selection
        return {
            name: self.pieces[0].reader.layers[name]
            for name in (*selection.descriptors, *selection.cubes.codes)
        }

    @property
    def yearly(self) -> list[str]:
        """The layers that have the year axis."""
        yearly = self.selection.cubes.yearly
        if not self.reference:
            return [name for name in self.layers if name in yearly]
        used = {self.reference.name, *(condition.layer for condition in self.selection.conditions)}
        return [SIMILARITY] if used & yearly else []

    def _reader(self) -> _ClipReader:
        conditions, yearly = self.selection.conditions, self.selection.cubes.yearly
        static = [own for own in conditions if own.layer not in yearly] if self.pieces[1:] else conditions
        years: dict[int | None, _YearReader] = {None: _YearReader(self.pieces[0], static, self.reference)}
        for year, piece in zip(self.years, self.pieces, strict=False):
            years[year] = _YearReader(piece, conditions, self.reference)
        return _ClipReader(self.grid, years)

    def dataset(self, side: int = 2 * SIDE) -> "xr.Dataset":
        """Return the variables that `open_cube` gives, or else `similarity`."""
        from embercube.zarr_store.dataset import lazy_dataset, with_dask

        grid = store_grid(self.grid)
        dataset = lazy_dataset(grid, self.layers, self._reader(), self.attrs, self.years, self.yearly)
        if self.reference:
            dataset[SIMILARITY].attrs |= self.attrs | {"space": self.reference.name}
        return with_dask(dataset, side, uuid.uuid4().hex)

    def write_geotiff(self, target: Location) -> None:
        """Write every band as float32: the static layers, then each year of the others."""
        layers, reader, yearly = self.layers, self._reader(), self.yearly
        by_year: dict[int | None, list[str]] = {None: list(layers)}
        if yearly and self.years[1:]:
            by_year = {None: [name for name in layers if name not in yearly]} | dict.fromkeys(
                self.years, yearly
            )
        bands = {
            band + (f"_{year}" if year else ""): {"SPACE": self.reference.name} if self.reference else {}
            for year, names in by_year.items()
            for name in names
            for band in (feature_columns(name, layers[name]) if layers[name].bands else [name])
        }

        def planes(year: int | None, names: list[str], window: Window) -> Iterator[np.ndarray]:
            wanted = [(name, array) for name in names for array in layers[name].value_arrays]
            mask, values = reader.years[year].read(wanted, window)
            stored = dict(zip(wanted, values, strict=True))
            for name in names:
                layer = layers[name]
                arrays = {array: stored[name, array] for array in layer.value_arrays}
                if layer.bands:
                    yield from layer.decode(arrays)
                else:
                    yield np.where(mask, arrays[VALUES].astype(np.float32), np.nan)

        def read(window: Window) -> tuple[Window, list[np.ndarray]]:
            if not reader.years[None].reaches(window):
                return window, []
            return window, [
                one for year, names in by_year.items() if names for one in planes(year, names, window)
            ]

        tags = self.attrs | ({"year": self.years[0]} if len(self.years) == 1 else {})
        block = fitted_block(self.grid.shape)
        sheet = Sheet(self.grid, bands, {key.upper(): str(value) for key, value in tags.items()}, block=block)
        windows = self.grid.blocks(block if block <= side_for(len(bands)) else block // 2)
        write_cog(target, sheet, self.selection.cubes.each(read, windows), MOST_THREADS)


def _in_crs(window: Window, crs: Crs) -> Window:
    """Return the pixels of the same size that cover a window in a projected CRS."""
    parsed = parse_crs(crs).to_2d()
    if not parsed.is_projected:
        raise InputError(
            f"out_crs: {parsed.name} is not a projected CRS. Name one that is, such as EPSG:3035."
        )
    if (epsg := crs_id(parsed)) == window.epsg:
        return window
    bounds = window.footprint(epsg).bounds
    pixel = window.pixel / parsed.axis_info[0].unit_conversion_factor
    moved = Window.around(epsg, bounds, -ROUND_TRIP_M, pixel) if np.isfinite(bounds).all() else None
    if moved is None or moved.size > MOST_STRETCH * sum(window.shape) ** 2:
        raise InputError(f"out_crs: the area lies outside the range of {parsed.name}. Choose another CRS.")
    return moved


def rasters(
    selection: Selection, polygons: Polygons | None, reference: Reference | None = None, crs: Crs = None
) -> Iterator[Clip]:
    """Yield a raster for each cube that the polygons reach, on its own grid unless a CRS is given."""
    by_cube = defaultdict(list)
    for number, reader, _, shapes in reach(selection.cubes, polygons):
        window, outlines = reader.window, None
        if shapes is not None:
            from embercube.cube.spans import Outlines

            outlines = Outlines.of(shapes)
            bounds = shapely.total_bounds(shapes)
            window = window.overlap(Window.around(window.epsg, bounds, -ROUND_TRIP_M, window.pixel))
            if not window.size:
                continue
        by_cube[reader.cube.location].append(RegionWindow(number, reader, window, outlines))
    for pieces in by_cube.values():
        window = pieces[0].window
        yield Clip(selection, pieces, window if crs is None else _in_crs(window, crs), reference)
