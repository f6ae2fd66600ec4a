"""Load items with odc-stac, through a reader driver that gives it the `raster` source's pixels.

odc-stac picks the items for a window, groups them into time steps and joins each step's tiles. Its own reader
would show tokens to GDAL and resample each window differently.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import numpy as np
import odc.stac
import pystac
import shapely
from odc.geo.geobox import GeoBox
from odc.loader import RioDriver

from embercube.cube.grid import Window
from embercube.cube.sources.stac.items import StacEntry

THREADS = 4
"""Time steps that are read at once."""
ReadItem = Callable[[int, Window], np.ndarray]
"""Returns a window of the item at a position, NaN where missing."""


class _Reader:
    def __init__(self, read: ReadItem, number: int, window: Window) -> None:
        self._read, self._number, self._window = read, number, window

    def read(self, settings: Any, box: GeoBox, **options: Any) -> tuple[tuple[slice, slice], np.ndarray]:
        (height, width), whole = box.shape, self._window
        left, top = round(box.affine.c / whole.pixel), round(-box.affine.f / whole.pixel)
        return np.s_[0:height, 0:width], self._read(
            self._number, whole.at(top, left, top + height, left + width)
        )


class _Driver(RioDriver):
    def __init__(self, read: ReadItem, window: Window) -> None:
        super().__init__()
        self._read, self._window = read, window

    @contextmanager
    def restore_env(self, env: dict[str, Any], load_state: Any) -> Iterator[Any]:
        yield None

    def open(self, src: Any, ctx: Any) -> Any:
        return _Reader(self._read, int(src.uri.rpartition("/")[2]), self._window)


def load_steps(
    entries: Sequence[StacEntry], margin: float, read: ReadItem, window: Window, dtype: type
) -> np.ndarray:
    """Return one band as (step, y, x). In a step, the first item that has a value wins.

    `margin` is in degrees, by which an item's pixels may reach beyond its bounds.
    """
    items = []
    for number, entry in enumerate(entries):
        # Only the part near the window, since the far side of the globe has no place in its CRS.
        ground = shapely.box(*entry.bounds).buffer(margin) & window.footprint().envelope.buffer(margin)
        if not ground.is_empty:
            outline = shapely.geometry.mapping(shapely.segmentize(ground, ground.length / 64))
            time = datetime.fromisoformat(entry.time)
            items.append(pystac.Item(entry.id, outline, list(ground.bounds), time, {"step": entry.step}))
            items[-1].add_asset("band", pystac.Asset(f"item://{number}", media_type=pystac.MediaType.COG))
    if not items:
        return np.full((1, *window.shape), np.nan, dtype)
    loaded = odc.stac.load(
        items,
        geobox=GeoBox(window.shape, window.transform, window.crs),
        groupby="step",
        preserve_original_order=True,
        dtype=np.dtype(dtype).name,
        nodata=np.nan,
        driver=_Driver(read, window),
        pool=THREADS,
    )
    return loaded["band"].to_numpy()
