"""Statistical and spectral features of evenly sampled windows, and their names."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.fft import rfft

_PERCENTILES = {"min": 0, "p10": 10, "p25": 25, "median": 50, "p75": 75, "p90": 90, "max": 100}
_N_BANDS = 6
_LEAST_POWER = 1e-16  # keeps the logarithm finite for a constant channel


def feature_names(channels: Sequence[str], samples: int, rate: float) -> list[str]:
    hertz = [(edge - 1) * rate / samples for edge in _band_edges(samples)]
    kinds = [
        "mean",
        "std",
        "skew",
        *_PERCENTILES,
        *(f"power_{low:.3g}-{high:.3g}Hz" for low, high in pairwise(hertz)),
    ]
    names = [f"{channel}_{kind}" for channel in channels for kind in kinds]
    return names + [f"{channels[a]}_{channels[b]}_corr" for a, b in axis_pairs(channels)]


def axis_pairs(channels: Sequence[str]) -> np.ndarray:
    """The xy, yz and xz pairs of every three channels whose names differ only in that letter."""
    position = {name: i for i, name in enumerate(channels)}
    pairs = []
    for name in channels:
        for at, letter in enumerate(name):
            if letter in "xX":
                axes = "xyz" if letter == "x" else "XYZ"
                x, y, z = (position.get(name[:at] + axis + name[at + 1 :]) for axis in axes)
                if y is not None and z is not None:
                    pairs += [(x, y), (y, z), (x, z)]
    return np.array(pairs, dtype=np.intp).reshape(-1, 2)


def window_features(windows: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """(windows, channels, samples) to (windows, features) float32, in the order of the names.

    ``pairs`` holds the channels to correlate. A constant channel has no skew and no correlation.
    """
    windows = np.ascontiguousarray(windows, dtype=np.float64)
    samples = windows.shape[2]
    ordered = np.sort(windows, axis=2)
    mean = windows.mean(axis=2, keepdims=True).clip(ordered[..., :1], ordered[..., -1:])
    centred = windows - mean
    std = np.sqrt(np.vecdot(centred, centred) / samples)
    scores = centred / np.where(std > 0, std, 1)[..., None]
    simple = [mean[..., 0], std, np.vecdot(scores * scores, scores) / samples]
    by_channel = np.dstack([*simple, _percentiles(ordered), _log_band_power(centred)])
    correlations = np.vecdot(scores[:, pairs[:, 0]], scores[:, pairs[:, 1]]) / samples
    return np.hstack([by_channel.reshape(len(windows), -1), correlations], dtype=np.float32)


def _percentiles(ordered: np.ndarray) -> np.ndarray:
    """As ``np.percentile``, which takes several times as long as the one sort."""
    rank = np.array(list(_PERCENTILES.values())) / 100 * (ordered.shape[2] - 1)
    low, high = ordered[..., np.floor(rank).astype(int)], ordered[..., np.ceil(rank).astype(int)]
    return low + (high - low) * (rank % 1)


def _band_edges(samples: int) -> list[int]:
    """Each band's first Fourier bin, and the end. Bands are octaves below half the rate."""
    top = samples // 2
    edges = [1]
    for octave in reversed(range(_N_BANDS)):
        edges.append(max(edges[-1] + 1, round(top / 2**octave) + 1))
    return edges


def _log_band_power(centred: np.ndarray) -> np.ndarray:
    """The logarithm of the variance that lies in each band, under a Hann taper."""
    samples = centred.shape[2]
    taper = np.sin(np.pi * np.arange(samples) / samples) ** 2
    spectrum = rfft(centred * taper, axis=2)
    power = spectrum.real**2 + spectrum.imag**2
    if samples % 2 == 0:
        power[..., -1] /= 2  # the one bin with no mirror image
    bands = np.add.reduceat(power, _band_edges(samples)[:-1], axis=2)
    return np.log(bands * (2 / (samples * (taper @ taper))) + _LEAST_POWER)
