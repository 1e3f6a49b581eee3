"""Files as data sets ship them, from the command line to predictions."""

import bz2
import json
import pickle
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from commands import QUICK, sales, shell_in, write_csv

import handfm

HOWS = ["", "--stream --chunk-rows 64"]


@pytest.fixture
def sh(tmp_path, monkeypatch, capsys):
    return shell_in(tmp_path, monkeypatch, capsys)


def trained(sh, line, data):
    """What the model that this line trains predicts for `data`."""
    sh(f"train {line} {QUICK} -o m.npz")
    return sh(f"predict m.npz {data}").out


@pytest.mark.parametrize(
    ("separator", "how"), [*zip(["\t", "::", "|", "   "], HOWS * 2, strict=True)]
)
def test_a_table_with_no_header_is_refused_then_read_by_columns(sh, separator, how):
    _, *lines = Path("sales.csv").read_text(encoding="utf-8").splitlines()
    text = "".join(line.replace(",", separator) + "\n" for line in lines)
    Path("raw.dat").write_bytes(bz2.compress(text.encode()))
    assert "--columns y,x1..x3" in sh.refusal(f"train raw.dat --target 3 -o m.npz {how}")
    raw = "raw.dat --columns city,user,price,bought"
    expected = trained(sh, f"sales.csv --target bought {how}", "sales.csv")
    assert trained(sh, f"{raw} --target bought {how}", raw) == expected
    for command in ("evaluate m.npz", "explain m.npz", "convert --vocabulary m.npz"):
        assert sh(f"{command} {raw}") == sh(f"{command} raw.dat") == sh(f"{command} sales.csv")


def as_text(columns, separator=",", mark=".", header=True):
    rows = [list(columns)] * header + list(zip(*columns.values(), strict=True))
    cell = lambda x: f"{x:.3f}".replace(".", mark) if isinstance(x, float) else str(x)  # noqa: E731
    return "".join(separator.join(map(cell, row)) + "\n" for row in rows)


ODD_FILES = {
    "--decimal ,": lambda table: as_text(table, ";", ",").encode(),
    "--decimal , --separator tab": lambda table: as_text(table, "\t", ",").encode(),
    "--decimal .": lambda table: as_text(table, ";").encode(),
    "--separator ~": lambda table: as_text(table, "~").encode(),
    "--encoding cp1250": lambda table: as_text(table).encode("cp1250"),
    "--encoding utf-16": lambda table: as_text(table, "\t").encode("utf-16"),
    "--encoding utf-16-le": lambda table: as_text(table).encode("utf-16-le"),
    "--header-line 2": lambda table: f"Sales,by city,in,May\n{as_text(table)}".encode(),
    "--columns bought,city,user,price": lambda table: as_text(table, header=False).encode(),
    "--columns bought,city,user,price --header-line 1": lambda table: as_text(
        {name[::-1]: cells for name, cells in table.items()}
    ).encode(),
    "--columns _,...": lambda table: (
        as_text(table).replace("\n", "\nx,", len(table["user"])).encode()
    ),
}


@pytest.mark.parametrize("flags", ODD_FILES)
def test_a_model_reads_later_files_as_it_read_the_first_and_clean_ones_too(sh, flags):
    table, bought, _, _ = sales()
    Path("odd").write_bytes(ODD_FILES[flags]({"bought": bought} | table))
    sh(f"train odd --target bought {flags} {QUICK} -o m.npz")
    sh(f"train odd --resume m.npz {QUICK} -o m.npz")
    model = handfm.load("m.npz")
    assert model.encoder_.kinds_["price"] != "categorical" and model.score(table, bought) > 0.7
    for n_rows in (1, 9):
        later = {name: cells[:n_rows] for name, cells in table.items()}
        expected = pytest.approx(model.predict_proba(later)[:, 1])
        for columns in (later, {"bought": bought[:n_rows]} | later):
            for content in (ODD_FILES[flags](columns), as_text(columns).encode()):
                Path("later").write_bytes(content)
                assert sh("predict m.npz later").numbers() == expected
        Path("later").write_bytes(as_text(dict(reversed(later.items()))).encode())
        assert sh("predict m.npz later").numbers() == expected


def test_a_flag_overrides_what_a_model_remembers(sh):
    table, bought, _, _ = sales()
    Path("odd").write_bytes(as_text(table | {"y": bought}, "\t", ",", False).encode())
    flags = "--columns city,user,price,y --separator tab --decimal ,"
    sh(f"train odd {flags} --target y {QUICK} -o m.npz")
    Path("later").write_text("1\t20,000\tOslo\n")
    expected = handfm.load("m.npz").predict_proba({"city": "Oslo", "user": 1, "price": 20_000})
    result = sh("predict m.npz later --columns user,price,city --decimal .")
    assert result.numbers() == pytest.approx(expected[:, 1])


def test_predictions_line_up_with_the_rows(sh):
    sh(f"train sales.csv --target bought {QUICK} -o m.npz")
    Path("t.csv").write_text("city,user,price\nOslo,1,20\n,,\n\nLima,2,30\n,,\n")
    rows = {"city": ["Oslo", None, "Lima"], "user": [1, None, 2], "price": [20, None, 30]}
    result = sh("predict m.npz t.csv")
    assert result.numbers() == pytest.approx(handfm.load("m.npz").predict_proba(rows)[:, 1])
    assert "t.csv, line 3" in result.err
    assert len(sh("convert t.csv --vocabulary m.npz").out.splitlines()) == 3
    assert len(sh("explain m.npz t.csv --by-column --csv").out.splitlines()) == 4


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("train.txt", lambda i: "\t".join(map(str, [i % 2, "", *[i] * 12, *["68fd1e6a"] * 26]))),
        ("ratings.dat", lambda i: f"{i % 7}::{i % 9}::{i % 5}::{978300760 + i}"),
        ("a9a.bz2", lambda i: f"{i % 2 * 2 - 1:+} {i % 5 + 1}:1 11:1 "),
    ],
)
def test_the_documented_commands_read_well_known_files(sh, name, line):
    manual = (Path(__file__).parents[2] / "docs" / "files.md").read_text(encoding="utf-8")
    (command,) = re.findall(rf"(?m)^handfm (train {name} .*)", manual)
    text = "".join(line(i) + "\n" for i in range(40)).encode()
    Path(name).write_bytes(bz2.compress(text) if name.endswith("bz2") else text)
    sh(f"{command} {QUICK}")
    columns = "".join(re.findall(r"--columns \S+", command))
    assert len(sh(f"predict {command.split()[-1]} {name} {columns}").numbers()) == 40


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("is_folder", [False, True])
@pytest.mark.parametrize("kind", ["csv", "json", "parquet"])
def test_every_kind_of_table_gives_what_its_csv_does(sh, kind, is_folder, how):
    pytest.importorskip("pyarrow")
    frame = pytest.importorskip("pandas").read_csv("sales.csv")
    parts = {"data": frame}
    if is_folder:
        Path("data").mkdir()
        for name in ("_SUCCESS", ".part-2.crc"):
            Path("data", name).write_text("not data")
        parts = {"data/p-1": frame[:0], "data/p-2": frame[:1], "data/p-10": frame[1:]}
    options = {"orient": "records", "lines": True} if kind == "json" else {"index": False}
    for name, part in parts.items():
        getattr(part, f"to_{kind}")(name, **options)
    expected = trained(sh, f"sales.csv --target bought {how}", "sales.csv")
    assert trained(sh, f"data --target bought {how}", "data") == expected
    for command in ("evaluate m.npz", "explain m.npz", "convert --vocabulary m.npz"):
        assert sh(f"{command} data") == sh(f"{command} sales.csv")
    assert "also reads it" in sh.refusal(f"predict m.npz data -o {name}")
    if not how:
        log = f"--model recommender --item city {QUICK}"
        for name in ("data", "sales.csv"):
            sh(f"train {name} {log} -o {name}.npz")
        assert sh("recommend data.npz --no-exclude-seen") == sh(
            "recommend sales.csv.npz --no-exclude-seen"
        )


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("name", ["sales.csv", "sales.ffm"])
def test_unlabelled_rows_are_predicted_and_can_be_skipped_in_training(sh, name, how):
    sh("convert sales.csv --target bought --save-vocabulary v.json -o sales.ffm")
    target = "--target bought" * (name == "sales.csv")
    extra = "Oslo,1,20,?\n" if target else "? 0:3:1 1:7:1 %ID_87\n"
    lines = Path(name).read_text(encoding="utf-8").splitlines(keepends=True)
    Path("gaps").write_text("".join([*lines, extra, extra]), encoding="utf-8")
    message = sh.refusal(f"train gaps {target} {QUICK} -o m.npz {how}")
    assert f"gaps, line {len(lines) + 1}" in message and "--skip-unlabelled" in message
    expected = trained(sh, f"{name} {target} {how}", "gaps")
    assert trained(sh, f"gaps {target} {how} --skip-unlabelled", "gaps") == expected
    assert len(expected.split()) == 302
    result = sh("evaluate m.npz gaps --skip-unlabelled")
    assert result.out == sh(f"evaluate m.npz {name}").out and "skipped 2 of 302" in result.err


def write_interactions(name, users, items, y, first_item=0):
    lines = zip(y, users, items + first_item, strict=True)
    Path(name).write_text("".join("{} 0:{}:1 1:{}:1\n".format(*line) for line in lines))


@pytest.mark.parametrize("how", HOWS)
def test_indices_that_restart_in_each_field_become_separate_features(sh, how):
    users, items = np.random.default_rng(0).integers(0, 8, (2, 400))
    users[-1] = 8  # a feature that only the last chunk has
    y = users % 2 - items % 2  # which no model of shared features can tell from its negative
    write_interactions("a.ffm", users, items, y)
    train = f"train a.ffm --model fm --task regression -q --seed 0 --epochs 9 {how}"
    sh(f"{train} -o m.npz --no-per-field")
    assert sh("evaluate m.npz a.ffm").figures()["rmse"] > 0.6
    assert "without --per-field" in sh.refusal("predict m.npz a.ffm --per-field")
    assert sh(f"{train} -o m.npz --valid a.ffm").err == ""
    assert len(handfm.load("m.npz").coef_) == 17

    write_interactions("b.ffm", np.r_[users[::-1], 9], np.r_[items[::-1], 9], np.r_[y[::-1], 0])
    for more in ("", "--per-field --chunk-rows 50"):  # the model knows, whatever the rows' order
        result = sh(f"evaluate m.npz b.ffm {more}")
        assert result.figures()["rmse"] < 0.2 and result.err == ""
    sh(f"{train.replace('a.ffm', 'b.ffm')} --resume m.npz -o more.npz")
    model = handfm.load("more.npz")
    X, _ = handfm.read_libffm("a.ffm", per_field=True)
    assert len(model.coef_) == 19 and np.abs(model.predict(X) - y).mean() < 0.2


@pytest.mark.parametrize("first", [0, 1])
def test_python_keeps_restarting_indices_apart_whatever_the_test_file_holds(sh, first):
    users, items = np.random.default_rng(0).integers(first, [[60], [8]], (2, 3000))
    y = users % 2 - items % 2
    write_interactions("train.ffm", users, items, y)
    write_interactions("test.ffm", [59, 2], np.array([2, 7]), [1, -1])  # no index is shared here
    (X, _), (X_test, y_test) = map(handfm.read_libffm, ("train.ffm", "test.ffm"))
    assert X.indices.tolist() == np.column_stack((users, items)).ravel().tolist()
    whole = handfm.FMRegressor(random_state=0).fit(pickle.loads(pickle.dumps(X[10:])), y[10:])
    by_chunk = handfm.FMRegressor(random_state=0)
    for chunk in [*handfm.read_chunks("train.ffm", 500)] * 5:
        by_chunk.partial_fit(*chunk)
    for model in (whole, by_chunk):
        assert len(model.coef_) == 68 - 2 * first and model.score(X, y) > 0.9
        assert model.predict(X_test) == pytest.approx(y_test, abs=0.3)


@pytest.mark.parametrize("numbering", ["disjoint", "two fields share", "hashed"])
def test_other_indices_stay_as_they_are_written(sh, numbering):
    rng = np.random.default_rng(0)
    ids = rng.integers(0, 100, (2000, 3))
    indices = {
        "disjoint": ids + [0, 100, 200],
        "two fields share": ids + [0, 100, 100],
        "hashed": rng.integers(0, 1000, (100, 3))[ids, [0, 1, 2]],
    }[numbering]
    rows = handfm.Rows(np.arange(2001) * 3, indices.ravel(), np.ones(6000), [0, 1, 2] * 2000)
    handfm.write_libffm("a.ffm", rows, ids[:, 0] % 2)
    model = handfm.FMClassifier(max_epochs=1).fit(*handfm.read_libffm("a.ffm"))
    assert len(model.coef_) == indices.max() + 1


def test_a_file_numbered_from_one_is_refused_by_a_model_of_a_matrix(sh):
    X = np.random.default_rng(0).normal(size=(50, 4))
    handfm.FMClassifier(max_epochs=1).fit(X, X[:, 0] > 0).save("m.npz")
    handfm.write_libsvm("shifted", np.column_stack((np.zeros(50), X)), X[:, 0] > 0)
    for command in ("predict m.npz", "evaluate m.npz", "train -q -o m.npz --resume m.npz"):
        assert "counts from 1" in sh.refusal(command, "shifted")


def test_a_model_with_per_field_indices_is_not_exported(sh):
    users, items = np.random.default_rng(0).integers(0, 8, (2, 50))
    write_interactions("a.ffm", users, items, users % 2)
    sh(f"train a.ffm --per-field --no-fit-intercept --no-fit-linear {QUICK} -o m.npz")
    assert "--no-per-field" in sh.refusal("export m.npz -o m.bin")


@pytest.mark.parametrize("how", ["", "--stream"])
@pytest.mark.parametrize("n_short", [1, 2])
def test_one_long_label_is_stored_once(sh, how, n_short):
    line = f"train t.csv --target y --no-early-stopping {QUICK} -o m.npz {how}"
    rows = [f"{'pq'[i % 2]},{('no', 'yes')[i % n_short]}\n" for i in range(2000)]
    Path("t.csv").write_text("a,y\n" + "".join(rows) + "p," + "x" * 3000)
    sh.run(line)  # so that compiling is not counted
    tracemalloc.start()
    results = [sh.run(line), sh.run("evaluate m.npz t.csv")]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6  # an array of text takes 24e6
    assert all(result.status == n_short - 1 and len(result.err) < 500 for result in results)


@pytest.mark.parametrize("how", HOWS)
def test_the_poisson_loss_matches_python(sh, how):
    table, _, _, visits = sales()
    write_csv("t.csv", table | {"visits": visits})
    plain = {"shuffle": False, "early_stopping": False, "max_epochs": 3, "random_state": 0}
    model = handfm.FMRegressor(loss="poisson", **plain).fit(table, visits)
    line = f"t.csv --target visits --loss poisson --no-shuffle --no-early-stopping {how}"
    predicted = np.array(trained(sh, line, "t.csv").split(), float)
    assert predicted == pytest.approx(model.predict(table), rel=1e-4)
    assert sh("predict m.npz t.csv --raw").numbers() == pytest.approx(np.log(predicted))
    assert "deviance" in sh("evaluate m.npz t.csv").figures()
    write_csv("t.csv", table | {"visits": visits - 1})
    assert "t.csv" in sh.refusal(f"train {line} -q -o m.npz")


@pytest.mark.parametrize("how", HOWS)
def test_the_last_rows_are_the_validation_set_and_the_refit_includes_them(sh, how):
    sh("convert sales.csv --target bought --save-vocabulary v.json -o all.ffm")
    lines = Path("all.ffm").read_text().splitlines(keepends=True)
    Path("early.ffm").write_text("".join(lines[:240]))
    Path("late.ffm").write_text("".join(lines[240:]))
    split = f"all.ffm --hold-out last --validation-fraction 0.2 --no-shuffle {how}"
    given = f"early.ffm --valid late.ffm --no-shuffle {how}"
    results = {}
    for flag in ("--refit", "--no-refit"):
        found = [trained(sh, f"{line} {flag}", "all.ffm").split() for line in (split, given)]
        results[flag], other = np.array(found, float)
        assert results[flag] == pytest.approx(other, abs=1e-5)
    assert np.abs(results["--refit"] - results["--no-refit"]).max() > 0.01


def test_json_lines_may_nest_objects_and_lack_a_key_throughout(sh):
    rows = [{"user": {"shop": f"s{i % 4}"}, "day": "abc"[i % 3], "y": i % 2} for i in range(200)]
    rows[0]["coupon"] = "z"
    Path("all.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("later.jsonl").write_text("\n".join(map(json.dumps, rows[1:])))
    sh(f"train all.jsonl --target y {QUICK} -o m.npz")
    assert "user.shop" in handfm.load("m.npz").feature_names_in_
    whole, later = (sh(f"predict m.npz {name}.jsonl").numbers() for name in ("all", "later"))
    np.testing.assert_array_equal(later, whole[1:])
    Path("other.jsonl").write_text('{"day": "a"}')
    assert "no column 'user.shop'" in sh.refusal("predict m.npz other.jsonl")
