"""``emfs check``"""

from __future__ import annotations

from typing import Annotated

import typer

from emfs_dask.cli.cutting import Cutting
from emfs_dask.cli.display import TERMINAL
from emfs_dask.cli.groups import with_groups
from emfs_dask.cli.output import JsonOption, result, say
from emfs_dask.cli.reading import Reading
from emfs_dask.cli.running import option
from emfs_dask.cli.targets import Answering, KnownTargetOption, RunArgument
from emfs_dask.errors import InputError

_TOO_RISKY = 3  # 1 is a crash, and 2 is bad input


@with_groups
def check(
    run: RunArgument,
    data: Annotated[
        list[str] | None,
        typer.Argument(
            help="Batches, oldest first. Default: the rows that the run last adapted to."
        ),
    ] = None,
    *,
    max_risk: Annotated[
        float | None,
        option("RISK", f"Exit with status {_TOO_RISKY} if a risk is above this, or unknown."),
    ] = None,
    answering: Answering,
    target_name: KnownTargetOption = None,
    reading: Reading,
    cutting: Cutting,
    as_json: JsonOption = False,
) -> None:
    """Say whether a model can be used on these rows, and why. An audit adds its accuracy."""
    from emfs_dask.cli.target_results import summarize_checks
    from emfs_dask.workflows.checking import check_batches

    if max_risk is not None and not 0 <= max_risk < 1:
        raise InputError(f"--max-risk is {max_risk:g}, but must be at least 0 and below 1.")
    found = check_batches(
        run,
        data or [None],
        reading.options(),
        target_name=target_name,
        answers=answering.files(),
        windows=cutting.settings(),
        display=TERMINAL,
    )
    fields, text = summarize_checks(found, run, target_name)
    result(fields, text, as_json=as_json)
    risks = [own["risk"] for batch in found.batches for own in batch]
    if max_risk is not None and any(risk is None or risk > max_risk for risk in risks):
        say(f"A risk is {'unknown' if None in risks else f'above --max-risk {max_risk:g}'}.")
        raise typer.Exit(_TOO_RISKY)
