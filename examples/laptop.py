"""Adapt to a second scanner, on one machine. It needs no download."""

import tempfile

import numpy as np
from sklearn.datasets import load_digits

from emfs_dask import EMFSClassifier, load, save

# The second half of the digits stands for another device: fainter, and lit from one side.
digits = load_digits(as_frame=True)
source, y_source = digits.data[:900], digits.target[:900]
target, y_target = 0.6 * digits.data[900:] + np.linspace(12, 0, 64), digits.target[900:]

baseline = EMFSClassifier(adapt=False).fit(source, y_source)
model = EMFSClassifier().fit(source, y_source, X_target=target)  # the target has no labels

print(f"Without adaptation: {baseline.score(target, y_target):.1%}")
print(f"With adaptation:    {model.score(target, y_target):.1%}")
heaviest = np.argsort(-np.linalg.norm(model.coef_, axis=0))[:3]
print("Heaviest features:", ", ".join(model.get_feature_names_out()[heaviest]))

with tempfile.TemporaryDirectory() as folder:
    save(model, f"{folder}/model.zarr")
    print("First predictions:", load(f"{folder}/model.zarr").predict(target[:10]))
