"""Check stored cubes against their checksums."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from embercube.cube.errors import InputError
from embercube.runs.job import new_runner
from embercube.runs.output import MANIFEST, Output
from embercube.zarr_store import lifecycle
from embercube.zarr_store.cube import Cube, IncompleteCube
from embercube.zarr_store.location import Location
from embercube.zarr_store.lock import lock

CLUSTER_ABOVE_BYTES = 4 << 30
"""Less than this is checked sooner than a cluster starts."""


def _faults(location: Location) -> dict[str, str]:
    try:
        cube = Cube.open(location)
    except (IncompleteCube, FileNotFoundError):
        return {"": "incomplete" if location.files() else "missing"}
    faults = lifecycle.damage(cube)
    if faults:
        with suppress(OSError):  # a read-only copy can still be checked
            lifecycle.condemn(cube, faults)
    return faults


def verify(path: str | Path, **cluster: Any) -> list[dict[str, str]]:
    """Read every shard of a cube, or of all the cubes of an output, and compare it with its checksum.

    A damaged cube is marked incomplete, so that nothing reads it until the next build has redone the
    damaged tiles.

    Returns
    -------
    list of dict
        `cube`, `file` and `fault` (missing, truncated, altered or incomplete). Empty if all is well.
    """
    output = Output.of(path)
    with ExitStack() as held:
        if (output / MANIFEST).exists():
            manifest = output.manifest()
            if manifest.get("study", {}).get("table_only"):
                raise InputError(f"{output.root} is a table-only output: it has no cubes to verify.")
            with suppress(PermissionError):
                held.enter_context(lock(output.root))
            sizes = (output / "cubes").files()
            folders = {name.partition("/")[0] for name in sizes if name.endswith(".zarr/label/zarr.json")}
            folders |= {f"{fire['slug']}.zarr" for fire in manifest.get("fires", [])}
            cubes = [output / f"cubes/{folder}" for folder in sorted(folders)]
        else:
            sizes, cubes = {}, [output.root] if (output / "label/zarr.json").exists() else []
        if not cubes:
            raise InputError(f"{output.root} holds no cube. Give a run's output folder, or one of its cubes.")
        if any(cluster.values()) or sum(sizes.values()) > CLUSTER_ABOVE_BYTES:
            runner = held.enter_context(new_runner(**cluster))
            found = {done.item: done.result() for done in runner.map(_faults, cubes, label="Verifying")}
        else:
            found = {cube: _faults(cube) for cube in cubes}
    return [
        {"cube": str(cube), "file": file, "fault": fault}
        for cube in cubes
        for file, fault in found[cube].items()
    ]
