"""Each plot takes `Findings`, draws on ``ax`` or on a new figure, and returns the axes."""

from emfs_dask.report.plots.domains import (
    plot_column_shifts,
    plot_domains,
    plot_pixels,
    plot_sources,
)
from emfs_dask.report.plots.fitting import plot_features, plot_rounds
from emfs_dask.report.plots.outputs import plot_outputs
from emfs_dask.report.plots.predictions import (
    plot_changes,
    plot_class_shares,
    plot_confidence,
    plot_confusion,
)

__all__ = [
    "plot_changes",
    "plot_class_shares",
    "plot_column_shifts",
    "plot_confidence",
    "plot_confusion",
    "plot_domains",
    "plot_features",
    "plot_outputs",
    "plot_pixels",
    "plot_rounds",
    "plot_sources",
]
