"""Each kind of column in ONNX Runtime. A cell gives our prediction or an error, never another."""

import hashlib
import json
import re
import unicodedata
from datetime import datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from serving import Refused, Served, scrambled
from toys import quick

import handfm

pytestmark = pytest.mark.filterwarnings("ignore:The column")
MISSING = ["", " ", "NA", "N/A", "nan", "null", "\\N"]
START = datetime(2023, 12, 25)
TIMES = [str(START + timedelta(hours=7.25 * i)) for i in range(300)]
SENTENCES = [f"The {a} was {b}, Straße {i}!" for i in range(9) for a in "XYZ" for b in "pqrs"]

# The cells of training, the encoder's arguments, and later cells that must all be accepted.
TEXTS = {
    "words": (
        ["Oslo", "Łódź", "New York", "한국", "None", "a\tb", None],
        {},
        [
            " Oslo ",
            "oslo",
            "Paris",
            "12e-3456",
            "New  York",
            "?",
            "7",
            unicodedata.normalize("NFD", "Łódź"),
        ],
    ),
    "booleans": ([True, False, None], {}, ["TRUE", "false", "tRuE", "1", "0.0", "-0", "2"]),
    "ids": (
        [7, 12, -3, 2**53 + 1, 10**20],
        {"kind": "categorical"},
        ["7.0", "007", "+7", "7.", "0.7e+1", "7e0", "-03", str(2**53), "999", "999.0", "x", "?"],
    ),
    "codes": (
        ["0123", "123", "02134", "3.10", "3.1", "4.50", "A1"],
        {"kind": "categorical"},
        ["0123.0", "00123", "123.0", "2134", "3.100", "4.5", "4.500", "A2"],
    ),
    "rare codes": (
        ["123", "45", "2.5"] * 150 + ["0123", "+45", "2.50", "9"],
        {"kind": "categorical", "min_count": 2},
        ["00123", "045", "2.5", "9"],
    ),
    "few numbers": ([1, 2, 5], {}, ["3", "1.0", "5+", "-", "True"]),
    "fractions": (
        np.array([0.1, 0.7], np.float32),
        {},
        ["0.10000000149011612", "0.3", "0.5", "-9", "1e+9", "0.30000000000000004"],
    ),
    "hour": ([1, 3, 9, 22], {}, ["2", "09", "15", "15.5", "16.0", "99"]),
    "rare hour": (
        [1, 9, 22] * 150 + [3],
        {"min_count": 2},
        ["3", "3.0", "03", "4", "09", "4.5", "99"],
    ),
    "dates": (
        ["2024-01-31", "2024-02-01", "never"],
        {},
        ["2024-01-31T00:00:00", "2024-02-01 00:00:00", "2024-03-01", "2024-01-31T10:00:00", "v2"],
    ),
    "times": (
        [*TIMES, "never", "never", "0000-00-00 00:00:00"],
        {},
        [
            *("2024-02-29", "2024-02-29T23:59", "2024-01-02T07:00:00.123456789Z", "soon"),
            *("1900-03-01 00:00:00+00:00", "0001-01-01T00:00:00", "9999-12-31 23:59:59"),
        ],
    ),
    "tags": (
        ["a|b", "b|c|7", "a", "é|007", None],
        {},
        ["b|a", " a | b ", "a|a|b", "x|y|a", "x|x", "a||NA", "|", "7|007", "7.0|7|True|1|a"],
    ),
    "visits": (["2024-01-31 10:00:00|2024-02-01", "2024-02-01"], {"kind": "tags"}, []),
    "paths": (["a/b", "b/c", "c"], {"kind": "tags", "separator": "/"}, ["N/A/a", "NAN", "c/a"]),
    "two marks": (["a, b", "b, c", "c"], {"kind": "tags", "separator": ", "}, ["a,b", "c, a, z"]),
    "empty": ([None], {}, ["x", "7"]),
}


def serve(cells, model=handfm.FFMRegressor, name="cell", kind=None, **arguments):
    """Export a model of this column and one other, with random weights."""
    rows = np.arange(max(len(cells), 120)) % len(cells)
    column = cells[rows] if isinstance(cells, np.ndarray) else [cells[i] for i in rows]
    encoder = handfm.Encoder({name: kind} if kind else None, **arguments)
    model = quick(model, encoder=encoder, backend="numpy", max_epochs=1)
    y = np.random.default_rng(0).normal(size=len(rows))
    return Served(scrambled(model.fit({name: column, "side": ["left"] * len(rows)}, y)))


def table(cells, name="cell"):
    return {name: cells, "side": ["left"] * len(cells)}


@pytest.fixture(scope="module", params=TEXTS)
def text_column(request):
    cells, arguments, later = TEXTS[request.param]
    name = "hour" if "hour" in request.param else "cell"
    known = sorted({str(cell) for cell in cells if cell is not None})
    return serve(cells, name=name, **arguments), name, known + later + MISSING


def test_known_unseen_and_missing_text(text_column):
    served, name, cells = text_column
    assert served.types == {name: object, "side": object}
    assert len(np.unique(served.assert_agrees(table(cells, name)).round(6))) > 1
    for cell in cells[-12:]:  # a batch's other cells must not matter
        served.assert_agrees(table([cell], name))
    assert served(table([], name)).shape == (0,)


PIECES = [*"0179.-+eT:Z|/ \t\n\xa0\u3000\x85[]()_٣²", "00", ".0", "true", "nan", "inf", "+01:00"]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(data=st.data())
def test_a_misspelt_cell_gets_our_prediction_or_an_error(text_column, data):
    served, name, cells = text_column
    cell = data.draw(st.sampled_from(cells))
    for piece in data.draw(st.lists(st.sampled_from(PIECES), min_size=1, max_size=2)):
        at = data.draw(st.sampled_from([0, len(cell)]) | st.integers(0, len(cell)))
        cell = cell[:at] + piece + cell[at + data.draw(st.integers(0, 1)) :]
    try:
        served(table([cell], name))
    except Refused as error:
        assert f"the input {name!r}" in str(error)
    else:
        served.assert_agrees(table([cell], name))


@pytest.mark.parametrize(
    ("case", "cell"),
    [
        ("words", "Oslo\n"),
        ("words", "New\xa0York"),
        ("ids", "0100000000000000000000"),
        ("ids", "100000000000000000000.1"),
        ("few numbers", "two"),
        ("fractions", "5+"),
        ("dates", "2024-01-31T01:00+01:00"),
        ("times", "2024-01-02T07:00:00+02:00"),
        ("dates", "31/01/2024"),
        ("codes", "3,1"),
        ("times", "2023-02-29"),
        ("times", "1704067200"),
        ("tags", "['a', 'b']"),
    ],
)
def test_an_unprepared_cell_is_refused_with_what_it_must_be(case, cell):
    served = serve(TEXTS[case][0], **TEXTS[case][1])
    with pytest.raises(Refused, match="the input 'cell'") as refusal:
        served(table([cell]))
    assert served.proto.graph.input[0].doc_string in str(refusal.value)


def test_the_description_shows_how_a_value_that_was_not_text_is_written():
    zone = timezone(timedelta(hours=1))
    for cells, texts in [
        ([timedelta(days=30), timedelta(days=60)], ["2592000", "5184000"]),
        (
            [datetime(2024, 1, 1, tzinfo=zone), datetime(2024, 1, 2, 9, 0, 0, 250000, zone)],
            ["2023-12-31T23:00:00", "2024-01-02T08:00:00.250000"],
        ),
        (["0012345678901234567", "12345678901234567"],) * 2,
    ]:
        served = serve(cells, kind="categorical")
        assert repr(texts[0]) in served.description
        assert len(set(served.assert_agrees(table(cells), table(texts)))) == 2


def test_every_weekday_of_four_centuries():
    days = [str(datetime(1800, 1, 1) + timedelta(days=37.3 * i)) for i in range(4000)]
    serve(TIMES).assert_agrees(table(days))


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%d/%m/%Y %H:%M"])
def test_dates_in_another_format_are_passed_in_iso_8601(form):
    written = [datetime.fromisoformat(time).strftime(form) for time in TIMES]
    served = serve(written)
    iso = [datetime.strptime(cell, form).isoformat() for cell in written]
    served.assert_agrees(table(written), table(iso))
    with pytest.raises(Refused, match="2024-01-31T17:45:00"):
        served(table(written[:1]))


@pytest.mark.parametrize("model", [handfm.FFMRegressor, handfm.AFMRegressor])
@pytest.mark.parametrize("kind", ["smooth", "binned", "scaled"])
@pytest.mark.parametrize(
    "cells",
    [np.random.default_rng(0).exponential(size=200).round(2), 1.7e9 + np.arange(99), np.ones(1)],
    ids=["prices", "beyond float32", "constant"],
)
def test_numbers(model, kind, cells):
    served = serve(cells, model, kind=kind)
    column = served.model.encoder_._columns[0]
    special = [*getattr(column, "edges", ()), *getattr(column, "knots", ())]
    special += [getattr(column, "centre", 0), np.nan, 1e308, -1e308]
    served.assert_agrees(table(np.r_[cells, cells + 0.004, special]))
    with pytest.raises(Refused, match="'cell'.*finite"):
        served(table([np.inf]))


def test_numbers_with_a_unit_are_passed_without_it():
    minutes = np.arange(60.0, 160.0)
    served = serve([f"{x:.0f} min" for x in minutes])
    assert "without its unit 'min'" in served.description
    served.assert_agrees(table(["75 min", "75.5 min", "TBD"]), table([75, 75.5, np.nan]))
    served = serve([f"{hour}:{minute}" for hour in range(20) for minute in range(10, 60, 7)])
    assert "number of hours" in served.description
    served.assert_agrees(table(["9:30", None]), table([9.5, np.nan]))


def test_numbers_with_common_words_are_passed_as_text():
    served = serve([f"{x} min" for x in range(60, 160)] + ["TBD", "2 Seasons"] * 3)
    assert "['2 Seasons', 'TBD']" in served.description
    words = ["TBD", " 2 Seasons", "soon", *MISSING]
    served.assert_agrees(table(["75 min", "80.5 min", *words]), table(["75.0", "80.5", *words]))
    for cell in ("75 min", "inf"):
        with pytest.raises(Refused, match="'cell'"):
            served(table([cell]))


@pytest.mark.parametrize("model", [handfm.FFMRegressor, handfm.AFMRegressor])
def test_vectors(model):
    vectors = np.random.default_rng(0).normal(size=(120, 4))
    served = serve(vectors, model)
    vectors[0], vectors[1, 2], vectors[2, 0] = np.nan, np.nan, 1e30
    served.assert_agrees(table(vectors))
    with pytest.raises(Refused, match="'cell'.*finite"):
        served(table([[0, 0, np.inf, 0]]))


def bucket(text, size):
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little") % size


def test_a_hashed_column_takes_the_bucket_that_its_description_defines():
    served = serve(["a", "é", "007", "2.50", "TRUE"], kind="hashed", hash_size=50)
    assert re.search("BLAKE2b.*8 bytes.*little-endian.*modulo 50", served.description)
    buckets = [bucket(text, 50) for text in ["a", "é", "7", "2.5", "1", "new"]]
    cells = ["a", "é", "007", "2.50", "TRUE", "new", None]
    served.assert_agrees(table(cells), table([*buckets, -1]))
    for outside in (-2, 50):
        with pytest.raises(Refused, match="BLAKE2b"):
            served(table([outside]))


@pytest.mark.parametrize("model", [handfm.FMRegressor, handfm.AFMRegressor])
def test_a_text_takes_the_words_that_its_description_defines(model):
    served = serve(SENTENCES, model)
    marks = re.search("and strip (.*) from the ends of each piece", served.description)[1]

    def prepared(text):
        if text in ("", "NULL"):
            return text
        pieces = re.split(r"[\s,;|]+", text.casefold())
        return " ".join(list(dict.fromkeys(piece.strip(marks) for piece in pieces))[:64])

    long = " ".join(f"w{i}" for i in range(70))
    cells = [
        *SENTENCES[:5],
        "“New” words; STRASSE, it's x…",
        "true x 1",
        "?!",
        "",
        "NULL",
        "the " + long,
    ]
    served.assert_agrees(table(cells), table(list(map(prepared, cells))))
    for cell in ("The x", "straße", "x, was", "was x.", long):
        with pytest.raises(Refused, match="case-fold"):
            served(table([cell]))


@pytest.mark.parametrize("name", ["FM", "FFM", "AFM", "DeepFM"])
def test_every_kind_of_column_in_every_model(name):
    rng, kinds = np.random.default_rng(0), ("smooth", "binned", "scaled")
    X = {kind: rng.exponential(size=120) for kind in kinds}
    X |= {"vector": rng.normal(size=(120, 3)), "timestamp": TIMES[:120]}
    X |= {"categorical": list("abc") * 40, "hashed": list("wxyz") * 30, "tags": ["a|b", "c"] * 60}
    encoder = handfm.Encoder({kind: kind for kind in X}, hash_size=50)
    model = quick(getattr(handfm, f"{name}Regressor"), encoder=encoder, backend="numpy")
    served = Served(scrambled(model.fit(X, rng.normal(size=120))))
    # The first row has only unseen cells, and the second only missing ones.
    for kind in (*kinds, "vector"):
        X[kind][0], X[kind][1] = 99, np.nan
    for kind in ("categorical", "hashed", "tags", "timestamp"):
        X[kind][:2] = "2031-05-06T07:08:09" if kind == "timestamp" else "new", ""
    served.assert_agrees(X, X | {"hashed": [bucket(c, 50) if c else -1 for c in X["hashed"]]})


@pytest.mark.parametrize("name", ["prediction", "V", "Gather", "unit price (€)", "side 2"])
def test_a_column_can_have_any_name(name):
    serve(["a", "b", "\udcff"], name=name).assert_agrees(table(["a", "b", "c"], name))


def test_a_dropped_column_is_no_input_and_later_categories_are_known():
    served = serve(["a", "b"], kind="drop")
    assert list(served.types) == ["side"]
    model = served.model.partial_fit({"side": ["right", "left"]}, [5.0, -5.0])
    assert len(set(Served(model).assert_agrees({"side": ["right", "left", "up"]}))) == 3


@pytest.mark.parametrize("name", ["v1/fm_table", "v1/ffm_table", "v2/ffm_table"])
def test_the_table_models_of_earlier_releases(name):
    path = Path(__file__).parents[1] / "fixtures" / name
    X = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))["X"]
    X["tags"][:2] = "(a)|[b]" if "v1" in name else "a|new", "N/A"
    buckets = {"url": [bucket(url, 8) for url in X.get("url", ())]}
    Served(handfm.load(path.with_suffix(".npz"))).assert_agrees(X, X | buckets)
