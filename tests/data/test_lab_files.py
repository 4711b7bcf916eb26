"""Files as labs save them give the rows of the clean table, and later files are read alike."""

import gzip
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from reading import assert_rows, read, write
from scipy import sparse

from emfs_dask.data.ingest import ingest
from emfs_dask.data.readers import ReadOptions, read_batches
from emfs_dask.data.readers.formats import refuse_idle_options
from emfs_dask.data.windows import cut_windows
from emfs_dask.engine.progress import Progress, reporting_to
from emfs_dask.errors import InputError

CASES = Path(__file__).parents[1] / "cases" / "labs"
CLEAN = pd.read_csv(CASES / "footer_line.tsv", sep="\t").dropna()
X, GROUPS = CLEAN[list("abcd")].astype(float), CLEAN["group"].tolist()
IDS = [f"S{i + 1}" for i in range(len(X))]


@pytest.fixture
def notes():
    found = []

    class Notes(Progress):
        note = staticmethod(found.append)

    with reporting_to(Notes()):
        yield found


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("emfs_dask.data.readers.text.BLOCK_CHARACTERS", 500)
    monkeypatch.setattr("emfs_dask.data.readers.records.BLOCK_CHARACTERS", 50)
    monkeypatch.setattr("emfs_dask.data.readers.opened._BATCH_VALUES", 1000)


def csv(folder, frame, name="data.csv", **settings):
    return write(folder, frame.to_csv(**{"index": False} | settings), name)


def workbook(folder, name="book.xlsx", **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in [[*rows], *rows.values.tolist()] if isinstance(rows, pd.DataFrame) else rows:
            sheet.append(row)
    book.save(folder / name)
    return folder / name


def like(source, path, **settings):
    """As `emfs predict` reads it, from a recipe that has been stored."""
    return read(path, ReadOptions(**settings).for_target(json.loads(json.dumps(source.recipe))))


# A file of labels


def test_a_sample_sheet_is_joined_on_the_id():
    folder = CASES / "sample_sheet_order"
    found = read(folder / "measurements.csv", keep="sample_id", label=f"{folder}/sheet.csv::group")
    assert found.labels == GROUPS
    assert like(found, folder / "new.csv").labels == pd.read_csv(folder / "new.csv").group.tolist()


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("in_order", [0, 70, 120])
@pytest.mark.parametrize(
    ("ours", "theirs", "ids", "settings"),
    [
        ("sample_id", "SampleID", IDS, {"drop": "sample_id"}),
        ("name", "specimen", IDS, {"keep": "name"}),
        ("", "specimen", IDS, {}),
        ("vial", "vial", np.arange(120) * 47 % 120 + 500, {}),
        ("vial", "number", np.arange(120) * 47 % 120 + 500, {"id": "vial"}),
    ],
)
def test_any_order_of_the_sheet_gives_each_row_its_own(
    tmp_path, ours, theirs, ids, settings, in_order
):
    data = csv(tmp_path, pd.concat([pd.DataFrame({ours: ids}), X], axis=1))
    sheet = pd.DataFrame({"site": list("pq") * 60, theirs: ids, "value": X["a"] + 1})
    extra = pd.DataFrame({"site": ["p"], theirs: [9999], "value": [0]})
    sheet = pd.concat([sheet[:in_order], sheet[in_order:].sample(frac=1, random_state=0), extra])
    path = csv(tmp_path, sheet, "sheet.csv")
    found = read(
        data, label=f"{path}::value", domain=f"{path}::site", task="regression", **settings
    )
    np.testing.assert_allclose(found.labels, X["a"] + 1)
    assert found.domains == list("pq") * 60
    assert found.n_batches > 3


def test_a_sheet_may_list_patients_or_pairs_or_files(tmp_path):
    data = write(tmp_path, "patient,visit,a\nB,1,.5\nA,2,.1\nA,1,.7\nB,2,.2\n")
    sheet = write(tmp_path, "patient,y\nA,u\nB,v\n", "s.csv")
    assert read(data, drop="patient,visit", label=f"{sheet}::y").labels == list("vuuv")
    write(tmp_path, "patient,visit,y\nA,1,p\nA,2,q\nB,1,r\nB,2,s\n", "s.csv")
    assert read(data, drop="patient,visit", label=f"{sheet}::y").labels == list("rqps")
    write(
        tmp_path,
        "scan,y\n" + "".join(f"ripe_{i},{i}\ngreen_{i + 1},g\n" for i in (4, 2, 0)),
        "s.csv",
    )
    found = read(CASES / "one_spectrum_a_file", layout="columns", label=f"{sheet}::y")
    assert found.labels == list("ggg024")


def test_labels_join_a_store_and_another_sheet_of_the_workbook(tmp_path):
    data = X.assign(id=IDS)
    book = workbook(tmp_path, data=data, samples=pd.DataFrame({"id": IDS, "y": GROUPS})[::-1])
    assert read(f"{book}::data", keep="id", label=f"{book}::y").labels == GROUPS
    ingest(csv(tmp_path, data), tmp_path / "rows.zarr", ReadOptions(keep="id"))
    assert read(tmp_path / "rows.zarr", label=f"{book}::y").labels == GROUPS


def test_what_a_join_cannot_settle_is_named(tmp_path, notes):
    data, sheet = write(tmp_path, "id,a\n1,.5\n2,.1\n3,.7\n"), tmp_path / "s.csv"

    def labels(text, **settings):
        sheet.write_text(text)
        return read(data, drop="id", label=f"{sheet}::y", **settings).labels

    with pytest.raises(InputError, match=r"row 3.*the label is missing"):
        labels("id,y\n3,u\n1,v\n")
    assert "no row for some samples" in notes[0]
    assert "such as '2'" in notes[0]
    assert labels("id,y\n3.0,u\n1.0,v\n", missing="drop") == ["v", "u"]
    with pytest.raises(InputError, match="different values for '3' of 'id'"):
        labels("id,y\n3,u\n1,v\n3,v\n2,u\n")
    with pytest.raises(InputError, match="has none of the data's 'id'"):
        labels("id,y\n7,u\n8,v\n9,v\n", missing="drop")
    with pytest.raises(InputError, match=r"'rank'.*not in the same rows. Give --id id"):
        labels("rank,y\n3,u\n1,v\n2,w\n")
    assert labels("rank,y\n3,u\n1,v\n2,w\n", id="id") == list("vwu")
    with pytest.raises(InputError, match=r"row 3: 3 cell.*row\. Save it as a CSV file"):
        labels("id,y\n1,u\n2,v,w\n3,u\n", header=1)
    assert labels("age,y\n30,u\n10,v\n20,w\n") == list("uvw")
    assert "matched in order" in notes[-1]


@pytest.mark.parametrize(
    "top", ["Study 7\n\n", "[Header],\nVersion,4\n[Data],\n", "Sample,Truth\n"]
)
def test_a_sheet_with_titles_and_ids_in_another_case(tmp_path, top):
    sheet = write(tmp_path, f"{top}Sample ID,y\ns3,w\ns1,u\ns2,v\n", "s.csv")
    data = csv(tmp_path, X[:3].assign(sample_id=IDS[:3]))
    assert read(data, keep="sample_id", label=f"{sheet}::y").labels == list("uvw")


def test_ids_that_differ_are_never_matched_in_order(tmp_path):
    data = csv(tmp_path, X[:3].assign(file=["s1.bam", "s2.bam", "s3.bam"]))
    sheet = write(tmp_path, "sample,y\ns3,w\ns1,u\ns2,v\n", "s.csv")
    with pytest.raises(InputError, match=r"ids such as 's3'.*others, such as 's1\.bam'"):
        read(data, keep="file", label=f"{sheet}::y")
    with pytest.raises(InputError, match="others, such as '1'"):
        read(csv(tmp_path, X[:3].assign(id=[1, 2, 3])), keep="id", label=f"{sheet}::y")
    with pytest.raises(InputError, match="Did you mean 'sample'"):
        read(data, label=f"{sheet}::sampel")


def test_a_sheet_from_r_whose_ids_have_lost_their_zeros(tmp_path):
    data = csv(tmp_path, X[:3].assign(vial=["001", "002", "010"]))
    sheet = write(tmp_path, '"vial" "y"\n"1" 10 "w x"\n"2" 1 "u"\n"3" 2 "v"\n', "s.txt")
    assert read(data, keep="vial", label=f"{sheet}::y").labels == ["u", "v", "w x"]


def test_classes_that_differ_by_a_slip_are_named(tmp_path, notes):
    read(write(tmp_path, "a,y\n5,case\n2,Case.\n3,a\n1,A\n"), label="y")
    assert [note.partition("csv, ")[2][:40] for note in notes] == [
        "'case', 'Case.' are different classes. M"
    ]
    cut_windows(X.assign(y=["sit"] * 60 + ["Sit"] * 60), rate=20, length=1, label="y")
    assert "'sit', 'Sit' are different classes" in notes[-1]


# Samples in columns


def test_genes_in_rows(tmp_path):
    path = CASES / "genes_in_rows" / "matrix.csv"
    matrix, samples = pd.read_csv(path, index_col=0), pd.read_csv(path.with_name("samples.csv"))
    sheet = csv(tmp_path, samples.sample(frac=1, random_state=0))
    found = read(path, layout="columns", label=f"{sheet}::group", keep="sample")
    assert_rows(found, matrix.T)
    assert (found.names, found.labels) == (list(matrix.index), samples["group"].tolist())
    assert found.kept["sample"].tolist() == list(matrix.columns)
    # The model reads later files either way round.
    assert_rows(like(found, csv(tmp_path, matrix[::-1][["S3"]], index=True)), matrix[["S3"]].T)
    assert_rows(like(found, csv(tmp_path, matrix.T, index=True)), matrix.T)


TURNED = X.assign(group=GROUPS).set_axis(IDS).T


@pytest.mark.parametrize(
    "text",
    [
        TURNED.to_csv(),
        TURNED.iloc[[4, 0, 1, 2, 3]].to_csv(index_label="gene", sep="\t"),
        TURNED.to_csv(index_label=False),
        TURNED.to_csv(header=False),
        TURNED.to_csv(sep=";").replace(".", ","),
        "An export\n# by a scanner\n\n" + TURNED.to_csv() + "The end\n",
        TURNED.set_axis(range(1, 121), axis=1).to_csv(),
        None,
    ],
    ids=["plain", "labels on top", "R", "no ids", "German", "notes", "numbered", "workbook"],
)
def test_a_transposed_table_in_any_form(tmp_path, monkeypatch, text):
    monkeypatch.setattr("emfs_dask.data.readers.opened._BATCH_VALUES", 1000)
    path = write(tmp_path, text) if text else workbook(tmp_path, data=TURNED.reset_index())
    found = read(path, layout="columns", label="group", footer="The end")
    assert_rows(found, X)
    assert (found.names, found.labels) == (list("abcd"), GROUPS)


def test_a_bare_matrix_and_columns_that_are_no_samples(tmp_path):
    found = read(csv(tmp_path, X.T, header=False), layout="columns")
    assert_rows(found, X)
    assert found.names is None
    assert_rows(read(csv(tmp_path, X.set_axis(IDS).T), layout="columns"), X)
    path = write(tmp_path, "gene_id,symbol,length,p,q\n7157,TP53,2512,5,0\n672,BRCA1,7088,1,9\n")
    with pytest.raises(InputError, match="give --drop symbol"):
        read(path, layout="columns", drop="length")
    source = read(path, layout="columns", drop="symbol,length")
    for found in (source, like(source, path)):
        assert_rows(found, [[5, 1], [0, 9]])
        assert found.names == ["7157", "672"]


@pytest.mark.parametrize(
    ("table", "names"),
    [
        (TURNED[:4].T.assign(Total=9).T, "Total"),
        (TURNED[:4].T.assign(Mean=1, SD=2).T, "Mean,SD"),
        (TURNED[:4].assign(Mean=1, SD=2), "Mean,SD"),
        (pd.concat([TURNED[:4][[]].assign(Average=1), TURNED[:4]], axis=1), "Average"),
        (pd.concat([TURNED[:4][[]].assign(Start=5, End=9), TURNED[:4]], axis=1), "Start,End"),
    ],
)
def test_statistics_beside_a_transposed_table_are_no_samples_or_features(tmp_path, table, names):
    path = csv(tmp_path, table, index=True)
    with pytest.raises(InputError, match=f"Give --drop {names} to"):
        read(path, layout="columns")
    source = read(path, layout="columns", drop=names)
    for found in (source, like(source, path)):
        assert_rows(found, X)
    assert_rows(read(path, layout="columns", use=names), table.T)


def test_notes_with_a_cell_for_each_sample_end_at_a_marker(tmp_path):
    notes = "!title," + ",".join(f"about {name}" for name in IDS) + "\n!table_begin\n"
    path = write(tmp_path, notes + TURNED.to_csv())
    found = read(path, layout="columns", label="group", keep="sample")
    assert_rows(found, X)
    assert found.kept["sample"].tolist() == IDS


@pytest.mark.parametrize(
    ("top", "end"),
    [
        ("nm\tabsorbance\n", ""),
        ("", ""),
        ("User: lab\nPixels in spectrum: 40\n>>>Begin Spectral Data<<<\n", ""),
        ("Device\tNIR 3\nScans\t32\nXYDATA\n", "\n[Comments]\n" + "Setting\t1\n" * 60),
    ],
)
def test_a_spectrum_in_each_file(tmp_path, top, end):
    files = sorted((CASES / "one_spectrum_a_file").iterdir())
    spectra = [pd.read_csv(file, sep="\t") for file in files]
    for file in files:
        write(tmp_path / "in", top + file.read_text().partition("\n")[2] + end, file.name)
    found = read(tmp_path / "in", layout="columns", pattern="{label}_*.txt", footer="[Comments]")
    assert_rows(found, [spectrum["absorbance"] for spectrum in spectra])
    assert found.names == spectra[0]["nm"].astype(str).tolist()
    assert found.labels == ["green"] * 3 + ["ripe"] * 3
    assert_rows(like(found, csv(tmp_path, spectra[1].astype(float)[::-1])), found.x[[1]])
    with pytest.raises(InputError, match="lacks 40 of the 40"):
        like(found, csv(tmp_path, spectra[1] + [0.5, 0], header=False))


def test_no_wavelength_passes_for_a_sample_or_a_title(tmp_path):
    spectrum = pd.read_csv(CASES / "one_spectrum_a_file" / "ripe_0.txt", sep="\t")
    pairs = pd.concat([spectrum, spectrum * [1, 2]], axis=1)
    found = read(csv(tmp_path, pairs), layout="columns")
    assert_rows(found, [spectrum["absorbance"], 2 * spectrum["absorbance"]])
    for table in (spectrum.iloc[:, ::-1], pairs + np.array([0, 0, 0.5, 0])):
        with pytest.raises(InputError, match="look like wavelengths"):
            read(csv(tmp_path, table), layout="columns")
    slip = write(tmp_path, spectrum.to_csv(index=False).replace("900,", "900,about "))
    with pytest.raises(InputError, match=r"'about 0\.209' is not a number"):
        read(slip, layout="columns")
    np.savetxt(tmp_path / "numpy.txt", spectrum)
    assert_rows(like(found, tmp_path / "numpy.txt"), found.x[:1])


# Headers


def test_a_row_of_dashes_is_no_sample(tmp_path):
    path = write(tmp_path, "id,a,b\n,-,-\np,1,2\nq,3,5\n")
    with pytest.raises(InputError, match=r"row 2.+--first-row 3"):
        read(path, drop="id", missing="mean")
    assert_rows(read(path, drop="id", first_row=3), [[1, 2], [3, 5]])


def test_uneven_wavelengths_are_names_and_never_matched_by_position(tmp_path):
    folder = CASES / "uneven_wavelengths"
    new = pd.read_csv(folder / "new.csv")
    assert_rows(read(folder / "new.csv"), new)
    source = read(folder / "cal_with_label.csv", label="sugar", task="regression")
    assert read(folder / "cal_with_label.csv").names == [*new, "sugar"]
    assert_rows(like(source, folder / "new.csv"), new)
    assert_rows(like(source, csv(tmp_path, new.iloc[:, ::-1].rename(columns=float))), new)
    other = pd.read_csv(folder / "new_other_grid.csv")
    for table in (other, other[:1], other.cumsum(axis=1), other.set_axis(IDS[:40]).reset_index()):
        with pytest.raises(InputError, match=r"lacks 40 of the 40.*such as wavelengths"):
            like(source, csv(tmp_path, table))
    with pytest.raises(InputError, match="--header 1"):  # counts as large as the wavelengths
        like(source, csv(tmp_path, other * 3000))
    assert_rows(like(source, csv(tmp_path, new, header=False)), new)
    assert_rows(read(csv(tmp_path, new.cumsum(axis=1), header=False)), new.cumsum(axis=1))


def test_a_few_bands_might_be_names(tmp_path):
    with pytest.raises(InputError, match="--header 1"):
        read(csv(tmp_path, X.set_axis([490, 560, 665, 842], axis=1)))


@pytest.mark.parametrize("settings", [{}, {"first_row": 3}, {"header": 1}])
def test_two_header_rows_give_names_from_both(tmp_path, settings):
    found = read(CASES / "two_header_rows.xlsx", label="group", **settings)
    assert found.names == ["Left mean", "Left sd", "Right mean", "Right sd"]
    assert_rows(found, X[: len(found.x)])
    later = write(tmp_path, "Right,,Left,\nmean,sd,mean,sd\n3,4,1,2\n7,8,5,6\n")
    assert_rows(like(found, later), [[1, 2, 3, 4], [5, 6, 7, 8]])


@pytest.mark.parametrize(
    ("top", "names"),
    [
        ("L,L,R,R,y\nm,s,m,s,\n", ["L m", "L s", "R m", "R s"]),
        ("L,,R,,\nm,s,m,s,y\n", ["L m", "L s", "R m", "R s"]),
        ("Run 5\nL,,,,y\n1st,,2nd,,\nm,s,m,s,\n", ["L 1st m", "L 1st s", "L 2nd m", "L 2nd s"]),
        ("L,,R,,\np,q,r,s,y\n", list("pqrs")),
    ],
)
def test_a_header_has_as_many_rows_as_tell_the_columns_apart(tmp_path, top, names):
    found = read(write(tmp_path, top + CLEAN.to_csv(index=False, header=False)), label="y")
    assert_rows(found, X)
    assert (found.names, found.labels) == (names, GROUPS)


def test_a_model_that_has_only_the_upper_names_keeps_them():
    names = ["Left", "3", "Right", "5"]
    found = read(CASES / "two_header_rows.xlsx", columns=names, first_row=3)
    assert_rows(found, X[: len(found.x)])


@pytest.mark.parametrize(
    ("settings", "names", "used"),
    [
        ({"drop": "4"}, ["a", "b", "level"], "abc"),
        ({"drop": "3"}, ["a", "b", "level"], "abd"),
        ({"rename": "4=level2"}, ["a", "b", "level", "level2"], "abcd"),
    ],
)
def test_repeated_names_are_told_apart_by_number(tmp_path, settings, names, used):
    with pytest.raises(InputError, match=r"named 'level': 3, 4.*--drop 4 or --rename 4=NAME"):
        read(CASES / "repeated_names.csv", label="group")
    source = read(CASES / "repeated_names.csv", label="group", **settings)
    assert source.names == names
    moved = csv(tmp_path, X[list("cdba")].set_axis(["level", "level", "b", "a"], axis=1))
    mended = csv(tmp_path, X[list(used)].set_axis(names, axis=1).iloc[:, ::-1], "mended.csv")
    for found in (source, like(source, moved), like(source, mended)):
        assert_rows(found, X[list(used)])


# Footers


@pytest.mark.parametrize("in_blocks", [False, True])
@pytest.mark.parametrize(
    ("name", "settings", "footer", "n_lines"),
    [
        ("footer_line.tsv", {"label": "group"}, "!table_end", 1),
        ("summary_rows.csv", {"drop": "sample,protein"}, "Mean", 2),
    ],
)
def test_a_footer_is_refused_until_it_is_named(
    tmp_path, request, notes, in_blocks, name, settings, footer, n_lines
):
    if in_blocks:
        request.getfixturevalue("small_blocks")
    with pytest.raises(InputError, match=f"row 122.*give --footer '?{footer}"):
        read(CASES / name, **settings)
    source = read(CASES / name, footer=footer[:4] + "*", **settings)
    assert f"skipped a footer of {n_lines} line(s), from line 122" in notes[-1]
    for found in (source, like(source, CASES / name), like(source, csv(tmp_path, X))):
        assert_rows(found, X)


def test_summary_rows_in_a_sheet_and_a_footer_that_would_cost_samples(tmp_path):
    table = pd.read_csv(CASES / "summary_rows.csv").drop(columns="protein")
    book = workbook(tmp_path, data=table)
    with pytest.raises(InputError, match="row 122: this is a row of totals"):
        read(book, drop="sample")
    assert_rows(read(book, drop="sample", footer="mean"), X)
    for path in (book, csv(tmp_path, table)):
        with pytest.raises(InputError, match="row 52: this line fits --footer, but many rows"):
            read(path, drop="sample", footer="S50")
    subtotals = csv(tmp_path, table[:121].replace({"S50": "Mean"}))
    with pytest.raises(InputError, match="row 122: this is a row of totals"):
        read(subtotals, drop="sample")
    states = csv(tmp_path, X[:3].assign(state=["ND", "NE", "SD"]))
    assert len(read(states, drop="state").x) == 3


# Sheets


def test_each_sheet_is_a_domain(tmp_path, notes):
    path = CASES / "sheet_per_site.xlsx"
    with pytest.raises(InputError, match="--domain @sheet"):
        read(path, label="group")
    found = read(path, label="group", domain="@sheet")
    assert found.domains == [f"site{i}" for i in range(3) for _ in range(40)]
    assert_rows(read(path, label="group", key="*"), found.x)
    assert_rows(read(f"{path}::site[12]", label="group"), found.x[40:])
    assert_rows(read(f"{path}::site0", label="group"), X[:40])
    assert like(found, f"{path}::site2", domain="@sheet").domains == ["site2"] * 40
    with pytest.warns(UserWarning, match="Skipped.*::site0"):
        assert_rows(read(path, label="group", key="*", exclude="site0"), found.x[40:])
    assert not notes
    read(path, label="group", key="*", exclude="site9")
    assert notes == ["warning: --exclude 'site9' fits no file or sheet."]
    north = workbook(tmp_path, "north.xlsx", Sheet1=X[:2])
    assert like(found, north, domain="@sheet").domains == ["north"] * 2


# Missing values


@pytest.mark.parametrize("form", ["csv", "parquet", "float32", "sparse", "store"])
def test_a_code_is_a_missing_value_in_any_format(tmp_path, form):
    frame, path = pd.DataFrame({"a": [1.5, -99.9, 9], "b": [9, 2, 0.0]}), tmp_path / "x.npz"
    if form == "parquet":
        frame.to_parquet(path)
    elif form == "float32":
        np.savez(path, frame.to_numpy(np.float32))
    elif form == "sparse":
        sparse.save_npz(path, sparse.csr_array(frame.to_numpy()))
    else:
        path = csv(tmp_path, frame)
    if form == "store":
        ingest(path, path := tmp_path / "rows.zarr")
        options = ReadOptions(missing_code="-99.9", missing="drop")
        assert ingest(path, tmp_path / "other.zarr", options).shape == (2, 2)
    in_second = "2=9" if form in ("float32", "sparse") else "b=9"
    source = read(path, missing_code=["-99.90", in_second, "0"], missing="pass")
    for found in (source, like(source, path, missing="pass")):
        assert_rows(found, [[1.5, np.nan], [np.nan, 2], [9, np.nan]])


def test_codes_among_text_labels_and_categories(tmp_path):
    path = write(tmp_path, "a;kind;y\nn.d.;p;1,5\n2,5;-999;2\n<LOD;q;-999,0\n4;q;3\n")
    settings = {"label": "y", "task": "regression", "categorical": "kind", "missing": "pass"}
    with pytest.raises(InputError, match=r"give --missing-code n.d.|--categorical a"):
        read(path, **settings)
    found = read(path, missing_code=["n.d.", "<LOD", -999], **settings)
    assert_rows(found, [[np.nan, 0], [2.5, -1], [np.nan, 1], [4, 1]])
    np.testing.assert_array_equal(found.labels, [1.5, 2, np.nan, 3])
    with pytest.raises(InputError, match="no column 'z' for --missing-code"):
        read(path, missing_code="z=9", **settings)
    with pytest.raises(InputError, match="takes columns by name"):
        read(path, missing_code="1=9", **settings)
    with pytest.raises(InputError, match="Repeat it for each code"):
        ReadOptions(missing_code="98,99")


def test_a_bare_na_among_quoted_labels_is_none(tmp_path, notes):
    path = CASES / "r_missing_label.csv"
    frame = pd.read_csv(path)
    found = read(path, label="group", missing="drop")
    assert_rows(found, frame.dropna()[list("abcd")])
    assert (len(found.x), set(found.labels)) == (96, {"case", "control"})
    quoted = write(tmp_path, '"a","y"\n1,"NA"\n2,NA\nNA,"x,NA,y"\n')
    assert read(quoted, label="y", missing="pass").labels == ["NA", None, "x,NA,y"]
    plain = csv(tmp_path, frame, na_rep="NA")
    assert "NA" in read(plain, label="group").labels
    assert "--unlabelled NA" in notes[-1]
    source = read(plain, label="group", unlabelled="NA", missing="drop")
    assert source.labels == found.labels
    assert like(source, plain).labels.count(None) == 24


def test_an_earlier_models_category_na_stays_one(tmp_path):
    path = write(tmp_path, '"a","kind"\n1,"p"\n2,NA\n')
    recipe = read(path, categorical="kind").recipe
    earlier = {name: value for name, value in recipe.items() if name != "bare_na"}
    for own, values in ((recipe, ["p"]), (earlier, ["p", "NA"])):
        (batch,) = read_batches(path, ReadOptions().for_target(own))
        assert batch.categories == {1: values}


# Several outputs


def test_several_outputs_from_a_file_a_list_or_a_store(tmp_path):
    path = CASES / "two_outputs.csv"
    frame, options = pd.read_csv(path), ReadOptions(label=("protein", "fat"), task="regression")
    both = frame[["protein", "fat"]].values.tolist()
    source, store = read(path, options), ingest(path, tmp_path / "rows.zarr", options)
    assert_rows(source, X)
    assert source.labels == store.labels[:].tolist() == read(store.location).labels == both
    assert read(path, label="protein,fat", task="regression").labels == both
    assert read(store.location, label="fat").labels == frame["fat"].tolist()
    assert like(source, csv(tmp_path, frame.iloc[:, ::-1])).labels == both
    assert like(source, csv(tmp_path, X, header=False)).labels is None
    with pytest.raises(InputError, match="The source has 2 output"):
        read(path, ReadOptions().for_target(source.recipe, label="fat"))


# Other programs' formats


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("name", ["stata_table.dta", "json_array.json"])
def test_the_clean_table_in_another_format(tmp_path, name):
    for path in (CASES / name, write(tmp_path, gzip.compress((CASES / name).read_bytes()))):
        found = read(path, label="group")
        assert_rows(found, X)
        assert found.labels == GROUPS
    with pytest.raises(InputError, match="cut"):
        read(write(tmp_path, (CASES / name).read_bytes()[:-900], "cut"), label="group")


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("writer", ["write_dta", "write_sav", "write_xport", "write_sas7bdat"])
def test_value_labels_name_classes_and_categories(tmp_path, writer):
    if not hasattr(pyreadstat, writer):
        pytest.skip("this version of pyreadstat cannot write the file")
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.integers(1, 3, 1300) * 1.0 for name in ("site", "age", "y")})
    frame.loc[1200, "age"], frame["id"] = np.nan, np.arange(1300.0)
    labels = {"y": {1: "case", 2: "control"}, "site": {1: "n", 2: "s"}, "age": {1: "infant"}}
    settings = {"variable_value_labels": labels} if writer in ("write_dta", "write_sav") else {}
    getattr(pyreadstat, writer)(frame, str(tmp_path / "table"), **settings)
    found = read(tmp_path / "table", label="y", keep="id", missing="pass")
    np.testing.assert_array_equal(found.x[:, 1], frame["age"])
    assert found.kept["id"].tolist() == list(map(str, range(1300)))
    assert found.labels == frame["y"].map(labels["y"] if settings else {1: "1", 2: "2"}).tolist()
    assert found.recipe["categorical"] == ["site"] * bool(settings)
    numbers = read(tmp_path / "table", label="age", task="regression", drop="id", missing="pass")
    np.testing.assert_array_equal(numbers.labels, frame["age"])


def test_a_json_array_as_people_print_it(tmp_path):
    records = [{"a": 1.5, "y": "],{"}, {"y": "007", "a": float("nan")}]
    found = read(
        write(tmp_path, json.dumps(records, indent=2).encode("utf-16")), label="y", missing="pass"
    )
    assert_rows(found, [[1.5], [np.nan]])
    assert found.labels == ["],{", "007"]
    for text in ('[{"a": 1}', '[{"a": 1} {"a": 2}]', '[{"a": 1}][{"a": 2}]'):
        with pytest.raises(InputError, match="row 2: the JSON array is damaged"):
            read(write(tmp_path, text))


# Flags


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("stata_table.dta", {"header": 0}),
        ("stata_table.dta", {"layout": "columns"}),
        ("json_array.json", {"decimal": ","}),
        ("json_array.json", {"footer": "Mean"}),
        ("two_header_rows.xlsx", {"delimiter": ";"}),
        ("two_header_rows.xlsx", {"encoding": "cp1251"}),
        ("two_outputs.csv", {"key": "X"}),
        ("two_outputs.csv", {"allow_missing_chunks": True}),
    ],
)
def test_a_flag_must_apply_to_one_of_the_inputs(name, setting):
    (option,), path = setting, str(CASES / name)
    with pytest.raises(
        InputError, match=f"--{option.replace('_', '-')} does not apply to .*{name}"
    ):
        refuse_idle_options(ReadOptions(**setting), [path])
    if not name.endswith(".csv"):
        refuse_idle_options(ReadOptions(**setting), [path, str(CASES / "two_outputs.csv")])


def test_a_new_name_must_find_its_column():
    paths = [str(CASES / name) for name in ("stata_table.dta", "two_outputs.csv")]
    refuse_idle_options(ReadOptions(rename="FAT=oil"), paths)
    for rename in ("fta=oil", "6=oil"):
        with pytest.raises(InputError, match="--rename finds no column"):
            refuse_idle_options(ReadOptions(rename=rename), paths)


@pytest.mark.parametrize(
    ("content", "setting", "columns"),
    [
        ("a,b\n1,2\n3\n4,5\n", {"delimiter": ","}, None),
        ("a,b\n1,2\n3\n4,5\n", {"header": 1}, None),
        ("a,b\n1,2\n3,4\nend\n", {"footer": "Mean"}, None),
        ("a;b\n1,5;2\n3.5;4\n", {"decimal": ","}, None),
        ("a,b\nm,s\nkg,g\n1,2\n3,4\n5,6\n", {"first_row": 3}, None),
        (b"a,b\n1,\x81\n", {"encoding": "utf-8"}, None),
        (bytes(range(256)), {"encoding": "utf-8"}, None),
        ("a,b\n1,2\n", {"rename": "a=c"}, ["c", "d"]),
        ("a,b\n1,2\n", {"layout": "rows"}, 3),
    ],
)
def test_no_error_advises_a_flag_that_was_given(tmp_path, content, setting, columns):
    path, flag = write(tmp_path, content), f"give --{next(iter(setting)).replace('_', '-')}"
    with pytest.raises(InputError, match=flag):
        read(
            path,
            columns=columns,
        )
    with pytest.raises(InputError) as error:
        read(path, columns=columns, **setting)
    assert flag not in str(error.value).lower()
