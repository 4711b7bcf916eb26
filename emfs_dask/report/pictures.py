"""The page's plots as SVG. Run as a program, it is the process of `second_core`."""

from __future__ import annotations

import base64
import io
import os
import pickle
import sys
import threading
import warnings
from contextlib import suppress

import matplotlib.style
from matplotlib.backends.backend_svg import FigureCanvasSVG

from emfs_dask.report import plots
from emfs_dask.report.findings import Findings
from emfs_dask.report.second_core import Picture, Request

_PIXELS_PER_INCH = 100
_STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, and has fonts for every script
    "svg.hashsalt": "emfs",
    "font.size": 9,
    "axes.edgecolor": "#aab2bd",
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), "#39414d"),
}
_MOST_IDLE_SECONDS = 120  # a longer job gains little, and may need the memory


def draw(findings: Findings, request: Request) -> Picture:
    plot, arguments, options = request
    svg = io.BytesIO()
    # The user's matplotlibrc does not shape the page, and is back in force afterwards.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure = getattr(plots, f"plot_{plot}")(findings, *arguments, **dict(options)).figure
        figure.set_dpi(2 * _PIXELS_PER_INCH)
        FigureCanvasSVG(figure).print_svg(svg, metadata={"Date": None})  # `savefig` draws twice
    width, height = (round(_PIXELS_PER_INCH * inches) for inches in figure.get_size_inches())
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return {"source": source, "width": width, "height": height}


def _serve() -> None:
    """Answer each request on stdin. It ends when the command does, which closes that pipe."""
    idle = threading.Timer(_MOST_IDLE_SECONDS, os._exit, [0])
    idle.daemon = True
    idle.start()
    while True:
        task = pickle.load(sys.stdin.buffer)  # noqa: S301 (a pipe from the parent)
        idle.cancel()
        pickle.dump(draw(*task), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    with suppress(EOFError):
        _serve()
