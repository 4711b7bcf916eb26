"""``emfs export``"""

from __future__ import annotations

from typing import Annotated

import typer

from emfs_dask.cli.output import JsonOption, result
from emfs_dask.cli.reading import StorageOption, parse_storage_options
from emfs_dask.cli.running import option


def export(
    run: Annotated[str, typer.Argument(help="A run's folder, or a saved model.")],
    *,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="The ONNX file.")],
    target: Annotated[str | None, option("NAME", "The target, if the model has several.")] = None,
    windows: Annotated[
        bool, typer.Option("--windows", help="Take raw samples, and compute the window features.")
    ] = False,
    storage_option: StorageOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the model as ONNX, to predict without Python."""
    import emfs_dask
    from emfs_dask.storage.location import Location
    from emfs_dask.workflows.routing import with_target_named

    options = parse_storage_options(storage_option)
    model = with_target_named(emfs_dask.load(run, storage_options=options))
    about = emfs_dask.export(model, output, target=target, windows=windows, storage_options=options)
    lines = [f"Wrote {Location.parse(output)}"]
    for title, key in (("Input", "inputs"), ("Output", "outputs")):
        for entry in about[key]:
            shape = ", ".join(map(str, entry["shape"]))
            lines.append(f"{title + ':':<8}{entry['name']}, {entry['type']} ({shape})")
    result(about, "\n".join(lines), as_json=as_json)
