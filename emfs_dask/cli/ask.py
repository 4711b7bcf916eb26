"""``emfs ask``"""

from __future__ import annotations

from typing import Annotated

import typer

from emfs_dask.cli.cutting import Cutting
from emfs_dask.cli.display import TERMINAL
from emfs_dask.cli.groups import with_groups
from emfs_dask.cli.output import JsonOption, result, say
from emfs_dask.cli.reading import Reading
from emfs_dask.cli.targets import Answering, KnownTargetOption, RowsArgument, RunArgument
from emfs_dask.errors import InputError


@with_groups
def ask(
    run: RunArgument,
    data: RowsArgument = None,
    *,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="The CSV or TSV file to fill in.")
    ],
    rows: Annotated[
        int, typer.Option("--rows", "-n", metavar="N", min=1, help="Rows of each target.")
    ] = 30,
    audit: Annotated[
        bool, typer.Option("--audit", help="Draw random rows, whose answers give an accuracy.")
    ] = False,
    random_state: Annotated[
        int, typer.Option(metavar="SEED", min=0, help="Another seed draws another audit.")
    ] = 0,
    answering: Answering,
    target_name: KnownTargetOption = None,
    reading: Reading,
    cutting: Cutting,
    as_json: JsonOption = False,
) -> None:
    """List the rows or windows that are most worth labelling, in a file to fill in."""
    from emfs_dask.cli.target_results import summarize_questions
    from emfs_dask.workflows import asking

    if as_json and output == "-":
        raise InputError("--json prints to stdout, so name a file for the rows with -o.")
    written = asking.ask(
        run,
        data,
        output,
        reading.options(),
        asking.Questions(rows, audit, random_state),
        target_name=target_name,
        answers=answering.files(),
        windows=cutting.settings(),
        display=TERMINAL,
    )
    fields, text = summarize_questions(written, run, data, output, target_name)
    if output == "-":
        say(text)
    else:
        result(fields, text, as_json=as_json)
