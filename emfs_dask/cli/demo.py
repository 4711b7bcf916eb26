"""``emfs demo``"""

from __future__ import annotations

from emfs_dask.cli.groups import with_groups
from emfs_dask.cli.output import JsonOption, result, say
from emfs_dask.cli.running import Cluster, RunOption, showing_progress


@with_groups
def demo(*, output: RunOption = "emfs-demo", cluster: Cluster, as_json: JsonOption = False) -> None:
    """Adapt to altered copies of handwritten digits. It needs no download."""
    from emfs_dask import EMFSClassifier
    from emfs_dask.data.demo import STORY, demo_tables
    from emfs_dask.data.readers import ReadOptions
    from emfs_dask.report.runs import report_run
    from emfs_dask.report.summary import summarize_fit
    from emfs_dask.workflows.runs import open_run

    say(STORY)
    with open_run(output, ReadOptions(label="digit")) as run, cluster.connect():
        files = [run.workspace.location / f"{name}.csv" for name in ("source", "target")]
        for file, table in zip(files, demo_tables(), strict=True):
            file.write_bytes(table.to_csv(index=False).encode())
        source = run.read_source(files[0].url)
        target = run.read_target(files[1].url, source, None)
        with showing_progress():
            run.fit(model := EMFSClassifier(), source, target)
            reported = report_run(run, model, source, target, [file.url for file in files])
    result(*summarize_fit(model, run, source, target, reported), as_json=as_json)
