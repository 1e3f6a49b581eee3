"""Getting ready to train: the validation rows, and weights with room for the data."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from handfm.data.rows import Array
from handfm.estimators import defaults
from handfm.estimators.backends import Examples
from handfm.estimators.limits import require_short_rows
from handfm.estimators.schema import Schema
from handfm.estimators.weights import STATE_ARRAYS, Weights, require_room, shapes_of

MIN_VALIDATION_ROWS = 5  # fewer say nothing, so none are held out


def draw_seed(random_state: Any) -> int:
    """One number from which every random stream of a model follows."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    return int(random_state)


def hold_out(
    examples: Examples, fraction: float, seed: int, by_class: bool
) -> tuple[Examples, Examples | None]:
    """Split off validation rows, with each class in its share, unless there are too few."""
    rng = np.random.default_rng([seed, defaults.SPLIT])
    groups = examples.y > 0 if by_class else np.zeros(len(examples.y), bool)
    is_valid = np.zeros(len(groups), bool)
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        if len(members) < 2:
            return examples, None
        count = min(max(round(fraction * len(members)), 1), len(members) - 1)
        is_valid[rng.choice(members, count, replace=False)] = True
    if is_valid.sum() < MIN_VALIDATION_ROWS:
        return examples, None
    return examples.take(~is_valid), examples.take(is_valid)


def new_weights(model: str, schema: Schema, settings: Any, seed: int) -> Weights:
    """Zeros of the right shapes."""
    weights = Weights.zeros(model, _shapes(model, schema, settings), schema.dtype)
    weights.seed = seed
    return weights


def with_room(weights: Weights, schema: Schema, settings: Any) -> Weights:
    """A copy of fitted weights, grown if the schema has. The original outlives a failed run."""
    shapes, old = _shapes(weights.model, schema, settings), weights.params
    wanted = (shapes["V"][-1], shapes.get("b"), np.dtype(settings.dtype), settings.normalize)
    have = (old["V"].shape[-1], old["b"].shape if "b" in old else None, old["V"].dtype)
    if wanted != (*have, schema.normalize):
        raise ValueError(
            "n_factors, attention_size, dtype and normalize can't change while a model's training "
            "continues. Set them back, or start again with fit and warm_start=False."
        )
    grown = weights.grown(shapes, settings.optimizer, defaults.ACCUMULATOR)
    if weights.model == "ffm" and schema.n_fields > old["V"].shape[1]:
        defaults.start_factors(grown, settings, grown.counts > 0, old["V"].shape[1])
    return grown


def admit(
    weights: Weights, schema: Schema, settings: Any, chunks: Iterable[Examples], loss: str
) -> int:
    """Read the training rows once, and start what they are first to use. Returns their number.

    A feature's V is drawn only now, so one that no training row has stays at zero.
    """
    is_first, was_seen = not weights.state, weights.counts > 0
    n_rows, pairs, target = 0, 0.0, _Moments()
    for rows, y, weight in chunks:
        weights.paired &= schema.paired(settings.linear_only, rows)
        lengths = np.diff(rows.indptr)
        require_short_rows(weights.model, int(lengths.max(initial=0)))
        if (checksum := defaults.checksum(rows)) != weights.checksum or n_rows:
            defaults.count_features(weights, rows)
        if weights.model == "afm" and not weights.paired.all():
            lengths = np.diff(rows._keep(weights.paired[rows.indices]).indptr)
        n_rows, pairs = n_rows + len(rows), pairs + float(np.sum(lengths * (lengths - 1) / 2))
        target.add(y, weight)
        weights.checksum = checksum

    if is_first:
        weights.pairs_per_row = max(pairs / n_rows, 1.0)
        _start_from_target(weights, settings, loss, target, n_rows)
        weights.reset_optimizer(settings.optimizer, defaults.ACCUMULATOR)
        if weights.model == "afm":
            defaults.start_attention(weights, settings)
    defaults.start_factors(weights, settings, (weights.counts > 0) & ~was_seen)
    if not weights.paired.all():
        for array in (weights.params["V"], *weights.state["V"][:-1]):
            array[~weights.paired] = 0
    return n_rows


class _Moments:
    """A weighted mean and variance, added to a chunk at a time."""

    weight = mean = variance = 0.0

    def add(self, y: Array, weight: Array) -> None:
        share = float(weight.sum()) / (self.weight + float(weight.sum()))
        with np.errstate(all="ignore"):  # a target too large to square is refused later
            mean = y[0] + np.average(y - y[0], weights=weight)  # exact for a constant target
            variance, shift = np.average((y - mean) ** 2, weights=weight), mean - self.mean
            self.variance += share * (variance - self.variance + (1 - share) * shift * shift)
        self.mean += share * float(shift)
        self.weight += float(weight.sum())


def _start_from_target(
    weights: Weights, settings: Any, loss: str, target: _Moments, n_rows: int
) -> None:
    """Start w0 as the best constant, and note the scale of what is left to learn."""
    if loss == "logistic":
        positive = ((target.mean + 1) / 2 * n_rows + 0.5) / (n_rows + 1)  # never quite 0 or 1
        weights.params["w0"][...] = math.log(positive / (1 - positive)) * settings.fit_intercept
        return
    weights.params["w0"][...] = target.mean * settings.fit_intercept
    scale = math.hypot(math.sqrt(target.variance), target.mean * (not settings.fit_intercept))
    scale = scale or abs(target.mean) or 1.0
    limit = 1e15 if weights.params["V"].dtype == np.float32 else 1e100
    if not 1 / limit <= scale <= limit:
        raise ValueError(
            f"y varies on a scale of {scale:.3g}, and this dtype allows {1 / limit:g} to "
            f"{limit:g}. Scale y{', or use dtype=' + repr('float64') if limit < 1e100 else ''}."
        )
    weights.target_scale = scale


def _shapes(model: str, schema: Schema, settings: Any) -> dict[str, Any]:
    k, t = int(settings.n_factors), int(getattr(settings, "attention_size", 0))
    shapes = shapes_of(model, schema.n_features, max(schema.n_fields, 1), k, t)
    copies = 1 + STATE_ARRAYS[settings.optimizer] + bool(settings.early_stopping)
    require_room(shapes, schema.dtype, copies)
    return shapes
