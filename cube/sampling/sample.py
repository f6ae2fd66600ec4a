"""Draw each fire's burned and control pixels.

Every pixel has a ticket, a seeded hash of its position, and the lowest tickets of each class win. The sample
is therefore the same however the tiles are shared out.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from embercube.cube.cube_grid import cube_window
from embercube.cube.errors import TooSmall
from embercube.cube.grid import PIXEL_M, Window, transformer
from embercube.cube.sampling.labels import Label, blocks
from embercube.cube.sampling.settings import LabelSettings
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import Arrays, Layer
from embercube.zarr_store.metadata import CHUNK

ROWS_AT_ONCE = 16
"""Their tickets stay in the processor's cache."""
NO_DATA = -1
"""The pool of controls that some descriptor lacks, beside the pools `Label.BURNED` and `Label.CONTROL`."""


def _mix(state: np.ndarray) -> np.ndarray:
    """Scramble 64 bits one to one (SplitMix64), so that no two pixels of a zone share a ticket."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    state ^= state >> np.uint64(31)
    return state


def tickets(rows: np.ndarray, columns: np.ndarray, epsg: int | str, seed: int) -> np.ndarray:
    """Return the tickets of pixels, given by their rows and columns in the zone."""
    return _mix(((rows.astype(np.int64) << 32) + columns).view(np.uint64) ^ _salt(epsg, seed))


@lru_cache(maxsize=16)
def _salt(epsg: int | str, seed: int) -> np.uint64:
    return _mix(_mix(np.array([seed], np.uint64)) ^ np.uint64(epsg))[0]


def feature_columns(name: str, layer: Layer) -> list[str]:
    return [f"{name}_{band}" for band in layer.bands]


def columns_of(name: str, layer: Layer, pixels: Arrays) -> dict[str, np.ndarray]:
    """Turn a descriptor's stored values at some pixels into the columns of the pixel table."""
    features = dict(zip(feature_columns(name, layer), layer.decode(pixels), strict=True))
    return features | {f"quality_{name}_{extra}": pixels[extra] for extra in layer.extras}


@dataclass
class Draw:
    """The pixels that lead so far, with `ticket` and `pool` columns, and counts of all that were seen."""

    table: pd.DataFrame
    counts: Mapping[str, int]
    markers: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """By layer, the markers of tiles that no cube keeps."""


def _quotas(settings: LabelSettings) -> dict[int, int]:
    return {Label.BURNED: settings.burned, Label.CONTROL: settings.controls, NO_DATA: settings.controls}


def combine(draws: Iterable[Draw], settings: LabelSettings) -> Draw:
    """Keep the lowest tickets of several draws, holding two in memory at a time."""
    kept: Arrays = {}
    counts = Counter[str]()
    markers: dict[str, list[dict[str, Any]]] = {}
    for draw in draws:
        for name, own in draw.markers.items():
            markers.setdefault(name, []).extend(own)
        counts.update(draw.counts)
        # Column by column, so that a large sample is never copied whole.
        new = {name: values.to_numpy() for name, values in draw.table.items()}
        pool, ticket = (_joined(kept, new, name) for name in ("pool", "ticket"))
        pools = {kind: np.flatnonzero(pool == kind) for kind in _quotas(settings)}
        best = [own[_lowest(ticket[own], _quotas(settings)[kind])] for kind, own in pools.items()]
        rows = np.sort(np.concatenate(best))
        for name in new:
            kept[name] = _joined(kept, new, name)[rows]
        del draw, new
    return Draw(pd.DataFrame(kept, copy=False), counts, markers)


def _joined(first: Arrays, second: Arrays, name: str) -> np.ndarray:
    return np.concatenate([first[name], second[name]]) if name in first else second[name]


def _lowest(held: np.ndarray, quota: int) -> np.ndarray | slice:
    return np.sort(np.argpartition(held, quota)[:quota]) if len(held) > quota else slice(None)


def draw_tiles(cube: Cube, tiles: Sequence[Window], settings: LabelSettings, seed: int) -> Draw:
    """Draw from some tiles of a cube, among the pixels that are valid in every descriptor."""
    seen = Counter[int]()
    return combine((_draw_tile(cube, tile, settings, seed, seen) for tile in tiles), settings)


def _contenders(tile: Window, members: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Return the flat positions of the members whose tickets lie in the lowest share of all there are."""
    if share >= 1:
        return np.flatnonzero(members)
    chosen, limit, columns = members.copy(), np.uint64(share * 2**64), np.arange(tile.left, tile.right)
    for top in range(0, len(chosen), ROWS_AT_ONCE):
        if (strip := chosen[top : top + ROWS_AT_ONCE]).any():
            strip &= (
                tickets(np.arange(len(strip))[:, None] + tile.top + top, columns, tile.epsg, seed) < limit
            )
    return np.flatnonzero(chosen)


def _read_where(cube: Cube, box: tuple[slice, slice], wanted: np.ndarray) -> dict[str, Arrays]:
    """Read a box of each descriptor, but only the chunks that hold a wanted pixel."""
    first_row, first_column = (side.start // CHUNK for side in box)
    for axis, side in enumerate(box):
        starts = np.arange(side.start // CHUNK * CHUNK, side.stop, CHUNK) - side.start
        wanted = np.logical_or.reduceat(wanted, starts.clip(0), axis)
    chunks = [(0, first_row + row, first_column + column) for row, column in np.argwhere(wanted).tolist()]
    stored: dict[str, Arrays] = {name: {} for name in cube.descriptors}
    for name, layer in cube.descriptors.items():
        for part in layer.dtypes:
            array = cube.array(name, part)
            stored[name][part] = array.assemble(
                array.fetch([own[-len(array.shape) :] for own in chunks]), *box
            )
    return stored


def _draw_tile(cube: Cube, tile: Window, settings: LabelSettings, seed: int, seen: Counter[int]) -> Draw:
    """Return the pixels of a tile that may win. `seen` counts the members of each pool so far."""
    box = tile.within(grid := cube_window(cube))
    labels = cube.array("label").read(*box)
    stored = _read_where(cube, box, labels >= Label.CONTROL.value)
    is_class = {"burned": labels == Label.BURNED.value, "control": labels == Label.CONTROL.value}
    counts = Counter({label.name.lower(): int(np.count_nonzero(labels == label.value)) for label in Label})
    valid = np.ones(tile.shape, bool)
    for name, layer in cube.descriptors.items():
        present = layer.valid(stored[name])
        valid &= present
        for kind, members in is_class.items():
            counts[f"{kind} without {name}"] = int(np.count_nonzero(members > present))
    pools = {
        Label.BURNED: is_class["burned"] & valid,
        Label.CONTROL: is_class["control"] & valid,
        NO_DATA: is_class["control"] & ~valid,
    }
    for kind in is_class:
        counts[f"{kind} valid"] = int(np.count_nonzero(pools[Label[kind.upper()]]))
    winners = []
    for pool, quota in _quotas(settings).items():
        seen[pool] += int(np.count_nonzero(pools[pool]))
        # Of the members so far, fewer than the quota fall in this share with a chance below 1e-20.
        share = (quota + 10 * quota**0.5 + 100) / max(seen[pool], 1)
        rows, columns = np.divmod(_contenders(tile, pools[pool], share, seed), tile.shape[1])
        held = tickets(rows + tile.top, columns + tile.left, tile.epsg, seed)
        winners.append((rows, columns, held, np.full(len(held), pool, np.int8)))
    rows, columns, held, kinds = map(np.concatenate, zip(*winners, strict=True))
    places = rows * tile.shape[1] + columns
    table = {"ticket": held, "pool": kinds, "x": tile.x[columns], "y": tile.y[rows]}
    table["block"] = blocks(tile, grid, settings.block_m).take(places)
    for name, layer in cube.descriptors.items():
        pixels = {
            array: values.reshape(*values.shape[:-2], -1).take(places, axis=-1)
            for array, values in stored.pop(name).items()
        }
        table |= columns_of(name, layer, pixels)
    return Draw(pd.DataFrame(table, copy=False), counts)


def final_tables(
    draw: Draw, fire: str, epsg: int, layers: Mapping[str, Layer], settings: LabelSettings
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a fire's sample, and the no-data controls that the same lottery would have drawn.

    Both have the columns of all `layers`, so that the files of all fires share one schema.
    """
    table = draw.table
    x, y, pool, ticket = (table[column].to_numpy() for column in ("x", "y", "pool", "ticket"))
    order, controls = np.lexsort([x, -y]), ticket[pool == Label.CONTROL]
    drawn = ticket < controls.max() if len(controls) == settings.controls else True

    def finished(chosen: np.ndarray) -> pd.DataFrame:
        rows = order[chosen[order]]
        lon, lat = transformer(epsg, 4326).transform(x[rows], y[rows])
        columns = {"fire": fire, "x": x[rows], "y": y[rows], "lon": lon, "lat": lat}
        columns["block"] = table["block"].to_numpy()[rows]
        columns["burned"] = (pool[rows] == Label.BURNED).astype(np.int64)
        for name, layer in layers.items():
            for key, missing in columns_of(name, layer, layer.empty((1,))).items():
                columns[key] = table[key].to_numpy()[rows] if key in table else missing.repeat(len(rows))
        return pd.DataFrame(columns, copy=False)

    return finished(pool != NO_DATA), finished((pool == NO_DATA) & drawn)


def shortfall(counts: Mapping[str, int], descriptors: Sequence[str], settings: LabelSettings) -> str | None:
    """Explain why a fire has no pixel of one class; None if it has both. Raises `TooSmall`."""
    if not counts["burned"]:
        if counts["water"] and not counts["reburn"]:
            return "all of its scar lies on the mask of labels.water. Check the mask, or leave the fire out."
        if counts["reburn"]:
            return (
                "all of it burned in another fire between the start of the descriptor year and its ignition. "
                "If the two are one fire, give their rows one name and date; otherwise leave it out."
            )
        raise too_small(settings)
    if not counts["control"]:
        return (
            f"no land within {settings.margin_m:g} m can be a control: {counts['water']:,} pixels are "
            f"water and {counts['other_fire']:,} burned in other fires. Raise labels.margin_m."
        )
    for kind in ("burned", "control"):
        if not counts[f"{kind} valid"]:
            lost = {name: counts[f"{kind} without {name}"] for name in descriptors}
            causes = ", ".join(f"{name} lacks {number:,}" for name, number in lost.items() if number)
            return (
                f"none of its {counts[kind]:,} {kind} pixels has a value in every descriptor ({causes}). "
                "Check that each descriptor overlaps the fire and its margin."
            )
    return None


def too_small(settings: LabelSettings) -> TooSmall:
    return TooSmall(
        f"the scar is too thin to hold a burned pixel: no centre of a {PIXEL_M} m pixel lies more than "
        f"{settings.interior_m:g} m inside its edge. Lower labels.interior_m."
    )
