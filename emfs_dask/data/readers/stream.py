"""Stream an input's files as batches of rows, with labels and kept columns beside them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from emfs_dask.data.cells import is_text, listing, parse_number, quoted
from emfs_dask.data.options import ROLES, Columns, ReadOptions
from emfs_dask.data.readers.columns import (
    Finder,
    Roles,
    assign_roles,
    describe,
    refuse_ids_and_times,
    refuse_numeric_preamble,
)
from emfs_dask.data.readers.files import InputFile, PathLike, choose_files, find_files
from emfs_dask.data.readers.formats import detect, open_file, takes_key
from emfs_dask.data.readers.labels import (
    Classes,
    Quantities,
    as_categories,
    as_seconds,
    combinations,
    note_doubtful,
    without,
)
from emfs_dask.data.readers.opened import Column, FileRows, OpenFile, Request, in_best_form
from emfs_dask.data.readers.other_columns import empty_columns, layout_in, own_columns, widened
from emfs_dask.data.readers.outside import OutsideColumn, outside_columns
from emfs_dask.errors import InputError
from emfs_dask.model.layout import Layout
from emfs_dask.model.rows import find_gaps
from emfs_dask.storage.rows import MOST_CATEGORIES
from emfs_dask.table.columns import Matrix
from emfs_dask.table.groups import group_keys

OnRows = Callable[[int, float], None]
"""Told the number of rows so far, and the share of the whole that they are."""
_LARGEST = np.finfo(np.float32).max


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of one file.

    ``x``, ``labels``, ``domains`` and ``weights`` have the usable rows, which may be none.
    ``kept``, ``dropped`` and ``rows`` have an entry for every input row, dropped or not.

    Attributes
    ----------
    x : (rows, features) float32, or float64 if the file's values need it. It is a CSR array
        if the file is sparse, and these rows are wide and mostly zeros.
    names : the features' names, or None if they have none
    labels, domains : objects, with None for an empty cell; or None if there is no such column.
        A regression's labels are float64, with NaN for an empty cell. Several outputs have a
        column each.
    kept : the kept columns. Those of a text file are strings, as typed.
    dropped : which input rows were left out
    file : where the rows came from, without credentials
    rows : the input rows' numbers in that file, from 1. In a text file they are its lines.
    decimal : that file's decimal mark if it has shown one, for reading numbers in ``kept``
    filled : how many values were filled
    done : the share of the whole input that has been read
    recipe : how the input's first file was read
    categories : as in a `Matrix`. Each batch has its own lists, of the values that it holds.
    weights : float64, or None
    dates : as in a `Matrix`
    groups : `group_keys`, or None
    absent : as in a `Matrix`
    """

    x: Any
    names: list[str] | None
    labels: np.ndarray | None
    kept: pa.Table
    dropped: np.ndarray
    file: str
    rows: np.ndarray
    domains: np.ndarray | None = None
    decimal: str | None = None
    filled: int = 0
    done: float = 1.0
    recipe: dict[str, Any] = field(default_factory=dict, repr=False)
    categories: dict[int, list[str]] = field(default_factory=dict, repr=False)
    weights: np.ndarray | None = None
    dates: list[int] = field(default_factory=list)
    groups: np.ndarray | None = None
    absent: Sequence[int] = ()

    @property
    def matrix(self) -> Matrix:
        return Matrix(self.x, self.names, self.categories, dates=self.dates, absent=self.absent)


def read_batches(
    path: PathLike | list[InputFile],
    options: ReadOptions | None = None,
    *,
    columns: Columns | None = None,
) -> Generator[Batch, None, None]:
    """Read a file, glob, folder, URL or row store in bounded memory.

    Parameters
    ----------
    path : the input, or some of its files. ``FILE::KEY`` chooses an array in it.
    columns : the features that a source or a model had, as names or a count. Names are matched
        whatever their order, letter case and spacing, and other columns are not used.
        The label, the domain and the columns to drop then need not exist.
    """
    options = options or ReadOptions()
    columns = options.expected_columns(columns)
    options = replace(options, need_labels=options.labels_needed(columns))
    with ExitStack() as stack:
        yield from _Reading(path, options, columns, stack).batches()


def as_frame(table: pa.Table) -> pd.DataFrame:
    """Kept columns in pandas. Whole numbers stay whole, and a list becomes its full text."""
    frame = table.to_pandas(integer_object_nulls=True)
    for place, column in enumerate(table.columns):
        if pa.types.is_nested(column.type):
            frame.isetitem(place, [None if v is None else str(v) for v in column.to_pylist()])
    return frame


class _Reading:
    """One pass over an input. Its first file decides the features that the others must have."""

    def __init__(
        self,
        path: PathLike | list[InputFile],
        options: ReadOptions,
        columns: Columns | None,
        stack: ExitStack,
    ) -> None:
        if not isinstance(path, list):
            path = choose_files(find_files(path, options.storage_options), options)
        self._files = path
        self._outside, options = stack.enter_context(outside_columns(options))
        self._apart = [column for own in self._outside.values() for column in own.values()]
        apart = {(f.location.url, f.member) for column in self._apart for f in column.files}
        rest = [file for file in self._files if (file.location.url, file.member) not in apart]
        self._files = rest or self._files
        self._options = options
        self._columns = columns
        self._is_source = columns is None
        self._openers = [detect(file) for file in self._files]
        self._mixed = len(set(self._openers)) > 1  # then 3 in one file must equal "3" in another
        self._classes: dict[tuple[str, int], Classes] = defaultdict(
            lambda: Classes(as_text=self._mixed)
        )
        self._outside_quantities = {role: Quantities(options.decimal, None) for role in ROLES}
        self._recipe: dict[str, Any] = {}
        self._layout: Layout | None = None
        self._kept_names: list[str] = []
        self._required: list[str] = []
        self._ids: dict[OutsideColumn, list[Column]] = {}
        self._codes: dict[Column | None, list[str]] = {}

    def batches(self) -> Iterator[Batch]:
        expected_rows = self._apart[0].size if self._apart else None
        request = Request(self._options, self._files, self._columns, expected_rows)
        total, before, n_rows = sum(file.size for file in self._files), 0, 0
        for file, opener in zip(self._files, self._openers, strict=True):
            if file.key and not takes_key(opener):
                raise InputError(f"{file.location} holds one table, so leave out ::{file.key}.")
            request = replace(request, options=self._options, columns=self._columns)
            with open_file(file, request, opener) as table:
                judge = table.may_hold_ids and self._must_judge(table)
                roles = self._roles(table, file)
                at_top = table.may_hold_ids and self._options.for_windows
                self._ids = {own: own.ids_in(table, file, roles) for own in self._apart}
                self._codes = self._find_codes(Finder(table, file, roles.titles), first=not n_rows)
                side = dict.fromkeys(chain(roles.side, *self._ids.values()))
                inside = [c for c in side if isinstance(c, int) or c in table.vectors]
                quantities = Quantities(self._options.decimal, table.facts.get("delimiter"))
                with closing(table.pieces(roles.numeric, inside)) as pieces:
                    dense = self._options.for_windows or bool(roles.categorical | roles.dates)
                    dense |= any(parse_number(code, ".") == 0 for _, code in self._options.codes)
                    for piece in in_best_form(pieces, dense=dense):
                        if not len(piece.rows):
                            continue
                        if at_top:
                            refuse_numeric_preamble(piece, file)
                            at_top = False
                        if judge:
                            refuse_ids_and_times(piece.x, roles, file, self._options)
                            judge = False
                        n_rows += len(piece.rows)
                        done = (before + piece.done * file.size) / total
                        yield self._batch(piece, roles, file, quantities, done)
            before += file.size
        if not n_rows:
            raise InputError(f"{self._files[0]} has no rows of data.")
        for column in self._apart:
            column.check_used_up()
        self._refuse_continuous_classes()
        if self._is_source and not self._options.for_windows:
            note_doubtful(self._classes["label", 0].counts, self._files[0])

    def _find_codes(self, finder: Finder, *, first: bool) -> dict[Column | None, list[str]]:
        """The codes for a missing value in each column, and under None those in all."""
        found = defaultdict[Column | None, list[str]](list)
        required = first and self._is_source
        for spec, code in self._options.codes:
            placed = (p for p in spec.split(",") if finder.by_name(p) != finder.one(p))
            if finder.table.names and required and any(placed):
                raise InputError(
                    "--missing-code takes columns by name, since a later file may have them in "
                    f"another order, and {quoted(spec)} is no name."
                )
            own = finder.many([spec], "--missing-code", required=required) if spec else [None]
            for column in own:
                found[column].append(code)
        return dict(found)

    def _refuse_continuous_classes(self) -> None:
        labels = self._classes["label", 0]
        undecided = self._is_source and not self._recipe["task"] and not self._options.for_windows
        if undecided and labels.look_continuous():
            raise InputError(
                f"The labels of {self._files[0]} are {len(labels.counts):,} different numbers, "
                "which look like a quantity. Give --task regression to predict it, or "
                "--task classification if each number is a class."
            )

    def _must_judge(self, table: OpenFile) -> bool:
        """Ids can hide among a source's features, and among columns that are matched by place."""
        if self._recipe or self._options.recipe.get("vouched"):
            return False
        return not (table.names and isinstance(self._columns, Sequence))

    def _roles(self, table: OpenFile, file: InputFile) -> Roles:
        if not self._recipe:
            self._columns = own_columns(table, file, self._options, self._columns)
        self._layout = layout = layout_in(table, file, self._options, self._columns)
        if layout and layout.absent and self._is_source:
            self._layout = layout = None
        roles = assign_roles(
            table, file, self._options, layout.schema.names if layout else self._columns
        )
        if not self._is_source:
            roles.beside.pop("weight", None)
            roles.beside.pop("groups", None)
        if self._recipe:
            if self._is_source and roles.unused:
                raise InputError(
                    f"{file} has columns that {self._files[0]} lacks: "
                    f"{listing(map(roles.title, roles.unused))}. Leave them out with --drop."
                )
            for role in self._required:
                if role not in roles.beside:
                    raise InputError(f"{file} lacks the {role} column that {self._files[0]} has.")
            if self._options.keeps_all:
                self._kept_names = [*map(roles.title, roles.kept)]
            if len(roles.kept) != len(self._kept_names):
                raise InputError(
                    f"--keep matches other columns in {file} than in {self._files[0]}."
                )
            return roles
        self._recipe = describe(roles, table) | self._options.handed_on()
        if layout:  # the batches have the source's columns
            source, titles = layout.source, layout.source.titles
            own: dict[str, Any] = {
                "categorical": source.categories,
                "dates": source.dates,
                "features": range(len(titles)),
            }
            self._recipe |= {kind: [titles[c] for c in columns] for kind, columns in own.items()}
        if self._options.id and self._is_source:
            Finder(table, file).many([self._options.id], "--id", required=True)
        self._recipe["vouched"] |= bool(self._options.recipe.get("vouched"))
        stored_task = table.facts.get("task") if self._is_source else None
        self._recipe["task"] = self._options.task or stored_task
        if self._outside["domain"]:  # it describes this input alone
            self._recipe["domain"] = None
        if outputs := [column.name for column in self._outside["label"].values()]:
            if self._options.label:
                raise InputError("The outputs must all be columns of the data, or all in files.")
            if all(map(is_text, outputs)) and table.names:  # a later file may have the column
                self._recipe["label"] = outputs if len(outputs) > 1 else outputs[0]
        needed = {"label": self._options.need_labels != "no"}
        self._required = [role for role in roles.beside if needed.get(role, self._is_source)]
        self._kept_names = [roles.title(column) for column in roles.kept]
        if self._columns is None:
            self._columns = self._recipe["columns"]
            self._options = replace(self._options, recipe=self._recipe)
        else:
            self._recipe["columns"] = self._columns
        return roles

    def _batch(
        self, piece: FileRows, roles: Roles, file: InputFile, quantities: Quantities, done: float
    ) -> Batch:
        n_rows = len(piece.rows)

        def values(column: Column) -> pa.Array:
            if column in piece.side:
                return piece.side[column]
            return pa.repeat(file.constants[str(column)], n_rows)

        def known(column: Column) -> pa.Array:
            codes = self._codes.get(None, []) + self._codes.get(column, [])
            return without(values(column), codes, piece.decimal)

        def joined(apart: OutsideColumn) -> pa.Array:
            cells = apart.take(n_rows, [*map(values, self._ids[apart])], file)
            return without(cells, self._codes.get(None, []), self._options.decimal)

        dropped = np.zeros(n_rows, dtype=bool) if piece.absent is None else piece.absent.copy()
        beside = {}
        for role in ROLES:
            columns = {spec: joined(apart) for spec, apart in self._outside[role].items()}
            if not columns or self._options.specs(role):  # a file replaces a store's own column
                columns |= {roles.title(c): known(c) for c in roles.beside.get(role, [])}
            if columns:
                beside[role] = self._read_role(role, columns, piece, file, quantities, dropped)

        def where(place: int) -> str:
            return f"{file}, column {quoted(roles.title(roles.features[place]))}"

        _mark_codes(piece.x, roles.numeric, self._codes)
        if places := sorted(roles.categorical | roles.dates):
            x = piece.x.astype(np.float64, copy=False) if roles.dates else piece.x
            before = np.subtract(places, range(len(places)))
            piece = replace(piece, x=np.insert(x, before, 0, axis=1))
        for place in roles.dates:
            piece.x[:, place] = as_seconds(known(roles.features[place]), where(place))
        gap, empty = np.nan if self._options.missing == "pass" else np.inf, None
        if not self._is_source and (self._options.columns or "optional" in self._options.recipe):
            titles = [*map(roles.title, roles.features)]
            empty = empty_columns(piece.x, beside.get("domain"), titles, self._options)
        if empty is not None:
            piece.x[empty] = 0
        n_filled = treat_missing(piece, dropped, roles, file, self._options)
        if empty is not None:
            piece.x[empty] = gap
        usable = ~dropped if dropped.any() else slice(None)
        x, categories = piece.x[usable], {}
        for place in sorted(roles.categorical):
            cells = known(roles.features[place]).filter(~dropped)
            x[:, place], categories[place] = as_categories(cells, where(place), piece.decimal)
        matrix = Matrix(x, None, categories, dates=sorted(roles.dates))
        matrix = widened(matrix, self._layout, gap) if self._layout else matrix
        kept = [values(column) for column in roles.kept]
        if self._mixed:
            kept = [column.cast(pa.string()) for column in kept]
        rows = piece.rows
        if piece.blank:  # they count as dropped, so that later predictions keep their places
            above = np.searchsorted(rows, piece.blank)
            origins = np.insert(np.arange(n_rows), above, -1)
            kept = [column.take(pa.array(origins, mask=origins < 0)) for column in kept]
            rows, dropped = np.insert(rows, above, piece.blank), np.insert(dropped, above, True)
        names = self._recipe["columns"]
        beside = {role: column[usable] for role, column in beside.items()}
        return Batch(
            x=matrix.values,
            names=names if isinstance(names, list) else None,
            labels=beside.get("label"),
            domains=beside.get("domain"),
            kept=pa.table(kept, names=self._kept_names),
            dropped=dropped,
            file=str(file),
            rows=rows,
            decimal=piece.decimal,
            filled=n_filled,
            done=done,
            recipe=self._recipe,
            categories=matrix.categories,
            weights=beside.get("weight"),
            dates=matrix.dates,
            absent=matrix.absent,
            groups=beside.get("groups"),
        )

    def _read_role(
        self,
        role: str,
        columns: dict[str, pa.Array],
        piece: FileRows,
        file: InputFile,
        quantities: Quantities,
        dropped: np.ndarray,
    ) -> np.ndarray:
        """The values of one role. A row that needs one and has none joins ``dropped``."""
        if self._outside[role]:  # a file of its own has a decimal mark of its own
            piece, quantities = replace(piece, decimal=None), self._outside_quantities[role]
        parts = []
        if role == "label":
            columns = self._outputs(columns, piece.decimal)
        for number, (title, column) in enumerate(columns.items()):
            if role == "groups":
                part = group_keys(column.to_numpy(zero_copy_only=False))
            elif role == "weight" or (role == "label" and self._recipe["task"] == "regression"):
                part = quantities.read(column, role, piece, file, title)
            else:
                classes = self._classes[role, number]
                part = classes.read(column, f"{file}, column {quoted(title)}", piece.decimal)
                if role == "label" and len(classes.counts) > MOST_CATEGORIES:
                    self._refuse_continuous_classes()
            if role in ("weight", "groups") or self._options.need_labels == "rows":
                empty = pd.isna(part) & ~dropped
                if empty.any() and self._options.missing in (None, "error"):
                    raise InputError(
                        f"{file}, row {piece.rows[empty.argmax()]}, column {quoted(title)}: the "
                        f"{role.removesuffix('s')} is missing. Fill it in, or leave its row out "
                        "with --missing drop."
                    )
                dropped |= empty
            parts.append(part)
        if len(parts) == 1:
            return parts[0]
        return np.column_stack(parts) if role == "label" else combinations(parts)

    def _outputs(self, columns: dict[str, pa.Array], decimal: str | None) -> dict[str, pa.Array]:
        """The labels without --unlabelled. A store has a regression's outputs in one column."""
        found: dict[str, pa.Array] = {}
        for title, column in columns.items():
            if isinstance(column.type, pa.FixedSizeListType):
                places = range(column.type.list_size)
                found |= {f"{title}[{i}]": pc.list_element(column, i) for i in places}
            else:
                found[title] = column
        if len(found) > 1 and self._recipe["task"] != "regression":
            raise InputError(
                f"There are {len(found)} columns of labels, and only a regression has several "
                "outputs. Set the others aside with --drop."
                + self._options.unless_given("task", "If they are numbers, give --task regression.")
            )
        source = self._options.recipe
        if "features" in source and len(found) != source.get("outputs", 1) and not self._is_source:
            raise InputError(
                f"The source has {source.get('outputs', 1)} output(s), and {self._files[0]} has "
                f"labels for {len(found)}: {listing(found)}."
            )
        self._recipe |= {"outputs": len(found)} if len(found) > 1 else {}
        return {n: without(own, self._options.unlabelled, decimal) for n, own in found.items()}


def _mark_codes(x: Any, columns: list[int], codes: Mapping[Column | None, list[str]]) -> None:
    """Put NaN in the place of the codes that are numbers, which a file may hold as float32."""
    places = {column: place for place, column in enumerate(columns)} if codes else {}
    for column, own in codes.items():
        numbers = np.array([parse_number(code, ".") for code in own], dtype=float)
        with np.errstate(over="ignore"):
            numbers = np.append(numbers, numbers.astype(np.float32))
        if column is not None and column not in places:
            continue
        if sparse.issparse(x):
            within = True if column is None else x.indices == places[int(column)]
            x.data[within & np.isin(x.data, numbers)] = np.nan
        else:
            cells = x if column is None else x[:, places[int(column)]]
            cells[np.isin(cells, numbers)] = np.nan


def treat_missing(
    piece: FileRows, dropped: np.ndarray, roles: Roles, file: object, options: ReadOptions
) -> int:
    """Add to ``dropped``, or mark and count the gaps in ``piece.x`` that the model is to fill."""
    x, policy = piece.x, options.missing or "error"
    cells = x.data if sparse.issparse(x) else x
    if cells.min(initial=0) >= -_LARGEST and cells.max(initial=0) <= _LARGEST:  # false with any NaN
        return 0
    cells[np.abs(cells) > _LARGEST] = np.inf
    rows, places = find_gaps(x)
    rows, places = rows[~dropped[rows]], places[~dropped[rows]]
    if policy == "pass" or not len(rows):
        return 0
    if policy == "drop":
        dropped[rows] = True
        return 0
    if policy == "error":
        row, place = rows[0], places[0]
        what = "missing" if np.isnan(x[row, place]) else "infinite or beyond 3.4e38"
        title = roles.title(roles.features[place])
        raise InputError(
            f"{file}, row {piece.rows[row]}, column {quoted(title)}: "
            f"the value is {what}. Give --missing mean or --missing zero to fill such "
            "values, or --missing drop to leave their rows out."
        )
    x[rows, places] = np.inf
    return len(rows)
