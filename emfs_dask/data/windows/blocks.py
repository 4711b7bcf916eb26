"""The task that turns one block of planned windows into features. It runs on a worker."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from emfs_dask.data.windows.cutting import Piece, earliness
from emfs_dask.data.windows.filling import group_rows
from emfs_dask.data.windows.recipe import WindowRecipe
from emfs_dask.data.windows.recordings import Recordings, stream_codes
from emfs_dask.model.windows.recording import sliding_features

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class BlockTask:
    """Computes blocks of windows, each in the order of their first rows."""

    recordings: Recordings
    recipe: WindowRecipe

    def compute(self, pieces: list[Piece], with_features: bool = True) -> Arrays:
        """The windows' features ``x``, their categories' codes, and their first and last rows
        and times.
        """
        parts = []
        for piece, rows in zip(pieces, self._read(pieces, with_features), strict=True):
            part = self._describe(piece, rows)
            if with_features:
                part["x"] = self._features(piece, rows)
            parts.append(part)
        block = _join(parts)
        order = np.argsort(block.pop("position"), kind="stable")
        return {name: values[order] for name, values in block.items()}

    def features(self, pieces: list[Piece]) -> np.ndarray:
        return self.compute(pieces)["x"]

    def category(self, pieces: list[Piece], name: str, values: np.ndarray) -> np.ndarray:
        """One category's values, without reading the signals."""
        return values[self.compute(pieces, with_features=False)[name]]

    def _read(self, pieces: list[Piece], with_signals: bool) -> list[Arrays]:
        """Each piece's rows. A chunk is read once, and only the rows in use are kept."""
        store = self.recordings.store
        size = store.x.array.chunks[0]
        channels = [self.recordings.channels.index(name) for name in self.recipe.channels]
        readers = defaultdict(list)
        for number, piece in enumerate(pieces):
            for chunk in piece.chunks:
                readers[chunk].append(number)
        found: list[list[Arrays]] = [[] for _ in pieces]
        for chunk in sorted(readers):
            rows = slice(chunk * size, min((chunk + 1) * size, store.shape[0]))
            table = {
                "position": np.arange(rows.start, rows.stop),
                "row": store.numbers["row"][rows].astype(np.int64),
                "time": self.recordings.time(rows),
                "label": self.recordings.codes("label", rows),
            }
            if with_signals:
                table["x"] = store.x[rows].take(channels, axis=1)
            streams = dict(group_rows(self.recordings.streams(rows)))
            for number in readers[chunk]:
                piece = pieces[number]
                at = streams[piece.stream]
                first, last = np.array(piece.rows) - rows.start
                at = at[np.searchsorted(at, first) : np.searchsorted(at, last, side="right")]
                low, high = np.searchsorted(table["time"][at], piece.times)
                at = at[max(0, low - 1) : high + 1]
                found[number].append({name: values[at] for name, values in table.items()})
        return [_join(parts) for parts in found]

    def _describe(self, piece: Piece, rows: Arrays) -> Arrays:
        recipe = self.recipe
        offsets = np.array(piece.windows) * recipe.stride
        start, end = offsets / recipe.rate, (offsets + recipe.samples) / recipe.rate
        elapsed = rows["time"] - piece.origin + earliness(piece.period, recipe)
        first, stop = np.searchsorted(elapsed, start), np.searchsorted(elapsed, end)
        domain, recording = stream_codes(piece.stream)
        return {
            "position": rows["position"][first],
            "label": commonest(rows["label"], first, stop),
            "domain": np.full(len(first), domain),
            "recording": np.full(len(first), recording),
            "first_row": rows["row"][first],
            "last_row": rows["row"][stop - 1],
            "start": piece.origin + start,
            "end": piece.origin + end,
        }

    def _features(self, piece: Piece, rows: Arrays) -> np.ndarray:
        elapsed = rows["time"] - piece.origin
        return sliding_features(self.recipe, elapsed, rows["x"], piece.period, piece.windows)


def commonest(codes: np.ndarray, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """The commonest code in each range of rows. Having no label (-1) competes too."""
    best, most = np.full(len(first), -1), np.zeros(len(first), dtype=np.intp)
    for code, at in group_rows(codes):
        count = np.searchsorted(at, stop) - np.searchsorted(at, first)
        best[count > most] = code
        most = np.maximum(most, count)
    return best


def _join(parts: list[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
