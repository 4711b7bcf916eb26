"""Nonlinear domain adaptation that is linear in the rows."""
