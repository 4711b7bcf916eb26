"""Progress on stderr: bars on a terminal, and otherwise a line for each stage."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars

from emfs_dask.cli.output import console, say
from emfs_dask.cli.reading import reading_progress
from emfs_dask.engine.progress import Progress, reporting_to
from emfs_dask.workflows.display import Display


class _Lines(Progress):
    """One line as each stage starts, for logs."""

    def start(self, stage: str, n_tasks: int | None = None) -> None:
        say(stage)

    def note(self, message: str) -> None:
        say(message)


class _Bars(_Lines):
    counts_tasks = True

    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._task = display.add_task("", total=None)

    def start(self, stage: str, n_tasks: int | None = None) -> None:
        previous, self._task = self._task, self._display.add_task(stage, total=n_tasks)
        self._display.update(previous, visible=False)

    def advance(self) -> None:
        self._display.advance(self._task)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Draw a bar for each stage of a fit, or print lines if stderr is not a terminal."""
    if not console.is_terminal:
        with reporting_to(_Lines()):
            yield
        return
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
    )
    display = bars.Progress(*columns, console=console, transient=True, redirect_stdout=False)
    with display, reporting_to(_Bars(display)):
        yield


TERMINAL = Display(reading=reading_progress, stages=showing_progress)
