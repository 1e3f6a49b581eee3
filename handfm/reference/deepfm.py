"""DeepFM (Guo, Tang, Ye, Li and He, 2017): an FM and a ReLU network on the same embeddings.

    u_f = Σ_{a in field f} V[j_a] x_a
    r_0 = the u_f side by side,    r_l = dropout(ReLU(r_{l-1} W_l + b_l))
    s   = w0 + Σ_a w[j_a] x_a + pᵀ Σ_{f<g} u_f ⊙ u_g + hᵀ r_L

V: (features, k), p: (k,), W1: (F k, t_1), b1: (t_1,), and so on to h: (t_L,). With p = 1, the third
term is FM's. For C classes, w0, w, p and h have one more axis, of length C, and so has the score.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from handfm.data.rows import Array
from handfm.reference import fm
from handfm.reference.batch import Arrays, Batch

__all__ = ["backward", "embed", "forward", "layers", "network", "score_by_loops", "start"]


def start(
    rng: np.random.Generator,
    n_features: int,
    n_fields: int,
    n_factors: int,
    hidden_sizes: Sequence[int] = (8, 5),
    n_classes: int | None = None,
) -> Arrays:
    """Initialize so that every score is 0. The layers keep their input's size (He et al., 2015)."""
    C = (n_classes,) if n_classes else ()
    params = {"w0": np.zeros(C), "w": np.zeros((n_features, *C))}
    params |= {"V": fm.random_factors(rng, (n_features, n_factors)), "p": np.zeros((n_factors, *C))}
    n_inputs = n_fields * n_factors
    for layer, t in enumerate(hidden_sizes, 1):
        params[f"W{layer}"] = rng.normal(0, np.sqrt(2 / n_inputs), (n_inputs, t))
        params[f"b{layer}"], n_inputs = np.zeros(t), t
    return params | {"h": np.zeros((n_inputs, *C))}


def layers(params: Iterable[str]) -> range:
    """The numbers of the hidden layers, from 1 to L."""
    return range(1, 1 + sum(name.startswith("W") for name in params))


def score_by_loops(params: Arrays, j: Array, f: Array, x: Array) -> float | Array:
    """Score one row by the definition, without dropout."""
    k = len(params["p"])
    score, u = params["w0"], np.zeros((len(params["W1"]) // k, k))
    for a in range(len(x)):
        score = score + params["w"][j[a]] * x[a]  # LIN.1
        u[f[a]] += params["V"][j[a]] * x[a]  # DEEP.1
    for first in range(len(u)):
        for second in range(first + 1, len(u)):
            score = score + (u[first] * u[second]) @ params["p"]  # DEEP.2 DEEP.5
    r = np.concatenate(u)
    for layer in layers(params):
        neurons = zip(params[f"W{layer}"].T, params[f"b{layer}"], strict=True)
        r = np.array([max(np.dot(r, weights) + bias, 0) for weights, bias in neurons])  # DEEP.3
    return score + r @ params["h"]  # DEEP.5


def embed(params: Arrays, batch: Batch) -> Array:
    """(B, F, k) the embedding of each field: the weighted sum of its entries' vectors."""
    entries = params["V"][batch.j] * batch.x[:, :, None]  # (B, n, k)
    F = len(params["W1"]) // len(params["p"])
    is_member = batch.f[:, None, :] == np.arange(F)[:, None]  # (B, F, n)
    return is_member.astype(batch.x.dtype) @ entries  # DEEP.1


def network(params: Arrays, u: Array, mask: Array | None = None) -> Arrays:
    """Each layer's activations r, and its gate: the derivative of r with respect to z."""
    cache, first = {"r0": u.reshape(len(u), -1)}, 0  # (B, F k)
    for layer in layers(params):
        z = cache[f"r{layer - 1}"] @ params[f"W{layer}"] + params[f"b{layer}"]  # (B, t)  DEEP.3
        kept = 1 if mask is None else mask[:, first : first + z.shape[1]]
        gate = (z.real > 0) * kept  # (B, t) ReLU and dropout; .real allows the complex step  DEEP.4
        cache[f"gate{layer}"], cache[f"r{layer}"] = gate, z * gate  # DEEP.4
        first += z.shape[1]
    return cache


def forward(params: Arrays, batch: Batch, mask: Array | None = None) -> tuple[Array, Arrays]:
    """Each row's score. Training passes a (B, t_1 + ... + t_L) dropout mask."""
    linear = params["w0"] + np.einsum("Bn,Bn...->B...", batch.x, params["w"][batch.j])  # LIN.1
    u = embed(params, batch)  # (B, F, k)
    q = np.sum(u, axis=1)  # (B, k)
    e = 0.5 * (q**2 - np.sum(u**2, axis=1))  # (B, k) as in FM, but not yet summed over k  DEEP.2
    cache = network(params, u, mask)
    score = linear + e @ params["p"] + cache[f"r{layers(params)[-1]}"] @ params["h"]  # DEEP.5
    return score, cache | {"u": u, "q": q, "e": e}


def backward(params: Arrays, batch: Batch, cache: Arrays, d_score: Array) -> Arrays:
    """Gradients for the shared blocks, and for each entry's w and V. d_score: (B,) or (B, C)."""
    u, L = cache["u"], layers(params)[-1]
    gradients = {"w0": np.sum(d_score, axis=0)}  # LIN.2
    gradients["w"] = np.einsum("Bn,B...->Bn...", batch.x, d_score)  # LIN.3
    gradients["p"], gradients["h"] = cache["e"].T @ d_score, cache[f"r{L}"].T @ d_score  # DEEP.6

    # Every class's score uses the same e and r, so their gradients are summed over the classes.
    d_s = d_score.reshape(len(u), -1)  # (B, C), where a single score has C = 1
    d_e = d_s @ params["p"].reshape(-1, d_s.shape[1]).T  # (B, k)  DEEP.7
    d_r = d_s @ params["h"].reshape(-1, d_s.shape[1]).T  # (B, t_L)  DEEP.7

    # Backpropagate through the layers, from the last to the first.
    for layer in reversed(layers(params)):
        d_z = d_r * cache[f"gate{layer}"]  # (B, t)  DEEP.8
        gradients[f"W{layer}"] = cache[f"r{layer - 1}"].T @ d_z  # DEEP.9
        gradients[f"b{layer}"] = np.sum(d_z, axis=0)  # DEEP.9
        d_r = d_z @ params[f"W{layer}"].T  # DEEP.10

    # There are two paths from u to the score: through the network, and through the interactions.
    d_u = d_r.reshape(u.shape) + d_e[:, None, :] * (cache["q"][:, None, :] - u)  # DEEP.11
    row = np.arange(len(u))[:, None]
    return gradients | {"V": d_u[row, batch.f] * batch.x[:, :, None]}  # (B, n, k)  DEEP.12
