"""The field-aware factorization machine (Juan, Zhuang, Chin and Lin, 2016).

    s = w0 + Σ_a w[j_a] x_a + Σ_{a<b} ⟨V[j_a, f_b], V[j_b, f_a]⟩ x_a x_b

V: (features, F, k). Each feature has a vector for each of the F fields. In an interaction, it
uses its vector for the field of the other feature.
"""

import numpy as np

from handfm.data.rows import Array
from handfm.reference import fm, linear
from handfm.reference.batch import Arrays, Batch

__all__ = ["backward", "forward", "score_by_loops", "start"]


def start(rng: np.random.Generator, n_features: int, n_fields: int, n_factors: int) -> Arrays:
    """Initialize V with small random vectors, as FM does."""
    V = fm.random_factors(rng, (n_features, n_fields, n_factors))
    return linear.start(n_features) | {"V": V}


def score_by_loops(params: Arrays, j: Array, f: Array, x: Array) -> float:
    """Score one row by the definition, in O(n²k)."""
    V = params["V"]
    score = linear.score_by_loops(params, j, x)
    for a in range(len(x)):
        for b in range(a + 1, len(x)):
            score += np.dot(V[j[a], f[b]], V[j[b], f[a]]) * x[a] * x[b]  # FFM.1
    return score


def forward(params: Arrays, batch: Batch) -> tuple[Array, Arrays]:
    """Each row's score, by summing the entries of each field before multiplying."""
    u = params["V"][batch.j] * batch.x[:, :, None, None]  # (B, n, F, k)  FFM.2
    B, n, F, k = u.shape
    row, a = np.ogrid[:B, :n]

    # S[row, f, g] is the sum of u[b, f] over the entries b in field g: their vectors for field f.
    S = np.zeros((B, F, F, k), u.dtype)
    np.add.at(S, (row, slice(None), batch.f), u)  # FFM.3

    # Entry a interacts with all the vectors for its own field, minus its own vector.
    partners = S[row, batch.f]  # (B, n, F, k)
    partners[row, a, batch.f] -= u[row, a, batch.f]  # FFM.4

    # This sum counts each pair twice, once from each entry, so it is halved.
    interactions = 0.5 * np.sum(u * partners, axis=(1, 2, 3))  # (B,)  FFM.5
    return linear.forward(params, batch) + interactions, {"partners": partners}


def backward(params: Arrays, batch: Batch, cache: Arrays, d_score: Array) -> Arrays:
    """Gradients for w0, and for each entry's w and V. d_score: (B,)."""
    scale = d_score[:, None] * batch.x  # (B, n)
    d_V = scale[:, :, None, None] * cache["partners"]  # (B, n, F, k)  FFM.6
    return linear.backward(batch, d_score) | {"V": d_V}
