"""Three ways to turn a gradient into a direction: θ ← θ - learning_rate × direction.

Each takes the gradient, its `state` (arrays shaped like the gradient) and the number of the
step, counted from 1. It returns the direction and the new state.
"""

import numpy as np

from handfm.data.rows import Array

__all__ = ["adagrad", "adam", "sgd"]

State = tuple[Array, ...]
BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8


def sgd(gradient: Array, state: State, step: int) -> tuple[Array, State]:
    """Use the gradient itself as the direction. There is no state."""
    return gradient, state  # OPT.2


def adagrad(gradient: Array, state: State, step: int) -> tuple[Array, State]:
    """Divide the gradient by the root of G, the sum of its squares. G must begin above 0."""
    (G,) = state
    G = G + gradient**2  # OPT.3
    return gradient / np.sqrt(G), (G,)  # OPT.4


def adam(gradient: Array, state: State, step: int) -> tuple[Array, State]:
    """Divide m, a moving average of the gradient, by the root of v, that of its square."""
    m, v = state
    m = BETA_1 * m + (1 - BETA_1) * gradient  # OPT.5
    v = BETA_2 * v + (1 - BETA_2) * gradient**2  # OPT.5
    # Bias correction: m and v begin at 0, so early on they are too small by a known factor.
    m_hat, v_hat = m / (1 - BETA_1**step), v / (1 - BETA_2**step)  # OPT.6
    return m_hat / (np.sqrt(v_hat) + EPSILON), (m, v)  # OPT.7
