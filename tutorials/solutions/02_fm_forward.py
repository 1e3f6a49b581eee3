"""Answers to lesson 2."""

import numpy as np


def bob_babe_two_hours():
    linear = 1 - 0.5 + 0 - 2 * 2
    bob_babe, bob_hours, babe_hours = 0, -2 * 2, 4 * 2  # each dot product times both values
    return linear + bob_babe + bob_hours + babe_hours


def pair_term(u):
    q = u.sum(axis=0)
    return 0.5 * (q @ q - np.sum(u**2))


def pair_terms(X, V):
    return 0.5 * np.sum((X @ V) ** 2 - X**2 @ V**2, axis=1)


# Likely slips, which the lesson's checks must reject.
WRONG = {
    "bob_babe_two_hours": [
        lambda: 4,  # the pairs alone
        lambda: -1.5,  # the hours left out of the pairs
    ],
    "pair_term": [
        lambda u: 2 * pair_term(u),  # no half
        lambda u: pair_term(u.T),  # summed over factors in place of entries
    ],
    "pair_terms": [
        lambda X, V: 0.5 * np.sum((X @ V) ** 2 - X @ V**2, axis=1),  # x is not squared
        lambda X, V: np.sum(pair_terms(X, V)),  # summed over the rows too
    ],
}
