"""Statistics of the pixels in each polygon."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from embercube.cube import limits
from embercube.cube.query.cubes import Cubes, centres, pixels_at
from embercube.cube.query.filters import passing
from embercube.cube.query.regions import RegionWindow, pieces
from embercube.cube.query.rows import Selection, beside, cube_columns
from embercube.cube.sampling.labels import Label
from embercube.cube.sampling.sample import feature_columns
from embercube.zarr_store.layer import VALUES, Layer

STATISTICS = ("count", "mean", "std", "min", "max")
ROWS_PER_BATCH = 20_000


def moments(values: np.ndarray) -> np.ndarray:
    """Return each band's count, mean, sum of squared deviations, least and greatest, leaving out NaN."""
    missing = np.isnan(values)
    count = values.shape[1] - np.count_nonzero(missing, axis=1)
    centred = np.where(missing, np.float64(0), values)
    mean = centred.sum(axis=1) / np.maximum(count, 1)
    centred -= mean[:, None]
    centred[missing] = 0
    extremes = [extreme.reduce(values, axis=1, initial=np.nan) for extreme in (np.fmin, np.fmax)]
    return np.array([count, mean, np.einsum("ij,ij->i", centred, centred), *extremes])


def _merge(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    count, gap = a[0] + b[0], b[1] - a[1]
    share = b[0] / np.maximum(count, 1)
    squares = a[2] + b[2] + gap**2 * a[0] * share
    return np.array([count, a[1] + gap * share, squares, np.fmin(a[3], b[3]), np.fmax(a[4], b[4])])


@dataclass
class Summary:
    """Some pixels of one polygon."""

    cubes: set[int] = field(default_factory=set)
    counts: Counter[Any] = field(default_factory=Counter)
    """`pixels`, `shared`, `square_metres`, and pixels by class layer and code."""
    moments: dict[str, np.ndarray] = field(default_factory=dict)

    def add(self, other: "Summary") -> None:
        self.cubes |= other.cubes
        self.counts.update(other.counts)
        for name, theirs in other.moments.items():
            self.moments[name] = _merge(self.moments[name], theirs) if name in self.moments else theirs


def _first_other(
    selection: Selection, piece: RegionWindow, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return the first other cube in which each pixel's centre is held and passes, or -1."""
    cubes, grid, first = selection.cubes, piece.window, np.full(len(rows), -1)
    west, south, east, north = piece.window.footprint().bounds
    near = (cubes.boxes[:, :2] <= (east, north)).all(axis=1) & (cubes.boxes[:, 2:] >= (west, south)).all(
        axis=1
    )
    for number in np.flatnonzero(near).tolist():
        left = np.flatnonzero(first < 0)
        if number == piece.number or cubes.period(number) != cubes.period(piece.number) or not len(left):
            continue
        other, theirs = cubes.open(number), np.array([rows[left], columns[left]])
        if (other.window.epsg, other.window.pixel) != (grid.epsg, grid.pixel):
            theirs = np.array(pixels_at(other.window, *centres(theirs[0], theirs[1], grid.pixel), grid.epsg))
        held = np.flatnonzero(other.holds(*theirs))
        first[left[held[passing(other, selection.conditions, *theirs[:, held])]]] = number
    return first


def summarise(selection: Selection, polygons: np.ndarray, pooled: bool) -> dict[tuple[int, int], Summary]:
    """Summarise by polygon and entry.

    If `pooled`, each pixel counts from its first cube, and under the first entry of its `Cubes.period`.
    """
    cubes = selection.cubes
    names = [*(["label"] if cubes.kind == "fire" else []), *selection.descriptors]
    firsts = {cubes.period(number): number for number in reversed(range(len(cubes.entries)))}

    def read(piece: RegionWindow) -> dict[int, Summary]:
        picks, rows, columns = piece.pixels(selection.conditions)
        other = _first_other(selection, piece, rows, columns)
        if pooled:
            kept = (other < 0) | (other > piece.number)
            picks, rows, columns, other = picks[kept], rows[kept], columns[kept], other[kept]
        found = {outline.number: Summary({piece.number}) for outline in piece.outlines or ()}
        bounds = [*np.flatnonzero(np.diff(picks, prepend=-1)).tolist(), len(picks)]
        spans = [(found[picks[start]], slice(start, stop)) for start, stop in pairwise(bounds)]
        for summary, span in spans:
            summary.counts.update(pixels=span.stop - span.start, shared=int((other[span] >= 0).sum()))
            summary.counts.update({"square_metres": (span.stop - span.start) * piece.window.pixel**2})
        for name, stored in piece.reader.gather(names, rows, columns).items():
            layer = piece.reader.layers[name]
            values = stored[VALUES] if layer.encoding == "class" else layer.decode(stored)
            for summary, span in spans:
                if layer.encoding == "class":
                    codes, counts = (a.tolist() for a in np.unique(values[..., span], return_counts=True))
                    summary.counts.update({(name, code): n for code, n in zip(codes, counts, strict=True)})
                else:
                    summary.moments[name] = moments(values[:, span])
        return found

    summaries: dict[tuple[int, int], Summary] = {}
    for found in selection.cubes.each(read, pieces(selection.cubes, polygons)):
        for polygon, summary in found.items():
            number = firsts[cubes.period(min(summary.cubes))] if pooled else min(summary.cubes)
            summaries.setdefault((polygon, number), Summary()).add(summary)
    return summaries


def _class_columns(name: str, layer: Layer, summaries: list[Summary]) -> dict[str, tuple[str, int]]:
    """Return the column for each class of a layer, with its key in `Summary.counts`."""
    seen = {key[1] for summary in summaries for key in summary.counts if key[0] == name and len(key) == 2}
    return {
        f"{name}_{layer.classes.get(code, str(code)).replace(' ', '_')}_pixels": (name, code)
        for code in sorted((seen | layer.classes.keys()) - {layer.nodata})
    }


def _band_columns(name: str, layer: Layer, summaries: list[Summary]) -> dict[str, np.ndarray]:
    blank = moments(np.empty((len(layer.bands), 0), np.float32))
    stacked = np.array([summary.moments.get(name, blank) for summary in summaries]).reshape(-1, *blank.shape)
    count, mean, squares, least, greatest = stacked.transpose(1, 2, 0)
    divisor = np.where(count > 0, count, np.nan)
    values = (
        count.astype(np.int64),
        np.where(count > 0, mean, np.nan),
        np.sqrt(squares / divisor),
        least,
        greatest,
    )
    return {
        f"{column}_{statistic}": value[band]
        for band, column in enumerate(feature_columns(name, layer))
        for statistic, value in zip(STATISTICS, values, strict=True)
    }


def _counts(summaries: list[Summary], key: Any) -> np.ndarray:
    return np.array([summary.counts[key] for summary in summaries], np.int64)


def _pixel_columns(
    cubes: Cubes, numbers: np.ndarray, summaries: list[Summary], pooled: bool
) -> dict[str, Any]:
    table: dict[str, Any] = {"covered": numbers >= 0}
    if pooled:
        table[f"{cubes.kind}s"] = [
            "; ".join(cubes.entries[n].name for n in sorted(s.cubes)) for s in summaries
        ]
        table |= {"year": cube_columns(cubes, numbers)["year"]} if cubes.kind == "area" else {}
    else:
        table |= cube_columns(cubes, numbers)
    table["pixels"], table["shared_pixels"] = _counts(summaries, "pixels"), _counts(summaries, "shared")
    table["pixels_ha"] = np.array([summary.counts["square_metres"] for summary in summaries], float) / 10_000
    for label in (Label.BURNED, Label.CONTROL) if cubes.kind == "fire" else ():
        table[f"{label.name.lower()}_pixels"] = _counts(summaries, ("label", label.value))
    return table


def polygon_rows(
    selection: Selection, own: pd.DataFrame, polygons: np.ndarray, pooled: bool
) -> Iterator[pd.DataFrame]:
    """Yield a row for each polygon and cube that it reaches, or one that says it reaches none."""
    layers = {name: selection.cubes.layers[name] for name in selection.descriptors}
    bands = sum(len(layer.bands) for layer in layers.values())
    years = len({selection.cubes.period(number) for number in range(len(selection.cubes.entries))})
    limits.STATISTICS.check(
        len(polygons) * years * bands * len(STATISTICS), f"A summary of {len(polygons):,} polygons"
    )
    found = summarise(selection, polygons, pooled)
    found |= {(alone, -1): Summary() for alone in set(range(len(polygons))) - {key[0] for key in found}}
    classes = {
        name: _class_columns(name, layer, list(found.values()))
        for name, layer in layers.items()
        if layer.encoding == "class"
    }
    keys = sorted(found)
    for start in range(0, max(len(keys), 1), ROWS_PER_BATCH):
        batch = keys[start : start + ROWS_PER_BATCH]
        summaries = [found.pop(key) for key in batch]
        picks, numbers = np.array(batch, np.int64).reshape(-1, 2).T
        table = _pixel_columns(selection.cubes, numbers, summaries, pooled)
        for name, layer in layers.items():
            if name in classes:
                table |= {column: _counts(summaries, key) for column, key in classes[name].items()}
            else:
                table |= _band_columns(name, layer, summaries)
        yield beside(own, picks, pd.DataFrame(table))
