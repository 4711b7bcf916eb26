"""The second process draws the same pictures, and the page does not depend on it."""

import os
import sys
from pathlib import Path

import pytest

from emfs_dask.report import load_findings
from emfs_dask.report.pictures import draw
from emfs_dask.report.second_core import draw_all, drawing_on_a_second_core

RUN = Path(__file__).parents[2] / "storage" / "v1" / "run"
REQUESTS = [("domains", (stage,), (("by", "class"),)) for stage in ("before", "after")]


def test_it_draws_its_share_and_its_death_loses_nothing():
    findings, drawn_here = load_findings(RUN), []
    expected = {request: draw(findings, request) for request in REQUESTS}
    with pytest.MonkeyPatch.context() as patch:  # as when a command starts
        patch.delitem(sys.modules, "sklearn", raising=False)
        patch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
        with drawing_on_a_second_core() as process:
            patch.undo()

            def here(findings, request):
                drawn_here.append(request)
                return draw(findings, request)

            assert draw_all(findings, REQUESTS, here) == expected
            assert len(drawn_here) < 2
            process.kill()
            process.wait()
            assert draw_all(findings, REQUESTS, here) == expected
