"""The training loop, which every estimator uses. `Training.run` reads from top to bottom.

1. Split the data into a training set and a validation set.
2. Initialize the parameters, and pretrain them if the model asks for that.
3. Run epochs until the validation error stops improving, and go back to the best epoch.
4. Train a linear baseline, and keep it if the interactions do not improve on it.
5. Refit: train again on all the rows, for the number of epochs that validation chose. The solver
   may add to that, as SGD does with one slower epoch and a calibration of the bias.
6. Prepare the model for ids that it has never seen.

The loop does not know which model, loss or solver it has. It uses only `solvers/base.py`.
By default they are the estimator's own model, the log loss or squared error, and `solvers/sgd.py`.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np

from handfm.data.messages import setting
from handfm.reference.batch import Arrays
from handfm.solvers.base import BaseWeights, Solver, Stages
from handfm.solvers.hyperparameters import LoopHyperparameters
from handfm.solvers.progress import Progress, report

NEGLIGIBLE = 1e-3  # the linear baseline does not go on for a smaller share of the validation error

Record = dict[str, Any]  # one epoch's metrics, such as {"epoch": 3, "valid_log_loss": 0.41}
S = TypeVar("S")
W = TypeVar("W", bound=BaseWeights)


@dataclass
class EarlyStopping:
    """The best epoch of a running fit. A checkpoint holds this, so that the fit can be finished."""

    first_epoch: int  # how many epochs the model had had when this fit began
    refit: bool = False  # whether the fit ends with a refit
    digest: str = ""  # a hash of its data, so that it is never finished on other data
    best_epoch: int = 0  # counted from 1, and 0 until an epoch has been validated
    best_error: float = math.inf
    best_params: Arrays = field(default_factory=dict)

    def update(self, weights: BaseWeights, error: float) -> None:
        """Keep a copy of the parameters if this error is the lowest so far."""
        if error < self.best_error:
            # The old copy's memory is reused. A half-written copy must never be restored.
            kept, self.best_params = self.best_params, {}
            self.best_epoch, self.best_error = weights.epochs, error
            for name, theta in weights.params.items():
                kept[name] = kept[name] if name in kept else np.empty(theta.shape, theta.dtype)
                kept[name][...] = theta
            self.best_params = kept

    def restore_best(self, weights: BaseWeights) -> None:
        for name, theta in self.best_params.items():
            weights.params[name][...] = theta


@dataclass
class FittedState(Generic[S, W]):
    """Everything that an estimator has learnt. Predictions and saved files come from this alone."""

    schema: S  # how the input is read. The training loop only carries it along
    weights: W
    history: list[Record] = field(default_factory=list)  # the epochs that chose the model
    best_epoch: int = 0
    passes: list[Record] = field(default_factory=list)  # every epoch of the last fit, by stage
    unfinished_fit: EarlyStopping | None = None  # set during a fit, and so in a checkpoint
    sample: Any = None  # some training rows, until the means that centre explanations are measured


class OtherDataError(ValueError):
    """A checkpoint is to be finished on data that its fit did not have."""


def will_refit(
    hyperparameters: LoopHyperparameters, has_eval_set: bool, previous: FittedState | None
) -> bool:
    """Return whether a fit that has a validation set ends by training on that set too."""
    if previous is not None and previous.unfinished_fit is not None:
        return previous.unfinished_fit.refit
    if hyperparameters.refit == "auto":  # with warm_start, later fits need a validation set too
        return not has_eval_set and not hyperparameters.warm_start
    if hyperparameters.refit and previous is not None:
        raise ValueError(
            f"{setting('refit', True)} trains again from the beginning, which would lose the model "
            f"that is being continued. Use {setting('refit', False)}, or fit a new model."
        )
    return bool(hyperparameters.refit)


@dataclass
class Training:
    """One call of `fit`. It trains a new model, continues `previous`, or finishes its fit.

    `after_epoch` runs the callbacks, and returns True to stop. `state` exists as soon as there are
    weights, and even after Ctrl-C it ends with the parameters of the best epoch.
    """

    hyperparameters: LoopHyperparameters
    make_solver: Callable[..., Solver]  # of the hyperparameters, training set and validation set
    previous: FittedState | None
    after_epoch: Callable[[FittedState, Record], bool]
    state: FittedState = field(init=False)

    def run(self, schema: Any, data: Any, validation_set: Any) -> FittedState:
        """`data` is a `Dataset` or `Interactions`. So is `validation_set`, if the user gave one."""
        given, previous = self.hyperparameters, self.previous
        refit = will_refit(given, validation_set is not None, previous)

        # 1. Split. If the rows are too few for a validation set, all `max_epochs` are run.
        training_set = all_rows = data
        if validation_set is not None and refit:
            all_rows = data.followed_by(validation_set)
        elif validation_set is None and given.early_stopping:
            parts = data.split(given.validation_fraction, given.hold_out, given.random_state)
            training_set, validation_set = parts or (data, None)

        # 2. Initialize.
        solver = chosen = self.make_solver(given, training_set, validation_set)
        stopping = self._initialize(schema, solver, refit and validation_set is not None)
        state = self.state
        try:
            if previous is None:
                self._run_stages(solver.pretraining())

            # 3. Run epochs until `patience` of them bring no gain, or `max_epochs` are done.
            if not self._run_with_early_stopping(solver, stopping):
                return state  # a callback has stopped the fit

            # 4. Compare a new model with a linear baseline, on the same split.
            is_first_fit = previous is None or (
                previous.unfinished_fit and stopping.first_epoch == 0
            )
            if is_first_fit and stopping.best_epoch and (baseline := solver.linear_baseline()):
                linear, history = self._run_linear_baseline(baseline, stopping)
                if linear.best_error < stopping.best_error:
                    chosen, stopping = baseline, linear
                    state.history, state.best_epoch = history, linear.best_epoch
                verdict = "is better, and is kept" if chosen is baseline else "is no better"
                report(given.verbose, f"The linear baseline {verdict}.")

            # 5. Refit, in the same memory. After Ctrl-C, the copy of the best epoch is restored.
            if stopping.refit:
                if not stopping.best_epoch:  # without early stopping, the last epoch is the best
                    stopping.update(chosen.weights, 0.0)
                stopping.restore_best(chosen.weights)  # a solver may carry a part of it over
                self._run_stages(chosen.refit(all_rows, state.best_epoch))
                stopping.best_params = {}  # the refit is complete, so nothing is to be restored
        finally:
            stopping.restore_best(chosen.weights)
            solver.finish(chosen)
            state.unfinished_fit = None
            if given.early_stopping:
                state.weights.validated_epochs = state.best_epoch

        # 6. Cold start.
        solver.cold_start(is_final=given.early_stopping)
        return state

    def _initialize(self, schema: Any, solver: Solver, refit: bool) -> EarlyStopping:
        """Make the weights and the new state. A checkpoint's early stopping goes on as it was."""
        previous = self.previous
        unfinished = previous.unfinished_fit if previous else None
        if previous and unfinished and not solver.has_data_of(unfinished.digest, previous.weights):
            raise OtherDataError("The checkpoint's fit had other rows, or another metric or split.")
        solver.initialize(previous.weights if previous else None)
        epochs = solver.weights.epochs
        state = FittedState(schema, solver.weights, previous.history[:epochs] if previous else [])
        state.unfinished_fit, state.best_epoch = EarlyStopping(epochs, refit, solver.digest), epochs
        if previous and unfinished:
            state.unfinished_fit = replace(unfinished, best_params=dict(unfinished.best_params))
            state.passes, state.best_epoch = list(previous.passes), previous.best_epoch
        self.state = state
        return state.unfinished_fit

    def _run_with_early_stopping(self, solver: Solver, stopping: EarlyStopping) -> bool:
        """Run the main epochs, and return False if a callback stopped them."""
        given, weights = self.hyperparameters, solver.weights
        epochs = self._epochs("training", solver, stopping.first_epoch + given.max_epochs)
        while not stopping.best_epoch or weights.epochs < stopping.best_epoch + given.patience:
            if (result := next(epochs, None)) is None:
                return True  # `max_epochs` are done
            record, error = result
            if given.early_stopping:
                stopping.update(weights, error)
            self.state.history.append(record)
            self.state.best_epoch = stopping.best_epoch or weights.epochs
            if self.after_epoch(self.state, record):
                return False
        report(given.verbose, f"Stopped early. The best epoch was {stopping.best_epoch}.")
        return True

    def _run_linear_baseline(
        self, baseline: Solver, to_beat: EarlyStopping
    ) -> tuple[EarlyStopping, list[Record]]:
        """Train the baseline for as long as it may still get usefully below the model's error.

        Its gains shrink from epoch to epoch. So a generous estimate of all that it can still gain
        is its gain over the last two epochs, times the number of epochs so far.
        """
        stopping, history, errors = EarlyStopping(0, to_beat.refit), [], []
        last_epoch, target = self.hyperparameters.max_epochs, to_beat.best_error
        for record, error in self._epochs("linear baseline", baseline, last_epoch):
            history.append(record)
            errors.append(error)
            stopping.update(baseline.weights, error)
            needed = max(stopping.best_error - target, NEGLIGIBLE * abs(target))
            attainable = (errors[-3] - errors[-1]) * len(errors) if len(errors) > 2 else math.inf
            if attainable <= needed:
                break
        return stopping, history

    def _run_stages(self, stages: Stages) -> None:
        """Run stages that have a fixed number of epochs."""
        with closing(stages):
            for stage, solver, n_epochs in stages:
                for _ in self._epochs(stage, solver, solver.weights.epochs + n_epochs):
                    pass  # nothing can stop such a stage early

    def _epochs(self, stage: str, solver: Solver, last: int) -> Iterator[tuple[Record, float]]:
        """Run every pass of a fit. Yield its record, and its validation error or else infinity."""
        given, weights = self.hyperparameters, solver.weights
        validates = solver.validation_set is not None
        may_stop = validates and given.early_stopping
        progress = Progress(given.verbose, solver.n_rows, last - weights.epochs, may_stop)
        prefix = "" if stage == "training" else f"{stage}, "
        while weights.epochs < last:
            progress.label = f"{prefix}epoch {weights.epochs + 1}/{last}"
            train_metrics = solver.epoch(progress)
            weights.epochs += 1
            valid_metrics, error = solver.validate() if validates else ({}, math.inf)
            progress.end_epoch(train_metrics | valid_metrics)
            record = {"epoch": weights.epochs} | train_metrics | valid_metrics
            self.state.passes.append({"stage": stage} | record)
            yield record, error
