"""Write an answer beside its place, so that it appears only when it is whole."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from embercube.zarr_store.location import Location


@contextmanager
def scratch_path(target: Location) -> Iterator[Path]:
    """Yield a free path, on the target's own disk if it has one, and remove what is left there."""
    folder = Path(target.address).parent if target.is_local else None
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".embercube-", dir=folder) as scratch:
        yield Path(scratch, "draft")


@contextmanager
def draft_of(target: Location) -> Iterator[Path]:
    """Yield the path of a file to write, which then replaces the target."""
    with scratch_path(target) as draft:
        yield draft
        if target.is_local:
            draft.replace(target.address)
        else:
            target.upload(draft)
