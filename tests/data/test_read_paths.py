import shutil
import uuid
import zipfile
from pathlib import PureWindowsPath

import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr
from reading import assert_rows, read, write
from web import serve

from emfs_dask.data.readers.files import find_files
from emfs_dask.data.safety import refuse_overwriting, refuse_storing_among
from emfs_dask.errors import InputError
from emfs_dask.storage.location import Location


@pytest.fixture
def folder(tmp_path):
    write(tmp_path, "a,b,y\n1,2,0\n", "in/part2.csv")
    write(tmp_path, "Y;B;A\n1;4,5;3\n", "in/part10.csv")
    (tmp_path / "in/z").mkdir()
    pd.DataFrame({"b": [6], "a": [5], "y": [1]}).to_parquet(tmp_path / "in/z/more.parquet")
    return tmp_path / "in"


def test_a_folder_is_read_in_natural_order_and_matched_by_name(folder):
    found = read(folder, label="y", domain="@file")
    assert_rows(found, [[1, 2], [3, 4.5], [5, 6]])
    assert found.labels == ["0", "1", "1"]
    assert found.domains == ["part2.csv", "part10.csv", "z/more.parquet"]


@pytest.mark.parametrize("zipped", [False, True])
def test_each_skipped_file_is_named(folder, zipped):
    litter = ["README.txt", "LICENSE.txt", ".part1.csv", "_SUCCESS", "notes.md", "~$part2.xlsx"]
    litter += [f"z/photo{i}.png" for i in range(10)]
    for name in litter:
        write(folder, "not data", name)
    write(folder, "a,b,y\n7,8,0\n", "z/readmers/license_plates.csv")
    path = shutil.make_archive(folder, "zip", folder) if zipped else folder
    with pytest.warns(UserWarning, match="Skipped") as warned:
        assert_rows(read(path, label="y"), [[1, 2], [3, 4.5], [5, 6], [7, 8]])
    assert all(f"{path}/{name}'" in str(warned[0].message) for name in litter)


@pytest.mark.parametrize("pattern", ["", "**/*.parquet", "*"])
def test_sparks_unfinished_files_are_skipped_and_a_delta_table_is_refused(tmp_path, pattern):
    for name in ("day=1/part-0.parquet", "_temporary/0/day=1/part-0.parquet"):
        write(tmp_path, pd.DataFrame({"a": [1.5]}).to_parquet(), name)
    with pytest.warns(UserWarning, match="Skipped.*_temporary"):
        assert_rows(read(tmp_path / pattern), [[1.5]])
    write(tmp_path, "{}", "_delta_log/00000.json")
    for path in (tmp_path / pattern, tmp_path / "day=1/*.parquet", tmp_path / "day=1"):
        with pytest.raises(InputError, match="Delta Lake"):
            read(path)


def test_hives_folder_for_missing_values_is_no_class(tmp_path):
    pd.DataFrame({"a": [1.5, 2.5], "y": ["u", None]}).to_parquet(tmp_path, partition_cols=["y"])
    with pytest.raises(InputError, match="the label is missing"):
        read(tmp_path, label="y")
    assert read(tmp_path, label="y", missing="drop").labels == ["u"]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("zip://in/part2.csv::file://{}.zip", [[1, 2]]),
        ("zip://in/part2.csv::{}.zip", [[1, 2]]),
        ("zip://in/part*.csv::file://{}.zip", [[1, 2], [3, 4.5]]),
        ("zip://in::file://{}.zip", [[1, 2], [3, 4.5], [5, 6]]),
        ("tar://in/*.csv::file://{}.tar.gz", [[1, 2], [3, 4.5]]),
        ("simplecache::file://{}/part2.csv", [[1, 2]]),
    ],
)
def test_fsspec_resolves_a_chained_url(folder, url, expected):
    for kind in ("zip", "gztar"):
        shutil.make_archive(folder, kind, folder.parent, "in")
    assert_rows(read(url.format(folder), label="y"), expected)


def test_an_input_behind_a_chained_url_is_not_overwritten(folder):
    with pytest.raises(InputError, match="would overwrite"):
        refuse_overwriting(
            Location.parse(folder / "part2.csv"),
            [Location.parse(f"simplecache::file://{folder}/part2.csv")],
        )
    with pytest.raises(InputError, match="among the input"):
        refuse_storing_among(folder / "rows.zarr", f"simplecache::file://{folder}", {})


def test_a_glob_on_a_file_system_whose_paths_differ_from_its_urls(folder, monkeypatch):
    class Blobs(fsspec.get_filesystem_class("file")):
        """Like Azure's, its URLs name an account that its paths lack."""

        protocol = "blobs"

        @classmethod
        def _strip_protocol(cls, path):
            return path.removeprefix("blobs://").replace("/in@account.example", "/in")

    monkeypatch.setattr(fsspec.core, "filesystem", lambda *_, **__: Blobs())
    monkeypatch.setattr(fsspec.core, "get_filesystem_class", lambda _: Blobs)
    found = read(f"blobs://{folder}@account.example/part*.csv", label="y", domain="@file")
    assert found.domains == ["part2.csv", "part10.csv"]


def test_two_urls_of_one_place_overlap():
    source = Location.parse("memory://container/in/a.csv")
    refuse_overwriting(Location.parse("memory://other/in"), [source])
    with pytest.raises(InputError, match="would overwrite"):
        refuse_overwriting(Location.parse("memory:///container/in"), [source])


def test_paths_as_windows_writes_them(monkeypatch):
    class WindowsPath(PureWindowsPath):
        def resolve(self):
            return self

        def samefile(self, _):
            raise FileNotFoundError

    monkeypatch.setattr("emfs_dask.storage.location.local_path", WindowsPath)
    monkeypatch.setattr("emfs_dask.data.safety.Path", WindowsPath)
    folder = Location.parse(r"C:\data\in")
    refuse_overwriting(Location.parse(r"C:\data\input.zarr"), [folder])
    with pytest.raises(InputError, match="would overwrite"):
        refuse_overwriting(Location.parse("C:/data/in/rows.zarr"), [folder])
    for path in (r"C:\data\in", r"C:\data\in\*"):
        with pytest.raises(InputError, match="among the input"):
            refuse_storing_among(r"C:\data\in\rows.zarr", path, {})
    monkeypatch.setattr("emfs_dask.data.readers.files.file_info", lambda _: {"type": "file"})
    monkeypatch.setattr(type(fsspec.filesystem("file")), "exists", lambda *_: True)
    (file,) = find_files(r"C:\data\subject=3\a.csv", {})
    assert file.constants == {"@file": "a.csv", "subject": "3"}


def test_zip_members_with_unusual_names(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("/", "")
        for number, name in enumerate(["/a.csv", "b [1].csv", "c/d::e.csv"]):
            archive.writestr(name, f"x,y\n{number}.5,u\n")
    assert_rows(read(tmp_path / "a.zip", label="y"), [[0.5], [1.5], [2.5]])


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
