"""Blocks of rows, the feature sources and their Dask reductions."""
