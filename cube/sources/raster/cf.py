"""Read the grid, CRS, time axis and bands of a NetCDF or Zarr dataset, by the CF conventions and by habit."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from affine import Affine
from pyproj import CRS
from pyproj.exceptions import CRSError

from embercube.cube.crs import parse_crs
from embercube.cube.errors import InputError, nearest
from embercube.cube.limits import RASTER_BANDS
from embercube.cube.sources.raster.dates import dates_of_numbers, dates_of_text, dates_of_times
from embercube.cube.sources.raster.encoding import Encoding
from embercube.cube.sources.raster.file import RasterBand, settle_crs

DEGREES = {"x": {"lon", "long", "longitude"}, "y": {"lat", "latitude"}}
OTHER_NAMES = {
    "x": {"x", "xc", "xdim", "e", "easting", "rlon", "projection_x_coordinate", "grid_longitude"},
    "y": {"y", "yc", "ydim", "n", "northing", "rlat", "projection_y_coordinate", "grid_latitude"},
}
DEGREE_UNITS = {"x": ("e", "east"), "y": ("n", "north")}
METRES = {"m": 1, "metre": 1, "meter": 1, "km": 1000, "kilometre": 1000, "kilometer": 1000}
TIME_NAMES = {"time", "times", "t", "date", "dates", "datetime", "valid_time", "year", "years"}
CRS_ATTRIBUTES = (
    *("crs_wkt", "spatial_ref", "crs", "_CRS", "proj:code", "proj:epsg", "proj:wkt2"),
    *("epsg_code", "epsg", "EPSG", "esri_pe_string", "proj4", "proj4_params", "proj4string"),
)
NETCDF_FILLS = {"int32": -2147483647, "uint16": 65535, "uint32": 4294967295}
"""What NetCDF puts where nothing was written. Those of its other types are missing in any raster."""


class Slab(NamedTuple):
    """Where a band lies in a dataset."""

    variable: str
    y: Hashable
    x: Hashable
    time: Hashable | None
    fixed: tuple[tuple[Hashable, int], ...]
    """Its position on each other dimension."""


def _words(name: Hashable, attributes: Mapping[Any, Any]) -> set[str]:
    described = (attributes.get(key, "") for key in ("standard_name", "long_name", "axis"))
    return {str(word).lower() for word in (name, *described)}


def _in_degrees(axis: xr.DataArray, role: str) -> bool:
    unit, _, direction = str(axis.attrs.get("units", "")).lower().replace(" ", "_").partition("_")
    by_unit = unit.startswith("degree") and direction in DEGREE_UNITS[role]
    words = _words(axis.name, axis.attrs)
    return by_unit or bool(words & DEGREES[role] and not words & {"rlon", "rlat"})


def _axes(dataset: xr.Dataset, name: Hashable) -> tuple[Hashable, Hashable] | None:
    """Return the names of a variable's y and x coordinates, or None if it lies on no grid."""
    dims = dataset.variables[name].dims
    found: dict[str, Hashable] = {}
    lines = [key for key, line in dataset.variables.items() if line.ndim == 1 and line.dims[0] in dims]
    for key in sorted(lines, key=lambda key: key not in dims):
        axis = dataset[key]
        for role in ("y", "x") if axis.dtype.kind in "fiu" else ():
            if _words(key, axis.attrs) & OTHER_NAMES[role] or _in_degrees(axis, role):
                found.setdefault(role, key)
    if len(found) < 2 or dataset[found["y"]].dims == dataset[found["x"]].dims:
        return None
    return found["y"], found["x"]


def choose_variables(dataset: xr.Dataset, asked: Sequence[str], label: object) -> list[str]:
    """Return the variables asked for, or all that lie on a grid, provided that they share it."""
    numeric = [str(name) for name, data in dataset.data_vars.items() if data.dtype.kind in "fiub"]
    grids = {name: axes for name in numeric if (axes := _axes(dataset, name))}
    if not grids:
        raise InputError(
            f"{label} has no variable on a grid. One needs coordinates named like x and y or lon and "
            "lat, each along one dimension. Regrid a curvilinear file, or export it as a GeoTIFF."
        )
    spellings = {name.lower(): name for name in grids} | {name: name for name in grids}
    for name in asked:
        if name not in spellings and name.lower() not in spellings:
            raise InputError(f"`variable`: {label} has no {name!r} on a grid. {nearest(name, list(grids))}")
    names = [spellings.get(name) or spellings[name.lower()] for name in asked]
    names = names or [name for name in grids if name.lower() not in DEGREES["x"] | DEGREES["y"]]
    if len({grids[name] for name in names}) != 1:
        raise InputError(
            f"{label} has variables on different grids: {', '.join(names)}. Pick with `variable`."
        )
    return names


def _stated_crs(dataset: xr.Dataset, name: str) -> CRS | None:
    own = dataset[name].attrs
    named = str(own.get("grid_mapping", dataset.attrs.get("grid_mapping", ""))).partition(":")[0].strip()
    mappings = [dataset[key].attrs for key in (named, "spatial_ref", "crs") if key in dataset.variables]
    for attributes in (*mappings, own, dataset.attrs):
        texts = [attributes[key] for key in CRS_ATTRIBUTES if key in attributes]
        for text in [*texts, *[attributes] * ("grid_mapping_name" in attributes)]:
            try:
                if text is attributes:
                    return CRS.from_cf(attributes)
                return CRS(text.get("wkt") or text.get("url")) if isinstance(text, dict) else CRS(str(text))
            except (CRSError, KeyError):
                continue
    return None


def _numbers(axis: xr.DataArray) -> np.ndarray:
    return axis.to_numpy().astype(float) * axis.attrs.get("scale_factor", 1) + axis.attrs.get("add_offset", 0)


def _spacing(axis: xr.DataArray, crs: CRS, label: object) -> tuple[float, float]:
    """Return the first edge and the step of an evenly spaced axis, in the units of the CRS."""
    centres = _numbers(axis)
    unit = str(axis.attrs.get("units", "")).lower().removesuffix("s")
    if crs.is_geographic:
        centres = np.unwrap(centres, period=360)
    elif unit in METRES:
        centres *= METRES[unit] / crs.axis_info[0].unit_conversion_factor
    even = np.linspace(centres[0], centres[-1], len(centres))
    step = even[1] - even[0] if len(centres) > 1 else 0
    rounding = np.abs(centres).max() * 2e-7 * (axis.dtype.itemsize <= 4)
    if not step or not np.abs(centres - even).max() <= 0.05 * abs(step) + rounding:
        raise InputError(
            f"The coordinate {axis.name} of {label} is not two or more evenly spaced values. Regrid the file."
        )
    step = (centres[-1] - centres[0]) / (len(centres) - 1)
    return centres[0] - step / 2, step


def grid_of(
    dataset: xr.Dataset, name: str, given: str | int | None, label: object
) -> tuple[int | str, Affine, tuple[int, int]]:
    """Return a variable's CRS, transform and shape. Degrees without a CRS are taken as WGS 84."""
    y, x = (dataset[axis] for axis in _axes(dataset, name) or ())
    stated = _stated_crs(dataset, name)
    in_degrees = _in_degrees(x, "x") and _in_degrees(y, "y") and np.abs(_numbers(y)).max() <= 90.01
    if stated is None and given is None and in_degrees:
        stated = parse_crs(4326)
    crs = settle_crs(stated, given, label)
    (top, down), (left, across) = (_spacing(axis, parse_crs(crs), label) for axis in (y, x))
    return crs, Affine(across, 0, left, 0, down, top), (y.size, x.size)


def _dates(dataset: xr.Dataset, axis: xr.DataArray, label: object) -> np.ndarray | None:
    """Return the last instant of each step, or None if the coordinate is no time."""
    units, values = str(axis.attrs.get("units", "")), axis.to_numpy().ravel()
    if values.dtype.kind == "M":
        return dates_of_times(values)
    if " since " in units.lower():
        values = _numbers(axis).ravel()
        bounds = axis.attrs.get("bounds", axis.attrs.get("climatology"))
        if bounds in dataset.variables and dataset[bounds].size == 2 * axis.size:
            edges = dataset[bounds].transpose(*axis.dims, ...)
            start, end = np.sort(_numbers(edges).reshape(-1, 2)).T
            values, units = end - (end - start) * 1e-5, str(edges.attrs.get("units", units))
        return dates_of_numbers(values, units, label, axis.attrs.get("calendar"))
    is_time = bool(_words(axis.name, axis.attrs) & TIME_NAMES)
    dates = dates_of_text(values.tolist()) if is_time or (axis.ndim and not units) else None
    if dates is None and is_time and axis.size > 1:
        raise InputError(
            f"The steps of {axis.name} in {label} have no dates, so a later one could pass for a feature. "
            "Save the file with dates or years as that coordinate."
        )
    return dates


def _time_axis(
    dataset: xr.Dataset, name: str, others: Sequence[Hashable], label: object
) -> tuple[Hashable | None, np.ndarray | None]:
    """Return a variable's time dimension and dates. A single date may have no dimension."""
    data = dataset[name]
    keys = [key for key, axis in data.coords.items() if set(axis.dims) <= set(others)]
    keys += [dim for dim in others if dim not in keys]
    # A forecast's valid time comes before its other times, and a coordinate before a bare dimension.
    keys.sort(key=lambda key: (-data[key].size, key != "valid_time", key not in data.coords))
    found: dict[tuple[Hashable, ...], np.ndarray] = {}
    for key in keys:
        if data[key].dims not in found and (dates := _dates(dataset, data[key], label)) is not None:
            found[data[key].dims] = dates
    long = {dim for dims in found for dim in dims if data.sizes[dim] > 1}
    if len(long) > 1:
        raise InputError(
            f"{name} in {label} has several time dimensions: {', '.join(sorted(map(str, long)))}. "
            "Save it with one."
        )
    return next(iter(long), None), next(iter(found.values()), None)


def _encoding(data: xr.DataArray, is_netcdf: bool) -> Encoding:
    fills = []
    if "_FillValue" not in data.attrs:
        # Zarr 3 needs a fill value, and 0 is what it gets when the writer names none.
        fill = NETCDF_FILLS.get(data.dtype.name) if is_netcdf else data.encoding.get("fill_value")
        fills = [float(fill)] if fill else []
    return Encoding.of(data.dtype, data.attrs, fills)


def _label(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value).removesuffix(".0")


def bands_of(
    dataset: xr.Dataset, names: Sequence[str], is_netcdf: bool, label: object
) -> tuple[RasterBand, ...]:
    """Return a band for each variable and each position on its dimensions other than y, x and time."""
    bands: list[RasterBand] = []
    for name in names:
        data = dataset[name]
        y, x = (dataset[axis].dims[0] for axis in _axes(dataset, name) or ())
        others = [dim for dim in data.dims if dim not in (y, x)]
        time, dates = _time_axis(dataset, name, others, label)
        sizes = {dim: data.sizes[dim] for dim in others if dim != time}
        RASTER_BANDS.check(len(bands) + math.prod(sizes.values()), label)
        labels = {dim: list(map(_label, data[dim].to_numpy().tolist())) for dim in sizes if sizes[dim] > 1}
        encoding, units = _encoding(data, is_netcdf), str(data.attrs.get("units", ""))
        for positions in itertools.product(*map(range, sizes.values())):
            fixed = tuple(zip(sizes, positions, strict=True))
            words = [labels[dim][position].strip() for dim, position in fixed if dim in labels]
            named = len(names) == 1 and words and not words[0][:1].isdigit()
            own = "_".join(words if named else [name, *words])
            bands.append(RasterBand(own, Slab(name, y, x, time, fixed), encoding, units, dates, name))
    if len({band.name for band in bands}) < len(bands):
        raise InputError(f"{label} labels two bands alike. Give each position of a dimension its own label.")
    return tuple(bands)
