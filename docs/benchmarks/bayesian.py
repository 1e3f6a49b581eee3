"""ALS and Gibbs sampling beside SGD, libFM and myFM, as Markdown tables.

    python docs/benchmarks/bayesian.py accuracy FOLDER    those of bayesian.md
    python docs/benchmarks/bayesian.py speed FOLDER       those of speed.md, in about two minutes

accuracy.md lists the folder's files. libFM runs if it is on the PATH, and myFM if it is
installed. Both get our encoder's rows, and a group of priors for each column.
"""

import argparse
import contextlib
import importlib.util
import io
import shutil
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from accuracy import SEEDS, _movielens, _tables, mean_and_range
from measuring import cpu_timed, print_table, run, spread
from sklearn.datasets import dump_svmlight_file
from threadpoolctl import threadpool_limits

import handfm
from handfm import Encoder, Rows, metrics

PEER_SWEEPS = 200  # ours are the default, 100
TIMED_SWEEPS, ROUNDS = 12, 7
Z_90 = 1.6449  # nine tenths of a normal distribution are within this many standard deviations


def columns_of(train: Rows, test: Rows) -> np.ndarray:
    columns = np.zeros(train.n_features, int)
    for rows in (train, test):
        columns[rows.indices] = rows.fields
    return columns


def libfm(train: Rows, y, test: Rows, k: int, sweeps: int, seed: int):
    """Its predictions, and when each sweep ended."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part, rows, targets in (("train", train, y), ("test", test, y[: len(test)])):
            dump_svmlight_file(rows.tocsr(), targets, str(folder / part))
        np.savetxt(folder / "groups", columns_of(train, test), "%d")
        command = f"libFM -task r -method mcmc -dim 1,1,{k} -iter {sweeps} -seed {seed + 1}"
        files = "-train train -test test -meta groups -out predictions"
        lines = run(f"{command} {files}".split(), folder).lines
        return np.loadtxt(folder / "predictions"), [at for at, line in lines if "#Iter" in line]


def myfm(train: Rows, y, test: Rows, k: int, sweeps: int, seed: int):
    ends = []

    def note(*_):
        ends.append(time.process_time())
        return False, None

    with contextlib.redirect_stderr(io.StringIO()):  # its progress bar
        from myfm import MyFMRegressor

        model, groups = MyFMRegressor(k, random_seed=seed), columns_of(train, test).tolist()
        options = {"n_iter": sweeps, "n_kept_samples": sweeps - 5, "grouping": groups}
        model.fit(train.tocsr(), y, callback=note, **options)
    return model.predict(test.tocsr().astype(float)), ends


def peers() -> dict:
    found = {"libFM": shutil.which("libFM"), "myFM": importlib.util.find_spec("myfm")}
    return {name: peer for name, peer in (("libFM", libfm), ("myFM", myfm)) if found[name]}


def ratings(folder: Path) -> Iterator[tuple]:
    """MovieLens u1, with ids alone and with attributes: a name, training and test parts."""
    (train, y), (test, truth) = (_movielens(folder, part) for part in ("u1.base", "u1.test"))
    yield "Ids", train[["user", "item"]], y, test[["user", "item"]], truth
    yield "With attributes", train, y, test, truth


def encoded(train, test) -> tuple[Rows, Rows]:
    encoder = Encoder().fit(train)
    return encoder.transform(train), encoder.transform(test)


def rating_errors(name: str, train, y, test, truth) -> list[str]:
    def cell(predictions) -> str:
        return mean_and_range([metrics.rmse(truth, np.clip(p, 1, 5)) for p in predictions])

    def fits(kind, solver: str) -> list:
        return [kind(n_factors=10, solver=solver, random_state=s).fit(train, y) for s in SEEDS]

    sampled = [f.predict(test, return_std=True) for f in fits(handfm.FMRegressor, "gibbs")]
    inside = np.mean([np.abs(truth - mean) < Z_90 * std for mean, std in sampled])
    line = [name, cell(mean for mean, _ in sampled), f"{inside:.1%}"]
    X, X_test = encoded(train, test)
    for peer in peers().values():
        line.append(cell(peer(X, y, X_test, 10, PEER_SWEEPS, seed)[0] for seed in SEEDS))
    others = (
        (handfm.FFMRegressor, "gibbs"),
        (handfm.FMRegressor, "als"),
        (handfm.FMRegressor, "sgd"),
    )
    return line + [cell(fit.predict(test) for fit in fits(*other)) for other in others]


def class_scores(folder: Path) -> Iterator[list[str]]:
    for name, table, y in _tables(folder):
        is_test = np.arange(len(y)) % 10 < 2
        for kind in (handfm.FMClassifier, handfm.FFMClassifier):
            line = [f"{name}, {kind.__name__.removesuffix('Classifier')}"]
            for solver in ("gibbs", "als", "sgd"):
                model = kind(solver=solver, random_state=0).fit(table[~is_test], y[~is_test])
                p = model.predict_proba(table[is_test])
                figures = (measure(y[is_test], p) for measure in (metrics.auc, metrics.log_loss))
                line.append("{:.4f} / {:.4f}".format(*figures))
            yield line


def accuracy(folder: Path) -> None:
    if (folder / "u1.base").exists():
        header = ("Test RMSE", "Gibbs", "In the 90% interval", *peers(), "FFM, Gibbs", "ALS", "SGD")
        print_table(header, (rating_errors(*case) for case in ratings(folder)))
    print_table(("Test AUC / log loss", "Gibbs", "ALS", "SGD"), class_scores(folder))


def sampler(k: int, sweeps: int) -> handfm.FMRegressor:
    return handfm.FMRegressor(solver="gibbs", n_factors=k, max_epochs=sweeps, random_state=0)


def sweep_times(name: str, train, y, test, k: int) -> list[str]:
    """Each contender's time is the median gap between the ends of its sweeps."""
    X, few = encoded(train, test[:10])  # libFM scores the test rows in each sweep

    def ours() -> list[float]:
        ends = []
        note = [lambda *_: ends.append(time.process_time())]
        sampler(k, TIMED_SWEEPS).fit(train, y, callbacks=note)
        return ends

    def one_round() -> list[float]:
        theirs = (peer(X, y, few, k, TIMED_SWEEPS, 0)[1] for peer in peers().values())
        return [1000 * np.median(np.diff(ends)) for ends in (ours(), *theirs)]

    times = np.array([one_round() for _ in range(ROUNDS)])  # (rounds, contenders)
    ratio = spread(times[:, 1:].min(axis=1) / times[:, 0], ".1f", "×") if peers() else ""
    return [f"{name}, k={k}", *(f"{ms:.1f}" for ms in np.median(times, axis=0)), ratio]


def growth(name: str, train, y) -> list[str]:
    """A whole fit, on the rows and on ten copies of them. NumPy holds all the memory."""
    noise = np.random.default_rng(0).normal(0, 0.01, 10 * len(y))  # `fit` would merge exact copies
    sizes = (train, y), (train.iloc[np.tile(np.arange(len(y)), 10)], np.tile(y, 10) + noise)
    ratios, peaks = [], []
    for _ in range(ROUNDS):
        once, tenfold = (cpu_timed(sampler(10, 30).fit, *size) for size in sizes)
        ratios.append(tenfold / once)
    for size in sizes:
        tracemalloc.start()
        sampler(10, 3).fit(*size)
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    memory = f"{peaks[1] / peaks[0]:.1f}× ({peaks[0]:.0f} to {peaks[1]:.0f} MB)"
    return [name, spread(ratios, ".1f", "×"), memory]


def speed(folder: Path) -> None:
    cases = list(ratings(folder))
    lines = (sweep_times(*case[:4], k) for case in cases for k in (10, 32))
    print_table(("Milliseconds a sweep", "handfm", *peers(), "Against the faster"), lines)
    print_table(("Ten times the rows", "Time", "Memory"), (growth(*case[:3]) for case in cases))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parts = {"accuracy": accuracy, "speed": speed}
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    with threadpool_limits(1):
        parts[options.part](options.folder)
