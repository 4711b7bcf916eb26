"""Small dense problems, solved in one process. NumPy and SciPy only."""
