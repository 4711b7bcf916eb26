"""What each format version stored still opens, whole."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from emfs_dask import load
from emfs_dask.report import load_findings
from emfs_dask.storage.format import FORMAT_VERSION
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def frozen(request):
    return Path(__file__).parents[2] / "storage" / f"v{request.param}"


def table(folder):
    return pd.read_csv(folder / "source.csv", keep_default_na=False, dtype={"y": str})


def test_models_give_their_recorded_results(frozen):
    expected = json.loads((frozen / "expected.json").read_text())
    assert len(expected) >= 5
    for name, recorded in expected.items():
        found = getattr(load(frozen / name), recorded["method"])(table(frozen)[:4])
        np.testing.assert_allclose(found, recorded["values"], atol=1e-5, err_msg=name)
    assert list(load(frozen / "run").classes_) == ["007", "NA", "walk"]


def test_rows_and_the_summary(frozen):
    store, rows = RowStore.open(Location.parse(frozen / "run" / "source.zarr")), table(frozen)
    np.testing.assert_array_equal(store.x[:], rows[store.names].to_numpy(np.float32))
    assert list(store.categories["label"][:]) == list(rows["y"])
    assert load_findings(frozen / "run").score["accuracy"] > 0.9
