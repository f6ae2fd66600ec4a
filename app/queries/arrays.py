"""Deliver a query's raster as NetCDF or Zarr, chunk by chunk."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from pyproj import CRS

from embercube.cube.errors import InputError
from embercube.queries.drafts import draft_of, scratch_path
from embercube.zarr_store.location import Location

if TYPE_CHECKING:
    import xarray as xr

SOURCE = "embercube query"
"""The attribute `source`, by which a Zarr folder is known as an earlier answer."""
CONSOLIDATED = ".zmetadata"


def _for_files(dataset: "xr.Dataset") -> "xr.Dataset":
    """Give a dataset the attributes that the CF conventions ask for, each one text."""
    dataset = dataset.copy()
    dataset["spatial_ref"].attrs |= CRS(dataset["spatial_ref"].attrs["crs_wkt"]).to_cf()
    for name, variable in dataset.data_vars.items():
        if isinstance(variable.attrs["long_name"], tuple):
            variable.attrs["long_name"] = name
        if isinstance(variable.attrs["units"], tuple):
            variable.attrs["band_units"] = ", ".join(variable.attrs.pop("units"))
    return dataset.assign_attrs(Conventions="CF-1.8", source=SOURCE)


def write_netcdf(dataset: "xr.Dataset", target: Location) -> None:
    """Write a compressed NetCDF-4 file, which appears only when it is whole."""
    dataset = _for_files(dataset)
    for variable in dataset.data_vars.values():
        planes = (1,) * (variable.ndim - 2)
        variable.encoding |= {
            "zlib": True,
            "complevel": 1,
            "chunksizes": (*planes, *variable.data.chunksize[-2:]),
        }
    with draft_of(target) as draft:
        # A cluster's workers may not see this disk.
        dataset.to_netcdf(draft, engine="h5netcdf", compute=False).compute(scheduler="threads")


def require_own_zarr(target: Location) -> None:
    """Refuse a Zarr target that holds anything but an earlier answer."""
    if target.is_local and Path(target.address).is_file():
        raise InputError(f"{target} is a file, and Zarr is a folder. Choose another name.")
    if files := target.files():
        attrs = json.loads((target / ".zattrs").read()) if ".zattrs" in files else {}
        arrays = {path.partition("/")[0] for path in files if path.endswith("/.zarray")}
        all_ours = all(path.startswith(".z") or path.partition("/")[0] in arrays for path in files)
        if attrs.get("source") != SOURCE or not all_ours:
            raise InputError(f"{target} holds files that no query wrote. Choose another name.")


def write_zarr(dataset: "xr.Dataset", target: Location) -> None:
    """Write plain Zarr v2, which older readers also open. An earlier answer stays until this one is whole."""
    require_own_zarr(target)
    dataset = _for_files(dataset)
    for variable in dataset.data_vars.values():
        variable.attrs["_CRS"] = {"wkt": dataset["spatial_ref"].attrs["crs_wkt"]}  # for GDAL
    with scratch_path(target) as draft:
        dataset.to_zarr(draft, zarr_format=2, consolidated=True, compute=False).compute(scheduler="threads")
        target.delete_folder()
        if target.is_local:
            draft.replace(target.address)
            return
        # `.zattrs` marks the folder as ours, and readers look for the other two.
        last = [".zgroup", CONSOLIDATED]
        rest = Location.of(draft).files().keys() - {".zattrs", *last}
        for paths in ([".zattrs"], rest, last):
            target.each(lambda path: (target / path).write((draft / path).read_bytes()), paths)
