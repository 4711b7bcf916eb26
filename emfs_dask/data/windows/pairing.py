"""Which file of intervals goes with which recording, as far as their paths say."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

from emfs_dask.data.readers.files import DATA_NAME, FILE_COLUMN, InputFile
from emfs_dask.data.windows.channels import stem

Words = tuple[str, ...]


class Pairing:
    def __init__(self, intervals: Sequence[InputFile], recordings: Sequence[InputFile]) -> None:
        self._is_lone = len(intervals) == 1
        self._in_folder: dict[str, list[int]] = defaultdict(list)
        self._bearing: dict[Words, list[int]] = defaultdict(list)
        for place, file in enumerate(intervals):
            self._in_folder[_folder(file.path)].append(place)
            for phrase in _phrases(file):
                self._bearing[phrase].append(place)
        self._all_titles = {title for file in recordings for title in _titles(file)}
        self._titles_under: dict[str, set[Words]] = defaultdict(set)
        for file in recordings:
            for folder in _folders_above(file.path):
                self._titles_under[folder].update(_titles(file))

    def nearest(self, recording: InputFile) -> int | None:
        """The place of the only file; or of the one beside it, with its name, or above it."""
        if self._is_lone:
            return 0
        folder = _folder(recording.path)
        beside = self._in_folder.get(folder, [])
        if len(beside) == 1 and len(self._in_folder) > 1:
            return beside[0]
        for title in _titles(recording):
            named = self._bearing.get(title, [])
            if len(named := sorted({*named} & {*beside}) or named) == 1:
                return named[0]
        above = (self._in_folder.get(one, []) for one in _folders_above(folder))
        return next((places[0] for places in above if len(places) == 1), None)

    def is_for_others(self, intervals: InputFile, recording: InputFile) -> bool:
        """Whether the file lies with other recordings, or is named after another.

        The nearest file of a recording that nobody has labelled yet is some other recording's.
        Where each clock starts at 0, its intervals would fit.
        """
        folder = _folder(intervals.path)
        if folder in self._titles_under and folder not in _folders_above(recording.path):
            return True
        named_after = _phrases(intervals) & self._titles_under.get(folder, self._all_titles)
        own_words = {word for title in _titles(recording) for word in title}
        return not all(map(own_words.issuperset, named_after))


def path_names(file: InputFile) -> list[str]:
    """The ways in which a cell may name a recording by its path."""
    *folders, name = file.path.split("/")
    own = file.constants[FILE_COLUMN]
    tails = ["/".join([*folders[-depth:], name]) for depth in (1, 2, 3)]
    return [own, DATA_NAME.sub("", own), name, stem(name), *map(stem, folders[-1:]), *tails]


def _titles(recording: InputFile) -> list[Words]:
    """What a file of intervals may be named after: the recording's file, session or folder."""
    session = DATA_NAME.sub("", recording.constants[FILE_COLUMN])
    return [*map(_words, (stem(recording.path), session, stem(_folder(recording.path))))]


def _phrases(file: InputFile) -> set[Words]:
    """Every run of words in the file's name."""
    words = _words(stem(file.path))
    return {words[first:end] for first, end in combinations(range(len(words) + 1), 2)}


def _words(name: str) -> Words:
    return tuple(re.findall(r"[^\W_]+", name.casefold()))


def _folder(path: str) -> str:
    return path.rpartition("/")[0]


def _folders_above(path: str) -> Iterator[str]:
    while path := _folder(path):
        yield path
