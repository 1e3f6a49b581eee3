"""The one `fit`: input → rows, rows → solver, weights → estimator."""

from __future__ import annotations

import hashlib
import math
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from handfm.data.examples import Examples
from handfm.data.messages import either, setting
from handfm.data.rows import Array, Rows
from handfm.data.survey import Survey
from handfm.estimators import targets
from handfm.estimators.base import Transaction, draw_seed
from handfm.estimators.epochs import Callback, Record, Run, race, run_epochs
from handfm.estimators.fitted import Fitted
from handfm.estimators.reading import Schema
from handfm.estimators.sources import Chunks, Source, Stream
from handfm.losses import HIGHER_IS_BETTER
from handfm.solvers.base import Solver
from handfm.solvers.progress import Progress
from handfm.solvers.sgd.defaults import pair_margin
from handfm.solvers.weights import STATE_ARRAYS, Weights, require_room

ROWS_FOR_SCALES = 1000  # until `partial_fit` has had this many, each call revises the scales
RUNAWAY = 100  # a loss this many times that of the start is divergence, finite or not
BACKUP_IN_MEMORY = 2**24  # bytes. A larger backup goes to disk, so continuing needs no more room


class Data(NamedTuple):
    """What one call learns from."""

    schema: Schema
    classes: Array | None
    train: Chunks
    valid: Examples | None
    everything: Chunks | None  # `train` and `valid` together, if the model is to end on those
    survey: Survey  # of `train`
    digest: str  # of all that makes two runs the same


@dataclass
class Fitting:
    """One call of `fit` or `partial_fit`. `before` is the state that it continues, if any."""

    estimator: Any
    source: Source
    before: Fitted | None
    transaction: Transaction
    is_partial: bool = False

    def fit(self, eval_set: Any = None, callbacks: Sequence[Callback] = ()) -> None:
        estimator, before = self.estimator, self.before
        self.model, self.loss = estimator._model(), estimator._loss()
        self.sizes = {name: int(getattr(estimator, name)) for name in self.model.sizes}
        self.kind: type[Solver] = estimator._solver()
        if self.kind.needs_all_rows and (self.is_partial or isinstance(self.source, Stream)):
            raise ValueError(
                f"{setting('solver', estimator.solver)} needs all the rows at once. "
                f"{either('Call fit', 'Leave out --stream')}, or use {setting('solver', 'sgd')}."
            )
        self.stops_early = estimator.early_stopping and not self.kind.samples
        if before is not None:
            self._require_same_model(before)
        keeps_seed = before is not None and not isinstance(estimator.random_state, Integral)
        self.seed = (
            before.weights.seed if before and keeps_seed else draw_seed(estimator.random_state)
        )

        data, run = self._data_and_run(eval_set)
        earlier = before.weights if before else None
        solver = self._solver(data.schema, data.train, data.survey, earlier)
        weights = solver.weights
        is_first_run = before is None or (run is not None and run.first_epoch == 0)
        if run is None:
            refit = data.everything is not None
            run = Run(weights.epochs, self._loss_limit(solver), refit, digest=data.digest)
        estimator._fitted = fitted = Fitted(data.schema, weights, data.classes, run=run)
        fitted.history = before.history[: weights.epochs] if before else []
        fitted.best_epoch = run.best_epoch or weights.epochs
        fitted.target_name = self.source.target_name or (before.target_name if before else None)
        if before is None:
            solver.pretrain()

        may_stop = self.stops_early and data.valid is not None
        ended = run_epochs(
            estimator,
            lambda progress, label: self._epoch(solver, data.valid, run, progress, label),
            *(1 if self.is_partial else estimator.max_epochs, data.survey.n_rows, may_stop),
            callbacks,
        )
        is_linear = False
        if ended and may_stop and is_first_run and (linear := solver.without_pairs()):
            is_linear = self._prefers(linear, data, run, fitted)
        if ended and run.refit and data.everything is not None:
            del solver, weights, earlier
            if before is not None:  # the checkpoint's run is over: keep nothing to go back to
                vars(before).update(vars(fitted))
                estimator._fitted = fitted = before
                self.transaction.undo.clear()
            self._refit(fitted, data.everything, is_linear)

    # Input to rows.

    def _data_and_run(self, eval_set: Any) -> tuple[Data, Run | None]:
        """The rows and, if they are those of a run that was cut short, that run."""
        before = self.before
        if before is not None and before.run is not None and not self.is_partial:
            run, data = before.run, self._data(eval_set, resumed=before.run)
            if run.digest == data.digest or (
                not run.digest and _are_counted(before.weights, data.survey)
            ):
                return data, replace(run, best_params=dict(run.best_params))
            warnings.warn(
                "The checkpoint's run was on other rows, or had another metric or split. So it is "
                "not finished: the model is trained further on these rows.",
                stacklevel=4,
            )
        return self._data(eval_set, resumed=None), None

    def _data(self, eval_set: Any, resumed: Run | None) -> Data:
        estimator, source, before = self.estimator, self.source, self.before
        refits = resumed.refit if resumed else self._refits(eval_set)
        schema, rows = (
            (before.schema, None)
            if before and resumed
            else source.teach(before.schema if before else None, self._teach)
        )
        if eval_set is not None and refits and not resumed:  # it will learn their categories too
            schema, rows = self._teach(schema, eval_set[0])[0], None
        classes = before.classes if before else estimator._classes(source, rows, self.is_partial)

        def make(X: Any, y: Any, weight: Any) -> Examples:
            is_encoded = rows is not None and X is rows
            own: Rows = X if is_encoded else schema.rows(X, type(estimator).__name__)
            numbers = targets.numbers(targets.flat_target(y, len(own)), classes)
            self.loss.check_targets(numbers)
            return Examples(own, numbers, targets.sample_weights(weight, len(own)))

        chunks = source.examples(rows, make, self.transaction)
        class_weights = estimator._class_weights(classes, chunks)
        train = everything = source.weighted(chunks, class_weights)
        if not any(train):
            raise ValueError("There are no rows, or all have a weight of zero: nothing to learn.")
        valid = None
        if eval_set is not None:
            valid = make(eval_set[0], eval_set[1], None).weighted(class_weights)
            if len(valid.y) == 0 or (estimator.metric == "auc" and np.ptp(valid.y) == 0):
                raise ValueError("eval_set needs rows, and for metric='auc', rows of both classes.")
            everything = source.followed_by(train, valid) if refits else train
        elif self.stops_early and not self.is_partial:
            train, valid = source.split(train, estimator, self.seed, classes is not None) or (
                train,
                None,
            )
        survey = self._survey(schema, train)
        said = [survey.digest, estimator.metric]
        if valid is not None:
            said.append(self._survey(schema, [valid]).digest)
        digest = hashlib.sha256(str(said).encode()).hexdigest()
        all_rows = everything if refits and valid is not None else None
        return Data(schema, classes, train, valid, all_rows, survey, digest)

    def _refits(self, eval_set: Any) -> bool:
        """Whether to end by training from the start, on the validation rows too."""
        estimator = self.estimator
        if self.is_partial or self.kind.samples:
            return False
        if estimator.refit == "auto":  # a later warm start will validate on the same rows
            return eval_set is None and not estimator.warm_start
        if estimator.refit and self.before is not None:
            raise ValueError(
                f"{setting('refit', True)} trains again from the start, which would lose the model "
                f"that is being continued. Use {setting('refit', False)}, or fit afresh."
            )
        return bool(estimator.refit)

    def _teach(self, schema: Schema | None, X: Any) -> tuple[Schema, Rows]:
        if schema is None:
            return Schema.learn(X, self.estimator, self.model, self.source.encoder, self.is_partial)
        return schema.extend(X, self.estimator, self.transaction.undo)

    def _survey(self, schema: Schema, chunks: Chunks) -> Survey:
        columns = self.estimator.linear_only
        survey = Survey(chunks, schema.n_features, lambda rows: schema.features_of(columns, rows))
        self.model.require_short_rows(survey.longest)
        return survey

    def _require_same_model(self, before: Fitted) -> None:
        """Refuse a setting that could not be honoured by weights that are already there."""
        estimator, weights = self.estimator, before.weights
        changed = [name for name, size in self.sizes.items() if weights.sizes.get(name) != size]
        changed += before.schema.changed_settings(estimator)
        changed += ["loss"] * (weights.loss.name != self.loss.name)
        changed += ["solver"] * (bool(weights.draws) != self.kind.samples)
        if weights.model.name != self.model.name:
            changed = ["use_attention"]
        elif self.model.identity != weights.model.identity:
            changed = ["model"]
        if changed:
            afresh = either("with fit and warm_start=False", "without --resume")
            raise ValueError(
                f"{' and '.join(map(setting, changed))} can't change while a model's training "
                f"continues. Go back to what it was, or start again {afresh}."
            )

    # Rows to solver.

    def _solver(
        self, schema: Schema, chunks: Chunks, survey: Survey, earlier: Weights | None
    ) -> Solver:
        """A solver with new or continued weights, which are ready for these rows."""
        estimator, model = self.estimator, self.model
        optimizer = self.kind.optimizer(estimator)
        if earlier is None or model.has_kernel:
            copies = 1 + STATE_ARRAYS[optimizer] + bool(self.stops_early)
            require_room(model.shapes(*schema.shape, self.sizes), schema.dtype, copies)
        if earlier is None:
            weights = Weights.zeros(
                model, self.loss, self.sizes, schema.shape, schema.dtype, optimizer
            )
        else:
            weights = earlier.with_room(*schema.shape, optimizer)
            if np.may_share_memory(weights.counts, earlier.counts):
                self._back_up(
                    earlier, np.union1d(survey.numbers(survey.counts > 0), survey.unpaired)
                )
        weights.seed = self.seed
        solver = self.kind(estimator, weights, chunks, survey, schema.feature_fields)
        solver.start(self._count(weights, survey), earlier)
        return solver

    def _back_up(self, earlier: Weights, features: Array) -> None:
        file = tempfile.SpooledTemporaryFile(BACKUP_IN_MEMORY)  # noqa: SIM115
        self.transaction.enter_context(file)
        best = self.before.run.best_params if self.before and self.before.run else {}
        known = features[features < len(earlier.counts)]
        self.transaction.undo.append(earlier.backed_up(known, best, file))

    def _count(self, weights: Weights, survey: Survey) -> Array:
        """Add the surveyed rows to what the weights know. Returns the features that need a V."""
        is_used = survey.counts > 0
        used = survey.numbers(is_used)
        is_new = weights.counts[used] == 0
        had_no_vector = is_new | ~weights.paired[used]
        weights.magnitudes[used[is_new]] = survey.magnitudes()[is_used][is_new]
        weights.paired[used] = True
        weights.paired[survey.unpaired] = False
        if not _are_counted(weights, survey):  # another epoch of the same rows is no more data
            weights.counts[survey.features] += survey.counts
            if weights.scales.rows < ROWS_FOR_SCALES:
                how = self.estimator.fit_intercept, weights.counts.dtype.name
                weights.scales = weights.loss.with_units(survey.scales(weights.scales), *how)
        weights.digest = survey.digest
        return used[had_no_vector & weights.paired[used]]

    def _loss_limit(self, solver: Solver) -> float:
        """The mean loss past which a run from here has diverged."""
        rows, y, _ = next(iter(solver.chunks))
        with np.errstate(all="ignore"):
            at_start = 2 * float(np.mean(self.loss.excess(solver.scores(rows[:256]), y[:256])))
        # The sample may miss an outlier, which the variance does not.
        usual = self.loss.dispersion(solver.weights.scales), solver.survey.variance
        return RUNAWAY * max(*usual, at_start)

    def _epoch(
        self, solver: Solver, valid: Examples | None, run: Run, progress: Progress, label: str
    ) -> tuple[Record, float | None]:
        loss, standard = self.loss, self.loss.metrics[0]
        mean_loss = solver.epoch(progress, label)
        if not mean_loss <= run.loss_limit:
            raise solver.divergence()
        record = {f"train_{standard}": loss.standard_metric(mean_loss)}
        if valid is None:
            return record, None
        scores, metric = solver.validation_scores(valid.rows), self.estimator.metric or standard
        if not (np.isfinite(scores).all() and math.isfinite(loss.mean(scores.max()))):
            raise solver.divergence()
        for name in dict.fromkeys([standard, metric]):
            record[f"valid_{name}"] = loss.measure(name, scores, valid.y, valid.weight)
        error = record[f"valid_{metric}"] * (-1 if metric in HIGHER_IS_BETTER else 1)
        if run.refit and metric == standard:
            error = loss.worsened(error, solver.margin(solver.weights.epochs + 1, len(valid.y)))
        return record, error if self.stops_early else None

    def _prefers(self, linear: Solver, data: Data, to_beat: Run, fitted: Fitted) -> bool:
        """Train a model with no pairs too. Unless pairs beat it, `fitted` becomes that model."""
        assert data.valid is not None
        estimator, run = self.estimator, Run(0, to_beat.loss_limit, to_beat.refit)
        rival, n_valid = Fitted(data.schema, linear.weights, run=run), len(data.valid.y)

        def bar() -> float:
            if estimator.metric not in (None, self.loss.metrics[0]):
                return to_beat.best_error
            margin = pair_margin(linear.weights, n_valid, fitted.best_epoch, run.best_epoch)
            return self.loss.worsened(to_beat.best_error, margin)

        race(
            rival,
            estimator,
            lambda progress, label: self._epoch(linear, data.valid, run, progress, label),
            *(data.survey.n_rows, bar),
        )
        if run.best_error >= bar():
            return False
        fitted.weights.become(linear.weights)
        fitted.history, fitted.best_epoch = rival.history, rival.best_epoch
        return True

    def _refit(self, fitted: Fitted, everything: Chunks, is_linear: bool) -> None:
        """Train from the start, on all rows, for the epochs that validation has chosen."""
        # Until the new weights are whole, these stay in use, but without their optimizer's state.
        fitted.weights = fitted.weights.with_room(*fitted.schema.shape, "sgd")
        solver = self._solver(
            fitted.schema, everything, self._survey(fitted.schema, everything), None
        )
        trainer = (is_linear and solver.without_pairs()) or solver
        trainer.pretrain()
        trainer.run_epochs(fitted.best_epoch, "all rows, epoch")
        trainer.settle()
        if trainer is not solver:
            solver.weights.become(trainer.weights)
        fitted.weights = solver.weights


def _are_counted(weights: Weights, survey: Survey) -> bool:
    """Whether these are the very rows that the weights last counted."""
    if weights.digest is None:  # all that a file of the first release can show
        counts = weights.counts[survey.features]
        return np.array_equal(counts, survey.counts) and counts.sum() == weights.counts.sum()
    return weights.digest == survey.digest
