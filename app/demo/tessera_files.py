"""Write simulated embeddings as TESSERA publishes them: a sharded Zarr v3 group per UTM zone."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec

from embercube.cube.grid import FALSE_NORTHING, PIXEL_M, Window
from embercube.cube.sources.tessera import VARIANTS
from embercube.cube.sources.tessera_store import COUNTS
from embercube.zarr_store.location import Location
from embercube.zarr_store.shards import ShardedArray

Paint = Callable[[Window, int], Mapping[str, np.ndarray]]
"""From a window and a year to `embeddings` (band, y, x), `scales` and, optionally, observation counts."""
CHUNK = 32
SOUTH_ROWS = FALSE_NORTHING // PIXEL_M


def quantise(vectors: np.ndarray) -> dict[str, np.ndarray]:
    """Turn (band, y, x) numbers into int8 codes and a scale per pixel."""
    scales = (np.maximum(vectors.max(axis=0), -vectors.min(axis=0)) / 127).astype(np.float32)
    codes = np.empty(vectors.shape, np.int8)
    for band, out in zip(vectors, codes, strict=True):
        out[...] = np.rint(band / scales)
    return {"embeddings": codes, "scales": scales}


def _northern(window: Window) -> Window:
    if int(window.epsg) < 32700:
        return window
    top, bottom = window.top + SOUTH_ROWS, window.bottom + SOUTH_ROWS
    return window._replace(epsg=int(window.epsg) - 100, top=top, bottom=bottom)


def write_tessera(
    root: Path,
    areas: Sequence[tuple[Window, int]],
    paint: Paint,
    *,
    variant: str = "dclimate",
    shard: int = 4096,
) -> Path:
    """Write each window and year below `root`, which stands for the service; return the store."""
    version, folder = VARIANTS[variant]
    attributes: dict[str, Any] = {"geoemb:model": f"https://geotessera.org/model/{version}"}
    attributes |= {"geoemb:dimensions": 128, "geoemb:build_version": "simulated", "simulated": True}
    store = zarr.create_group(root / "zarr" / folder, attributes=attributes, overwrite=True)
    years = sorted({year for _, year in areas})
    for zone in {window.epsg % 100 for window, _ in areas}:
        own = [(window, year) for window, year in areas if window.epsg % 100 == zone]
        extent = Window.hull(*(_northern(window) for window, _ in own))
        # As at the service, the origin is a multiple of 10 m and of nothing larger.
        extent = extent._replace(top=extent.top - 13, left=extent.left - 7)
        arrays = _create_zone(store, extent, years, variant, shard)
        held: dict[tuple[int, int, int], list[Window]] = {}
        for window, year in own:
            rows, columns = _northern(window).within(extent)
            for part in Window(window.epsg, rows.start, columns.start, rows.stop, columns.stop).tiles(shard):
                held.setdefault((year, part.top // shard, part.left // shard), []).append(part)
        for (year, row, column), parts in held.items():
            box, time = Window.hull(*parts), years.index(year)
            top = extent.top - SOUTH_ROWS * (int(box.epsg) > 32700)
            painted = paint(
                Window(
                    box.epsg, top + box.top, extent.left + box.left, top + box.bottom, extent.left + box.right
                ),
                year,
            )
            for name in arrays.keys() & painted.keys():
                array, values = arrays[name], painted[name][None]
                bands = [slice(0, 128)] * (values.ndim - 3)
                place = slice(time, time + 1), *bands, slice(box.top, box.bottom), slice(box.left, box.right)
                if content := array.encode(values, *place):
                    array.file((time, *[0] * len(bands), row, column)).write(content)
    return root / "zarr" / folder


def _create_zone(
    store: zarr.Group, extent: Window, years: Sequence[int], variant: str, shard: int
) -> dict[str, ShardedArray]:
    group = store.create_group(f"utm{extent.epsg % 100:02d}")
    group.attrs.update(
        {
            "proj:code": f"EPSG:{extent.epsg}",
            "spatial:transform": list(extent.transform[:6]),
            "spatial:shape": list(extent.shape),
        }
    )
    for name, values in {"time": np.array(years, "int32"), "x": extent.x, "y": extent.y}.items():
        group.create_array(name, data=values, dimension_names=[name])
    kinds = {"embeddings": ("int8", 0), "scales": ("float32", np.nan if variant == "dclimate" else np.inf)}
    kinds |= dict.fromkeys(COUNTS if variant == "dclimate" else (), ("uint16", 0))
    arrays = {}
    for name, (dtype, fill) in kinds.items():
        bands = (128,) * (name == "embeddings")
        array = group.create_array(
            name,
            shape=(len(years), *bands, *extent.shape),
            chunks=(1, *bands, CHUNK, CHUNK),
            shards=(1, *bands, shard, shard),
            dtype=dtype,
            fill_value=fill,
            compressors=BloscCodec(cname="zstd", clevel=1),
            dimension_names=["time", *["band"] * len(bands), "y", "x"],
        )
        arrays[name] = ShardedArray(Location.of(str(array.store_path)))
    return arrays
