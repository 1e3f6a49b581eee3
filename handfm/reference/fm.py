"""The factorization machine (Rendle, 2010).

    s = w0 + Σ_a w[j_a] x_a + Σ_{a<b} ⟨V[j_a], V[j_b]⟩ x_a x_b

V: (features, k). Each feature has one vector, which it uses in all of its interactions.
"""

import numpy as np

from handfm.data.rows import Array
from handfm.reference import linear
from handfm.reference.batch import Arrays, Batch

__all__ = ["backward", "forward", "score_by_loops", "start"]

INIT_STD = 0.03


def start(rng: np.random.Generator, n_features: int, n_fields: int, n_factors: int) -> Arrays:
    """Initialize V with small random vectors, because V = 0 would have no gradient."""
    return linear.start(n_features) | {"V": random_factors(rng, (n_features, n_factors))}


def random_factors(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Draw numbers uniformly around 0, with the standard deviation INIT_STD."""
    centred = rng.random(shape, np.float32) - 0.5  # float32 is quicker to draw
    return np.multiply(centred, INIT_STD * np.sqrt(12), dtype=np.float64)


def score_by_loops(params: Arrays, j: Array, f: Array, x: Array) -> float:
    """Score one row by the definition, in O(n²k). FM ignores the fields f."""
    V = params["V"]
    score = linear.score_by_loops(params, j, x)
    for a in range(len(x)):
        for b in range(a + 1, len(x)):
            score += np.dot(V[j[a]], V[j[b]]) * x[a] * x[b]  # FM.1
    return score


def forward(params: Arrays, batch: Batch) -> tuple[Array, Arrays]:
    """Each row's score in O(nk): the square of the sum, minus the sum of the squares."""
    u = params["V"][batch.j] * batch.x[:, :, None]  # (B, n, k)  FM.2
    q = np.sum(u, axis=1)  # (B, k)  FM.3
    interactions = 0.5 * np.sum(q**2 - np.sum(u**2, axis=1), axis=1)  # (B,)  FM.4
    return linear.forward(params, batch) + interactions, {"u": u, "q": q}


def backward(params: Arrays, batch: Batch, cache: Arrays, d_score: Array) -> Arrays:
    """Gradients for w0, and for each entry's w and V. d_score: (B,)."""
    # An entry is multiplied by every other entry, that is, by the whole sum minus itself.
    partners = cache["q"][:, None, :] - cache["u"]  # (B, n, k)  FM.5
    d_V = (d_score[:, None] * batch.x)[:, :, None] * partners  # (B, n, k)  FM.6
    return linear.backward(batch, d_score) | {"V": d_V}
