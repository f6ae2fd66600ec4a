"""One file of the `raster` source: its header, and its pixels as numbers with NaN where missing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import rasterio
from affine import Affine
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window as GdalWindow

from embercube.cube.errors import InputError, SourceError, nearest
from embercube.cube.grid import transformer
from embercube.cube.io.file_bytes import CorruptFile
from embercube.cube.io.gdal_file import open_dataset
from embercube.cube.resample import Box
from embercube.cube.sources.footprints import outline
from embercube.cube.sources.raster_parts import parts_of, version_of_parts
from embercube.cube.sources.services import service
from embercube.cube.sources.versions import version_of
from embercube.zarr_store.location import Location


@contextmanager
def _opened(location: Location) -> Iterator[rasterio.DatasetReader]:
    try:
        with service("The raster"), open_dataset(location) as dataset:
            yield dataset
    except CorruptFile as error:
        if not location.is_local:
            raise SourceError(f"{location} could not be read: {error}") from None
        raise InputError(f"{location} is damaged or no raster. Export it again. ({error})") from None


@dataclass(frozen=True)
class RasterFile:
    """What a raster's header says."""

    location: Location
    parts: tuple[Location, ...]
    """The files that make it up: itself, its sidecars, a virtual raster's sources."""
    crs: int | str
    transforms: tuple[Affine, ...]
    """Its place, and for longitudes that run past 180° the same place one turn further west."""
    shape: tuple[int, int]
    names: tuple[str, ...]
    alpha: tuple[bool, ...]

    @property
    def transform(self) -> Affine:
        return self.transforms[0]

    def placed(self, transform: Affine) -> "RasterFile":
        return replace(self, transforms=(transform,))

    def whereabouts(self) -> str:
        centre = outline(self.transform, self.shape).centroid
        lon, lat = transformer(self.crs, 4326).transform(centre.x, centre.y)
        return f"around longitude {lon:.2f}, latitude {lat:.2f}"

    def offset_of(self, other: "RasterFile") -> tuple[int, int] | None:
        """Return the row and column at which another file starts, if it continues this one's grid."""
        ours, theirs = (np.reshape(file.transform[:6], (2, 3)) for file in (self, other))
        if self.crs != other.crs or not np.allclose(ours[:, :2], theirs[:, :2], rtol=1e-9, atol=0):
            return None
        column, row = shift = np.linalg.solve(ours[:, :2], theirs[:, 2] - ours[:, 2])
        return (round(row), round(column)) if np.abs(shift - shift.round()).max() < 1e-3 else None

    def choose(self, bands: Sequence[int | str] | None) -> list[int]:
        """Return the positions, from 0, of bands given by name or by number from 1."""
        if bands is None:
            return [index for index, alpha in enumerate(self.alpha) if not alpha]
        positions = {name.lower(): index for index, name in enumerate(self.names)}
        positions |= {name: index for index, name in enumerate(self.names)}
        chosen = []
        for band in bands:
            index = (
                band - 1 if isinstance(band, int) else positions.get(band, positions.get(band.lower(), -1))
            )
            if not 0 <= index < len(self.names):
                raise InputError(
                    f"`bands`: {self.location} has no band {band!r}; its {len(self.names)} bands count "
                    f"from 1. {nearest(str(band), self.names)}"
                )
            if index in chosen:
                raise InputError(f"`bands` names {self.names[index]} of {self.location} twice. Remove one.")
            chosen.append(index)
        return chosen

    def read(self, bands: Sequence[int], box: Box, nodata: float | None, codes: bool = False) -> np.ndarray:
        """Read a box. Scale and offset tags are applied, except to class codes."""
        window = GdalWindow.from_slices(*[(int(side.start), int(side.stop)) for side in box])
        values = np.empty((len(bands), window.height, window.width), np.float64 if codes else np.float32)

        with _opened(self.location) as dataset, np.errstate(over="ignore", invalid="ignore"):
            if len({dataset.dtypes[band] for band in bands}) == 1:
                stored = dataset.read([band + 1 for band in bands], window=window)
            else:
                stored = [dataset.read(band + 1, window=window) for band in bands]
            for band, image, out in zip(bands, stored, values, strict=True):
                scale, offset = dataset.scales[band], dataset.offsets[band]
                out[...] = image if codes or (scale, offset) == (1, 0) else image * np.float64(scale) + offset
                if MaskFlags.all_valid not in dataset.mask_flag_enums[band]:
                    out[dataset.read_masks(band + 1, window=window) == 0] = np.nan
                if nodata is not None:
                    out[image == nodata] = np.nan
        return values


def read_header(location: Location) -> RasterFile:
    """Describe a file, from a cache until it or one of its parts changes."""
    own = [version_of(location)]
    if location.is_local:
        own.append(version_of(Location(f"{location.address}.aux.xml")))
    with service("The raster"):
        return _header(location, *own, version_of_parts(_header(location, *own).parts))


@lru_cache(maxsize=32768)
def _header(location: Location, *versions: str | None) -> RasterFile:
    with _opened(location) as dataset:
        return _describe(location, dataset)


def _describe(location: Location, dataset: rasterio.DatasetReader) -> RasterFile:
    crs, transform = dataset.crs, dataset.transform
    if not dataset.count:
        raise InputError(f"{location} holds no band of its own. Export the variable wanted as a GeoTIFF.")
    if not crs or not (crs.is_projected or crs.is_geographic):
        raise InputError(
            f"{location} has no CRS, so its pixels cannot be placed. Export it with one, or assign it: "
            "`rio edit-info FILE --crs EPSG:CODE`."
        )
    if transform.is_identity or transform.is_degenerate:
        raise InputError(f"{location} has a CRS but no position. Export it again with georeferencing.")
    if any("complex" in dtype for dtype in dataset.dtypes):
        raise InputError(f"{location} holds complex numbers. Export their amplitude or phase.")
    transforms = [transform]
    if crs.is_geographic and outline(transform, dataset.shape).bounds[2] > 181:
        transforms.append(Affine.translation(-360, 0) @ transform)
    names = [(text or "").strip() or f"b{number}" for number, text in enumerate(dataset.descriptions, 1)]
    if len(set(names)) < len(names):
        names = [f"b{number}" for number in dataset.indexes]
    return RasterFile(
        location,
        parts_of(location, dataset),
        crs.to_epsg(confidence_threshold=100) or crs.to_wkt(),
        tuple(transforms),
        dataset.shape,
        tuple(names),
        tuple(dataset.count > 1 and colour == ColorInterp.alpha for colour in dataset.colorinterp),
    )
