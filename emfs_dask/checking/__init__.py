"""Judging a fitted model on a batch of rows, with labels or without. See ``docs/checking.md``."""
