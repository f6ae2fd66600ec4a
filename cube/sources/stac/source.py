"""Any STAC collection of rasters, reduced over the descriptor year."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np
import shapely
from pydantic import BeforeValidator, model_validator

from embercube.cube.errors import InputError, SourceError
from embercube.cube.grid import Window
from embercube.cube.reduce import (
    OF_ALL_STEPS,
    Months,
    Names,
    Reduction,
    Reductions,
    reduce_steps,
    reductions_for,
)
from embercube.cube.sources.base import Found, Input, NoCoverage, Request, Source, Tile
from embercube.cube.sources.footprints import coverage, ground
from embercube.cube.sources.raster.file import ONLY_STEP, OpenOptions, RasterFile
from embercube.cube.sources.raster.formats import raster_version, read_headers
from embercube.cube.sources.raster.gdal import GdalFile
from embercube.cube.sources.raster.parts import digest
from embercube.cube.sources.raster.selection import BandSelection, Choice, Variable
from embercube.cube.sources.raster.tiles import Level, TileReader, halves
from embercube.cube.sources.sentinel2.scenes import FOOTPRINT_ERROR
from embercube.cube.sources.sentinel2.signing import Signed, needs_token
from embercube.cube.sources.services import at_once
from embercube.cube.sources.stac import items
from embercube.cube.sources.stac.items import Asset, StacEntry
from embercube.cube.sources.stac_search import WITHHELD, Catalog, is_file
from embercube.cube.sources.versions import version_of
from embercube.zarr_store.layer import CLASSES, VALUES, Layer
from embercube.zarr_store.location import Location, redact

MOST_VALUES = 32_000_000
"""Pixels × time steps held at once."""
ONE_BAND = Layer(("value",))


class AssetBand(NamedTuple):
    """One band of an asset, by its position in the file."""

    name: str
    asset: str
    position: int


class Stac(Source):
    """Each band of each asset, once for each reduction."""

    any_grid = True
    neutral_settings = ("credit", "token_url", "anonymous")
    task_tiles = 2

    catalog: Catalog = "planetary-computer"
    """`planetary-computer`, `earth-search`, a STAC API's URL, or an ItemCollection file."""
    collection: str | None = None
    assets: Names
    query: dict[str, Any] = {}  # noqa: RUF012
    """Properties that an item must have: a value, a list of values, or tests such as `{ lt = 20 }`."""
    months: Months | None = None
    reduce: Reductions | None = None
    categorical: bool = False
    nodata: Annotated[tuple[float, ...], BeforeValidator(lambda given: np.ravel(given).tolist())] = ()
    """Stored values that mean missing, besides those that the item and the file declare."""
    scale: float | None = None
    """With `offset`, in place of the item's or else the file's."""
    offset: float | None = None
    overviews: bool = True
    token_url: str | None = None
    """A token service like the Planetary Computer's, which signs every file."""
    anonymous: bool = True
    """Read buckets without credentials."""
    credit: str = ""

    @model_validator(mode="after")
    def _agree(self) -> "Stac":
        if not (self.collection or is_file(self.catalog)):
            raise ValueError("name the `collection` to search")
        if self.categorical and len(self.assets) > 1:
            raise ValueError("classes come from one asset. Give each its own descriptor")
        for name, tests in self.query.items():
            if isinstance(tests, dict) and not tests.keys() <= items.COMPARISONS.keys():
                raise ValueError(f"query.{name} takes the tests {', '.join(items.COMPARISONS)}")
        reductions_for(self.reduce, self.categorical)
        return self

    @property
    def yearly(self) -> bool:
        return self.as_of is None

    @property
    def _reductions(self) -> tuple[Reduction, ...]:
        return reductions_for(self.reduce, self.categorical)

    def _search(self, windows: Sequence[Window], year: int) -> tuple[list[StacEntry], list[shapely.Geometry]]:
        """Return the items that may have pixels in some windows, and their footprints."""
        area = ground(windows, 4326).buffer(FOOTPRINT_ERROR)
        listed = items.search(self.catalog, self.collection, self.anonymous, self.query, area, year)
        listed = [one for one in listed if not self.months or items.last_instant(one[0]).month in self.months]
        return items.entries(listed, self.assets, self.catalog), [shape for _, shape in listed]

    def _is_signed(self, href: str) -> bool:
        """A saved list of items may come from the Planetary Computer, whose files are all in Azure."""
        url = urlsplit(href)
        theirs = "planetarycomputer" in self.catalog or (is_file(self.catalog) and not url.query)
        in_azure = theirs and (url.hostname or "").endswith(".blob.core.windows.net")
        return needs_token(href, bool(self.token_url) or self.catalog == "planetary-computer" or in_azure)

    def _header(self, asset: Asset) -> RasterFile:
        href = asset.href
        location = (
            Signed(href, self.anonymous, self.token_url)
            if self._is_signed(href)
            else Location(href, self.anonymous)
        )
        with self._explained():
            if not raster_version(location):
                raise SourceError(f"{location}, an asset in {redact(self.catalog)}, does not exist.")
            file = read_headers(location, OpenOptions())[0]
        if not isinstance(file, GdalFile):
            raise InputError(f'{file} is a NetCDF file or Zarr store. Read it with source = "raster".')
        return file

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except SourceError as error:
            if not any(words in str(error) for words in ("access was refused", "answered 40")):
                raise
            raise SourceError(
                f"{str(error).rstrip('.')}. Some collections, such as sentinel-1-rtc, may need an account: "
                "put its key in PC_SDK_SUBSCRIPTION_KEY, or for a bucket set `anonymous = false`."
            ) from None

    def _bands(self, entry: StacEntry) -> list[AssetBand]:
        bands = []
        for name in self.assets:
            file = self._header(entry.assets[name])
            own = [band for band in file.bands if band is not file.alpha]
            bands += [
                AssetBand(f"{name}_{band.name}" if len(own) > 1 else name, name, band.key) for band in own
            ]
        return bands

    def find(self, request: Request) -> Found:
        year = self.as_of or request.year
        entries, footprints = self._search(request.tiles, year)
        if not entries:
            narrowed = " that passes `query` and `months`" if self.query or self.months else ""
            raise NoCoverage(
                f"{self.collection or 'The catalogue'} in {redact(self.catalog)} has no item of {year} here"
                f"{narrowed}. Check `collection`. For one that has a single edition, set `as_of` to its year."
            )
        first = min(entries, key=lambda entry: entry.id)
        bands = self._bands(first)
        if self.categorical and len(bands) > 1:
            raise InputError(f"The asset {self.assets[0]} has {len(bands)} bands, but classes come in one.")
        names = tuple(f"{band.name}_{how}" for band in bands for how in self._reductions)
        selections = [self._selection(first, band) for band in bands]
        units = tuple(one.units[0] for one in selections for _ in self._reductions)
        layer = CLASSES if self.categorical else Layer(names, units=units if any(units) else ())
        facts = {
            "coverage": coverage(request.tiles, [(4326, shape) for shape in footprints]),
            "steps": len({entry.step for entry in entries}),
        }
        return Found(
            layer,
            tuple(map(self._input, entries)),
            request.year,
            identity=" ".join(["stac", self.collection or "", *layer.bands]),
            credit=self.credit,
            facts=facts,
            pixel_m=min(max(one.file.pixel_sides) for one in selections),
        )

    def _input(self, entry: StacEntry) -> Input:
        paths = tuple(asset.href for asset in entry.assets.values() if Location(asset.href).is_local)
        assets = {
            name: replace(asset, href=self._recorded(asset.href)) for name, asset in entry.assets.items()
        }
        version = digest([entry.updated, *(version_of(Location(path)) for path in paths)])
        return Input(entry.id, version, paths, replace(entry, assets=assets).to_detail())

    def _recorded(self, href: str) -> str:
        bare = str(Location(href))
        return bare if bare == href or self._is_signed(href) else bare + WITHHELD

    def _selection(self, entry: StacEntry, band: AssetBand) -> BandSelection:
        """Return an asset's band, decoded as the settings say, or else the item, or else the file."""
        asset = entry.assets[band.asset]
        file = self._header(asset)
        if band.position >= len(file.bands):
            raise InputError(
                f"{file} has fewer bands than other items' {band.asset}. Narrow them with `query`."
            )
        own, stated = file.bands[band.position], asset.bands[min(band.position, len(asset.bands) - 1)]
        given = {key: value for key in ("scale", "offset") if (value := getattr(self, key)) is not None}
        scaling = {key: float(stated[key]) for key in ("scale", "offset") if key in stated} | given
        fills = (*own.encoding.fills, *self.nodata, float(stated.get("nodata", math.nan)))
        encoding = replace(own.encoding, fills=fills, **scaling)  # type: ignore[arg-type]
        decoded = replace(own, encoding=encoding, units=str(stated.get("unit", own.units)))
        choice = Choice(None, 0, None, (), False, None, self.categorical)
        return BandSelection(
            file, file.transform, [Variable(band.name, [(file, (decoded, ONLY_STEP))], False)], choice
        )

    def read(self, found: Found, windows: Sequence[Window]) -> Iterator[Tile]:
        entries = [StacEntry.from_detail(item.id, item.detail) for item in found.inputs]
        if any(asset.href.endswith(WITHHELD) for entry in entries for asset in entry.assets.values()):
            known = {entry.id for entry in entries}
            entries = [one for one in self._search(windows, self.as_of or found.year)[0] if one.id in known]
        # Of two processings of one scene, the later one's id usually sorts last.
        entries.sort(key=lambda entry: entry.id, reverse=True)
        bands = self._bands(entries[-1]) if entries else []
        for window in windows:
            reach = window.footprint().buffer(FOOTPRINT_ERROR)
            near = [entry for entry in entries if reach.intersects(shapely.box(*entry.bounds))]
            values: np.ndarray = np.full((len(found.layer.bands), *window.shape), np.nan, self._number_type)
            reduced = values.reshape(-1, len(self._reductions), *window.shape)
            for position, band in enumerate(bands if near else ()):
                with self._explained():
                    self._reduce(near, band, window, reduced[position])
            yield Tile(window, found.layer.encode(values))

    @property
    def _number_type(self) -> type:
        return np.float64 if self.categorical else np.float32

    def _reduce(self, entries: Sequence[StacEntry], band: AssetBand, window: Window, out: np.ndarray) -> None:
        """Fill a band's reductions, holding a bounded number of values at once."""
        from embercube.cube.sources.stac.loader import load_steps

        steps = sorted({entry.step for entry in entries})
        count = max(MOST_VALUES // window.size, 1)
        if OF_ALL_STEPS.intersection(self._reductions) and len(steps) > count and window.size > 1:
            for half in halves(window):
                self._reduce(entries, band, half, out[:, *half.within(window)])
            return

        def batches() -> Iterator[np.ndarray]:
            for start in range(0, len(steps), count):
                own = [entry for entry in entries if entry.step in steps[start : start + count]]
                levels = at_once(partial(self._levels, band=band, pixel=window.pixel), own)
                read = partial(self._read_item, own, levels)
                yield load_steps(own, FOOTPRINT_ERROR, read, window, self._number_type)

        out[...] = reduce_steps(batches(), self._reductions)

    def _levels(self, entry: StacEntry, band: AssetBand, pixel: float) -> list[Level]:
        selection = self._selection(entry, band)
        overview = selection.overview(pixel, whole=False) if self.overviews else None
        return [Level.of(replace(selection, transform=place), overview) for place in selection.file.places]

    def _read_item(
        self, entries: Sequence[StacEntry], levels: Sequence[list[Level]], number: int, window: Window
    ) -> np.ndarray:
        """Resample one item. The other tiles of its step lend a rim, so that no seam shows."""
        beside = [
            level
            for entry, own in zip(entries, levels, strict=True)
            if entry.step == entries[number].step
            for level in own
        ]
        layer = CLASSES if self.categorical else ONE_BAND
        [tile] = TileReader(beside, layer, embedding=False).tiles([(window, levels[number])])
        values = tile.arrays[VALUES][0]
        return np.where(values == layer.nodata, np.nan, values) if self.categorical else values
