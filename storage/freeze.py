"""Write the frozen stores of the current format, from made-up rows.

It uses only the commands and the public names, and leaves alone what the zip file holds already.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

import emfs_dask
from emfs_dask.storage.upgrade import FORMAT_VERSION

SMALL = "--max-rounds 1 --features-per-round 20 --no-store"
PLANS = "--categorical plan --weight w --no-store"
# What each store is made by, less its "-o NAME".
STORES = {
    "rows.zarr": "ingest gappy.csv --label y --domain who --keep id --missing drop",
    "windows.zarr": "windows recording.csv --length 2 --time t --label y",
}
# Likewise for runs, each with the file whose predictions are recorded.
RUNS = {
    "run": ("fit source.csv target.csv --label y", "target.csv"),
    "landmarks-run": ("landmarks rows.zarr --n-components 8", "target.csv"),
    "windows-run": ("fit windows.zarr --degree 1 --no-store", "recording.csv"),
    "categories-run": ("fit plans.csv --label y --drop price " + PLANS, "plans.csv"),
    "regression-run": (
        "fit plans.csv plans.csv --label price --drop y --task regression " + PLANS,
        "plans.csv",
    ),
    "people-run": ("fit people.csv arrivals.csv --label y --domain who " + SMALL, "arrivals.csv"),
    "sparse-run": ("fit words.svm " + SMALL, "words.svm"),
    "joined-run": (
        "fit study --pattern {label}/{sensor}.csv --time t --length 2 " + SMALL,
        "study",
    ),
    "shops-run": (
        "fit shops.csv --label y --categorical shop --missing mean --no-store",
        "shops.csv",
    ),
    "answered-run": ("adapt run later/target.csv --answers answers.csv", "later/target.csv"),
}


def made_up_tables():
    rng = np.random.default_rng(0)
    y = np.arange(90) % 3
    x = pd.DataFrame((rng.normal(size=(90, 3)) + 4 * np.eye(3)[y]).round(2), columns=[*"abc"])
    source = x.assign(y=np.array(["007", "NA", "walk"])[y])
    gappy = source.assign(who=np.repeat(["p", "q", "r"], 30), id=[f"é{i:03}" for i in range(90)])
    gappy.loc[[4, 61], "b"] = np.nan
    plans = source.assign(plan=np.array(["basic", "pro"])[np.arange(90) % 2], w=1 + y)
    plans["price"] = (1e8 + x["a"] + 3 * (plans["plan"] == "pro")).round(2)
    plans["c"] = (plans["c"] + 1e8).round(2)
    time = np.arange(480) / 10
    fast = time // 12 % 2 == 1
    wave = np.sin(2 * np.pi * np.where(fast, 3, 1) * time) + rng.normal(0, 0.2, len(time))
    recording = pd.DataFrame({"t": time, "acc": wave.round(2), "y": np.where(fast, "run", "sit")})
    return {
        "source.csv": source,
        "target.csv": (x + 1).round(2).assign(y=source["y"]),
        "later/target.csv": (x + 3).round(2).assign(y=source["y"]),
        "answers.csv": pd.DataFrame({"row": range(1, 7), "label": source["y"][:6]}),
        "gappy.csv": gappy,
        "plans.csv": plans,
        "shops.csv": gappy[[*"aby"]].assign(
            shop=[f"s{i % 30}" for i in range(90)], day=pd.date_range("2024-01-01", periods=90)
        ),
        "recording.csv": recording,
        "people.csv": source.assign(who="o"),
        "arrivals.csv": pd.concat(
            [(x + n).round(2).assign(y=source["y"], who=f"n{n}") for n in (1, 3)]
        ),
    } | {
        f"study/{label}/{sensor}.csv": rows[["t", "acc"]][::step].assign(t=time[:240:step])
        for label, rows in recording.groupby("y")
        for sensor, step in {"wrist": 1, "hip": 2}.items()
    }


def made_up_words():
    """A libsvm file that is wide enough to be reduced."""
    rng = np.random.default_rng(0)
    rows = [(n % 2, sorted({1 + n % 2, 3000, *rng.integers(3, 600, 12)})) for n in range(120)]
    return "".join(f"{y} {' '.join(f'{word}:1' for word in words)}\n" for y, words in rows)


def emfs(command, output):
    if not Path(output).exists():
        subprocess.run(
            [sys.executable, "-m", "emfs_dask", *command.split(), "-o", output], check=True
        )


def save_models(source):
    """A model of each class, and in expected.json its results for the first rows."""
    x, y, who = source.drop(columns="y"), source["y"], np.arange(len(source)) // 30
    kernels = ["gaussian", emfs_dask.RandomFourierMap(8)]
    models = {
        "regressor.zarr": emfs_dask.EMFSRegressor(kernel=kernels).fit(x, x["a"] * x["b"]),
        "map.zarr": emfs_dask.PolynomialMap().fit(x),
    }
    for head in ("ridge", "knn"):
        model = emfs_dask.LandmarkClassifier(n_components=16, head=head)
        models[f"landmarks-{head}.zarr"] = model.fit(x, y, sample_domain=who)
    for name, model in models.items():
        emfs_dask.save(model, name)
    expected = {}
    for name, model in {"run": emfs_dask.load("run"), **models}.items():
        method = next(m for m in ("predict_proba", "predict", "transform") if hasattr(model, m))
        expected[name] = {"method": method, "values": getattr(model, method)(x[:4]).tolist()}
    ready = emfs_dask.load("run").calibrate(x + 1, y)
    for method in ("predict_set", "novelty"):
        emfs_dask.save(ready, name := f"{method}.zarr")
        expected[name] = {"method": method, "values": getattr(ready, method)(x[:4]).tolist()}
    Path("expected.json").write_text(json.dumps(expected) + "\n")


def save_adaptable_model(source):
    """It holds a sample and the sums of a larger source, and a target with a new class."""
    rng = np.random.default_rng(0)
    x, y = source.drop(columns="y"), source["y"]
    many = pd.concat([x] * 120) + rng.normal(0, 0.3, (120 * len(x), 3))
    model = emfs_dask.EMFSClassifier(max_rounds=1, features_per_round=20).fit(many, np.tile(y, 120))
    answers = y[:12].replace("walk", "jog").to_dict()
    model = model.adapt_to(x + 1, answers, name="told", new_classes=["jog"])
    emfs_dask.save(model, "adaptable.zarr", with_source=True)
    pd.DataFrame(model.predict_proba(x + 1), columns=model.classes_).to_csv(
        "predictions/adaptable.csv", index=False
    )


def save_instruments(source):
    """Its targets have a batch effect, standards, a bridge and an absent column."""
    x, y = source.drop(columns="y"), source["y"]
    bands = (x @ np.arange(12).reshape(3, 4) ** 2).add_prefix("band")
    targets = {"batch": 2 * x + 1, "paired": 3 - x, "bridged": bands, "lacking": x[["a", "b"]] + 1}
    standards = {name: (x[:9], targets[name][:9]) for name in ("paired", "bridged")}
    model = emfs_dask.EMFSClassifier(max_rounds=1, features_per_round=20, columns="shared")
    model.fit(
        x + np.arange(90)[:, None] // 45,
        y,
        X_target=targets,
        standards=standards,
        sample_domain=np.arange(90) // 45,
    )
    emfs_dask.save(model, "instruments.zarr")
    expected = {
        name: {
            "rows": rows[:4].to_dict("list"),
            "predict_proba": model.predict_proba(rows[:4], name).tolist(),
            "correct": model.correct(rows[:4], name).fillna(0).to_numpy().tolist(),
        }
        for name, rows in (targets | {"1": x + 1}).items()
    }
    Path("instruments.json").write_text(json.dumps(expected) + "\n")


def freeze():
    tables = made_up_tables()
    for name, table in tables.items():
        if not Path(name).exists():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            table.to_csv(name, index=False)
    if not Path("words.svm").exists():
        Path("words.svm").write_text(made_up_words())
    for name, command in STORES.items():
        emfs(command, name)
    for name, (command, data) in RUNS.items():
        emfs(command, name)
        shares = "--probabilities" if hasattr(emfs_dask.load(name), "classes_") else ""
        emfs(f"predict {name} {data} {shares}", f"predictions/{name}.csv")
    emfs("predict windows-run recording.csv --probabilities --smooth", "predictions/smooth.csv")
    if not Path("expected.json").exists():
        save_models(tables["source.csv"])
    if not Path("adaptable.zarr").exists():
        save_adaptable_model(tables["source.csv"])
    if not Path("instruments.zarr").exists():
        save_instruments(tables["source.csv"])
    for unwanted in (*Path().rglob("*.lock"), *Path().rglob("report.html")):
        unwanted.unlink()


def pack(folder, archive):
    """The same files give the same bytes."""
    with zipfile.ZipFile(archive, "w") as packed:
        for file in sorted(filter(Path.is_file, folder.rglob("*"))):
            entry = zipfile.ZipInfo(file.relative_to(folder).as_posix())
            entry.external_attr = 0o644 << 16
            packed.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    archive = Path(__file__).absolute().with_name(f"v{FORMAT_VERSION}.zip")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        if archive.exists():
            shutil.unpack_archive(archive)
        freeze()
        pack(Path(folder), archive)
    shutil.rmtree(archive.with_suffix(""), ignore_errors=True)  # the tests unpack it again
