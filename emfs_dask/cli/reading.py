"""The options of every command that reads data. Take them with `groups.with_groups`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emfs_dask.cli.options_file import OptionsFile
from emfs_dask.cli.output import console
from emfs_dask.cli.running import option
from emfs_dask.errors import InputError

if TYPE_CHECKING:
    from emfs_dask.data.readers import OnRows, ReadOptions


StorageOption = Annotated[
    list[str] | None,
    typer.Option(
        "--storage-option",
        metavar="KEY=VALUE",
        help="A setting for URLs such as s3://, for instance anon=true. May be repeated.",
    ),
]


@dataclass(frozen=True, repr=False)  # the storage options may hold credentials
class Reading:
    label: Annotated[
        list[str] | None, option("COLUMN", "The labels: a column, an array's key, or a file.")
    ] = None
    domain: Annotated[
        list[str] | None,
        option("COLUMN", "Names each row's person or device, or @file. Repeat it for a pair."),
    ] = None
    drop: Annotated[list[str] | None, option("COLUMNS", "Columns to ignore.")] = None
    keep: Annotated[
        list[str] | None, option("COLUMNS", "Columns to copy to the predictions, such as an id.")
    ] = None
    use: Annotated[
        list[str] | None, option("COLUMNS", "Features that only look like ids or times.")
    ] = None
    categorical: Annotated[
        list[str] | None, option("COLUMNS", "Features whose values are categories: text or codes.")
    ] = None
    weight: Annotated[
        str | None, option("COLUMN", "How much each source row counts in the fit.")
    ] = None
    task: Annotated[
        str | None,
        option("classification|regression", "Whether the labels are classes or quantities."),
    ] = None
    missing: Annotated[
        str | None,
        option("error|drop|mean|zero", "Stop at a missing value, drop its row, or fill it."),
    ] = None
    delimiter: Annotated[
        str | None, option("CHARACTER", "What separates cells: a character, tab or space.")
    ] = None
    decimal: Annotated[str | None, option("MARK", "The decimal mark: '.' or ','.")] = None
    encoding: Annotated[str | None, option("NAME", "The text's encoding, such as cp1251.")] = None
    header: Annotated[
        int | None, option("LINE", "The line with the columns' names, or 0 for none.")
    ] = None
    first_row: Annotated[
        int | None, option("LINE", "The line on which the rows begin, below any units or notes.")
    ] = None
    pattern: Annotated[
        str | None,
        option("PATTERN", "Takes columns from the paths, as in '{person}-{label}-*.csv'."),
    ] = None
    exclude: Annotated[
        list[str] | None, option("GLOB", "Files to skip, such as 'meta/*'. May be repeated.")
    ] = None
    rename: Annotated[
        list[str] | None, option("OLD=NEW", "Renames a column or a sensor. May be repeated.")
    ] = None
    key: Annotated[
        str | None, option("NAME", "The array of features. FILE::NAME says it for one input.")
    ] = None
    layout: Annotated[
        str | None, option("rows|columns", "Whether an array's samples are its rows or columns.")
    ] = None
    allow_missing_chunks: Annotated[
        bool,
        typer.Option("--allow-missing-chunks", help="Read absent Zarr chunks as the fill value."),
    ] = False
    storage_option: StorageOption = None
    options_file: OptionsFile = None

    @property
    def storage_options(self) -> dict[str, Any]:
        return parse_storage_options(self.storage_option)

    def options(self, **changes: Any) -> ReadOptions:
        from emfs_dask.data.readers import ReadOptions

        if self.missing == "pass":  # only for code that fills gaps itself
            raise InputError("--missing must be one of 'error', 'drop', 'mean', 'zero'.")
        given = asdict(self)
        del given["storage_option"], given["options_file"]
        # If the last one won, the others would become features that give the label away.
        if len(set(self.label or ())) > 1:
            raise InputError("--label names one column. Set the others aside with --drop.")
        given["label"] = self.label[0] if self.label else None
        return ReadOptions(**{**given, "storage_options": self.storage_options, **changes})


def parse_storage_options(pairs: Sequence[str] | None) -> dict[str, Any]:
    """``a.b=1`` is ``{"a": {"b": 1}}``. A value is JSON if it can be, but a credential is text."""
    from emfs_dask.storage.location import SECRET_OPTION

    options: dict[str, Any] = {}
    for pair in pairs or ():
        key, found, text = pair.partition("=")
        *parents, name = key.strip().split(".")
        place = options
        for parent in parents:
            place = place.setdefault(parent, {}) if isinstance(place, dict) else place
        if not (found and name and isinstance(place, dict)):
            # The pair is not quoted, because it may be a credential.
            raise InputError("--storage-option takes KEY=VALUE, such as anon=true.")
        value: Any = {"True": True, "False": False}.get(text, text)
        if not SECRET_OPTION.search(name) or text.startswith("{") or text in ("true", "false"):
            with suppress(ValueError):
                value = json.loads(text)
        place[name] = value
    return options


@contextmanager
def reading_progress(title: str) -> Iterator[OnRows]:
    """A bar on stderr, if that is a terminal, to pass as ``progress`` to `ingest`."""
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[rows]:,} rows"),
        TimeRemainingColumn(),
    )
    with Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(title, total=1.0, rows=0)
        yield lambda rows, done: bar.update(task, completed=done, rows=rows)
