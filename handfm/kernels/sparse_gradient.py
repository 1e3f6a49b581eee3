"""The gradient of a mini-batch that touches few of the features, and its AdaGrad update."""

from typing import Any, NamedTuple

from handfm.data.rows import Array
from handfm.kernels.jit import compiled, inlined
from handfm.kernels.primitives import prefetch, sqrt, total, width, zero

PREFETCH_DISTANCE = 8  # in vectors


class Gradient(NamedTuple):
    """A sparse gradient. Each feature gets a slot when the step first touches it."""

    slot: Array  # (features,) each feature's slot, or 0 if it has none
    feature: Array  # (slots,) each slot's feature. Element 0 holds the number of slots in use
    d_w: Array  # (slots,)
    d_V: Any  # (slots, k)


@inlined
def slot_of(gradient: Gradient, j: int) -> int:
    """Return the slot of feature j, and allocate an empty one if it has none."""
    if gradient.slot[j] == 0:
        gradient.feature[0] += 1
        gradient.slot[j] = gradient.feature[0]
        gradient.feature[gradient.slot[j]] = j
    return gradient.slot[j]


@compiled
def descend(w: Array, V: Any, G: Array, gradient: Gradient, rate: float, l2: float) -> None:
    """Apply and clear `gradient`, by AdaGrad with one accumulator a vector. G: (features, 2)."""
    k = width(V)
    for slot in range(1, gradient.feature[0] + 1):
        j = gradient.feature[slot]
        prefetch(V, gradient.feature[min(slot + PREFETCH_DISTANCE, gradient.feature[0])])
        d_w, d_V = gradient.d_w[slot], gradient.d_V[slot] + l2 * V[j]  # OPT.1
        G[j, 0] += d_w * d_w  # OPT.3
        G[j, 1] += total(d_V * d_V) / k  # OPT.3
        w[j] -= rate / sqrt(G[j, 0]) * d_w  # OPT.4
        V[j] -= rate / sqrt(G[j, 1]) * d_V  # OPT.4
        gradient.slot[j], gradient.d_w[slot], gradient.d_V[slot] = 0, 0, zero(V)
    gradient.feature[0] = 0
