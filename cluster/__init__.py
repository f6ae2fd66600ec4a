"""Tasks on Dask: the embedded cluster, bounded submission, thread limits and progress."""

import gc


def collect_rarely() -> None:
    """Spare a process of our own the garbage collections that would slow its imports."""
    gc.set_threshold(20_000)
