"""Bring readings at any times onto an even grid."""

from __future__ import annotations

import math

import numpy as np

MARGIN = 10  # the samples on each side that SciPy's low-pass filter reaches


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
    from scipy.signal import resample_poly  # takes a second to import

    fine = np.arange((samples.start - MARGIN) * factor, (samples.stop + MARGIN) * factor)
    signal = _interpolate(time, x, fine / (rate * factor))
    return resample_poly(signal, 1, factor, axis=0)[MARGIN:-MARGIN]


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
