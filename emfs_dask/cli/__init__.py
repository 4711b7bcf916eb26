"""The ``emfs`` command. It parses options and prints results, and the workflows do the rest."""

from __future__ import annotations

import atexit
import gc
import sys
import warnings
from functools import cache

import typer

from emfs_dask._version import __version__
from emfs_dask.cli.data import dataset, ingest, inspect, windows
from emfs_dask.cli.fitting import demo, evaluate, fit, landmarks, plan
from emfs_dask.cli.output import Notes, naming_skipped_files, say
from emfs_dask.cli.report import report
from emfs_dask.cli.using import adapt, ask, check, correct, export, predict
from emfs_dask.data.context import keeping_downloads
from emfs_dask.engine.progress import reporting_to
from emfs_dask.errors import EMFSError

app = typer.Typer(
    help="Nonlinear domain adaptation that is linear in the rows.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, credentials among them
    rich_markup_mode=None,
)
app.command()(demo)
app.command()(fit)
app.command()(adapt)
app.command()(ask)
app.command()(check)
app.command()(landmarks)
app.command()(predict)
app.command()(correct)
app.command()(evaluate)
app.command()(report)
app.command()(export)
app.command()(plan)
app.command()(inspect)
app.command()(ingest)
app.command()(dataset)
app.command()(windows)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"emfs-dask {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    context.with_resource(keeping_downloads())
    context.with_resource(naming_skipped_files())
    context.with_resource(reporting_to(Notes()))


def main() -> None:
    # Imports and plots make a million small objects. By default Python would search them for
    # garbage hundreds of times, and all of them again as it exits.
    gc.set_threshold(5000, 10, 100)
    atexit.register(gc.freeze)
    say_once = cache(say)  # a command opens its input several times
    warnings.showwarning = lambda message, *_, **__: say_once(f"warning: {message}")
    try:
        app(prog_name="emfs")
    except EMFSError as error:
        say(f"error: {error}")
        sys.exit(2)
