"""`handfm explain` gives what the library does, as text, CSV and plots."""

import io
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, sales, shell_in, write_csv

import handfm

TRAIN = f"train sales.csv --target bought {QUICK} --backend numpy --epochs 1 -o m.npz"
EXPLAIN = "explain m.npz sales.csv"


@pytest.fixture
def sh(tmp_path, monkeypatch, capsys):
    shell = shell_in(tmp_path, monkeypatch, capsys)
    table, bought, _, _ = sales(60)
    write_csv("sales.csv", table | {"bought": bought})
    shell(TRAIN)
    return shell


def explained():
    return handfm.load("m.npz").explain(sales(60)[0])


def table_of(result):
    return pd.read_csv(io.StringIO(result.out), dtype={"second": str})


def test_csv_matches_the_table_from_python(sh):
    explanation = explained()
    for flags, wanted in [
        ("--by-column --chunk-rows 25", explanation.column_totals()),
        ("--by-column --chunk-rows 25 --rows 30", pd.DataFrame(explanation.column_totals())[:30]),
        ("--importance", explanation.column_importance()),
        ("--effect city", explanation.column_effect("city")),
        ("--effect city user", explanation.column_effect("city", "user")),
    ]:
        got = table_of(sh(f"{EXPLAIN} {flags} --csv"))
        pd.testing.assert_frame_equal(got, pd.DataFrame(wanted))
    pairs = table_of(sh(f"{EXPLAIN} --by-field --csv"))
    assert pairs["strength"].sum() == pytest.approx(np.triu(explanation.field_strength()).sum())


def test_text_has_the_same_numbers(sh):
    def numbers(text):
        return {line.split()[1]: float(line.split()[0]) for line in text.splitlines()[1:]}

    explanation = explained()
    rows = sh(f"{EXPLAIN} --by-column --rows 3 --chunk-rows 2").out.split("\n\n")
    totals = pd.DataFrame(explanation.column_totals()).rename(columns={"<bias>": "bias"})
    for text, (_, wanted) in zip(rows, totals[:3].iterrows(), strict=True):
        assert numbers(text) == pytest.approx(dict(wanted), rel=1e-4)
    ranked = dict(zip(*explanation.column_importance().values(), strict=True))
    assert numbers(sh(f"{EXPLAIN} --importance").out) == pytest.approx(ranked, rel=1e-4)
    effect = explanation.column_effect("city")
    wanted = dict(zip(effect["value"], effect["effect"], strict=True))
    assert numbers(sh(f"{EXPLAIN} --effect city").out) == pytest.approx(wanted, rel=1e-4)
    assert "1 more" in sh(f"{EXPLAIN} --effect city --top 2").out


def test_the_probability_of_a_sampled_model_matches_predict_proba(sh):
    sh(f"{TRAIN} --solver gibbs --epochs 3")
    heading = sh(f"{EXPLAIN} --rows 1").out.splitlines()[0]
    wanted = handfm.load("m.npz").predict_proba(sales(60)[0])[0, 1]
    assert float(heading.split()[-1]) == pytest.approx(wanted, rel=1e-3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--csv", "--csv needs a table"),
        ("--effect town -o out.txt --plot out.png", "no column 'town'"),
        ("--effect city user price", "one column or two"),
        ("--importance --by-column", "not allowed with"),
        ("--plot out.txt", "must end in one of .png"),
        ("--plot out.png -o out.png", "Choose another name"),
    ],
)
def test_a_bad_request_is_refused(sh, flags, message):
    assert message in sh.refusal(f"{EXPLAIN} {flags}")


@pytest.mark.filterwarnings("error:Glyph")
def test_names_are_escaped_in_every_output(sh):
    pytest.importorskip("matplotlib")
    name, words = "=a\x1b[2J", ["\x1b]0;x\x07", "@SUM(1)", '<b>&"$,$'] * 8
    write_csv("sales.csv", {name: words, "b": [-1, 2] * 12, "bought": ["\x1by", "\x1bn"] * 12})
    sh(TRAIN)
    effects = [["--effect", name], ["--effect", "b", name]]
    for flags in [[], ["--by-column"], ["--importance"], ["--by-field"], *effects]:
        text = sh(f"{EXPLAIN} --plot p.svg", *flags).out
        assert text.replace("\n", "").isprintable() and "=a\\x1b[2J" in text
        assert ElementTree.parse("p.svg") and "=a\\x1b[2J" in Path("p.svg").read_text("utf-8")
    assert sh(f"{EXPLAIN} --by-column --csv").out.startswith("<bias>,'=a\\x1b[2J,b\n")
    table = table_of(sh(f"{EXPLAIN} --csv --effect b", name))
    assert set(table["first"]) == {-1, 2}
    assert set(table["second"]) == {"\\x1b]0;x\\x07", "'@SUM(1)", '<b>&"$,$'}
