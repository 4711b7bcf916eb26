"""The options of the commands that cut raw recordings."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated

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
    time: Annotated[str | None, option("COLUMN", "Numbers, or ISO 8601 timestamps.")] = None
    time_unit: Annotated[
        str | None, option("s|ms|us|ns", "The unit of a numeric time. Default: s.")
    ] = None
    recording: Annotated[
        list[str] | None,
        option("COLUMN", "Tells a domain's recordings or devices apart. May be repeated."),
    ] = None
    unlabelled: Annotated[
        list[str] | None, option("LABEL", "A label that means none, such as 0. May be repeated.")
    ] = None

    def settings(self) -> WindowSettings:
        from emfs_dask.data.windows import WindowSettings

        return WindowSettings(**asdict(self))
