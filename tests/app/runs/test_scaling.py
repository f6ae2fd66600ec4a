"""Tasks, writers and memory as a study grows."""

import tracemalloc
from collections import Counter

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.cube.grid import TILE, Window
from embercube.cube.io import cog
from embercube.cube.sources.base import Request
from embercube.cube.sources.sentinel2 import composite
from embercube.cube.sources.sentinel2 import source as sentinel2
from embercube.demo.sentinel2_files import write_items, write_scene
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.location import Location
from tests.support.raster_study import FIRES, GROUND, STUDY, X, Y, edit, write_raster, write_study
from tests.support.sentinel2_scenes import day, flat

S2_STUDY = STUDY.partition("[descriptors")[0].replace("[labels]", "[labels]\nwater = false")
S2_STUDY += '[descriptors.s2]\nsource = "sentinel2"\ncatalog = "items.json"\nindices = ["ndvi"]\n'


class Counting(InlineRunner):
    """Shares work out as for eight workers, and counts the tasks."""

    slots, tasks = 8, 0

    def _run(self, function, waiting):
        for outcome in super()._run(function, waiting):
            self.tasks += 1
            yield outcome


def write_scenes(folder, window, count):
    """One set of files, listed on `count` days."""
    item = write_scene(folder, window, day(0, 2021), flat(window=window))
    properties = (item["properties"] | {"datetime": f"{day(n, 2021)}T10:00:00Z"} for n in range(count))
    items = [item | {"id": f"scene{n}", "properties": own} for n, own in enumerate(properties)]
    return write_items(folder / "items.json", items)


def test_twice_the_scenes_take_the_same_tasks(tmp_path):
    study, tasks = write_study(tmp_path, text=S2_STUDY), []
    for count in (6, 12):
        write_scenes(tmp_path, GROUND, count)
        cubes = ec.build(study, tmp_path / f"out{count}", runner=(runner := Counting())).cubes
        assert ec.open_cube(cubes["corner"])["s2_clear_count"].max() == count
        tasks.append(runner.tasks)
    assert tasks[0] == tasks[1] > 2


def test_a_composite_of_four_times_the_area_keeps_to_the_same_memory(tmp_path, monkeypatch):
    budgets = {(composite, "STACK_BYTES"): 8, (cog, "KEPT_IN_MEMORY"): 2, (sentinel2, "WAITING_BYTES"): 2}
    for (module, name), megabytes in budgets.items():
        monkeypatch.setattr(module, name, megabytes << 20)
    ground = Window(GROUND.epsg, -410 * TILE, 48 * TILE, -406 * TILE, 52 * TILE)
    source = sentinel2.Sentinel2(catalog=str(write_scenes(tmp_path, ground, 4)), indices=["ndvi"])

    def peak(side):
        tiles = ground._replace(bottom=ground.top + side, right=ground.left + side).tiles()
        found = source.find(Request(tiles, 2021))
        tracemalloc.start()
        try:
            assert all(map(lambda tile: tile.arrays["clear_count"].min() == 4, source.read(found, tiles)))  # noqa: C417
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(64)  # Loads the kernel.
    small, large = peak(2 * TILE), peak(4 * TILE)
    tile = sum(array.nbytes for array in source.features.layer.empty((TILE, TILE)).values())
    assert tile < large < (sum(budgets.values()) << 20) + 4 * tile
    assert large < 1.25 * small


def test_each_shard_is_written_once_however_the_work_is_shared(tmp_path, monkeypatch):
    study = write_study(tmp_path, FIRES | {"overlapping": (X + 900, Y, 500, "2022-09-01")})
    serial = ec.build(study, tmp_path / "serial", runner=InlineRunner()).cubes
    writes, write = Counter(), Location.write
    monkeypatch.setattr(Location, "write", lambda file, data: writes.update([str(file)]) or write(file, data))
    shared = ec.build(study, tmp_path / "shared", runner=Counting()).cubes
    shards = [count for path, count in writes.items() if "/place/c/" in path or "/label/c/" in path]
    assert len(shards) > 12 and set(shards) == {1}
    for name in serial:
        assert Cube.open(Location.of(shared[name])).shards == Cube.open(Location.of(serial[name])).shards


def test_a_fire_of_another_edition_is_never_mixed_with_the_rest(tmp_path):
    fires = FIRES | {"later": (X + 3000, Y, 500, "2024-09-01")}
    study = write_study(tmp_path, fires)
    (tmp_path / "place.tif").rename(tmp_path / "2021.tif")
    write_raster(tmp_path / "2023.tif", flat(window=GROUND)["B04"][None].repeat(2, 0), ["other", "bands"])
    edit(study, "place.tif", "{year}.tif")
    result = ec.build(study, tmp_path / "out", runner=InlineRunner())
    assert sorted(result.cubes) == sorted(FIRES)
    assert "but 'raster east north' for other fires" in repr(result.problems).replace("\\", "")
