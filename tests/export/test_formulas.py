"""ONNX Runtime gives our predictions for every model, loss and solver, on tables and on rows."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import toys
from commands import shell_in
from serving import Refused, Served, padded, scrambled
from toys import quick

import handfm

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODELS = ["FM", "FFM", "AFM", "DeepFM"]
each_model = pytest.mark.parametrize("name", MODELS)
SOLVERS = [(name, "sgd") for name in MODELS]
SOLVERS += [(name, solver) for name in ("FM", "FFM") for solver in ("als", "gibbs")]
LATER = {
    "city": ["Oslo", "Łódź", "Paris", "", "Lima"],
    "shop": ["a", "z", "NA", "b", ""],
    "price": [15.5, np.nan, 1e9, -4.0, 50.0],
}


def fitted(name, task, X, signal, **settings):
    targets = {
        "two classes": np.where(signal > np.median(signal), "yes", "no"),
        "four classes": np.searchsorted(np.quantile(signal, [0.2, 0.5, 0.7]), signal) * 10,
        "squared": signal,
        "poisson": np.random.default_rng(0).poisson(np.exp(signal / 3)),
    }
    if "classes" in task:
        return quick(getattr(handfm, f"{name}Classifier"), **settings).fit(X, targets[task])
    return quick(getattr(handfm, f"{name}Regressor"), loss=task, **settings).fit(X, targets[task])


def on_rows(name, X, **settings):
    signal = np.random.default_rng(0).normal(size=X.shape[0])
    return Served(scrambled(fitted(name, "squared", X, signal, backend="numpy", **settings)))


@pytest.mark.parametrize(
    ("name", "solver", "task"),
    [
        (name, solver, task)
        for name, solver in SOLVERS
        for task in ("two classes", "four classes", "squared", "poisson")
        if solver == "sgd" or task != "poisson"
    ],
)
def test_every_model_solver_and_loss(name, solver, task):
    table, signal = toys.table(handfm.FMRegressor)
    model = fitted(name, task, table, signal, solver=solver, max_epochs=6)
    served = Served(model)
    assert np.ptp(served.assert_agrees(table), axis=0).min() > 1e-3 and model.factors_.any()
    served.assert_agrees(LATER)
    served.assert_agrees({column: cells[:1] for column, cells in LATER.items()})
    assert len(served({column: [] for column in LATER})) == 0
    if "classes" in task:
        assert served.classes == model.classes_.tolist()
    assert {opset.domain for opset in served.proto.opset_import} == {"", "ai.onnx.ml"}


@each_model
@pytest.mark.parametrize(
    "settings", [{"normalize": True}, {"linear_only": ["city"]}, {"dtype": "float64"}], ids=str
)
def test_hyperparameters_that_change_the_formula(name, settings):
    table, signal = toys.table(handfm.FMRegressor)
    served = Served(fitted(name, "squared", table, signal, backend="numpy", **settings))
    served.assert_agrees(table)
    served.assert_agrees(LATER)


def test_one_vs_rest_is_right_where_every_class_is_very_unlikely():
    X, signal = toys.matrix(handfm.FMRegressor)
    for solver in ("sgd", "gibbs"):
        model = fitted("FM", "four classes", X, signal, solver=solver)
        far = np.random.default_rng(0).normal(size=(500, 5)) * np.geomspace(1, 8, 500)[:, None]
        for part in model._fitted.weights.parts:
            for params in [draw.params for draw in part.draws] or [part.params]:
                params["w0"][...] -= 12
        assert np.median(model.decision_function(far).max(axis=1)) < -8
        served = Served(model)
        np.testing.assert_allclose(served(padded(far)), model.predict_proba(far), atol=1e-5)


def test_the_linear_baseline_is_written_without_its_factors():
    model = handfm.load(FIXTURES / "befbdc9" / "linear_baseline.npz")
    served = Served(model)
    assert "V" not in {block.name for block in served.proto.graph.initializer}
    recorded = json.loads((FIXTURES / "befbdc9" / "estimators.json").read_text(encoding="utf-8"))
    served.assert_agrees(recorded["linear_baseline"]["X"])


@pytest.mark.parametrize("release", ["9d5d798", "befbdc9"])
def test_the_matrix_models_of_earlier_releases(release):
    recorded = json.loads((FIXTURES / release / "estimators.json").read_text(encoding="utf-8"))
    matrices = {name: then["X"] for name, then in recorded.items() if isinstance(then["X"], list)}
    assert matrices
    for name, X in matrices.items():
        model = pickle.loads((FIXTURES / release / f"{name}.pickle").read_bytes())
        Served(model).assert_agrees(np.array(X), padded(np.array(X)))


@each_model
@pytest.mark.parametrize("case", ["plain", "normalized", "centred", "named fields"])
def test_a_matrix(name, case):
    X, _ = toys.matrix(handfm.FMRegressor)
    settings = {"normalize": case == "normalized"}
    if case == "named fields" and name in ("FFM", "DeepFM"):
        settings["fields"] = list("babca")
    X[:, 1] += 5 * (case == "centred")
    served = on_rows(name, X, **settings)
    assert (served.model._fitted.schema.centres is not None) == (case == "centred")
    X[0], X[1, 1:] = 0, 0  # a row without entries, and one without pairs
    served.assert_agrees(X, padded(X))
    served.assert_agrees(X[:1], padded(X[:1]))
    served.assert_agrees(X[1:2], padded(X[1:2]))
    assert len(served(padded(X[:0]))) == 0


def ragged(rng, n_features, n_fields):
    """Unsorted entries with repeats, and padding that has any index."""
    j, f = rng.integers(0, n_features, (60, 7)), rng.integers(0, n_fields, (60, 7))
    x = rng.uniform(-1, 1, j.shape) * (rng.random(j.shape) < 0.7)
    x[:, 0], j[:, 0], f[:, 0] = rng.uniform(2, 2.1, 60), 0, 0  # a column that is far from zero
    rows = handfm.Rows(np.arange(0, j.size + 1, 7), j.ravel(), x.ravel(), f.ravel())
    return rows, {"indices": np.where(x == 0, -1, j), "values": x, "fields": f}


@each_model
@pytest.mark.parametrize("case", ["plain", "normalized", "per field"])
def test_rows_with_repeats_and_unknown_features_and_fields(name, case, tmp_path):
    rng = np.random.default_rng(0)
    rows, inputs = ragged(rng, 6, 3)
    if case == "per field":
        handfm.write_libffm(tmp_path / "rows", rows, np.zeros(len(rows)))
    X = handfm.read_libffm(tmp_path / "rows", per_field=True)[0] if case == "per field" else rows
    served = on_rows(name, X, normalize=case == "normalized")
    assert (served.model._fitted.schema.numbering is not None) == (case == "per field")
    served.assert_agrees(rows, inputs)
    served.assert_agrees(*ragged(rng, 9, 5))


@each_model
def test_centred_rows_with_fields(name):
    X, _ = toys.matrix(handfm.FMRegressor)
    X[:, 2] += 5
    served = on_rows(name, toys.as_rows(X))
    assert served.model._fitted.schema.centres.fields.tolist() == [1]
    X[:5, 2] = 0
    served.assert_agrees(toys.as_rows(X), padded(toys.as_rows(X)))


@pytest.mark.parametrize(
    ("index", "value", "field", "message"),
    [
        (-1, 1, 0, "'indices'"),
        (0, np.nan, 0, "'values'"),
        (99, np.inf, 0, "'values'"),
        (0, 1, -1, "'fields'"),
        (0, 1e300, 0, "overflows"),
    ],
)
def test_rows_that_we_refuse_are_refused(index, value, field, message):
    served = on_rows("FFM", toys.as_rows(toys.matrix(handfm.FMRegressor)[0]))
    with pytest.raises(Refused, match=message):
        served({"indices": [[index, 1]], "values": [[value, 1]], "fields": [[field, 1]]})


def test_an_index_beyond_a_matrix_and_a_count_that_overflows_are_refused():
    X, signal = toys.matrix(handfm.FMRegressor)
    served = Served(fitted("FM", "poisson", X, signal))
    with pytest.raises(Refused, match="from 0 to 4"):
        served({"indices": [[5]], "values": [[1]], "fields": [[0]]})
    with pytest.raises(Refused, match="overflows"):
        served({"indices": [[0]], "values": [[1e9 * served.model.coef_[0]]], "fields": [[0]]})


def test_what_cannot_be_exported_leaves_the_file_as_it_was(tmp_path, monkeypatch):
    table, y = toys.table(handfm.FMClassifier)
    (path := tmp_path / "model.onnx").write_bytes(b"old")
    model = quick(handfm.FMClassifier).fit(table, y)
    own = quick(handfm.Classifier, model=handfm.reference.fm).fit(table, y)
    unnamed = quick(handfm.FMClassifier).fit({"": table["city"]}, y)
    lists = quick(handfm.FMClassifier).fit({"tags": [["a|b"], ["c", "d"]] * 100}, y)
    prices = {"price": [9.99, 9.99, 19.99, 19.99, 4.5, 30]}
    rare = quick(handfm.FMRegressor, encoder=handfm.Encoder(min_count=2)).partial_fit(prices, y[:6])
    for given, error, message in [
        (own, ValueError, "model of your own"),
        (handfm.FMClassifier(), ValueError, "fit"),
        (handfm.FMRecommender(), TypeError, "a regressor, not FMRecommender"),
        (unnamed, ValueError, "no name"),
        (rare, ValueError, "rare amounts.*min_count=1"),
        (lists, ValueError, "another separator"),
    ]:
        with pytest.raises(error, match=message):
            handfm.save_onnx(path, given)
    monkeypatch.setattr(handfm.export, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="can hold 1,000. Reduce n_factors"):
        handfm.save_onnx(path, model)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        handfm.save_onnx(path, model)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_the_command_writes_what_python_writes_and_describes_the_inputs(
    tmp_path, monkeypatch, capsys
):
    sh = shell_in(tmp_path, monkeypatch, capsys)
    sh("train sales.csv --target bought --epochs 2 -o m.npz -q")
    printed, served = sh("export m.npz -o m.ONNX").out, Served(handfm.load("m.npz"))
    assert Path("m.ONNX").read_bytes() == served.contents
    assert printed == served.description + "\n" and "price: float64 [rows]" in printed
    assert served.session.get_modelmeta().custom_metadata_map["description"] == printed[:-1]
    assert ".onnx" in sh.refusal("export m.npz -o m.bin")
