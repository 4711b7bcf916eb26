"""The arguments and options of the commands that deal with targets and their answers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from emfs_dask.cli.running import option

if TYPE_CHECKING:
    from emfs_dask.workflows.answering import AnswerFiles
    from emfs_dask.workflows.targets import Naming

RunArgument = Annotated[str, typer.Argument(help="A run's folder, or a saved model.")]
RowsArgument = Annotated[
    str | None,
    typer.Argument(help="Rows or raw recordings. Default: those that the run last adapted to."),
]
KnownTargetOption = Annotated[
    str | None, option("NAME", "Take all rows as this target of the model, whatever their domain.")
]
TargetDomainOption = Annotated[
    str | None, option("COLUMN", "Names each row's target, if not the source's --domain column.")
]
WithSourceOption = Annotated[
    bool,
    typer.Option(
        "--with-source",
        help="Put the sampled source rows in model.zarr, so that it can adapt without its run.",
    ),
]


@dataclass(frozen=True)
class Pooling:
    pool: Annotated[
        bool, typer.Option("--pool", help="Adapt to all the target's domains as one.")
    ] = False
    target_name: Annotated[
        str | None,
        option("NAME", "Pool the rows under this name. Default: their domain, or the file's name."),
    ] = None

    def naming(self) -> Naming:
        from emfs_dask.workflows.targets import Naming

        return Naming(self.target_name, self.pool)


@dataclass(frozen=True)
class Answering:
    answers: Annotated[
        list[str] | None, option("FILE", "A filled-in file from `emfs ask`. May be repeated.")
    ] = None
    new_class: Annotated[
        list[str] | None,
        option("NAME", "A class in the answers that the model lacks. May be repeated."),
    ] = None

    def files(self) -> AnswerFiles:
        from emfs_dask.workflows.answering import AnswerFiles

        return AnswerFiles(tuple(self.answers or ()), tuple(self.new_class or ()))
