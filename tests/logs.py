"""A small log with a known structure, and a quick recommender, for the recommender's tests."""

import numpy as np
import pandas as pd

from handfm import FMRecommender

N_ITEMS = 60
ITEMS = pd.DataFrame({"item": np.arange(N_ITEMS), "club": list("abcd") * (N_ITEMS // 4)})


def clubs(n_users=80, n_taken=8):
    """User u takes only items i with i % 4 == u % 4, in no order."""
    rng = np.random.default_rng(0)
    item = [u % 4 + 4 * rng.permutation(N_ITEMS // 4)[:n_taken] for u in range(n_users)]
    user, time = np.divmod(np.arange(n_users * n_taken), n_taken)
    return pd.DataFrame({"user": user, "item": np.concatenate(item), "time": time})


LOG = clubs()
PAIRS = LOG[["user", "item"]]


def fit(log=PAIRS, *, users=None, items=None, callbacks=None, **settings):
    settings = {"max_epochs": 2, "early_stopping": False, "n_negatives": 16} | settings
    model = FMRecommender(time="time" if "time" in list(map(str, log)) else None, random_state=0)
    return model.set_params(**settings).fit(log, users=users, items=items, callbacks=callbacks)


def same(one, other):
    return list(one) == list(other) and all(np.array_equal(one[n], other[n]) for n in one)


def in_club(table):
    return np.mean(table["user"] % 4 == table["item"] % 4)
