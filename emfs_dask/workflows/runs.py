"""What the commands keep in a run's record, and their refusal to lose any of it.

The record knows which input each target came from, the rows that the run last adapted to, and
every answer that a person gave. `storage.run.Run` writes it, together with the model.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from emfs_dask.data.cells import listing
from emfs_dask.data.readers import ReadOptions, label_text
from emfs_dask.data.readers.files import find_files
from emfs_dask.data.readers.labels import match_labels
from emfs_dask.data.readers.outside import outside_paths
from emfs_dask.data.safety import refuse_overwriting
from emfs_dask.data.windows import WindowSettings
from emfs_dask.errors import InputError, StoreError
from emfs_dask.estimators.base import Estimator
from emfs_dask.estimators.persistence import restore
from emfs_dask.model.categories import is_target_id
from emfs_dask.storage import format as fmt
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore
from emfs_dask.storage.run import (
    TARGET_ROWS,
    TARGET_WINDOWS,
    Record,
    Run,
    SavedModel,
    open_run,
    read_with_record,
)
from emfs_dask.storage.upgrade import Tree
from emfs_dask.table.columns import Coded
from emfs_dask.workflows.answering import in_force
from emfs_dask.workflows.planning import present_keep_columns
from emfs_dask.workflows.routing import UNNAMED, input_name, pooled_groups
from emfs_dask.workflows.targets import (
    TargetInput,
    TargetRows,
    holds_recordings,
    input_recipe,
    stored_info,
)

MOST_COPIED_BYTES = 2**26
"""Of a target that is the user's own row store. A larger one is used where it lies."""


@contextmanager
def hold_run(
    output: str, options: ReadOptions, inputs: Sequence[str] = (), *, resumable: bool = False
) -> Iterator[Run]:
    """Claim and lock the folder, unless it would overwrite or lie among the ``inputs``."""
    location = Location.parse(output, options.storage_options)
    paths = [*inputs, *outside_paths(options)]
    files = [file.location for path in paths for file in find_files(path, options.storage_options)]
    refuse_overwriting(location, [f for f in files if not f.url.startswith(f"{location.url}/")])
    with open_run(location, files, resumable=resumable) as run:
        yield run


@dataclass(frozen=True)
class Snapshot:
    """A run or a model file, as it was at one moment."""

    location: Location
    saved: SavedModel
    record: Record
    model: Estimator

    @classmethod
    def read(cls, location: Location) -> Snapshot:
        saved, record = read_with_record(location)
        if not isinstance(model := restore(saved), Estimator):
            raise InputError(
                f"{location} holds a {type(model).__name__}, which makes no predictions."
            )
        return cls(location, saved, record, model)

    def choose_input(
        self,
        data: str | None,
        options: ReadOptions,
        windows: WindowSettings,
        rows: Tree | None = None,
    ) -> TargetInput:
        """``data``, or else the record's ``rows``, by default the last. Kept columns are kept."""
        rows = rows or self.record.rows
        if data is None:
            given = self._stored(rows, options, windows)
        else:
            name = known_name(self.model, self.location, data)
            given = TargetInput(data, options, windows, name)
        kept, recipe = tuple((rows or {}).get("keep", ())), input_recipe(self.model)
        if options.keep or not kept or holds_recordings(given.path, options, recipe):
            return given
        present = present_keep_columns(given.path, replace(options, keep=kept))
        return replace(given, options=replace(options, keep=present))

    def _stored(
        self, rows: Tree | None, options: ReadOptions, windows: WindowSettings
    ) -> TargetInput:
        advice = "Give them as DATA, after the run."
        if rows is None:
            raise InputError(f"{self.location} keeps no target's rows. {advice}")
        store = self.location / rows["store"]
        if _lies_outside(rows):
            store = Location.parse(rows["store"], options.storage_options)
        generation = (fmt.read_header(store) or {}).get("generation")
        if generation is None or rows["generation"] not in (None, generation):
            fate = "is gone" if generation is None else "has been written again"
            raise InputError(f"The rows of {rows['title']} were in {store}, which {fate}. {advice}")
        return TargetInput(store.url, options, windows, rows["group"], rows["title"])


def _lies_outside(rows: Tree) -> bool:
    return bool("://" in rows["store"] or re.match(r"/|[A-Za-z]:", rows["store"]))


# Inputs, and the names of their targets


def recorded_name(record: Record, run: Location, path: str) -> str | None:
    """The name that the run gave to the rows of this input that have no domain."""
    names = (entry["name"] for entry in record.inputs if _is_same_input(entry, run, path))
    return next(filter(None, names), None)


def known_name(model: Estimator, run: Location, path: str) -> str | None:
    """An input's name, if the model may have it under a longer one from `free_name`.

    The record knows the input itself. Without one, as in a model file, the path's end decides.
    """
    ending = f"/{input_name(path)}"
    names = [
        n
        for n in map(str, [*model.model_.targets_, *pooled_groups(model.model_)])
        if n.endswith(ending)
    ]
    if not names:
        return None
    if Run.at(run) and (name := recorded_name(Run(run).read_record(), run, path)):
        return name
    whole = "/".join(_folders(path)) + ending
    return max((name for name in names if whole.endswith(f"/{name}")), key=len, default=None)


def free_name(record: Record, path: str) -> str:
    """An input's name, with as many of its folders as tell it from the run's other inputs."""
    name, folders = input_name(path), _folders(path)
    taken = {entry["name"] for entry in record.inputs}
    while name in taken:
        name = f"{folders.pop() if folders else '.'}/{name}"
    return name


def _folders(path: str) -> list[str]:
    """The parts of the path before the one that names the input."""
    parts, name = re.split(r"/+|::", _absolute(path)), input_name(path)
    return parts[: max((i for i, part in enumerate(parts) if part.startswith(name)), default=0)]


def _absolute(path: str) -> str:
    location = Location.parse(path)
    return (
        os.path.normpath(location.url).replace(os.sep, "/") if location.is_local else str(location)
    )


def _from_run(path: str, run: Location) -> str | None:
    """By this an input is known again after it was moved together with the run."""
    if run.is_local and "://" not in path:
        with suppress(ValueError):  # on another drive
            return os.path.relpath(path, run.url).replace(os.sep, "/")
    return None


def _is_same_input(entry: Tree, run: Location, path: str) -> bool:
    path = _absolute(path)
    return path == _absolute(entry["path"]) or entry["from_run"] == (_from_run(path, run) or "")


def moved_record(record: Record, origin: Location, run: Run) -> Record:
    """The record of ``origin`` for another run, which gets its own copies of the targets' rows."""

    def from_run(entry: Tree) -> str | None:
        return entry["from_run"] and _from_run(f"{origin}/{entry['from_run']}", run.location)

    def copied(rows: Tree) -> Tree:
        if _lies_outside(rows) or not (store := origin / rows["store"]).exists():
            return rows
        copy = run.folder_apart() / rows["store"].rpartition("/")[2]
        fmt.copy_store(store, copy, "rows")
        return rows | {"store": str(copy).removeprefix(f"{run.location}/")}

    inputs = [entry | {"from_run": from_run(entry)} for entry in record.inputs]
    return replace(record, inputs=inputs, rows=None, earlier_rows=[*map(copied, kept_rows(record))])


def kept_rows(record: Record) -> list[Tree]:
    """The record's rows, each with its ``targets``. In an older record, the last input has them."""
    last = record.inputs[-1]["targets"] if record.inputs else []
    return [{"targets": last, "pools": None} | rows for rows in record.all_rows]


def with_rows(
    record: Record, run: Run, given: TargetInput, rows: TargetRows, answers: list[Tree]
) -> Record:
    """The record after adapting to ``rows``. Other targets keep their inputs and verdicts."""
    earlier = [
        own | {"targets": others}
        for own in kept_rows(record)
        if (others := [target for target in own["targets"] if target not in rows.sizes])
    ]
    inputs = record.inputs
    if given.title is None:  # or else they are the last rows, whose input is known
        is_named = rows.default_group in (*rows.group_sizes, *rows.sizes)
        path, name = _absolute(given.path), rows.default_group if is_named else None
        inputs = [
            entry
            | {"targets": [target for target in entry["targets"] if target not in rows.sizes]}
            | {"name": None if entry["name"] == name else entry["name"]}
            for entry in inputs
        ]
        inputs = [entry for entry in inputs if entry["name"] or entry["targets"]]
        from_run = _from_run(path, run.location)
        inputs.append({"path": path, "from_run": from_run, "name": name, "targets": [*rows.sizes]})
    stored = _own_copy(run, rows) | {"title": rows.title, "group": rows.default_group}
    stored |= {"signature": rows.signature, "keep": list(rows.store.texts)}
    stored |= {"targets": [*rows.sizes], "pools": list(map(list, rows.renamed.items()))}
    record = replace(record, earlier_rows=earlier)
    verdicts = [v | {"is_last": False} for v in record.verdicts if v["name"] not in rows.sizes]
    return replace(record, rows=stored, inputs=inputs, answers=answers, verdicts=verdicts)


def _own_copy(run: Run, rows: TargetRows) -> Tree:
    """Where the run finds the rows again. It does not depend on another run for them."""
    store, inside = rows.origin.location, f"{run.location}/"
    if not str(store).startswith(inside):
        if fmt.stored_bytes(store) > MOST_COPIED_BYTES and not _is_in_a_run(store):
            return {"store": str(store), "generation": fmt.open_header(store, "rows")["generation"]}
        name = TARGET_ROWS if rows.store.location == store else TARGET_WINDOWS
        fmt.copy_store(store, store := run.folder_for_rows(rows.signature) / name, "rows")
    return {"store": str(store).removeprefix(inside), "generation": None}


def _is_in_a_run(store: Location) -> bool:
    """A run's stores lie at its top, or in ``targets/ID/``."""
    with suppress(StoreError):  # the folders above a user's store need not be readable
        above = (store.url.rsplit("/", depth)[0] for depth in (1, 3))
        return any(Run.at(Location(url, store.options)) for url in above)
    return False


# What a command would lose


@dataclass(frozen=True)
class Stake:
    """The targets and answers in a run that a command is about to write over."""

    run: Run
    record: Record
    targets: Sequence[Any]
    may_lose: bool

    @classmethod
    def of(cls, run: Run, *, may_lose: bool) -> Stake:
        """``may_lose`` is ``--replace``. Of a damaged model, the record says what it had."""
        record = run.read_record()
        targets = [target for entry in record.inputs for target in entry["targets"]]
        if run.model_header() and not may_lose:
            with suppress(StoreError):
                targets = Snapshot.read(run.location).model.model_.targets_
        return cls(run, record, targets, may_lose)

    def targets_in(self, path: str | None) -> list[Any]:
        """Those that this input may hold, judged without reading it."""
        if path is None:
            return []
        others = [e for e in self.record.inputs if not _is_same_input(e, self.run.location, path)]
        return [t for t in self.targets if not any(t in entry["targets"] for entry in others)]

    def require_kept(self, targets: Collection[Any], answers: Sequence[Tree] | None) -> None:
        """Refuse to go on with only these. None stands for answers that are not yet known."""
        if self.may_lose:
            return
        lost = [label_text(target) for target in self.targets if target not in targets]
        if self.targets == [UNNAMED]:  # nothing says which rows it was
            lost = [] if targets else ["target"]
        kept = {answer["key"] for answer in in_force(answers or [])}
        own = {answer["key"] for answer in in_force(self.record.answers)}
        n_answers = 0 if answers is None else len(own - kept)
        what = [f"the target(s) {listing(lost)}"] * bool(lost)
        what += [f"{n_answers:,} answer(s)"] * bool(n_answers)
        if what:
            raise self._refusal(f"has {' and '.join(what)}, which this command would not keep")

    def require_same_fit(self, record: Record) -> None:
        own = self.record.fit or self.run.model_header().get("generation")
        if not self.may_lose and own not in (None, record.fit):
            raise self._refusal("is of another fit, which this command would not keep")

    def _refusal(self, loss: str) -> InputError:
        return InputError(
            f"The run in {self.run.location} {loss}. Choose another folder with -o, or give "
            "--replace to start afresh. `emfs adapt` adds a target to a run, and `emfs fit "
            "--keep-targets` gives its targets and answers a new source."
        )


# A source's stored rows


def source_labels(store: RowStore) -> Any:
    """The store's labels as a ``y``. Classes such as 0.5 become text, as they are in a CSV file."""
    column = store.labels
    if isinstance(column, Coded) and any(isinstance(value, float) for value in column.values):
        return replace(column, values=[str(value) for value in column.values])
    return column


def source_classes(store: RowStore) -> list[Any] | None:
    """None for a regression."""
    column = source_labels(store)
    return column.values if isinstance(column, Coded) else None


def match_class_weight(model: Estimator, store: RowStore) -> None:
    """The classes of ``--class-weight`` were typed as text, but the store's may be numbers."""
    if isinstance(given := getattr(model, "class_weight", None), Mapping):
        labels = match_labels(given, source_classes(store) or [])
        model.set_params(class_weight=dict(zip(labels, given.values(), strict=True)))


def source_ids(store: RowStore) -> Coded | None:
    """The store's domains as a ``sample_domain``.

    In a file, a negative number names a source. It becomes text, or it would mark the target.
    """
    column = store.domains
    if column is None or not any(map(is_target_id, column.values)):
        return column
    return replace(column, values=[str(name) for name in column.values])


def is_regression(path: str | None, options: ReadOptions) -> bool:
    """Whether ``--task`` says so now, or said so when the rows were stored."""
    if options.task or path is None:
        return options.task == "regression"
    return stored_info(path, options).get("recipe", {}).get("task") == "regression"


def reading_notes(source: RowStore | None, target: RowStore | None) -> list[str]:
    notes = []
    for name, store in {"source": source, "target": target}.items():
        counts = store.info.get("counts", {}) if store else {}
        dropped, filled = counts.get("dropped_rows", 0), counts.get("filled_values", 0)
        if dropped or filled:
            notes.append(f"In the {name}: {dropped:,} row(s) dropped, {filled:,} value(s) filled.")
    return notes
