"""Applying a fitted model to files and row stores, a bounded piece at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from distributed import Client, Future, KilledWorker

from emfs_dask.cluster.checks import check_workers
from emfs_dask.data.predictions import PredictionWriter
from emfs_dask.data.readers import ReadOptions, match_labels, read_batches
from emfs_dask.data.readers.files import find_files
from emfs_dask.data.readers.outside import outside_paths
from emfs_dask.data.readers.table import listing
from emfs_dask.data.windows import WindowBatch, WindowSettings, window_batches
from emfs_dask.data.windows.summary import describe_counts
from emfs_dask.engine.progress import current_progress
from emfs_dask.engine.runner import Runner
from emfs_dask.errors import InputError
from emfs_dask.storage.format import read_header

_MOST_PIECES_IN_FLIGHT = 16


@dataclass(frozen=True)
class _Piece:
    x: np.ndarray
    labels: np.ndarray | None
    kept: pd.DataFrame
    dropped: np.ndarray | None = None


def predict_files(
    model: Any,
    path: str,
    output: str | None,
    options: ReadOptions,
    *,
    windows: WindowSettings | None = None,
    probabilities: bool = False,
    client: Client | None = None,
) -> dict[str, Any]:
    """Write a prediction for each row, or each window, and return counts and the accuracy."""
    if not hasattr(model, "predict"):
        raise InputError(f"A {type(model).__name__} makes no predictions.")
    if probabilities and not hasattr(model, "predict_proba"):
        raise InputError("This model gives no probabilities. Leave out --probabilities.")
    classes = getattr(model, "classes_", None)
    progress = current_progress()
    progress.start("Predicting")
    n_labelled = n_right = 0
    inputs = [path, *outside_paths(options)]
    with PredictionWriter(
        output, classes=classes, inputs=inputs, storage_options=options.storage_options
    ) as writer:
        pieces = _pieces(model, path, options, windows)
        for piece, (predicted, shares) in _in_order(model, pieces, probabilities, client):
            if predicted.ndim == 2:
                further = {f"prediction_{i}": v for i, v in enumerate(predicted.T[1:], 2)}
                writer.write_rows(piece.kept, predicted[:, 0], None, further, dropped=piece.dropped)
            else:
                writer.write_rows(piece.kept, predicted, shares, dropped=piece.dropped)
            if piece.labels is not None and classes is not None:
                n_labelled += int(pd.notna(piece.labels).sum())
                n_right += int((match_labels(piece.labels, classes) == predicted).sum())
            progress.advance()
    return {
        "rows": writer.n_rows,
        "dropped_rows": writer.n_dropped,
        "labelled_rows": n_labelled,
        "accuracy": n_right / n_labelled if n_labelled else None,
    }


def _pieces(
    model: Any, path: str, options: ReadOptions, windows: WindowSettings | None
) -> Iterator[_Piece]:
    recipe = getattr(model, "input_recipe_", {})
    names = getattr(model, "feature_names_in_", None)
    if recipe.get("windows") and not _holds_windows(path, options):
        for cut in window_batches(recipe["windows"], path, options, windows):
            yield _Piece(_features(cut, names), cut.labels, cut.where)
        for line in describe_counts(cut.counts):
            current_progress().note(line)
        return
    if windows not in (None, WindowSettings()):
        raise InputError("The window options need raw recordings and a model fitted on windows.")
    options = options.for_prediction(recipe.get("reader", {}), label=options.label)
    if options.missing == "mean" and options.fill is None:
        raise InputError(
            "--missing mean fills with the means that a fit by `emfs` stores, and this model has "
            "none. Give --missing drop or --missing zero, or fill the gaps first."
        )
    columns = model.n_features_in_ if names is None else list(names)
    for batch in read_batches(path, options, columns=columns):
        yield _Piece(batch.x, batch.labels, batch.kept, batch.dropped)


def _features(cut: WindowBatch, names: np.ndarray | None) -> np.ndarray:
    """The model's columns, which may be only some of the windows' features."""
    if names is None:
        return cut.x
    places = pd.Index(cut.names).get_indexer(names)
    if (places < 0).any():
        raise InputError(f"The windows lack the model's features {listing(names[places < 0])}.")
    return cut.x[:, places]


def _holds_windows(path: str, options: ReadOptions) -> bool:
    first = find_files(path, options.storage_options)[0]
    header = read_header(first.location) if first.is_zarr else None
    return bool(header and header.get("info", {}).get("windows"))


def _in_order(
    model: Any, pieces: Iterable[_Piece], probabilities: bool, client: Client | None
) -> Iterator[tuple[_Piece, tuple[np.ndarray, np.ndarray | None]]]:
    """Each piece with its results. A piece that a worker loses is predicted here instead."""
    if client is None:
        yield from ((piece, _predict(model, piece.x, probabilities)) for piece in pieces)
        return
    runner = Runner(client, check=check_workers(client, []))
    waiting: deque[tuple[_Piece, Future]] = deque()
    shared: list[Future] = []

    def submit(piece: _Piece) -> Future:
        if not shared or shared[0].status != "finished":
            shared[:] = runner.send([model])
        return client.submit(_predict, *shared, *runner.send([piece.x]), probabilities, pure=False)

    def collect() -> tuple[_Piece, Any]:
        piece, future = waiting.popleft()
        try:
            return piece, runner.wait(future)
        except (CancelledError, KilledWorker):
            return piece, _predict(model, piece.x, probabilities)

    for piece in pieces:
        waiting.append((piece, runner.retry("Predicting", partial(submit, piece))))
        if len(waiting) >= _MOST_PIECES_IN_FLIGHT:
            yield collect()
    while waiting:
        yield collect()


def _predict(
    model: Any, x: np.ndarray, probabilities: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    if len(x) == 0:
        none = np.zeros((1, x.shape[1]))
        predicted, shares = _predict(model, none, probabilities)
        return predicted[:0], None if shares is None else shares[:0]
    return model.predict(x), model.predict_proba(x) if probabilities else None
