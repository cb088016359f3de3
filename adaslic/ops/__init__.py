"""NumPy and numba on one block. Nothing here knows of Dask, Zarr or files."""
