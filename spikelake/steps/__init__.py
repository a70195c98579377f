"""Keys, what is stale, and running on Dask."""
