"""Sentinel-2's bands, the indices made from them, and the features of a composite."""

import re
from typing import NamedTuple

from embercube.zarr_store.layer import Layer

SCL = "SCL"
RED = "B04"
BANDS = {
    "B01": ("coastal", 60),
    "B02": ("blue", 10),
    "B03": ("green", 10),
    "B04": ("red", 10),
    "B05": ("rededge1", 20),
    "B06": ("rededge2", 20),
    "B07": ("rededge3", 20),
    "B08": ("nir", 10),
    "B8A": ("nir08", 20),
    "B09": ("nir09", 60),
    "B11": ("swir16", 20),
    "B12": ("swir22", 20),
}
"""Each band's common name and resolution in metres."""
INDICES = {
    "ndvi": ("B08", "B04"),
    "ndmi": ("B08", "B11"),
    "nbr": ("B08", "B12"),
    "nbr2": ("B11", "B12"),
    "ndwi": ("B03", "B08"),
}
"""Each index is (first - second) / (first + second)."""
SUMMARIES = ("p10", "p50", "p90", "mean", "std")
_SPELLINGS = {"SCL": SCL} | {
    spelling.upper(): band
    for band, (common, _) in BANDS.items()
    for spelling in (band, common, band.replace("B0", "B"))
}


def band_named(name: str) -> str | None:
    """Return the band that a name such as `B04`, `b4`, `red` or `B04_10m` stands for."""
    return _SPELLINGS.get(re.sub(r"_\d0M$", "", name.strip().upper()))


class CompositeBands(NamedTuple):
    """The indices to summarise and the bands whose median reflectance to keep."""

    indices: tuple[str, ...]
    medians: tuple[str, ...]

    @property
    def bands(self) -> list[str]:
        """The bands to read."""
        return sorted({*self.medians, *(band for index in self.indices for band in INDICES[index])})

    @property
    def layer(self) -> Layer:
        names = [f"{index}_{summary}" for index in self.indices for summary in SUMMARIES]
        names += [f"{band}_p50" for band in self.medians]
        return Layer(tuple(names), extras={"clear_count": "uint16"}, units=("1",) * len(names))
