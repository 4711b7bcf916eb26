"""File readers, sensor windows and benchmark loaders."""
