"""Hands NumPy arrays to the kernels, in the forms that they take."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from handfm.data.examples import Examples
from handfm.data.rows import Array, Rows
from handfm.kernels import losses, optimizers
from handfm.kernels.batch import Csr, Samples
from handfm.kernels.jit import entry_point
from handfm.kernels.optimizers import Block, Optimizer
from handfm.kernels.primitives import Vectors
from handfm.kernels.subnormals import Flushed
from handfm.kernels.threads import Arrays, Copies, Team

SHORT_ROW = 64  # scratch space for rows up to this long is kept between predictions


class Predictor:
    """Scores rows with the parameters as they are at each call. Threads may share one."""

    def __init__(self, model: str, params: dict[str, Array], paired: Array) -> None:
        self._kernel: Any = import_module(f"handfm.kernels.{model}")
        self._params = params
        self._views = self._kernel.arguments(lambda name, view: view(params[name]), paired)
        self._idle: list[Any] = []
        self._predict: Any = None

    def __call__(self, rows: Rows, start: int, scores: Array, longest: int) -> None:
        """Fill `scores`, from row `start` on."""
        is_short = longest <= SHORT_ROW
        try:
            work = self._idle.pop() if is_short else self._kernel.workspace(self._params, longest)
        except IndexError:
            work = self._kernel.workspace(self._params, SHORT_ROW)
        args = _csr(rows, self._kernel, start), self._views, work, scores
        if self._predict is None:  # the types never change, and finding them takes longest
            self._predict = entry_point(self._kernel.predict, args)
        with Flushed():
            self._predict(*args)
        if is_short:
            self._idle.append(work)


class Trainer:
    """Steps through rows, changing `params` and `rule.state` in place."""

    def __init__(
        self,
        model: str,
        params: dict[str, Array],
        paired: Array,
        optimizer: str,
        rule: Any,
        loss: str,
        longest: int,
        team: Team | None = None,
    ) -> None:
        self._kernel: Any = import_module(f"handfm.kernels.{model}")
        self._train: Any = None
        self._V, self._team = params["V"], team
        self._optimizer, self._loss = optimizers.CODES[optimizer], losses.CODES[loss]
        self._rate = self._V.dtype.type(rule.learning_rate)
        arrays = {name: (params[name], *rule.state[name]) for name in params}
        rates: Arrays = {name: (rule.unit[name], rule.l2[name]) for name in params}
        owns = [arrays]
        if team is not None:
            self._copies = Copies(team, arrays, [name for name in params if rule.unit[name].ndim])
            owns, paired = self._copies.owns, team.with_copies(paired)
            for name, (unit, l2) in rates.items():
                if unit.ndim:
                    rates[name] = team.with_copies(unit), team.with_copies(l2)
                elif optimizer == "adagrad":  # a mean has less noise, so each step may be longer
                    rates[name] = unit * team.size**0.25, l2

        def block(own: Arrays, name: str, view: Callable[[Array], Any]) -> Block:
            theta, *state = map(view, own[name])
            G, m = (state[-1], state[0]) if state else (theta, theta)
            return Block(theta, G, m, *map(np.atleast_1d, rates[name]))

        self._blocks = [self._kernel.arguments(partial(block, own), paired) for own in owns]
        self._work = [self._kernel.workspace(params, longest) for _ in owns]

    def run(self, examples: Examples, order: Array, masks: Array | None, steps_done: int) -> float:
        """Visit the rows in `order`, and return their summed loss."""
        (rows, y, weight), team, V = examples, self._team, self._V
        csr = _csr(rows, self._kernel, features=team.features if team else None)
        optimizer = Optimizer(self._optimizer, self._rate, steps_done)
        ones = np.broadcast_to(np.ones(V.shape[-1], V.dtype), (len(order), V.shape[-1]))

        def train(thread: int, mine: Any = ...) -> float:
            own = ones if masks is None else masks[mine]
            samples = Samples(csr, y, weight, self._loss, order[mine], Vectors(own))
            args = samples, self._blocks[thread], optimizer, self._work[thread]
            self._train = self._train or entry_point(self._kernel.train, args)
            with Flushed():
                return self._train(*args)

        if team is None:
            return train(0)
        owner = team.owner[order]
        with ThreadPoolExecutor(team.size) as pool:
            each = pool.map(lambda t: train(t, np.flatnonzero(owner == t)), range(team.size))
            summed_loss = sum(each)
        with Flushed():
            self._copies.average(np.bincount(owner, minlength=team.size) / len(order))
        return summed_loss


def _csr(rows: Rows, kernel: Any, start: int = 0, features: Array | None = None) -> Csr:
    # Unsigned indices spare each look-up Numba's test for a negative one.
    j = rows.indices.view(np.uint32) if features is None else features
    # A kernel that reads no fields gets the features again, so that nothing more is fetched.
    f = rows.fields.view(np.uint32) if kernel.READS_FIELDS and rows.fields is not None else j
    return rows.indptr[start:], j, f, rows.values
