"""libffm's binary model, against its layout written out by hand and against libffm itself."""

import itertools
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from commands import QUICK, SHARED, needs_shared, shell_in
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import handfm

PLAIN = {"fit_intercept": False, "fit_linear": False, "max_epochs": 3, "random_state": 0}
needs_libffm = pytest.mark.skipif(not shutil.which("ffm-predict"), reason="libffm is not on PATH")


@pytest.fixture
def sh(tmp_path, monkeypatch, capsys):
    return shell_in(tmp_path, monkeypatch, capsys)


def by_hand(V, normalize):
    """Four weights, then their four AdaGrad sums, and so on."""
    content = struct.pack("<iii?", *V.shape, normalize)
    for vector in V.reshape(-1, V.shape[2]).tolist():
        for start in range(0, len(vector), 4):
            content += struct.pack("<8f", *(vector + [0] * 3)[start : start + 4], 1, 1, 1, 1)
    return content


def random_factors(k):
    return np.random.default_rng(k).normal(size=(6, 3, k)).astype(np.float32)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("k", [1, 4, 5])
def test_import_scores_as_the_formula_and_exports_the_same_bytes(sh, monkeypatch, k, normalize):
    monkeypatch.setattr("handfm.storage.libffm._BLOCK", 20)
    V = random_factors(k)
    Path("m.bin").write_bytes(by_hand(V, normalize))
    known = [(0, 1, 0.5), (1, 4, -2.0), (1, 5, 1.0), (2, 1, 1.5)]
    entries = [*known, (0, 9, 2.0), (7, 2, 1.0)]  # these two count only in the row's length
    Path("row.ffm").write_text(" ".join(f"{f}:{j}:{x}" for f, j, x in entries))
    pairs = itertools.combinations(known, 2)
    score = sum(V[i, g] @ V[j, f] * x * z for (f, i, x), (g, j, z) in pairs)
    score /= sum(x * x for _, _, x in entries) if normalize else 1
    raw = sh("predict m.bin row.ffm --raw --backend numpy").numbers()
    assert raw == pytest.approx([score], abs=1e-5)
    handfm.load_libffm_model("m.bin").save("m.npz")
    sh("export m.npz -o again.bin")
    assert Path("again.bin").read_bytes() == Path("m.bin").read_bytes()


@pytest.mark.parametrize("k", [1, 4, 5, 8])
def test_a_build_without_sse_puts_each_sum_beside_its_weight(tmp_path, k):
    V = random_factors(k)
    stored = np.stack([V, 1 + V**2], axis=-1).astype("<f4")
    (tmp_path / "m.bin").write_bytes(struct.pack("<iii?", *V.shape, True) + stored.tobytes())
    np.testing.assert_array_equal(handfm.load_libffm_model(tmp_path / "m.bin").factors_, V)


@needs_shared
@pytest.mark.parametrize("build", ["", "-no-sse"])
def test_a_model_that_libffm_trained(sh, build):
    folder = SHARED / "libffm-model"
    model, rows = folder / f"model{build}.bin", folder / "rows.ffm"
    expected = np.loadtxt(folder / f"predictions{build}.txt")
    assert sh("predict --backend numpy", model, rows).numbers() == pytest.approx(expected, abs=1e-5)
    assert sh("predict", model, rows).numbers() == pytest.approx(expected, abs=1e-5)


def test_an_imported_model_is_explained_and_trained_further_from_where_it_was(sh):
    X, y, _ = handfm.datasets.make_ffm(3000, n_fields=3, n_levels=4, random_state=0)
    handfm.save_libffm_model("m.bin", handfm.FFMClassifier(**PLAIN).fit(X[:300], y[:300]))
    model = handfm.load_libffm_model("m.bin")
    assert model.explain(X[:1])[0].score == pytest.approx(model.decision_function(X)[0], abs=1e-5)
    before = model.factors_.copy()
    model.set_params(learning_rate=1e-9).partial_fit(X, y)
    np.testing.assert_allclose(model.factors_, before, atol=1e-5)

    handfm.write_libffm("rows.ffm", X, 2 * y - 1)  # -1 stands for the model's 0
    sh(f"train rows.ffm --resume m.bin {QUICK} -o more.npz")
    old, new = (sh(f"evaluate {name} rows.ffm").figures() for name in ("m.bin", "more.npz"))
    assert new["log_loss"] < old["log_loss"]
    sh("export more.npz -o more.bin")


@needs_libffm
@pytest.mark.parametrize(("ours", "theirs"), [("--normalize", []), ("-k 5", ["--no-norm"])])
def test_both_ways_with_libffm_itself(sh, ours, theirs):
    def libffm_predicts(model):
        subprocess.run(["ffm-predict", "rows.ffm", model, "p.txt"], check=True, capture_output=True)
        return pytest.approx(np.loadtxt("p.txt"), abs=1e-5)

    sh(
        f"train sales.csv --target bought --model ffm --kind price=scaled {QUICK} {ours} "
        "--no-fit-intercept --no-fit-linear -o m.npz"
    )
    sh("export m.npz -o ours.bin")
    sh("convert sales.csv --vocabulary m.npz -o rows.ffm")
    assert sh("predict m.npz sales.csv").numbers() == libffm_predicts("ours.bin")
    train = ["ffm-train", "-k", "5", *theirs, "rows.ffm", "theirs.bin"]
    subprocess.run(train, check=True, capture_output=True)
    assert sh("predict theirs.bin rows.ffm").numbers() == libffm_predicts("theirs.bin")


@pytest.mark.parametrize(
    "model",
    [
        handfm.FFMClassifier(**PLAIN | {"fit_intercept": True}),
        handfm.FFMClassifier(**PLAIN | {"fit_linear": True}),
        handfm.FFMRegressor(**PLAIN),
        handfm.FMClassifier(**PLAIN),
        handfm.AFMClassifier(**PLAIN),
    ],
)
def test_what_libffm_cannot_hold_is_refused(tmp_path, model):
    X, y, _ = handfm.datasets.make_ffm(100, random_state=0)
    with pytest.raises(ValueError, match="fit_intercept=False and fit_linear=False"):
        handfm.save_libffm_model(tmp_path / "m.bin", model.fit(X, y))
    assert not list(tmp_path.iterdir())


SOUND = by_hand(random_factors(5), True)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "not a libffm model"),
        (b"1 0:1:1 1:2:1\n" * 9, "not a libffm model"),
        (struct.pack("<iii?", -6, -3, 5, True) + SOUND[13:], "not a libffm model"),
        (struct.pack("<iii?", *[2**31 - 1] * 3, True), "header claims"),
        (SOUND[:-1], "truncated"),
        (SOUND + b"\0", "truncated"),
        (SOUND[:13] + struct.pack("<f", np.nan) + SOUND[17:], "NaN"),
        (by_hand(np.zeros((1, 1, 516)), True), "The limits are"),
    ],
    ids=range(8),
)
def test_damaged_files_are_refused(tmp_path, content, expected):
    (tmp_path / "m.bin").write_bytes(content)
    with pytest.raises(ValueError, match=expected):
        handfm.load_libffm_model(tmp_path / "m.bin")


@settings(
    derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.dictionaries(st.integers(0, 80), st.integers(0, 255), max_size=4))
def test_any_changed_bytes_give_a_finite_model_or_a_message(tmp_path, changes):
    (tmp_path / "m.bin").write_bytes(bytes(changes.get(i, byte) for i, byte in enumerate(SOUND)))
    try:
        assert np.isfinite(handfm.load_libffm_model(tmp_path / "m.bin").factors_).all()
    except ValueError as error:
        assert "m.bin" in str(error)
