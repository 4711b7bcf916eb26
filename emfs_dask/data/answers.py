"""The file in which a person labels rows: written by ``emfs ask``, and read back once filled in.

A spreadsheet rounds long ids, drops leading zeros and rewrites dates, so those columns only help
the person. An answer finds its row by a key, which is text that a spreadsheet leaves alone.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pyarrow as pa

from emfs_dask.data.cells import fold, is_missing, listing, name_key, parse_number, quoted, tidy
from emfs_dask.data.options import without_advice_for_data
from emfs_dask.data.predictions import numbered
from emfs_dask.data.readers import ReadOptions, label_text, match_labels
from emfs_dask.data.readers.columns import Finder
from emfs_dask.data.readers.files import InputFile, PathLike, find_files
from emfs_dask.data.readers.formats import detect, open_file
from emfs_dask.data.readers.labels import Quantities
from emfs_dask.data.readers.opened import Request
from emfs_dask.errors import InputError

MOST_ANSWERS = 100_000
_COLUMNS = ("row", "key", "label")
_FURTHER = re.compile(r"label[ _]?[0-9]+")
_KEY = re.compile(r"(ask|audit)-([1-9][0-9]{0,17})-[0-9a-f]{10}")


@dataclass(frozen=True)
class Answer:
    """One line of the file.

    Attributes
    ----------
    row : the row or window of the data, counted from 1
    key : as `make_key` gives it, or None in a file that a person wrote without one
    label : text, a regression's number or tuple of numbers, or None if there is no answer
    where : the file and its line, for messages
    """

    row: int
    key: str | None
    label: Any
    where: str

    @property
    def is_audit(self) -> bool:
        return self.key is not None and self.key.startswith("audit")


def make_key(row: int, digest: str, *, audit: bool) -> str:
    return f"{'audit' if audit else 'ask'}-{row}-{digest[:10]}"


def question_table(
    rows: Sequence[int], about: pd.DataFrame, keys: Sequence[str], n_outputs: int = 1
) -> pa.Table:
    """The file's content. ``about`` has the columns by which a person recognises the rows."""
    columns = {"row": pa.array(rows, pa.int64())}
    for name, values in about.items():
        while fold(name) in (*_COLUMNS, *map(fold, columns)) or _FURTHER.fullmatch(name_key(name)):
            name = f"input_{name}"
        columns[name] = pa.array(values)
    blanks = dict.fromkeys(numbered("label", n_outputs), pa.array([""] * len(keys)))
    return pa.table(columns | {"key": pa.array(keys)} | blanks)


def read_answers(
    paths: Iterable[PathLike], options: ReadOptions, *, regression: bool = False
) -> list[Answer]:
    """Every line of the files, answered or not.

    A spreadsheet saved them, so the data's delimiter, header and encoding do not apply.
    """
    own = ReadOptions(
        keep=_COLUMNS, decimal=options.decimal, storage_options=options.storage_options
    )
    answers: list[Answer] = []
    for file in (file for path in paths for file in find_files(path, own.storage_options)):
        for answer in _read_file(file, own, regression):
            answers.append(answer)
            if len(answers) > MOST_ANSWERS:
                raise InputError(
                    f"{file} has more than {MOST_ANSWERS:,} answers. So many labelled rows "
                    "belong in the source."
                )
    return answers


def is_unanswered(path: PathLike, options: ReadOptions) -> bool:
    """Whether the file is one that ``emfs ask`` wrote, and that nobody has filled in."""
    try:  # as a regression's too, whose further outputs have columns of their own
        answers = read_answers([path], options) + read_answers([path], options, regression=True)
    except InputError:
        return False
    return all(answer.key and answer.label is None for answer in answers)


def with_classes(
    answers: Iterable[Answer], classes: Sequence[Any], advice: str
) -> Iterator[Answer]:
    """Each typed label as the class that it means. ``?`` and ``n/a`` mean no answer."""
    answers = list(answers)
    meant: dict[Any, Any] = {None: None}
    for answer in answers:
        if answer.label not in meant:
            meant[answer.label] = _class_of(answer, classes, advice)
        yield replace(answer, label=meant[answer.label])


def _class_of(answer: Answer, classes: Sequence[Any], advice: str) -> Any:
    """A spreadsheet turns ``walk`` into ``Walk``, ``007`` into ``7`` and ``0.5`` into ``0,5``."""
    typed = label_text(answer.label)
    bare = re.sub(r"""^'(.*)|^="(.*)"$""", r"\1\2", typed)  # the two ways to keep a cell as text
    for text in (typed, bare, bare.replace(",", ".")):
        (matched,) = match_labels([text], classes)
        alike = [known for known in classes if fold(label_text(known)) == fold(text)]
        if matched in classes or len(alike) == 1:
            return matched if matched in classes else alike[0]
    if _is_blank(typed):
        return None
    names = list(map(label_text, classes))
    close = difflib.get_close_matches(typed, names, n=1)
    hint = f"Did you mean {quoted(close[0])}?" if close else f"The classes are {listing(names)}."
    raise InputError(f"{answer.where}: {quoted(typed)} is not a class. {hint} {advice}")


def _read_file(file: InputFile, options: ReadOptions, regression: bool) -> Iterator[Answer]:
    with (
        without_advice_for_data("the answers"),
        open_file(file, Request(options, [file], shows_errors=True), detect(file)) as table,
    ):
        finder = Finder(table, file)
        columns = {name: at for name in _COLUMNS if (at := finder.by_name(name)) is not None}
        if "label" not in columns or len(columns) < 2:
            raise InputError(
                f"{file} is no file of answers: it needs the column 'label', and 'key' or 'row', "
                "as `emfs ask` writes them."
            )
        outputs = ["label"]
        while regression and (at := finder.by_name(n := f"label_{len(outputs) + 1}")) is not None:
            outputs.append(n)
            columns[n] = at
        quantities = Quantities(options.decimal, table.facts.get("delimiter"))
        with closing(table.pieces([], list(columns.values()))) as pieces:
            for piece in pieces:
                cells = {name: _texts(piece.side[at]) for name, at in columns.items()}
                numbers = {
                    name: quantities.read(piece.side[columns[name]], name, piece, file, "label")
                    for name in (outputs if regression else ())
                }
                for i, line in enumerate(piece.rows):
                    where, label = f"{file}, line {line}", cells["label"][i] or None
                    if regression:
                        label = _outputs({n: (cells[n][i], numbers[n][i]) for n in outputs}, where)
                    row, key = (cells[n][i] if n in cells else None for n in ("row", "key"))
                    if label is not None or key or (row and key is None):
                        yield Answer(_row_number(row, key, where), key, label, where)


def _outputs(cells: dict[str, tuple[str, float]], where: str) -> Any:
    """A regression's answer, from the text and the number in each of its columns."""
    empty = [name for name, (_, number) in cells.items() if pd.isna(number)]
    if wrong := [cells[name][0] for name in empty if not _is_blank(cells[name][0])]:
        raise InputError(f"{where}: {quoted(wrong[0])} is not a number.")
    if 0 < len(empty) < len(cells):
        raise InputError(f"{where}: {listing(empty)} is empty. Give a row all outputs, or none.")
    return None if empty else as_label([float(number) for _, number in cells.values()])


def as_label(value: Any) -> Any:
    """An `Answer`'s label, from JSON or an array's row, in which outputs are a list."""
    if not isinstance(value, list):
        return value
    return tuple(value) if len(value) > 1 else value[0]


def _is_blank(cell: str) -> bool:
    """``#N/A`` and its like come from a formula that failed, which is a mistake."""
    return is_missing(cell) and not cell.startswith("#")


def _texts(column: pa.Array) -> list[str]:
    return ["" if pd.isna(value) else tidy(str(value)) for value in column.to_pylist()]


def _row_number(cell: str | None, key: str | None, where: str) -> int:
    """The row that the key and the cell agree on. Either is None if its column is absent."""
    readings = {parse_number(cell or "", mark) for mark in ".,"}
    whole = {int(number) for number in readings if number and number % 1 == 0 and number > 0}
    if key is None:
        if len(whole) != 1:
            raise InputError(f"{where}: {quoted(cell or '')} is not a row's number, from 1.")
        return whole.pop()
    if not (match := _KEY.fullmatch(key)):
        raise InputError(f"{where}: the key {quoted(key)} is not one that `emfs ask` wrote.")
    if cell and int(match[2]) not in whole:
        raise InputError(
            f"{where}: the key is that of row {match[2]}, but the line says {quoted(cell)}. "
            "Were only some of the columns sorted? Sort whole lines."
        )
    return int(match[2])
