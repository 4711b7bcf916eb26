"""The report as one HTML page that loads nothing and runs no script."""

from __future__ import annotations

import base64
import io
import os
import warnings
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import jinja2
import matplotlib.style
from matplotlib.backends.backend_svg import FigureCanvasSVG

from emfs_dask import report
from emfs_dask.checking.metrics import METRIC_TITLES
from emfs_dask.checking.verdict import LOW_RECALL
from emfs_dask.errors import InputError
from emfs_dask.report import advice, formatting
from emfs_dask.report.findings import (
    MEASURES,
    Findings,
    Section,
    marginal_distance,
    most_shifted,
    pixel_grid,
    ranked_columns,
)
from emfs_dask.report.plots.domains import MOST_SOURCES
from emfs_dask.report.plots.predictions import GROUP_TITLES, MOST_CLASSES, MOST_CONFUSED
from emfs_dask.storage.location import Location

_GENERATOR_TAG = b'<meta name="generator" content="emfs-dask'
_MOST_TABLE_ROWS = 500
_MOST_RECALLS = 12
_PIXELS_PER_INCH = 100
_STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, and has fonts for every script
    "svg.hashsalt": "emfs",
    "font.size": 9,
    "axes.edgecolor": "#aab2bd",
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), "#39414d"),
}


def write_report(
    findings: Findings,
    path: str | os.PathLike[str] | Location,
    *,
    image_shape: tuple[int, int] | bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
    with_rows: bool = False,
) -> None:
    """Write the page to a file or URL. It replaces an earlier report, but no other file.

    ``image_shape`` is the (height, width) of the image that the columns form, or False if they
    form none. By default it is inferred. ``with_rows`` lists the rows that adapting changed, with
    their labels and kept columns. Without it, the page names no row.
    """
    location = Location.parse(path, storage_options)
    if location.exists() and not _is_report(location):
        raise InputError(f"{location} exists and is not a report. Name a new HTML file.")
    location.write_bytes(render(findings, image_shape, with_rows).encode())


def render(
    findings: Findings, image_shape: tuple[int, int] | bool | None = None, with_rows: bool = False
) -> str:
    shape = None if image_shape is None or isinstance(image_shape, bool) else (*image_shape,)
    columns, grid = findings.columns, None
    if shape and not columns:
        raise InputError("A pixel map compares a source with a target, and this fit has no target.")
    if columns and image_shape is not False:
        grid = pixel_grid(columns, shape)
    return _template().render(
        vars(findings),
        findings=findings,
        draw=draw,
        picture=partial(draw, findings),
        with_rows=with_rows,
        next_step=advice.next_step,
        correct_command=advice.correct_command,
        cautions=advice.cautions(findings),
        shifted=most_shifted(columns, _MOST_TABLE_ROWS) if columns else [],
        ranked=ranked_columns(findings.importance, _MOST_TABLE_ROWS),
        input_distance=marginal_distance(columns) if columns else None,
        recalls=_recalls(findings.verdict["targets"] if findings.verdict else []),
        grid=grid,
        image_shape=shape,
        measures=_measured(findings.rounds),
        most={
            "table": _MOST_TABLE_ROWS,
            "sources": MOST_SOURCES,
            "classes": MOST_CLASSES,
            "confused": MOST_CONFUSED,
        },
    )


def draw(findings: Findings, plot: str, *arguments: Any, **options: Any) -> dict[str, Any]:
    """A plot as the ``source``, ``width`` and ``height`` of an SVG image."""
    svg = io.BytesIO()
    # The user's matplotlibrc does not shape the page, and is back in force afterwards.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure = getattr(report, f"plot_{plot}")(findings, *arguments, **options).figure
        figure.set_dpi(2 * _PIXELS_PER_INCH)
        FigureCanvasSVG(figure).print_svg(svg, metadata={"Date": None})  # `savefig` draws twice
    width, height = (round(_PIXELS_PER_INCH * inches) for inches in figure.get_size_inches())
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return {"source": source, "width": width, "height": height}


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
        number=formatting.rounded,
        group_title=GROUP_TITLES.get,
        new_domain=formatting.new_domain,
        quality=formatting.quality,
        quality_title=formatting.quality_title,
        metric=lambda value, name: formatting.metric(name, value),
        metric_title=METRIC_TITLES.get,
        interval=formatting.interval,
        argument=advice.as_argument,
        worst_first=advice.worst_first,
        name=lambda name, most=64: formatting.shorten(name, most),
    )
    return environment.get_template("report.html")


def _measured(rounds: list[Section]) -> dict[str, str]:
    """The titles of what the rounds measured. The page plots the first three."""
    last = rounds[-1] if rounds else {}
    return {name: title for name, title in MEASURES.items() if last.get(name) is not None}


def _recalls(verdicts: list[Section]) -> Section:
    """A table of the scored targets against the labels that have the lowest recall in any."""
    targets = [
        (own["title"], {str(entry["label"]): entry for entry in own["score"]["by_class"]})
        for own in advice.worst_first(verdicts)[:_MOST_TABLE_ROWS]
        if "by_class" in (own["score"] or {})
    ]
    lowest: dict[str, float] = {}
    for _, by_label in targets:
        for label, entry in by_label.items():
            lowest[label] = min(entry["recall"], lowest.get(label, 1))
    labels = sorted(lowest, key=lowest.__getitem__)[:_MOST_RECALLS]
    rows = [(title, [*map(by_label.get, labels)]) for title, by_label in targets]
    return {"labels": labels, "n_labels": len(lowest), "targets": rows, "low": LOW_RECALL}


def _is_report(location: Location) -> bool:
    with location.errors("read"):
        filesystem, path = location.filesystem()
        if not filesystem.isfile(path):
            return False
        return not filesystem.size(path) or _GENERATOR_TAG in filesystem.cat_file(path, 0, 1024)
