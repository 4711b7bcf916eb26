"""Small synthetic recordings for the tests of windows."""

import numpy as np
import pandas as pd


def recording(seconds, rate=20, start=0.0, seed=0, **columns):
    """Noise on three channels, with a time column ``t`` and any constant ``columns``."""
    n = round(seconds * rate)
    x = np.random.default_rng(seed).normal(size=(n, 3)).astype(np.float32)
    frame = pd.DataFrame(x, columns=["acc_x", "acc_y", "acc_z"])
    return frame.assign(t=start + np.arange(n) / rate, **columns)


def messy_recordings(seed):
    """Interleaved people at several rates, with jitter, gaps, holes and unlabelled rows."""
    rng = np.random.default_rng(seed)
    frames = []
    for number, rate in enumerate([20, 40, 57]):
        frame = recording(30, rate, seed=seed + number, who=f"p{number}")
        frame["t"] += rng.uniform(-0.1, 0.1, len(frame)) / rate
        stage = np.searchsorted(np.sort(rng.uniform(0, 30, 4)), frame["t"])
        frame["activity"] = np.array(["walk", None, "run", "sit", "walk"], dtype=object)[stage]
        frame.loc[rng.random(len(frame)) < 0.05, "acc_y"] = np.nan
        frame.loc[frame["t"].between(*rng.uniform(0, 28) + np.array([0, 1])), "acc_z"] = np.nan
        frames.append(frame[~frame["t"].between(*rng.uniform(0, 28) + np.array([0, 0.7]))])
    return pd.concat(frames).sort_values("t", ignore_index=True)


def collect(windows):
    """All the features as a frame, and where each window lies with its label."""
    batches = list(windows.batches())
    x = pd.DataFrame(np.concatenate([batch.x for batch in batches]), columns=windows.names)
    where = pd.concat([b.where.assign(label=b.labels) for b in batches], ignore_index=True)
    return x, where
