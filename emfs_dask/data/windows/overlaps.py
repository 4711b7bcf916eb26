"""Notice files that cover the same time, and that nothing tells apart but their names."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Hashable
from itertools import pairwise

import numpy as np

from emfs_dask.errors import AdaptationWarning


class Overlaps:
    """Such files may be two sensors of one recording, which would pass for two recordings."""

    def __init__(self) -> None:
        self._spans: dict[Hashable, dict[str, tuple[float, float]]] = defaultdict(dict)

    def add(self, identity: Hashable, file: str, time: np.ndarray) -> None:
        """``identity`` is all that the user has said about these rows, such as their domain."""
        if len(time := time[np.isfinite(time)]):
            first, last = self._spans[identity].get(file, (np.inf, -np.inf))
            self._spans[identity][file] = min(first, time.min()), max(last, time.max())

    def warn(self) -> None:
        for spans in self._spans.values():
            for one, other in pairwise(sorted(spans, key=spans.__getitem__)):
                (start, end), (later_start, later_end) = spans[one], spans[other]
                shorter = min(end - start, later_end - later_start)
                if min(end, later_end) - later_start > shorter / 2:
                    warnings.warn(
                        f"{one} and {other} cover the same time, and are read as separate "
                        "recordings of the same channels. If they are different sensors, give "
                        "--join. If they are separate recordings, say so with --recording @file.",
                        AdaptationWarning,
                        stacklevel=2,
                    )
                    return
