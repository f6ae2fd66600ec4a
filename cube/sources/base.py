"""The source protocol: find the inputs for an area and year, then yield the tiles asked for."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo

from embercube.cube.errors import InputError
from embercube.cube.grid import Window
from embercube.zarr_store.layer import Arrays, Layer


def beside_study(path: str, info: ValidationInfo) -> str:
    """Resolve a path against the study file's folder; leave a URL alone."""
    if "://" in path:
        return path
    return str(Path((info.context or {}).get("folder", "."), Path(path).expanduser()).resolve())


Address = Annotated[str, AfterValidator(beside_study)]
"""A setting that holds a URL, or a path relative to the study file."""


@dataclass(frozen=True)
class Request:
    """What a source is asked to find."""

    tiles: Sequence[Window]
    """Windows of one grid, each inside one lattice tile."""
    year: int
    """The year of the data: the one before the fire or the map's year, or one of an area's cube."""
    fire: str | None = None
    """The fire's name; None for an area's cube or map."""

    @property
    def window(self) -> Window:
        return Window.hull(*self.tiles)


@dataclass(frozen=True)
class Input:
    """One scene, file or array. It is recorded in the cube, so it never holds a token."""

    id: str
    version: str = ""
    """Changes when the content does: a size and time, an ETag, a processing date."""
    paths: tuple[str, ...] = ()
    """Local files that a worker must be able to read."""
    detail: dict[str, Any] = field(default_factory=dict)
    """Whatever `read` needs, as compact JSON values."""


@dataclass(frozen=True)
class Found:
    """The answer to a request, from metadata alone."""

    layer: Layer
    inputs: tuple[Input, ...]
    year: int
    identity: str
    """Names the feature space, such as `tessera 1.1 dclimate`. Unequal identities never meet in one model."""
    credit: str = ""
    facts: dict[str, Any] = field(default_factory=dict)
    """JSON values for plans and reports: `download_bytes`, `coverage` (0 to 1), `scenes_per_month`, ..."""
    pixel_m: float | None = None
    """The inputs' own pixel size in metres; None if they have none, as vectors do not."""


@dataclass
class Tile:
    """The pixels of one window, as the layer stores them."""

    window: Window
    arrays: Arrays
    counts: dict[str, int] = field(default_factory=dict)
    """Pixels lost or flagged, by cause."""
    notes: dict[str, str] = field(default_factory=dict)
    """What was odd about an input, by its id."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Why an input was left out, by its id."""


class NotPublished(Exception):
    """The source has no edition old enough for this year, so the fire goes without the descriptor."""


class NoCoverage(InputError):
    """The source has nothing on this ground. An area that spans UTM zones does with the other zones."""


class Source(BaseModel):
    """A descriptor's settings, and the code that reads it.

    The fields are the keys of its table in the study file. A source opens nothing on construction, is
    pickled to workers, and may be called from several threads.

    A pixel's value depends only on its position, the settings and the inputs that cover it: never on the
    window that it is read in, or on other inputs. Fires that overlap can then share a read over the union
    of their inputs, and maps see the values that cubes hold.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    source: str
    as_of: int | None = Field(None, ge=1800, le=2200, exclude_if=lambda year: year is None)
    """The year that a static descriptor shows, if it is known."""
    embedding: ClassVar[bool] = False
    """Whether the values are a learned embedding."""
    method_version: ClassVar[int] = 1
    """Raise it when the same settings and inputs would give other values, so that cubes are rebuilt."""
    neutral_settings: ClassVar[tuple[str, ...]] = ()
    """The fields that shape no value, such as tolerances and credentials. Changing one rebuilds nothing."""
    task_tiles: ClassVar[int] = 4
    """Side, in tiles, of the largest square that one call of `read` is given."""
    block_side: ClassVar[int] = 0
    """About how many 10 m pixels a source block spans, if enough to make small reads wasteful."""
    most_threads: ClassVar[int] = 1
    """How many cores one call of `read` can keep busy, if `with_threads` grants them."""
    any_grid: ClassVar[bool] = False
    """Whether `find` and `read` take windows of any pixel size and CRS, or only 10 m windows in UTM."""

    _threads: int = 1

    def with_threads(self, threads: int) -> Self:
        """Return a copy whose reads may use so many cores."""
        copy = self.model_copy()
        copy._threads = threads
        return copy

    @property
    def yearly(self) -> bool:
        """Whether the values depend on the year. A static descriptor is stored once for all years."""
        return True

    @property
    def own_files(self) -> bool:
        """Whether it reads only the user's files. A study of such sources fetches no water mask unasked."""
        return False

    @property
    def per_fire(self) -> bool:
        """Whether two fires may have different values at the same place and year."""
        return False

    @abstractmethod
    def find(self, request: Request) -> Found:
        """List the inputs without reading pixels.

        Raises `InputError` if they cannot serve the request, and `SourceError` if the service fails.
        """

    @abstractmethod
    def read(self, found: Found, windows: Sequence[Window]) -> Iterator[Tile]:
        """Yield one tile per window, in any order, decoding each source block about once.

        The windows are of one grid, each inside one lattice tile, and they do not overlap. `found` may list
        inputs that cover none of them, in any order. A failed request raises; it never becomes a hole.
        """

    def is_water(self, values: np.ndarray) -> np.ndarray:
        """Read the first band, with 0 where it is missing, as the mask of `labels.water`."""
        return values != 0

    def check(self, found: Found, skipped: dict[str, str]) -> None:
        """Raise `SourceError` if a fire lost too many inputs. Called once all its tiles are read."""
