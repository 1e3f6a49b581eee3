"""The losses. Each returns the loss of each row and its derivative with respect to the score."""

import numpy as np

from handfm.data.rows import Array

__all__ = ["logistic", "poisson", "softmax", "squared"]


def logistic(score: Array, y: Array) -> tuple[Array, Array]:
    """log(1 + exp(-y s)), for labels y = ±1."""
    from scipy.special import expit  # imported late to keep `import handfm` fast

    margin = y * score
    # log(1 + exp(-m)) = c + log(exp(-c) + exp(-m - c)) for any c, and this c keeps both
    # exponents at or below 0. This is np.logaddexp, in a form that allows the complex step.
    c = np.maximum(-margin.real, 0)
    loss = c + np.log(np.exp(-c) + np.exp(-margin - c))  # LOSS.1
    d_score = -y * expit(-margin.real)  # LOSS.2
    return loss, d_score


def squared(score: Array, y: Array) -> tuple[Array, Array]:
    """½ (s - y)². The half cancels the 2 of the derivative."""
    loss = 0.5 * (score - y) ** 2  # LOSS.3
    d_score = score - y  # LOSS.4
    return loss, d_score


def poisson(score: Array, y: Array) -> tuple[Array, Array]:
    """exp(s) - y s, for counts y whose mean is exp(s). The constant log(y!) is left out."""
    mean = np.exp(score)
    loss = mean - y * score  # LOSS.5
    d_score = mean - y  # LOSS.6
    return loss, d_score


def softmax(score: Array, y: Array) -> tuple[Array, Array]:
    """-log of the softmax probability of class y. score: (B, C), and y: (B,) from 0 to C - 1."""
    is_label = y[:, None] == np.arange(score.shape[1])  # (B, C)
    shifted = score - np.max(score.real, axis=1, keepdims=True)  # so that exp can't overflow
    log_p = shifted - np.log(np.sum(np.exp(shifted), axis=1, keepdims=True))  # SOFT.1
    loss = -log_p[is_label]  # SOFT.2
    d_score = np.exp(log_p.real) - is_label  # SOFT.3
    return loss, d_score
