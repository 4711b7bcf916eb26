"""Rows, maps, checkpoints and models in Zarr."""
