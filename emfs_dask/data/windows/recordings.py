"""Raw recordings as a table of rows.

Every stored row is complete, so NaN still means a lost chunk. A row that could not be completed
is left out and counted, and the time column shows the gap.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emfs_dask.data.windows.filling import Filler, Readings
from emfs_dask.errors import InputError
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import Category, RowStore, writing

INFO_KEY = "recordings"


def write_recordings(
    batches: Iterable[Readings],
    location: Location,
    channels: Sequence[str],
    *,
    max_gap: float,
    categories: Sequence[str] = ("label", "domain", "recording"),
    info: Callable[[], Mapping[str, Any]] = dict,
) -> RowStore:
    """Fill what can be filled, and store the complete rows with the named ``categories``.

    ``info`` is called after the last batch, and may add to the counts.
    """
    filler = Filler(len(channels), max_gap)
    with writing(location, len(channels), channels) as writer:
        for batch in batches:
            rows = filler.push(batch)
            if len(rows):
                named = {name: getattr(rows, name) for name in categories}
                writer.append(rows.x, named, {"time": rows.time, "row": rows.row})
        missing = {name: int(n) for name, n in zip(channels, filler.missing, strict=True) if n}
        if filler.rows_in and not filler.rows_out:
            cause = describe_missing(missing) if missing else "No row has a time."
            raise InputError(f"None of the {filler.rows_in:,} rows is complete. {cause}")
        counts = {
            "input_rows": filler.rows_in,
            "filled_readings": filler.filled,
            "incomplete_rows": filler.rows_in - filler.rows_out,
            "missing_by_channel": missing,
        }
        more = info()
        return writer.finish({**more, INFO_KEY: {**counts, **more.get(INFO_KEY, {})}})


def describe_missing(missing: Mapping[str, int]) -> str:
    worst = max(missing, key=missing.__getitem__)
    return (
        f"The channel {worst!r} lacks the most readings, {missing[worst]:,}: "
        "leave it out with --drop, or raise --max-gap."
    )


@dataclass(frozen=True)
class Recordings:
    """A stored table of raw rows, read a chunk at a time.

    A *stream* is one recording of one domain, as an integer.
    """

    store: RowStore

    @property
    def channels(self) -> list[str]:
        return list(self.store.names or [])

    @property
    def counts(self) -> dict[str, Any]:
        return dict(self.store.info[INFO_KEY])

    def values(self, name: str) -> list[Category]:
        column = self.store.categories.get(name)
        return [] if column is None else column.values

    def codes(self, name: str, rows: slice) -> np.ndarray:
        """A category's codes, all -1 if the table does not have it."""
        column = self.store.categories.get(name)
        if column is None:
            return np.full(rows.stop - rows.start, -1, dtype=np.int32)
        return column.codes[rows]

    def time(self, rows: slice) -> np.ndarray:
        return self.store.numbers["time"][rows]

    def streams(self, rows: slice) -> np.ndarray:
        domain = self.codes("domain", rows).astype(np.int64)
        return ((domain + 1) << 32) + self.codes("recording", rows) + 1


def stream_codes(stream: int) -> tuple[int, int]:
    """The codes of a stream's domain and recording."""
    return (stream >> 32) - 1, (stream & 0xFFFFFFFF) - 1
