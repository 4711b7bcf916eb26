"""From the ``sample_domain`` of rows to predict, to the codes by which a model tells them apart."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emfs_dask.engine.columns import count_values, factorize
from emfs_dask.errors import AdaptationWarning, InputError
from emfs_dask.estimators.inputs import is_target_id, plain_id

_ADAPT = (
    "They get the model that all targets share, which may be far worse than one of their own. "
    "Add their target with adapt_to (emfs adapt on the command line)."
)


@dataclass(frozen=True)
class Routes:
    """The codes count the sources, then one for the rows of no named target, then those targets.

    Attributes
    ----------
    targets : their names. Empty if the model has one unnamed target, or none.
    default : the target of rows that come with no ``sample_domain``, or None
    takes_any : whether a model with no named target accepts ids that it has never seen
    means : (codes, columns), which ``missing="mean"`` fills in, if the targets have their own
    """

    sources: Sequence[Any] = ()
    targets: Sequence[Any] = ()
    default: Any = None
    takes_any: bool = False
    means: np.ndarray | None = None

    def codes(self, ids: Any, n_rows: int) -> np.ndarray:
        if ids is None:
            return np.full(n_rows, self._known.get(self.default, len(self.sources)))
        of_row, distinct = factorize(np.asarray(ids))
        if (of_row < 0).any():
            raise InputError("sample_domain lacks the domain of some rows.")
        known, names = self._known, [self._meant(value) for value in distinct]
        for name in names:
            if not (name in known or is_target_id(name) or self.targets or self.takes_any):
                raise InputError(
                    f"sample_domain holds the source {name!r}, but the fit saw only "
                    f"{list(self.sources)}. A negative id means the target. A new domain needs a "
                    "new fit, or adapt_to."
                )
        return np.array([known.get(name, len(self.sources)) for name in names])[of_row]

    def code_of(self, name: Any) -> int:
        """Of one domain. None stands for the rows that come with no ``sample_domain``."""
        return int(self.codes(None if name is None else [name], 1)[0])

    def warn_of_unknown_targets(self, ids: Any) -> None:
        """Here, and not in a task, where nobody would see the warning."""
        if not self.targets:
            return
        message, listed = None, _listed(self.targets)
        if ids is None and self.default is None:
            message = f"No sample_domain says which of the targets, {listed}, these rows are of."
        elif ids is not None:
            found = count_values(ids) if getattr(ids, "shape", ()) else [ids]
            if unknown := [name for name in map(self._meant, found) if name not in self._known]:
                message = f"The rows of {_listed(unknown)} are of none of the targets, {listed}."
        if message:
            warnings.warn(f"{message} {_ADAPT}", AdaptationWarning, stacklevel=5)

    def _meant(self, value: Any) -> Any:
        """A negative id means the target, if there is only one."""
        is_only = len(self.targets) == 1 and is_target_id(value)
        return self.targets[0] if is_only else plain_id(value)

    @property
    def _known(self) -> dict[Any, int]:
        """A name that a source and a target both have means the target."""
        codes = {name: code for code, name in enumerate(self.sources)}
        return codes | {name: code for code, name in enumerate(self.targets, len(self.sources) + 1)}


def _listed(names: Sequence[Any]) -> str:
    more = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
    return ", ".join(map(repr, names[:8])) + more
