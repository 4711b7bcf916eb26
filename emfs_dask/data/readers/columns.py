"""Give each column of a table its role: feature, label, domain, weight, group, kept or ignored.

Ids, counters and clocks that are plain numbers are refused as features, because a model would learn
the order of the rows from them.
"""

from __future__ import annotations

import difflib
import re
import shlex
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from emfs_dask.data.cells import fold, is_number, is_text, listing, name_key, quoted, tidy
from emfs_dask.data.options import ROLES, Columns, ReadOptions
from emfs_dask.data.readers.files import DATA_NAME, FILE_COLUMN, InputFile
from emfs_dask.data.readers.opened import Column, FileRows, OpenFile
from emfs_dask.errors import AdaptationWarning, InputError

_OTHER_SENSOR = " If each file holds another sensor, give --join. To skip a file, give --exclude."


@dataclass(frozen=True)
class Roles:
    """What each of a file's columns is for.

    Attributes
    ----------
    titles : a name for every column of the table: its number, if it has no other
    features : in the model's order. Only a categorical one can be a vector beside the table.
    beside : the columns of each of the `ROLES` that the file has. A domain may have several.
    categorical : the places of the categorical ones among ``features``
    unused : columns that would be features, but that the source did not have
    vouched : features that the user says are no ids or times
    dates : the places of the dates among ``features``
    """

    titles: list[str]
    features: list[Column]
    beside: dict[str, list[Column]]
    kept: list[Column]
    categorical: frozenset[int] = frozenset()
    unused: list[Column] = field(default_factory=list)
    vouched: frozenset[Column] = frozenset()
    dates: frozenset[int] = frozenset()

    def title(self, column: Column) -> str:
        return column if isinstance(column, str) else self.titles[column]

    @cached_property
    def numeric(self) -> list[int]:
        others = self.categorical | self.dates
        return [int(i) for place, i in enumerate(self.features) if place not in others]

    @property
    def side(self) -> list[Column]:
        """The columns that are read as they are, and not as numbers."""
        others = [self.features[place] for place in sorted(self.categorical | self.dates)]
        return list(dict.fromkeys(chain(*self.beside.values(), self.kept, others)))


class Finder:
    """Looks up the columns that a user names."""

    def __init__(
        self, table: OpenFile, file: InputFile, titles: Sequence[str] | None = None
    ) -> None:
        self.table, self.file = table, file
        names = titles or table.names or [""] * table.width
        self.titles = [name or str(i + 1) for i, name in enumerate(names)]
        self.visible = [i for i in range(table.width) if i not in table.index]
        self._exact: dict[str, list[Column]] = defaultdict(list)
        self._folded: dict[str, list[Column]] = defaultdict(list)
        named: list[tuple[str, Column]] = [(name, i) for i, name in enumerate(names) if name]
        beside = dict.fromkeys((*table.vectors, *file.constants))
        named += [(name, name) for name in beside if name not in names]
        for name, column in named:
            self._exact[name].append(column)
            self._folded[name_key(name)].append(column)

    def by_name(self, name: str) -> Column | None:
        found = self._exact.get(tidy(name)) or self._folded.get(name_key(name)) or []
        if len(found) > 1:
            numbers = [i + 1 for i in found if isinstance(i, int)]
            others = [other for other, own in self._exact.items() if len(own) > 1 and own != found]
            raise InputError(
                f"{self.file} has several columns named {quoted(name)}: "
                f"{', '.join(map(str, numbers[:8]))}. Tell them apart by number, as in "
                f"--drop {numbers[-1]} or --rename {numbers[-1]}=NAME."
                + (f" The same holds for {listing(others)}." if others else "")
            )
        return found[0] if found else None

    def one(self, spec: str) -> Column | None:
        if (found := self.by_name(spec)) is not None:
            return found
        if spec in ("first", "last") and self.visible:
            return self.visible[0 if spec == "first" else -1]
        if re.fullmatch(r"[0-9]{1,9}", spec) and 1 <= int(spec) <= self.table.width:
            return int(spec) - 1
        return None

    def many(self, specs: Sequence[str], flag: str, *, required: bool) -> list[Column]:
        """Each spec may also be a list with commas, or a pattern with ``*``."""
        found: list[Column] = []
        for spec in specs:
            if flag == "--drop" and name_key(spec) in self._folded:
                found += self._exact.get(tidy(spec)) or self._folded[name_key(spec)]
            elif (column := self.one(spec)) is not None:
                found.append(column)
            elif "," in spec:
                found += self.many(
                    [part for part in spec.split(",") if part], flag, required=required
                )
            elif matches := [
                i for i in self.visible if fnmatchcase(fold(self.titles[i]), fold(spec))
            ]:
                found += matches
            elif required:
                raise self.unknown(spec, flag)
        return list(dict.fromkeys(found))

    def unknown(self, spec: str, flag: str) -> InputError:
        named = [self.titles[i] for i in self.visible] if self.table.names else []
        known = [*self.table.vectors, *named]
        advice = f"It has {listing(known)}." if known else ""
        if close := difflib.get_close_matches(spec, known, n=1):
            advice = f"Did you mean {quoted(close[0])}?"
        if DATA_NAME.search(spec.partition("::")[0]):
            advice = "There is no such file either."
        elif not self.table.names:
            advice += (
                f" Its columns have no names: give a number from 1 to {self.table.width}, first or "
                "last" + (", or a file of labels." if flag == "--label" else ".")
            )
        return InputError(f"{self.file} has no column {quoted(spec)} for {flag}. {advice.strip()}")


def assign_roles(
    table: OpenFile, file: InputFile, options: ReadOptions, columns: Columns | None
) -> Roles:
    """The roles in a source if ``columns`` is None, or else in an input that must match them."""
    finder = Finder(table, file)
    if shared := {*map(fold, file.fields)}.intersection(map(fold, table.names or ())):
        raise InputError(
            f"{file} has a column {listing(sorted(shared))}, and --pattern has such a field too. "
            "Give the field another name, or put * in its place."
        )
    if columns is None:
        return _source_roles(finder, options)
    count = len(columns) if isinstance(columns, Sequence) else columns
    if table.names and isinstance(columns, Sequence):
        roles = _roles_by_name(finder, options, columns)
    else:
        roles = _roles_as_in_recipe(finder, options, count) or _roles_by_count(
            finder, options, count
        )
    if "categorical" in options.recipe:
        names = columns if isinstance(columns, Sequence) else options.recipe["features"]
        places = _places(names, options.recipe["categorical"])
        dates = _places(names, options.recipe.get("dates", ()))
    else:
        places = _places(roles.features, _categorical(finder, options, required=False))
        dates = _places(roles.features, [*table.dates]) - places
    for place, column in enumerate(roles.features):
        if place not in places and (isinstance(column, str) or column in table.categorical):
            raise InputError(
                f"{file}, column {quoted(roles.title(column))}: it holds categories, where the "
                "source had numbers. Give --categorical for both, or for neither."
            )
    roles = replace(roles, categorical=places, dates=dates)
    return replace(roles, kept=_all_others(finder, roles, options)) if options.keeps_all else roles


def _all_others(finder: Finder, roles: Roles, options: ReadOptions) -> list[Column]:
    """Every column but the numeric features, and the others that are dropped."""
    table, features = finder.table, set(roles.features)
    left_out = {*finder.many(options.drop, "--drop", required=False)} - features
    left_out.update(roles.numeric)
    for column, elements in table.lists.items():  # a list is either features, or kept whole
        left_out.update(elements if features.isdisjoint(elements) else [column, *elements])
    from_path = [name for name in finder.file.constants if name != FILE_COLUMN]
    beside = [*(own for own in roles.kept if isinstance(own, str)), *from_path, *table.vectors]
    return [own for own in [*dict.fromkeys(beside), *range(table.width)] if own not in left_out]


def describe(roles: Roles, table: OpenFile) -> dict[str, Any]:
    """The part of a recipe that lets later inputs be read like this one."""
    features = [roles.title(column) for column in roles.features]
    used = {*roles.features, *chain(*roles.beside.values())}
    for column, elements in table.lists.items():  # a list that is ignored is named only once
        used.update(elements if used.isdisjoint(elements) else [column])

    def titles(role: str) -> str | list[str] | None:
        columns = roles.beside.get(role, [])
        # Y_src is no label for X_tar, even where it has the right length.
        if not columns or (table.shares_vectors and columns[0] in table.vectors):
            return None
        return roles.title(columns[0]) if len(columns) == 1 else list(map(roles.title, columns))

    return {
        "columns": features if table.names else len(features),
        "header": [title for i, title in enumerate(roles.titles) if i not in table.index],
        "features": features,
        "categorical": [features[place] for place in sorted(roles.categorical)],
        "dates": [features[place] for place in sorted(roles.dates)],
        **{role: titles(role) for role in ROLES},
        "ignored": [title for i, title in enumerate(roles.titles) if i not in used],
        "vouched": bool(roles.vouched),
        **table.facts,
    }


def _places(features: Sequence[Column], chosen: Sequence[Column]) -> frozenset[int]:
    wanted = set(chosen)
    return frozenset(place for place, column in enumerate(features) if column in wanted)


def _categorical(finder: Finder, options: ReadOptions, *, required: bool) -> list[Column]:
    named = finder.many(options.categorical, "--categorical", required=required)
    return [*named, *finder.table.categorical]


def _role_columns(finder: Finder, role: str, specs: Sequence[str], required: bool) -> list[Column]:
    """The columns that ``specs`` name, or else the one that the file itself gives this role."""
    table = finder.table
    implied: list[Column] = [table.implied[role]] if role in table.implied else []
    if role in finder.file.fields:
        implied = [role]
    if not specs:
        return implied
    pair = finder.by_name(",".join(specs)) if len(specs) > 1 else None
    if isinstance(pair, str) and pair in table.vectors:
        return [pair]  # a store holds a pair of columns as one
    renamable = role in table.implied and table.renamable
    found = []
    if role == "label" and "," in specs[0] and finder.by_name(specs[0]) is None:
        specs = ",".join(specs).split(",")  # a list of outputs
    for spec in specs:
        is_name = is_text(spec) or spec in table.vectors
        column = (finder.by_name(spec) if is_name else None) if renamable else finder.one(spec)
        if column is not None:
            found.append(column)
            continue
        if required and not renamable:
            raise finder.unknown(spec, f"--{role}")
        if required and finder.file.is_zarr:
            warnings.warn(
                f"{finder.file} has no column {quoted(spec)} for --{role}, so the {role}s "
                "that it stores are used.",
                AdaptationWarning,
                stacklevel=1,
            )
        return implied
    return found


def _side_roles(
    finder: Finder, options: ReadOptions, *, is_source: bool
) -> tuple[Roles, set[Column]]:
    """The roles that the options give, with all else as features, and the columns set aside."""
    table, beside = finder.table, {}
    for role in ROLES:
        required = options.need_labels != "no" if role == "label" else is_source
        if found := _role_columns(finder, role, options.specs(role), required):
            beside[role] = found
    keep_flag = "--time, --recording, --trial or --sensor" if options.for_windows else "--keep"
    kept = finder.many(options.keep, keep_flag, required=not options.keeps_all)
    aside = {*kept, *finder.many(options.drop, "--drop", required=is_source)}
    aside.update(finder.many([options.id] if options.id else [], "--id", required=False))
    vouched = frozenset(finder.many(options.use, "--use", required=is_source))
    taken = {*aside, *chain(*beside.values())}
    own = [
        i for i in range(table.width) if i not in taken and (i not in table.index or i in vouched)
    ]
    features: list[Column] = [e for i in own for e in table.lists.get(i, [i]) if e not in taken]
    vectors = _categorical(finder, options, required=is_source)
    features += [name for name in vectors if isinstance(name, str) and name not in taken]
    return Roles(finder.titles, features, beside, kept, vouched=vouched), aside


def feature_titles(finder: Finder, options: ReadOptions) -> dict[Column, str]:
    """The columns to which no option gives another role."""
    roles, _ = _side_roles(finder, options, is_source=False)
    return {column: roles.title(column) for column in roles.features}


def _source_roles(finder: Finder, options: ReadOptions) -> Roles:
    roles, _ = _side_roles(finder, options, is_source=True)
    if not roles.features:
        raise InputError(
            f"{finder.file} has no column left to be a feature. Its columns are "
            f"{listing(finder.titles)}."
            + options.unless_given("delimiter", "If those are several, give --delimiter.")
        )
    if {*roles.beside.get("weight", ())} & {*roles.beside.get("label", ())}:
        raise InputError(f"{finder.file}: --weight and --label name the same column.")
    for column in roles.features:  # features are matched by name later, so no two share one
        finder.by_name(roles.title(column))
    places = _places(roles.features, _categorical(finder, options, required=True))
    dates = _places(roles.features, [*finder.table.dates]) - places
    return replace(roles, categorical=places, dates=dates)


def _roles_by_name(finder: Finder, options: ReadOptions, names: Sequence[str]) -> Roles:
    found = [finder.by_name(name) for name in names]
    # A column without a name goes by its number.
    found = [
        finder.titles.index(name) if column is None and name in finder.titles else column
        for name, column in zip(names, found, strict=True)
    ]
    uses = Counter(found)
    if absent := [name for name, i in zip(names, found, strict=True) if i is None or uses[i] > 1]:
        others = [finder.titles[i] for i in finder.visible if i not in uses]
        raise InputError(
            f"{finder.file} lacks {len(absent):,} of the {len(names):,} feature columns: "
            f"{listing(absent)}."
            + (f" Its other columns are {listing(others)}." if others else "")
            + _about_other_names(absent, others, options)
            + (_OTHER_SENSOR if options.for_windows else "")
        )
    for column, elements in finder.table.lists.items():
        is_extra = elements[-1] not in uses and any(i in uses for i in elements)
        if is_extra and finder.titles[elements[-1]] not in options.recipe.get("ignored", ()):
            raise InputError(
                f"{finder.file}, column {quoted(finder.titles[column])}: its lists have "
                f"{len(elements):,} numbers, and the source's were shorter."
            )
    roles, _ = _side_roles(finder, options, is_source=False)
    beside = {role: own for role, own in roles.beside.items() if uses.keys().isdisjoint(own)}
    if "label" in roles.beside and "label" not in beside and options.need_labels != "no":
        raise InputError(f"{finder.file}: {options.label!r} is a feature, so it is no label.")
    features = [column for column in found if column is not None]
    unused = [column for column in roles.features if column not in uses]
    return replace(roles, features=features, beside=beside, unused=unused)


def _about_other_names(absent: list[str], others: list[str], options: ReadOptions) -> str:
    ways = []
    if not options.columns:
        ways.append("--columns shared lets a target do without them")
        ways.append("--columns interpolate resamples columns that are numbers, such as wavelengths")
    if "bridges" not in options.recipe:
        ways.append("--standards bridges other columns")
    advice = f" In `emfs fit` and `emfs adapt`, {'; '.join(ways)}." * bool(ways)
    if options.columns == "shared":
        advice = f" Only a target may lack columns, and not all of them.{advice}"
    if options.recipe.get("bridges"):
        advice = f" A bridged target needs every column of its standards.{advice}"
    advice *= not options.for_windows
    is_renamed = options.rename != options.recipe.get("rename", {})
    if not others or is_renamed or all(map(is_number, absent)):
        return advice
    return f" If those are the same under other names, give --rename OLD=NEW.{advice}"


def _roles_as_in_recipe(finder: Finder, options: ReadOptions, count: int) -> Roles | None:
    """Take a table to have the source's columns, less its label or weight, if the width fits."""
    recipe = options.recipe
    if len(recipe.get("features", ())) != count:
        return None
    label, weight, groups = recipe["label"], recipe["weight"], recipe.get("groups")
    labels = label if isinstance(label, list) else [label]
    for absent in ([], labels, [*labels, weight], [*labels, weight, groups]):
        header = [title for title in recipe["header"] if title not in absent]
        if len(header) != len(finder.visible):
            continue
        titles = [""] * finder.table.width
        for i, title in zip(finder.visible, header, strict=True):
            titles[i] = title
        borrowed = Finder(finder.table, finder.file, titles)
        features = [i for i in map(borrowed.by_name, recipe["features"]) if i is not None]
        if finder.table.names:  # the user's words are this file's names, not the source's numbers
            borrowed = finder
        if header != recipe["header"] and [*options.specs("label")] == labels:
            options = replace(options, label=None)
        roles, aside = _side_roles(borrowed, options, is_source=False)
        if len(features) == count and aside.union(*roles.beside.values()).isdisjoint(features):
            return replace(roles, features=features)
    return None


def _roles_by_count(finder: Finder, options: ReadOptions, count: int) -> Roles:
    roles, _ = _side_roles(finder, options, is_source=False)
    if len(roles.features) < count and options.need_labels == "no":
        bare, _ = _side_roles(finder, replace(options, label=None), is_source=False)
        if len(bare.features) < count:
            bare, _ = _side_roles(
                finder, replace(options, label=None, domain=None, drop=()), is_source=False
            )
        if len(bare.features) == count:
            return bare
    if len(roles.features) != count:
        raise InputError(
            f"{finder.file} has {len(roles.features):,} feature columns where {count:,} are "
            "needed, and without names on both sides they cannot be matched. Set extra ones aside "
            "with --drop or --keep."
            + options.unless_given("layout", "If the samples lie the other way, give --layout.")
        )
    return roles


# Columns that are no measurements


_ID = re.compile(
    r"(.+ )?(id|uuid|guid)|id .+|index|idx|row|row (no|nr|num|number)|rowid|subject|user"
)
_TIME = re.compile(r"(.+ )?(time ?stamps?|datetime|date)( .+)?|time( (s|sec|ms|us|ns|utc))?")
_MAYBE_TIME = re.compile(r"(.+ )?(time|t|ts|epoch|seconds|elapsed|frame|sample|zeit)( .+)?")
_COUNTER = re.compile(r"(.+ )?(packet|counter|seq|sequence)( .+)?")
_FEWEST_ROWS = 10
_MOST_PREAMBLE_ROWS = 4
_EPOCH_2001 = 1e9


def refuse_ids_and_times(x: np.ndarray, roles: Roles, file: object, options: ReadOptions) -> None:
    """Judge the numeric features by their names and by the first rows, ``x``."""
    found = {}
    for place, column in enumerate(roles.numeric):
        if column not in roles.vouched:
            title = roles.titles[column]
            reason = suspicion(title, x[:, place], column == 0, readings=options.for_windows)
            if reason:
                found[title] = reason
    if found:
        reasons = "; ".join(f"{quoted(title)} {why}" for title, why in list(found.items())[:8])
        names = shlex.quote(",".join(found))
        other_use = f"--keep {names} to copy to the predictions"
        if options.for_windows:
            other_use = "--time, --domain or --recording if it is one of those"
        raise InputError(
            f"{file}: the column {reasons}. Ids and times make misleading features. Give "
            f"--drop {names} to ignore, {other_use}, or --use {names} if that is a measurement."
        )


def refuse_numeric_preamble(piece: FileRows, file: object) -> None:
    """A device may write its start time and its rate above the readings, as rows of numbers."""
    if n_rows := numeric_preamble(piece.x):
        first, last = piece.rows[0], piece.rows[n_rows - 1]
        lines = {1: f"line {first}", 2: f"lines {first} and {last}"}
        raise InputError(
            f"{file}, {lines.get(n_rows, f'lines {first} to {last}')}: these numbers look like a "
            "start time and the device's settings, not like the readings below. "
            f"Give --first-row {piece.rows[n_rows]} to skip them."
        )


def numeric_preamble(x: np.ndarray) -> int:
    """How many of a file's first rows are a time since 1970, and rows of one number below it."""
    top, rest = x[:_MOST_PREAMBLE_ROWS], np.abs(np.nan_to_num(x[_MOST_PREAMBLE_ROWS:]))
    if len(rest) < _FEWEST_ROWS:
        return 0
    is_time = (top >= _EPOCH_2001) & (top < 1e19) & (top > 1000 * rest.max(axis=0))
    if not is_time[0].any():
        return 0
    # A rate is written for each channel. In a single column, only one row can pass for it.
    is_setting = (top == top[:, :1]).all(axis=1) & (top[:, 0] > 0)
    is_setting[2:] &= x.shape[1] > 1 and np.ptp(rest, axis=1).all()
    return int(np.logical_and.accumulate(is_time.any(axis=1) | is_setting).sum())


def words_of(title: str) -> str:
    """``SampleTimeFine`` and ``sample_time (fine)`` are both ``sample time fine``."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def named_like_no_measurement(title: str) -> str | None:
    if _ID.fullmatch(words := words_of(title)):
        return "is named like an id"
    return "is named like a time" if _TIME.fullmatch(words) else None


def suspicion(title: str, values: np.ndarray, is_first: bool, *, readings: bool) -> str | None:
    """Why a column with these first ``values`` is no measurement, if it seems to be none."""
    if reason := named_like_no_measurement(title):
        return reason
    words = words_of(title)
    values = values[np.isfinite(values)].astype(np.float64)
    steps = np.diff(values)
    if len(values) < _FEWEST_ROWS:
        return None
    rise = values[-1] - values[0]
    if values[0] >= _EPOCH_2001 and rise >= 0.9 * np.abs(steps).sum():  # some rows may come late
        return "runs like a clock"
    # A device's counter skips the packets that were lost, and starts again when it overflows.
    share_of_ones = 0.3 if _COUNTER.fullmatch(words) else 0.7
    if readings and np.mean(steps == 1) >= share_of_ones and np.mean(steps < 0) <= 0.1:
        return "counts the rows"
    if readings and rise > 0 and _MAYBE_TIME.fullmatch(words) and rise >= 0.9 * np.abs(steps).sum():
        return "runs like a clock"
    if (steps < 0).any():
        return None
    if (steps == 1).all():
        return "counts the rows"
    if rise and _MAYBE_TIME.fullmatch(words):
        return "runs like a clock"
    if is_first and rise and np.allclose(steps, steps[0], rtol=0.05, atol=0):
        return "rises in even steps"
    return None
