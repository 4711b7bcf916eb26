"""What the commands that use a cluster share: its options, and progress on stderr."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import progress as bars

from emfs_dask.cli.output import console, say
from emfs_dask.engine.progress import Progress, reporting_to

if TYPE_CHECKING:
    from distributed import Client

    from emfs_dask.cluster.options import ClusterOptions
    from emfs_dask.cluster.resources import Resources


def option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


RunOption = Annotated[
    str, typer.Option("--output", "-o", metavar="RUN", help="The run's folder or URL.")
]


@dataclass(frozen=True)
class Cluster:
    workers: Annotated[int | None, option("N", "Workers to start; by default one a core.")] = None
    memory_limit: Annotated[str | None, option("SIZE", "For each worker, such as 2GB.")] = None
    scheduler: Annotated[str | None, option("ADDRESS", "Join a running scheduler.")] = None
    scheduler_file: Annotated[
        str | None, option("FILE", "Join the scheduler that wrote this file.")
    ] = None
    cluster: Annotated[str | None, option("CONFIG.yaml", "Start workers through SLURM.")] = None
    tls_ca: Annotated[str | None, option("FILE", "The certificate authority.")] = None
    tls_cert: Annotated[str | None, option("FILE", "This client's certificate.")] = None
    tls_key: Annotated[str | None, option("FILE", "Its key, if that is a separate file.")] = None
    connect_timeout: Annotated[
        float | None, option("SECONDS", "How long to wait for the scheduler, and for a worker.")
    ] = None

    def options(self) -> ClusterOptions:
        from emfs_dask.cluster.options import ClusterOptions

        return ClusterOptions(**asdict(self))

    @contextmanager
    def connect(self) -> Iterator[Client]:
        from emfs_dask.cluster.connect import connect

        with connect(self.options()) as client:
            yield client

    def resources(self) -> Resources:
        """What a fit would get. A running scheduler is asked, and no worker is started."""
        from emfs_dask.cluster.resources import Resources

        if not self.options().joins:
            return Resources.asked_for(self.options())
        with self.connect() as client:
            return Resources.of(client)


@dataclass(frozen=True)
class Storing:
    no_store: Annotated[
        bool, typer.Option("--no-store", help="Compute the map as it is needed; write none.")
    ] = False
    max_store: Annotated[
        str, typer.Option(metavar="SIZE", help="A larger map is computed as it is needed.")
    ] = "50GB"

    @property
    def limit(self) -> int | str:
        return 0 if self.no_store else self.max_store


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
