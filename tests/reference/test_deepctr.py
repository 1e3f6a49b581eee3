"""Our AFM against DeepCTR-Torch's, which was written independently."""

import importlib
import importlib.util
import sys
import types

import numpy as np
import pytest
import toys

from handfm import AFMClassifier, AFMRegressor

pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["torch", "deepctr_torch"])),
    reason="needs torch and deepctr-torch",
)
FIELDS, LEVELS, RATE = 4, 3, 0.5


@pytest.fixture
def deepctr(monkeypatch):
    # Importing the package would ask the internet for its newest version.
    stub = types.ModuleType("deepctr_torch.utils")
    stub.check_version = lambda version: None
    monkeypatch.setitem(sys.modules, stub.__name__, stub)
    return importlib.import_module("deepctr_torch")


@pytest.mark.parametrize("kind", [AFMClassifier, AFMRegressor])
@pytest.mark.parametrize("backend", ["numba", "numpy"])
def test_the_same_weights_give_the_same_scores_and_gradients(deepctr, kind, backend):
    import torch

    rng = np.random.default_rng(0)
    ids, y = rng.integers(LEVELS, size=(40, FIELDS)), np.arange(40) % 2
    X = np.eye(LEVELS)[ids].reshape(len(ids), -1)
    settings = {"l2_linear": 0, "l2_factors": 0, "l2_attention": 0, "dropout": 0, "max_epochs": 1}
    ours = toys.quick(kind, optimizer="sgd", learning_rate=1e-4, backend=backend, **settings)
    ours.fit(X, y).set_params(learning_rate=RATE)
    θ = {name: rng.normal(0, 0.5, a.shape).astype("f4") for name, a in toys.arrays(ours).items()}
    k, t = θ["W"].shape

    columns = [deepctr.inputs.SparseFeat(f"c{f}", LEVELS, embedding_dim=k) for f in range(FIELDS)]
    theirs = deepctr.models.AFM(columns, columns, attention_factor=t, task="regression")
    parts = {
        "w0": [theirs.out.bias],
        "w": [theirs.linear_model.embedding_dict[c.name].weight for c in columns],
        "V": [theirs.embedding_dict[c.name].weight for c in columns],
        "W": [theirs.fm.attention_W],
        "b": [theirs.fm.attention_b],
        "h": [theirs.fm.projection_h],
        "p": [theirs.fm.projection_p],
    }
    for name, tensors in parts.items():
        for tensor, piece in zip(tensors, θ[name].reshape(len(tensors), -1), strict=True):
            tensor.data = torch.tensor(piece).reshape(tensor.shape)

    for i in range(len(ids)):
        for name, theta in θ.items():
            setattr(ours, toys.ARRAYS[name], theta)
        theirs.zero_grad()
        score = theirs(torch.tensor(ids[i : i + 1], dtype=torch.float32)).sum()
        assert toys.scores(ours, X[i : i + 1])[0] == pytest.approx(score.item(), abs=2e-6)
        logistic = torch.nn.functional.softplus((1 - 2 * y[i]) * score)
        (logistic if kind is AFMClassifier else (score - y[i]) ** 2 / 2).backward()
        stepped = toys.arrays(ours.partial_fit(X[i : i + 1], y[i : i + 1]))
        for name, tensors in parts.items():
            expected = np.concatenate([tensor.grad.numpy().ravel() for tensor in tensors])
            gradient = (θ[name] - stepped[name]).ravel() / RATE
            np.testing.assert_allclose(gradient, expected, 1e-5, 2e-6, err_msg=name)
