"""Predicting while the samples arrive, with NumPy alone and in bounded memory."""

from __future__ import annotations

import math
from collections import deque
from typing import TYPE_CHECKING, Any

import numpy as np

from emfs_dask.errors import InputError
from emfs_dask.model.categories import is_one_id
from emfs_dask.model.smoothing import UNSMOOTHED, Messages, Series
from emfs_dask.model.windows.live import LiveWindows, Ready
from emfs_dask.model.windows.recording import WindowInput

if TYPE_CHECKING:
    from emfs_dask.model.fitted import FittedModel

_RECENT_WINDOWS, _LEAST_WINDOWS = 100, 30
_MOST_FAR = 1 / 3  # of those windows. Without drift it is about a twentieth.


class Stream:
    """One live recording. Get it from the ``stream`` of a model.

    Its predictions are those of ``predict_sequence(..., causal=True)`` on the whole recording,
    however that is cut into packets. Give each recording its own stream.

    Attributes
    ----------
    starts : (windows,) when the windows that `push` last returned began, in seconds
    probabilities : (windows, classes) theirs; None for a regression
    drift : the share of the last 100 windows that lie far from all rows that the model was adapted
        to, or else from its source. It is None before 30 windows, and for a model of format 1 or 2.
    drifted : whether that share is over a third. If so, adapt again.
    """

    def __init__(
        self, model: FittedModel, windows: WindowInput, sample_domain: Any, rate: float | None
    ) -> None:
        if not (sample_domain is None or is_one_id(sample_domain)):
            raise InputError("A stream is of one domain, so sample_domain is one id.")
        if windows.is_trial or windows.columns.get("markers"):
            raise InputError("This model takes whole trials or events. Use predict_windows.")
        if rate is not None and not 0 < rate < math.inf:
            raise InputError(f"rate must be a positive number, not {rate!r}.")
        self._model, self._domain = model, sample_domain if model.takes_domains else None
        self._route = model.route(self._domain)
        model.warn_of_unknown([self._domain])
        self._windows = LiveWindows(windows, rate)
        self._filter = model.smoother(causal=True) if model.smoothing else UNSMOOTHED
        self._messages: Messages = {}
        self._recent: deque[np.ndarray] = deque(maxlen=_RECENT_WINDOWS)
        self._values = self._no_values = np.zeros((0, model.outputs.count))
        self._nothing = model.outputs.choose(self._values)
        self.starts = self._no_starts = np.zeros(0)

    def push(self, samples: Any, time: Any = None) -> np.ndarray:
        """The predictions of the windows that these samples complete, which may be none.

        Parameters
        ----------
        samples : (rows, channels) or a frame, as for ``window_features``; or one reading, as
            (channels,) or a frame's row. A NaN is filled up to the recipe's ``max_gap``, and is
            otherwise a gap.
        time : (rows,) when each was taken, by default from a frame's time column. After a gap, or
            a step back, the windows and the smoothing start afresh. Without times, the rows are
            evenly spaced: that suits a device that stamps packets on arrival.
        """
        return self._predict(self._windows.push(samples, time))

    def flush(self) -> np.ndarray:
        """End the recording, as a gap does, and predict the windows that waited for more samples.

        Those wait for a filled reading, or for ten more samples if the rate is being lowered.
        """
        return self._predict(self._windows.flush())

    @property
    def probabilities(self) -> np.ndarray | None:
        return None if self._model.outputs.classes is None else self._values

    @property
    def drift(self) -> float | None:
        profile = self._model.result(self._route).profile
        if profile is None or profile.novelty is None or len(self._recent) < _LEAST_WINDOWS:
            return None
        domains = np.full(len(self._recent), min(self._route, len(self._model.sources)))
        scaled = profile.embedding.scale(np.array(self._recent), domains)
        return float(profile.novelty.has_drifted(scaled).mean())

    @property
    def drifted(self) -> bool:
        return (self.drift or 0) > _MOST_FAR

    def _predict(self, ready: list[Ready]) -> np.ndarray:
        if not ready:
            self.starts, self._values = self._no_starts, self._no_values
            return self._nothing
        found = []
        for features, _, run in ready:
            values = self._model.apply(self._remembering, features, self._domain)
            series = Series(values, np.full(len(values), run))
            self._messages = {run: self._messages[run]} if run in self._messages else {}
            past = self._filter.sweep(series, self._messages)
            found.append(self._filter.result(series, past, None))
        self.starts = np.concatenate([own.starts for own in ready])
        self._values = np.concatenate(found)
        return self._model.outputs.choose(self._values)

    def _remembering(self, x: np.ndarray, routes: np.ndarray) -> np.ndarray:
        self._recent.extend(x[-_RECENT_WINDOWS:].copy())
        return self._model.values(x, routes)
