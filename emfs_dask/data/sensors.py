"""Loaders that turn public data sets, as they were downloaded, into tables of rows."""

from __future__ import annotations

import inspect
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from emfs_dask.data.options import check_choice
from emfs_dask.data.options_file import explaining_flags
from emfs_dask.data.readers import Batch, ReadOptions, read_batches
from emfs_dask.data.readers.files import InputFile, PathLike, temporary_copy
from emfs_dask.data.windows.recordings import Readings, write_recordings
from emfs_dask.errors import InputError
from emfs_dask.model.base import steps
from emfs_dask.storage.location import Location, local_path
from emfs_dask.storage.rows import Category, RowStore, writing

_DEEPEST_ZIP = 2  # the publishers wrap their zip files in one more
BATCH_ROWS = 2**14
MAX_GAP = 0.25  # seconds; PAMAP2's heart rate comes every 0.11


@explaining_flags()
def load_dataset(name: str, path: str | Path, store: PathLike, **options: str | None) -> RowStore:
    """Store a data set from its zip file or folder.

    ``options`` are ``part`` for PAMAP2, ``part`` and ``domain`` for HHAR, and ``x_key`` and
    ``y_key`` for VLCS.
    """
    loader = _LOADERS.get(name.lower())
    if loader is None:
        raise InputError(f"There is no loader for {name!r}. Choose from {', '.join(_LOADERS)}.")
    given = {option: value for option, value in options.items() if value is not None}
    for option in given:
        if option not in inspect.signature(loader).parameters:
            raise InputError(f"--{option.replace('_', '-')} does not apply to {name}.")
    return loader(path, Location.parse(store), **given)


# Finding and reading the files


@dataclass(frozen=True)
class Member:
    """A file, and the groups that the pattern found in its path."""

    name: str
    groups: tuple[str, ...]
    opener: Callable[[], IO[bytes]]

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The file's bytes. A failure to read or parse them names the file."""
        with InputFile(Location(self.name)).errors(), self.opener() as file:
            yield file


@contextmanager
def open_members(path: str | Path, pattern: str, example: str) -> Iterator[list[Member]]:
    """The files whose paths end in ``pattern``, in the order of its groups.

    Zip files are searched only where no unpacked file matches.
    """
    root = local_path(path)
    if not root.exists():
        raise InputError(f"{root} does not exist.")
    paths = sorted(p for p in root.rglob("*") if p.is_file()) if root.is_dir() else [root]
    entries = [Member(p.as_posix(), (), partial(p.open, "rb")) for p in paths]  # type: ignore[arg-type]
    with ExitStack() as stack:
        wanted = re.compile(rf"(?:^|/){pattern}$", re.IGNORECASE)
        members = sorted(_search(entries, wanted, stack, _DEEPEST_ZIP), key=lambda m: m.groups)
        if not members:
            raise InputError(
                f"{root} has no file like {example}. Give the data set's zip file as it was "
                "downloaded, or the folder that it unpacks to."
            )
        for first, second in pairwise(members):
            if first.groups == second.groups:
                raise InputError(
                    f"{first.name} and {second.name} are the same part of the data set. "
                    "Give a folder that holds one copy."
                )
        yield members


def _search(
    entries: list[Member], wanted: re.Pattern[str], stack: ExitStack, depth: int
) -> list[Member]:
    entries = [e for e in entries if not e.name.rsplit("/", 1)[-1].startswith("._")]  # macOS's
    found = [Member(e.name, m.groups(), e.opener) for e in entries if (m := wanted.search(e.name))]
    if found or not depth:
        return found
    for entry in entries:
        if entry.name.lower().endswith(".zip"):
            with InputFile(Location(entry.name)).errors():
                file = stack.enter_context(entry.opener())
                if depth < _DEEPEST_ZIP:  # seeking in a compressed file reads it from its start
                    file = stack.enter_context(temporary_copy(file))
                archive = stack.enter_context(zipfile.ZipFile(file))
            inside = [
                Member(f"{entry.name}/{name}", (), partial(archive.open, name))
                for name in archive.namelist()
            ]
            found += _search(inside, wanted, stack, depth - 1)
    return found


def triads(place: str, sensors: Iterable[str]) -> list[str]:
    return [f"{place}_{sensor}_{axis}" for sensor in sensors for axis in "xyz"]


def numeric_batches(member: Member, width: int, separator: str) -> Iterator[np.ndarray]:
    """A text file of numbers with no header, as (rows, width) float64."""
    with (
        member.open() as file,
        pd.read_csv(file, sep=separator, header=None, dtype=float, chunksize=BATCH_ROWS) as reader,
    ):
        for frame in reader:
            if frame.shape[1] != width:
                raise InputError(
                    f"{member.name} has {frame.shape[1]} columns, "
                    f"but this data set's files have {width}."
                )
            yield frame.to_numpy()


def named_labels(ids: np.ndarray, names: Mapping[int, str], member: Member) -> np.ndarray:
    """The activities' names. Id 0 is no label."""
    unknown = ids[~np.isin(ids, [0, *names])]
    if len(unknown):
        raise InputError(f"{member.name} has the activity {unknown[0]:g}, which is not a known id.")
    return np.array([names.get(i) for i in range(max(names) + 1)], dtype=object)[ids.astype(int)]


def readings(
    member: Member,
    x: np.ndarray,
    time: np.ndarray,
    label: Category | np.ndarray,
    domain: Category | np.ndarray,
    recording: Category | np.ndarray,
) -> Readings:
    """One file's rows. A category is one value for all of them, or one for each."""
    if (np.abs(x) > np.finfo(np.float32).max).any():
        raise InputError(f"{member.name} holds an infinite reading, so it is damaged.")
    categories = (np.full(len(x), value, dtype=object) for value in (label, domain, recording))
    return Readings(x.astype(np.float32), time, np.arange(len(x)), *categories)


def write_dataset(
    name: str, batches: Iterable[Readings], store: PathLike, channels: Sequence[str]
) -> RowStore:
    def numbered() -> Iterator[Readings]:
        done = 0
        for batch in batches:
            yield replace(batch, row=done + 1 + np.arange(len(batch)))
            done += len(batch)

    location = Location.parse(store)
    return write_recordings(
        numbered(), location, channels, max_gap=MAX_GAP, info=lambda: {"dataset": name}
    )


# Daily and Sports Activities (Altun et al. 2010): 8 subjects, 19 activities, 45 channels.
DSA_RATE = 25
DSA_SEGMENT_ROWS = 125
DSA_CHANNELS = [
    channel
    for place in ("torso", "right_arm", "left_arm", "right_leg", "left_leg")
    for channel in triads(place, ("acc", "gyro", "mag"))
]
DSA_ACTIVITIES = {
    1: "sitting",
    2: "standing",
    3: "lying on back",
    4: "lying on right side",
    5: "ascending stairs",
    6: "descending stairs",
    7: "standing in elevator",
    8: "moving in elevator",
    9: "walking in parking lot",
    10: "walking on flat treadmill",
    11: "walking on inclined treadmill",
    12: "running on treadmill",
    13: "stepper",
    14: "cross trainer",
    15: "cycling horizontally",
    16: "cycling vertically",
    17: "rowing",
    18: "jumping",
    19: "basketball",
}


def load_dsa(path: str | Path, store: Location) -> RowStore:
    """Store the files ``aNN/pN/sNN.txt``. An activity's segments make up one recording."""
    with open_members(path, r"a(\d\d)/p(\d)/s(\d\d)\.txt", "data/a01/p1/s01.txt") as members:
        members.sort(key=lambda member: member.groups[1])
        parts = (members[some] for some in steps(0, len(members), 60))
        batches = (Readings.join([*map(_segment, part)]) for part in parts)
        return write_dataset("dsa", batches, store, DSA_CHANNELS)


def _segment(member: Member) -> Readings:
    activity, subject, segment = map(int, member.groups)
    x = np.concatenate(list(numeric_batches(member, len(DSA_CHANNELS), ",")))
    if len(x) != DSA_SEGMENT_ROWS:
        raise InputError(f"{member.name} has {len(x)} rows, but a segment has {DSA_SEGMENT_ROWS}.")
    time = ((segment - 1) * DSA_SEGMENT_ROWS + np.arange(len(x))) / DSA_RATE
    label = named_labels(np.full(len(x), activity), DSA_ACTIVITIES, member)
    return readings(member, x, time, label, subject, f"a{activity:02}")


# PAMAP2 (Reiss and Stricker 2012): 9 subjects, 3 inertial units at 100 Hz, and heart rate.
_PAMAP2_WIDTH = 54
_PAMAP2_UNITS = {"hand": 3, "chest": 20, "ankle": 37}  # each unit's first column
# A unit's last four columns hold an orientation that the publishers call invalid.
_PAMAP2_COLUMNS = [2, *(first + offset for first in _PAMAP2_UNITS.values() for offset in range(13))]
_PAMAP2_SENSORS = ("acc16", "acc6", "gyro", "mag")
_PAMAP2_CHANNELS = [
    "heart_rate",
    *(
        name
        for unit in _PAMAP2_UNITS
        for name in (f"{unit}_temperature", *triads(unit, _PAMAP2_SENSORS))
    ),
]
_PAMAP2_PARTS = {"protocol": "Protocol", "optional": "Optional", "all": "Protocol|Optional"}
_PAMAP2_ACTIVITIES = {
    1: "lying",
    2: "sitting",
    3: "standing",
    4: "walking",
    5: "running",
    6: "cycling",
    7: "Nordic walking",
    9: "watching TV",
    10: "computer work",
    11: "car driving",
    12: "ascending stairs",
    13: "descending stairs",
    16: "vacuum cleaning",
    17: "ironing",
    18: "folding laundry",
    19: "house cleaning",
    20: "playing soccer",
    24: "rope jumping",
}


def load_pamap2(path: str | Path, store: Location, *, part: str = "protocol") -> RowStore:
    """Store the files ``Protocol/subject1NN.dat``, those in ``Optional``, or all."""
    check_choice("part", part, [*_PAMAP2_PARTS])
    pattern = rf"({_PAMAP2_PARTS[part]})/subject(\d+)\.dat"
    example = f"{_PAMAP2_PARTS[part].split('|')[0]}/subject101.dat"
    with open_members(path, pattern, example) as members:
        return write_dataset("pamap2", _pamap2_batches(members), store, _PAMAP2_CHANNELS)


def _pamap2_batches(members: list[Member]) -> Iterator[Readings]:
    for member in members:
        session, subject = member.groups
        for rows in numeric_batches(member, _PAMAP2_WIDTH, r"\s+"):
            label = named_labels(rows[:, 1], _PAMAP2_ACTIVITIES, member)
            yield readings(
                member, rows[:, _PAMAP2_COLUMNS], rows[:, 0], label, int(subject), session.lower()
            )


# Heterogeneity HAR (Stisen et al. 2015): 9 users with phones and watches at differing rates.
_HHAR_CHANNELS = ["x", "y", "z"]
_HHAR_PARTS = ("phones_accelerometer", "phones_gyroscope", "watch_accelerometer", "watch_gyroscope")
_HHAR_DOMAINS = ("user", "device", "model")
_HHAR_NUMBERS = ["Creation_Time", *_HHAR_CHANNELS]
_HHAR_TEXTS = ["User", "Model", "Device", "gt"]


def load_hhar(
    path: str | Path, store: Location, *, part: str = _HHAR_PARTS[0], domain: str = "user"
) -> RowStore:
    """Store one of the four CSV files. A recording is one user's rows from one device."""
    check_choice("part", part.lower(), _HHAR_PARTS)
    check_choice("domain", domain.lower(), _HHAR_DOMAINS)
    with open_members(path, rf"{part}\.csv", f"{part.capitalize()}.csv") as (member,):
        return write_dataset(
            "hhar", _hhar_batches(member, domain.capitalize()), store, _HHAR_CHANNELS
        )


def _hhar_batches(member: Member, domain: str) -> Iterator[Readings]:
    types = {**dict.fromkeys(_HHAR_NUMBERS, float), **dict.fromkeys(_HHAR_TEXTS, object)}
    with (
        member.open() as file,
        pd.read_csv(file, usecols=list(types), dtype=types, chunksize=4 * BATCH_ROWS) as reader,
    ):
        for frame in reader:
            if frame[["User", "Model", "Device"]].isna().any(axis=None):
                raise InputError(f"{member.name} has a row with no user or device: it is damaged.")
            yield readings(
                member,
                frame[_HHAR_CHANNELS].to_numpy(),
                frame["Creation_Time"].to_numpy() / 1e9,  # Arrival_Time comes in bursts
                frame["gt"].to_numpy(na_value=None),  # pandas reads "null" as missing
                frame[domain].to_numpy(),
                (frame["User"] + "/" + frame["Device"]).to_numpy(),
            )


# Opportunity (Roggen et al. 2010): 4 subjects' locomotion, from body-worn sensors at 30 Hz.
_OPPORTUNITY_WIDTH = 250
_LOCOMOTION_COLUMN = 243
_LOCOMOTION = {1: "stand", 2: "walk", 4: "sit", 5: "lie"}
# The seven inertial units by their first column, without the jacket's quaternions. The other
# sensors are left out: a row is stored only if every channel in use has a reading.
_JACKET = {
    "back": 37,
    "right_upper_arm": 50,
    "right_lower_arm": 63,
    "left_upper_arm": 76,
    "left_lower_arm": 89,
}
_SHOES = {"left_shoe": 102, "right_shoe": 118}
_SHOE_SENSORS = ("euler", "nav_acc", "body_acc", "body_gyro", "nav_gyro")
_OPPORTUNITY_UNITS = {
    **{first: triads(unit, ("acc", "gyro", "mag")) for unit, first in _JACKET.items()},
    **{first: [*triads(shoe, _SHOE_SENSORS), f"{shoe}_compass"] for shoe, first in _SHOES.items()},
}
_OPPORTUNITY_COLUMNS = [
    first + offset for first, names in _OPPORTUNITY_UNITS.items() for offset in range(len(names))
]
_OPPORTUNITY_CHANNELS = [name for names in _OPPORTUNITY_UNITS.values() for name in names]


def load_opportunity(path: str | Path, store: Location) -> RowStore:
    """Store the files ``SN-ADLN.dat`` and ``SN-Drill.dat``, each as a recording."""
    with open_members(path, r"S(\d)-(ADL\d|Drill)\.dat", "dataset/S1-ADL1.dat") as members:
        return write_dataset(
            "opportunity", _opportunity_batches(members), store, _OPPORTUNITY_CHANNELS
        )


def _opportunity_batches(members: list[Member]) -> Iterator[Readings]:
    for member in members:
        subject, run = member.groups
        for rows in numeric_batches(member, _OPPORTUNITY_WIDTH, r"\s+"):
            label = named_labels(rows[:, _LOCOMOTION_COLUMN], _LOCOMOTION, member)
            yield readings(
                member, rows[:, _OPPORTUNITY_COLUMNS], rows[:, 0] / 1000, label, int(subject), run
            )


# VLCS: DeCAF6 features of four image collections, as a MAT file for each.
_VLCS_WIDTH = 4096


def load_vlcs(
    path: str | Path, store: Location, *, x_key: str | None = None, y_key: str | None = None
) -> RowStore:
    """Store each MAT file as a domain. With no ``y_key``, the labels follow the 4,096 features."""
    if x_key is None:
        raise InputError(
            "Copies of VLCS differ in their keys. Name the features with --x-key, and the labels "
            "with --y-key unless they are its last column."
        )
    options = ReadOptions(key=x_key, label=y_key or "last", need_labels="rows")
    with open_members(path, r"([^/]+)\.mat", "Caltech101.mat") as members:
        batches = ((m.groups[0], batch) for m in members for batch in _vlcs_batches(m, options))
        first = next(batches)  # wrong keys show here, before anything is written
        with writing(store, _VLCS_WIDTH, None) as writer:
            for domain, batch in chain([first], batches):
                domains = np.full(len(batch.x), domain)
                writer.append(batch.x, {"label": batch.labels, "domain": domains})
            return writer.finish({"dataset": "vlcs"})


def _vlcs_batches(member: Member, options: ReadOptions) -> Iterator[Batch]:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "domain.mat"  # the reader takes a path, and this may be in a zip
        with member.open() as file, copy.open("wb") as target:
            shutil.copyfileobj(file, target)
        # The expected widths tell the reader which way round the matrix lies.
        options = replace(
            options, recipe={"header": range(_VLCS_WIDTH + (options.label == "last"))}
        )
        for batch in read_batches(Location(str(copy), title=member.name), options):
            if batch.x.shape[1] != _VLCS_WIDTH:
                raise InputError(
                    f"{member.name} gives {batch.x.shape[1]:,} features beside the label, but "
                    f"DeCAF6 has {_VLCS_WIDTH:,}. Check --x-key and --y-key."
                )
            yield batch


_LOADERS: dict[str, Callable[..., RowStore]] = {
    "dsa": load_dsa,
    "pamap2": load_pamap2,
    "hhar": load_hhar,
    "opportunity": load_opportunity,
    "vlcs": load_vlcs,
}
