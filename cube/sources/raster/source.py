"""The user's own rasters, in any CRS: NetCDF, Zarr, whatever GDAL reads, and zips of them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import ConfigDict, Field, model_validator

from embercube.cube.crs import parse_crs
from embercube.cube.errors import InputError
from embercube.cube.grid import Window
from embercube.cube.names import slug
from embercube.cube.reduce import Months, Names, Reductions, reductions_for
from embercube.cube.resample import Warp
from embercube.cube.sources.base import Address, Found, Input, Request, Source, Tile
from embercube.cube.sources.footprints import coverage, outline
from embercube.cube.sources.raster.file import OpenOptions, reading
from embercube.cube.sources.raster.formats import read_headers
from embercube.cube.sources.raster.gdal import PLAIN_SUFFIXES
from embercube.cube.sources.raster.listing import Listing, list_files
from embercube.cube.sources.raster.parts import digest
from embercube.cube.sources.raster.selection import BandSelection, Choice, select
from embercube.cube.sources.raster.tiles import Level, TileReader
from embercube.zarr_store.layer import CLASSES, Layer
from embercube.zarr_store.location import Location


class Raster(Source):
    """One raster, one per fire or year, or a mosaic of several."""

    model_config = ConfigDict(populate_by_name=True, serialize_by_alias=True)
    any_grid = True
    neutral_settings = ("credit",)

    path: Address
    """`{fire}` and `{year}` are filled in. A glob is a mosaic, in which the first valid file by name wins."""
    bands: tuple[int | str, ...] | None = Field(None, min_length=1)
    """Names, or numbers from 1. All by default."""
    nodata: float | None = None
    """A stored value that means missing, besides the one that the file declares."""
    categorical: bool = False
    is_embedding: bool = Field(False, alias="embedding")
    variable: Names | None = None
    """Of a NetCDF file or Zarr store. All that lie on its grid by default."""
    crs: str | int | None = None
    """For a file that states none."""
    reduce: Reductions | None = None
    """Over the time steps of the descriptor year."""
    months: Months | None = None
    overviews: bool = True
    """False reads every pixel of a file, however coarse the cube."""
    credit: str = ""

    @model_validator(mode="after")
    def _agree(self) -> "Raster":
        if self.categorical and self.is_embedding:
            raise ValueError("a raster cannot be both categorical and an embedding. Remove one of the two")
        if self.as_of is not None and "{year}" in self.path:
            raise ValueError("`as_of` is the year of a static raster, but `path` holds {year}. Remove one")
        reductions_for(self.reduce, self.categorical)
        parse_crs(self.crs)
        return self

    @property
    def embedding(self) -> bool:  # type: ignore[override]
        return self.is_embedding

    @property
    def own_files(self) -> bool:
        return True

    @property
    def per_fire(self) -> bool:
        return "{fire}" in self.path

    @property
    def yearly(self) -> bool:
        """Only the header of a NetCDF file or Zarr store tells whether it has a time axis."""
        if self.as_of is not None:
            return False
        if "{year}" in self.path or self.reduce or self.months:
            return True
        if self.path.partition("?")[0].lower().endswith(PLAIN_SUFFIXES):
            return False
        if self.per_fire:
            return True
        template, options = self._parsed_path()
        try:
            listing = list_files(template, "", False, options)
        except InputError:
            return True  # The search reports it, under the descriptor's name.
        choice = self._choice(0)
        files = [one.file for one in listing.files] if listing else []
        return any(choice.is_series(file, band) for file in files for band in file.bands)

    def _parsed_path(self, year: int | None = None, fire: str = "") -> tuple[str, OpenOptions]:
        """Return the path without any members of a zip, and how to open what it names."""
        path, members = self.path.replace("{year}", str(year)), ""
        base, mark, query = path.partition("?") if "://" in path else (path, "", "")
        inside = re.fullmatch(r"(?i)(.*\.zip)[/\\!]+(.+)", base)
        if inside and not Path(inside[1]).is_dir():
            path, members = f"{inside[1]}{mark}{query}", inside[2].replace("\\", "/")
        return path, OpenOptions(members.replace("{fire}", fire), self.variable or (), self.crs)

    def _choice(self, year: int) -> Choice:
        return Choice(
            bands=self.bands,
            year=self.as_of or year,
            months=self.months,
            reductions=reductions_for(self.reduce, self.categorical),
            reduces=bool(self.reduce or self.months),
            nodata=self.nodata,
            classes=self.categorical,
        )

    def find(self, request: Request) -> Found:
        listing, options = self._listing(request)
        selections = select(listing.near(request.tiles), self._choice(request.year))
        if not selections:
            raise self._elsewhere(request, listing)
        if (self.as_of or 0) > request.year and selections[0].has_series:
            raise InputError(
                f"`as_of` picks the steps of {self.as_of} from {selections[0].file}, which are later than "
                f"the descriptor year {request.year}. Remove `as_of`, or leave out the earlier fires."
            )
        layer = self._layer(selections)
        outlines = [(one.file.crs, outline(one.transform, one.file.shape)) for one in selections]
        return Found(
            layer,
            self._inputs(request, selections, options),
            request.year,
            identity=f"raster {' '.join(layer.bands)}",
            credit=self.credit,
            facts={"coverage": coverage(request.tiles, outlines), "download_bytes": 0},
            pixel_m=min(max(one.file.pixel_sides) for one in selections),
        )

    def _elsewhere(self, request: Request, listing: Listing) -> InputError:
        file = listing.files[0].file
        given = file.location if len(listing.files) == 1 else Location(self.path)
        centre = request.window.footprint().centroid
        return InputError(
            f"{given} does not overlap the study area"
            f"{f' of {request.fire}' if request.fire else ''} around longitude {centre.x:.2f}, latitude "
            f"{centre.y:.2f}. {Path(str(file)).name} lies {file.whereabouts()}. Check its CRS, or "
            "point `path` at a raster of this area."
        )

    def _listing(self, request: Request) -> tuple[Listing, OpenOptions]:
        """Return the files that `path` names for a request, and how they were opened."""
        if self.per_fire and request.fire is None:
            raise InputError(
                f"{Location(self.path)} holds one raster per fire, so it cannot serve a map of another "
                "area. Give a `path` without {fire}."
            )
        fire = request.fire or ""
        names = [slug(fire)] if self.per_fire else [""]
        if (
            self.per_fire
            and fire.strip(".")
            and not set(fire) & set("/\\\0?#" if "://" in self.path else "/\\\0")
        ):
            names.insert(0, fire)
        template, options = self._parsed_path(request.year, names[0])
        for any_case in (False, True) if self.per_fire else (False,):
            for name in names:
                if listing := list_files(template, name, any_case, options):
                    return listing, options
        tried = " or ".join(dict.fromkeys(str(Location(template.replace("{fire}", name))) for name in names))
        year = (
            f" {{year}} is the year before the fire, {request.year}."
            if "{year}" in self.path and fire
            else ""
        )
        raise InputError(f"There is no raster at {tried}. Check `path`, or add the file.{year}")

    def _layer(self, selections: Sequence[BandSelection]) -> Layer:
        first = selections[0]
        for one in selections:
            if self.categorical and len(one.names) != 1:
                raise InputError(
                    f"{one.file} has {len(one.names)} bands, but a categorical raster has one band of class "
                    "codes. Pick it with `bands`."
                )
            if not self.categorical and sorted(one.names) != sorted(first.names):
                raise InputError(
                    f"{one.file} has the bands {', '.join(one.names)}, but {first.file} has "
                    f"{', '.join(first.names)}. Narrow `path`, or pick common ones with `bands`."
                )
        if self.categorical:
            return CLASSES
        return Layer(first.names, units=first.units if any(first.units) else ())

    def _inputs(
        self, request: Request, selections: Sequence[BandSelection], options: OpenOptions
    ) -> tuple[Input, ...]:
        versions: dict[Location, dict[str, None]] = {}
        inputs: dict[Location, Input] = {}
        for one in selections:
            warp = Warp(request.window, one.file.crs, one.transform, one.file.shape)
            box = warp.needs("bilinear" if warp.density < 1 else "average") or (slice(0, 0), slice(0, 0))
            for file, wanted in one.by_file().items():
                with reading(file.location):
                    versions.setdefault(file.location, {})[file.version(wanted, box)] = None
                    overview = self._overview(one, request.window.pixel)
                detail = {"members": options.members} if options.members else {}
                inputs[file.location] = Input(
                    str(file.location),
                    digest(list(versions[file.location])),
                    file.paths,
                    detail if overview is None else {"overview": overview},
                )
        return tuple(inputs.values())

    def _overview(self, selection: BandSelection, pixel: float) -> int | None:
        in_mosaic = bool(set("*?[") & set(self.path)) and selection.file.location.is_local
        return selection.overview(pixel, in_mosaic, self.embedding) if self.overviews else None

    def _location(self, item: Input) -> Location:
        """Give an input back the password and query that its id leaves out."""
        if "://" not in self.path:
            return Location(item.id)
        base, mark, query = self.path.partition("?")
        origin = "/".join(base.split("/")[:3]) if "@" in base else "/".join(item.id.split("/")[:3])
        return Location(f"{origin}/{item.id.split('/', 3)[3]}{mark}{query}")

    def read(self, found: Found, windows: Sequence[Window]) -> Iterator[Tile]:
        files, overviews = [], {}
        for item in sorted(found.inputs, key=lambda item: item.id):
            options = OpenOptions(item.detail.get("members", ""), self.variable or (), self.crs)
            for file in read_headers(self._location(item), options):
                files.append(file)
                overviews[file] = item.detail.get("overview")
        listing = Listing(files)
        levels = {
            (one.file, one.transform): Level.of(one, overviews[one.file], found.layer.bands)
            for one in select(listing.near(windows), self._choice(found.year))
        }
        wanted = [
            (window, [levels[one] for one in listing.near([window]) if one in levels]) for window in windows
        ]
        yield from TileReader(list(levels.values()), found.layer, self.embedding).tiles(wanted)
