"""Tasks on Dask: the embedded cluster, bounded submission, thread limits and progress."""
