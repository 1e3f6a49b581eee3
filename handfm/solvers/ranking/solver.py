"""One epoch of ranking: AdaGrad on the sampled softmax, followed by parameter averaging."""

from __future__ import annotations

import math
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from handfm.data.interactions import Interactions
from handfm.data.layout import aligned_copy, aligned_zeros
from handfm.data.messages import setting
from handfm.solvers.base import DivergenceError, Figures, Solver
from handfm.solvers.hyperparameters import RankingHyperparameters
from handfm.solvers.progress import Progress
from handfm.solvers.ranking import backends
from handfm.solvers.ranking.batches import Batches
from handfm.solvers.ranking.validation import Validation
from handfm.solvers.ranking.weights import BLOCK, RankingWeights

INIT_STD = 0.05
ACCUMULATOR = 0.1  # AdaGrad's G starts here
TIME_KEPT = 0.75  # the share of rows with each use of time, so that validation can try without it
REFIT_LENGTH = 1.5  # the refit averages its second half, so it must go past the best epoch


@dataclass
class Ranking(Solver):
    """Trains an FM to score each user's items above negatives sampled from the catalogue."""

    hyperparameters: RankingHyperparameters
    training_set: Interactions
    validation_set: Interactions | None = None
    refit_epochs: int = 0  # the length of the refit, if this solver is for one

    @property
    def n_rows(self) -> int:
        return len(self.training_set.log.item)

    @property
    def digest(self) -> str:
        return self.training_set.digest

    def initialize(self, earlier: RankingWeights | None) -> None:
        k, seed = self.hyperparameters.n_factors, self.hyperparameters.random_state
        blocks = self.training_set.blocks
        self.weights: RankingWeights = deepcopy(earlier) or RankingWeights.zeros(blocks, k, seed)
        if earlier is None:
            self._initialize_params()
        else:
            self.weights.moving["V"] = aligned_copy(self.weights.moving["V"])

    def for_refit(self, all_rows: Interactions, best_epoch: int) -> tuple[Solver, int]:
        solver = Ranking(self.hyperparameters, all_rows, None, math.ceil(REFIT_LENGTH * best_epoch))
        self.close()
        solver.weights = self.weights
        solver._initialize_params()
        return solver, solver.refit_epochs

    def _initialize_params(self) -> None:
        """Begin as the list of the most popular items. The averaged parameters stay as they are."""
        weights, counts = self.weights, self._batches.counts
        w, V = np.zeros_like(weights.mean["w"]), aligned_zeros(weights.mean["V"].shape, np.float32)
        log_count = np.log(counts + 0.5)
        w[: len(counts)] = log_count - log_count.mean()
        # Only the item ids need random vectors to break the symmetry. Unseen features then stay 0.
        rng = np.random.default_rng(weights.seed)
        for first in range(0, len(counts), BLOCK):
            ids = V[: len(counts)][first : first + BLOCK]
            ids[...] = INIT_STD * rng.standard_normal(ids.shape, V.dtype)
        weights.moving = {"w": w, "V": V, "G": np.full((len(w), 2), ACCUMULATOR, np.float32)}
        weights.epochs = 0

    def epoch(self, progress: Progress) -> Figures:
        weights, t, summed_loss = self.weights, self.weights.epochs + 1, 0.0
        rate, l2 = float(self.hyperparameters.learning_rate), float(self.hyperparameters.l2_factors)
        # As in dropout, a part that is multiplied by a half in use is in half of the training rows.
        keep = weights.params["use"]
        if self.validation_set is not None:
            keep = np.array([1, TIME_KEPT, TIME_KEPT] if weights.blocks.has_time else [1, 0, 0])
        with np.errstate(all="ignore"):
            for step in self._batches.epoch(np.random.default_rng([weights.seed, t]), keep):
                summed_loss += self._trainer.step(step, weights.moving["G"], rate, l2)
                progress.advance(len(step.log.item))
        V = weights.moving["V"]
        if not max(V.max(), -V.min()) < 1e6:
            raise DivergenceError(f"Training diverged. Lower {setting('learning_rate')}.")
        weights.cache.clear()
        if not self.refit_epochs:
            weights.average(3 / (t + 2))  # later epochs count for more
        elif t > self.refit_epochs // 2:  # until then, Ctrl-C leaves the first run's average
            weights.average(1 / (t - self.refit_epochs // 2))
        return {"train_loss": summed_loss / self.n_rows}

    def validate(self) -> tuple[Figures, float]:
        weights, counts = self.weights, self._batches.counts
        vectors = weights.item_vectors(self.training_set.items[: len(counts)], counts)
        top = backends.top(self.hyperparameters.backend)
        ndcg, weights.params["use"][:] = self._validation.best_use(weights.mean["V"], vectors, top)
        return {"valid_ndcg": ndcg}, -ndcg

    def close(self) -> None:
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
        return Validation(self.training_set, self.validation_set.log)
