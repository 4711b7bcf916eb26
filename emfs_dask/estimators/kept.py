"""The sample and the sums of the source that an estimator keeps for later targets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from emfs_dask.emfs.source import SourceFit
from emfs_dask.errors import InputError


class KeptSource:
    """What `adapt_to` needs, or a function that reads it. It holds rows, so no pickle gets it."""

    def __init__(self, source: SourceFit | Callable[[], SourceFit] | None = None) -> None:
        self._source = source

    def __bool__(self) -> bool:
        return self._source is not None

    def get(self) -> SourceFit:
        if self._source is None:
            raise InputError(
                "This model holds no source rows, which adapting needs. Load its run's folder "
                "instead of the model's file or a pickle, or save it with with_source=True after "
                "a fit. A model of format 1 must be fitted again."
            )
        self._source = self._source() if callable(self._source) else self._source
        return self._source

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptSource, ()

    def __deepcopy__(self, memo: dict[int, Any]) -> KeptSource:
        return self
