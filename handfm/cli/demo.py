"""Train a linear model, FM, FFM, AFM and DeepFM on real flights, and compare them."""

import argparse
import sys
import time
from typing import Any

import numpy as np

from handfm import datasets, metrics
from handfm.cli import flags
from handfm.encoding import frames
from handfm.encoding.encoder import Encoder
from handfm.estimators.classes import AFMClassifier, DeepFMClassifier, FFMClassifier, FMClassifier

MAX_EPOCHS = 12
FOOTNOTE = """
The speed is that of the median epoch on one thread, with validation and without compilation.
The test flights are from days that the models have seen, so this is no forecast.
Data: US Bureau of Transportation Statistics, by way of Hadley Wickham's nycflights13 (CC0)."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", **flags.COUNT, help="Use only the first N flights.")
    flags.add_hyperparameters(parser, ["backend"])


def run(args: argparse.Namespace) -> None:
    table, late = datasets.load_flights()
    numbers = np.arange(len(late))[: args.rows]
    if len(numbers) < 100:
        raise ValueError("--rows must be at least 100, so that both sets have late flights.")
    train, test = numbers[numbers % 10 > 1], numbers[numbers % 10 <= 1]
    encoder = Encoder()
    X = encoder.fit_transform(frames.take(table, train))
    X_test = encoder.transform(frames.take(table, test))
    shared: dict[str, Any] = {"max_epochs": MAX_EPOCHS, "random_state": 0}
    shared |= flags.given_hyperparameters(args, FMClassifier)
    models = {
        "linear": FMClassifier(**shared).set_params(linear_only=list(table)),
        "FM": FMClassifier(**shared),
        "FFM": FFMClassifier(**shared),
        "AFM": AFMClassifier(**shared),
        "DeepFM": DeepFMClassifier(**shared),
    }

    print("Will a flight from New York arrive more than 15 minutes late?")
    print(f"{len(train):,} flights to train on, {len(test):,} to test on: {', '.join(table)}.\n")
    sys.stdout.flush()
    print("The first run also compiles each model, which takes a while.\n", file=sys.stderr)
    print(f"{'model':<6}  {'test AUC':>8}  {'log loss':>8}  {'epochs':>6}  {'rows/second':>13}")
    for name, model in models.items():
        speed = _fit_and_time(model, X, late[train])
        probability = model.predict_proba(X_test)[:, 1]
        auc, loss = metrics.auc(late[test], probability), metrics.log_loss(late[test], probability)
        epochs = len(model.history_)
        print(f"{name:<6}  {auc:>8.4f}  {loss:>8.4f}  {epochs:>6}  {speed:>13,.0f}", flush=True)
    print(FOOTNOTE)


def _fit_and_time(model: Any, X: Any, y: Any) -> float:
    """Fit, and return the rows per second. The first epoch compiles, so it is not timed."""
    ends: list[float] = []
    model.fit(X, y, callbacks=[lambda *_: ends.append(time.perf_counter())])
    valid_share = model.validation_fraction if "valid_log_loss" in model.history_[0] else 0
    return len(y) * (1 - valid_share) / float(np.median(np.diff(ends)))
