"""The training loop, which every estimator uses. `train` reads from top to bottom.

1. Split the data into a training set and a validation set.
2. Initialize the parameters.
3. Run epochs until the validation error stops improving, and go back to the best epoch.
4. Train a linear baseline, and keep it if the interactions do not improve on it.
5. Refit: train again on all the rows, for the number of epochs that validation chose.

The loop does not know which model, loss or solver it has. `solvers/base.py` is all that it uses.
"""

from __future__ import annotations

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

NEGLIGIBLE = 1e-3  # a change of the validation error by less than this share does not matter

Record = dict[str, Any]  # one epoch's figures, such as {"epoch": 3, "valid_log_loss": 0.41}
S = TypeVar("S")
W = TypeVar("W", bound=BaseWeights)


@dataclass
class EarlyStopping:
    """The best epoch of a running fit. A checkpoint holds this, so that the fit can be finished."""

    first_epoch: int  # how many epochs the model had had when this fit began
    refit: bool = False  # whether the fit ends with a refit
    digest: str = ""  # a hash of its data, if known, so that it is never finished on other data
    best_epoch: int = 0
    best_error: float = math.inf
    best_params: Arrays = field(default_factory=dict)

    def update(self, weights: BaseWeights, error: float) -> None:
        """Keep a copy of the parameters if this error is the lowest so far."""
        if error < self.best_error:
            # The old copy's memory is reused. If Ctrl-C cuts that short, `weights` are the best.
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
    running: EarlyStopping | None = None  # set while a fit has not come to its end


class OtherDataError(ValueError):
    """A checkpoint is to be finished on data that its fit did not have."""


def will_refit(
    hyperparameters: LoopHyperparameters, has_eval_set: bool, previous: FittedState | None
) -> bool:
    """Return whether a fit that has a validation set ends by training on that set too."""
    if previous is not None and previous.running is not None:
        return previous.running.refit
    if hyperparameters.refit == "auto":  # a later warm start will validate on the same rows
        return not has_eval_set and not hyperparameters.warm_start
    if hyperparameters.refit and previous is not None:
        raise ValueError(
            f"{setting('refit', True)} trains again from the beginning, which would lose the model "
            f"that is being continued. Use {setting('refit', False)}, or fit a new model."
        )
    return bool(hyperparameters.refit)


def train(
    schema: Any,
    data: Any,
    validation_set: Any,
    make_solver: Callable[..., Solver],
    hyperparameters: LoopHyperparameters,
    previous: FittedState | None,
    on_start: Callable[[FittedState], None],
    after_epoch: Callable[[Record], bool],
) -> FittedState:
    """Train a new model, continue the `previous` one, or finish its fit if it is a checkpoint.

    `data` is a `Dataset` or `Interactions`, and so is `validation_set` unless it is None.
    `make_solver` takes the hyperparameters and the two sets. `on_start` gets the new state as soon
    as it has weights. `after_epoch` runs the callbacks, and returns True to stop.
    Even after Ctrl-C, that state ends with the parameters of the best epoch.
    """
    verbose, unfinished = hyperparameters.verbose, previous.running if previous else None
    refit = will_refit(hyperparameters, validation_set is not None, previous)

    # 1. Split. If the rows are too few for a validation set, all `max_epochs` are run.
    training_set = all_rows = data
    if validation_set is not None and refit:
        all_rows = data.followed_by(validation_set)
    elif validation_set is None and hyperparameters.early_stopping:
        how = hyperparameters.validation_fraction, hyperparameters.hold_out
        training_set, validation_set = data.split(*how, hyperparameters.random_state) or (
            data,
            None,
        )
    validates = validation_set is not None

    # 2. Initialize.
    solver = make_solver(hyperparameters, training_set, validation_set)
    if unfinished and unfinished.digest not in ("", solver.digest):
        raise OtherDataError("The checkpoint's fit had other rows, or another metric or split.")
    solver.initialize(previous.weights if previous else None)
    state = FittedState(schema, solver.weights, best_epoch=solver.weights.epochs)
    state.history = previous.history[: solver.weights.epochs] if previous else []
    if previous and unfinished:
        stopping = replace(unfinished, best_params=dict(unfinished.best_params))
        state.passes, state.best_epoch = list(previous.passes), previous.best_epoch
    else:
        stopping = EarlyStopping(solver.weights.epochs, refit and validates, solver.digest)
    state.running = stopping
    on_start(state)
    loop = _Loop(hyperparameters, state.passes)

    chosen = solver  # this becomes the linear baseline, if that is better
    try:
        if previous is None:
            loop.run_stages(solver.pretraining())

        # 3. Run epochs, with early stopping.
        for record in loop.run_until_no_gain("training", solver, stopping, validates):
            state.history.append(record)
            state.best_epoch = stopping.best_epoch or solver.weights.epochs
            if after_epoch(record):
                return state

        # 4. Compare a new model with a linear baseline, on the same split.
        is_new = previous is None or (unfinished is not None and unfinished.first_epoch == 0)
        if is_new and stopping.best_epoch and (baseline := solver.linear_baseline()):
            linear = EarlyStopping(0, stopping.refit)
            history = loop.train_linear_baseline(baseline, stopping.best_error, linear)
            is_better = linear.best_error < stopping.best_error
            verdict = "is better, and is kept" if is_better else "is no better"
            report(verbose, f"The linear baseline {verdict}.")
            if is_better:
                chosen, stopping = baseline, linear
                state.history, state.best_epoch = history, linear.best_epoch

        # 5. Refit. The copy of the best epoch is kept to the end, in case of Ctrl-C.
        if stopping.refit:
            stopping.restore_best(chosen.weights)
            final, n_epochs = chosen.for_refit(all_rows, state.best_epoch)
            loop.run_stages(final.pretraining())
            loop.run("refit", final, n_epochs)
            loop.run_stages(final.finishing())
            stopping.best_params = {}
        return state
    finally:
        stopping.restore_best(chosen.weights)
        if chosen is not solver:
            solver.adopt(chosen)
        solver.close()
        state.running = None


@dataclass
class _Loop:
    """Runs the epochs of each stage, reports them, and adds them to `passes`."""

    hyperparameters: LoopHyperparameters
    passes: list[Record]

    def epochs(
        self, stage: str, solver: Solver, last_epoch: int, validates: bool
    ) -> Iterator[tuple[Record, float]]:
        """Run one epoch at a time up to the last, and yield its record and its validation error."""
        weights, verbose = solver.weights, self.hyperparameters.verbose
        may_stop = validates and self.hyperparameters.early_stopping
        progress = Progress(verbose, solver.n_rows, last_epoch - weights.epochs, may_stop)
        prefix = "" if stage == "training" else f"{stage}, "
        while weights.epochs < last_epoch:
            progress.label = f"{prefix}epoch {weights.epochs + 1}/{last_epoch}"
            figures, error = solver.epoch(progress), math.inf
            weights.epochs += 1
            if validates:
                validation_figures, error = solver.validate()
                figures |= validation_figures
            progress.end_epoch(figures)
            record = {"epoch": weights.epochs} | figures
            self.passes.append({"stage": stage} | record)
            yield record, error

    def run(self, stage: str, solver: Solver, n_epochs: int) -> None:
        """Run a fixed number of epochs, with no validation."""
        for _ in self.epochs(stage, solver, solver.weights.epochs + n_epochs, validates=False):
            pass

    def run_stages(self, stages: Stages) -> None:
        """Run the extra stages that a solver asks for."""
        with closing(stages):
            for stage, solver, n_epochs in stages:
                self.run(stage, solver, n_epochs)

    def run_until_no_gain(
        self, stage: str, solver: Solver, stopping: EarlyStopping, validates: bool
    ) -> Iterator[Record]:
        """Yield each epoch's record, until `patience` epochs bring no gain or `max_epochs` end."""
        hyperparameters, weights = self.hyperparameters, solver.weights
        last_epoch = stopping.first_epoch + hyperparameters.max_epochs
        epochs = self.epochs(stage, solver, last_epoch, validates)
        while (
            not stopping.best_epoch
            or weights.epochs - stopping.best_epoch < hyperparameters.patience
        ):
            if (result := next(epochs, None)) is None:
                return
            record, error = result
            if validates and hyperparameters.early_stopping:
                stopping.update(weights, error)
            yield record
        report(hyperparameters.verbose, f"Stopped early. The best epoch was {stopping.best_epoch}.")

    def train_linear_baseline(
        self, baseline: Solver, error_to_beat: float, stopping: EarlyStopping
    ) -> list[Record]:
        """Train the baseline for as long as it may still improve usefully on `error_to_beat`.

        Its gains shrink from epoch to epoch. So it gives up when even the gain of its last two
        epochs, repeated once for each epoch so far, would not be enough.
        """
        history, errors, last_epoch = [], [], self.hyperparameters.max_epochs
        for record, error in self.epochs("linear baseline", baseline, last_epoch, validates=True):
            history.append(record)
            errors.append(error)
            stopping.update(baseline.weights, error)
            needed = max(stopping.best_error - error_to_beat, NEGLIGIBLE * abs(error_to_beat))
            if len(errors) > 2 and (errors[-3] - errors[-1]) * len(errors) <= needed:
                break
        return history
