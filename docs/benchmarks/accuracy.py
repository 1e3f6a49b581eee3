"""Reproduce the accuracy page's tables from the files in a folder.

    python docs/benchmarks/accuracy.py FOLDER [--only defaults floors clicks later ...]

A table whose files are absent is skipped. The accuracy page lists the files and their sources.
Every hyperparameter below was chosen on validation rows.
"""

import argparse
import tempfile
from collections.abc import Iterator
from copy import deepcopy
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from measuring import print_table, spread
from sklearn.linear_model import LogisticRegression, Ridge

import handfm
from handfm import Encoder, Rows, datasets, metrics
from handfm.models.afm import ATTENTION_UNITS

SEEDS = (0, 1, 2)
SMALL = 20_000  # training rows
MODELS = ("FM", "FFM", "AFM", "DeepFM")
HEADER = ("Test AUC", "scikit-learn", "Linear", *MODELS, "Mean prediction ÷ mean y")
FRAPPE = {
    "FM": {
        "learning_rate": 0.4,
        "l2_factors": 4e-3,
        "l2_linear": 0,
        "init_std": 0.01,
        "fit_intercept": False,
    },
    "FFM": {"learning_rate": 0.2, "l2_factors": 2e-3},
    "AFM": {"learning_rate": 0.2, "l2_factors": 3e-3},
    "DeepFM": {"n_factors": 16, "weight_decay": 0.2, "patience": 8},
}
FRAPPE_256 = {
    "FM": {"learning_rate": 0.1, "l2_factors": 3e-3, "init_std": 0.01},
    "AFM": {"learning_rate": 0.1, "l2_factors": 5e-3, "l2_linear": 0, "init_std": 0.02},
}


def make(model: str, task: str, columns=(), **settings):
    """An estimator. "Linear" keeps all `columns` linear; "AFM, uniform" holds attention uniform."""
    if model == "Linear":
        return make("FM", task, linear_only=columns, **settings)
    kind = getattr(handfm, model.split(",")[0] + task)

    class Uniform(kind):
        def fit(self, *args, **keywords):
            # With h at 0 and frozen every logit is 0. No setting does this, so reach inside.
            with mock.patch.dict(ATTENTION_UNITS, h=0.0):
                return super().fit(*args, **keywords)

    return (Uniform if model == "AFM, uniform" else kind)(**settings)


def mean_and_range(values: list[float]) -> str:
    return f"{np.mean(values):.4f} ({min(values):.4f}–{max(values):.4f})"


def seeds(n_splits: int, n_rows: int) -> range:
    """Ten on a small table, where the seed matters most, and otherwise three for each split."""
    return range(10 if n_splits == 1 and n_rows <= SMALL else 3)


def against_linear(name: str, table: pd.DataFrame, y: np.ndarray, *splits: np.ndarray) -> list[str]:
    """Test AUC, or RMSE, of two linear models and of each model at its defaults.

    Each split marks its test rows. The last cell is the range of calibration on the training rows.
    """
    is_binary = y.dtype == bool
    measure, task = (metrics.auc, "Classifier") if is_binary else (metrics.rmse, "Regressor")

    def predict(model, X) -> np.ndarray:
        return model.predict_proba(X)[:, 1] if is_binary else model.predict(X)

    theirs, ours, ratios = [], {model: [] for model in ("Linear", *MODELS)}, []
    for is_test in splits:
        train, test, y_train = table[~is_test], table[is_test], y[~is_test]
        encoder = Encoder().fit(train)
        X, X_test = (encoder.transform(part).tocsr().astype(float) for part in (train, test))
        linear = (LogisticRegression(max_iter=1000) if is_binary else Ridge()).fit(X, y_train)
        theirs.append(measure(y[is_test], predict(linear, X_test)))
        for model, seed in product(ours, seeds(len(splits), len(train))):
            fit = make(model, task, list(table), random_state=seed).fit(train, y_train)
            ours[model].append(measure(y[is_test], predict(fit, test)))
            ratios.append(predict(fit, train).mean() / y_train.mean())
    # The splits differ far more than the seeds do, so a seed's figure is its mean over them.
    by_seed = (np.reshape(found, (len(splits), -1)).mean(axis=0) for found in ours.values())
    calibration = f"{min(ratios):.3f}–{max(ratios):.3f}"
    return [name, f"{np.mean(theirs):.4f}", *map(mean_and_range, by_seed), calibration]


def fifth(n_rows: int, which: int = 0) -> np.ndarray:
    """Two rows of every ten."""
    return np.arange(n_rows) % 10 // 2 == which


def _tables(folder: Path) -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
    flights, late = datasets.load_flights()
    yield "Flights", pd.DataFrame(flights), late
    if (path := folder / "coupon.csv.gz").exists():
        table = pd.read_csv(path)
        yield "Coupon", table.drop(columns="Y"), table["Y"].to_numpy() == 1
    if (path := folder / "bank-full.csv.gz").exists():
        table = pd.read_csv(path, sep=";")
        yield "Bank", table.drop(columns=["y", "duration"]), table["y"].to_numpy() == "yes"


def defaults(folder: Path) -> None:
    lines = (against_linear(name, X, y, fifth(len(y))) for name, X, y in _tables(folder))
    print_table(HEADER, lines)


def _hard_tables(folder: Path) -> Iterator[tuple[str, pd.DataFrame, np.ndarray, int]]:
    """Tables where interactions are a risk, each with its number of training rows."""
    from sklearn.datasets import load_breast_cancer, load_diabetes

    rng = np.random.default_rng(0)

    def synthetic(n_rows: int, **options) -> tuple[pd.DataFrame, np.ndarray]:
        rows, _, truth = datasets.make_fm(n_rows, pair_strength=0, random_state=1, **options)
        ids = rows.indices.reshape(n_rows, -1)
        return pd.DataFrame(ids).add_suffix("_id"), truth.scores + rng.logistic(size=n_rows)

    table, score = synthetic(60_000, n_fields=10, n_levels=20)
    yield "No interactions, 10,000 rows", table, score > 0, 10_000
    yield "No interactions, 500 rows", table, score > 0, 500
    yield (
        "No interactions, 2% positive, 20,000 rows",
        table,
        score > np.quantile(score, 0.98),
        20_000,
    )
    yield "No interactions, target 1,000,000 ± 2 (RMSE)", table, score + 1e6, 10_000
    table, score = synthetic(60_000, n_fields=6, n_levels=4000)
    yield "24,000 rare ids, 20,000 rows", table, score > 0, 20_000
    for name, table, y in _tables(folder):
        order = rng.permutation(len(y))[:30_000]
        yield f"{name}, 500 rows", table.iloc[order], y[order], 500
    for name, loader in (("Breast cancer", load_breast_cancer), ("Diabetes (RMSE)", load_diabetes)):
        table, y = loader(return_X_y=True, as_frame=True)
        order, y = rng.permutation(len(y)), y.to_numpy()
        yield f"{name}, 300 rows", table.iloc[order], (y == 1 if y.max() == 1 else y)[order], 300
    # A few common ids and a long tail, as in real logs. Each has an effect of its own.
    ids, score = {}, rng.logistic(2, size=60_000)
    for n_levels in (7000, 4000, 2000, 400, 200, 100):
        shares = 1 / np.arange(1, n_levels + 1)
        ids[f"{n_levels}_id"] = column = rng.choice(n_levels, len(score), p=shares / shares.sum())
        score += rng.normal(0, 1 if n_levels > 1000 else 0.3, n_levels)[column]
    yield "Long-tailed ids, 20,000 rows", pd.DataFrame(ids), score > 0, 20_000


def floors(folder: Path) -> None:
    tables = _hard_tables(folder)
    lines = (against_linear(name, X, y, np.arange(len(y)) >= n) for name, X, y, n in tables)
    print_table(HEADER, lines)


def _avazu(folder: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """In time order. Each line starts with a row number that the header lacks: pandas' index."""
    log = pd.read_csv(folder / "avazu_1w.txt", dtype=str).sort_values("hour", kind="stable")
    return log.drop(columns=["id", "click"]), log["click"].to_numpy() == "1"


def _click_logs(folder: Path) -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
    if (path := folder / "criteo.txt").exists():
        log = pd.read_csv(path, sep="\t", header=None).add_prefix("c")
        yield "Criteo", log.drop(columns="c0"), log["c0"].to_numpy() == 1
    if (folder / "avazu_1w.txt").exists():
        yield "Avazu", *_avazu(folder)


def clicks(folder: Path) -> None:
    lines = (
        against_linear(name, X, y, *(fifth(len(y), which) for which in range(3)))
        for name, X, y in _click_logs(folder)
    )
    print_table(HEADER, lines)


def later(folder: Path) -> None:
    """FM on the first four fifths of a log, and how it fares on the last."""
    X, y = _avazu(folder)
    n = len(y) * 4 // 5

    def line(hold_out: str, refit: bool) -> list[str]:
        def figures(seed: int) -> tuple[float, float, float]:
            fit = make("FM", "Classifier", hold_out=hold_out, refit=refit, random_state=seed)
            p = fit.fit(X[:n], y[:n]).predict_proba(X[n:])
            said = fit.history_[fit.best_epoch_ - 1]["valid_log_loss"]
            return said, metrics.log_loss(y[n:], p), metrics.auc(y[n:], p)

        found = zip(*map(figures, seeds(1, n)), strict=True)
        return [hold_out, str(refit), *map(mean_and_range, found)]

    header = ("hold_out", "refit", "Validation log loss", "Later log loss", "Later AUC")
    print_table(header, (line(*pair) for pair in product(("random", "last"), (True, False))))


def daily(folder: Path) -> None:
    """FFM on the flights before 1 September, updated on each of 14 days and scored on the next."""
    table, late = datasets.load_flights()
    X, day = pd.DataFrame(table), (table["date"] - np.datetime64("2013-09-01")).astype(int)

    def reloaded(model):
        with tempfile.TemporaryDirectory() as scratch:
            model.save(path := Path(scratch) / "model.npz")
            return handfm.load(path)

    ways = {
        "Never": lambda model, *_: model,
        "`partial_fit` in memory": lambda model, *rows: model.partial_fit(*rows),
        "`partial_fit` through the file": lambda model, *rows: reloaded(model).partial_fit(*rows),
        "`--resume`": lambda model, *rows: reloaded(model).set_params(warm_start=True).fit(*rows),
    }

    def next_day_loss(model, update) -> float:
        chances = []
        for today in range(14):
            model = update(model, X[day == today], late[day == today])
            chances += [model.predict_proba(X[day == today + 1])]
        return metrics.log_loss(late[(day >= 1) & (day <= 14)], np.concatenate(chances))

    def first_models(columns: list[str]) -> list:
        past = X.loc[day < 0, columns], late[day < 0]
        return [make("FFM", "Classifier", random_state=seed).fit(*past) for seed in SEEDS]

    models, dateless = first_models(list(X)), first_models(list(X.drop(columns="date")))
    losses = {name: [next_day_loss(deepcopy(m), ways[name]) for m in models] for name in ways}
    losses["Never, and no `date` column"] = [next_day_loss(m, ways["Never"]) for m in dateless]
    print_table(("Updated", "Next-day log loss"), ([n, mean_and_range(losses[n])] for n in losses))


def _frappe(folder: Path) -> list[tuple[Rows, np.ndarray]]:
    """Training, validation and test rows. Each row's ten entries are in order of their fields."""
    parts = []
    for part in ("train", "validation", "test"):
        X, y = handfm.read_libsvm(folder / f"frappe.{part}.libfm")
        fields = np.tile(np.arange(10), len(X))
        parts.append((Rows(X.indptr, X.indices, X.values, fields, n_features=5382), y))
    return parts


def frappe(folder: Path) -> None:
    train, valid, (X, y) = _frappe(folder)

    def line(model: str) -> list[str]:
        settings = {"n_factors": 10, "metric": "auc", "patience": 3}
        settings |= FRAPPE.get(model.split(",")[0], {}) | {"columns": range(X.n_features)}
        fits = [make(model, "Classifier", random_state=seed, **settings) for seed in SEEDS]
        chances = [fit.fit(*train, eval_set=valid).predict_proba(X) for fit in fits]
        scores = ([measure(y, p) for p in chances] for measure in (metrics.auc, metrics.log_loss))
        return [model, *map(mean_and_range, scores), spread([f.best_epoch_ for f in fits], ".0f")]

    models = ("Linear", *MODELS, "AFM, uniform")
    print_table(("Frappe, k=10", "AUC", "Log loss", "Epochs"), map(line, models))


def frappe256(folder: Path) -> None:
    train, valid, (X, y) = _frappe(folder)

    def line(model: str) -> list[str]:
        settings = {"n_factors": 256, "patience": 2, "max_epochs": 20}
        settings |= FRAPPE_256[model.split(",")[0]]
        fit = make(model, "Regressor", random_state=0, **settings).fit(*train, eval_set=valid)
        return [model, f"{metrics.rmse(y, np.clip(fit.predict(X), -1, 1)):.4f}", fit.best_epoch_]

    print_table(("Frappe, k=256", "RMSE", "Epochs"), map(line, ("FM", "AFM", "AFM, uniform")))


def _movielens(folder: Path, part: str) -> tuple[pd.DataFrame, np.ndarray]:
    ratings = pd.read_csv(folder / part, sep="\t", names=["user", "item", "rating", "time"])
    about_user = ["user", "age", "gender", "occupation"]
    users = pd.read_csv(folder / "u.user", sep="|", names=about_user, usecols=range(4))
    films = pd.read_csv(folder / "u.item", sep="|", header=None, encoding="latin-1")
    genres = [np.flatnonzero(flags).tolist() for flags in films.iloc[:, 5:].to_numpy()]
    items = pd.DataFrame({"item": films[0], "year": films[2].str[-4:], "genres": genres})
    table = ratings.merge(users, how="left").merge(items, how="left")
    return table.drop(columns=["rating", "time"]), table["rating"].to_numpy(float)


def movielens(folder: Path) -> None:
    (train, y), (test, truth) = (_movielens(folder, part) for part in ("u1.base", "u1.test"))

    def line(name: str, columns: list[str]) -> list[str]:
        def error(model: str, seed: int) -> float:
            fit = make(model, "Regressor", columns, n_factors=10, random_state=seed)
            fit.fit(train[columns], y)
            return metrics.rmse(truth, np.clip(fit.predict(test), 1, 5))

        return [name, *(mean_and_range([error(model, seed) for seed in SEEDS]) for model in models)]

    models = ("Linear", *MODELS)
    sets = {"User and item ids": ["user", "item"], "With attributes and genres": list(train)}
    print_table(("MovieLens 100K RMSE", *models), map(line, sets, sets.values()))


TABLES = {
    defaults: None,
    floors: None,
    clicks: None,
    later: "avazu_1w.txt",
    daily: None,
    frappe: "frappe.train.libfm",
    frappe256: "frappe.train.libfm",
    movielens: "u1.base",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=[table.__name__ for table in TABLES])
    options = parser.parse_args()
    for table, needs in TABLES.items():
        if options.only and table.__name__ not in options.only:
            continue
        if needs and not (options.folder / needs).exists():
            print(f"Skipped {table.__name__}: {options.folder} has no {needs}.\n")
        else:
            table(options.folder)
