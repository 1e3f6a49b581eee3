"""Measure what each default rule of training is worth, by leaving it out.

    python docs/benchmarks/rules.py FOLDER

The tables are cut from the training rows of the accuracy page's tables, and two more are synthetic.
"""

import argparse
import re
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import accuracy
import numpy as np
import pandas as pd
from measuring import print_table

from handfm import Encoder, Rows, metrics
from handfm.solvers import defaults
from handfm.solvers.sgd import Sgd
from handfm.training import EarlyStopping, Training


def only_calibration(solver: Sgd) -> Iterator[None]:
    solver.calibrate_intercept()
    yield from ()


def with_patience(loop: Training, baseline: Sgd, to_beat: EarlyStopping) -> tuple:
    stopping, history = EarlyStopping(0, to_beat.refit), []
    for record, error in loop._epochs("", baseline, loop.hyperparameters.max_epochs):
        history.append(record)
        stopping.update(baseline.weights, error)
        if len(history) >= stopping.best_epoch + loop.hyperparameters.patience:
            break
    return stopping, history


# Each rule is left out by a patch, or by a hyperparameter.
WITHOUT = {
    "Knots by the number of rows": {"encoder": Encoder(n_bins=32)},
    "The knots' larger penalties": patch.multiple(defaults, KNOT_LINEAR=1, KNOT_FACTORS=1),
    "The linear baseline": patch.object(Sgd, "linear_baseline", lambda _: None),
    "The baseline giving up early": patch.object(Training, "_run_linear_baseline", with_patience),
    "The refit": {"refit": False},
    "The last, slower epoch": patch.object(Sgd, "end_of_refit", only_calibration),
    "That epoch and the calibration": patch.object(Sgd, "end_of_refit", lambda _: iter(())),
    "Relaxing the penalties": patch.multiple(defaults, FIRST_STRENGTH=1.0, RELAXATION=1.0),
    "Relaxing w's penalty": patch.multiple(defaults, LINEAR_PRIOR=0, LEAST_LINEAR_PRIOR=3),
    "Smaller steps for a frequent w": patch.object(defaults, "USUAL_COUNT", 1e30),
    "V's steps by the row's length": patch.object(defaults, "_row_gain", lambda _: 1.0),
    "Smaller steps in very long rows": patch.object(defaults, "LONG_ROW", 1e30),
    "w's penalty by the field's length": patch.object(defaults, "FULL_FIELD", 1),
    "A feature for a category seen once": {"encoder": Encoder(min_count=2)},
}


def splits(table: Any, y: np.ndarray, n_train: int, n_seeds: int) -> Iterator[tuple]:
    """Training and validation rows for each seed. A small training set is drawn again each time."""
    for seed in range(n_seeds):
        order = np.random.default_rng(seed if n_train <= 2000 else 0).permutation(len(y))
        train, valid = order[:n_train], order[n_train : n_train + 16_000]
        rows = getattr(table, "iloc", table)
        yield seed, rows[train], y[train], rows[valid], y[valid]


def tables(folder: Path) -> Iterator[tuple[str, Any, np.ndarray, int, int]]:
    """Each table's name, columns, target, number of training rows and number of seeds."""
    for name, X, y in [*accuracy._tables(folder), *accuracy._click_logs(folder)]:
        X, y = X[~accuracy.fifth(len(y))], y[~accuracy.fifth(len(y))]
        yield name, X, y, min(len(y) * 3 // 4, 60_000), 3
        if name in ("Flights", "Coupon", "Bank"):
            yield from ((f"{name}, {n:,} rows", X, y, n, 10) for n in (500, 2000))
    for name, X, y, n in accuracy._hard_tables(folder):
        if not name.startswith(("Flights", "Coupon", "Bank")) and n != 500:
            yield (
                re.sub(r", [\d,]+ rows", "", name),
                X[:n],
                y[:n],
                n * 3 // 4,
                10 if n <= 2000 else 3,
            )
    yield "MovieLens", *accuracy._movielens(folder, "u1.base"), 64_000, 2
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 250))
    y = X[:, :30].sum(axis=1) / 3 + X[:, 0] * X[:, 1] + rng.normal(size=len(X))
    yield "A matrix of 250 columns", X, y, 3000, 3
    fields = np.tile(np.repeat(np.arange(6), 5), 20_000)
    features = 400 * fields + rng.integers(400, size=len(fields))
    rows = Rows(np.arange(20_001) * 30, features, rng.random(len(fields)), fields)
    y = rows.tocsr() @ rng.normal(0, 0.25, rows.n_features) > rng.logistic(size=len(rows))
    yield "Six fields of five values", rows, y, 10_000, 3


def losses(all_tables: list, how: object) -> tuple[pd.Series, int]:
    """The validation loss of FM and FFM on each table with each seed, and all their passes."""
    settings, found, n_passes = how if isinstance(how, dict) else {}, {}, 0
    with nullcontext() if isinstance(how, dict) else how:
        for name, table, y, n_train, n_seeds in all_tables:
            is_binary = y.dtype == bool
            for seed, X, y_train, X_valid, y_valid in splits(table, y, n_train, n_seeds):
                for model in ("FM", "FFM"):
                    task = "Classifier" if is_binary else "Regressor"
                    fit = accuracy.make(model, task, random_state=seed, **settings)
                    fit.encoder = fit.encoder if isinstance(X, pd.DataFrame) else None
                    n_passes += len(fit.fit(X, y_train).passes_)
                    found[name, seed, model] = (
                        metrics.log_loss(y_valid, fit.predict_proba(X_valid))
                        if is_binary
                        else metrics.rmse(y_valid, fit.predict(X_valid))
                    )
    return pd.Series(found), n_passes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    warnings.simplefilter("ignore")
    all_tables = list(tables(parser.parse_args().folder))
    usual, usual_passes = losses(all_tables, {})

    def line(rule: str) -> list[str]:
        found, n_passes = losses(all_tables, WITHOUT[rule])
        by_seed = (100 * (found / usual - 1)).groupby(level=[0, 1]).mean().groupby(level=0)
        change, error = by_seed.mean(), by_seed.sem()
        worst = (change - 2 * error).idxmax()
        largest = f"{change[worst]:+.2f}% ± {error[worst]:.2f} on {worst}"
        largest = largest if change[worst] > 2 * error[worst] + 0.01 else "None beyond the noise"
        return [rule, f"{change.mean():+.2f}%", largest, f"{n_passes / usual_passes:.2f}×"]

    header = ("Without", f"Mean of {len(all_tables)} tables", "The clearest loss", "Passes")
    print_table(header, map(line, WITHOUT))
