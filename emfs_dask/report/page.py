"""The report as one HTML page that loads nothing and runs no script."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import jinja2

from emfs_dask.errors import InputError
from emfs_dask.report import advice
from emfs_dask.report.cautions import cautions
from emfs_dask.report.findings import Findings, Section
from emfs_dask.report.formatting import rounded, shorten
from emfs_dask.report.geometry import marginal_distance, most_shifted, pixel_grid
from emfs_dask.report.pictures import draw
from emfs_dask.report.plots import domains, fitting, outputs, predictions
from emfs_dask.report.second_core import Picture, Request, draw_all
from emfs_dask.storage.location import Location

_GENERATOR_TAG = b'<meta name="generator" content="emfs-dask'
_MOST_TABLE_ROWS = 500


def write_report(
    findings: Findings,
    path: str | os.PathLike[str] | Location,
    *,
    image_shape: tuple[int, int] | bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Write the page to a file or URL. It replaces an earlier report, but no other file.

    ``image_shape`` is the (height, width) of the image that the columns form, or False if they
    form none. By default it is inferred.
    """
    location = Location.parse(path, storage_options)
    if location.exists() and not _is_report(location):
        raise InputError(f"{location} exists and is not a report. Name a new HTML file.")
    location.write_bytes(render(findings, image_shape).encode())


def render(findings: Findings, image_shape: tuple[int, int] | bool | None = None) -> str:
    shape = None if image_shape is None or isinstance(image_shape, bool) else (*image_shape,)
    columns, grid = findings.columns, None
    if shape and not columns:
        raise InputError("A pixel map compares a source with a target, and this fit has no target.")
    if columns and image_shape is not False:
        grid = pixel_grid(columns, shape)
    fill_in = partial(
        _template().render,
        vars(findings),
        findings=findings,
        next_step=advice.next_step,
        cautions=cautions(findings),
        shifted=most_shifted(columns, _MOST_TABLE_ROWS) if columns else [],
        input_distance=marginal_distance(columns) if columns else None,
        grid=grid,
        image_shape=shape,
        measures=_measured(findings.rounds),
        most={
            "table": _MOST_TABLE_ROWS,
            "sources": domains.MOST_SOURCES,
            "classes": predictions.MOST_CLASSES,
            "confused": predictions.MOST_CONFUSED,
        },
    )
    # The template is filled in twice, since the first time tells which pictures it shows.
    drawn: dict[Request, Picture] = {}

    def picture(plot: str, *arguments: Any, **options: Any) -> Picture:
        request = plot, arguments, tuple(options.items())
        return drawn.setdefault(request, {"source": "", "width": 0, "height": 0})

    fill_in(picture=picture)
    drawn |= draw_all(findings, list(drawn), draw)
    return fill_in(picture=picture)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("emfs_dask.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        count="{:,}".format,
        percent=lambda share: "" if share is None else f"{share:.1%}",
        number=rounded,
        group_title=outputs.GROUP_TITLES.get,
        quality=advice.quality,
        interval=advice.interval,
        worst_first=advice.worst_first,
        name=lambda name, most=64: shorten(name, most),
    )
    return environment.get_template("report.html")


def _measured(rounds: list[Section]) -> dict[str, str]:
    """The titles of what the rounds measured. The page plots the first three."""
    last = rounds[-1] if rounds else {}
    return {name: title for name, title in fitting.MEASURES.items() if last.get(name) is not None}


def _is_report(location: Location) -> bool:
    with location.errors("read"):
        filesystem, path = location.filesystem()
        if not filesystem.isfile(path):
            return False
        return not filesystem.size(path) or _GENERATOR_TAG in filesystem.cat_file(path, 0, 1024)
