"""From readings in memory to windows' features, for files, arrays and streams alike."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from emfs_dask.errors import InputError, StoreError
from emfs_dask.model.base import steps
from emfs_dask.model.offsets import Offsets
from emfs_dask.model.windows.features import FEATURE_SET, feature_names, window_features

FEWEST_SAMPLES = 12  # two for each frequency band
TRIAL_SAMPLES = 128  # the fewest for which each frequency band is a whole octave
SECONDS_IN = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "days": 86400.0}
_VALUES_AT_ONCE = 2**17  # the temporary arrays stay in the processor's cache
MARGIN = 10  # the samples on each side that the low-pass filter reaches
ROUNDING = 1e-6  # of a time in seconds since 1970
MOST_UPSAMPLING, MOST_DOWNSAMPLING = 20, 1e5


@dataclass(frozen=True)
class WindowShape:
    """What decides a window's features, however the recording was read.

    Attributes
    ----------
    length, step : a window's duration and the time between two starts, in seconds. Both are
        rounded to whole samples. They are None if each trial makes one row.
    rate : samples a second, to which every recording is resampled
    max_gap : the longest time between two readings that is filled, in seconds
    channels : the sensor columns, in the order of the features
    feature_set : the version of the features' definitions
    """

    length: float | None
    step: float | None
    rate: float
    max_gap: float
    channels: tuple[str, ...]
    feature_set: int = field(default=FEATURE_SET, kw_only=True)

    def __post_init__(self) -> None:
        if self.feature_set not in range(1, FEATURE_SET + 1):
            raise StoreError(
                f"These windows have feature set {self.feature_set}, and this version of "
                f"emfs-dask computes sets 1 to {FEATURE_SET}: upgrade emfs-dask."
            )

    @property
    def is_trial(self) -> bool:
        return self.length is None

    @property
    def samples(self) -> int:
        """The samples in a window. For trials, the number that the bands are named by."""
        return round(self.length * self.rate) if self.length else TRIAL_SAMPLES

    @property
    def stride(self) -> int:
        return max(1, round((self.step or 0) * self.rate))

    @property
    def n_overlaps(self) -> int:
        """How many of the next windows share samples with a window."""
        return 0 if self.is_trial else (self.samples - 1) // self.stride

    @property
    def longest_step(self) -> float:
        return longest_step(self.max_gap, self.rate)

    @property
    def names(self) -> list[str]:
        names = feature_names(self.channels, self.samples, self.rate, self.feature_set)
        return names + ["duration"] * self.is_trial

    def count_windows(self, n_samples: Any) -> Any:
        """In a run of so many samples, or in each of several. It is under 1 if there is none."""
        return (n_samples - self.samples) // self.stride + 1


@dataclass(frozen=True)
class WindowInput(WindowShape):
    """The windows that a model takes.

    Attributes
    ----------
    columns : the recipe's entry of that name: how the files were read
    places : (the model's columns,), their positions among the windows' features
    """

    columns: Mapping[str, Any]
    places: np.ndarray

    @classmethod
    def of(
        cls, recipe: Mapping[str, Any], names: Sequence[str] | None, n_columns: int
    ) -> WindowInput:
        """``names`` are the model's columns. One that has no names takes all the features."""
        own = {one.name: recipe[one.name] for one in fields(WindowShape)}
        own["channels"] = tuple(own["channels"])
        places = _places(WindowShape(**own), tuple(names or ()))
        if len(places) != n_columns or places.min() < 0:
            raise InputError(
                f"The model's {n_columns:,} columns are not features of these windows."
            )
        return cls(**own, columns=recipe["columns"], places=places)

    def factors(self, names: Sequence[str]) -> np.ndarray:
        """What columns with these names are multiplied by, as they would be in a file."""
        given = {name.casefold(): f for name, f in self.columns.get("multiply", {}).items()}
        return np.array([given.get(name.casefold(), 1.0) for name in names])


@lru_cache(maxsize=16)
def _places(shape: WindowShape, names: tuple[str, ...]) -> np.ndarray:
    """Of these names among the shape's, with -1 for one that is not there."""
    features = shape.names
    known = {name: place for place, name in enumerate(features)}
    return np.array([known.get(name, -1) for name in names] if names else range(len(features)))


def longest_step(max_gap: float, rate: float) -> float:
    """The time between two rows beyond which there is a gap. A slow sensor's usual step is none."""
    return max(max_gap + ROUNDING, 1.5 / rate if rate else 0)


def fill_holes(time: np.ndarray, x: np.ndarray, max_gap: float) -> np.ndarray:
    """Interpolate each NaN in place, if it lies between readings at most ``max_gap`` apart.

    Returns the last row that each row's values come from.
    """
    restarts = np.cumsum(np.diff(time, prepend=time[:1]) < 0)
    last_needed, absent = np.arange(len(x)), np.isnan(x)
    for channel in np.flatnonzero(absent.any(axis=0)):
        holes, known = np.flatnonzero(absent[:, channel]), np.flatnonzero(~absent[:, channel])
        following = np.searchsorted(known, holes)
        inside = (following > 0) & (following < len(known))
        holes, before, after = holes[inside], known[following[inside] - 1], known[following[inside]]
        span = time[after] - time[before]
        share = np.divide(time[holes] - time[before], span, out=np.zeros(len(span)), where=span > 0)
        share[(restarts[before] != restarts[after]) | (span > max_gap + ROUNDING)] = np.nan
        x[holes, channel] = (1 - share) * x[before, channel] + share * x[after, channel]
        last_needed[holes] = np.maximum(last_needed[holes], after)
    return last_needed


def as_stored(x: np.ndarray) -> np.ndarray:
    """Readings rounded as a file's are in a row store, so that both give the same features."""
    rounded, offsets = Offsets(x.shape[1]).subtract(x)
    return rounded + offsets if offsets.any() else rounded


def count_samples(duration: np.ndarray | float, rate: float) -> np.ndarray:
    """The samples in a run. The last one may lie up to 0.4 samples after the run's last row."""
    return np.floor(duration * rate + 0.4) + 1


def sliding_features(
    recipe: WindowShape, elapsed: np.ndarray, x: np.ndarray, period: float, windows: range
) -> np.ndarray:
    """Some windows of a run, in the dtype of ``x``.

    Parameters
    ----------
    elapsed : (rows,), the seconds of the (rows, channels) ``x`` since the run's start
    period : the run's mean time between rows
    """
    factor, stride = oversampling(period, recipe.rate), recipe.stride
    values_each = len(recipe.channels) * max(recipe.samples, stride * factor)
    parts = []
    for some in steps(windows.start, windows.stop, max(1, _VALUES_AT_ONCE // values_each)):
        samples = range(some.start * stride, (some.stop - 1) * stride + recipe.samples)
        signal = resample(elapsed, x, samples, recipe.rate, factor)
        views = sliding_window_view(signal, recipe.samples, axis=0)[::stride]
        parts.append(window_features(views, recipe.channels, recipe.feature_set, x.dtype))
    return np.concatenate(parts)


def trial_features(
    recipe: WindowShape, elapsed: np.ndarray, x: np.ndarray, period: float, samples: int
) -> np.ndarray:
    """As `sliding_features`, for a trial of so many samples. The last feature is its duration."""
    signal = resample(elapsed, x, range(samples), recipe.rate, oversampling(period, recipe.rate))
    # With a power of two, each band is the same octave whatever the trial's length.
    size = max(TRIAL_SAMPLES, 1 << (samples - 1).bit_length())
    found = window_features(signal.T[None], recipe.channels, recipe.feature_set, x.dtype, size)
    return np.column_stack([found, np.array([samples / recipe.rate], x.dtype)])


def oversampling(period: float, rate: float) -> int:
    """How many times finer than ``rate`` a grid must be to hold readings ``period`` apart.

    Readings at a whole multiple of the rate lie on that grid. Others get a grid twice as fine as
    they are, so that interpolating does not itself fold high frequencies down.
    """
    ratio = round(1 / (period * rate), 6)
    if ratio < 1.05:
        return 1
    return round(ratio) if abs(ratio - round(ratio)) < 0.001 else math.ceil(2 * ratio)


def resample(
    time: np.ndarray, x: np.ndarray, samples: range, rate: float, factor: int
) -> np.ndarray:
    """The signal at the times ``samples / rate``, as (samples, channels) float64.

    With a ``factor`` above 1, frequencies that the rate cannot hold are filtered out first.
    Beyond its ends the signal keeps its first and last values.
    """
    if factor == 1:
        return _interpolate(time, x, np.arange(samples.start, samples.stop) / rate)
    fine = np.arange((samples.start - MARGIN) * factor, (samples.stop + MARGIN) * factor)
    signal = _interpolate(time, x, fine / (rate * factor))
    taps = _low_pass(factor)
    return sliding_window_view(signal, len(taps), axis=0)[::factor] @ taps


@lru_cache(maxsize=16)
def _low_pass(factor: int) -> np.ndarray:
    """The filter of SciPy's ``resample_poly``, which a server need not import."""
    steps = np.arange(-MARGIN * factor, MARGIN * factor + 1)
    taps = np.sinc(steps / factor) * np.kaiser(len(steps), 5.0)
    return taps / taps.sum()


def _interpolate(time: np.ndarray, x: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """``np.interp`` for all channels at once."""
    after = np.searchsorted(time, grid, side="right").clip(1, len(time) - 1)
    span = time[after] - time[after - 1]
    share = np.divide(grid - time[after - 1], span, out=np.ones(len(grid)), where=span > 0)
    signal = x[after - 1].astype(np.float64)
    change = x[after] - signal
    # Rounding gives back readings that lie on the grid exactly, whatever their times' last bits.
    change *= share.clip(0, 1).round(4)[:, None]
    signal += change
    return signal
