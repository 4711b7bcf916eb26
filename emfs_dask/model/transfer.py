"""What transfer standards have taught: how a target's instrument reads beside the source's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Transfer:
    """Takes a target's numbers x to ``x * gains + shift + (x - centre) @ left @ right``.

    Attributes
    ----------
    gains : None for a *bridge*, which starts from other columns than the source's
    columns : the positions of the source's columns that it gives
    names : of a bridge's own columns, if they have names
    """

    gains: np.ndarray | None
    shift: np.ndarray
    centre: np.ndarray
    left: np.ndarray
    right: np.ndarray
    columns: Sequence[int] = ()
    names: Sequence[str] | None = None

    @property
    def is_bridge(self) -> bool:
        return self.gains is None

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """A gap stays in its own column, and counts as an ordinary value in the others."""
        mixed = np.where(np.isfinite(x), x - self.centre, 0) @ self.left @ self.right + self.shift
        return mixed if self.gains is None else x * self.gains + mixed

    @property
    def changed(self) -> list[int]:
        """Those of its ``columns`` that it does not pass through."""
        if self.gains is None:
            return list(self.columns)
        moves = (self.gains != 1) | (self.shift != 0) | self.right.any(axis=0)
        return np.compress(moves, self.columns).tolist()

    def leaving(self, alone: np.ndarray) -> Transfer:
        """With the columns of a mask passed through. It is no bridge."""
        assert self.gains is not None
        gains = np.where(alone, 1, self.gains)
        return replace(self, gains=gains, shift=self.shift * ~alone, right=self.right * ~alone)

    def is_like(self, other: Any) -> bool:
        return isinstance(other, Transfer) and np.array_equal(self.shift, other.shift)
