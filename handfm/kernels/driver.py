"""Converts NumPy arrays to the arguments of the kernels, and calls the kernels."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from handfm.data.examples import Examples
from handfm.data.rows import Array, Rows
from handfm.kernels import losses
from handfm.kernels.batch import Csr, Samples
from handfm.kernels.jit import EntryPoints
from handfm.kernels.optimizers import Block, Optimizer, block_of
from handfm.kernels.primitives import Vectors
from handfm.kernels.subnormals import FlushToZero
from handfm.kernels.threads import Arrays, ThreadAssignment, ThreadCopies

SHORT_ROW = 64  # scratch arrays for rows of up to this length are reused between predictions
_common_lengths: WeakKeyDictionary[Rows, int] = WeakKeyDictionary()  # each epoch needs them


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
        self._threads, self._loss = threads, losses.CODES[loss]
        self._rate = params["V"].dtype.type(rule.learning_rate)
        self._weight: tuple[Any, Any] = None, None  # the last call's, and the kernel's form of it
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
            return block_of(map(view, own[name]), *rates[name])

        self._blocks = [self._kernel.arguments(partial(block, own), paired) for own in per_thread]
        self._work = [self._kernel.workspace(params, longest) for _ in per_thread]

    def run(self, examples: Examples, order: Array, masks: Array | None, steps_done: int) -> float:
        """Take one step for each row in `order`, and return their summed loss."""
        (rows, y, weight), threads = examples, self._threads
        csr = _csr(rows, self._kernel, features=threads.features if threads else None)
        if weight is not self._weight[0]:  # equal weights are one number, which stays in the cache
            self._weight = weight, weight[:1] if np.ptp(weight) == 0 else weight
        data, length = (csr, y, self._weight[1], self._loss), _common_length(rows)
        optimizer = Optimizer(self._rate, steps_done)

        def train(thread: int) -> float:
            own: Any = ... if threads is None else np.flatnonzero(owner == thread)
            own_masks = None if masks is None else Vectors(masks[own])
            samples = Samples(*data, order[own], own_masks, length)
            args = samples, self._blocks[thread], optimizer, self._work[thread]
            with FlushToZero():
                return self._run(self._kernel.train, *args)

        if threads is None:
            return train(0)
        owner = threads.owner[order]
        summed_loss = sum(threads.on_each_thread(train))
        with FlushToZero():
            self._copies.average(np.bincount(owner, minlength=threads.size) / len(order))
        return summed_loss


def _csr(rows: Rows, kernel: Any, start: int = 0, features: Array | None = None) -> Csr:
    # Unsigned indices avoid Numba's check for a negative index on every access.
    j = rows.indices.view(np.uint32) if features is None else features
    # A kernel that ignores the fields gets the features in their place, to save memory traffic.
    f = rows.fields.view(np.uint32) if kernel.READS_FIELDS and rows.fields is not None else j
    return rows.indptr[start:], j, f, rows.values


def _common_length(rows: Rows) -> int:
    """Return the rows' length if they differ only in their features, as one-hot rows do, or 0."""
    if rows not in _common_lengths:
        n, arrays = int(rows.indptr[1]), (a for a in (rows.values, rows.fields) if a is not None)
        are_alike = bool(np.all(np.diff(rows.indptr) == n))
        are_alike = are_alike and all(np.array_equal(a[n:], a[: len(a) - n]) for a in arrays)
        _common_lengths[rows] = n if are_alike else 0
    return _common_lengths[rows]
