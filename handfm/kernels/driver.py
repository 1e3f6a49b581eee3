"""Converts NumPy arrays to the arguments of the kernels, and calls the kernels."""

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
from handfm.kernels.jit import EntryPoints
from handfm.kernels.optimizers import Block, Optimizer
from handfm.kernels.primitives import Vectors
from handfm.kernels.subnormals import FlushToZero
from handfm.kernels.threads import Arrays, ThreadAssignment, ThreadCopies

SHORT_ROW = 64  # scratch arrays for rows of up to this length are reused between predictions


class Predictor:
    """Scores rows with the current values of the parameters. It is thread-safe."""

    def __init__(self, model: str, params: dict[str, Array], paired: Array) -> None:
        self._kernel: Any = import_module(f"handfm.kernels.{model}")
        self._params = params
        self._views = self._kernel.arguments(lambda name, view: view(params[name]), paired)
        self._pool: list[Any] = []
        self._run = EntryPoints()

    def __call__(self, rows: Rows, start: int, scores: Array, longest: int) -> None:
        """Fill `scores` with the scores of the rows that begin at index `start`."""
        is_short = longest <= SHORT_ROW
        try:
            work = self._pool.pop() if is_short else self._kernel.workspace(self._params, longest)
        except IndexError:
            work = self._kernel.workspace(self._params, SHORT_ROW)
        args = _csr(rows, self._kernel, start), self._views, work, scores
        with FlushToZero():
            self._run(self._kernel.predict, *args)
        if is_short:
            self._pool.append(work)


class Trainer:
    """Runs SGD steps over rows, and updates `params` and `rule.state` in place."""

    def __init__(
        self,
        model: str,
        params: dict[str, Array],
        paired: Array,
        optimizer: str,
        rule: Any,
        loss: str,
        longest: int,
        threads: ThreadAssignment | None = None,
    ) -> None:
        self._kernel: Any = import_module(f"handfm.kernels.{model}")
        self._run = EntryPoints()
        self._V, self._threads = params["V"], threads
        self._optimizer, self._loss = optimizers.CODES[optimizer], losses.CODES[loss]
        self._rate = self._V.dtype.type(rule.learning_rate)
        arrays = {name: (params[name], *rule.state[name]) for name in params}
        rates: Arrays = {name: (rule.unit[name], rule.l2[name]) for name in params}
        per_thread = [arrays]
        if threads is not None:
            per_feature = [name for name in params if rule.unit[name].ndim]
            self._copies = ThreadCopies(threads, arrays, per_feature)
            per_thread, paired = self._copies.per_thread, threads.with_copies(paired)
            for name, (unit, l2) in rates.items():
                if unit.ndim:
                    rates[name] = threads.with_copies(unit), threads.with_copies(l2)
                elif optimizer == "adagrad":  # averaging reduces noise, so steps can be larger
                    rates[name] = unit * threads.size**0.25, l2

        def block(own: Arrays, name: str, view: Callable[[Array], Any]) -> Block:
            theta, *state = map(view, own[name])
            G, m = (state[-1], state[0]) if state else (theta, theta)
            return Block(theta, G, m, *map(np.atleast_1d, rates[name]))

        self._blocks = [self._kernel.arguments(partial(block, own), paired) for own in per_thread]
        self._work = [self._kernel.workspace(params, longest) for _ in per_thread]

    def run(self, examples: Examples, order: Array, masks: Array | None, steps_done: int) -> float:
        """Take one step for each row in `order`, and return their summed loss."""
        (rows, y, weight), threads, V = examples, self._threads, self._V
        csr = _csr(rows, self._kernel, features=threads.features if threads else None)
        optimizer = Optimizer(self._optimizer, self._rate, steps_done)
        ones = np.broadcast_to(np.ones(V.shape[-1], V.dtype), (len(order), V.shape[-1]))

        def train(thread: int, positions: Any = ...) -> float:
            mask = ones if masks is None else masks[positions]
            samples = Samples(csr, y, weight, self._loss, order[positions], Vectors(mask))
            args = samples, self._blocks[thread], optimizer, self._work[thread]
            with FlushToZero():
                return self._run(self._kernel.train, *args)

        if threads is None:
            return train(0)
        owner = threads.owner[order]
        with ThreadPoolExecutor(threads.size) as pool:
            results = pool.map(lambda t: train(t, np.flatnonzero(owner == t)), range(threads.size))
            summed_loss = sum(results)
        with FlushToZero():
            self._copies.average(np.bincount(owner, minlength=threads.size) / len(order))
        return summed_loss


def _csr(rows: Rows, kernel: Any, start: int = 0, features: Array | None = None) -> Csr:
    # Unsigned indices avoid Numba's check for a negative index on every access.
    j = rows.indices.view(np.uint32) if features is None else features
    # A kernel that ignores the fields gets the features in their place, to save memory traffic.
    f = rows.fields.view(np.uint32) if kernel.READS_FIELDS and rows.fields is not None else j
    return rows.indptr[start:], j, f, rows.values
