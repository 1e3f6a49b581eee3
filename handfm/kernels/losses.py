"""The two losses, for one row."""

import math

from handfm.data.jit import inlined
from handfm.kernels.batch import Samples

LOGISTIC, SQUARED = 0, 1
CODES = {"logistic": LOGISTIC, "squared": SQUARED}


@inlined
def logistic(score: float, y: float) -> tuple[float, float]:
    """log(1 + exp(-y s)) and its derivative, from one exp that cannot overflow."""
    margin = y * score
    small = math.exp(-abs(margin))
    loss = max(-margin, 0.0) + math.log1p(small)  # LOSS.1
    d_score = -y * (small if margin > 0 else 1.0) / (1 + small)  # LOSS.2
    return loss, d_score


@inlined
def squared(score: float, y: float) -> tuple[float, float]:
    """½ (s - y)² and its derivative."""
    return 0.5 * (score - y) ** 2, score - y  # LOSS.3 LOSS.4


@inlined
def weighted_loss(samples: Samples, i: int, score: float) -> tuple[float, float]:
    """Row i's loss and d_score, each times the row's weight."""
    y, weight = samples.y[i], samples.weight[i]
    loss, d_score = logistic(score, y) if samples.loss == LOGISTIC else squared(score, y)
    precision = samples.rows[3].dtype.type  # or all that d_score touches would become float64
    return weight * loss, precision(weight * d_score)
