"""The one training loop, for every model, loss and backend."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from handfm import metrics, reference
from handfm.data.rows import Array
from handfm.estimators import backends, defaults
from handfm.estimators.backends import Examples
from handfm.estimators.progress import Progress
from handfm.estimators.settings import METRICS
from handfm.estimators.survey import Survey
from handfm.estimators.weights import Arrays, Weights

Record = dict[str, float]
HIGHER_IS_BETTER = ("auc", "accuracy")
RUNAWAY = 100  # a loss this many times that of the start is divergence, finite or not


class DivergenceError(FloatingPointError, ValueError):
    """The steps were too large, and the parameters grew without bound."""


@dataclass
class Run:
    """How far one call of `fit` has come. A checkpoint holds it, so that it can be finished."""

    first_epoch: int  # how many epochs the model had behind it when the run began
    loss_limit: float = math.inf
    refit: bool = False  # whether it ends by training again with its validation rows too
    best_epoch: int = 0
    best_error: float = math.inf
    best_params: Arrays = field(default_factory=dict)


@dataclass
class Training:
    """Trains `weights` in place. `chunks` is read once for each epoch."""

    settings: Any
    loss: str
    weights: Weights
    chunks: Iterable[Examples]
    survey: Survey
    valid: Examples | None = None

    def run(
        self, run: Run, epochs: int, history: list[Record], after_epoch: Callable[[Record], bool]
    ) -> bool:
        """Train until `run` has had `epochs` epochs or stops improving, and return True.

        If `after_epoch` asks to stop, return False.
        """
        settings, weights = self.settings, self.weights
        last_epoch = run.first_epoch + epochs
        may_stop = settings.early_stopping and self.valid is not None
        progress = Progress(
            settings.verbose, self.survey.n_rows, last_epoch - weights.epochs, may_stop
        )
        while weights.epochs < last_epoch:
            if run.best_params and weights.epochs - run.best_epoch >= settings.patience:
                progress.say(f"Stopped early. The best epoch was {run.best_epoch}.")
                break
            label = f"epoch {weights.epochs + 1}/{last_epoch}"
            mean_loss = self._epoch(weights, progress, label, run.loss_limit)
            record = self._record(mean_loss)
            weights.epochs += 1
            history.append(record)
            if may_stop:
                self._keep_if_best(run, record)
            progress.end_epoch(label, record)
            if after_epoch(record):
                return False
        return True

    def refit(self, epochs: int) -> None:
        """Train from the start for a number of epochs that validation has already chosen."""
        self.pretrain()
        self._plain_epochs(self.weights, epochs, "all rows, epoch")

    def pretrain(self) -> None:
        """Train AFM's w0, w and V as an FM, if the settings ask for that."""
        weights = self.weights
        if weights.model != "afm" or not self.settings.pretrain_epochs:
            return
        # p carries the target's scale in AFM, and V does in FM.
        rescale = math.sqrt(defaults.target_unit(weights, self.settings))
        fm = replace(weights, model="fm", cache={})
        fm.params = {name: weights.params[name] for name in ("w0", "w", "V")}
        fm.state = {name: weights.state[name] for name in fm.params}
        fm.params["V"] *= rescale
        try:
            self._plain_epochs(fm, self.settings.pretrain_epochs, "FM epoch")
        finally:
            fm.params["V"] /= rescale
            fm.reset_optimizer()

    def loss_limit(self) -> float:
        """The mean loss past which a run from here has diverged."""
        rows, y, _ = next(iter(self.chunks))
        scores, y = self._scores(rows[:256]), y[:256]
        with np.errstate(all="ignore"):  # either loss is within 1 of this, or below it
            at_start = np.mean((scores - y) ** 2 if self.loss == "squared" else np.abs(scores))
        # The sample may miss an outlier, which the loss of a constant score does not.
        offset = self.survey.mean - float(self.weights.params["w0"])
        constant = self.survey.variance + offset * offset if self.loss == "squared" else 0.0
        return RUNAWAY * max(float(at_start), constant, self.weights.scales.target**2)

    def _plain_epochs(self, weights: Weights, epochs: int, name: str) -> None:
        progress = Progress(self.settings.verbose, self.survey.n_rows, epochs, may_stop=False)
        while weights.epochs < epochs:
            label = f"{name} {weights.epochs + 1}/{epochs}"
            self._epoch(weights, progress, label, math.inf)
            progress.end_epoch(label, {})
            weights.epochs += 1

    def _epoch(self, weights: Weights, progress: Progress, label: str, limit: float) -> float:
        """One pass over the rows. Returns their mean loss, each taken just before its step."""
        settings = self.settings
        if settings.optimizer != weights.optimizer:
            raise ValueError("optimizer can't change during a fit. Change it between two fits.")
        rule = defaults.rule(weights, settings)
        order_rng, dropout_rng = weights.rng(defaults.ORDER), weights.rng(defaults.DROPOUT)
        summed_loss, summed_weight = 0.0, 0.0
        for chunk in self.chunks:
            chunk = chunk._replace(weight=chunk.weight / defaults.loss_unit(weights, settings))
            steps = backends.stepper(
                weights, rule, self.loss, chunk, settings.backend, settings.n_jobs
            )
            n = len(chunk.rows)
            order = order_rng.permutation(n) if settings.shuffle else np.arange(n)
            work = backends.work_of(weights, np.diff(chunk.rows.indptr))[order]
            for part in backends.slices(work, backends.slice_work(settings.n_jobs)):
                visits = order[part]
                summed_loss += steps(visits, self._masks(weights, dropout_rng, len(visits)))
                if not math.isfinite(summed_loss):
                    raise self._divergence(weights)
                progress.advance(label, len(visits))
            summed_weight += float(chunk.weight.sum())
        # The last steps may have overflowed where no later row looked.
        if not (
            summed_loss / summed_weight <= limit and weights.are_finite(self.survey.counts > 0)
        ):
            raise self._divergence(weights)
        return summed_loss / summed_weight

    def _masks(self, weights: Weights, rng: np.random.Generator, n: int) -> Array | None:
        if weights.model != "afm" or self.settings.dropout == 0:
            return None
        p = weights.params["p"]
        return reference.afm.dropout_mask(rng, (n, len(p)), self.settings.dropout).astype(p.dtype)

    def _record(self, mean_loss: float) -> Record:
        standard = METRICS[self.loss][0]
        train_value = mean_loss if self.loss == "logistic" else math.sqrt(2 * mean_loss)
        record = {"epoch": self.weights.epochs + 1, f"train_{standard}": train_value}
        if self.valid is not None:
            scores = self._scores(self.valid.rows)
            if not np.isfinite(scores).all():
                raise self._divergence(self.weights)
            for name in dict.fromkeys([standard, self.settings.metric or standard]):
                record[f"valid_{name}"] = measure(name, self.valid, scores)
        return record

    def _keep_if_best(self, run: Run, record: Record) -> None:
        metric = self.settings.metric or METRICS[self.loss][0]
        error = record[f"valid_{metric}"] * (-1 if metric in HIGHER_IS_BETTER else 1)
        if run.refit and self.valid is not None and metric == METRICS[self.loss][0]:
            toll = defaults.toll(self.weights.epochs, len(self.valid.y))
            # With normal errors, the log loss of a regressor is log(RMSE) and a constant.
            error = error + toll if metric == "log_loss" else error * math.exp(min(toll, 100))
        if error < run.best_error:
            run.best_params = {}  # free the old copy first; if cut short, the model is the best
            run.best_epoch, run.best_error = self.weights.epochs, error
            run.best_params = {name: theta.copy() for name, theta in self.weights.params.items()}

    def _scores(self, rows: Any) -> Array:
        return backends.scores(self.weights, rows, self.settings.backend, self.settings.n_jobs)

    def _divergence(self, weights: Weights) -> DivergenceError:
        rate = defaults.learning_rate(self.settings)
        return DivergenceError(
            f"Training diverged in epoch {weights.epochs + 1}, with learning_rate={rate:g} and "
            f"optimizer={self.settings.optimizer!r}. Scale the columns and the target to about 1 "
            "(a table and the default optimizer do that for you), or lower learning_rate."
        )


def measure(metric: str, examples: Examples, scores: Array) -> float:
    """A metric of raw scores."""
    _, y, weight = examples
    if metric == "log_loss":  # from the scores, which keep what a probability would round off
        return float(np.average(np.logaddexp(0, -y * scores), weights=weight))
    predictions = np.where(scores > 0, 1.0, -1.0) if metric == "accuracy" else scores
    return float(getattr(metrics, metric)(y, predictions, weight))
