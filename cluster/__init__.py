"""Tasks on Dask: the embedded cluster, bounded submission, thread limits and progress."""

import gc
import sys
from contextlib import suppress

OPEN_FILES = 4096


def tune_own_process() -> None:
    """Spare a command or an embedded worker most garbage collections, and let it keep more connections."""
    gc.set_threshold(20_000)
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < OPEN_FILES:
            with suppress(ValueError, OSError):
                resource.setrlimit(
                    resource.RLIMIT_NOFILE, (hard if 0 <= hard < OPEN_FILES else OPEN_FILES, hard)
                )
