"""Answers to lesson 5."""

import numpy as np


def adagrad_step(theta, d_theta, G, learning_rate, l2):
    g = d_theta + l2 * theta
    G = G + g**2
    return theta - learning_rate * g / np.sqrt(G), G


def settled_weight(y, count, prior):
    # count (w - y) + prior w = 0. It is the mean of the targets, had `prior` more rows said 0.
    return count * y / (count + prior)


def kept_epoch(errors, patience):
    best_epoch, best_error = 0, np.inf
    for epoch, error in enumerate(errors, start=1):
        if error < best_error:
            best_epoch, best_error = epoch, error
        elif epoch - best_epoch >= patience:
            break
    return best_epoch


# Likely slips, which the lesson's checks must reject.
WRONG = {
    "adagrad_step": [
        lambda theta, d, G, rate, l2: adagrad_step(theta, d, G, rate, 0),  # no penalty
        lambda theta, d, G, rate, l2: (  # divided by the old G
            theta - rate * (d + l2 * theta) / np.sqrt(G),
            G + (d + l2 * theta) ** 2,
        ),
    ],
    "settled_weight": [
        lambda y, count, prior: y / (1 + prior),  # the penalty in every row
        lambda y, count, prior: count * y / (count + 2 * prior),  # no half in the penalty
    ],
    "kept_epoch": [
        lambda errors, patience: np.argmin(errors) + 1,  # it never stops
        lambda errors, patience: kept_epoch(errors, patience) - 1,  # counted from 0
    ],
}
