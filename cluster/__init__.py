"""Tasks on Dask."""
