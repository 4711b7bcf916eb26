"""The options that say where a command runs, and what it stores."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from distributed import Client

    from emfs_dask.cluster.options import ClusterOptions


def option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


RunOption = Annotated[
    str, typer.Option("--output", "-o", metavar="RUN", help="The run's folder or URL.")
]


@dataclass(frozen=True)
class Cluster:
    workers: Annotated[
        int | None, option("N", "Workers to start; by default one a core, or none for a small job.")
    ] = None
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
    def connect_if_asked(self) -> Iterator[Client | None]:
        """None if no option was given: the command then works in its own threads."""
        if self == Cluster():
            yield None
            return
        from emfs_dask.cluster.connect import connect

        with connect(self.options()) as client:
            yield client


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
