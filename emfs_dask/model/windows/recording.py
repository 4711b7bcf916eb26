"""From one recording in memory to a model's input, by the recipe of its training windows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from emfs_dask.errors import InputError, StoreError
from emfs_dask.model.base import steps
from emfs_dask.model.windows.features import FEATURE_SET, feature_names, window_features
from emfs_dask.model.windows.resampling import oversampling, resample

FEWEST_SAMPLES = 12  # two for each frequency band
TRIAL_SAMPLES = 128  # the fewest for which each frequency band is a whole octave
SECONDS_IN = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "days": 86400.0}
_VALUES_AT_ONCE = 2**17


@dataclass(frozen=True)
class WindowInput:
    """What a stored recipe says about the windows of a model.

    Attributes
    ----------
    samples, stride : in a window, and between two starts. With trials, ``stride`` is None.
    columns : the recipe's entry of that name: how the files were read
    places : (the model's columns,), their positions among the windows' features
    """

    channels: tuple[str, ...]
    rate: float
    samples: int
    stride: int | None
    max_gap: float
    feature_set: int
    columns: Mapping[str, Any]
    places: np.ndarray

    @classmethod
    def of(
        cls, recipe: Mapping[str, Any], names: Sequence[str] | None, n_columns: int
    ) -> WindowInput:
        """``names`` are the model's columns. One that has no names takes all the features."""
        channels, rate, feature_set = (
            tuple(recipe["channels"]),
            recipe["rate"],
            recipe["feature_set"],
        )
        if feature_set > FEATURE_SET:
            raise StoreError(f"These windows have feature set {feature_set}: upgrade emfs-dask.")
        samples, stride = TRIAL_SAMPLES, None
        if recipe["length"]:
            samples, stride = round(recipe["length"] * rate), max(1, round(recipe["step"] * rate))
        known = _places(channels, samples, rate, feature_set, stride is None)
        places = np.array([known.get(name, -1) for name in (known if names is None else names)])
        if len(places) != n_columns or places.min() < 0:
            raise InputError(
                f"The model's {n_columns:,} columns are not among the {len(known):,} features of "
                "these windows."
            )
        gap, columns = recipe["max_gap"], recipe["columns"]
        return cls(channels, rate, samples, stride, gap, feature_set, columns, places)

    def factors(self, names: Sequence[str]) -> np.ndarray:
        """What columns with these names are multiplied by, as they would be in a file."""
        given = {name.casefold(): f for name, f in self.columns.get("multiply", {}).items()}
        return np.array([given.get(name.casefold(), 1.0) for name in names])

    def features(self, elapsed: np.ndarray, x: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """From complete (rows, channels) and their seconds since the first, to a row a window."""
        n_samples = int(elapsed[-1] * self.rate + 0.4) + 1  # as `cutting` counts them
        least = self.samples if self.stride else FEWEST_SAMPLES
        if n_samples < least:
            raise InputError(
                f"These {len(x):,} rows last {n_samples / self.rate:g} s, but the model needs "
                f"{least / self.rate:g} s, which is {least:,} rows at {self.rate:g} Hz."
            )
        factor = oversampling(elapsed[-1] / (len(x) - 1), self.rate)
        if self.stride is None:
            signal = resample(elapsed, x, range(n_samples), self.rate, factor)
            size = max(TRIAL_SAMPLES, 1 << (n_samples - 1).bit_length())
            found = window_features(signal.T[None], self.channels, self.feature_set, dtype, size)
            return np.append(found, np.array([[n_samples / self.rate]], dtype), 1)[:, self.places]
        n_windows, parts = (n_samples - self.samples) // self.stride + 1, []
        values_each = len(self.channels) * max(self.samples, self.stride * factor)
        for some in steps(0, n_windows, max(1, _VALUES_AT_ONCE // values_each)):
            span = range(some.start * self.stride, (some.stop - 1) * self.stride + self.samples)
            signal = resample(elapsed, x, span, self.rate, factor)
            views = sliding_window_view(signal, self.samples, axis=0)[:: self.stride]
            parts.append(window_features(views, self.channels, self.feature_set, dtype))
        return np.concatenate(parts)[:, self.places]


@lru_cache(maxsize=16)
def _places(
    channels: tuple[str, ...], samples: int, rate: float, feature_set: int, of_trials: bool
) -> dict[str, int]:
    names = feature_names(channels, samples, rate, feature_set) + ["duration"] * of_trials
    return {name: place for place, name in enumerate(names)}
