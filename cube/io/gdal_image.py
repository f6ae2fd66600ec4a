"""Raster files other than plain tiled GeoTIFFs, through rasterio."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from embercube.cube.io.file_bytes import AsFile, FileBytes
from embercube.cube.io.image import Block, Buffer, Image


class GdalImage(Image):
    """Any other format, read by rasterio in square pieces. A remote file's bytes still come by `Location`."""

    def __init__(self, content: FileBytes, overview: int | None = None) -> None:
        self.location, self._head, self._size = content.location, content.head, content.size
        self._options = {} if overview is None else {"overview_level": overview}
        self._sidecar = b""
        self._describe()
        if self.crs is None and not self.location.is_local:
            base, mark, query = self.location.address.partition("?")
            with suppress(FileNotFoundError, PermissionError):
                self._sidecar = replace(self.location, address=f"{base}.aux.xml{mark}{query}").read()
                self._describe()

    def _describe(self) -> None:
        with self._dataset() as file:
            self.shape, self.count, self.dtype = file.shape, file.count, np.dtype(file.dtypes[0])
            self.nodata, self._overviews = file.nodata, len(file.overviews(1))
            code = file.crs.to_epsg(confidence_threshold=100) if file.crs else None
            self.crs = f"EPSG:{code}" if code else file.crs.to_wkt() if file.crs else None
            self._place(file.transform)
        self.block_shape = (1024, 1024)
        self.bands_per_block = self.count

    @contextmanager
    def _dataset(self) -> Iterator[Any]:
        import rasterio

        content = FileBytes(self.location, self._head, self._size)

        def opener(name: str, mode: str = "rb") -> io.IOBase:
            if name == "image.aux.xml" and self._sidecar:
                return io.BytesIO(self._sidecar)
            if name != "image":
                raise FileNotFoundError(name)
            return AsFile(content)

        source = (
            {"fp": self.location.address} if self.location.is_local else {"fp": "image", "opener": opener}
        )
        with content.parsing(), rasterio.Env(GDAL_NUM_THREADS=1):
            with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
                file = rasterio.open(**source, **self._options)
            with file:
                yield file

    def span(self, block: Block) -> tuple[int, int]:
        return 0, 0

    def decode(self, block: Block, data: memoryview, buffer: Buffer | None = None) -> np.ndarray:
        _, rows, columns = self.box(block)
        rows = self._flipped(rows)
        with self._dataset() as file:
            values = file.read(window=((rows.start, rows.stop), (columns.start, columns.stop)))
        return values[:, ::-1] if self.bottom_up else values

    def coarsest(self) -> Image:
        if not self._overviews or max(self.shape) <= 1024:
            return self
        return GdalImage(FileBytes(self.location, self._head, self._size), self._overviews - 1)
