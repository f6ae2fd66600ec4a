"""One file of the `raster` source, whatever its format: its grid, its bands and their stored values."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from affine import Affine
from pyproj import CRS

from embercube.cube.crs import parse_crs
from embercube.cube.errors import InputError, SourceError
from embercube.cube.grid import transformer
from embercube.cube.io.file_bytes import CorruptFile
from embercube.cube.resample import Box
from embercube.cube.sources.footprints import outline, pixel_sides
from embercube.cube.sources.raster.encoding import Encoding, check_classes
from embercube.cube.sources.raster.parts import version_of_parts
from embercube.cube.sources.services import service
from embercube.zarr_store.location import Location

if TYPE_CHECKING:
    from embercube.cube.io.image import Image

MOST_VALUES = 8_000_000
"""Source values held at once. A window that needs more is read in parts."""
ONLY_STEP = np.zeros(1, int)
SAMPLES_PER_SIDE, SAMPLE_PIXELS = 4, 128


class OpenOptions(NamedTuple):
    """The settings that shape a file's header."""

    members: str = ""
    """A name or glob within a zip."""
    variables: tuple[str, ...] = ()
    crs: str | int | None = None


@dataclass(frozen=True, eq=False)
class RasterBand:
    """One image, or one for each step of a time axis."""

    name: str
    key: Any
    """What the file's reader knows it by."""
    encoding: Encoding
    units: str = ""
    dates: np.ndarray | None = None
    """The last instant of each step, as numbers like 20210701120000. Month and day are 00 for a bare year."""
    variable: str = ""
    """What it is a part of: a NetCDF variable, or the series of a file with one dated band per step."""


Steps = tuple[RasterBand, np.ndarray]
"""A band, and positions on its time axis."""


def pixels_in(box: Box) -> int:
    return math.prod(side.stop - side.start for side in box)


@contextmanager
def reading(location: Location) -> Iterator[None]:
    """Report damage to a local file as the user's to mend, and any other failure as the server's."""
    try:
        with service("The raster"):
            yield
    except CorruptFile as error:
        if not location.is_local:
            raise SourceError(f"{location} could not be read: {error}") from None
        raise InputError(f"{location} is damaged or no raster. Export it again. ({error})") from None


def settle_crs(stated: CRS | None, given: str | int | None, label: object) -> int | str:
    """Return the EPSG code or WKT of the CRS that a file states, or else of the `crs` setting."""
    if stated is not None and not (stated.is_projected or stated.is_geographic):
        stated = None
    if given is not None:
        crs = parse_crs(given)
        if stated is not None and stated.to_epsg(25) != crs.to_epsg(25):
            raise InputError(
                f"`crs` is {crs.name}, but {label} states {stated.name}. Remove `crs`, or correct the file."
            )
    elif stated is None:
        raise InputError(
            f'{label} has no CRS, so its pixels cannot be placed. Name it, like `crs = "EPSG:32634"`.'
        )
    else:
        crs = stated
    return crs.to_epsg(100) or crs.to_wkt()


@dataclass(eq=False)
class RasterFile(ABC):
    """What a raster's header says. It holds no file open."""

    location: Location
    member: str
    """Its name within a zip."""
    parts: tuple[Location, ...]
    """The files that its header was made from: itself, its sidecars, a virtual raster's sources."""
    crs: int | str
    transform: Affine
    shape: tuple[int, int]
    bands: tuple[RasterBand, ...]
    labelled_alpha: RasterBand | None = field(default=None, kw_only=True)
    _used_codes: dict[tuple[RasterBand, int], bool] = field(default_factory=dict, init=False)

    def __str__(self) -> str:
        return f"{self.location}/{self.member}" if self.member else str(self.location)

    @abstractmethod
    def stored(self, wanted: Sequence[Steps], box: Box) -> Iterator[np.ndarray]:
        """Yield a box of each band's steps as (step, y, x), as the file stores it."""

    @property
    def paths(self) -> tuple[str, ...]:
        """The local files that a worker must be able to read."""
        return tuple(part.address for part in self.parts if part.is_local)

    def mask(self, box: Box) -> np.ndarray | None:
        """Return where a mask that is kept apart from the bands hides a box, if there is one."""
        return None

    @cached_property
    def alpha(self) -> RasterBand | None:
        """The band that only says where the others are missing.

        GDAL labels any fourth band of bytes as alpha. A true one is mostly opaque where it is not 0.
        """
        if self.labelled_alpha is None:
            return None
        sample = self.sample(self.labelled_alpha)
        return self.labelled_alpha if 2 * np.isin(sample, (255, 65535)).sum() >= (sample > 0).sum() else None

    @property
    def image(self) -> "Image | None":
        """The file for the reader of blocks and overviews, if it gives the same pixels."""
        return None

    def version(self, wanted: Sequence[Steps], box: Box) -> str:
        """Return a text that changes when a box of these steps does."""
        return version_of_parts(self.parts)

    @cached_property
    def places(self) -> list[Affine]:
        """Its transform, and for longitudes that run past 180° the same place one turn away."""
        west, _, east, _ = outline(self.transform, self.shape).bounds
        turns = [0, *[-360] * (east > 180.01), *[360] * (west < -180.01)]
        wraps = len(turns) > 1 and parse_crs(self.crs).is_geographic
        return [Affine.translation(turn, 0) @ self.transform for turn in (turns if wraps else [0])]

    @cached_property
    def pixel_sides(self) -> tuple[float, float]:
        return pixel_sides(self.crs, self.transform, self.shape)

    def whereabouts(self) -> str:
        centre = outline(self.transform, self.shape).centroid
        lon, lat = transformer(self.crs, 4326).transform(centre.x, centre.y)
        return f"around longitude {lon:.2f}, latitude {lat:.2f}"

    def sample(self, band: RasterBand) -> np.ndarray:
        """Return stored values from all over a band's first step, the same whatever is being read."""
        sides = []
        for size in self.shape:
            starts = np.linspace(0, size - SAMPLE_PIXELS, SAMPLES_PER_SIDE).astype(int).tolist()
            few = size <= 2 * SAMPLES_PER_SIDE * SAMPLE_PIXELS
            sides.append(
                [slice(0, size)] if few else [slice(start, start + SAMPLE_PIXELS) for start in starts]
            )
        boxes = itertools.product(*sides)
        return np.concatenate(
            [values.ravel() for y, x in boxes for values in self.stored([(band, ONLY_STEP)], (y, x))]
        )

    def decode(self, band: RasterBand, stored: np.ndarray, nodata: float | None, classes: bool) -> np.ndarray:
        """Return a band's stored values as floats, NaN where missing."""
        fills = [] if nodata is None else [nodata]
        lowest = np.fmin.reduce(stored, axis=None).item()
        for code in band.encoding.undeclared_fills:
            if lowest <= code and (stored == code).any() and not self._is_a_value(band, code):
                fills.append(code)
        values = band.encoding.decode(stored, fills, classes)
        if classes and stored.dtype.itemsize > 2:
            check_classes(values, self)
        return values

    def _is_a_value(self, band: RasterBand, code: int) -> bool:
        """Return whether a fill code lies among a band's other values, as -9999 does among sea depths."""
        if (band, code) not in self._used_codes:
            sample = self.sample(band).astype(np.float64)
            others = sample[~np.isin(sample, [*band.encoding.fills, *band.encoding.undeclared_fills])]
            near = ((others > 2 * code) & (others < code / 2)).sum()
            self._used_codes[band, code] = bool(near > (sample == code).sum())
        return self._used_codes[band, code]
