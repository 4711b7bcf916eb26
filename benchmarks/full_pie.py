"""Full PIE, four poses to the fifth, with the 24 GB map stored, on 2 workers of 2 GB.

python benchmarks/full_pie.py [--folder WHERE_THERE_IS_ROOM]
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from jobs import fit_apart, write_rows
from measure import data_folder, megabytes, print_table

from emfs_dask import EMFSClassifier
from emfs_dask.data.images import load_pie


def main(folder):
    if shutil.disk_usage(folder).free < 27e9:
        sys.exit(f"{folder} has less than 27 GB free. Name another with --folder.")
    poses = load_pie(data_folder())
    x_target, y_target = poses.pop("PIE29")
    source = write_rows(folder / "source.zarr", 1024, poses.values())
    target = write_rows(folder / "target.zarr", 1024, [(x_target, y_target)])
    outcomes = {
        name: fit_apart(
            EMFSClassifier(kernel="poly", basis="input", store=store), source, target, 2, "2GB"
        )
        for name, store in {"Stored": folder / "run", "Streamed": None}.items()
    }
    on_disk = sum(path.stat().st_size for path in folder.glob("run/map.zarr/*/features/c/*/*"))
    rows = [
        [
            name,
            f"{outcome.seconds:.0f}",
            len(outcome.model.history_),
            *map(megabytes, (outcome.worker_peak, outcome.plan.worker_bytes)),
            *map(megabytes, (outcome.driver_peak, outcome.plan.driver_bytes)),
            100 * outcome.model.score(x_target, y_target),
        ]
        for name, outcome in outcomes.items()
    ]
    header = [
        "Seconds",
        "Rounds",
        "Worker peak",
        "Planned",
        "Driver peak",
        "Planned",
        "Accuracy, %",
    ]
    print_table(["Map", *header], rows)
    stored, streamed = (outcome.model for outcome in outcomes.values())
    # `selected_` lists a feature once for each alignment of the target.
    first, second = set(stored.selected_), set(streamed.selected_)
    alike = np.mean(stored.predict(x_target) == streamed.predict(x_target))
    print(f"The map took {on_disk / 1e9:.1f} GB, and the fits agree on {alike:.2%} of predictions.")
    print(f"They share {len(first & second)} of {len(first)} and {len(second)} features.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="where the map is written, and then deleted")
    with tempfile.TemporaryDirectory(dir=parser.parse_args().folder) as temporary:
        main(Path(temporary))
