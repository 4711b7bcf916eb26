"""The field sets: natural shifts between people, devices, sites and years."""

import json
from functools import lru_cache

import numpy as np
import pandas as pd
from measure import data_folder

from emfs_dask.data.images import Task
from emfs_dask.model.windows.features import window_features


def listing(task):
    """The entries of ``tasks.json`` for "classification" or "regression"."""
    entries = json.loads((data_folder() / "field" / "tasks.json").read_text())
    return {name: entry for name, entry in entries.items() if entry["task"] == task}


@lru_cache(maxsize=1)
def read_set(file):
    """A dict of ``X``, ``y``, ``domain`` and more. Text is one-hot, and windows become features."""
    path = data_folder() / "field" / file
    if path.suffix == ".parquet":
        frame = pd.read_parquet(path)
        x = pd.get_dummies(frame.drop(columns=["y", "domain"])).to_numpy(np.float32)
        return {"X": x, "y": frame["y"].to_numpy(), "domain": frame["domain"].to_numpy(str)}
    data = dict(np.load(path))
    if data["X"].ndim == 3:
        channels = [str(number) for number in range(data["X"].shape[1])]
        pieces = np.array_split(data["X"], len(data["X"]) // 500)
        data["X"] = np.vstack([window_features(piece, channels) for piece in pieces])
    return data | {"X": data["X"].astype(np.float32)}


def pair_task(suite, data, pair, in_source=True, in_target=True):
    """Several sources are pooled, and missing values take the source's median."""
    source = np.isin(data["domain"], pair["source"]) & in_source
    target = np.isin(data["domain"], pair["target"]) & in_target
    x = data["X"]
    if np.isnan(x).any():
        x = np.where(np.isnan(x), pd.DataFrame(x[source]).median().fillna(0).to_numpy("f4"), x)
    name = f"{pair['source'][0] if len(pair['source']) == 1 else 'others'}->{pair['target'][0]}"
    return Task(suite, name, x[source], data["y"][source], x[target], data["y"][target])


def field_tasks(kind, sets=None):
    """Spectrometers measured the same samples, so only their targets have those marked test."""
    for suite, entry in listing(kind).items():
        if not sets or suite in sets:
            data = read_set(entry["file"])
            is_test = data["split"] == "test" if "split" in data else None
            masks = () if is_test is None else (~is_test, is_test)
            yield from (pair_task(suite, data, pair, *masks) for pair in entry["pairs"])
