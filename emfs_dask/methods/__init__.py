"""The algorithms, written on top of the engine."""
