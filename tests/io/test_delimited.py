import csv
import gzip
import random
from pathlib import Path

import pytest
from commands import read_table, write_csv

from handfm import read_chunks
from handfm.io import delimited
from handfm.io.data_file import DataFile

SHARED = Path(__file__).parents[3] / "shared/data"
CLEAN = "city,price,y\nOslo,1234.5,1\nSão Paulo,,0\nRome,2.25,1\n"
EXPECTED = {
    "city": ["Oslo", "São Paulo", "Rome"],
    "price": ["1234.5", None, "2.25"],
    "y": ["1", "0", "1"],
}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        EUROPEAN,
        EUROPEAN.replace(";", "\t"),
        EUROPEAN.replace("1234", "1.234"),
        EUROPEAN.replace("1234", "1\u202f234"),
        "\ufeffsep=;\n" + EUROPEAN,
        "Prices, by city\n\n" + EUROPEAN,
        "Prices,,\n,,\n" + CLEAN,
        "Prices\n# a, b, c, d\n" + CLEAN,
        CLEAN.replace("1234.5", '"1,234.5"'),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\r\n\r\n") + ",,,,\r\n" * 3,
        CLEAN.replace("Rome,", ' "Rome" ,').replace(",", " , "),
        CLEAN.replace("Rome", "city,price,y\nRome"),
        "".join(f",{line}\n" for line in CLEAN.splitlines()),
        *(CLEAN.replace(",,", f",{word},") for word in ("NA", "None", "?", "-", "NAN")),
        gzip.compress(CLEAN.rstrip().encode(), mtime=0),
    ],
)
def test_every_dialect_gives_the_same_table(saved, content):
    assert read_table(saved(content)) == EXPECTED


def lines_of(path):
    return [line for piece in DataFile(path, "table").pieces() for line in piece.lines]


def test_lines_count_blank_rows_and_quoted_newlines(saved):
    table = read_table(path := saved('Title\n\na,b\n"x\ny" ,1\n\n"say ""z""",2\n'))
    assert table == {"a": ["x\ny", 'say "z"'], "b": ["1", "2"]}
    assert lines_of(path) == [4, 7]


@pytest.mark.parametrize(
    "cells",
    [
        ["None", "unknown", "-", "?", "Nan", "some"],
        ["red", "1,5", "blue"],
        ["1,2", "3", "4,10", "1,2,3"],
        ["Shell", "Esso", "Total"],
        ["192.168.100.200", "110.120.130.140"],
        ["007", "0.125", "1e-3"],
    ],
)
def test_text_cells_are_unchanged(saved, cells):
    assert read_table(saved("a;b\n" + "".join(f"{cell};x\n" for cell in cells)))["a"] == cells


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a;b\n1,234;1\n", {"decimal": ","}, "1.234"),
        ("a;b\n1,234;1\n", {"decimal": "."}, "1234"),
        ("a;b\n1.234;0,5\n", {}, "1234"),
        ('a,b\n"1,234",0.5\n', {}, "1234"),
        ("a,b\n1.234,1\n", {}, "1.234"),
        ("a\n1,5\n", {"separator": "tab"}, "1.5"),
        ('"x|y\na|b\n1|2\n', {"separator": "|", "header_line": 2}, "1"),
        ("a,b\né,1\n".encode("cp1252"), {"encoding": "cp1252"}, "é"),
    ],
)
def test_options_and_other_columns_resolve_ambiguity(saved, content, options, expected):
    assert read_table(saved(content), **options)["a"] == [expected]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n1,2\n"1,234",3\n', "line 3: '1,234'.*decimal="),
        ("a;b\n1.234;3\n", "line 2: '1.234'.*decimal="),
        ("a;b\n1,5;3\n2.5;3\n", "line 3: '2.5'.*decimal="),
        ("a,b;c\n1,2;3\n", "separator="),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 2.*header_line="),
        ("Prices, by city\n" + CLEAN, "line 2.*header_line="),  # or a header short of a name
        (CLEAN + "Total,1236.75,\n", "line 5.*totals"),
        ("1,2\n3,4\n", "line 1: expected column names"),
        ("a,b,c\n1,2,3\n1,2\n", "line 3: 2 cells"),
        ("a,b\n1,2\n1,2,3\n", "line 3: 3 cells"),
        ('a,b\n1,2\n3,"x\n4,y\n', "line 3: a quote"),
        ('a,b\n1,2\n3,"x\n4,"y"\n', "line 3: a quote"),
        ('a,b\n1,2\n3,"x', "line 3: a quote"),
        ("a,b, a\n1,2,3\n", "both named 'a'"),
        ("a,b\n", "no rows"),
        ("% Iris\n@RELATION iris\n@attribute a real\n@data\n5.1,big\n4.9,small\n", "ARFF"),
        ("\n,\n", "empty"),
        ("a,b\né,1\n".encode("cp1252"), "line 2.*encoding="),
        ("a,b\n1,1\n".encode("utf-16-le"), "encoding="),
        pytest.param("a,b\n" + "1," * 3_000_000, "line 2.*limit", id="long"),
    ],
)
def test_errors_name_the_cause(saved, content, message):
    with pytest.raises(ValueError, match=message):
        read_table(saved(content))


@pytest.mark.parametrize("size", [1, 99])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_an_empty_row_is_one_to_predict_but_not_to_learn(saved, separator, size):
    path = saved('a,y\n,\np,1\n\n  \n"",""\n, ,\nq,0\n,\n\n,\n'.replace(",", separator))
    with pytest.warns(UserWarning, match="line 2, 6, 7: a row of empty cells"):
        cells = [cell for X, _ in read_chunks(path, size) for cell in X["a"]]
    assert cells == [None, "p", None, None, "q"]
    assert [cell for X, _ in read_chunks(path, size, target="y") for cell in X["a"]] == ["p", "q"]


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize("separator", ["\t", "|"])
@pytest.mark.parametrize(
    "titles",
    [
        ['"Big sale', 'Screen 15"'] * 3,
        ["a", '"Big, sale', "b", "c", 'Screen 15"', "d"],
        ["a", '"never closed', "b"],
        ["a", "b", '"last'],
    ],
)
def test_a_quote_in_unquoted_text_loses_no_row(saved, titles, separator, position):
    rows = [["shop", "y"], *([f"s{i}", str(i % 2)] for i in range(len(titles)))]
    for row, title in zip(rows, ["title", *titles], strict=True):
        row.insert(position, title)
    assert read_table(saved("\n\n".join(map(separator.join, rows))))["title"] == titles


@pytest.mark.parametrize("names", ["abc", "bac", "bca"])
@pytest.mark.parametrize("separator", [",", "\t"])
def test_quoted_cells_keep_their_separators_and_lines(tmp_path, separator, names):
    cells = ["x", "two\nlines", "one\ttab, one comma", "both\t,\n\nof them", '"Big', '15"', "C:\\"]
    columns = {name: cells if name == "a" else list("pqpqpqp") for name in names}
    write_csv(tmp_path / "t", columns, delimiter=separator)
    assert read_table(tmp_path / "t") == columns


def test_quotes_and_row_names_as_spark_and_r_write_them(saved):
    text = '"title" "y"\n"1" "say \\"a b\\"" 1\n"5" "15\\"" 0\n"2" "C:\\" 1\n'
    expected = {"column 1": list("152"), "title": ['say "a b"', '15"', "C:\\"], "y": list("101")}
    assert read_table(saved(text), separator="space") == expected


@pytest.mark.parametrize("size", [1, 2, 5, 99])
def test_cells_do_not_depend_on_the_chunks(saved, monkeypatch, size):
    monkeypatch.setattr(delimited, "_BATCH_CELLS", 6)
    path = saved("a;b\n1,234;x\n0,5;y\n" + "2.000;z\n" * 5)
    chunks = [X for X, _ in read_chunks(path, size)]
    assert [cell for chunk in chunks for cell in chunk["a"]] == ["1.234", "0.5"] + ["2000"] * 5
    assert lines_of(path) == list(range(2, 9))
    assert all(len(chunk["b"]) == size for chunk in chunks[:-1])


@pytest.mark.filterwarnings("ignore:.*row of empty cells")
def test_damaged_files_give_a_table_or_a_clear_error(saved):
    rng, n_read = random.Random(0), 0
    for _ in range(1500):
        text = rng.choice([CLEAN, EUROPEAN])
        for _ in range(rng.randint(1, 5)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(',;\t"\n\r #.1\0') + text[at + rng.choice([0, 1, 9]) :]
        try:
            table = read_table(saved(text))
        except ValueError as error:
            assert str(error).startswith(str(saved(text)))
        else:
            assert len({len(cells) for cells in table.values()}) == 1
            n_read += 1
    assert n_read > 50


@pytest.mark.skipif(not SHARED.exists(), reason="the real tables are absent")
@pytest.mark.parametrize(("name", "separator"), [("coupon", ","), ("bank-full", ";")])
def test_real_tables_read_as_they_are(name, separator):
    with gzip.open(SHARED / f"{name}.csv.gz", "rt") as file:
        columns = zip(*csv.reader(file, delimiter=separator), strict=True)
        expected = {column[0]: [cell or None for cell in column[1:]] for column in columns}
    assert read_table(SHARED / f"{name}.csv.gz") == expected
