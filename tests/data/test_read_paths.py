import uuid

import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr
from reading import assert_rows, read, write
from web import serve

from emfs_dask.errors import InputError


@pytest.fixture
def folder(tmp_path):
    write(tmp_path, "a,b,y\n1,2,0\n", "in/part2.csv")
    write(tmp_path, "Y;B;A\n1;4,5;3\n", "in/part10.csv")
    (tmp_path / "in/z").mkdir()
    pd.DataFrame({"b": [6], "a": [5], "y": [1]}).to_parquet(tmp_path / "in/z/more.parquet")
    for litter in ("README.txt", ".part1.csv", "_SUCCESS", "notes.md"):
        write(tmp_path, "not data", f"in/{litter}")
    return tmp_path / "in"


def test_a_folder_is_read_in_natural_order_and_matched_by_name(folder):
    found = read(folder, label="y", domain="@file")
    assert_rows(found, [[1, 2], [3, 4.5], [5, 6]])
    assert found.labels == ["0", "1", "1"]
    assert found.domains == ["part2.csv", "part10.csv", "z/more.parquet"]


def test_a_glob_and_a_name_that_looks_like_one(folder):
    assert_rows(read(folder / "*.csv", label="y"), [[1, 2], [3, 4.5]])
    assert_rows(read(write(folder, "a,b\n7,8\n", "run [1]::2.csv")), [[7, 8]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c,y\n1,2,3,0\n", r"part3.csv has columns that .*part2.csv lacks: 'c'"),
        ("a,y\n1,0\n", r"part3.csv lacks 1 of the 2"),
        ("a,b\n1,2\n", r"part3.csv has no column 'y'"),
        ("1,2\n", r"part3.csv lacks the label column"),
        ("a,b,y\n1,,0\n", r"part3.csv, row 2, column 'b'"),
    ],
)
def test_the_file_that_differs_is_named(folder, text, message):
    write(folder, text, "part3.csv")
    with pytest.raises(InputError, match=message):
        read(folder, label="y")


def test_partition_folders_are_columns(tmp_path):
    frame = pd.DataFrame({"a": [1.0, 2.0], "person": ["ann", "bo b"]})
    frame.to_parquet(tmp_path / "t", partition_cols=["person"])
    assert read(tmp_path / "t", domain="person").domains == ["ann", "bo b"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent.csv", "does not exist"), ("*.csv", "matches no file"), ("", "holds no data files")],
)
def test_a_path_with_nothing_behind_it(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_an_fsspec_url(folder):
    url = f"memory://{uuid.uuid4().hex}"
    memory = fsspec.filesystem("memory")
    memory.put(str(folder), url, recursive=True)
    with memory.open(f"{url}.npy", "wb") as file:
        np.save(file, np.eye(2))
    assert_rows(read(url, label="y"), [[1, 2], [3, 4.5], [5, 6]])
    assert_rows(read(f"{url}/part*.csv", label="y"), [[1, 2], [3, 4.5]])
    assert_rows(read(f"{url}.npy"), np.eye(2))
    memory.rm([url, f"{url}.npy"], recursive=True)


def test_a_web_address_whose_token_stays_out_of_messages(folder):
    pytest.importorskip("aiohttp")
    zarr.create_array(folder / "x.zarr", data=np.eye(2))
    with serve(folder) as (address, _):
        assert_rows(read(f"{address}z/more.parquet?token=hush", label="y"), [[6, 5]])
        assert_rows(read(f"{address}x.zarr"), np.eye(2))
        for name in ("part2.csv", "absent.csv"):
            with pytest.raises(InputError, match=name) as error:
                read(f"{address}{name}?token=hush", label="absent")
            assert "hush" not in str(error.value)
