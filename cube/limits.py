"""The sizes past which an input is refused. Each is set so that a laptop with 16 GB can reach it."""

from typing import NamedTuple

from embercube.cube.errors import InputError


class Limit(NamedTuple):
    """The most that an input may hold of something, and what to do with a larger one."""

    most: int
    unit: str
    remedy: str

    def check(self, count: int, label: object) -> None:
        """Refuse a count past the limit; `label` is what the message calls the input."""
        if count > self.most:
            raise self.refusal(label)

    def refusal(self, label: object) -> InputError:
        return InputError(f"{label} has over {self.most:,} {self.unit}, the limit. {self.remedy}.")


STUDY_BYTES = Limit(10 << 20, "bytes", "Put the fires in one perimeter file, and name that in the study")
VECTOR_BYTES = Limit(2 << 30, "bytes (2 GiB)", "Cut it to your region or years")
POLYGONS = Limit(1_000_000, "rows", "Cut it to your region or years")
VERTICES = Limit(135_000_000, "vertices", "Cut it to your region or years, or simplify the outlines")
FEATURE_VERTICES = Limit(5_000_000, "vertices", "Save the file as a GeoPackage, or simplify the outline")
"""Of one GeoJSON feature. GDAL counts its own memory, so a few more may pass."""
CSV_BYTES = Limit(2 << 30, "bytes (2 GiB)", "Save it as Parquet, or keep fewer rows or columns")
ROWS = Limit(10_000_000, "rows", "Split it, or keep a sample of the rows")
VALUES = Limit(250_000_000, "values (rows × columns)", "Keep only the columns needed, or fewer rows")
STATISTICS = Limit(
    250_000_000,
    "values (polygons × bands × 5)",
    "Name fewer descriptors (--descriptor), or split the polygons",
)
RASTER_BANDS = Limit(4096, "bands", "Pick fewer with `variable`, or save a part of the file")
UNPACKED_BYTES = Limit(20 << 30, "bytes (20 GiB) to copy", "Put it on a local disk, unpacked")
FEATURES = Limit(5_000_000, "rows", "Cut it to your region")
"""Of a vector descriptor, which each worker holds."""
VECTOR_CLASSES = Limit(256, "different values", "Name a column of classes")
