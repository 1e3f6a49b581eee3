"""Answers to lesson 1."""

import numpy as np


def entries(row):
    j = np.flatnonzero(row)
    return j, row[j]


def linear_score(w0, w, j, x):
    return w0 + np.sum(w[j] * x)


def pair_count(D):
    return D * (D - 1) // 2  # D features have D - 1 partners each, which counts every pair twice


# Likely slips, which the lesson's checks must reject.
WRONG = {
    "entries": [
        lambda row: (np.flatnonzero(row > 0), row[row > 0]),  # loses negative values
        lambda row: (np.flatnonzero(row), np.ones(3)),  # takes every value for 1
    ],
    "linear_score": [
        lambda w0, w, j, x: np.sum(w[j] * x),  # no bias
        lambda w0, w, j, x: w0 + np.sum(w[j]),  # right only for one-hot rows
    ],
    "pair_count": [
        lambda D: D * (D - 1),  # each pair twice
        lambda D: D * (D + 1) // 2,  # each feature with itself too
    ],
}
