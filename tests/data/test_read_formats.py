import gzip
import json

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import zarr
from reading import assert_rows, read, write
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from emfs_dask.data.readers import ReadOptions, opened
from emfs_dask.errors import InputError

X = np.random.default_rng(0).normal(size=(11, 4)).round(3)
Y = np.arange(11) % 3 * 4 - 1
WORDS = ["NA", "café", "007"] * 3 + ["a", "bb"]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(opened, "_MOST_BATCH_ROWS", 4)


def save_mat73(path, variables):
    """As MATLAB does: HDF5 after a header of 512 bytes, with every array's axes reversed."""

    def put(group, name, values, kind):
        group[name] = values
        group[name].attrs["MATLAB_class"] = np.bytes_(kind)
        return group[name]

    h5py = pytest.importorskip("h5py")
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            if scipy.sparse.issparse(values):
                group, matrix = file.create_group(name), values.tocsc()
                group.attrs["MATLAB_sparse"] = np.uint64(matrix.shape[0])
                group.update(data=matrix.data, ir=matrix.indices, jc=matrix.indptr)
            elif values.dtype == object:
                codes = (np.array([[ord(c)] for c in word], np.uint16) for word in values)
                cells = [put(file, f"#refs#/{i}", c, "char").ref for i, c in enumerate(codes)]
                put(file, name, np.array([cells], h5py.ref_dtype), "cell")
            else:
                put(file, name, np.atleast_2d(values).T.astype(float), "double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_hdf5(path, variables):
    with pytest.importorskip("h5py").File(path, "w") as file:
        for name, values in variables.items():
            file.create_dataset(name, data=values, chunks=(1,) * values.ndim, compression="gzip")


def save_zarr(path, variables, version):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    for name, values in variables.items():
        group.create_array(name, data=values, chunks=(3,) * values.ndim)


SAVERS = {
    "a.npz": lambda path, variables: np.savez(path, **variables),
    "packed.npz": lambda path, variables: np.savez_compressed(path, **variables),
    "v4.mat": lambda path, variables: scipy.io.savemat(path, variables, format="4"),
    "v5.mat": scipy.io.savemat,
    "v73.mat": save_mat73,
    "a.h5": save_hdf5,
    "v2.zarr": lambda path, variables: save_zarr(path, variables, 2),
    "v3.zarr": lambda path, variables: save_zarr(path, variables, 3),
}


def save(tmp_path, name, **variables):
    SAVERS[name](tmp_path / name, variables)
    return tmp_path / name


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize(("x", "shape"), [(X, (-1,)), (X.T, (-1, 1)), (X, (1, -1))])
def test_arrays_are_read_the_right_way_round(tmp_path, name, x, shape):
    found = read(save(tmp_path, name, fea=x, gnd=Y.reshape(shape).astype(float)), label="gnd")
    assert_rows(found, X)
    assert repr(found.labels) == repr(Y.tolist())
    assert found.n_batches > 1


@pytest.mark.parametrize("name", ["v5.mat", "v73.mat"])
def test_matlab_sparse_matrices_and_cells_of_text(tmp_path, name):
    path = save(tmp_path, name, x=scipy.sparse.csc_array(X), y=np.array(WORDS, dtype=object))
    found = read(path, label="y")
    assert_rows(found, X)
    assert found.labels == WORDS


def test_a_matlab_structure_has_keys_with_slashes(tmp_path):
    path = save(tmp_path, "v5.mat", data={"x": X, "y": np.array(WORDS)})
    assert read(f"{path}::data/x", label="data/y").labels == WORDS


@pytest.mark.parametrize("name", ["v5.mat", "v73.mat"])
def test_an_ambiguous_matlab_matrix_needs_the_flag(tmp_path, name):
    square = save(tmp_path, name, x=X[:4], y=Y[:4])
    with pytest.raises(InputError, match="--layout rows or --layout columns"):
        read(square, label="y")
    assert_rows(read(square, label="y", layout="columns"), X[:4].T)
    alone = save(tmp_path, name, x=X.T)
    with pytest.raises(InputError, match="--layout"):
        read(alone)
    assert_rows(read(alone, columns=4), X)


def test_one_file_holds_both_domains(tmp_path):
    path = save(tmp_path, "v5.mat", X_src=X.T, Y_src=Y, X_tar=-X.T, Y_tar=Y[::-1])
    options = ReadOptions(label="Y_src")
    with pytest.raises(InputError, match=r"several arrays.*X_tar \(4, 11\).*::X_src"):
        read(path, options)
    with pytest.raises(InputError, match="no array 'X'"):
        read(f"{path}::X", options)
    recipe = read(f"{path}::X_src", options).recipe
    target = read(f"{path}::X_tar", options.for_target(recipe))
    assert_rows(target, -X)
    assert target.labels is None  # Y_src has the right length, but is not the target's
    scored = read(f"{path}::X_tar", options.for_target(recipe, label="Y_tar"))
    assert scored.labels == Y[::-1].tolist()


@pytest.mark.parametrize(
    "values",
    [X, np.asfortranarray(X), X.astype(">f8"), X.reshape(11, 2, 2)],
    ids=str.split("c f big images"),
)
def test_npy(tmp_path, values):
    np.save(tmp_path / "x.npy", values)
    assert_rows(read(tmp_path / "x.npy"), X)
    packed = write(tmp_path, gzip.compress((tmp_path / "x.npy").read_bytes()), "x.npy.gz")
    assert_rows(read(packed), X)


def test_labels_come_from_a_column_or_another_file(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, np.column_stack([X, Y]))
    assert read(path, label="last").labels == Y.tolist()
    np.save(path, X.T)
    np.save(tmp_path / "y.npy", Y[None])
    write(tmp_path, "\n".join(WORDS), "y.txt")
    pd.Series(WORDS, name="kind").to_csv(tmp_path / "series.csv")
    pd.DataFrame({"id": Y, "kind": WORDS}).to_csv(tmp_path / "y.csv", index=False)
    for name, labels in {
        "y.npy": Y.tolist(),
        "y.txt": WORDS,
        "series.csv": WORDS,
        "y.csv::kind": WORDS,
    }.items():
        found = read(path, label=f"{tmp_path}/{name}")
        assert_rows(found, X)
        assert found.labels == labels
    with pytest.raises(InputError, match="no such file"):
        read(path, label="absent.npy")
    np.save(path, X)
    for count in (10, 12):
        np.save(tmp_path / "y.npy", np.arange(count))
        with pytest.raises(InputError, match=f"has {count} values, and the data has"):
            read(path, label=str(tmp_path / "y.npy"))


def test_arrays_can_carry_names(tmp_path):
    path = save(tmp_path, "a.npz", x=X, feature_names=np.array(list("abcd")))
    assert_rows(read(path, columns=["D", "a"]), X[:, [3, 0]])
    records = pd.DataFrame(X, columns=list("abcd")).assign(y=Y).to_records(index=False)
    found = read(save(tmp_path, "a.h5", table=records), label="y")
    assert_rows(found, X)
    assert (found.names, found.labels) == (list("abcd"), Y.tolist())


def test_a_sparse_npz(tmp_path):
    scipy.sparse.save_npz(tmp_path / "x.npz", scipy.sparse.coo_array(X))
    assert_rows(read(tmp_path / "x.npz"), X)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"x": X, "y": Y[:7]}, r"shape \(7,\).* 11 samples"),
        ({"x": X, "y": np.eye(11)[:, :3]}, "one-hot"),
        ({"x": X, "y": np.array(WORDS, dtype=object)}, "pickled"),
        ({"x": X.astype(object), "y": Y}, "pickled"),
        ({"x": X * 1j, "y": Y}, "real numbers"),
        ({"x": np.where(X[9, 2] == X, np.nan, X), "y": Y}, "row 10, column '3'"),
        ({"x": X, "y": np.where(Y < 0, np.nan, Y)}, "row 1, column 'y': the label is missing"),
    ],
)
def test_faulty_arrays(tmp_path, variables, message):
    with pytest.raises(InputError, match=message):
        read(save(tmp_path, "a.npz", **variables), label="y")


@pytest.mark.parametrize("name", ["a.npz", "v5.mat", "v73.mat", "a.h5", "a.npy", "a.parquet"])
def test_a_file_that_was_cut_short(tmp_path, name):
    path = tmp_path / name
    if name in SAVERS:
        save(tmp_path, name, x=X, y=Y)
    elif name == "a.npy":
        np.save(path, X)
    else:
        pd.DataFrame(X, columns=list("abcd")).to_parquet(path)
    path.write_bytes(path.read_bytes()[:-150])
    with pytest.raises(InputError, match=name):
        read(path)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("inside", [None, "deep/x"])
def test_a_missing_zarr_chunk_is_an_error(tmp_path, version, inside):
    path = tmp_path / "a.zarr"
    zarr.create_array(path, name=inside, data=X, chunks=(3, 4), zarr_format=version)
    folder = path / (inside or "")
    assert_rows(read(path), X)
    assert_rows(read(folder), X)
    (folder / ("3.0" if version == 2 else "c/3/0")).unlink()
    with pytest.raises(InputError, match=r"lacks the chunk.*--allow-missing-chunks"):
        read(path)
    assert_rows(read(path, allow_missing_chunks=True), np.vstack([X[:9], np.zeros((2, 4))]))


def test_a_chunk_missing_from_a_shard_is_an_error(tmp_path):
    path = tmp_path / "a.zarr"
    array = zarr.create_array(path, shape=X.shape, dtype=float, chunks=(2, 4), shards=(8, 4))
    array[:10] = X[:10]
    with pytest.raises(InputError, match="inside the shard c/1/0"):
        read(path)
    array[:] = X
    assert_rows(read(path), X)


def test_a_zarr_codec_is_never_unpickled(tmp_path):
    path = tmp_path / "a.zarr"
    zarr.create_array(path, data=X, zarr_format=2)
    metadata = json.loads((path / ".zarray").read_text())
    (path / ".zarray").write_text(json.dumps({**metadata, "filters": [{"id": "pickle"}]}))
    with pytest.raises(InputError, match="pickle"):
        read(path)


def test_parquet_keeps_its_types_and_leaves_out_the_index(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcd"), index=Y).assign(
        flag=Y > 0,
        y=pd.Categorical(WORDS),
        serial=pd.array([None, *range(2**60, 2**60 + 10)], dtype="Int64"),
        at=pd.date_range("2024-01-01", periods=11, tz="UTC"),
    )
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=5)
    found = read(tmp_path / "a.parquet", label="y", keep=["serial", "at"])
    assert_rows(found, np.column_stack([X, Y > 0]))
    assert found.labels == WORDS
    pd.testing.assert_frame_equal(found.kept, frame[["serial", "at"]].reset_index(drop=True))
    assert read(tmp_path / "a.parquet", label="flag", drop="y,serial,at").labels[:2] == [
        False,
        True,
    ]


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm(tmp_path, zero_based):
    x = np.where(X > 0, X, 0)
    dump_svmlight_file(x, Y, str(tmp_path / "a"), zero_based=zero_based, comment="made for a test")
    found = read(tmp_path / "a")
    assert_rows(found, x)
    assert found.labels == [str(label) for label in Y]

    # The target alone shows neither where the indices start nor where they end.
    target = write(tmp_path, "+1 2:5\n-1\n+1 1:3 99:1\n", "b")
    expected = np.array([[0, 0, 5, 0, 0], [0] * 5, [0, 3, 0, 0, 0]])
    found = read(target, ReadOptions().for_target(found.recipe))
    assert_rows(found, expected[:, :4] if zero_based else expected[:, 1:])
    assert found.labels == ["+1", "-1", "+1"]


def test_faulty_libsvm(tmp_path):
    with pytest.raises(InputError, match="row 3: '2:x'"):
        read(write(tmp_path, "1 1:2\n1 2:3\n0 2:x\n1 1:1\n"))
    with pytest.raises(InputError, match="the limit is 1,000,000"):
        read(write(tmp_path, "1 1:2 4000000000:1\n"))


def test_real_libsvm_files(data_dir):
    path = data_dir / "gas_drift" / "batch4.dat.gz"
    x, y = load_svmlight_file(str(path))
    found = read(path)
    assert_rows(found, x.toarray())
    assert [float(label) for label in found.labels] == y.tolist()
