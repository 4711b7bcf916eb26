"""``emfs ingest``"""

from __future__ import annotations

from typing import Annotated

import typer

from emfs_dask.cli.groups import with_groups
from emfs_dask.cli.output import JsonOption, result
from emfs_dask.cli.reading import Reading, reading_progress


@with_groups
def ingest(
    data: Annotated[str, typer.Argument(help="A file, folder, URL, or glob in quotes.")],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="STORE", help="The Zarr store to write.")
    ],
    reading: Reading,
    as_json: JsonOption = False,
) -> None:
    """Stream data into a Zarr store, which the other commands read without parsing it again."""
    from emfs_dask.data.ingest import ingest as run
    from emfs_dask.data.ingest import summarize
    from emfs_dask.data.safety import refuse_storing_among

    refuse_storing_among(output, data, reading.storage_options)
    # Rows without a label are stored too: the store may be meant as a target.
    options = reading.options(need_labels="column")
    with reading_progress("Reading") as progress:
        store = run(data, output, options, progress=progress, in_place=False)
    result(*summarize(store), as_json=as_json)
