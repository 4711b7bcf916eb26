"""Learn faces from four poses of PIE and adapt to the fifth, on two workers of 2 GB.

The 525,825 products of pixels are stored as a 24 GB Zarr array in the folder RUN. Interrupt the
script and start it again, and it goes on from there. PIE is read from the folder EMFS_DATA, or
downloaded.

    python examples/full_pie.py RUN [--basis pca]
"""

import argparse
import logging

import numpy as np
from distributed import Client, LocalCluster

from emfs_dask import EMFSClassifier
from emfs_dask.data.images import load_pie

if __name__ == "__main__":  # the workers import this file too
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--basis", default="input", help="pca needs only 0.4 GB")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("emfs_dask").setLevel(logging.INFO)

    poses = load_pie(download=True)
    x_target, y_target = poses.pop("PIE29")
    x, y = (np.concatenate(arrays) for arrays in zip(*poses.values(), strict=True))
    pose = np.repeat(range(len(poses)), [len(labels) for _, labels in poses.values()])

    sizes = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2GB"}
    with LocalCluster(**sizes, dashboard_address="127.0.0.1:0") as cluster, Client(cluster):
        model = EMFSClassifier(basis=options.basis, store=options.run)
        model.fit(x, y, sample_domain=pose, X_target=x_target)
    print(f"Accuracy on pose 29: {model.score(x_target, y_target):.1%}")
