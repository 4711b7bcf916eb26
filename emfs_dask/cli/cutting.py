"""The options of the commands that cut raw recordings."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from emfs_dask.cli.running import option

if TYPE_CHECKING:
    from emfs_dask.data.windows import WindowSettings


@dataclass(frozen=True)
class Cutting:
    length: Annotated[float | None, option("SECONDS", "A window's duration.")] = None
    step: Annotated[
        float | None, option("SECONDS", "The time between two starts. Default: the length.")
    ] = None
    rate: Annotated[
        float | None,
        option(
            "HZ",
            "Samples a second in a window. Default: the slowest recording's. "
            "Without --time, the rate of the rows.",
        ),
    ] = None
    max_gap: Annotated[
        float | None,
        option("SECONDS", "The longest gap that is filled. Default: a tenth of the length."),
    ] = None
    time: Annotated[
        str | None, option("COLUMN", "Numbers or timestamps. DATE,TIME joins two columns.")
    ] = None
    time_unit: Annotated[
        str | None,
        option(
            "s|ms|us|ns|days", "The unit of a numeric time. Days are a spreadsheet's. Default: s."
        ),
    ] = None
    recording: Annotated[
        list[str] | None,
        option("COLUMN", "Tells a domain's recordings or devices apart. May be repeated."),
    ] = None
    unlabelled: Annotated[
        list[str] | None, option("LABEL", "A label that means none, such as 0. May be repeated.")
    ] = None
    time_format: Annotated[
        str | None, option("FORMAT", "The form of unusual timestamps, such as %Y%m%d-%H%M%S.%f.")
    ] = None
    date_order: Annotated[
        str | None, option("dmy|mdy|ymd", "The order of day and month, if the dates leave it open.")
    ] = None
    time_zone: Annotated[
        str | None,
        option("ZONE", "Of timestamps that have none, such as Europe/Paris. Default: UTC."),
    ] = None
    join: Annotated[
        bool, typer.Option("--join", help="Join each folder's files by time: each is a sensor.")
    ] = False
    sensor: Annotated[
        str | None, option("COLUMN", "Names each row's sensor or channel, in the long format.")
    ] = None
    sensor_rate: Annotated[
        list[str] | None, option("SENSOR=HZ", "For joining files with no time. May be repeated.")
    ] = None
    trial: Annotated[
        list[str] | None,
        option("COLUMN", "Make one row of each trial, in place of --length. May be repeated."),
    ] = None
    intervals: Annotated[
        str | None, option("FILE", "Labels as rows of a start, an end and a label.")
    ] = None
    intervals_from_start: Annotated[
        bool,
        typer.Option(
            "--intervals-from-start", help="They count seconds from a recording's first reading."
        ),
    ] = False
    multiply: Annotated[
        list[str] | None,
        option("CHANNELS=FACTOR", "Convert units, as in 'acc_*=9.81'. May be repeated."),
    ] = None

    def settings(self) -> WindowSettings:
        from emfs_dask.data.windows import WindowSettings

        return WindowSettings(**asdict(self))
