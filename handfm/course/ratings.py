"""Synthetic ratings for the lessons on training and on regularization."""

import numpy as np

from handfm.data.rows import Array, Rows


def noisy_ratings(n_users: int = 200, n_films: int = 100, n: int = 5000) -> tuple[Rows, Array]:
    """One-hot rows of a user and a film, and ratings from two latent factors, plus noise."""
    rng = np.random.default_rng(0)
    tastes, amounts = rng.uniform(-1.2, 1.2, (n_users, 2)), rng.uniform(-1.2, 1.2, (n_films, 2))
    chance = np.outer(1 / (5 + np.arange(n_users)), 1 / (5 + np.arange(n_films))).ravel()
    cells = rng.permutation(rng.choice(chance.size, n, replace=False, p=chance / chance.sum()))

    user, film = np.divmod(cells, n_films)
    y = 3 + np.sum(tastes[user] * amounts[film], axis=1) + rng.normal(0, 0.4, n)
    j = np.column_stack([user, n_users + film]).ravel()
    return Rows(2 * np.arange(n + 1), j, np.ones(2 * n), n_features=n_users + n_films), y
