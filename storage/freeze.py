"""Write the frozen stores of the current format, from made-up rows. It never overwrites."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

import emfs_dask
from emfs_dask.data.readers import ReadOptions
from emfs_dask.report.runs import report_run
from emfs_dask.storage.format import FORMAT_VERSION
from emfs_dask.workflows.runs import open_run

folder = Path(__file__).parent / f"v{FORMAT_VERSION}"
folder.mkdir()
rng = np.random.default_rng(0)
y = np.arange(90) % 3
x = (rng.normal(size=(90, 3)) + 4 * np.eye(3)[y]).round(2)
labels, who = np.array(["007", "NA", "walk"])[y], np.arange(90) // 30
frame = pd.DataFrame(x, columns=["a", "b", "c"])
for name, shift in {"source": 0, "target": 1}.items():
    (frame + shift).round(2).assign(y=labels).to_csv(folder / f"{name}.csv", index=False)

models = {"run": emfs_dask.EMFSClassifier()}
with open_run(str(folder / "run"), ReadOptions(label="y")) as run:
    source = run.read_source(str(folder / "source.csv"))
    target = run.read_target(str(folder / "target.csv"), source, None)
    run.fit(models["run"], source, target)
    report_run(run, models["run"], source, target, ["source.csv", "target.csv"])
(folder / "run" / "report.html").unlink()
for checkpoint in ("checkpoint.zarr", "embedding.zarr"):
    shutil.rmtree(folder / "run" / checkpoint)

kernels = ["gaussian", emfs_dask.RandomFourierMap(8)]
models |= {
    "regressor.zarr": emfs_dask.EMFSRegressor(kernel=kernels).fit(frame, x[:, 0] * x[:, 1]),
    **{
        f"landmarks-{head}.zarr": emfs_dask.LandmarkClassifier(n_components=16, head=head).fit(
            frame, labels, sample_domain=who
        )
        for head in ("ridge", "knn")
    },
    "map.zarr": emfs_dask.PolynomialMap().fit(frame),
}
expected = {}
for name, model in models.items():
    if name != "run":
        emfs_dask.save(model, folder / name)
    method = next(m for m in ("predict_proba", "predict", "transform") if hasattr(model, m))
    expected[name] = {"method": method, "values": getattr(model, method)(frame[:4]).tolist()}
(folder / "expected.json").write_text(json.dumps(expected) + "\n")
for lock in folder.rglob("*.lock"):
    lock.unlink()
