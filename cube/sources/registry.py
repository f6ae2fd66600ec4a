"""Sources by name: the built-in ones and those that other packages register."""

from importlib.metadata import EntryPoint, entry_points

from embercube.cube.errors import InputError, nearest
from embercube.cube.sources.base import Source

GROUP = "embercube.sources"
BUILT_IN = {
    "alphaearth": "embercube.cube.sources.alphaearth:AlphaEarth",
    "raster": "embercube.cube.sources.raster:Raster",
    "sentinel2": "embercube.cube.sources.sentinel2.source:Sentinel2",
    "stac": "embercube.cube.sources.stac.source:Stac",
    "terrain": "embercube.cube.sources.terrain:Terrain",
    "tessera": "embercube.cube.sources.tessera:Tessera",
    "vector": "embercube.cube.sources.vector.source:Vector",
    "worldcover": "embercube.cube.sources.worldcover:WorldCover",
}


def source_class(name: str) -> type[Source]:
    """Import the source that a study file names."""
    if name in BUILT_IN:
        return EntryPoint(name, BUILT_IN[name], GROUP).load()
    plugins = entry_points(group=GROUP)
    if name not in plugins.names:
        raise InputError(f"there is no source {name!r}. {nearest(name, [*BUILT_IN, *plugins.names])}")
    return plugins[name].load()
