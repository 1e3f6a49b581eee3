"""Answers to lesson 4."""

import numpy as np


def complex_gradient(f, theta):
    nudges = 1e-30j * np.eye(len(theta))  # each row nudges one number
    return np.array([f(theta + nudge).imag / 1e-30 for nudge in nudges])


def safe_abs(z):
    return np.where(z.real < 0, -z, z)


def better_slope(near, far):
    # near = slope + error and far = slope + 4 error, so 4 near - far = 3 slope.
    return (4 * near - far) / 3


# Likely slips, which the lesson's checks must reject.
WRONG = {
    "complex_gradient": [
        lambda f, theta: f(theta + 1e-30j).imag / 1e-30,  # all nudged at once
        lambda f, theta: [(f(theta + e) - f(theta)) / 1e-30 for e in 1e-30 * np.eye(3)],  # real
    ],
    "safe_abs": [
        np.abs,
        lambda z: np.abs(z.real) + (z - z.real),  # only the real part changes sign
    ],
    "better_slope": [
        lambda near, far: 2 * near - far,  # cancels an error that grows like δ
        lambda near, far: 4 * near - far,  # not divided by 3
    ],
}
