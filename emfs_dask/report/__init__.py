"""What a fit found, as `Findings`, as plots and as one HTML page. Nothing here fits a model."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from emfs_dask.report.examining import examine as examine
    from emfs_dask.report.findings import load_findings as load_findings
    from emfs_dask.report.page import write_report as write_report
    from emfs_dask.report.plots.domains import *  # noqa: F403
    from emfs_dask.report.plots.fitting import *  # noqa: F403
    from emfs_dask.report.plots.predictions import *  # noqa: F403

_PLOTS = {
    "domains": "column_shifts domains importances pixels sources",
    "predictions": "changes class_shares confidence confusion outputs timeline",
    "fitting": "features rounds scores",
}
# Imported on first use, so that a fit without a report does not wait for matplotlib.
_MODULES = {
    "examine": "examining",
    "load_findings": "findings",
    "write_report": "page",
    **{f"plot_{name}": f"plots.{file}" for file, own in _PLOTS.items() for name in own.split()},
}
__all__ = [*_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
