"""Check stored cubes against their checksums."""

from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from embercube.cube.errors import InputError
from embercube.runs.job import new_runner
from embercube.runs.manifest import entries
from embercube.runs.output import MANIFEST, Output
from embercube.zarr_store.cube import Cube, IncompleteCube, is_cube
from embercube.zarr_store.damage import find_damage, mark_damage
from embercube.zarr_store.location import Location
from embercube.zarr_store.lock import Busy, lock

CLUSTER_ABOVE_BYTES = 4 << 30
"""Less than this is checked sooner than a cluster starts."""


def _faults(location: Location, mark: bool) -> dict[str, str]:
    try:
        cube = Cube.open(location)
    except (IncompleteCube, FileNotFoundError):
        return {"": "incomplete" if location.files() else "missing"}
    faults = find_damage(cube)
    if mark and faults.keys() != cube.damaged:
        with suppress(OSError):  # A read-only copy can still be checked.
            mark_damage(cube, faults)
    return faults


def verify(path: str | Path, **cluster: Any) -> list[dict[str, str]]:
    """Read every shard of a cube, or of all the cubes of an output, and compare it with its checksum.

    Nothing is deleted. Damaged shards are marked, so that reading one is an error until the next build has
    redone it.

    Returns
    -------
    list of dict
        `cube`, `file` and `fault` (missing, truncated, altered or incomplete). Empty if all is well.
    """
    output, check = Output.of(path), partial(_faults, mark=True)
    with ExitStack() as held:
        if (output / MANIFEST).exists():
            manifest = output.manifest()
            slugs = {*output.cubes(), *(fire["slug"] for fire in entries(manifest) if fire["cube"])}
            areas = [area for area in map(output.area, sorted(manifest.get("areas", ()))) if area.files()]
            if not slugs and not areas and manifest.get("study", {}).get("table_only"):
                raise InputError(f"{output.root} is a table-only output: it has no cubes to verify.")
            try:
                held.enter_context(lock(output.root))
            except Busy:
                raise
            except OSError:
                check = partial(_faults, mark=False)  # The output is read-only.
            cubes = [*map(output.cube, sorted(slugs)), *areas]
            size = sum(sum((output / folder).files().values()) for folder in ("cubes", "areas"))
        else:
            size, cubes = 0, [output.root] if is_cube(output.root) else []
        if not cubes:
            raise InputError(f"{output.root} holds no cube. Give a run's output folder, or one of its cubes.")
        if any(cluster.values()) or size > CLUSTER_ABOVE_BYTES:
            runner = held.enter_context(new_runner(**cluster))
            found = {done.item: done.result() for done in runner.map(check, cubes, label="Verifying")}
        else:
            found = {cube: check(cube) for cube in cubes}
    return [
        {"cube": str(cube), "file": file, "fault": fault}
        for cube in cubes
        for file, fault in found[cube].items()
    ]
