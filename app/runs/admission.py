"""What a worker must show before it takes tasks."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from pathlib import Path

from embercube.cluster.runner import ClusterError, Runner
from embercube.cube.errors import InputError
from embercube.cube.sources.base import Input
from embercube.cube.sources.versions import begin_run
from embercube.runs.output import MANIFEST, Output
from embercube.version import VERSION


@lru_cache(maxsize=16)
def admit(version: str, output: Output | None, run: str) -> None:
    """Refuse a worker with another release, or one that cannot reach the output. Called once a `run`."""
    if version != VERSION:
        raise ClusterError(
            f"it has embercube version {VERSION} and the client has version {version}. "
            "Install the same version everywhere."
        )
    begin_run()
    if output is not None and not (output / MANIFEST).exists():
        raise ClusterError(
            f"it cannot see the output {output.root}. Give a folder that all workers share, or an s3:// URL."
        )


def unreadable(paths: Sequence[str]) -> list[str]:
    """Return the paths that this process cannot see."""
    return [path for path in paths if not Path(path).exists()]


def require_readable(runner: Runner, items: Iterable[Input]) -> None:
    """Refuse local inputs that the workers of another cluster cannot see."""
    paths = sorted({path for item in items for path in item.paths})
    if not paths:
        return
    for worker, missing in runner.on_each_worker(partial(unreadable, paths)).items():
        if missing:
            raise InputError(
                f"Worker {worker} cannot read {missing[0]}"
                + (f" and {len(missing) - 1:,} more inputs" if missing[1:] else "")
                + ". Put the inputs in a folder that all workers share, or behind a URL."
            )
