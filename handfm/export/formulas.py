"""Each model's `reference.forward` and each inverse link, as an ONNX graph in float64.

j, f and x are (B, n): the features, fields and values of B rows, which are padded with x = 0.
"""

import numpy as np

from handfm.export.graph import DOUBLE, TINY, Graph, Tensor
from handfm.reference.batch import Arrays
from handfm.reference.deepfm import layers
from handfm.solvers.weights import Weights

Tensors = dict[str, Tensor]


def fm(g: Graph, theta: Tensors, x: Tensor, row: Tensors) -> Tensor:
    u = row["V"] * x[:, :, None]  # (B, n, k)  FM.2
    q = g.sum(u, 1)  # (B, k)  FM.3
    return 0.5 * g.sum(q * q - g.sum(u * u, 1), 1)  # (B,)  FM.4


def ffm(g: Graph, theta: Tensors, x: Tensor, row: Tensors) -> Tensor:
    u = g.swapped(row["V"] * x[:, :, None, None])  # (B, F, n, k)  FFM.2
    S = row["is_member"][:, None] @ u  # (B, F, F, k) summed over the entries of each field  FFM.3
    own = u * row["is_member"][:, :, :, None]  # no entry interacts with itself  FFM.4
    return 0.5 * (g.sum(S * g.swapped(S), 1, 2, 3) - g.sum(own * own, 1, 2, 3))  # (B,)  FFM.5


def afm(g: Graph, theta: Tensors, x: Tensor, row: Tensors) -> Tensor:
    place = g.Range(0, g.Shape(x)[1], 1)
    pairs = g.NonZero(place[:, None] < place)
    a, b = pairs[0], pairs[1]  # (P,) the two entries of each pair, a < b
    is_pair = row["paired"][:, a] & row["paired"][:, b]  # (B, P)
    u = row["V"] * x[:, :, None]  # (B, n, k)
    e = u[:, a] * u[:, b]  # (B, P, k)  AFM.1
    r = g.Relu(e @ theta["W"] + theta["b"])  # (B, P, t)  AFM.2 AFM.3
    logit = g.sum(r * theta["h"], 2)  # (B, P)  AFM.4
    alpha = g.Softmax(g.Where(is_pair, logit, -1e300)) * is_pair.to(DOUBLE)  # (B, P)  AFM.5
    return g.sum(alpha[:, :, None] * e * theta["p"], 1, 2)  # (B,)  AFM.6 AFM.8


def deepfm(g: Graph, theta: Tensors, x: Tensor, row: Tensors) -> Tensor:
    u = row["is_member"] @ (row["V"] * x[:, :, None])  # (B, F, k)  DEEP.1
    q = g.sum(u, 1)  # (B, k)
    e = 0.5 * (q * q - g.sum(u * u, 1))  # (B, k)  DEEP.2
    r = g.Flatten(u)  # (B, F k)
    for layer in layers(theta):
        r = g.Relu(r @ theta[f"W{layer}"] + theta[f"b{layer}"])  # (B, t)  DEEP.3 DEEP.4
    return e @ theta["p"] + r @ theta["h"]  # (B,), or (B, classes)  DEEP.5


MODELS = {"fm": fm, "ffm": ffm, "afm": afm, "deepfm": deepfm}  # each gives all but the linear term


def score(
    g: Graph, weights: Weights, params: Arrays, j: Tensor, is_member: Tensor, x: Tensor
) -> Tensor:
    model, stored = weights.model, {name: g.constant(block, name) for name, block in params.items()}
    row = {name: stored.pop(name)[j].to(DOUBLE) for name in model.per_feature}  # w[j] and V[j]
    theta = {name: block.to(DOUBLE) for name, block in stored.items()}  # what all rows share
    linear = theta["w0"] + g.sum(row["w"] * (x[:, :, None] if model.score_shape else x), 1)  # LIN.1
    if not (model.has_network or params["V"].any()):  # the linear baseline needs no V in its file
        return linear
    row["is_member"] = is_member
    row["paired"] = g.constant(weights.paired, "paired")[j] & ~g.Equal(x, 0.0)  # (B, n)
    return linear + MODELS[model.name](g, theta, x, row)


def draws_of(weights: Weights) -> list[Arrays]:
    """Return each draw's parameters. A model that was not sampled counts as one draw."""
    return [draw.params for draw in weights.draws] or [weights.params]


def prediction(g: Graph, weights: Weights, j: Tensor, f: Tensor, x: Tensor) -> Tensor:
    """Return what `predict_proba`, or a regressor's `predict`, gives."""
    overflow = "A score overflows. Scale the row's values in the same way as those of training."
    is_member = g.Equal(f[:, None], np.arange(weights.n_fields)[:, None]).to(DOUBLE)  # (B, F, n)
    s = g.stack(  # (B, models, draws), where one-vs-rest has a model for each class
        g.stack(score(g, part, params, j, is_member, x) for params in draws_of(part))
        for part in weights.parts
    )
    s = g.finite(s, overflow)
    if not weights.loss.has_classes:
        mean = g.ReduceMean(s, [1, 2], keepdims=0)
        return g.finite(g.Exp(mean), overflow) if weights.loss.name == "poisson" else mean
    if weights.model.score_shape:
        return g.Softmax(g.Flatten(s))
    if weights.loss.is_binary:
        s = s * [[-1.0], [1.0]]  # (B, 2, draws)
    if weights.draws:
        log_p = g.Log(g.Max(g.ReduceMean(normal_cdf(g, s), [2], keepdims=0), TINY))
    else:
        s = s[:, :, 0]
        log_p = g.Min(s, 0.0) - g.Log(g.Exp(-g.Abs(s)) + 1.0)  # the logarithm of the sigmoid
    return g.Softmax(log_p)  # this scales the probabilities of one-vs-rest to sum to 1


def normal_cdf(g: Graph, s: Tensor) -> Tensor:
    """Return the probit link's Φ(s). ONNX has Erf, but 1 + erf rounds small probabilities to 0.

    Φ(-|s|) is exp(-s²/2) times a smooth function of t = 1 / (1 + |s|/4), which a polynomial fits.
    """
    from scipy.special import erfcx

    grid = np.linspace(0.05, 1, 100)
    coefficients = np.polyfit(grid, erfcx((4 / grid - 4) / np.sqrt(2)) / 2, 12)
    t, polynomial = g.Reciprocal(g.Abs(s) / 4.0 + 1.0), g.constant(coefficients[0])
    for coefficient in coefficients[1:]:
        polynomial = polynomial * t + coefficient
    tail = g.Exp(-0.5 * s * s) * polynomial
    return g.Where(s < 0.0, tail, 1.0 - tail)
