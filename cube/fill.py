"""Read tiles from sources and store them in cubes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from embercube.cube.batches import merge_overlaps
from embercube.cube.cube_grid import cube_window
from embercube.cube.grid import Window
from embercube.cube.sources import any_grid
from embercube.cube.sources.base import Found, Source
from embercube.zarr_store.cube import Cube


@dataclass(frozen=True)
class TileRequest:
    """The tiles that one cube wants of a descriptor."""

    cube: Cube
    found: Found
    tiles: Sequence[Window]


def fill_descriptor(name: str, source: Source, orders: Sequence[TileRequest]) -> None:
    """Store a descriptor's tiles in cubes of one grid, reading shared ground once."""
    wanted = [(order, tile) for order in orders for tile in order.tiles]
    merged = merge_overlaps([tile for _, tile in wanted])
    inputs = {item.id: item for order in orders for item in order.found.inputs}
    for read in any_grid.read(source, replace(orders[0].found, inputs=tuple(inputs.values())), list(merged)):
        for order, tile in (wanted[number] for number in merged.pop(read.window)):
            foreign = inputs.keys() - {item.id for item in order.found.inputs}
            quality = {
                "counts": {cause: int(count) for cause, count in read.counts.items()},
                "notes": {key: text for key, text in read.notes.items() if key not in foreign},
                "skipped": {key: text for key, text in read.skipped.items() if key not in foreign},
            }
            part = {array: values[..., *tile.within(read.window)] for array, values in read.arrays.items()}
            order.cube.write_tile(name, *tile.within(cube_window(order.cube)), part, quality)
        del read, part
    if merged:
        raise RuntimeError(f"the source {source.source!r} yielded no tile for {next(iter(merged))}")


def fill_each(name: str, source: Source, orders: Sequence[TileRequest]) -> list[Exception | None] | None:
    """Fill the orders together or, if that fails, one by one, so that one fire's bad input spares the rest.

    Returns None, or each order's own error.
    """
    try:
        fill_descriptor(name, source, orders)
        return None
    except Exception:
        if len(orders) == 1:
            raise
    errors: list[Exception | None] = []
    for order in orders:
        try:
            fill_descriptor(name, source, [order])
            errors.append(None)
        except Exception as error:
            errors.append(error)
    return errors
