"""The `raster` source."""

from embercube.cube.sources.raster.source import Raster

__all__ = ["Raster"]
