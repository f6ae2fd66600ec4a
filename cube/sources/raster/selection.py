"""Pick a descriptor's bands and time steps from the files on one grid, and read them as numbers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from affine import Affine

from embercube.cube.errors import InputError, nearest
from embercube.cube.reduce import OF_ALL_STEPS, Reduction, reduce_steps
from embercube.cube.resample import Box
from embercube.cube.sources.raster.dates import MONTH, YEAR
from embercube.cube.sources.raster.file import (
    MOST_VALUES,
    ONLY_STEP,
    RasterBand,
    RasterFile,
    Steps,
    pixels_in,
    reading,
)
from embercube.cube.sources.raster.gdal import GdalFile
from embercube.cube.sources.raster.listing import Placed


class Choice(NamedTuple):
    """What a descriptor wants of its files."""

    bands: Sequence[int | str] | None
    year: int
    months: Sequence[int] | None
    reductions: Sequence[Reduction]
    reduces: bool
    """Whether a setting asks for a reduction, so that a file's dated bands are taken as a time axis."""
    nodata: float | None
    classes: bool

    def is_series(self, file: RasterFile, band: RasterBand) -> bool:
        return band.dates is not None and (self.reduces or not isinstance(file, GdalFile))


class Variable(NamedTuple):
    """One static band, or the steps of a series in each file that has some."""

    name: str
    pieces: list[tuple[RasterFile, Steps]]
    is_series: bool


@dataclass(eq=False)
class BandSelection:
    """The chosen variables of one file, or of files that split one grid's series by time or by variable."""

    file: RasterFile
    transform: Affine
    variables: list[Variable]
    choice: Choice
    notes: dict[str, str] = field(default_factory=dict)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for variable in self.variables for name in self._names(variable))

    @property
    def units(self) -> tuple[str, ...]:
        own = ((variable.pieces[0][1][0].units, self._names(variable)) for variable in self.variables)
        return tuple(units for units, names in own for _ in names)

    def _names(self, variable: Variable) -> list[str]:
        return (
            [f"{variable.name}_{how}" for how in self.choice.reductions]
            if variable.is_series
            else [variable.name]
        )

    @property
    def has_series(self) -> bool:
        return any(variable.is_series for variable in self.variables)

    @cached_property
    def depth(self) -> int:
        """The values per source pixel that a read holds at once."""
        steps = max(sum(len(steps) for _, (_, steps) in variable.pieces) for variable in self.variables)
        return len(self.names) + (steps if OF_ALL_STEPS.intersection(self.choice.reductions) else 0)

    def by_file(self) -> dict[RasterFile, list[Steps]]:
        wanted: dict[RasterFile, list[Steps]] = {}
        for file, steps in (piece for variable in self.variables for piece in variable.pieces):
            wanted.setdefault(file, []).append(steps)
        return wanted

    @cached_property
    def static_bands(self) -> list[RasterBand]:
        """What to read of a single file without a series: the chosen bands, and last any alpha band."""
        bands = [variable.pieces[0][1][0] for variable in self.variables]
        alpha = self.file.alpha
        return [*bands, alpha] if alpha and all(band.key != alpha.key for band in bands) else bands

    def decode(self, stored: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        """Turn the stored values of `static_bands` into (band, y, x) floats with NaN where missing."""
        bands, count = self.static_bands, len(self.variables)
        values = np.empty((count, *stored[0].shape[-2:]), bands[0].encoding.number_type(self.choice.classes))
        for band, image, out in zip(bands, stored, values, strict=False):
            out[...] = self.file.decode(band, image, self.choice.nodata, self.choice.classes)
        if len(bands) > count:
            np.copyto(values, np.nan, where=stored[count] == 0)
        return values

    @cached_property
    def is_one_image(self) -> bool:
        return not self.has_series and len(self.by_file()) == 1

    def overview(self, pixel: float, whole: bool, embedding: bool = False) -> int | None:
        """Return which of the file's overviews serves pixels of a size, if any does."""
        ratio = pixel / max(self.file.pixel_sides)
        if ratio < 1.5 or not self.is_one_image or not (image := self.file.image):
            return None
        fills = {fill for band in self.static_bands for fill in (*band.encoding.fills, self.choice.nodata)}
        undeclared = [
            fill for fill in fills if not (fill is None or math.isnan(fill) or fill == image.nodata)
        ]
        if undeclared and not self.choice.classes:
            return None  # The overviews have blended these with the values.
        from embercube.cube.sources.overviews import overview_level

        with reading(self.file.location):
            return overview_level(image, ratio, self.choice.classes, whole, 0 if embedding else None)

    def read(self, box: Box) -> np.ndarray:
        """Return a box as (band, y, x) floats with NaN where missing."""
        if self.is_one_image:
            values = self.decode(
                list(self.file.stored([(band, ONLY_STEP) for band in self.static_bands], box))
            )
        else:
            images: list[np.ndarray] = []
            for variable in self.variables:
                batches = self._batches(variable, box)
                images += (
                    reduce_steps(batches, self.choice.reductions)
                    if variable.is_series
                    else [batch[0] for batch in batches]
                )
            values = np.stack(images)
        if (hidden := self.file.mask(box)) is not None:
            values[:, hidden] = np.nan
        return values

    def _batches(self, variable: Variable, box: Box) -> Iterator[np.ndarray]:
        count = max(MOST_VALUES // pixels_in(box), 1)
        by_file: dict[RasterFile, list[Steps]] = {}
        for file, (band, steps) in variable.pieces:
            by_file.setdefault(file, []).extend(
                (band, steps[at : at + count]) for at in range(0, len(steps), count)
            )
        for file, runs in by_file.items():
            for (band, _), stored in zip(runs, file.stored(runs, box), strict=True):
                yield file.decode(band, stored, self.choice.nodata, self.choice.classes)


def select(placed: Sequence[Placed], choice: Choice) -> list[BandSelection]:
    """Return what each file gives, in order. Files on one grid join if they add steps or variables."""
    groups: list[list[Placed]] = []
    by_grid: dict[tuple[object, ...], list[Placed]] = {}
    for one in placed:
        file = one.file
        group = by_grid.get(grid := (file.crs, one.transform, file.shape))
        if group and (
            any(choice.is_series(file, band) for band in file.bands) or _adds_variables(file, group)
        ):
            group.append(one)
        else:
            groups.append([one])
            by_grid.setdefault(grid, groups[-1])
    selections, failures = [], []
    for group in groups:
        try:
            selections.append(_selection(group, choice))
        except NoSteps as failure:
            failures.append(failure)
    if failures and not selections:
        raise failures[0]
    return selections


class NoSteps(InputError):
    """A series has no step in the year."""


def _adds_variables(file: RasterFile, group: Sequence[Placed]) -> bool:
    known = {band.name for other in group for band in other.file.bands}
    return not isinstance(file, GdalFile) and known.isdisjoint(band.name for band in file.bands)


def _selection(group: Sequence[Placed], choice: Choice) -> BandSelection:
    first = group[0].file
    held: dict[str, list[tuple[RasterFile, RasterBand]]] = {}
    for file in (one.file for one in group):
        for band in file.bands:
            name = band.variable if choice.is_series(file, band) and isinstance(file, GdalFile) else band.name
            held.setdefault(name, []).append((file, band))
    notes: dict[str, str] = {}
    variables = [_variable(name, held[name], choice, notes) for name in _chosen(first, held, choice.bands)]
    selection = BandSelection(variables[0].pieces[0][0], group[0].transform, variables, choice, notes)
    if choice.reduces and not selection.has_series:
        raise InputError(f"{first} has no time axis for `reduce` or `months` to work on. Remove them.")
    if selection.is_one_image and len(selection.static_bands) > len(variables):
        alpha = selection.static_bands[-1].name
        notes[str(first.location)] = (
            f"Its alpha band {alpha} is no feature, and pixels where it is 0 are missing. To keep both, "
            "list it in `bands`."
        )
    return selection


def _chosen(
    file: RasterFile, held: dict[str, list[tuple[RasterFile, RasterBand]]], bands: Sequence[int | str] | None
) -> list[str]:
    """Return the names of bands given by name, by number from 1, or by the variable that they are part of."""
    names = list(held)
    if bands is None:
        return [name for name in names if held[name][0][1] is not file.alpha]
    spellings: dict[int | str, list[str]] = {}
    for name in names:
        spellings.setdefault(held[name][0][1].variable.lower(), []).append(name)
    for number, name in enumerate(names, 1):
        spellings[number] = spellings[name.lower()] = [name]
    chosen: list[str] = []
    for band in bands:
        found = (
            [str(band)] if band in held else spellings.get(band.lower() if isinstance(band, str) else band)
        )
        if not (band and found):
            raise InputError(
                f"`bands`: {file} has no band {band!r}; its {len(names)} bands count from 1. "
                f"{nearest(str(band), names)}"
            )
        if found[0] in chosen:
            raise InputError(f"`bands` names {found[0]} of {file} twice. Remove one.")
        chosen += found
    return chosen


def _variable(
    name: str, bands: list[tuple[RasterFile, RasterBand]], choice: Choice, notes: dict[str, str]
) -> Variable:
    """Cut a series to the year and months. Where two files hold a step, the first one's counts."""
    file, band = bands[0]
    if not choice.is_series(file, band):
        if band.dates is not None and band.dates[0] // YEAR > choice.year:
            raise InputError(
                f"Band {name} of {file} is dated {band.dates[0] // YEAR}, after the descriptor year "
                f"{choice.year}. "
                'Set `reduce = ["mean"]` to take that year\'s bands, or pick earlier ones with `bands`.'
            )
        return Variable(name, [(file, (band, ONLY_STEP))], False)
    pieces, taken, everything = [], set[int](), []
    for file, band in bands:
        if band.dates is None:
            continue
        in_months = np.isin(band.dates // MONTH % 100, choice.months) if choice.months else band.dates > 0
        everything.append(band.dates[in_months])
        steps = np.flatnonzero(
            in_months & (band.dates // YEAR == choice.year) & ~np.isin(band.dates, list(taken))
        )
        if len(steps):
            pieces.append((file, (band, steps)))
            taken.update(band.dates[steps].tolist())
    years, counts = np.unique(np.unique(np.concatenate(everything)) // YEAR, return_counts=True)
    if not pieces:
        months = f" in months {', '.join(map(str, choice.months))}" if choice.months else ""
        held = ", ".join(map(str, years)) if len(years) < 5 else f"{years[0]} to {years[-1]}"
        raise NoSteps(
            f"{name} in {bands[0][0]} has no step{months} in {choice.year}, the descriptor year; it has "
            f"{held or 'none'}. Add that year, or set `as_of` to use one earlier year throughout."
        )
    if len(taken) < 0.9 * counts.max():
        notes[str(pieces[0][0].location)] = (
            f"{name} has {len(taken)} steps in {choice.year}, and up to {counts.max()} in other years."
        )
    return Variable(name, pieces, True)
