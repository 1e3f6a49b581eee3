"""Tables as data sets ship them: with no header, with other separators, or as Parquet."""

import datetime
import sys
import tracemalloc

import numpy as np
import pytest
from commands import read_table

from handfm import Encoder, read_chunks
from handfm.io.data_file import DataFile

ROWS = [["1", "New York", "5"], ["2", "Oslo", "3"], ["2", "Oslo", "4"]]
EXPECTED = {"user": ["1", "2", "2"], "city": ["New York", "Oslo", "Oslo"], "y": ["5", "3", "4"]}


def joined(separator, rows=ROWS):
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        *((joined(separator), {}) for separator in (",", "\t", "::", "|")),
        *((joined(separator), {"separator": separator}) for separator in (":", "~|~", "\x01")),
        ('  1   "New York"\t5 \n 2 Oslo  3\n2 Oslo 4\n', {}),
        ('1 "New York" 5\n2 Oslo 3\n2 Oslo 4\n', {"separator": "space"}),
        ("User,City,Y\n" + joined(","), {}),
        ("a,b,c\n" + joined(","), {"header_line": 1}),
        ("A title\n\n" + joined(","), {"header_line": 2}),
        (joined(","), {"columns": ["user", "city", "y"]}),
        (joined(",", [["x", *row, "z"] for row in ROWS]), {"columns": "_,user,city,y,_"}),
        ("user,city,y\n" + joined(",", [["7", *row] for row in ROWS]), {"columns": "_,..."}),
        ("user,city\n" + joined(","), {"columns": "...,y"}),
    ],
)
def test_columns_names_a_table_with_any_separator(saved, text, options):
    ((X, _),) = read_chunks(saved(text), **{"columns": "user, city, y"} | options)
    assert X == EXPECTED


def test_a_quoted_cell_keeps_a_long_separator(saved):
    table = read_table(saved('a::b\n"x::y"::"two\nlines"\n'), separator="::")
    assert table == {"a": ["x::y"], "b": ["two\nlines"]}


@pytest.mark.parametrize("cell", ["a|b", "a b", "a::b"])
def test_a_rare_separator_inside_cells_does_not_split_them(saved, cell):
    assert read_table(saved("tags\n" + f"{cell}\n" * 3)) == {"tags": [cell] * 3}
    assert read_table(saved(f"{cell},1\n" * 3), columns="tags,y")["tags"] == [cell] * 3


def test_a_range_names_many_columns(saved):
    table = read_table(saved("0,1,2,3,4,5\n"), columns="y,I9..I11,c01..c02")
    assert list(table) == ["y", "I9", "I10", "I11", "c01", "c02"]


@pytest.mark.parametrize(
    "text",
    [
        "0\t152\t68fd1e64\n1\t\t05db9164\n0\t3\t8cf07265\n",
        "0\t\t\t\t68fd1e64\n1\t2\t3\t4\t05db9164\n0\t3\t4\t5\t8cf07265\n",
        "1::1193::5::978300760\n1::661::3::978302109\n",
        "1|24|M|technician|85711\n2|53|F|other|T8H1N\n",
        "5.1,3.5,setosa\n4.9,3.0,setosa\n",
        "39, State-gov, ?, <=50K\n50, Private, 3, <=50K\n",
        "p,x,s\ne,x,y\ne,b,s\np,x,y\n",
        "u1,i7\nu22,i9\nu3,i10\n",
        "A2SUAM1J3GNN3B,B000FA64PK\nA14OJS0VWMOSWO,B000FA64PA\n",
        "ham\tSee you there\nspam\tWin a prize\nham\tOk\n",
        "2024-01-01,ann\n2024-01-02,bob\n",
    ],
)
def test_data_is_never_read_as_a_header(saved, text):
    with pytest.raises(ValueError, match=r"line \d: .*looks like data.*columns="):
        read_table(saved(text))


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2,y\n0.5,1.5,2.5,1\n0.1,0.2,0.3,0\n",
        "0,1,2,y\n0.5,1.5,2.5,no\n0.1,0.2,0.3,yes\n",
        "country,2023,2024\nPeru,1,2\nChad,3,4\n",
        "400,410,420,y\n1,2,3,4\n5,6,7,8\n",
        "C1,C2\n68fd1e64,80e26c9b\n05db9164,f0cf0024\n",
        "size,spam\nbig,spam\nbig,ham\nsmall,ham\nsmall,ham\n",
        "user,item\nann,milk\nbob,tea\nuser,item\n",
    ],
)
def test_a_header_is_not_read_as_data(saved, text):
    assert list(read_table(saved(text))) == text.split("\n")[0].split(",")


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("uid,town,stars\n" + joined(","), "user,city,y", "looks like a header.*header_line=1"),
        (joined(","), "user,city", "3 cells, but columns= names 2.*every column"),
        (joined(","), "user,city,y,z", "3 cells, but columns= names 4"),
        (joined(","), "a,b,a", "both named 'a'"),
        (joined(","), "_,_,_", "names no column"),
        (joined(","), "a9..a1", "count up"),
        (joined(","), "a1..a999999999999", "at most 100,000"),
        ("user,city,y\n" + joined(",", [["7", *row] for row in ROWS]), None, r"columns='_,\.\.\.'"),
    ],
)
def test_wrong_names_are_refused_with_advice(saved, text, columns, message):
    with pytest.raises(ValueError, match=message):
        read_table(saved(text), columns=columns)


@pytest.mark.parametrize("size", [1, 2, 9])
def test_rows_with_no_target_are_refused_or_skipped(saved, size):
    path = saved("a,y\np,?\nq,no\nr,\ns,NA\nt,yes\n")
    with pytest.raises(ValueError, match="line 2.*target is missing.*skip_unlabelled=True"):
        list(read_chunks(path, size, target="y"))
    file = DataFile(path, "table", "y", skip_unlabelled=True)
    with pytest.warns(UserWarning, match="skipped 3 of 5 rows"):
        chunks = list(file.chunks(size))
    found = [pair for X, y, _, _ in chunks for pair in zip(X["a"], y, strict=True)]
    assert found == [("q", "no"), ("t", "yes")]
    assert file.place(1) == f"{path}, line 6"


def test_one_long_label_is_stored_once(saved):
    path = saved("a,y\n" + "p,no\n" * 10_000 + "q," + "x" * 3000 + "\n")
    tracemalloc.start()
    ((_, y),) = read_chunks(path, target="y")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert y[-2:].tolist() == ["no", "x" * 3000] and peak < 10e6  # as an array of text, 120 MB


@pytest.mark.parametrize("size", [4, 7, 99])
def test_parquet_gives_the_same_rows_as_its_data_frame(tmp_path, size):
    pd, _ = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "city": pd.Categorical(rng.choice(["Oslo", "Lima", None], 30)),
            "price": rng.choice([0.1, 0.2, np.nan], 30).astype("float32"),
            "day": [datetime.date(2024, 1, 1 + i % 3) for i in range(30)],
            "tags": [["a", "b"][: 1 + i % 2] for i in range(30)],
            "y": rng.random(30) < 0.5,
        },
        index=rng.permutation(30),
    )
    frame.to_parquet(tmp_path / "data", row_group_size=5)
    chunks = list(read_chunks(tmp_path / "data", size, target="y"))
    assert [len(y) for _, y in chunks] == [min(size, 30 - i) for i in range(0, 30, size)]
    assert list(chunks[0][0]) == ["city", "price", "day", "tags"]
    assert np.concatenate([y for _, y in chunks]).tolist() == frame.pop("y").tolist()
    encoder = Encoder().fit(frame)
    read = np.vstack([encoder.transform(X).toarray() for X, _ in chunks])
    assert (read == encoder.transform(frame).toarray()).all()


def test_parquet_errors_name_the_cause(tmp_path, monkeypatch):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    path = tmp_path / "data"
    pq.write_table(pa.table({"a": ["p", "q"], "y": [1, None]}), path)
    with pytest.raises(ValueError, match="row 2, column 'y': the target is missing"):
        list(read_chunks(path, target="y"))
    with pytest.warns(UserWarning, match="skipped 1 of 2"):
        assert [y.tolist() for _, y in read_chunks(path, target="y", skip_unlabelled=True)] == [[1]]
    with pytest.raises(ValueError, match="is for text"):
        list(read_chunks(path, separator=";"))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="truncated or damaged"):
        list(read_chunks(path))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match="Parquet.*pip install pyarrow"):
        list(read_chunks(path))


def test_json_lines_keep_their_types_and_may_leave_keys_out(saved):
    text = '\ufeff{"a": "007", "tags": ["x", "y"]}\r\n\n{}\n{"n": 12345678901234567891, "a": null}'
    assert [X for X, _ in read_chunks(saved(text), 2)] == [
        {"a": ["007", None], "tags": [["x", "y"], None], "n": [None, None]},
        {"a": [None], "tags": [None], "n": [12345678901234567891]},
    ]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('{"a": 1}\n{"a": \n', 2),
        ('[{"a": 1},{"a": 2}]', 1),
        ('[\n {\n "a": 1', 1),
        ('{\n"a": 1}', 1),
    ],
)
def test_other_json_is_named(saved, text, line):
    with pytest.raises(ValueError, match=f"line {line}: this is not one whole JSON object"):
        list(read_chunks(saved(text)))


def folder_of(folder, parts):
    for name, text in parts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_the_folders_of_a_partitioned_table_are_a_column(tmp_path):
    parts = {
        "city=New%20York/0.csv": "a,y\np,1\n",
        "city=__HIVE_DEFAULT_PARTITION__/0": "y,a\n0,q\n",
    }
    expected = {"a": ["p", "q"], "y": ["1", "0"], "city": ["New York", ""]}
    assert read_table(folder_of(tmp_path, parts)) == expected


def test_sparse_text_may_come_in_parts(tmp_path):
    ((X, y),) = read_chunks(folder_of(tmp_path, {"a": "1 1:2\n", "b": "", "c": "0 2:3\n"}))
    assert X.toarray().tolist() == [[0, 2, 0], [0, 0, 3]] and y.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"one": "a,y\np,1\n", "two": "a,y\np,0\nq,\n"}, "two, line 3.*target is missing"),
        ({"one": "a,y\np,1\n", "two": "b,y\np,0\n"}, "two differs.*'a', 'b'"),
        ({"_SUCCESS": "done"}, "folder with no data"),
    ],
)
def test_an_error_in_a_folder_names_the_part(tmp_path, parts, message):
    with pytest.raises(ValueError, match=message):
        list(read_chunks(folder_of(tmp_path, parts), target="y"))
