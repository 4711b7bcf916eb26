"""Messages go to stderr and results to stdout. Neither is read as markup."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Annotated, Any

import typer
from rich.console import Console

JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
NoReportOption = Annotated[
    bool, typer.Option("--no-report", help="Skip the report, and the extra work that it takes.")
]

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)


def result(fields: Mapping[str, Any], text: str, *, as_json: bool) -> None:
    """Print a command's result: ``fields`` for programs, or ``text`` for people."""
    typer.echo(json.dumps(fields, indent=2, allow_nan=False) if as_json else text)
