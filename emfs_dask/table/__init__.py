"""The one form that rows have between an input and a fit: a lazy Table, read as Blocks."""
