"""Statistics of the pixels in each polygon."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from embercube.cube import limits
from embercube.cube.polygons import Polygons
from embercube.cube.query.cubes import Cubes, centres, pixels_at
from embercube.cube.query.filters import passing
from embercube.cube.query.regions import Reached, RegionWindow, pieces, reach, side_for
from embercube.cube.query.rows import Selection, beside, cube_columns
from embercube.cube.sampling.labels import Label
from embercube.cube.sampling.sample import feature_columns
from embercube.cube.spans import cut, lengths
from embercube.cube.zonal import Stretches, Summaries, no_moments
from embercube.zarr_store.layer import VALUES, Layer
from embercube.zarr_store.metadata import CHUNK

STATISTICS = ("count", "mean", "std", "min", "max")
ROWS_PER_BATCH = 20_000


def _neighbours(cubes: Cubes, number: int) -> list[int]:
    """Return the other entries that may hold some of an entry's pixels."""
    boxes, own = cubes.boxes, cubes.boxes[number]
    near = np.flatnonzero((boxes[:, :2] <= own[2:]).all(axis=1) & (boxes[:, 2:] >= own[:2]).all(axis=1))
    return [n for n in near.tolist() if n != number and cubes.period(n) == cubes.period(number)]


def _held(selection: Selection, piece: RegionWindow, number: int, wanted: np.ndarray) -> np.ndarray:
    """Return the wanted pixels of a piece whose centres another entry holds, and where they pass."""
    window, theirs = piece.window, selection.cubes.entries[number].window
    if (theirs.epsg, theirs.pixel) == (window.epsg, window.pixel):
        if not theirs.overlap(window).size:
            return np.zeros_like(wanted)
        other = RegionWindow(number, selection.cubes.open(number), window, piece.outlines)
        return wanted & other.mask(selection.conditions)
    reader, (rows, columns) = selection.cubes.open(number), np.nonzero(wanted)
    xy = centres(rows + window.top, columns + window.left, window.pixel)
    pixels = np.array(pixels_at(theirs, *xy, window.epsg))
    inside = np.flatnonzero(reader.holds(*pixels))
    kept, held = inside[passing(reader, selection.conditions, *pixels[:, inside])], np.zeros_like(wanted)
    held[rows[kept], columns[kept]] = True
    return held


def _spans(
    selection: Selection, piece: RegionWindow, neighbours: list[int], pooled: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the spans that count in a piece, and the parts of them that another cube holds too."""
    assert piece.outlines is not None
    window, spans = piece.window, piece.outlines.spans(piece.window)
    if not selection.conditions and not neighbours:
        return spans, spans[:0]
    mask = piece.mask(selection.conditions)
    shared = np.zeros_like(mask)
    for number in neighbours:
        held = _held(selection, piece, number, mask & ~shared)
        if pooled and number < piece.number:
            mask &= ~held
        else:
            shared |= held
    return cut(spans, window, mask), cut(spans, window, shared)


def _summarise_piece(
    selection: Selection, piece: RegionWindow, spans: np.ndarray, shared: np.ndarray
) -> tuple[Summaries, np.ndarray]:
    """Summarise some spans, and tell whose they are."""
    (rows, y), (columns, x) = np.divmod(spans[:, 1], CHUNK), np.divmod(spans[:, 2], CHUNK)
    keys = (rows - rows.min()) * (np.ptp(columns) + 1) + columns - columns.min()
    _, firsts, blocks = np.unique(keys, return_index=True, return_inverse=True)
    stretches, chunks = (
        Stretches.of(spans, blocks, y * CHUNK + x),
        np.column_stack([rows[firsts], columns[firsts]]),
    )
    reader, polygons, pixels = piece.reader, stretches.polygons, stretches.pixels
    found = Summaries(
        len(polygons), {"pixels": pixels, "square_metres": pixels * float(piece.window.pixel) ** 2}
    )
    owners = np.searchsorted(polygons, shared[:, 0])
    found.sums["shared"] = np.bincount(owners, lengths(shared), len(polygons)).astype(np.int64)
    for name in [*(["label"] if selection.cubes.kind == "fire" else []), *selection.descriptors]:
        if name not in reader.parts:
            continue
        layer = reader.layers[name]
        stored = {array: reader.read_chunks(name, array, chunks) for array in layer.value_arrays}
        if layer.encoding == "class":
            found.sums |= {(name, code): counts for code, counts in stretches.classes(stored[VALUES]).items()}
        else:
            found.moments[name] = stretches.moments(layer.decode(stored))
    return found, polygons


def summarise(selection: Selection, polygons: Polygons, pooled: bool) -> list[tuple[Reached, Summaries]]:
    """Summarise the polygons that reach each entry. If `pooled`, a pixel counts only in its first cube."""
    cubes, totals = selection.cubes, []
    side = side_for(sum(len(cubes.layers[name].bands) for name in selection.descriptors))

    def tasks() -> Iterator[tuple[Summaries, RegionWindow, list[int]]]:
        for reached in reach(cubes, polygons):
            total, neighbours = Summaries(len(reached.polygons)), _neighbours(cubes, reached.number)
            totals.append((reached._replace(shapes=None), total))
            yield from ((total, piece, neighbours) for piece in pieces(reached, side))

    def read(
        task: tuple[Summaries, RegionWindow, list[int]],
    ) -> tuple[Summaries, Summaries, np.ndarray] | None:
        total, piece, neighbours = task
        spans, shared = _spans(selection, piece, neighbours, pooled)
        return (total, *_summarise_piece(selection, piece, spans, shared)) if len(spans) else None

    for total, found, rows in filter(None, cubes.each(read, tasks())):
        total.add(found, rows)
    return totals


def _by_row(
    cubes: Cubes, found: list[tuple[Reached, Summaries]], count: int, pooled: bool
) -> tuple[np.ndarray, dict[str, Any], Summaries]:
    """Return each row's polygon, the columns that say which cubes it is of, and its summary.

    A pooled row goes under the first entry of its `Cubes.period`, and a polygon that reaches none under -1.
    """
    firsts = {cubes.period(number): number for number in reversed(range(len(cubes.entries)))}
    stride, keys, covered = len(cubes.entries) + 1, [], np.zeros(count, bool)
    for reached, _ in found:
        number = firsts[cubes.period(reached.number)] if pooled else reached.number
        keys.append(reached.polygons * stride + number + 1)
        covered[reached.polygons] = True
    ordered = np.unique(np.concatenate([np.flatnonzero(~covered) * stride, *keys]))
    total, names = Summaries(len(ordered)), np.full(len(ordered), "", object)
    for own in keys:
        (reached, summaries), rows = found.pop(0), np.searchsorted(ordered, own)
        total.add(summaries, rows)
        names[rows] += f"; {cubes.entries[reached.number].name}"
    numbers = ordered % stride - 1
    table = {"covered": numbers >= 0} | cube_columns(cubes, numbers)
    if pooled:
        year = {"year": table["year"]} if cubes.kind == "area" else {}
        listed = [text.removeprefix("; ") for text in names]
        table = {"covered": numbers >= 0, f"{cubes.kind}s": listed} | year
    return ordered // stride, table, total


def _class_columns(name: str, layer: Layer, total: Summaries) -> dict[str, np.ndarray]:
    seen = {key[1] for key in total.sums if isinstance(key, tuple) and key[0] == name}
    return {
        f"{name}_{layer.classes.get(code, str(code)).replace(' ', '_')}_pixels": total.sum_of((name, code))
        for code in sorted((seen | layer.classes.keys()) - {layer.nodata})
    }


def _band_columns(name: str, layer: Layer, total: Summaries) -> dict[str, np.ndarray]:
    moments = total.moments[name] if name in total.moments else no_moments(total.size, len(layer.bands))
    count, mean, squares, least, greatest = moments.transpose(0, 2, 1)
    mean[count == 0] = np.nan
    spread = np.sqrt(squares / np.where(count > 0, count, np.nan))
    values = count.astype(np.int64), mean, spread, least, greatest
    return {
        f"{column}_{statistic}": value[band]
        for band, column in enumerate(feature_columns(name, layer))
        for statistic, value in zip(STATISTICS, values, strict=True)
    }


def polygon_rows(
    selection: Selection, own: pd.DataFrame, polygons: Polygons, pooled: bool
) -> Iterator[pd.DataFrame]:
    """Yield a row for each polygon and cube that it reaches, or one that says it reaches none."""
    cubes = selection.cubes
    layers = {name: cubes.layers[name] for name in selection.descriptors}
    bands = sum(len(layer.bands) for layer in layers.values())
    years = len({cubes.period(number) for number in range(len(cubes.entries))})
    limits.STATISTICS.check(
        len(polygons) * years * bands * len(STATISTICS), f"A summary of {len(polygons):,} polygons"
    )
    picks, table, total = _by_row(cubes, summarise(selection, polygons, pooled), len(polygons), pooled)
    table["pixels"], table["shared_pixels"] = total.sum_of("pixels"), total.sum_of("shared")
    table["pixels_ha"] = total.sum_of("square_metres") / 10_000
    for label in (Label.BURNED, Label.CONTROL) if cubes.kind == "fire" else ():
        table[f"{label.name.lower()}_pixels"] = total.sum_of(("label", label.value))
    for name, layer in layers.items():
        table |= (_class_columns if layer.encoding == "class" else _band_columns)(name, layer, total)
    for start in range(0, max(len(picks), 1), ROWS_PER_BATCH):
        batch = slice(start, start + ROWS_PER_BATCH)
        yield beside(own, picks[batch], pd.DataFrame({name: column[batch] for name, column in table.items()}))
