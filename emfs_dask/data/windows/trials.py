"""One row of features for each trial, however long it is.

A trial is a whole recording. It is sampled at the recipe's rate, like a window, and is not
stretched, so that a frequency means the same in a long trial and a short one.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from emfs_dask.data.readers.names import listing, quoted
from emfs_dask.data.windows.blocks import Arrays, BlockTask, commonest
from emfs_dask.data.windows.cutting import Cut, Piece, count_samples
from emfs_dask.data.windows.filling import group_rows
from emfs_dask.data.windows.recipe import FEWEST_SAMPLES, MOST_SAMPLES, WindowRecipe
from emfs_dask.data.windows.recordings import Recordings, stream_codes
from emfs_dask.errors import InputError
from emfs_dask.model.windows.recording import trial_features


@dataclass
class _Trial:
    first_row: int
    first_time: float
    last_row: int = 0
    last_time: float = np.nan
    n_rows: int = 0
    chunks: list[int] = field(default_factory=list)
    labels: set[int] = field(default_factory=set)


def cut_trials(recordings: Recordings, recipe: WindowRecipe, *, by_label: bool) -> Cut:
    """Plan a piece for each trial. For training, it needs one label."""
    trials = _find_trials(recordings, recipe)
    blocks: dict[int, list[Piece]] = defaultdict(list)
    counts = Counter(gaps=0, time_reversals=0, unlabelled_rows=0, short_stretches=0, short_rows=0)
    for stream, trial in trials.items():
        duration = trial.last_time - trial.first_time
        samples = count_samples(duration, recipe.rate)
        if by_label and len(trial.labels) > 1:
            names = (str(recordings.values("label")[code]) for code in sorted(trial.labels))
            raise InputError(
                f"{_title(recordings, stream)} has the labels {listing(names)}. Name those that "
                "mean none with --unlabelled, or tell the trials apart with a second --trial."
            )
        if samples > MOST_SAMPLES:
            raise InputError(
                f"{_title(recordings, stream)} has {samples:,.0f} samples, and the limit is "
                f"{MOST_SAMPLES:,}. Lower --rate, or cut it into windows with --length."
            )
        if by_label and not trial.labels:
            counts["unlabelled_rows"] += trial.n_rows
        elif samples < FEWEST_SAMPLES:
            counts.update(short_stretches=1, short_rows=trial.n_rows)
        else:
            rows, times = (trial.first_row, trial.last_row), (trial.first_time, trial.last_time)
            period, chunks = duration / (trial.n_rows - 1), tuple(trial.chunks)
            piece = Piece(stream, rows, trial.first_time, period, range(1), times, chunks)
            blocks[chunks[0]].append(piece)
    n_used = sum(map(len, blocks.values()))
    totals = {"recordings": len(trials), "recordings_without_window": len(trials) - n_used}
    return [blocks[chunk] for chunk in sorted(blocks)], {"windows": n_used, **totals, **counts}


def _find_trials(recordings: Recordings, recipe: WindowRecipe) -> dict[int, _Trial]:
    trials: dict[int, _Trial] = {}
    for chunk, rows in enumerate(recordings.store.slices()):
        time, labels = recordings.time(rows), recordings.codes("label", rows)
        for stream, at in group_rows(recordings.streams(rows)):
            trial = trials.setdefault(stream, _Trial(rows.start + int(at[0]), float(time[at[0]])))
            steps = np.diff(time[at], prepend=trial.last_time)
            if (breaks := (steps < 0) | (steps > recipe.longest_step)).any():
                line = int(recordings.store.numbers["row"][rows][at[breaks.argmax()]])
                raise InputError(
                    f"{_title(recordings, stream)} jumps by {steps[breaks.argmax()]:.3g} s at row "
                    f"{line}. If several trials share the name, tell them apart with --domain or "
                    "a second --trial. To fill a gap, raise --max-gap."
                )
            trial.last_row, trial.last_time = rows.start + int(at[-1]), float(time[at[-1]])
            trial.n_rows += len(at)
            trial.chunks.append(chunk)
            trial.labels |= set(np.unique(labels[at]).tolist()) - {-1}
    return trials


def _title(recordings: Recordings, stream: int) -> str:
    code = stream_codes(stream)[1]
    return "The trial" + (
        f" {quoted(str(recordings.values('recording')[code]))}" if code >= 0 else ""
    )


class TrialTask(BlockTask):
    """Computes blocks of trials. The last feature is the duration."""

    def _samples(self, piece: Piece) -> int:
        return int(count_samples(piece.times[1] - piece.origin, self.recipe.rate))

    def _describe(self, piece: Piece, rows: Arrays) -> Arrays:
        domain, recording = stream_codes(piece.stream)
        labels = rows["label"][rows["label"] >= 0]
        return {
            "position": rows["position"][:1],
            "label": commonest(labels, np.array([0]), np.array([len(labels)])),
            "domain": np.array([domain]),
            "recording": np.array([recording]),
            "first_row": rows["row"][:1],
            "last_row": rows["row"][-1:],
            "start": np.array([piece.origin]),
            "end": np.array([piece.origin + self._samples(piece) / self.recipe.rate]),
        }

    def _features(self, piece: Piece, rows: Arrays) -> np.ndarray:
        elapsed = rows["time"] - piece.origin
        return trial_features(self.recipe, elapsed, rows["x"], piece.period, self._samples(piece))
