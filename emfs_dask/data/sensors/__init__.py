"""Loaders that turn public data sets, in their original layouts, into tables of rows."""
