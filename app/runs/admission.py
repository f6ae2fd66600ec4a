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


def _require_paths(paths: Sequence[str]) -> None:
    if missing := [path for path in paths if not Path(path).exists()]:
        more = f" and {len(missing) - 1:,} more inputs" if missing[1:] else ""
        raise ClusterError(
            f"it cannot read {missing[0]}{more}. Put the inputs in a folder that all workers share, or "
            "behind a URL."
        )


def require_readable(runner: Runner, items: Iterable[Input]) -> None:
    """Refuse local inputs that the workers of another cluster cannot see."""
    if paths := sorted({path for item in items for path in item.paths}):
        runner.require_of_workers(partial(_require_paths, paths), InputError)


def _require_folder(folder: str) -> None:
    if not Path(folder).is_dir():
        raise ClusterError("it is on another machine. Give `out`, a folder or URL that all workers reach.")


def require_same_machine(runner: Runner, folder: str) -> None:
    """Refuse workers that cannot see one of the client's temporary folders."""
    runner.require_of_workers(partial(_require_folder, folder), InputError)
