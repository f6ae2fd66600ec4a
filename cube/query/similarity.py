"""The pixels most like a reference in one descriptor's space, by cosine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from embercube.cube.errors import InputError
from embercube.cube.polygons import Polygons
from embercube.cube.query.cubes import Cubes
from embercube.cube.query.filters import Condition
from embercube.cube.query.points import POINTS_PER_BATCH, locate
from embercube.cube.query.regions import RegionWindow, pieces, reach
from embercube.cube.query.rows import Selection
from embercube.zarr_store.layer import VALUES
from embercube.zarr_store.metadata import CHUNK

_HIT = np.dtype([("score", "f4"), ("number", "i8"), ("grid", "i8"), ("row", "i8"), ("column", "i8")])


def choose_space(cubes: Cubes, name: str | None, among: Sequence[str]) -> str:
    """Return the descriptor to compare in: the one named, or else the only embedding `among` some or all."""
    usable = [name for name, layer in cubes.layers.items() if len(layer.bands) > 1]
    among = [other for other in cubes.descriptors(among) if other in usable]
    choices = cubes.descriptors([name]) if name else [n for n in among if n in cubes.embeddings] or among
    if not choices or choices[0] not in usable:
        advice = f"Choose from: {', '.join(usable)}." if usable else f"{cubes.label} has none."
        raise InputError(f"Similarity needs a descriptor with two or more bands. {advice}")
    if choices[1:]:
        raise InputError(f"Similarity could use {' or '.join(choices)}. Name one with `space` (--space).")
    return choices[0]


@dataclass(frozen=True)
class Reference:
    """A unit vector in a descriptor's space."""

    name: str
    unit: np.ndarray

    @classmethod
    def at_points(cls, cubes: Cubes, name: str, lon: np.ndarray, lat: np.ndarray) -> "Reference":
        """Average the pixels under points, taking each from the first cube that has a value."""
        points, numbers, rows, columns = locate(cubes, lon, lat)
        vectors = cubes.layers[name].decode(Selection(cubes, [name]).read(numbers, rows, columns)[1][name])
        valid = np.flatnonzero(np.isfinite(vectors).all(axis=0))
        first = valid[np.unique(points[valid], return_index=True)[1]]
        return cls._checked(
            cubes, name, set(numbers[valid].tolist()), vectors[:, first].sum(axis=1, dtype=float)
        )

    @classmethod
    def in_polygon(cls, cubes: Cubes, name: str, polygon: Polygons) -> "Reference":
        """Average the pixels in one polygon, each once."""
        from embercube.cube.query.statistics import summarise

        has_value = Condition(name, band=0, sign="!=")
        by_cube = summarise(Selection(cubes, [name], [has_value]), polygon, pooled=True)
        total, periods = np.zeros(len(cubes.layers[name].bands)), set()
        for reached, found in by_cube:
            if name in found.moments:
                counts, means = found.moments[name][:2, 0]
                total += counts * means
                periods.add(cubes.period(reached.number))
        # A fire counts even if an earlier one has given all its pixels, as it may be of another year.
        numbers = {reached.number for reached, _ in by_cube if cubes.period(reached.number) in periods}
        return cls._checked(cubes, name, numbers, total)

    @classmethod
    def _checked(cls, cubes: Cubes, name: str, numbers: set[int], vector: np.ndarray) -> "Reference":
        if not vector.any():
            raise InputError(
                f"No pixel of {cubes.label} has a {name} value at the reference. Check that longitude comes "
                "before latitude, and that a polygon holds a pixel's centre."
            )
        entries = [cubes.entries[number] for number in sorted(numbers)]
        if len({entry.year for entry in entries}) > 1 and (cubes.kind == "fire" or name in cubes.yearly):
            listed = ", ".join(f"{entry.name} ({entry.year})" for entry in entries[:10])
            option = "`like_fire` (--like-fire)" if cubes.kind == "fire" else "`like_year` (--like-year)"
            raise InputError(
                f"The reference lies in cubes of different years: {listed}. Name one with {option}."
            )
        return cls(name, (vector / np.linalg.norm(vector)).astype(np.float32))

    def scores(self, piece: RegionWindow, conditions: Sequence[Condition]) -> np.ndarray:
        """Score a piece's window, with NaN where a pixel is missing or does not pass."""
        from embercube.cube.query.cosine import cosines

        reader, window = piece.reader, piece.window
        if self.name not in reader.parts:
            return np.full(window.shape, np.nan, np.float32)
        layer, source, mask = reader.layers[self.name], reader.array(self.name), piece.mask(conditions)
        rows, columns = window.within(reader.grid)
        top, left = rows.start // CHUNK, columns.start // CHUNK
        height, width = -(-rows.stop // CHUNK) - top, -(-columns.stop // CHUNK) - left
        by_chunk = np.full((height, width, CHUNK**2), np.nan, np.float32)
        scratch = np.empty(source.chunk, source.dtype)
        codes, squared = scratch.reshape(len(layer.bands), -1), layer.encoding == "signed-square"
        for (_, row, column), data in source.fetch(reader.chunks(self.name, VALUES, window, mask)):
            source.decode(data, scratch)
            cosines(codes, self.unit, squared, by_chunk[row - top, column - left])
        scores = by_chunk.reshape(height, width, CHUNK, CHUNK).swapaxes(1, 2).reshape(height * CHUNK, -1)
        scores = scores[rows.start % CHUNK :, columns.start % CHUNK :][: window.shape[0], : window.shape[1]]
        if layer.encoding == "scaled":
            mask = np.isfinite(reader.read(self.name, "scale", window, mask))
        return np.where(mask, scores, np.float32(np.nan))


def _best(hits: Sequence[np.ndarray], k: int) -> np.ndarray:
    """Rank hits, ties by cube and position, keeping the best of a pixel that several cubes hold."""
    found = np.concatenate(hits)
    found = found[np.lexsort((found["column"], found["row"], found["number"], -found["score"]))]
    places = (found["grid"] << 46) + (found["row"] << 23) + found["column"]
    return found[np.sort(np.unique(places, return_index=True)[1])[:k]]


def top_rows(
    selection: Selection, reference: Reference, polygons: Polygons | None, k: int
) -> Iterator[pd.DataFrame]:
    """Yield the k most similar pixels, best first. Every pixel is scored, so the answer is exact."""
    cubes, floor = selection.cubes, -np.inf
    # A pixel is the same in the entries of one grid, but for the years of a yearly descriptor.
    grids = [
        (entry.window.epsg, entry.window.pixel, reference.name in cubes.yearly and entry.year)
        for entry in cubes.entries
    ]
    grid_numbers = {grid: number for number, grid in enumerate(grids)}

    def search(piece: RegionWindow) -> np.ndarray:
        scores = reference.scores(piece, selection.conditions).ravel()
        places = np.flatnonzero(scores >= floor)
        if len(places) > k:
            places = places[scores[places] >= np.partition(scores[places], -k)[-k]]
        hits = np.empty(len(places), _HIT)
        rows, columns = np.divmod(places, piece.window.shape[1])
        hits["score"], hits["number"] = scores[places], piece.number
        hits["grid"] = grid_numbers[grids[piece.number]]
        hits["row"], hits["column"] = rows + piece.window.top, columns + piece.window.left
        return hits

    held, count = [np.empty(0, _HIT)], 0
    for hits in cubes.each(search, (piece for found in reach(cubes, polygons) for piece in pieces(found))):
        held.append(hits)
        count += len(hits)
        if count >= k:
            held, count = [_best(held, k)], 0
            floor = held[0]["score"][-1] if len(held[0]) == k else floor
    best, unfiltered = _best(held, k), replace(selection, conditions=())
    for start in range(0, max(len(best), 1), POINTS_PER_BATCH):
        hits = best[start : start + POINTS_PER_BATCH]
        pixels = hits["number"], hits["row"], hits["column"]
        ranks = pd.DataFrame({"rank": np.arange(len(hits)) + start + 1, "similarity": hits["score"]})
        yield pd.concat([ranks, selection.table(*pixels, unfiltered.read(*pixels)[1])], axis=1)
