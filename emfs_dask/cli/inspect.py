"""``emfs inspect``"""

from __future__ import annotations

from typing import Annotated

import typer

from emfs_dask.cli.cutting import Cutting
from emfs_dask.cli.groups import with_groups
from emfs_dask.cli.output import JsonOption, result
from emfs_dask.cli.reading import Reading


@with_groups
def inspect(
    data: Annotated[str, typer.Argument(help="A file, folder, URL, or glob in quotes.")],
    cutting: Cutting,
    reading: Reading,
    as_json: JsonOption = False,
) -> None:
    """Show an input's files, columns, rates and gaps, and suggest the options that read it.

    It reads a bounded part of the input, and writes nothing.
    """
    from emfs_dask.data.inspection import describe_inspection, inspect_input

    found = inspect_input(data, cutting.settings(), reading.options())
    result(found, describe_inspection(found), as_json=as_json)
