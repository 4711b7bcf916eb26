"""What the user can say about how to read an input, and how to cut recordings into windows."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from emfs_dask.data.cells import listing, quoted, tidy
from emfs_dask.errors import InputError
from emfs_dask.flags import Flag

if TYPE_CHECKING:
    from emfs_dask.data.windows.recipe import Columns as RecordingColumns

Columns = Sequence[str] | int
"""The features that a source or a model had: their names, or their number if they had none."""

Need = Literal["rows", "column", "no"]

ROLES = ("label", "domain", "weight", "groups")
"""The columns that a fit reads beside the features."""

_CHOICES = {
    "missing": ("error", "drop", "mean", "zero", "pass"),
    "columns": ("same", "shared", "interpolate"),
    "task": ("classification", "regression"),
    "layout": ("rows", "columns"),
    "decimal": (".", ","),
}
_ADDED_UP = ("exclude", "missing_code", "unlabelled")
"""What a later input's options say of these is added to what the source's said."""
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class ReadOptions:
    """How to read an input. Whatever is None is worked out from the file.

    A column is given by its name, its number from 1, ``first`` or ``last``. In a file of arrays
    it may be another array's key. ``@file`` is a column that holds the file's name.

    Attributes
    ----------
    weight, groups : a column, or another file as ``FILE`` or ``FILE::KEY``
    label : likewise, or several of them, which are a regression's outputs
    domain : likewise, or several of them, whose combinations of values are the domains
    id : the column on which such a file is joined, if it is unclear
    task : by default the labels are classes, and a source's must not look continuous
    missing : what a missing or infinite value does. ``"error"`` (the default) stops, ``"drop"``
        leaves its row out, and ``"pass"`` hands it on. With ``"mean"`` or ``"zero"`` it becomes
        infinity, which a row store can hold, and the model fills it.
    pattern : each of its fields is a column, and ``{label}`` and ``{domain}`` have those roles
    rename : a mapping, or texts. Other options use the new names.
    storage_options : passed to fsspec
    need_labels : whether all ``"rows"`` need a label, or the ``"column"`` must merely exist, or
        ``"no"`` label is needed. By default a source needs ``"rows"``, and an input that is
        matched to known columns ``"no"``.
    for_windows : whether the rows are readings, whose time and recording are the kept columns
    keeps_all : whether each file's columns are all kept, but for the numeric features and ``drop``
    recipe : set by `for_target`
    """

    label: Annotated[
        str | tuple[str, ...] | None,
        Flag("COLUMN", "The labels: a column, an array's key, or a file. Repeat it for outputs."),
    ] = None
    domain: Annotated[
        str | tuple[str, ...] | None,
        Flag("COLUMN", "Names each row's site or person, @file or @sheet. Repeat it for a pair."),
    ] = None
    drop: Annotated[tuple[str, ...], Flag("COLUMNS", "Columns to ignore.")] = ()
    keep: Annotated[
        tuple[str, ...], Flag("COLUMNS", "Columns to copy to the predictions, such as an id.")
    ] = ()
    use: Annotated[
        tuple[str, ...], Flag("COLUMNS", "Features that only look like ids or times.")
    ] = ()
    categorical: Annotated[
        tuple[str, ...], Flag("COLUMNS", "Features whose values are categories: text or codes.")
    ] = ()
    weight: Annotated[str | None, Flag("COLUMN", "How much each source row counts.")] = None
    groups: Annotated[
        str | None, Flag("COLUMN", "Rows that validation keeps together, such as a patient's.")
    ] = None
    id: Annotated[
        str | None, Flag("COLUMN", "The samples' ids, to join a file of labels on. No feature.")
    ] = None
    task: Annotated[
        str | None,
        Flag("classification|regression", "Whether the labels are classes or quantities."),
    ] = None
    missing: Annotated[
        str | None,
        Flag("error|drop|mean|zero", "Stop at a missing value, drop its row, or fill it."),
    ] = None
    columns: Annotated[
        str | None,
        Flag("same|shared|interpolate", "Let a target lack columns, or have other wavelengths."),
    ] = None
    missing_code: Annotated[
        tuple[str, ...],
        Flag("[COLUMNS=]CODE", "A value that means none, such as -999. May be repeated."),
    ] = ()
    unlabelled: Annotated[
        tuple[str, ...], Flag("LABEL", "A label that means none, such as 0. May be repeated.")
    ] = ()
    delimiter: Annotated[
        str | None, Flag("CHARACTER", "What separates cells: a character, tab or space.")
    ] = None
    decimal: Annotated[str | None, Flag("MARK", "The decimal mark: '.' or ','.")] = None
    encoding: Annotated[str | None, Flag("NAME", "The text's encoding, such as cp1251.")] = None
    header: Annotated[
        int | None, Flag("LINE", "The line with the columns' names, or 0 for none.")
    ] = None
    first_row: Annotated[
        int | None, Flag("LINE", "The line on which the rows begin, below any units or notes.")
    ] = None
    footer: Annotated[
        str | None, Flag("TEXT", "The first text in the line below the rows, such as Mean.")
    ] = None
    pattern: Annotated[
        str | None, Flag("PATTERN", "Takes columns from the paths, as in '{person}-{label}-*.csv'.")
    ] = None
    exclude: Annotated[
        tuple[str, ...], Flag("GLOB", "Files to skip, such as 'meta/*'. May be repeated.")
    ] = ()
    rename: Annotated[
        Mapping[str, str], Flag("OLD=NEW", "Renames a column or a sensor. May be repeated.")
    ] = field(default_factory=dict)
    key: Annotated[
        str | None, Flag("NAME", "The sheet or the array of features. FILE::NAME is for one input.")
    ] = None
    layout: Annotated[
        str | None, Flag("rows|columns", "Whether the samples are a file's rows or its columns.")
    ] = None
    allow_missing_chunks: Annotated[
        bool, Flag(None, "Read absent Zarr chunks as the fill value.")
    ] = False
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    need_labels: Need | None = None
    for_windows: bool = False
    keeps_all: bool = False
    recipe: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        for name in ("drop", "keep", "use", "categorical", *_ADDED_UP):
            given = getattr(self, name)
            several = [given] if isinstance(given, str | int | float) else given or ()
            object.__setattr__(self, name, tuple(dict.fromkeys(map(str, several))))
        renames = {old: tidy(str(new)) for old, new in as_mapping(self.rename, "--rename").items()}
        object.__setattr__(self, "rename", renames)
        for role in ("label", "domain"):
            if not isinstance(given := getattr(self, role), str | None):
                names = tuple(dict.fromkeys(given))
                object.__setattr__(self, role, names[0] if len(names) == 1 else names or None)
        if self.for_windows and (self.categorical or self.weight or self.task == "regression"):
            raise InputError(
                "Windows are cut from numeric signals with classes as labels, so leave out "
                "--categorical, --weight and --task."
            )
        if self.for_windows and self.columns not in (None, "same"):
            raise InputError(
                "--columns is for tables. To use it on windows, store each side's with `emfs "
                "windows`, and fit those."
            )
        if self.for_windows and len(self.specs("label")) > 1:
            raise InputError("A window has one class, so name only one column as its label.")
        if unclear := [code for _, code in self.codes if re.fullmatch(r"[-\d.]+,[-\d.,]+", code)]:
            raise InputError(
                f"--missing-code is {quoted(unclear[0])}. Repeat it for each code, and write a "
                "fraction with a point."
            )
        if self.for_windows and self.groups:
            raise InputError(
                "Validation keeps overlapping windows together without --groups. Name people with "
                "--domain. To keep whole recordings together, store the windows with `emfs "
                "windows --recording COLUMN`, and fit those with --groups recording."
            )
        for name, choices in _CHOICES.items():
            check_choice(name, getattr(self, name), choices)
        if self.delimiter is not None:
            delimiter = _DELIMITERS.get(self.delimiter.lower(), self.delimiter)
            if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
                raise InputError(
                    f"--delimiter is {self.delimiter!r}, but must be tab, space, "
                    "or one character such as ';'."
                )
            object.__setattr__(self, "delimiter", delimiter)
        if self.header is not None and self.header < 0:
            raise InputError(
                f"--header is {self.header}, but must be a line from 1, or 0 for none."
            )
        if self.first_row is not None and self.first_row <= (self.header or 0):
            raise InputError(
                f"--first-row is {self.first_row}, but must be a line from 1, below any --header."
            )
        if self.encoding is not None:
            try:
                io.TextIOWrapper(io.BytesIO(), self.encoding)
            except LookupError:
                raise InputError(
                    f"--encoding is {self.encoding!r}, which is not a known text encoding. "
                    "Examples are utf-8, cp1251 and shift_jis."
                ) from None

    def specs(self, role: str) -> tuple[str, ...]:
        """The columns or files that were given for one of the `ROLES`."""
        given = getattr(self, role)
        return (given,) if isinstance(given, str) else given or ()

    @property
    def first_label(self) -> str | None:
        """The only one, unless a regression has several outputs."""
        return next(iter(self.specs("label")), None)

    @property
    def codes(self) -> list[tuple[str, str]]:
        """Each code for a missing value, after its columns, which are empty if it is for all."""
        parts = (given.rpartition("=") for given in self.missing_code)
        return [(columns.strip(), code.strip()) for columns, _, code in parts]

    def unless_given(self, name: str, advice: str) -> str:
        """The end of a message that advises this option, or nothing if the user has followed it."""
        return f" {advice}" if getattr(self, name) in (None, (), {}) else ""

    @property
    def named_columns(self) -> list[str]:
        """Every column that an option names."""
        with_role = [spec for role in ROLES for spec in self.specs(role)]
        with_role += [self.id] if self.id else []
        return [*with_role, *self.drop, *self.keep, *self.use, *self.categorical, *self.rename]

    def for_target(
        self, recipe: Mapping[str, Any], *, label: str | tuple[str, ...] | None = None
    ) -> ReadOptions:
        """The options for an input that must match the one whose ``recipe`` this is.

        Its labels are in ``label``, which must then exist, or else in the column where the other
        input had them, if it has that column. Its rows have no weights or groups.
        """
        added: dict[str, Any] = {n: (*recipe.get(n, ()), *getattr(self, n)) for n in _ADDED_UP}
        return replace(
            self,
            label=recipe.get("label") if label is None else label,
            need_labels="no" if label is None else "column",
            weight=None if "weight" in recipe else self.weight,
            groups=None if "groups" in recipe else self.groups,
            categorical=recipe.get("categorical", self.categorical),
            task=recipe.get("task") or self.task,
            missing=self.missing or recipe.get("missing"),
            columns=self.columns or recipe.get("matching"),
            pattern=self.pattern or recipe.get("pattern"),
            footer=self.footer or recipe.get("footer"),
            rename={**recipe.get("rename", {}), **self.rename},
            recipe=recipe,
            **added,
        )

    def handed_on(self) -> dict[str, Any]:
        """The options that a recipe holds, so that `for_target` can apply them to other inputs."""
        given: dict[str, Any] = {name: list(getattr(self, name)) for name in _ADDED_UP}
        given |= {"pattern": self.pattern, "footer": self.footer, "rename": dict(self.rename)}
        given["matching"] = self.columns
        given["encoding"] = self.encoding  # for later files that are not Unicode
        return {name: value for name, value in given.items() if value}

    def expected_columns(self, columns: Columns | None) -> Columns | None:
        """``columns``, or else those of the recipe."""
        if columns is None:
            return self.recipe.get("columns")
        return list(map(str, columns)) if isinstance(columns, Iterable) else int(columns)

    def labels_needed(self, columns: Columns | None) -> Need:
        if self.need_labels is not None:
            return self.need_labels
        if columns is not None:
            return "no"
        return "column" if self.missing == "pass" else "rows"


@dataclass(frozen=True)
class WindowSettings:
    """What the user said about the windows. `cut_windows` describes the fields."""

    length: Annotated[float | None, Flag("SECONDS", "A window's duration.")] = None
    step: Annotated[
        float | None, Flag("SECONDS", "The time between two starts. Default: the length.")
    ] = None
    rate: Annotated[
        float | None,
        Flag(
            "HZ",
            "Samples a second in a window. Default: the slowest recording's. "
            "Without --time, the rate of the rows.",
        ),
    ] = None
    max_gap: Annotated[
        float | None,
        Flag("SECONDS", "The longest gap that is filled. Default: a tenth of the length."),
    ] = None
    time: Annotated[
        str | None, Flag("COLUMN", "Numbers or timestamps. DATE,TIME joins two columns.")
    ] = None
    time_unit: Annotated[
        str | None,
        Flag(
            "s|ms|us|ns|days", "The unit of a numeric time. Days are a spreadsheet's. Default: s."
        ),
    ] = None
    recording: Annotated[
        Sequence[str] | None,
        Flag("COLUMN", "Tells a domain's recordings or devices apart. May be repeated."),
    ] = None
    unlabelled: Sequence[Any] | None = None  # the commands take it among the `ReadOptions`
    time_format: Annotated[
        str | None, Flag("FORMAT", "The form of unusual timestamps, such as %Y%m%d-%H%M%S.%f.")
    ] = None
    date_order: Annotated[
        str | None, Flag("dmy|mdy|ymd", "The order of day and month, if the dates leave it open.")
    ] = None
    time_zone: Annotated[
        str | None,
        Flag("ZONE", "Of timestamps that have none, such as Europe/Paris. Default: UTC."),
    ] = None
    join: Annotated[bool, Flag(None, "Join each folder's files by time: each is a sensor.")] = False
    sensor: Annotated[
        str | None, Flag("COLUMN", "Names each row's sensor or channel, in the long format.")
    ] = None
    sensor_rate: Annotated[
        Mapping[str, float] | Sequence[str] | None,
        Flag("SENSOR=HZ", "For joining files with no time. May be repeated."),
    ] = None
    trial: Annotated[
        Sequence[str] | None,
        Flag("COLUMN", "Make one row of each trial, in place of --length. May be repeated."),
    ] = None
    intervals: Annotated[
        str | os.PathLike[str] | None,
        Flag("FILE", "Labels as rows of a start, an end and a label."),
    ] = None
    intervals_from_start: Annotated[
        bool, Flag(None, "They count seconds from a recording's first reading.")
    ] = False
    multiply: Annotated[
        Mapping[str, float] | Sequence[str] | None,
        Flag("CHANNELS=FACTOR", "Convert units, as in 'acc_*=9.81'. May be repeated."),
    ] = None
    intervals_unit: Annotated[
        str | None,
        Flag("UNIT", "Of the intervals' numbers: ms, min, or seconds such as 1/30 for frames."),
    ] = None
    markers: Annotated[
        bool, Flag(None, "Labels mark events: start one window wherever a label begins.")
    ] = False

    def outside_paths(self, storage_options: Mapping[str, Any]) -> list[str]:
        """The intervals, if they are a path of their own and so an input too."""
        from emfs_dask.data.readers.files import find_files  # which imports every reader

        with suppress(InputError):  # they may also name files among the recordings
            if self.intervals and find_files(self.intervals, storage_options):
                return [os.fspath(self.intervals)]
        return []

    def columns(self, defaults: RecordingColumns) -> RecordingColumns:
        given = {f.name: getattr(self, f.name, None) for f in fields(defaults)}
        given["intervals"] = self.intervals and os.fspath(self.intervals)
        return replace(
            defaults, **{k: v for k, v in given.items() if not (v is None or v is False)}
        )


@contextmanager
def without_advice_for_data(what: str) -> Iterator[None]:
    """For a file beside the data. The reader's errors advise options that do not apply to it."""
    try:
        yield
    except InputError as error:
        advice = r"(?<=\. )[A-Z](?:(?!\. ).)*--(?:delimiter|header|encoding|key|footer|first-row).*"
        instead = f"Save {what} as a CSV file in UTF-8, or as a workbook of one sheet."
        raise InputError(re.sub(advice, instead, str(error))) from None


def check_choice(name: str, given: str | None, choices: Sequence[str]) -> None:
    if given not in (None, *choices):
        listed = listing(choice for choice in choices if choice != "pass")
        raise InputError(f"--{name.replace('_', '-')} is {given!r}, but must be one of {listed}.")


def as_mapping(given: Any, flag: str) -> dict[str, Any]:
    """An option that is a mapping, or one or several texts such as ``NAME=VALUE``."""
    if isinstance(given, Mapping):
        return {tidy(str(name)): value for name, value in given.items()}
    pairs = {}
    for text in [given] if isinstance(given, str) else given or ():
        name, _, value = map(tidy, str(text).rpartition("="))
        if not (name and value):
            raise InputError(f"{flag} takes NAME=VALUE, and {quoted(str(text))} is not that.")
        pairs[name] = value
    return pairs
