"""Getting ready to draw a report while the command that ends with one is still starting."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from emfs_dask.report.second_core import drawing_on_a_second_core


def ends_with_a_report(command: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(command)
    def prepared(**options: Any) -> Any:
        with drawing_on_a_second_core(not (options.get("no_report") or options.get("plan"))):
            return command(**options)

    return prepared
