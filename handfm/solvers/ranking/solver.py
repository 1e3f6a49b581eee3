"""The ranking solver's epochs, which are AdaGrad on the sampled softmax."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from handfm import reference
from handfm.data.interactions import Interactions
from handfm.data.layout import aligned_copy, aligned_zeros
from handfm.data.messages import setting
from handfm.solvers.base import DivergenceError, Metrics, Solver, Stages
from handfm.solvers.hyperparameters import RankingHyperparameters
from handfm.solvers.progress import Progress
from handfm.solvers.ranking import backends
from handfm.solvers.ranking.batches import Batches
from handfm.solvers.ranking.validation import Validation
from handfm.solvers.ranking.weights import ACCUMULATOR, BLOCK, RankingWeights

KEPT = 0.6, 0.75, 0.75  # the share of queries with each input, so that validation can try without
REFIT_LENGTH = 1.5  # the refit averages its second half, so it must go past the best epoch
LEAST_GAIN = 0.001  # a further epoch must add this share of NDCG to be worth its time
# While a validation set watches, λ falls in each epoch, and so early stopping also chooses λ.
L2_DECAY, L2_EPOCH = 0.9, 13  # it is `l2_factors` in this epoch
REPEATS_L2 = 5  # λ's multiplier with repeats, where V could otherwise memorize each user's counts
INIT_SCALE = 0.3  # of an FM's usual initialization. Rare items keep some of that noise


@dataclass
class Ranking(Solver):
    """Trains an FM to score each user's items above negatives sampled from the catalogue."""

    hyperparameters: RankingHyperparameters
    training_set: Interactions
    validation_set: Interactions | None = None
    refit_epochs: int = 0  # the length of the refit, if this solver is for one

    digest = ""  # a checkpoint holds its whole log, which the estimator compares

    @property
    def n_rows(self) -> int:
        return self._batches.n_rows

    def has_data_of(self, digest: str, weights: Any) -> bool:
        return True

    def initialize(self, earlier: RankingWeights | None) -> None:
        k, seed = self.hyperparameters.n_factors, self.hyperparameters.random_state
        data = self.training_set
        if earlier is None:
            self.weights: RankingWeights = RankingWeights.zeros(data.blocks, k, seed)
            self._initialize_params()
        else:  # a checkpoint goes on from its current parameters, and an update from the average
            self.weights = earlier.grown(data.blocks, data.items)
            start = earlier.moving or self.weights.mean
            self.weights.moving = {"w": start["w"].copy(), "V": aligned_copy(start["V"])}
        self._first_epoch = 0 if data.is_new is None else self.weights.epochs

    def refit(self, all_rows: Interactions, best_epoch: int) -> Stages:
        solver = Ranking(self.hyperparameters, all_rows, None, math.ceil(REFIT_LENGTH * best_epoch))
        self.finish(self)
        solver.weights = self.weights
        solver._initialize_params()
        yield "refit", solver, solver.refit_epochs

    def _initialize_params(self) -> None:
        """Begin as the list of the most popular items. The averaged parameters stay as they are."""
        weights, (_, item, _, weight) = self.weights, self.training_set.log
        w, V = np.zeros_like(weights.mean["w"]), aligned_zeros(weights.mean["V"].shape, np.float32)
        weights.moving, weights.G[...], weights.epochs = {"w": w, "V": V}, ACCUMULATOR, 0
        blocks, rng = weights.blocks, np.random.default_rng(weights.seed)
        log_count = np.log(np.bincount(item, weight, blocks.history) + 0.5)
        # An item that has features and no rows is scored by those features alone.
        is_logged = np.bincount(item, minlength=blocks.history) > 0
        has_features = np.diff(self.training_set.items.indptr)[: blocks.history] > 1
        w[: blocks.history] = (log_count - log_count[is_logged].mean()) * (
            is_logged | ~has_features
        )
        w[blocks.repeats :][:1] = 1  # an item's odds begin in proportion to the user's own count
        # Only the item ids need random vectors to break the symmetry. Unseen features then stay 0.
        for ids in np.array_split(np.flatnonzero(is_logged), blocks.history // BLOCK + 1):
            V[ids] = INIT_SCALE * reference.fm.start(rng, len(ids), 1, V.shape[1])["V"]

    def epoch(self, progress: Progress) -> Metrics:
        weights, t, summed_loss = self.weights, self.weights.epochs + 1, 0.0
        rate, l2 = float(self.hyperparameters.learning_rate), float(self.hyperparameters.l2_factors)
        l2 *= REPEATS_L2 if weights.blocks.has_repeats else 1
        if self.validation_set is not None or self.refit_epochs:
            l2 *= L2_DECAY ** ((self.refit_epochs / REFIT_LENGTH or t) - L2_EPOCH)
        # As in dropout, a part that is multiplied by a half in use is in half of the training rows.
        keep = weights.params["use"]
        if self.validation_set is not None and weights.blocks.has_time:
            keep = np.array(KEPT)
        with np.errstate(all="ignore"):
            rng = np.random.default_rng([weights.seed, t])
            for step in self._batches.epoch(rng, keep, weights.decay):
                summed_loss += self._trainer.step(step, weights.G, rate, l2)
                progress.advance(len(step.log.item))
        if not all(max(theta.max(), -theta.min()) < 1e6 for theta in weights.moving.values()):
            raise DivergenceError(f"Training diverged. Lower {setting('learning_rate')}.")
        if not self.refit_epochs:
            weights.average(3 / (t - self._first_epoch + 2))  # later epochs count for more
        elif t > self.refit_epochs // 2:  # until then, Ctrl-C leaves the first run's average
            weights.average(1 / (t - self.refit_epochs // 2))
        return {"train_loss": summed_loss / self.n_rows}

    def validate(self) -> tuple[Metrics, float]:
        weights, items = self.weights, self.training_set.items[: self.weights.blocks.history]
        top = backends.top(self.hyperparameters.backend)
        ndcg, weights.params["use"][:] = self._validation.best_use(weights, items, top)
        return {"valid_ndcg": ndcg}, -ndcg / (1 + LEAST_GAIN) ** weights.epochs

    def finish(self, chosen: Solver) -> None:
        self.weights.moving = {}
        self.weights.cache.clear()
        vars(self).pop("_trainer", None)  # it refers to the arrays too

    @cached_property
    def _batches(self) -> Batches:
        return Batches(self.training_set, self.hyperparameters)

    @cached_property
    def _trainer(self) -> Any:
        data, trainer = self.training_set, backends.trainer(self.hyperparameters.backend)
        return trainer(self.weights.moving, data.blocks, data.items, data.users, self._batches.room)

    @cached_property
    def _validation(self) -> Validation:
        assert self.validation_set is not None
        return Validation(self.training_set, self.validation_set.log, self.weights.decay)
