import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from hypothesis import example, given, settings
from numpy.testing import assert_allclose
from strategies import awkward_rows, factor_counts, make_rows, random_params, rows, seeds

from handfm import gradcheck, reference
from handfm.gradcheck.autograd import torch_gradients
from handfm.reference import afm, dense_gradients, ffm, fm, losses, optimizers, pad

every_model = pytest.mark.parametrize("name", ["fm", "ffm", "afm"])
every_loss = pytest.mark.parametrize("loss", ["logistic", "squared"])
seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def draw(name, X, k, seed):
    return random_params(name, np.random.default_rng(seed), X.n_features, X.n_fields, k)


class Problem:
    """A model's summed loss on some rows, with a fixed dropout mask for AFM."""

    def __init__(self, name, loss, X, k, seed):
        rng = np.random.default_rng(seed)
        self.model, self.loss = getattr(reference, name), getattr(losses, loss)
        self.params, self.batch = draw(name, X, k, rng), pad(X)
        self.y = rng.choice([-1.0, 1.0], len(X)) if loss == "logistic" else rng.normal(size=len(X))
        self.dropout = {"mask": afm.dropout_mask(rng, (len(X), k), 0.3)} if name == "afm" else {}

    def function(self, params):
        score, _ = self.model.forward(params, self.batch, **self.dropout)
        return self.loss(score, self.y)[0].sum()

    def gradient(self, params):
        score, cache = self.model.forward(params, self.batch, **self.dropout)
        by_entry = self.model.backward(params, self.batch, cache, self.loss(score, self.y)[1])
        return dense_gradients(params, self.batch, by_entry)


@every_model
@seeded
@given(rows(), factor_counts, seeds)
@example(awkward_rows(), 1, 0)
@example(awkward_rows(), 3, 0)
@example(awkward_rows(), 16, 0)
@example(make_rows([[], []], 1, 1), 3, 0)
def test_forward_matches_the_definition(name, X, k, seed):
    model, params = getattr(reference, name), draw(name, X, k, seed)
    expected = [
        model.score_by_loops(params, X[i].indices, X[i].fields, X[i].values) for i in range(len(X))
    ]
    assert_allclose(model.forward(params, pad(X))[0], expected, rtol=1e-10, atol=1e-13)


@every_model
@every_loss
@settings(seeded, max_examples=10)
@given(rows(max_features=4), factor_counts, seeds)
def test_gradients_pass_the_checker(name, loss, X, k, seed):
    problem = Problem(name, loss, X, k, seed)
    report = gradcheck.check(problem.function, problem.gradient, problem.params)
    assert report, report
    assert all(block.complex is not None for block in report.blocks.values()), report


@every_model
@every_loss
@pytest.mark.parametrize("k", [1, 3, 16])
def test_every_gradient_matches_complex_step_and_central_differences(name, loss, k):
    problem = Problem(name, loss, awkward_rows(), k, seed=1)
    problem.params |= {"b": problem.params["b"] / 50} if name == "afm" else {}  # mixed ReLUs
    by_hand = problem.gradient(problem.params)
    for method, tolerance in (
        (gradcheck.complex_step, 1e-10),
        (gradcheck.central_difference, 1e-6),
    ):
        for block, measured in method(problem.function, problem.params).items():
            assert np.abs(measured).max() > 1e-6, block  # the attention blocks too
            assert gradcheck.relative_error(by_hand[block], measured) < tolerance, block


@every_model
@every_loss
@settings(seeded, max_examples=15)
@given(rows(), factor_counts, seeds)
@example(awkward_rows(), 3, 0)
def test_gradients_equal_autograd(name, loss, X, k, seed):
    pytest.importorskip("torch")
    p = Problem(name, loss, X, k, seed)
    expected = torch_gradients(name, loss, p.params, p.batch, p.y, **p.dropout)
    assert expected.keys() == p.params.keys()
    for block, by_hand in p.gradient(p.params).items():
        assert gradcheck.relative_error(by_hand, expected[block], floor=1e-3) < 1e-10, block


@seeded
@given(rows(max_fields=1), factor_counts, seeds)
def test_ffm_with_one_field_is_fm(X, k, seed):
    plain, aware = (Problem(name, "squared", X, k, seed) for name in ("fm", "ffm"))
    aware.params = plain.params | {"V": plain.params["V"][:, None, :]}
    scores = ffm.forward(aware.params, pad(X))[0], fm.forward(plain.params, pad(X))[0]
    assert_allclose(*scores, atol=1e-12)
    gradients = aware.gradient(aware.params)["V"][:, 0], plain.gradient(plain.params)["V"]
    assert_allclose(*gradients, atol=1e-12)


@seeded
@given(rows(), factor_counts, seeds)
def test_attention_sums_to_one_in_each_row_with_a_pair(X, k, seed):
    alpha = afm.forward(draw("afm", X, k, seed), pad(X))[1]["alpha"]
    n = np.diff(X.indptr)
    assert_allclose(alpha.sum(axis=1), n >= 2, atol=1e-14)
    assert np.array_equal((alpha > 0).sum(axis=1), n * (n - 1) // 2)


def test_fm_on_user_and_item_ids_is_biased_matrix_factorisation():
    users, items = 4, 5
    cells = [[(u, 0, 1), (users + i, 1, 1)] for u in range(users) for i in range(items)]
    X = make_rows(cells, users + items, 2)
    params = draw("fm", X, 3, 0)
    w, V = params["w"], params["V"]
    ratings = params["w0"] + w[:users, None] + w[users:] + V[:users] @ V[users:].T
    assert_allclose(fm.forward(params, pad(X))[0], ratings.ravel(), atol=1e-13)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logistic_loss_and_softmax_are_numerically_stable(dtype):
    score, y = np.array([[1000, 1000, -1000, -1000], [1, -1, 1, -1]], dtype)
    assert_allclose(losses.logistic(score, y), [[0, 1000, 1000, 0], [0, 1, -1, 0]])
    weights = afm.softmax(score[None, 1:], np.array([[True, True, False]]))
    assert_allclose(weights, [[1, 0, 0]])


@every_model
def test_a_very_wide_matrix_is_not_densified(name):
    n_rows, width = 50, 10**9
    columns = np.random.default_rng(0).integers(width, size=3 * n_rows)
    indptr = np.arange(0, len(columns) + 1, 3)
    X = scipy.sparse.csr_matrix((np.ones(len(columns)), columns, indptr), (n_rows, width))
    model, small = getattr(reference, name), random_params(name, np.random.default_rng(0), 1, 1, 3)
    # Views that repeat one feature's parameters, so that they take no memory themselves.
    params = small | {b: np.broadcast_to(small[b], (width, *small[b].shape[1:])) for b in "wV"}
    tracemalloc.start()
    try:
        batch = pad(X)
        batch = batch._replace(f=0 * batch.f)
        score, cache = model.forward(params, batch)
        gradients = model.backward(params, batch, cache, score)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10**7
    assert gradients["V"].shape[:2] == (n_rows, 3)
    assert_allclose(score, model.score_by_loops(small, [0] * 3, [0] * 3, [1] * 3))


def test_optimizers_match_a_worked_example():
    g = np.array([3.0, -4.0])
    assert_allclose(optimizers.sgd(g, (), 1)[0], g)
    assert_allclose(optimizers.adagrad(g, (np.array([16.0, 9.0]),), 1)[0], [0.6, -0.8])
    assert_allclose(optimizers.adam(g, (0 * g, 0 * g), 1)[0], [1, -1])


@pytest.mark.parametrize(
    ("name", "options", "state"),
    [
        ("SGD", {}, ()),
        ("Adagrad", {"initial_accumulator_value": 0.5, "eps": 0}, (0.5,)),
        ("Adam", {}, (0.0, 0.0)),
    ],
)
def test_optimizers_equal_torch(name, options, state):
    torch = pytest.importorskip("torch")
    theta, theirs = np.zeros(4), torch.zeros(4, dtype=torch.float64)
    optimizer = getattr(torch.optim, name)([theirs], lr=0.1, **options)
    for step, gradient in enumerate(np.random.default_rng(0).normal(size=(20, 4)), 1):
        direction, state = getattr(optimizers, name.lower())(gradient, state, step)
        theta -= 0.1 * direction
        theirs.grad = torch.tensor(gradient)
        optimizer.step()
    assert_allclose(theta, theirs.numpy(), rtol=1e-12)
