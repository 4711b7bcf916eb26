"""Explicit maps of one block of rows. NumPy only."""
