"""Rasters that GDAL reads: GeoTIFF, virtual rasters, ASCII grids and the rest."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import affine
import numpy as np
from pyproj import CRS
from pyproj.crs import is_wkt

from embercube.cube.errors import InputError
from embercube.cube.io.archive import open_zip
from embercube.cube.io.gdal_file import beside, open_dataset
from embercube.cube.resample import Box
from embercube.cube.sources.raster.dates import dates_of_numbers, dates_of_text
from embercube.cube.sources.raster.encoding import Encoding
from embercube.cube.sources.raster.file import (
    MOST_VALUES,
    OpenOptions,
    RasterBand,
    RasterFile,
    Steps,
    pixels_in,
    reading,
    settle_crs,
)
from embercube.cube.sources.raster.parts import parts_of
from embercube.zarr_store.location import Location

if TYPE_CHECKING:
    from embercube.cube.io.image import Image

PLAIN_SUFFIXES = (".tif", ".tiff", ".vrt", ".jp2")
"""Formats that need no sidecar, for which a server is not asked."""
MOST_OVERVIEW_BANDS = 32
"""Of a file that is no tiled GeoTIFF, whose overviews are read with all bands at once."""


@contextmanager
def _opened(location: Location, member: str, sidecars: bool) -> Iterator[Any]:
    with reading(location), open_dataset(location, sidecars, member) as dataset:
        yield dataset


def _window(box: Box) -> tuple[tuple[int, int], ...]:
    return tuple((int(side.start), int(side.stop)) for side in box)


@dataclass(eq=False)
class GdalFile(RasterFile):
    """A band's key is its position, from 0."""

    sidecars: bool
    has_mask: bool
    has_overviews: bool
    is_tiled_tiff: bool

    def stored(self, wanted: Sequence[Steps], box: Box) -> Iterator[np.ndarray]:
        count = max(MOST_VALUES // pixels_in(box), 1)
        for first in range(0, len(wanted), count):
            numbers = [band.key + 1 for band, _ in wanted[first : first + count]]
            with _opened(self.location, self.member, self.sidecars) as dataset:
                if len(set(dataset.dtypes)) == 1:
                    images = list(dataset.read(numbers, window=_window(box))[:, None])
                else:
                    images = [dataset.read([number], window=_window(box)) for number in numbers]
            yield from images

    def mask(self, box: Box) -> np.ndarray | None:
        if not self.has_mask:
            return None
        with _opened(self.location, self.member, self.sidecars) as dataset:
            return dataset.read_masks(1, window=_window(box)) == 0

    @cached_property
    def image(self) -> "Image | None":
        one_type = len({band.encoding.dtype for band in self.bands}) == 1
        if self.member or self.has_mask or not one_type or not (self.is_tiled_tiff or self.has_overviews):
            return None
        from embercube.cube.io.cog import open_image
        from embercube.cube.io.gdal_image import GdalImage

        with reading(self.location):
            image = open_image(self.location)
            if self.has_overviews and not image.overviews:  # They are in a file of their own.
                image = GdalImage(self.location)
        too_wide = not image.by_range and image.count > MOST_OVERVIEW_BANDS
        return None if image.bottom_up or too_wide else image


def describe_gdal(location: Location, member: str, options: OpenOptions) -> GdalFile:
    """Read a header. A remote file's sidecars are looked for if its format or a missing CRS needs them."""
    sidecars = not str(location).lower().endswith(PLAIN_SUFFIXES)
    with _opened(location, member, sidecars) as dataset:
        if sidecars or location.is_local or (dataset.crs and not dataset.transform.is_identity):
            return _describe(location, member, options, sidecars, dataset)
    with _opened(location, member, True) as dataset:
        return _describe(location, member, options, True, dataset)


def _describe(
    location: Location, member: str, options: OpenOptions, sidecars: bool, dataset: Any
) -> GdalFile:
    label = f"{location}/{member}" if member else location
    if options.variables:
        raise InputError(f"`variable` is for NetCDF and Zarr, but {label} is neither. Use `bands`.")
    if not dataset.count:
        raise InputError(f"{label} holds no band of its own. Export the variable wanted as a GeoTIFF.")
    stated = dataset.crs.to_wkt() if dataset.crs else _sidecar(location, member, ".prj")
    crs = settle_crs(CRS.from_wkt(stated) if is_wkt(stated) else None, options.crs, label)
    transform = dataset.transform
    if transform.is_identity and (world := _sidecar(location, member, ".tfw")):
        transform = affine.loadsw(world)
    if transform.is_identity or transform.is_degenerate:
        raise InputError(f"{label} has a CRS but no position. Export it again with georeferencing.")
    if any("complex" in dtype for dtype in dataset.dtypes):
        raise InputError(f"{label} holds complex numbers. Export their amplitude or phase.")
    bands = _bands(dataset, label)
    flags = {flag.name for flag in dataset.mask_flag_enums[0]}
    colours = [colour.name for colour in dataset.colorinterp]
    return GdalFile(
        location,
        member,
        (location,) if member else parts_of(location, dataset),
        crs,
        transform,
        dataset.shape,
        bands,
        sidecars=sidecars,
        has_mask="per_dataset" in flags and "alpha" not in flags,
        labelled_alpha=bands[colours.index("alpha")] if "alpha" in colours and len(bands) > 1 else None,
        has_overviews=bool(dataset.overviews(1)),
        is_tiled_tiff=dataset.driver == "GTiff" and dataset.profile["tiled"],
    )


def _sidecar(location: Location, member: str, suffix: str) -> str:
    """Return a text file beside a raster, if there is one. GDAL reads none to its end through an opener."""
    name = PurePosixPath(member or str(location)).with_suffix(suffix)
    if member:
        with open_zip(location) as archive:
            return archive.read(str(name)).decode("latin-1") if str(name) in archive.namelist() else ""
    with suppress(FileNotFoundError, PermissionError):
        return beside(location, name.name).read().decode("latin-1")
    return ""


def _bands(dataset: Any, label: object) -> tuple[RasterBand, ...]:
    descriptions = [(text or "").strip() for text in dataset.descriptions]
    names = [text or f"b{number}" for number, text in enumerate(descriptions, 1)]
    if len(set(names)) < len(names):
        names = [f"b{number}" for number in dataset.indexes]
    bands, common = [], dataset.tags()
    own = zip(dataset.dtypes, dataset.nodatavals, dataset.scales, dataset.offsets, dataset.units, strict=True)
    for index, (dtype, nodata, scale, offset, units) in enumerate(own):
        tags = dataset.tags(index + 1)
        # Other tags may be left over from before a conversion, so only the file's own scale and fills count.
        marks = {name: tags[name] for name in ("_FillValue", "missing_value") if name in tags}
        marks |= {"nodata": nodata, "scale_factor": scale, "add_offset": offset}
        variable, dates = _series(tags, common, descriptions[index], label)
        encoding = Encoding.of(np.dtype(dtype), marks)
        bands.append(
            RasterBand(names[index], index, encoding, units or tags.get("units", ""), dates, variable)
        )
    return tuple(bands)


def _series(
    tags: Mapping[str, str], common: Mapping[str, str], description: str, label: object
) -> tuple[str, np.ndarray | None]:
    """Return the variable and date of a band that is one time step: of GRIB, from NetCDF, or so named."""
    if "GRIB_VALID_TIME" in tags:
        seconds = np.array([float(tags["GRIB_VALID_TIME"].split()[0])])
        return tags.get("GRIB_ELEMENT", "value"), dates_of_numbers(seconds, "seconds since 1970-01-01", label)
    for name, value in tags.items():
        axis = name.removeprefix("NETCDF_DIM_")
        if axis != name and " since " in (units := common.get(f"{axis}#units", "")):
            dates = dates_of_numbers(np.array([float(value)]), units, label, common.get(f"{axis}#calendar"))
            return tags.get("NETCDF_VARNAME", "value"), dates
    if dated := re.search(r"(?<!\d)(19|20)\d\d[-_.]?(0[1-9]|1[0-2])[-_.]?[0-3]\d(?!\d)", description):
        return description.replace(dated[0], "").strip(" _-.") or "value", dates_of_text([dated[0]])
    return "", None
