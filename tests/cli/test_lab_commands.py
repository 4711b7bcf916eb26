"""What a run was told about its files still holds for those that it is given later."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lab_data import CASES, commands_in

from emfs_dask import load
from emfs_dask.errors import InputError
from emfs_dask.storage.location import Location
from emfs_dask.storage.run import Run

QUICK = "--kernel poly -o run"


@pytest.fixture
def emfs(tmp_path, monkeypatch):
    return commands_in(tmp_path, monkeypatch)


def test_codes_and_a_layout_reach_a_later_target_through_a_store(emfs):
    for name in ("source", "target"):
        pd.read_csv(CASES / "missing_code" / f"{name}.csv").T.to_csv(f"{name}.csv")
    flags = "--label score --task regression --missing mean --missing-code -999 --layout columns"
    emfs(f"ingest source.csv {flags} -o source.zarr")
    emfs(f"fit source.zarr --no-report {QUICK}")
    emfs("adapt run target.csv --no-report")
    for target in ("target.csv", "cases/missing_code/target.csv"):
        found = emfs(f"predict run {target} -o out.csv")
        assert (found["rows"], found["r2"] > 0.9) == (200, True)


def test_a_sheet_for_each_site_and_a_sample_sheet(emfs):
    book = "cases/sheet_per_site.xlsx"
    emfs(f"fit {book}::site[01] {book}::site2 --label group --domain @sheet --no-report {QUICK}")
    assert (list(load("run").sources_), load("run").targets_) == (["site0", "site1"], ["site2"])
    found = emfs(f"predict run {book} -o out.csv")
    assert [target["name"] for target in found["targets"]] == ["site0", "site1", "site2"]
    folder = "cases/sample_sheet_order"
    flags = f"--keep sample_id --label {folder}/sheet.csv::group"
    assert emfs(f"predict run {folder}/measurements.csv {flags} -o out.csv")["accuracy"] > 0.95


def test_two_outputs_are_fitted_scored_and_predicted_as_in_python(emfs):
    frame = pd.read_csv(CASES / "two_outputs.csv")
    frame[:80].to_csv("old.csv", index=False)
    frame[80:].to_csv("new.csv", index=False)
    frame[80:].iloc[:, :4].to_csv("bare.csv", index=False)
    emfs(f"fit old.csv new.csv --label protein --label fat --task regression {QUICK}")
    assert emfs("predict run new.csv -o out.csv")["r2"] > 0.9
    expected = load("run").predict(frame[80:].iloc[:, :4])
    np.testing.assert_allclose(pd.read_csv("out.csv"), expected, rtol=1e-5)
    assert [own["name"] for own in emfs("report run")["by_output"]] == ["protein", "fat"]


def test_two_outputs_are_asked_for_learnt_from_and_audited(emfs):
    frame = pd.read_csv(CASES / "two_outputs.csv")
    frame[:60].to_csv("old.csv", index=False)
    new = frame[60:].reset_index(drop=True).assign(label_2="mine")
    new["fat"] += 5  # which only answers can show
    new.drop(columns=["protein", "fat"]).to_csv("bare.csv", index=False)
    new.assign(fat=new["fat"].mask(new.index < 5)).to_csv("new.csv", index=False)
    fit = f"fit old.csv bare.csv --label protein --label fat --task regression {QUICK} --no-report"
    emfs(f"{fit} --keep label_2")

    emfs("adapt run --target-mean 9 --target-mean 12 --no-report -o told")
    np.testing.assert_allclose(load("told").predict(new[[*"abcd"]]).mean(axis=0), [9, 12], atol=0.3)

    def filled(command):
        assert emfs(command)["outputs"] == ["protein", "fat"]
        asked = pd.read_csv(name := command.split()[-1])
        asked[["label", "label_2"]] = new.loc[asked["row"] - 1, ["protein", "fat"]].to_numpy()
        asked.to_csv(name, index=False)
        return asked

    def errors():
        found = emfs("predict run new.csv --target-name bare -o out.csv")
        return [own["rmse"] for own in found["by_output"]]

    asked = filled("ask run -n 12 -o ask.csv")
    assert (set(asked["input_label_2"]), errors()[1] > 4) == ({"mine"}, True)
    asked.assign(label=None).to_csv("half.csv", index=False)
    asked.drop(columns="label_2").to_csv("one.csv", index=False)
    for command, problem in {
        "adapt run --answers half.csv": "line 2: 'label' is empty",
        "ask run -o half.csv": "never overwritten",
        "adapt run --answers one.csv": "go in 'label'.* 'label_2'",
        f"{fit} --answers one.csv": "go in 'label'.* 'label_2'",
    }.items():
        with pytest.raises(InputError, match=problem):
            emfs(command)
    emfs("adapt run --answers ask.csv --no-report")
    assert emfs("adapt run --answers ask.csv --no-report")["targets"][0]["answers"] == 12
    assert len(Run(Location.parse("run")).read_record().answers) == 12
    assert max(errors()) < 1
    filled("ask run --audit -n 20 -o audit.csv")
    audit = emfs("check run --answers audit.csv")["batches"][0]["targets"][0]["audit"]
    assert (audit["rows"], audit["error"] < 1) == (20, True)
    emfs("predict run bare.csv --coverage 0.9 -o out.csv")
    out = pd.read_csv("out.csv")
    assert new["fat"].between(out["lower_2"], out["upper_2"]).mean() > 0.7
    assert emfs("adapt run new.csv --use-labels --no-report")["targets"][0]["answers"] == 55


def test_ingest_keeps_unlabelled_rows_unless_told_to_drop_them(emfs):
    command = "ingest cases/r_missing_label.csv --label group --missing drop -o rows.zarr"
    found = emfs(command)
    assert (found["rows"], found["unlabelled_rows"]) == (120, 24)
    found = emfs(f"{command} --unlabelled NA")
    assert (found["rows"], found["classes"]) == (96, ["case", "control"])


def test_a_typed_flag_must_apply_and_one_in_a_file_of_options_need_not(emfs):
    command = "ingest cases/stata_table.dta --label group -o rows.zarr"
    with pytest.raises(InputError, match="--delimiter does not apply"):
        emfs(f"{command} --delimiter ';'")
    assert not Path("rows.zarr").exists()
    Path("lab.yaml").write_text("delimiter: ';'\n")
    assert emfs(f"{command} --options lab.yaml")["rows"] == 120
