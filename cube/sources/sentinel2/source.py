"""Yearly composites of Sentinel-2 L2A."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import ClassVar, Literal

import shapely
from pydantic import Field, field_validator, model_validator
from shapely.geometry.base import BaseGeometry

from embercube.cube.errors import InputError, SourceError, nearest
from embercube.cube.grid import PIXEL_M, Window
from embercube.cube.io.spill import SpillBuffer
from embercube.cube.sources.base import Found, Input, NoCoverage, Request, Source, Tile
from embercube.cube.sources.sentinel2.bands import BANDS, INDICES, RED, SCL, CompositeBands, band_named
from embercube.cube.sources.sentinel2.catalog import Listed, search
from embercube.cube.sources.sentinel2.coverage import Coverage, outlines
from embercube.cube.sources.sentinel2.scenes import FOOTPRINT_ERROR, Scene, overpasses
from embercube.cube.sources.sentinel2.signing import Signed, needs_token
from embercube.cube.sources.stac_search import WITHHELD, Catalog, is_file
from embercube.zarr_store.location import Location, redact

FIRST_YEAR = 2015
SELECTION_MONTHS = 6
"""A file with scenes in no more months than this is taken to be a deliberate selection."""
WAITING_BYTES = 96 << 20
"""Memory for the masks and finished pixels that are needed later. More go to a scratch file."""


def _reach(shapes: Sequence[BaseGeometry]) -> BaseGeometry:
    """Return the area that a footprint must meet for its scene to matter."""
    area = shapely.union_all(shapely.buffer(shapes, FOOTPRINT_ERROR, join_style="mitre"))
    shapely.prepare(area)
    return area


class Sentinel2(Source):
    """Index summaries and median reflectances over a year's clear observations.

    Parameters
    ----------
    catalog
        `planetary-computer`, `earth-search`, a STAC API's URL, or an ItemCollection file.
    collection
        The collections to search, if not the catalogue's usual ones.
    indices
        Each gives the bands `<index>_p10`, `_p50`, `_p90`, `_mean` and `_std`.
    bands
        Each gives its median reflectance, `<band>_p50`.
    require_seasons
        Whether three months in a row without a scene stop the build. By default they do, except in a file
        whose scenes fall in six months or fewer.
    max_skipped
        The share of a fire's scenes that may be unreadable. One always may, unless this is 0.
    offset
        Add this to every scene's pixels, whatever its metadata and values say.
    token_url
        A token service like the Planetary Computer's, which signs every file.
    anonymous
        Read buckets without credentials.
    """

    source: str = "sentinel2"
    catalog: Catalog = "planetary-computer"
    collection: tuple[str, ...] = ()
    indices: tuple[str, ...] = ("ndvi", "ndmi", "nbr")
    bands: tuple[str, ...] = ()
    require_seasons: bool | None = None
    max_skipped: float = Field(0.1, ge=0, le=1)
    offset: Literal[0, -1000] | None = None
    token_url: str | None = None
    anonymous: bool = True

    neutral_settings: ClassVar[tuple[str, ...]] = ("require_seasons", "max_skipped", "token_url", "anonymous")
    task_tiles: ClassVar[int] = 6
    block_side: ClassVar[int] = 1024
    most_threads: ClassVar[int] = 4

    @field_validator("collection", "indices", "bands", mode="before")
    @classmethod
    def _one_or_many(cls, names: object) -> object:
        return [names] if isinstance(names, str) else names

    @field_validator("indices")
    @classmethod
    def _known_indices(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name.strip().lower() not in INDICES:
                raise ValueError(f"there is no index {name!r}. {nearest(name, INDICES)}")
        return tuple(dict.fromkeys(name.strip().lower() for name in names))

    @field_validator("bands")
    @classmethod
    def _known_bands(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if band_named(name) not in BANDS:
                raise ValueError(f"there is no reflectance band {name!r}. Choose from: {', '.join(BANDS)}.")
        return tuple(dict.fromkeys(str(band_named(name)) for name in names))

    @model_validator(mode="after")
    def _some_feature(self) -> "Sentinel2":
        if not self.indices and not self.bands:
            raise ValueError("indices and bands are both empty. Name at least one.")
        return self

    @property
    def features(self) -> CompositeBands:
        return CompositeBands(self.indices, self.bands)

    def _search(self, area: BaseGeometry, year: int) -> list[Listed]:
        return search(self.catalog, self.collection, self.anonymous, area, year)

    def _needs_token(self, address: str) -> bool:
        return needs_token(address, always=bool(self.token_url) or self.catalog == "planetary-computer")

    def locate(self, address: str) -> Location:
        """Return a scene's file, signed if it needs a token."""
        if self._needs_token(address):
            return Signed(address, self.anonymous, self.token_url)
        return Location(address, self.anonymous)

    def _recorded(self, address: str) -> str:
        """Return an address as a cube may hold it: without any token."""
        if "://" not in address or (bare := redact(address)) == address:
            return address
        return bare if self._needs_token(address) else bare + WITHHELD

    def _input(self, scene: Scene) -> Input:
        bands = {SCL, RED, *self.features.bands}
        assets = {
            band: (self._recorded(at), number) for band, (at, number) in scene.assets.items() if band in bands
        }
        versions = {}
        for path in sorted({address for address, _ in assets.values() if "://" not in address}):
            try:
                versions[path] = Location(path).version()
            except OSError:
                continue  # Reading skips the scene and names the file.
        version = hashlib.sha256(str(list(versions.values())).encode()).hexdigest()[:16] if versions else ""
        return Input(
            scene.id, version or scene.generated, tuple(versions), replace(scene, assets=assets).to_detail()
        )

    def find(self, request: Request) -> Found:
        year, name = request.year, redact(self.catalog)
        if year < FIRST_YEAR:
            raise InputError(f"Sentinel-2 has no scenes of {year}: it was launched in {FIRST_YEAR}.")
        shapes = outlines(request.tiles)
        listed = self._search(_reach(list(shapes)), year)
        footprints = {scene.id: footprint for scene, footprint in listed}
        scenes = [scene for overpass in overpasses(scene for scene, _ in listed) for scene in overpass]
        if not scenes:
            centre = request.window.footprint().centroid
            raise NoCoverage(
                f"{name} has no Sentinel-2 L2A scene of {year} near longitude {centre.x:.2f}, latitude "
                f"{centre.y:.2f}. Descriptors come from the year before the fire; check its date, `catalog` "
                "and `collection`."
            )
        for band in self.features.bands:
            if not any(band in scene.assets for scene in scenes):
                held = sorted({held for scene in scenes for held in scene.assets} - {SCL})
                raise InputError(
                    f"The items of {name} have no {band}, only {', '.join(held)}. "
                    'Choose `indices` and `bands` that need no more, such as indices = ["ndvi"].'
                )
        coverage = Coverage(request.tiles, shapes, scenes, [footprints[scene.id] for scene in scenes])
        facts = {
            "scenes_per_month": coverage.scenes_per_month,
            "coverage": coverage.share,
            "download_bytes": coverage.download_bytes(self.features.bands),
        }
        if gap := coverage.gap():
            counts = coverage.scenes_per_month
            selection = is_file(self.catalog) and sum(map(bool, counts)) <= SELECTION_MONTHS
            if self.require_seasons or (self.require_seasons is None and not selection):
                raise InputError(
                    f"A season of {year} is missing from {name}: no Sentinel-2 scene in {', '.join(gap[0])} "
                    f"at {gap[1]} (scenes per month: {' '.join(map(str, counts))}). Its summaries would not "
                    "compare with a whole year's. Choose another `catalog`, or set require_seasons = false."
                )
            facts["missing_months"] = gap[0]
        layer = self.features.layer
        return Found(
            layer,
            tuple(map(self._input, scenes)),
            year,
            identity=f"sentinel2 l2a {' '.join(self.indices + self.bands)}",
            credit=f"Contains modified Copernicus Sentinel data {year}",
            facts=facts,
            pixel_m=PIXEL_M,
        )

    def read(self, found: Found, windows: Sequence[Window]) -> Iterator[Tile]:
        # Planning does without the image readers.
        from embercube.cube.sources.sentinel2.clouds import SceneSelection
        from embercube.cube.sources.sentinel2.composite import composite

        if not windows:
            return
        area = _reach(list(outlines(windows)))
        scenes = [
            scene
            for scene in map(Scene.from_input, found.inputs)
            if area.intersects(shapely.box(*scene.bounds))
        ]
        withheld: dict[str, str] = {}
        if any(address.endswith(WITHHELD) for scene in scenes for address, _ in scene.assets.values()):
            listed = self._search(area.envelope, found.year)
            withheld = {self._recorded(at): at for scene, _ in listed for at, _ in scene.assets.values()}
            present = {scene.id for scene, _ in listed}
            scenes = [scene for scene in scenes if scene.id in present]

        def locate(address: str) -> Location:
            return self.locate(withheld.get(address, address))

        with closing(SpillBuffer(WAITING_BYTES)) as spill:
            selection = SceneSelection(
                overpasses(scenes), windows, self.features.bands, locate, spill, self.offset, self._threads
            )
            yield from composite(selection, windows, self.features, spill, self._threads)

    def check(self, found: Found, skipped: dict[str, str]) -> None:
        lost = sorted(skipped.keys() & {scene.id for scene in found.inputs})
        allowed = max(self.max_skipped * len(found.inputs), 1) if self.max_skipped else 0
        if lost and (len(lost) > allowed or len(lost) == len(found.inputs)):
            raise SourceError(
                f"{len(lost)} of {len(found.inputs)} Sentinel-2 scenes of {found.year} cannot be read, "
                f"such as {lost[0]}: {skipped[lost[0]].rstrip('.')}. Repair them, choose another `catalog` "
                "or raise `max_skipped`."
            )
