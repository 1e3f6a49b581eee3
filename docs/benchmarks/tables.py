"""Compare the default models with LightGBM on ordinary tables, and DeepFM's epoch with PyTorch's.

    python docs/benchmarks/tables.py FOLDER [--only losses epochs] [--validation]

The accuracy page lists the files. Run it with OPENBLAS_NUM_THREADS=1, as times are for one thread.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import print_table, spread

import handfm
from handfm import metrics

MODELS, SEEDS = ("FM", "FFM", "DeepFM"), (0, 1, 2)
# Each table's file, its target, and the columns to drop.
OTHER_FILES = {
    "Diamonds": ("diamonds.csv", "price", ["rownames"]),
    "Lending Club": ("lending_club.csv", "Class", ["rownames"]),
    "Coupon": ("coupon.csv.gz", "Y", []),
    "Bank": ("bank-full.csv.gz", "y", ["duration"]),
}
REGRESSIONS = ("537_houses", "197_cpu_act", "Diamonds")
GROUPS = (
    (*REGRESSIONS, "phoneme", "churn", "spambase", "magic", "Lending Club", "Coupon", "Bank"),
    ("satimage", "letter"),
)


def read(folder: Path, name: str, validation: bool = False) -> tuple:
    """Return X and y for training, then for testing. With `validation`, no test row is read."""
    file, target, dropped = OTHER_FILES.get(name, (f"{name}.tsv.gz", "target", ["phone number"]))
    separator = "\t" if ".tsv" in file else ";" if name == "Bank" else ","
    X = pd.read_csv(folder / file, sep=separator).drop(columns=dropped, errors="ignore")
    X = X.drop_duplicates()
    is_test = np.random.default_rng(0).random(len(X)) < 0.2
    if validation:
        X = X[~is_test]
        is_test = np.random.default_rng(1).random(len(X)) < 0.25
    y = X.pop(target).to_numpy()
    X = X.astype({column: "category" for column in X if X[column].dtype.kind not in "fiub"})
    return X[~is_test], y[~is_test], X[is_test], y[is_test]


def fit_lightgbm(task: str, X: pd.DataFrame, y: np.ndarray):
    """Stop early on a tenth of the rows, and refit on all of them."""
    import lightgbm

    def model(n_trees: int):
        options = {"learning_rate": 0.05, "n_jobs": 1, "verbose": -1}
        return getattr(lightgbm, f"LGBM{task}")(n_estimators=n_trees, **options)

    is_valid = np.random.default_rng(1).random(len(y)) < 0.1
    stopping = {"callbacks": [lightgbm.early_stopping(50, verbose=False)]}
    stopping["eval_set"] = [(X[is_valid], y[is_valid])]
    return model(model(10_000).fit(X[~is_valid], y[~is_valid], **stopping).best_iteration_).fit(
        X, y
    )


def cpu_time(function: Callable, *args) -> tuple:
    start = time.process_time()
    return function(*args), time.process_time() - start


def compare(folder: Path, name: str, validation: bool) -> np.ndarray:
    """Return (contenders, 2): each one's mean test loss and seconds, with LightGBM first."""
    X, y, X_test, y_test = read(folder, name, validation)
    task = "Regressor" if name in REGRESSIONS else "Classifier"

    def result(fit: Callable, *args) -> tuple[float, float]:
        model, seconds = cpu_time(fit, *args)
        if name in REGRESSIONS:
            return metrics.rmse(y_test, model.predict(X_test)), seconds
        return metrics.log_loss(y_test, model.predict_proba(X_test)), seconds

    found = [np.mean([result(fit_lightgbm, task, X, y) for _ in SEEDS], axis=0)]
    for kind in (getattr(handfm, model + task) for model in MODELS):
        kind(max_epochs=3).fit(X[::5], y[::5])  # this compiles the kernels
        is_slow = name in GROUPS[1] and not kind.__name__.startswith("DeepFM")  # one-vs-rest
        seeds = SEEDS[:1] if is_slow else SEEDS
        found.append(np.mean([result(kind(random_state=s).fit, X, y) for s in seeds], axis=0))
    return np.array(found)


def losses(folder: Path, validation: bool) -> None:
    def lines():
        for names in GROUPS:
            ratios = []
            for name in names:
                (loss, seconds), *ours = compare(folder, name, validation)
                ratios.append((ours / np.array([loss, seconds])).T)
                yield [name, f"{loss:.5g}", f"{seconds:.1f} s", *cells(ratios[-1])]
            means = np.exp(np.log(ratios).mean(axis=0))
            yield ["**Geometric mean**", "", "", *(f"**{cell}**" for cell in cells(means))]

    def cells(ratios: np.ndarray) -> list[str]:
        return [*(f"{r:.3f}" for r in ratios[0]), *(f"{r:.1f}×" for r in ratios[1])]

    times = (f"{model} time" for model in MODELS)
    print_table(("Table", "LightGBM's loss", "Its time", *MODELS, *times), lines())


def torch_epoch(rows: handfm.Rows, y: np.ndarray, ours, batch_size: int) -> Callable[[], None]:
    """Return one epoch of the same network in PyTorch, with its rows already in tensors."""
    import torch
    from torch import nn

    torch.set_num_threads(1)
    batch, F, k = handfm.reference.pad(rows), rows.n_fields, ours.n_factors
    j, f = (torch.tensor(part).long() for part in (batch.j, batch.f))
    x, y = torch.tensor(batch.x), torch.tensor(y).float()
    V, w = nn.Embedding(rows.n_features, k), nn.Embedding(rows.n_features, 1)
    nn.init.normal_(V.weight, std=0.1)
    layers, sizes = [], [F * k, *ours.hidden_sizes]
    for n_inputs, n_units in zip(sizes, ours.hidden_sizes, strict=False):
        layers += [nn.Linear(n_inputs, n_units), nn.ReLU(), nn.Dropout(ours.dropout)]
    network, p = nn.Sequential(*layers, nn.Linear(sizes[-1], 1)), nn.Linear(k, 1, bias=False)
    optimizer = torch.optim.Adam(nn.ModuleList([V, w, network, p]).parameters(), fused=True)

    def epoch() -> None:
        for chosen in torch.randperm(len(y)).split(batch_size):
            u = V(j[chosen]) * x[chosen, :, None]
            if u.shape[1] > F:  # some fields have several entries
                fields = f[chosen, :, None].expand_as(u)
                u = torch.zeros(len(chosen), F, k).scatter_add(1, fields, u)
            e = (u.sum(1).square() - u.square().sum(1)) / 2
            score = (w(j[chosen]) * x[chosen, :, None]).sum(1) + p(e) + network(u.flatten(1))
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(score[:, 0], y[chosen]).backward()
            optimizer.step()

    return epoch


def epochs(folder: Path, validation: bool) -> None:
    def line(name: str, X, y: np.ndarray) -> list[str]:
        rows, y = handfm.Encoder().fit_transform(X), y == y[0]
        size = min(max(len(y) // 100, 32), 256)  # what "auto" comes to
        ours = handfm.DeepFMClassifier(batch_size=size, max_epochs=8, early_stopping=False)
        theirs, marks = torch_epoch(rows, y, ours, size), []

        def take_turns(*_) -> None:
            start = time.process_time()
            theirs()
            marks.append((start, time.process_time()))

        ours.fit(rows, y, callbacks=[take_turns])
        starts, ends = np.transpose(marks)  # the first epoch of each is left out, as a warm-up
        times = np.column_stack((ends[1:] - starts[1:], starts[1:] - ends[:-1]))
        speed = f"{1e6 * np.median(times[:, 1]) / len(y):.1f} µs"
        return [name, rows.n_fields, size, speed, spread(times[:, 0] / times[:, 1], ".1f", "×")]

    tables = {name: read(folder, name)[:2] for name in ("spambase", "magic", "Coupon", "Bank")}
    tables["Flights"] = handfm.datasets.load_flights()
    header = ("Table", "Fields", "Batch size", "Our time for a row", "Speed relative to PyTorch")
    print_table(header, (line(name, *table) for name, table in tables.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=["losses", "epochs"])
    parser.add_argument("--validation", action="store_true", help="Score no test row.")
    options = parser.parse_args()
    for table in (losses, epochs):
        if not options.only or table.__name__ in options.only:
            table(options.folder, options.validation)
