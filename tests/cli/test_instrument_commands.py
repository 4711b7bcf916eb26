"""``emfs correct``, ``--standards`` and ``--columns``."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lab_data import assay, commands_in, other_lab, rmse, spectra, with_codes

from emfs_dask import load
from emfs_dask.errors import InputError

QUICK = "--kernel poly --max-rounds 2 --no-report -o run"
REGRESSION = "--label sugar --task regression --keep sample --max-rounds 2 -o run"


@pytest.fixture
def emfs(tmp_path, monkeypatch):
    return commands_in(tmp_path, monkeypatch)


def write(name, x, **columns):
    ids = [f"{row:03}" for row in range(len(x))]
    table = pd.concat([pd.DataFrame({"sample": ids, **columns}), x.round(4)], axis=1)
    table.to_csv(name, index=False)
    return table


def as_typed(name):
    return pd.read_csv(name, dtype=str, keep_default_na=False)


def test_corrected_files_differ_only_in_the_shifted_columns(emfs):
    (x, y), (rows, truth) = assay(500, 0), assay(300, 1)
    write("source.csv", with_codes(x), group=y)
    target = write("new.csv", with_codes(other_lab(rows)), group=truth)
    emfs(f"fit source.csv new.csv --label group --keep sample --categorical sex {QUICK}")
    target.loc[4, ["a", "c"]] = np.nan
    target.to_csv("later.csv", index=False)
    (own,) = emfs("correct run later.csv -o out.csv")["domains"]
    assert (own["name"], own["rows"], own["changed_columns"]) == ("new", 300, ["a", "b"])
    found, given = as_typed("out.csv"), as_typed("later.csv")
    assert list(found) == list(given)
    pd.testing.assert_frame_equal(found.drop(columns=["a", "b"]), given.drop(columns=["a", "b"]))
    with pytest.raises(InputError, match="Leave out --missing"):
        emfs("correct run later.csv --missing drop -o out.csv")
    emfs("correct run later.csv --drop e,group -o out.parquet")
    assert list(pd.read_parquet("out.parquet")) == list(given.drop(columns=["e", "group"]))
    wanted = load("run").correct(target)[["a", "b"]]
    np.testing.assert_allclose(pd.read_parquet("out.parquet")[["a", "b"]], wanted, rtol=1e-6)
    assert rmse(wanted.drop(4), rows[["a", "b"]].drop(4)) < 0.25
    assert pd.read_parquet("out.parquet")["c"].dtype == float
    target.to_csv("commas.csv", sep=";", decimal=",", index=False)
    target.to_csv("bare.csv", header=False, index=False)
    target.fillna(-999).to_csv("coded.csv", index=False)
    for other in ("commas.csv", "bare.csv", "coded.csv --missing-code -999"):
        emfs(f"correct run {other} -o out.csv")
        pd.testing.assert_frame_equal(as_typed("out.csv"), found)
    pd.concat([as_typed("source.csv"), given]).to_csv("both.csv", index=False)
    with pytest.raises(InputError, match="rows of the source and others"):
        emfs("correct run both.csv -o out.csv")
    emfs("correct run source.csv -o out.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), pd.read_csv("source.csv"))
    with pytest.raises(InputError, match=r"later.csv"):
        emfs("correct run later.csv -o later.csv")


def test_the_sources_in_one_file_are_each_corrected(emfs):
    (x, y), (rows, labels) = assay(300, 0), assay(300, 1)
    both = pd.concat([x, other_lab(rows)], ignore_index=True)
    write("all.csv", both, group=np.r_[y, labels], batch=np.repeat([1, 2], 300))
    emfs(f"fit all.csv --label group --domain batch --keep sample {QUICK}")
    assert [own["rows"] for own in emfs("correct run all.csv -o out.csv")["domains"]] == [300, 300]
    means = pd.read_csv("out.csv").groupby(["batch", "group"])[list(x)].mean()
    assert (means.loc[1] - means.loc[2]).abs().max(axis=None) < 0.5


def test_a_folder_of_sites_that_each_lack_other_columns(emfs):
    (x, y), rows = assay(300, 0), with_codes(other_lab(assay(100, 1)[0]))
    write("source.csv", with_codes(x), group=y)
    Path("sites").mkdir()
    sites = {
        "p.csv": rows.drop(columns=["c", "sex"]),
        "q.csv": rows.drop(columns="e").iloc[:, ::-1],
    }
    for name, own in sites.items():
        write(f"sites/{name}", own)
    flags = "--label group --keep sample --categorical sex --target-domain @file --columns shared"
    emfs(f"fit source.csv sites {flags} {QUICK}")
    assert not emfs("predict run sites -o out.csv")["unknown_categories"]
    emfs("correct run sites -o out.parquet")
    model = load("run")
    for name, found in pd.read_parquet("out.parquet").groupby("@file"):
        wanted = model.correct(sites[name].round(4), name)
        assert list(found) == ["@file", "sample", *wanted]
        np.testing.assert_allclose(found[list(x)], wanted[list(x)])
        assert found["sex"].dropna().tolist() == wanted["sex"].dropna().tolist()
    with pytest.raises(InputError, match="'c' in 100 of its 200 rows"):
        emfs("adapt run sites --target-name pooled")
    with pytest.raises(InputError, match="'new' lacks 1 of the source's columns: 'c'"):
        emfs("adapt run sites/p.csv --target-name new --columns same")
    write("sites/q.csv", sites["q.csv"], note="late")
    with pytest.raises(InputError, match=r"q.csv has columns that .* lacks: 'note'"):
        emfs("correct run sites -o out.csv")


def test_standards_are_paired_by_id_and_last(emfs):
    x, y = spectra(150, 0)
    write("source.csv", x, sugar=y)
    rows, truth = spectra(60, 1, mean=7, other=True)
    write("lot.csv", rows, sugar=truth)
    theirs = write("b.csv", spectra(150, 0, other=True)[0]).sample(10, random_state=0)
    theirs.to_csv("b.csv", index=False)
    emfs(f"fit source.csv lot.csv --standards source.csv b.csv {REGRESSION} --no-report")
    for again in ("adapt run", f"fit source.csv --keep-targets {REGRESSION}"):
        assert emfs("predict run lot.csv -o out.csv")["rmse"] < 0.1
        emfs(f"{again} --no-report")
    assert emfs("predict run lot.csv -o out.csv")["rmse"] < 0.1
    pd.concat([theirs, theirs[:1]]).to_csv("twice.csv", index=False)
    theirs.rename(columns={"sample": "name"}).to_csv("named.csv", index=False)
    for file, message in {"twice.csv": "twice", "named.csv": "share none of"}.items():
        with pytest.raises(InputError, match=message):
            emfs(f"adapt run lot.csv --standards source.csv {file}")
    theirs.to_csv("bare.csv", header=False, index=False)
    wanted = load("run").predict(rows)
    for flags in ("named.csv --id first", "bare.csv"):
        emfs(f"adapt run lot.csv --no-report --standards source.csv {flags}")
        np.testing.assert_allclose(load("run").predict(rows), wanted, atol=1e-4)


def test_standards_bridge_a_handheld(emfs):
    def handheld(n_rows, seed, mean):
        return spectra(n_rows, seed, mean, np.arange(905, 1050, 12), True)[0].add_prefix("band_")

    x, y = spectra(150, 0)
    write("source.csv", x, sugar=y)
    truth = spectra(60, 1, mean=7)
    write("lot.csv", handheld(60, 1, 7), sugar=truth[1])
    write("b.csv", handheld(12, 0, 5), operator="A")[::-1].to_csv("b.csv", index=False)
    emfs(f"fit source.csv {REGRESSION} --no-report")
    with pytest.raises(InputError, match=r"--columns shared.*--columns interpolate.*--standards"):
        emfs("adapt run lot.csv")
    write("other.csv", truth[0])
    with pytest.raises(InputError, match=r"no known domain.*`emfs adapt`"):
        emfs("correct run other.csv -o out.csv")
    emfs(f"plan source.csv lot.csv --standards source.csv b.csv {REGRESSION}")
    emfs("adapt run lot.csv --standards source.csv b.csv")
    assert emfs("predict run lot.csv -o out.csv")["rmse"] < 0.1
    emfs("ask run -n 5 -o ask.csv")
    emfs("adapt run --no-report")
    emfs("correct run lot.csv -o out.csv")
    found = pd.read_csv("out.csv")
    assert list(found) == ["sample", "sugar", *x]
    assert rmse(found[list(x)], truth[0]) < 0.05


@pytest.mark.parametrize("missing", ["error", "drop"])
def test_a_target_lacks_a_column_or_has_it_empty(emfs, missing):
    folder = "cases/absent_column"
    flags = f"--label group --columns shared --missing {missing} --kernel poly -o run"
    flags += " --no-report" * (missing == "drop")
    emfs(f"fit {folder}/source.csv {folder}/target.csv {flags}")
    assert "lacks 1 of the 4 columns: 'd'" in load("run").held_back_
    assert emfs(f"predict run {folder}/target.csv -o lacking.csv")["accuracy"] > 0.9
    pd.read_csv(f"{folder}/target.csv").assign(d=np.nan).to_csv("empty.csv", index=False)
    emfs("adapt run empty.csv --no-report")
    assert "missing" not in str(emfs("check run"))
    emfs("predict run empty.csv -o out.csv")
    assert Path("out.csv").read_text() == Path("lacking.csv").read_text()
    emfs(f"adapt run {folder}/source.csv --target-name full --no-report")
    with pytest.raises(InputError, match="lacks 1 of the source's columns: 'd'"):
        emfs(f"predict run {folder}/target.csv --target-name full -o out.csv")


def test_another_grid_is_interpolated_and_never_extrapolated(emfs):
    folder, flags = "cases/uneven_wavelengths", "--label sugar --task regression " + QUICK
    predict = f"predict run {folder}/new_other_grid_with_ids.csv --keep sample -o out.csv"
    emfs(f"fit {folder}/cal_with_label.csv --columns interpolate {flags}")
    with pytest.raises(InputError, match=r"extrapolation to give 4 .*: 900, 902, 903, 905"):
        emfs(predict)
    emfs(f"fit {folder}/cal_with_label.csv --columns interpolate --drop 900,902,903,905 {flags}")
    assert emfs(predict)["rows"] == 40
    rows, model = pd.read_csv(f"{folder}/new_other_grid_with_ids.csv").iloc[:, 1:], load("run")
    grids = model.feature_names_in_.astype(float), rows.columns.astype(float)
    wanted = model.predict(np.array([np.interp(*grids, row) for row in rows.to_numpy()]))
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], wanted, rtol=1e-5)
    np.testing.assert_allclose(model.predict(rows), wanted, rtol=1e-5)
