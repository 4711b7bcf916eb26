"""A target's rows: read as the source was read, stored, and each assigned to its target."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from emfs_dask._version import __version__
from emfs_dask.data.ingest import ingest
from emfs_dask.data.readers import ReadOptions, label_text, read_batches
from emfs_dask.data.readers.columns import Finder
from emfs_dask.data.readers.files import choose_files, find_files
from emfs_dask.data.readers.formats import detect, open_file
from emfs_dask.data.readers.opened import Request
from emfs_dask.data.readers.outside import outside_paths
from emfs_dask.data.readers.stored import INPUT_ROW
from emfs_dask.data.windows import WindowRecipe, WindowSettings
from emfs_dask.data.windows.api import write_windows
from emfs_dask.emfs.plan import sample_rows
from emfs_dask.engine.columns import count_values, take
from emfs_dask.engine.job import fingerprint
from emfs_dask.engine.sample import sample_groups
from emfs_dask.errors import InputError
from emfs_dask.estimators.base import Estimator
from emfs_dask.model.base import steps
from emfs_dask.model.fitted import FittedModel
from emfs_dask.storage.format import read_header
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore
from emfs_dask.storage.run import TARGET_ROWS, TARGET_WINDOWS, Run
from emfs_dask.table.arrays import cells_per_row, derive, is_sparse
from emfs_dask.table.columns import Coded, Matrix
from emfs_dask.workflows.display import QUIET, Display
from emfs_dask.workflows.routing import as_typed, input_name
from emfs_dask.workflows.sequences import StoredRecordings

if TYPE_CHECKING:
    from distributed import Client


_SAMPLED_CELLS_A_PASS = 2**25
_SIDE_ROWS_AT_ONCE = 2**20


@dataclass(frozen=True)
class Naming:
    """What ``--target-name`` and ``--pool`` gave."""

    name: str | None = None
    pool: bool = False

    def pooled_name(self, rows: TargetRows) -> str | None:
        """The one target of all the rows, or None if each group is a target."""
        if self.name is not None and not self.name.strip():
            raise InputError("--target-name is empty.")
        return self.name or (rows.default_group if self.pool else None)


@dataclass(frozen=True)
class TargetRows:
    """One input, as a row store.

    A row's *group* is its domain, or the input's name if it has none. A group is a target of
    that name, unless ``renamed`` says otherwise.

    Attributes
    ----------
    origin : the store of windows that knows where each one lies, or else ``store`` itself
    title : the input as messages and printed commands name it
    default_group : the group of rows without a domain
    renamed : the target of some groups. Those with the same target are pooled.
    signature : `TargetInput.signature`, if the rows are stored in a run
    """

    store: RowStore
    origin: RowStore
    title: str
    default_group: str
    renamed: Mapping[str, Any]
    group_sizes: Mapping[str, int]
    signature: str | None = None

    @classmethod
    def of(cls, store: RowStore, origin: RowStore, title: str, default_group: str) -> TargetRows:
        sizes: dict[str, int] = {}
        counted = {} if store.domains is None else count_values(store.domains)
        rest = store.shape[0] - sum(counted.values())
        for group, n_rows in [*counted.items(), (default_group, rest)]:
            if n_rows:
                sizes[label_text(group)] = sizes.get(label_text(group), 0) + n_rows
        return cls(store, origin, title, default_group, {}, sizes)

    def with_targets(self, renamed: Mapping[str, Any]) -> TargetRows:
        return replace(self, renamed=renamed)

    def target_of(self, group: str) -> Any:
        return self.renamed.get(group, group)

    @cached_property
    def sizes(self) -> dict[Any, int]:
        """The number of rows of each target."""
        sizes: dict[Any, int] = {}
        for group, n_rows in self.group_sizes.items():
            sizes[self.target_of(group)] = sizes.get(self.target_of(group), 0) + n_rows
        return sizes

    @cached_property
    def column(self) -> Coded:
        """Each row's target, read only when it is sliced."""
        names, domains = list(self.sizes), self.store.domains
        if domains is None:
            return Coded(np.broadcast_to(np.int32(0), self.store.shape[:1]), names)
        codes = {name: code for code, name in enumerate(names)}
        groups = [*map(label_text, domains.values), self.default_group]
        lookup = np.array([codes.get(self.target_of(group), 0) for group in groups], np.int32)
        return Coded(derive(partial(np.take, lookup), domains.codes, np.int32), names)

    @property
    def domain_argument(self) -> Any:
        """The ``target_domain`` of a fit: one name, or a column of them."""
        return self.column if len(self.sizes) > 1 else next(iter(self.sizes))

    def matrix_at(self, positions: np.ndarray) -> Matrix:
        """The features of the rows at these sorted positions."""
        x = take(self.store.x, positions, as_sparse_rows=is_sparse(self.store.x))
        return replace(self.store.matrix, values=x)

    def samples(
        self, *, seed: int = 0, at_least: int = 0, including: np.ndarray | None = None
    ) -> Iterator[tuple[Any, np.ndarray, Matrix]]:
        """For each target, the sorted positions of a uniform sample of its rows, and those rows.

        The positions in ``including`` join their targets' samples. One pass over the store serves
        as many targets as a bounded amount of memory holds.
        """
        width = cells_per_row(self.store.x)
        most = max(at_least, sample_rows(width))
        places = sample_groups(self.column.codes, len(self.sizes), most, seed)
        drawn = dict(zip(self.sizes, places, strict=True))
        if including is not None and len(including):
            owners = read_at(self.column, including)
            drawn = {
                name: np.union1d(own, including[owners == name]) for name, own in drawn.items()
            }
        names = list(drawn)
        longest = max(map(len, drawn.values()))
        for some in steps(0, len(names), max(1, _SAMPLED_CELLS_A_PASS // (longest * width))):
            positions = np.sort(np.concatenate([drawn[name] for name in names[some]]))
            matrix = self.matrix_at(positions)
            for name in names[some]:
                own = matrix.values[np.searchsorted(positions, drawn[name])]
                yield name, drawn[name], replace(matrix, values=own)

    def row_numbers(self, positions: np.ndarray) -> np.ndarray:
        """Where stored rows were in the input, from 1 and counting the dropped ones."""
        numbers = self.store.numbers.get(INPUT_ROW)
        return 1 + (positions if numbers is None else read_at(numbers, positions).astype(np.int64))

    def positions_of(self, row_numbers: np.ndarray) -> np.ndarray:
        """The inverse of `row_numbers`, with -1 for a row that is not stored."""
        numbers, n_rows = self.store.numbers.get(INPUT_ROW), self.store.shape[0]
        if numbers is None:
            return np.where(row_numbers <= n_rows, row_numbers - 1, -1)
        positions = np.full(len(row_numbers), -1)
        for rows in steps(0, n_rows, _SIDE_ROWS_AT_ONCE):
            found = pd.Index(numbers[rows].astype(np.int64)).get_indexer(row_numbers - 1)
            positions[found >= 0] = rows.start + found[found >= 0]
        return positions

    def timing_at(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A number for each window's recording, and its start in seconds."""
        places, origin = self.row_numbers(positions) - 1, self.origin
        return read_at(StoredRecordings(origin), places), read_at(origin.numbers["start"], places)

    def describe(self, positions: np.ndarray) -> pd.DataFrame:
        """What a person knows these rows by: domain, kept columns, and where a window lies."""
        places, origin = self.row_numbers(positions) - 1, self.origin
        columns = {name: read_at(texts, places) for name, texts in self.store.texts.items()}
        if self.store.domains is not None:
            columns = {"domain": read_at(self.store.domains, positions)} | columns
        if "first_row" in origin.numbers:
            if "recording" in origin.categories:
                columns["recording"] = read_at(origin.categories["recording"], places)
            for name in ("first_row", "last_row"):
                columns[name] = read_at(origin.numbers[name], places).astype(np.int64)
            for name in ("start", "end"):
                columns[name] = seconds = read_at(origin.numbers[name], places).round(6)
                if origin.info.get("timestamps"):
                    microseconds = np.rint(seconds * 1e6).astype(np.int64)
                    columns[name] = pd.to_datetime(microseconds, unit="us", utc=True)
        return pd.DataFrame(columns, index=range(len(positions)))


def read_at(column: Any, positions: np.ndarray, step: int = 2**15) -> np.ndarray:
    """A stored column at a few positions, in any order. Only ranges that hold one are read."""
    shape = len(positions), *getattr(column, "shape", ())[1:]
    values = np.empty(shape, dtype=getattr(column, "dtype", object))
    values = values if values.dtype.kind in "if" else values.astype(object)
    for at in pd.Series(positions).groupby(positions // step).indices.values():
        first, last = int(positions[at].min()), int(positions[at].max())
        values[at] = column[first : last + 1][positions[at] - first]
    return values


@dataclass(frozen=True)
class TargetInput:
    """An input, and what the user said about it.

    Attributes
    ----------
    options : its ``label`` and ``domain``, if given, are columns that this input must have
    name : the group of its rows that have no domain, if not the file's name
    title : that of the input which ``path`` is a stored copy of
    """

    path: str
    options: ReadOptions
    windows: WindowSettings = field(default_factory=WindowSettings)
    name: str | None = None
    title: str | None = None

    def signature(self, recipe: Mapping[str, Any]) -> str | None:
        """Equal only if `read` would give the same rows. None if the files have no dates."""
        options, storage = self.options, self.options.storage_options
        paths = [self.path, *outside_paths(options), *self.windows.outside_paths(storage)]
        stamps = [file.stamp() for path in paths for file in find_files(path, storage)]
        if None in stamps:
            return None
        return fingerprint(__version__, stamps, repr((options, self.windows)), recipe)

    def read_into(
        self, run: Run, recipe: Mapping[str, Any], client: Client | None, display: Display
    ) -> TargetRows:
        """Beside the rows that the run uses."""
        signature = self.signature(recipe)
        rows = self.read(recipe, run.folder_for_rows(signature), client, display)
        return replace(rows, signature=signature)

    def read(
        self,
        recipe: Mapping[str, Any],
        folder: Location,
        client: Client | None = None,
        display: Display = QUIET,
    ) -> TargetRows:
        """Store the rows in ``folder``, unless they are a row store already.

        ``recipe`` is a model's ``input_recipe_``.
        """
        path, options, reader = self.path, self.options, recipe["reader"]
        if holds_recordings(path, options, recipe):
            path = write_windows(
                path,
                folder / TARGET_WINDOWS,
                self.windows,
                options,
                by_label=False,
                like=_with_domain(WindowRecipe.from_json(recipe["windows"]), options),
                client=client,
                progress=display.reading,
            ).location.url
            options = ReadOptions(storage_options=options.storage_options)
        else:
            refuse_window_options(self.windows)
        options = options.for_target(reader, label=options.label)
        options = replace(options, domain=options.domain or reader.get("domain"))
        with display.reading("Reading") as progress:
            store = origin = ingest(path, folder / TARGET_ROWS, options, progress=progress)
        if self.options.domain and store.domains is None:
            asked = ", ".join(map(repr, self.options.specs("domain")))
            raise InputError(f"{Location.parse(self.path)} has no column {asked} for its domains.")
        if "windows" in store.info:  # a copy with fewer features does not say where windows lie
            files = find_files(path, options.storage_options)
            origin = RowStore.open(files[0].location) if len(files) == 1 else store
        title, group = self.title or as_typed(self.path), self.name or input_name(self.path)
        return TargetRows.of(store, origin, title, group)

    @contextmanager
    def read_temporarily(self, model: Estimator, display: Display) -> Iterator[TargetRows]:
        with tempfile.TemporaryDirectory(prefix="emfs-") as folder:
            yield self.read(input_recipe(model), Location.parse(folder), None, display)


def _with_domain(recipe: WindowRecipe, options: ReadOptions) -> WindowRecipe:
    """The target's windows hand their recipe to the model, which must find the same domains."""
    if not options.domain:
        return recipe
    reader = {**recipe.columns.reader, "domain": options.domain}
    return replace(recipe, columns=replace(recipe.columns, reader=reader))


def input_recipe(model: Estimator) -> dict[str, Any]:
    """How to read the model's input. One that was fitted in Python has only its own settings."""
    recipe, schema = dict(getattr(model, "input_recipe_", {})), model.model_.schema
    if not recipe.get("reader"):
        recipe["reader"] = {
            "columns": schema.names or schema.n_columns,
            "task": None if is_classifier(model) else "regression",
            "missing": model.missing,
        }
        if schema.names:
            recipe["reader"]["categorical"] = [schema.names[c] for c in schema.categories]
            recipe["reader"]["dates"] = [schema.names[c] for c in schema.dates]
    return recipe | {"reader": recipe["reader"] | other_columns(model.model_)}


def other_columns(model: FittedModel) -> dict[str, Any]:
    """What a reader's recipe must say of the columns that the model's targets lack or have."""
    schema, results = model.schema, model.targets.values()
    absent = sorted({column for own in results for column in own.absent})
    found = {
        "matching": None if schema.columns == "same" else schema.columns,
        "optional": [schema.names[column] for column in absent] if schema.names else [],
        "bridges": [list(own.bridge.names) for own in results if own.bridge and own.bridge.names],
    }
    return {name: value for name, value in found.items() if value}


def is_raw_source(path: str, options: ReadOptions, windows: WindowSettings) -> bool:
    """Whether the window options are for the source. If it is windows, they are for the target."""
    return windows != WindowSettings() and not stored_info(path, options).get("windows")


def left_for_target(
    options: ReadOptions, windows: WindowSettings
) -> tuple[ReadOptions, WindowSettings]:
    """What a target takes from the options that cut a raw source. Its recipe says the rest."""
    return replace(options, pattern=None, first_row=None), WindowSettings(multiply=windows.multiply)


def refuse_window_options(windows: WindowSettings | None) -> None:
    """For an input that is read as a table."""
    if windows not in (None, WindowSettings()):
        raise InputError("The window options need raw recordings and a model fitted on windows.")


def holds_recordings(path: str, options: ReadOptions, recipe: Mapping[str, Any]) -> bool:
    """Whether a model of windows is given something that does not have its features."""
    if not recipe.get("windows") or stored_info(path, options).get("windows"):
        return False
    as_table = replace(options.for_target(recipe["reader"]), missing="pass", keep=())
    try:
        with closing(read_batches(path, as_table)) as batches:
            next(batches)
    except InputError:
        return True
    return False


@contextmanager
def first_file(path: str, options: ReadOptions) -> Iterator[tuple[Finder, int]]:
    """The columns of an input's first file, and the number of its files."""
    files = choose_files(find_files(path, options.storage_options), options)
    request = Request(options, files, options.expected_columns(None))
    with open_file(files[0], request, detect(files[0])) as table:
        yield Finder(table, files[0]), len(files)


def stored_info(path: str, options: ReadOptions) -> dict[str, Any]:
    """What a row store says about its rows. It is empty for any other input."""
    first = find_files(path, options.storage_options)[0]
    header = read_header(first.location) if first.is_zarr else None
    return dict((header or {}).get("info", {}))
