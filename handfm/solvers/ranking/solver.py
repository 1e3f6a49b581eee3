"""One epoch of ranking, which is AdaGrad on the sampled softmax, and its validation by NDCG."""

from __future__ import annotations

import math
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from handfm import metrics, reference
from handfm.data.layout import aligned_copy, aligned_zeros
from handfm.data.log import ENOUGH_USERS, MOST_USERS, Interactions, Log, query_rows
from handfm.data.messages import setting
from handfm.data.rows import Array
from handfm.solvers.base import DivergenceError, Metrics, Solver, Stages
from handfm.solvers.hyperparameters import RankingHyperparameters
from handfm.solvers.progress import Progress
from handfm.solvers.ranking import backends
from handfm.solvers.ranking.batches import Batches
from handfm.solvers.ranking.weights import BLOCK, RankingWeights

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

    def refit(self, all_rows: Interactions, best_epoch: int) -> Stages:
        solver = Ranking(self.hyperparameters, all_rows, None, math.ceil(REFIT_LENGTH * best_epoch))
        self.finish(self)
        solver.weights = self.weights
        solver._initialize_params()
        yield "refit", solver, solver.refit_epochs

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
            ids[...] = reference.fm.start(rng, len(ids), 1, V.shape[1])["V"]
        weights.moving = {"w": w, "V": V, "G": np.full((len(w), 2), ACCUMULATOR, np.float32)}
        weights.epochs = 0

    def epoch(self, progress: Progress) -> Metrics:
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

    def validate(self) -> tuple[Metrics, float]:
        weights, counts = self.weights, self._batches.counts
        vectors = weights.item_vectors(self.training_set.items[: len(counts)], counts)
        top = backends.top(self.hyperparameters.backend)
        ndcg, weights.params["use"][:] = self._validation.best_use(weights.mean["V"], vectors, top)
        return {"valid_ndcg": ndcg}, -ndcg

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
        return Validation(self.training_set, self.validation_set.log)


DEPTH = 20  # the length of the lists. NDCG@20 is less noisy than NDCG@10
SCORES_PER_ROW = 100  # with a catalogue so large that ranking would cost more, fewer users count
USES = list(product([1], (0, 0.5, 1), (0, 1)))  # multipliers of history, recent items and period
MARGIN = 0.05  # each use of time must add this share of NDCG, as the model was trained with both


class Validation:
    """Ranks the catalogue for the users who are in both the training and the validation set."""

    def __init__(self, training_set: Interactions, later: Log) -> None:
        past, blocks = training_set.log, training_set.blocks
        chosen = np.flatnonzero((past.lengths > 0) & (later.lengths > 0))
        affordable = SCORES_PER_ROW * (len(past.item) + len(later.item)) // blocks.history
        chosen = chosen[:: -(-len(chosen) // np.clip(affordable, ENOUGH_USERS, MOST_USERS))]
        self._past, self._later = past.of(chosen), later.of(chosen)
        latest = np.full(len(chosen), blocks.item_features - 1)
        self._parts = [  # the history, the recent items and the period, each by itself
            query_rows(self._past, blocks, latest, np.tile(alone, (len(chosen), 1)))
            for alone in np.eye(3, dtype=np.float32)[: 3 if blocks.has_time else 1]
        ]
        self._parts[0] += training_set.users[chosen]
        self._uses = USES if blocks.has_time else USES[:1]

    def best_use(self, V: Array, vectors: Array, top: Any) -> tuple[float, tuple[float, ...]]:
        """Return the best NDCG that any use of time gives, and the use to choose."""
        parts = [rows @ V for rows in self._parts]  # each is (users, k)
        queries = np.zeros((len(parts[0]), vectors.shape[1]), np.float32)
        queries[:, -2] = 1  # for the items' bias
        ndcg = []
        for use in self._uses:
            queries[:, :-2] = sum(times * q for times, q in zip(use, parts, strict=False))
            best, _ = top(queries, vectors, self._past, min(DEPTH, len(vectors)))
            ndcg.append(metrics._of_hits(self._later.has(best), self._later.lengths, DEPTH)["ndcg"])
        penalized = ndcg * (1 - MARGIN) ** np.count_nonzero(self._uses, axis=1)
        return max(ndcg), self._uses[np.argmax(penalized)]
