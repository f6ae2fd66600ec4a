"""Make the missing tiles of some cubes, of fires or of an area, and finish each."""

import math
import operator
import shutil
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rich.filesize import decimal

from embercube.cluster.runner import InlineRunner, Runner
from embercube.cube.batches import batches
from embercube.cube.errors import InputError
from embercube.cube.fill import TileRequest, fill_each
from embercube.cube.grid import PIXEL_M, Window
from embercube.cube.sources.any_grid import task_side
from embercube.cube.sources.base import Found, Input, Source
from embercube.runs.admission import require_readable
from embercube.runs.output import Output
from embercube.runs.recipe import recorded
from embercube.runs.small_jobs import FEW_VALUES, values_in
from embercube.zarr_store import lifecycle
from embercube.zarr_store.cube import Cell, Cube
from embercube.zarr_store.layer import Layer

COMPRESSION = {"float": 0.9, "scaled": 1.0, "signed-square": 1.0, "class": 0.05}
Task = Callable[[], list[Exception | None] | None]
"""Stores some tiles. One that serves several cubes returns each cube's own error."""


@dataclass(frozen=True)
class CubeBuild:
    """One cube's build.

    Attributes
    ----------
    reads
        By part of the cube, the source to read and what it found.
    inputs
        By part, the inputs to record.
    fill_rest
        Stores some tiles of all the other parts: a fire's labels and blocks, or an area's mask.
    """

    plan: lifecycle.Build
    tiles: Mapping[Cell, Window]
    reads: Mapping[str, tuple[Source, Found]]
    inputs: Mapping[str, Sequence[Input]]
    fill_rest: Callable[[Sequence[Window]], None]


def build_cubes(runner: Runner, work: Mapping[str, CubeBuild]) -> Iterator[tuple[str, BaseException | None]]:
    """Yield each cube's name once: when it is finished, or with its first error."""
    unfinished, quick = dict(work), runner.for_quick_items(len(work))
    starts = {partial(_begin, build.plan, build.inputs): name for name, build in work.items()}
    for begun in quick.map(operator.call, starts, label="Starting cubes"):
        if begun.error is not None:
            del unfinished[starts[begun.item]]
            yield starts[begun.item], begun.error

    if sum(map(_values_to_read, unfinished.values())) <= FEW_VALUES:
        runner = runner.without_cluster()
    tasks = _descriptor_tasks(unfinished, runner)
    if len(tasks) == 1 and runner.slots > 1 and runner.without_cluster() is not runner:
        # A lone task brings its own threads. On the caller's thread, Ctrl-C can stop it.
        runner = InlineRunner(progress=runner.progress)
    tasks |= _other_tasks(unfinished, runner.slots)
    worthwhile = (task for task, names in tasks.items() if any(name in unfinished for name in names))
    for outcome in runner.map(operator.call, worthwhile, label="Building cubes", total=len(tasks)):
        names = tasks[outcome.item]
        for name, cause in zip(names, outcome.value or [outcome.error] * len(names), strict=True):
            if name in unfinished and cause is not None:
                del unfinished[name]
                yield name, cause

    ends = {partial(_finish, build.plan, build.reads): name for name, build in unfinished.items()}
    for ended in quick.map(operator.call, ends, label="Finishing cubes"):
        yield ends[ended.item], ended.error


def _begin(plan: lifecycle.Build, inputs: Mapping[str, Sequence[Input]]) -> None:
    lifecycle.begin(plan, {part: recorded(own) for part, own in inputs.items()})


def _finish(plan: lifecycle.Build, reads: Mapping[str, tuple[Source, Found]]) -> None:
    def accept_skips(part: str, skipped: dict[str, str]) -> None:
        """Let a source refuse a cube that lost too many of its inputs."""
        if part in reads:
            source, found = reads[part]
            source.check(found, skipped)

    lifecycle.finish(plan, accept_skips)


def _values_to_read(build: CubeBuild) -> float:
    total = 0.0
    for part, cells in build.plan.remaining.items():
        found = build.reads[part][1] if part in build.reads else None
        total += values_in([build.tiles[cell] for cell in cells], found)
    return total


def _descriptor_tasks(work: Mapping[str, CubeBuild], runner: Runner) -> dict[Task, list[str]]:
    """Batch the tiles of each descriptor, widest first.

    Cubes of one grid share a descriptor's tasks if it is static, or else if they are of one year.
    """
    reads = {part: read for build in work.values() for part, read in build.reads.items()}
    tasks: dict[Task, list[str]] = {}
    for part in sorted(reads, key=lambda part: -len(reads[part][1].layer.bands)):
        source, is_yearly = reads[part][0], reads[part][0].yearly
        owners: list[str] = []
        tiles: list[Window] = []
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for name, build in work.items():
            for cell in build.plan.remaining.get(part, ()):
                tile, year = build.tiles[cell], build.reads[part][1].year if is_yearly else None
                groups[name if source.per_fire else (tile.epsg, year)].append(len(tiles))
                owners.append(name)
                tiles.append(tile)
        if not tiles:
            continue
        side, rim = task_side(source, tiles[0]), int(source.block_side * PIXEL_M / tiles[0].pixel)
        # Threads spare few large tasks the halving, which has both halves decode the blocks on the cut.
        threads = min(source.most_threads, runner.slots) if runner.is_on_this_machine else 1
        if len(tiles) > 2 * runner.slots * side**2 or len(groups) > 2 * runner.slots:
            threads = 1
        source = source.with_threads(threads)
        for batch in batches(tiles, list(groups.values()), side, math.ceil(runner.slots / threads), rim):
            wanted = defaultdict(list)
            for number in batch:
                wanted[owners[number]].append(tiles[number])
            requests = [
                TileRequest(work[name].plan.targets[part], work[name].reads[part][1], own)
                for name, own in wanted.items()
            ]
            tasks[partial(fill_each, part, source, requests)] = list(wanted)
    return tasks


def _other_tasks(work: Mapping[str, CubeBuild], slots: int) -> dict[Task, list[str]]:
    owners: list[str] = []
    tiles: list[Window] = []
    groups = []
    for name, build in work.items():
        left = build.plan.remaining
        cells = sorted({cell for part in left.keys() - build.reads.keys() for cell in left[part]})
        groups.append(list(range(len(tiles), len(tiles) + len(cells))))
        owners += [name] * len(cells)
        tiles += [build.tiles[cell] for cell in cells]
    tasks: dict[Task, list[str]] = {}
    for batch in batches(tiles, groups, 4, slots) if tiles else ():
        name = owners[batch[0]]
        tasks[partial(work[name].fill_rest, [tiles[number] for number in batch])] = [name]
    return tasks


def stored_bytes(layer: Layer, tiles: Iterable[Window]) -> int:
    """Estimate the disk that a layer's tiles take."""
    pixel = sum(values.nbytes for values in layer.empty((1,)).values())
    return round(COMPRESSION[layer.encoding] * pixel * sum(tile.size for tile in tiles))


def needed_bytes(cube: Cube, tiles: Mapping[Cell, Window], left: Mapping[str, Sequence[Cell]]) -> int:
    """Estimate the disk that the remaining tiles take, beside any that they are to replace."""
    return sum(stored_bytes(cube.layers[part], map(tiles.__getitem__, left[part])) for part in left)


def free_bytes(output: Output) -> int | None:
    """Return the room left on the output's disk; None for an object store."""
    if not output.root.is_local:
        return None
    folder = Path(output.root.address)
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free


def require_inputs_and_space(
    runner: Runner, output: Output, work: Mapping[str, CubeBuild], remedy: str
) -> None:
    """Refuse a build that cannot fit the disk, or whose workers cannot see its inputs."""
    builds = work.values()
    needed = sum(needed_bytes(build.plan.cube, build.tiles, build.plan.remaining) for build in builds)
    free = free_bytes(output)
    if free is not None and needed > free:
        raise InputError(
            f"The cubes need about {decimal(needed)} and the disk of {output.root} has {decimal(free)} "
            f"free. Free some space (see `embercube clean`), choose another output, {remedy}."
        )
    unread = [build for build in builds if any(build.plan.remaining.values())]
    require_readable(runner, (item for build in unread for own in build.inputs.values() for item in own))
