"""The losses, for one row."""

import math

import numpy as np

from handfm.data.rows import Array
from handfm.kernels.batch import Samples
from handfm.kernels.jit import compiled, inlined

LOGISTIC, SQUARED, POISSON, SOFTMAX = range(4)
CODES = {"logistic": LOGISTIC, "squared": SQUARED, "poisson": POISSON, "softmax": SOFTMAX}


@inlined
def exp(x: float) -> float:
    """exp(x) for x < 88. The float32 version calls no function, so loops over it are vectorised."""
    if not isinstance(x, np.float32):
        return math.exp(x)
    single = np.float32
    x = max(x, single(-87))  # a smaller x would give a subnormal result
    n = np.rint(x * single(1 / math.log(2)))
    r = x - n * single(math.log(2))  # exp(x) = 2ⁿ exp(r), where |r| < 0.35
    series = single(1)
    for term in range(6, 0, -1):  # the Taylor series, by Horner's method
        series = single(1) + series * (r * single(1 / term))
    return series * np.int32((np.int32(n) + 127) << 23).view(single)  # those are the bits of 2ⁿ


@inlined
def logistic(score: float, y: float) -> tuple[float, float]:
    """log(1 + exp(-y s)) and its derivative, from one exp that cannot overflow."""
    margin = y * score
    small = math.exp(-abs(margin))
    loss = max(-margin, 0.0) + math.log(1 + small)  # LOSS.1
    d_score = -y * (small if margin > 0 else 1.0) / (1 + small)  # LOSS.2
    return loss, d_score


@inlined
def squared(score: float, y: float) -> tuple[float, float]:
    """½ (s - y)² and its derivative."""
    return 0.5 * (score - y) * (score - y), score - y  # LOSS.3 LOSS.4


@inlined
def poisson(score: float, y: float) -> tuple[float, float]:
    """exp(s) - y s and its derivative."""
    mean = math.exp(score)
    return mean - y * score, mean - y  # LOSS.5 LOSS.6


@inlined
def softmax(score: Array, y: int, weight: float, d_score: Array) -> float:
    """Return the weighted -log p[y], and store its derivatives. score and d_score: (C,)."""
    largest, total = score[0], 0.0
    for c in range(len(score)):
        largest = max(largest, score[c])
    for c in range(len(score)):
        total += math.exp(score[c] - largest)
    for c in range(len(score)):
        d_score[c] = weight * (math.exp(score[c] - largest) / total - (c == y))  # SOFT.1 SOFT.3
    return weight * (math.log(total) + largest - score[y])  # SOFT.2


@inlined
def weighted_loss(samples: Samples, i: int, score: float) -> tuple[float, float]:
    """Row i's loss and d_score, each times the row's weight."""
    y, weight = samples.y[i], samples.weight[min(i, len(samples.weight) - 1)]
    if samples.loss == LOGISTIC:
        loss, d_score = logistic(score, y)
    elif samples.loss == POISSON:
        loss, d_score = poisson(score, y)
    else:
        loss, d_score = squared(score, y)
    precision = samples.rows[3].dtype.type  # a float64 d_score would promote every gradient
    return weight * loss, precision(weight * d_score)


@compiled
def of_batch(samples: Samples, scores: Array, d_score: Array) -> float:
    """Return the summed loss of the rows in `samples.order`, and store their (B, C) d_score."""
    summed_loss = 0.0
    for visit, i in enumerate(samples.order):
        if samples.loss == SOFTMAX:
            loss = softmax(scores[visit], int(samples.y[i]), samples.weight[i], d_score[visit])
        else:
            loss, d_score[visit, 0] = weighted_loss(samples, i, scores[visit, 0])
        summed_loss += loss
    return summed_loss
