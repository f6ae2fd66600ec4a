"""A simulated study without fires, whose values spell their own position and year."""

from collections import Counter
from typing import ClassVar

import numpy as np

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.cube.errors import SourceError
from embercube.cube.sources.base import Found, NotPublished, Source, Tile
from embercube.zarr_store.layer import Layer

CRS = "EPSG:3035"
X, Y = 102_400 * 36, 102_400 * 21
"""A corner of four tiles at 100 m, in Catalonia."""
BOX = (X - 3000, Y - 2000, X + 4000, Y + 1000)
READS = Counter()
"""Tiles read, by year or None for the static source."""
FAILING = set()
"""Years whose reads fail."""


def values_at(x, y, year):
    x, y = np.broadcast_arrays(x, y)
    return np.array([x - X, y - Y, np.full(x.shape, year or 0)], np.float32)


class Coded(Source):
    """Has no edition before 2015."""

    source: str = "coded"
    by_year: bool = True
    any_grid: ClassVar[bool] = True

    @property
    def yearly(self):
        return self.by_year

    def find(self, request):
        if self.by_year and request.year < 2015:
            raise NotPublished("it begins in 2015")
        layer = Layer(("east", "north", "when"), units=("m", "m", "1"))
        facts = {"download_bytes": sum(tile.size for tile in request.tiles), "coverage": 1}
        return Found(layer, (), request.year, "coded", "Simulated", facts, 100 if self.by_year else 250)

    def read(self, found, windows):
        year = found.year if self.by_year else None
        for window in windows:
            if year in FAILING and READS[year]:
                raise SourceError("the service is down")
            READS[year] += 1
            yield Tile(window, {"values": values_at(window.x, window.y[:, None], year)})


def study(**descriptors):
    return {
        "simulated": True,
        "descriptors": descriptors or {"climate": Coded(), "site": Coded(by_year=False)},
    }


def build(out, years, area=BOX, descriptors=None, **options):
    """Build, and leave in `READS` what this build read."""
    READS.clear()
    options = {"name": "land", "crs": CRS} | options
    return ec.build_area(study(**descriptors or {}), area, years, out, runner=InlineRunner(), **options)
