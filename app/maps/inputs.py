"""What a map reads before it trains: static tiles, and yearly values in small windows. All is stored."""

import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import shapely

from embercube.cluster.runner import Runner
from embercube.cube.area import Area
from embercube.cube.errors import InputError
from embercube.cube.grid import TILE, Window
from embercube.cube.maps.clusters import read_clusters, windows_of
from embercube.cube.maps.features import MOST_CLASSES
from embercube.cube.maps.static_tiles import StaticTiles, covering
from embercube.cube.sources import any_grid
from embercube.cube.sources.base import NotPublished
from embercube.maps.descriptors import Descriptor, refusal
from embercube.maps.tasks import run_all, share_out
from embercube.runs.admission import require_readable
from embercube.runs.freshness import key_of
from embercube.runs.job import Job
from embercube.runs.output import AREA_INPUTS
from embercube.zarr_store.layer import VALUES
from embercube.zarr_store.location import Location


@dataclass(frozen=True, eq=False)
class StaticInput:
    """A static descriptor or mask on one grid."""

    descriptor: Descriptor
    key: str
    stored: StaticTiles


@dataclass(frozen=True, eq=False)
class YearlyInput:
    """A yearly descriptor at the `pixels` of some `points`, for the fires of one year on one grid."""

    descriptor: Descriptor
    key: str
    file: Location
    year: int
    points: np.ndarray
    pixels: np.ndarray
    grid: Window
    side: int

    def values(self) -> np.ndarray:
        return np.load(io.BytesIO(self.file.read()))


def by_tile(points: pd.DataFrame, grid: Window) -> Iterator[tuple[Window, np.ndarray]]:
    """Yield for each tile the window around its points, and their places in the table."""
    rows, columns = points["row"].to_numpy(), points["column"].to_numpy()
    groups = points.groupby([points["epsg"], rows // TILE, columns // TILE], sort=False).indices
    for (epsg, _, _), own in groups.items():
        edges = rows[own].min(), columns[own].min(), rows[own].max() + 1, columns[own].max() + 1
        yield grid._replace(epsg=epsg if isinstance(epsg, str) else int(epsg)).at(*map(int, edges)), own


def find_static(
    job: Job, area: Area, year: int, descriptors: Iterable[Descriptor], rim: int, points: pd.DataFrame | None
) -> dict[int | str, dict[str, StaticInput]]:
    """Plan by grid the tiles that hold the area with a `rim` of pixels, and some points."""
    grid, wanted = area.window, defaultdict(list)
    for tile in area.tiles:
        part = shapely.clip_by_rect(area.outline, *tile.grown(1).bounds)
        if not part.is_empty:
            wanted[grid.epsg].append(Window.around(grid.epsg, part.bounds, pixel=grid.pixel).grown(rim + 2))
    for window, _ in by_tile(points, grid) if points is not None else ():
        wanted[window.epsg].append(window.grown(2))
    inputs: dict[int | str, dict[str, StaticInput]] = {epsg: {} for epsg in wanted}
    for descriptor in descriptors:
        for epsg, windows in wanted.items():
            tiles = covering(windows)
            try:
                found = Descriptor.find(descriptor.name, descriptor.source, list(tiles.values()), year)
            except (InputError, NotPublished) as error:
                if epsg == grid.epsg:
                    raise refusal(descriptor.name, year, error) from None
                found, tiles = descriptor, {}  # Its fires are reported as lacking data.
            lattice = Window(epsg, 0, 0, 0, 0, grid.pixel)
            key = key_of("area input", job.study, layer=found.key(job.study, [lattice]), pixels=None)
            stored = StaticTiles(job.output / f"{AREA_INPUTS}/{key}", found.found.layer, tiles)
            inputs[epsg][descriptor.name] = StaticInput(found, key, stored)
    return inputs


def find_yearly(
    job: Job, descriptors: Iterable[Descriptor], points: pd.DataFrame, grid: Window, side: int
) -> list[YearlyInput]:
    """Plan the reads at one year's points, of the descriptors that have the year before."""
    inputs, year = [], int(points["year"].iloc[0])
    for epsg in points["epsg"].unique():
        own = points[points["epsg"] == epsg]
        pixels, lattice = own[["row", "column"]].to_numpy(), Window(epsg, 0, 0, 0, 0, grid.pixel)
        windows = list(windows_of(pixels, lattice, side))
        for newest in (descriptor for descriptor in descriptors if (descriptor.source.as_of or 0) < year):
            try:
                found = Descriptor.find(newest.name, newest.source, windows, year)
            except (InputError, NotPublished):
                continue
            if (found.found.identity, found.found.layer.bands) == (
                newest.found.identity,
                newest.found.layer.bands,
            ):
                layer = found.key(job.study, windows)
                key = key_of("area input", job.study, layer=layer, pixels=pixels.tolist())
                file = job.output / f"{AREA_INPUTS}/{key}/values.npy"
                inputs.append(
                    YearlyInput(found, key, file, year, own.index.to_numpy(), pixels, lattice, side)
                )
    return inputs


def _store_tiles(task: tuple[StaticInput, list[Window]]) -> None:
    own, tiles = task
    source, found = own.descriptor.source, own.descriptor.found
    for tile in any_grid.read(source, found, tiles):
        source.check(found, tile.skipped)
        own.stored.write(tile.window, tile.arrays[VALUES])


def _store_values(own: YearlyInput) -> None:
    buffer, descriptor = io.BytesIO(), own.descriptor
    np.save(buffer, read_clusters(descriptor.source, descriptor.found, own.pixels, own.grid, own.side))
    own.file.write(buffer.getbuffer())


def store(runner: Runner, static: Sequence[StaticInput], yearly: Sequence[YearlyInput]) -> None:
    """Read what the output does not hold yet."""
    tasks = []
    for own in static:
        missing = own.stored.missing()
        side = any_grid.task_side(own.descriptor.source, missing[0]) if missing else 1
        alone = replace(own, stored=replace(own.stored, tiles={}))
        tasks += [(alone, tiles) for tiles in share_out(missing, side, runner.slots)]
    unread = [own for own in yearly if not own.file.exists()]
    descriptors = {own.descriptor for own in unread} | {own.descriptor for own, _ in tasks}
    require_readable(runner, (item for descriptor in descriptors for item in descriptor.found.inputs))
    run_all(runner, _store_tiles, tasks, "Reading static layers")
    run_all(runner, _store_values, unread, "Reading yearly layers")


def _count_classes(task: tuple[StaticTiles, Window]) -> Counter[int]:
    stored, tile = task
    codes, counts = np.unique(stored.read(tile)[0, ::3, ::3], return_counts=True)
    return Counter(dict(zip(codes.tolist(), counts.tolist(), strict=True)))


def commonest_classes(runner: Runner, area: Area, stored: StaticTiles) -> tuple[int, ...]:
    """Return the codes that get features of their own."""
    tasks = [(stored.around(tile), tile) for tile in area.tiles]
    counts = sum(run_all(runner, _count_classes, tasks, "Counting classes"), Counter())
    del counts[stored.layer.nodata]
    return tuple(sorted(code for code, _ in counts.most_common(MOST_CLASSES)))


def tiles_near(inputs: Mapping[str, StaticInput], window: Window) -> dict[str, StaticTiles]:
    """Return what a task needs to read the stored layers in a window."""
    return {name: own.stored.around(window) for name, own in inputs.items()}
