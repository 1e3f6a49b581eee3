"""Files as data sets ship them, from the command line to predictions."""

import bz2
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
    assert "--columns" in sh.refusal("predict m.npz raw.dat")
    for command in ("evaluate m.npz", "explain m.npz", "convert --vocabulary m.npz"):
        assert sh(f"{command} {raw}") == sh(f"{command} sales.csv")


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


def test_parquet_trains_as_its_csv_does(sh):
    pytest.importorskip("pyarrow")
    pytest.importorskip("pandas").read_csv("sales.csv").to_parquet("sales.parquet")
    expected = trained(sh, "sales.csv --target bought", "sales.csv")
    assert trained(sh, "sales.parquet --target bought", "sales.parquet") == expected


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("name", ["sales.csv", "sales.ffm"])
def test_unlabelled_rows_are_predicted_and_can_be_skipped_in_training(sh, name, how):
    sh("convert sales.csv --target bought -o sales.ffm")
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
    assert "give --per-field" in sh(f"{train} -o m.npz").err
    assert sh("evaluate m.npz a.ffm").figures()["rmse"] > 0.6
    assert "without --per-field" in sh.refusal("predict m.npz a.ffm --per-field")
    assert sh(f"{train} -o m.npz --per-field --valid a.ffm").err == ""
    assert len(handfm.load("m.npz").coef_) == 17

    write_interactions("b.ffm", np.r_[users[::-1], 9], np.r_[items[::-1], 9], np.r_[y[::-1], 0])
    for more in ("", "--per-field --chunk-rows 50"):  # the model knows, whatever the rows' order
        result = sh(f"evaluate m.npz b.ffm {more}")
        assert result.figures()["rmse"] < 0.2 and result.err == ""
    sh(f"{train.replace('a.ffm', 'b.ffm')} --resume m.npz -o more.npz")
    model = handfm.load("more.npz")
    X, _ = handfm.read_libffm("a.ffm", per_field=True)
    assert len(model.coef_) == 19 and np.abs(model.predict(X) - y).mean() < 0.2


def test_a_model_with_per_field_indices_is_not_exported(sh):
    users, items = np.random.default_rng(0).integers(0, 8, (2, 50))
    write_interactions("a.ffm", users, items, users % 2)
    sh(f"train a.ffm --per-field --no-fit-intercept --no-fit-linear {QUICK} -o m.npz")
    assert "without --per-field" in sh.refusal("export m.npz -o m.bin")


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
    sh("convert sales.csv --target bought -o all.ffm")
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
