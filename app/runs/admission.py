"""What a worker must show before it takes tasks."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from embercube.cluster.runner import ClusterError
from embercube.runs.output import MANIFEST, Output
from embercube.version import VERSION


@lru_cache(maxsize=16)
def admit(version: str, output: Output | None, run: str) -> None:
    """Refuse a worker with another release, or one that cannot reach the output. Checked once a `run`."""
    if version != VERSION:
        raise ClusterError(
            f"it has embercube version {VERSION} and the client has version {version}. "
            "Install the same version everywhere."
        )
    if output is not None and not (output / MANIFEST).exists():
        raise ClusterError(
            f"it cannot see the output {output.root}. Give a folder that all workers share, or an s3:// URL."
        )


def unreadable(paths: Sequence[str]) -> list[str]:
    """Return the paths that this process cannot see."""
    return [path for path in paths if not Path(path).exists()]
