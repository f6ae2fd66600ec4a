"""Raster files other than plain tiled GeoTIFFs, through rasterio."""

from typing import Any

import numpy as np

from embercube.cube.io.gdal_file import open_dataset
from embercube.cube.io.image import Block, Buffer, Image
from embercube.zarr_store.location import Location


class GdalImage(Image):
    """Any other format, read by rasterio in square pieces."""

    def __init__(self, location: Location, overview: int | None = None) -> None:
        self.location = location
        self._options: dict[str, Any] = {} if overview is None else {"overview_level": overview}
        self._describe(sidecars=False)
        if self.crs is None and not location.is_local:
            self._describe(sidecars=True)

    def _describe(self, sidecars: bool) -> None:
        with open_dataset(self.location, sidecars, **self._options) as file:
            self.shape, self.count, self.dtype = file.shape, file.count, np.dtype(file.dtypes[0])
            self.nodata, self._overviews = file.nodata, len(file.overviews(1))
            code = file.crs.to_epsg(confidence_threshold=100) if file.crs else None
            self.crs = f"EPSG:{code}" if code else file.crs.to_wkt() if file.crs else None
            self._place(file.transform)
        self.block_shape = (1024, 1024)
        self.bands_per_block = self.count

    def span(self, block: Block) -> tuple[int, int]:
        return 0, 0

    def decode(self, block: Block, data: memoryview, buffer: Buffer | None = None) -> np.ndarray:
        _, rows, columns = self.box(block)
        rows = self._flipped(rows)
        with open_dataset(self.location, **self._options) as file:
            values = file.read(window=((rows.start, rows.stop), (columns.start, columns.stop)))
        return values[:, ::-1] if self.bottom_up else values

    def _open_overviews(self) -> list[Image]:
        return [GdalImage(self.location, level) for level in range(self._overviews)]

    def coarsest(self) -> Image:
        if not self._overviews or max(self.shape) <= 1024:
            return self
        return GdalImage(self.location, self._overviews - 1)
