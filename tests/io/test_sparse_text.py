import bz2
import gzip
import io
import lzma
import os
import random
import subprocess
import sys
import tracemalloc
from decimal import Decimal, localcontext
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from handfm import read_chunks, read_libffm, read_libsvm, write_libffm, write_libsvm
from handfm.data.rows import Rows
from handfm.io import sparse_text, sparse_writing
from handfm.io.opening import MAX_LINE
from handfm.io.sparse_text import sniff_format

PEERS = Path(__file__).parents[3] / "shared/data/peer-files"
pytestmark = pytest.mark.quick
CLEAN = "1 0:3:1 1:7:0.5\n-1 0:2:-2.25 2:3:1e-3\n0.5\n"


@pytest.fixture(params=["python", "numba"])
def parser(request, monkeypatch):
    if request.param == "numba":
        pytest.importorskip("numba")
        monkeypatch.setattr(sparse_text, "BLOCK", 5)


def listed(result):
    X, y = result
    arrays = X.indptr, X.fields, X.indices, X.values, y
    return [None if array is None else array.tolist() for array in arrays]


def random_rows(n_rows, dtype="float32"):
    rng = np.random.default_rng(0)
    indptr = np.concatenate(([0], np.cumsum(rng.integers(0, 6, n_rows))))
    n = indptr[-1]
    values = (rng.normal(size=n) * 10.0 ** rng.integers(-30, 30, n)).astype(dtype)
    return Rows(indptr, rng.integers(0, 50, n), values, rng.integers(0, 4, n))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "\u00a0"),
        CLEAN.replace("\n", "  \n\n  "),
        CLEAN.replace("\n", "# café 1:2\n#\n"),
        CLEAN.replace("1 0:", "1 qid:12 0:"),
        CLEAN.replace("0:3:1 1:7:0.5", "1:7:.25 0:003:1. 1:7:+25E-2 0:0:0"),
        CLEAN.replace("1:7:0.5", "1:7:0.5 2:1:1e-60"),
        CLEAN.replace("\n", " %ID_87 1:2:3\n% a comment\n"),
        CLEAN.replace("\n", " ID_87 seen twice\n", 2),
        CLEAN.replace("\n", "%ID_87 1:2:3\n"),
        CLEAN.replace("\n", "%87\n"),
        CLEAN.rstrip(),
        "\ufeff+" + CLEAN,
        "\ufeff# a long first comment\n\n" + CLEAN,
        gzip.compress(CLEAN.encode(), mtime=0),
        bz2.compress(CLEAN[:9].encode()) + bz2.compress(CLEAN[9:].encode()),  # as pbzip2 writes
        lzma.compress(CLEAN.encode()),
    ],
)
def test_every_way_of_writing_gives_the_same_rows(parser, saved, content):
    values = np.float32([1, 0.5, -2.25, 1e-3]).tolist()
    expected = [[0, 2, 4, 4], [0, 1, 0, 2], [3, 7, 2, 3], values, [1, -1, 0.5]]
    assert listed(read_libffm(saved(content))) == expected
    assert sniff_format(saved(content)) == "libffm"


def test_unlabelled_rows_keep_their_first_feature(parser, saved):
    X, y = read_libsvm(saved("3:1 5:2  \n\n9:0\n".encode("utf-16")), encoding="utf-16")
    assert listed((X, y)) == [[0, 2, 2], None, [3, 5], [1, 2], None]
    assert X.shape == (2, 10)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 0:1:1", "use read_libffm"),
        ("2:1", "no label"),
        ("yes 2:1", "label 'yes'"),
        ("1,2,3", "CSV"),
        ("1,3:1,17:1", "commas between its entries"),
        ("1 3:1,17:1", "commas between its entries"),
        ("2,5 3:1", "takes one label"),
        ("1 2:50%", "value '50%'"),
        ("1 2:1 3", "expected index:value"),
        ("1 2:1 word 3:1", "expected index:value"),
        ("1e999 2:1", "too large for float64"),
        ("1 2:nan", "not a finite number"),
        ("1 2:-inf", "not a finite number"),
        ("1 2:1_0", "not a finite number"),
        ("1 2:0,5", "with a point"),
        ("1 2:3.5e38", "too large for float32"),
        ("1 2:3e38 2:3e38", "add up"),
        ("1 -2:1", "'-2' is not a whole number from 0"),
        ("1 2147483647:1", "from 0 to 2,147,483,646"),
        ("1 18446744073709551617:1", "from 0 to 2,147,483,646"),
        ("1 2.5:1", "whole number"),
        ("1 2", "expected index:value"),
        pytest.param("1" + " 2:1" * (MAX_LINE // 4), "5,000,000 characters", id="long"),
    ],
)
def test_errors_give_file_line_and_cause(parser, saved, line, message):
    with pytest.raises(ValueError, match=f"data, line 4: .*{message}"):
        read_libsvm(saved(f"1 1:1\r\n\n# note\n{line}\n0 1:1\n"))


def test_a_file_without_rows_is_refused(parser, saved):
    with pytest.raises(ValueError, match="no rows"):
        read_libsvm(saved("# nothing\n\n"))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_are_correctly_rounded(parser, saved, dtype):
    rng, tokens = random.Random(0), []
    for _ in range(150):
        low = dtype(rng.uniform(1, 9) * 10.0 ** rng.choice([rng.randint(-44, 37), 0, 7]))
        with localcontext() as context:
            context.prec = 300
            tie = (Decimal(float(low)) + Decimal(float(np.nextafter(low, dtype(np.inf))))) / 2
            tokens += [str(tie * (1 + Decimal(step))) for step in ("0", "1e-40", "-1e-40")]
        tokens += [f"{tie:.{digits}e}" for digits in (3, 8, 14, 15, 16, 18)] + [f"-{tie:f}"]
    X, y = read_libsvm(saved("".join(f"{t} 1:{t}\n" for t in tokens)), dtype=dtype)
    assert y.tolist() == [float(Fraction(token)) for token in tokens]
    assert X.values.dtype == dtype
    for token, value in zip(tokens, X.values, strict=True):
        error = abs(Fraction(float(value)) - Fraction(token))
        for side in (-np.inf, np.inf):
            other_error = abs(Fraction(float(np.nextafter(value, dtype(side)))) - Fraction(token))
            assert error < other_error or (
                error == other_error and value.view(f"i{value.itemsize}") % 2 == 0
            )


def test_both_parsers_agree_on_damaged_files(saved, monkeypatch):
    pytest.importorskip("numba")
    rng, n_read = random.Random(0), 0
    junk = [
        *"0019:: \t\n\r#.-+eEq,\0\x0cé",
        "qid:",
        "nan",
        "?",
        "%",
        " a",
        "9" * 25,
        "e-50",
        "e38",
        "",
    ]
    for _ in range(1500):
        read, text = rng.choice([(read_libffm, CLEAN), (read_libsvm, "1:1 2:1.5\n4:1 5:2e1\n")])
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(junk) + text[at + rng.randint(0, 1) :]
        path, outcomes = saved(text), []
        for block in (2**20, rng.randint(1, 16)):
            monkeypatch.setattr(sparse_text, "BLOCK", block)
            try:
                X, y = read(path)
                outcomes.append((str(listed((X, y))), X.shape, X.n_fields))
                assert np.isfinite(X.values).all() and X.values.all()
                n_read += 1
            except ValueError as error:
                assert "data, line" in str(error)
                outcomes.append(str(error))
        assert outcomes[0] == outcomes[1], text
    assert 300 < n_read < 2700


def test_the_scanner_parses_ordinary_lines_without_the_fallback(saved, monkeypatch):
    pytest.importorskip("numba")
    monkeypatch.setattr(sparse_text, "parse_lines", None)
    X, _ = read_libffm(saved("+1 qid:3\t0:1:1 1:2:-0.12345678901234567e-3 # note\n\n" * 40_000))
    assert X.shape == (40_000, 3)
    assert read_libffm(saved("1 1:5:1 2:9:1%ID_87\n" * 60_000))[0].shape == (60_000, 10)


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_a_damaged_compressed_file_is_refused_or_read_correctly(saved, module):
    compressed = module.compress(CLEAN.encode())
    expected = listed(read_libffm(saved(CLEAN)))
    for at in range(10, len(compressed)):
        with pytest.raises(ValueError, match="truncated"):
            read_libffm(saved(compressed[:at]))
        try:
            flipped = compressed[:at] + bytes([compressed[at] ^ 4]) + compressed[at + 1 :]
            assert listed(read_libffm(saved(flipped))) == expected
        except ValueError as error:
            assert "data" in str(error)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("y", [None, np.arange(200) / 7])
def test_round_trip_is_exact(parser, tmp_path, monkeypatch, dtype, y):
    monkeypatch.setattr(sparse_writing, "_ENTRIES_PER_WRITE", 3)
    X = random_rows(200, dtype)
    write_libffm(tmp_path / "a.gz", X, y)
    assert listed(read_libffm(tmp_path / "a.gz", dtype=dtype)) == listed((X, y))
    for given in (X, X.tocsr(), X.toarray()):
        write_libsvm(tmp_path / "a", given, y)
        assert (read_libsvm(tmp_path / "a", dtype=dtype)[0].toarray() == X.toarray()).all()


@pytest.mark.parametrize(
    ("write", "y", "message"),
    [
        (write_libsvm, [1], r"y has shape \(1,\), but X has 2 rows"),
        (write_libsvm, ["no", "yes"], "positive_class"),
        (write_libsvm, [1, np.nan], "row 1"),
        (write_libsvm, sparse.eye(2, format="csr"), r"sparse matrix of shape \(2, 2\)"),
        (write_libffm, None, "needs a field"),
    ],
)
def test_a_refused_write_leaves_no_file(tmp_path, write, y, message):
    with pytest.raises(ValueError, match=message):
        write(tmp_path / "a", np.eye(2), y)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("size", [1, 7, 50, 999])
def test_chunks_are_slices_of_the_whole(parser, tmp_path, size):
    X, y = random_rows(100), np.arange(100.0)
    write_libffm(tmp_path / "a", X, y)
    expected = [listed((X[i : i + size], y[i : i + size])) for i in range(0, 100, size)]
    assert [listed(chunk) for chunk in list(read_chunks(tmp_path / "a", size))] == expected


def test_streaming_memory_does_not_grow_with_the_file(saved, monkeypatch):
    monkeypatch.setattr(sparse_text, "BLOCK", 2**14)
    peaks = []
    for n_rows in (3000, 3000, 30_000):  # the first run may compile
        path = saved("1 0:1:1 1:2:1 2:3:1\n" * n_rows)
        tracemalloc.start()
        assert sum(len(X) for X, _ in read_chunks(path, 500, format="libffm")) == n_rows
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_small_files_do_not_import_numba_and_large_ones_do_not_need_it(saved):
    script = f"""
import sys
from handfm.io import sparse_text
sparse_text.read_libffm({str(saved(CLEAN))!r})
assert "numba" not in sys.modules
sys.modules["numba"], sparse_text.BLOCK = None, 5
assert len(sparse_text.read_libffm({str(saved(CLEAN))!r})[0]) == 3
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("1\n0 3:1\n", "libsvm"),
        ("3:1 4:1\n", "libsvm"),
        ("0:3:1\n", "libffm"),
        ("? 0:3:1\n", "libffm"),
        ("1,3:1,17:1\n0,2:1\n", "libsvm"),
        ("2,5 3:1\n1 4:1\n", "libsvm"),
        ("yes 0:3:1\nno 0:4:1\n", "libffm"),
        ("1::1193::5::978300760\n", "table"),
        ("Exported 12:30\na,b\n1,2\n", "table"),
        ("y\ttime\n1\t12:30\n", "table"),
        ("2024 sales\na;b\n", "table"),
        ("1|24|New York\n2|53|Los Angeles\n", "table"),
        ("|a|b\n0|New York|1\n", "table"),
        ('{"a":1, "b":"12:30"}\n', "table"),
    ],
)
def test_the_format_is_detected(saved, text, kind):
    assert sniff_format(saved(text)) == kind


@pytest.mark.parametrize(
    "line",
    ["1 |user a b |item c:0.5", "-1 | 3:1 7:2", "0 2.0 'id7|f x y", "1 id7| a b", "|f a b"],
)
def test_vowpal_wabbit_text_is_named(saved, line):
    with pytest.raises(ValueError, match="Vowpal Wabbit"):
        read_chunks(saved(f"{line}\n" * 5))


@pytest.mark.skipif(not PEERS.exists(), reason="the peers' files are absent")
@pytest.mark.parametrize("name", ["agaricus_test.libsvm", "sklearn_svmlight_classification.txt"])
def test_real_files_match_scikit_learn(parser, name):
    load = pytest.importorskip("sklearn.datasets").load_svmlight_file
    expected, labels = load(PEERS / name, zero_based=True)
    X, y = read_libsvm(PEERS / name, dtype="float64")
    assert (X.toarray() == expected.toarray()).all() and (y == labels).all()


def test_an_unknown_label_is_nan_or_skipped(parser, saved):
    path = saved("? 1:1\n1 2:1\n?\n\nNA 3:1\n0 4:1\n")
    X, y = read_libsvm(path)
    assert X.indices.tolist() == [1, 2, 3, 4] and np.isnan(y).tolist() == [1, 0, 1, 1, 0]
    with pytest.warns(UserWarning, match="skipped 3 of 5 rows"):
        chunks = list(read_chunks(path, 2, skip_unlabelled=True))
    assert [(X.indices.tolist(), y.tolist()) for X, y in chunks] == [([2, 4], [1, 0])]


@pytest.mark.parametrize("name", ["a.gz", "a.bz2", "a.XZ"])
def test_the_extension_selects_the_compression(tmp_path, name):
    write_libsvm(tmp_path / name, np.eye(2), sparse.csr_matrix([[0], [1]]))
    decompress = {"gz": gzip, "bz2": bz2, "XZ": lzma}[name[2:]].decompress
    assert decompress((tmp_path / name).read_bytes()) == b"0 0:1\n1 1:1\n"


def test_an_open_file_is_read_from_its_position_and_leaves_no_copy(saved, tmp_path, monkeypatch):
    expected = listed(read_libffm(saved(CLEAN)))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with open(saved("a title\n" + CLEAN), encoding="utf-8") as text:
        text.readline()
        for file in text, io.StringIO(CLEAN), io.BytesIO(bz2.compress(CLEAN.encode())):
            assert listed(read_libffm(file)) == expected and not file.closed
    ((X, y),) = read_chunks(io.StringIO("a,y\né,1\n"), target="y")
    assert (X, y.tolist()) == ({"a": ["é"]}, [1])
    assert os.listdir(tmp_path) == ["data"]
    with open(saved("1 x\n"), "rb") as file, pytest.raises(ValueError, match="data, line 1"):
        read_libsvm(file)


def test_large_files_are_read_with_the_jit_disabled(saved):
    pytest.importorskip("numba")
    script = f"""
from handfm.io import sparse_text
sparse_text.BLOCK = 5
assert sparse_text.read_libffm({str(saved(CLEAN))!r})[0].indices.tolist() == [3, 7, 2, 3]
"""
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True, env=environment)
