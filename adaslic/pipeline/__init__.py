"""Dask: blocks, stages, methods, analysis and cohorts."""
