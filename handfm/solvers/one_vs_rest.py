"""Three or more classes for a model with one score: a model for each class, against the rest.

The models take their epochs in step. So one validation loss, that of their joint prediction,
stops them all, and the training loop sees a single solver.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from handfm.data.dataset import Dataset
from handfm.data.examples import Examples
from handfm.data.rows import Array
from handfm.losses import ONE_VS_REST
from handfm.reference.batch import Arrays
from handfm.solvers.base import Metrics, Solver, Stages
from handfm.solvers.progress import Progress
from handfm.solvers.weights import Weights


class ClassWeights:
    """The `Weights` of each class. They have had the same rows, so all else is read from one."""

    parts: list[Weights]
    loss = ONE_VS_REST

    def __init__(self, parts: list[Weights]) -> None:
        vars(self)["parts"] = parts

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "parts")[0], name)

    def __setattr__(self, name: str, value: Any) -> None:
        for weights in self.parts:
            setattr(weights, name, value)

    @property
    def params(self) -> Arrays:
        each = enumerate(weights.params for weights in self.parts)
        return {f"{c}.{name}": theta for c, params in each for name, theta in params.items()}


@dataclass
class _Relabelled:
    chunks: Iterable[Examples]
    positive: int

    def __iter__(self) -> Iterator[Examples]:
        return (c._replace(y=np.where(c.y == self.positive, 1.0, -1.0)) for c in self.chunks)


def against_the_rest(data: Dataset, c: int) -> Dataset:
    """Return the same rows, with y = +1 for class c and -1 for all the others."""
    chunks = _Relabelled(data.chunks, c)
    return replace(data, chunks=list(chunks) if isinstance(data.chunks, list) else chunks)


@dataclass
class OneVsRest(Solver):
    solvers: list[Any]  # a `SupervisedSolver` for each class
    validation_set: Dataset | None

    @classmethod
    def of(
        cls, make: Callable[..., Solver], C: int, given: Any, data: Dataset, valid: Dataset | None
    ) -> OneVsRest:
        sets = ([part and against_the_rest(part, c) for part in (data, valid)] for c in range(C))
        return cls([make(given, *pair) for pair in sets], valid)

    @property
    def weights(self) -> ClassWeights:  # type: ignore[override]
        return ClassWeights([solver.weights for solver in self.solvers])

    @property
    def n_rows(self) -> int:
        return sum(solver.n_rows for solver in self.solvers)

    @property
    def digest(self) -> str:
        return "".join(solver.digest for solver in self.solvers)

    def initialize(self, earlier: ClassWeights | None) -> None:
        self.solvers[0].require_room(len(self.solvers))
        for c, solver in enumerate(self.solvers):
            solver.initialize(earlier and earlier.parts[c])

    def epoch(self, progress: Progress) -> Metrics:
        """The models meet a row at different times, so they have no joint training loss."""
        losses = [solver.epoch(progress)["train_log_loss"] for solver in self.solvers]
        return {"train_summed_log_loss": sum(losses)}

    def validate(self) -> tuple[Metrics, float]:
        assert self.validation_set is not None
        scores: Array = np.column_stack(
            [solver.checked_validation_scores() for solver in self.solvers]
        )
        [(_, y, weight)] = self.validation_set
        return ONE_VS_REST.validate(self.solvers[0].hyperparameters.metric, scores, y, weight)

    def refit(self, all_rows: Dataset, best_epoch: int) -> Stages:
        each = enumerate(self.solvers)
        return _in_step([own.refit(against_the_rest(all_rows, c), best_epoch) for c, own in each])

    def pretraining(self) -> Stages:
        return _in_step([solver.pretraining() for solver in self.solvers])

    def linear_baseline(self) -> Solver | None:
        baselines = [solver.linear_baseline() for solver in self.solvers]
        return replace(self, solvers=baselines) if all(baselines) else None

    def finish(self, chosen: Any) -> None:
        for solver, own in zip(self.solvers, chosen.solvers, strict=True):
            solver.finish(own)

    def cold_start(self, is_final: bool) -> None:
        for solver in self.solvers:
            solver.cold_start(is_final)


def _in_step(each: list[Stages]) -> Stages:
    with ExitStack() as stack:
        for stages in zip(*(stack.enter_context(closing(own)) for own in each), strict=True):
            name, _, n_epochs = stages[0]
            yield name, OneVsRest([solver for _, solver, _ in stages], None), n_epochs
