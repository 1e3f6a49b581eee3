"""Models saved in each format version still open, whole. The files are never rewritten."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import handfm
from handfm.storage.archive import VERSION

FOLDER = Path(__file__).parents[1] / "fixtures"


def each_file(pattern):
    paths = sorted(path for path in FOLDER.glob(pattern) if path.suffix != ".json")
    return pytest.mark.parametrize("path", paths, ids=lambda p: p.relative_to(FOLDER).as_posix())


def opened(path):
    """The model, and what was recorded of it."""
    then = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    if path.suffix == ".pickle":
        return pickle.loads(path.read_bytes()), then
    own = {"model": handfm.reference.fm} if path.stem.startswith("own") else {}
    return handfm.load(path, **own), then


def test_every_earlier_format_version_has_a_fixture_for_every_model():
    for version in range(1, VERSION):
        names = {path.stem.split("_")[0] for path in FOLDER.glob(f"v{version}/*.npz")}
        assert names >= {"fm", "ffm", "afm"}


@each_file("v*/*.*")
@pytest.mark.parametrize("backend", ["numba", "numpy"])
def test_a_saved_model_opens_whole(path, backend):
    model, then = opened(path)
    assert type(model).__name__ == then["estimator"]
    assert {name: model.get_params()[name] for name in then["settings"]} == then["settings"]
    assert model.history_ == then["history"]

    if "backend" in model.get_params():
        model.set_params(backend=backend)
    score = getattr(model, "decision_function", model.predict)
    before = score(then["X"])
    np.testing.assert_allclose(before, then["scores"], rtol=1e-5, atol=1e-5)
    if "labels" in then:
        assert model.predict(then["X"]).tolist() == then["labels"]
    if "draws" in then:
        np.testing.assert_allclose(model.predict_draws(then["X"]), then["draws"], 1e-5, 1e-5)
    if "solver" in then["settings"]:  # these are only a few of its rows
        with pytest.raises(ValueError, match="would forget the rows"):
            model.set_params(warm_start=True).fit(then["X"], then["y"])
        if "draws" in then:
            return  # test_releases.py continues a stored chain
        model.set_params(solver="sgd")
    model.partial_fit(then["X"], then["y"])
    assert not np.array_equal(score(then["X"]), before)


@each_file("v*/recommender/*")
def test_a_saved_recommender_opens_whole(path):
    model, then = opened(path)
    assert model.history_ == then["history"]
    for arguments, expected in then["lists"]:
        top = model.recommend(**arguments)
        assert top["item"].tolist() == expected["item"]
        np.testing.assert_allclose(top["score"], expected["score"], rtol=1e-5, atol=1e-5)
