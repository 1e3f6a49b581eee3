"""Hands NumPy arrays to the kernels, in the forms that they take."""

from collections.abc import Callable
from typing import Any

import numpy as np

from handfm.data.jit import entry_point
from handfm.data.layout import aligned_copy, as_lines
from handfm.data.rows import Array, Rows
from handfm.kernels import afm, ffm, fm, losses, optimizers
from handfm.kernels.batch import Csr, Samples
from handfm.kernels.optimizers import Block, Optimizer
from handfm.kernels.primitives import Vectors

MODELS: dict[str, Any] = {"fm": fm, "ffm": ffm, "afm": afm}
SHORT_ROW = 64  # scratch space for rows up to this long is kept between predictions


class Predictor:
    """Scores rows with the parameters as they are at each call. Threads may share one."""

    def __init__(self, model: str, params: dict[str, Array], paired: Array) -> None:
        self._kernel, self._params = MODELS[model], params
        views = [_view(name, params[name]) for name in _names(model)]
        self._views = (*views, paired) if model == "afm" else tuple(views)
        self._idle: list[Any] = []
        self._predict: Any = None

    def __call__(self, rows: Rows, start: int, scores: Array, longest: int) -> None:
        """Fill `scores`, from row `start` on."""
        is_short = longest <= SHORT_ROW
        try:
            work = self._idle.pop() if is_short else self._kernel.workspace(self._params, longest)
        except IndexError:
            work = self._kernel.workspace(self._params, SHORT_ROW)
        args = _csr(rows, start), self._views, work, scores
        if self._predict is None:  # the types never change, and finding them takes longest
            self._predict = entry_point(self._kernel.predict, args)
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
    ) -> None:
        self._model, self._params, self._paired, self._rule = model, params, paired, rule
        self._optimizer, self._loss = optimizers.CODES[optimizer], losses.CODES[loss]
        self._longest = longest
        self._arrays = {name: (params[name], *rule.state[name]) for name in _names(model)}
        self._workspaces: list[Any] = []
        self._train: Any = None

    def run(
        self,
        examples: tuple[Rows, Array, Array],
        order: Array,
        masks: Array | None,
        steps_done: int,
        threads: int,
        in_parallel: Callable[..., list[float]],
    ) -> float:
        """Visit the rows in `order`, and return their summed loss.

        Threads write to w and V without locks, since two rows seldom share many features.
        Every row writes the other blocks, so there each thread has a copy, and they are averaged.
        """
        rows, y, weight = examples
        V = self._params["V"]
        if masks is None:  # one row of ones, seen again and again
            masks = np.broadcast_to(np.ones(V.shape[-1], V.dtype), (len(order), V.shape[-1]))
        while len(self._workspaces) < threads:
            self._workspaces.append(MODELS[self._model].workspace(self._params, self._longest))
        shared = [name for name in self._arrays if name not in ("w", "V")] if threads > 1 else []
        copies = [
            {name: tuple(map(_private_copy, self._arrays[name])) for name in shared}
            for _ in range(threads)
        ]
        optimizer = Optimizer(self._optimizer, float(self._rule.learning_rate), steps_done)

        calls = []
        for thread, copy in enumerate(copies):
            part = slice(len(order) * thread // threads, len(order) * (thread + 1) // threads)
            samples = Samples(_csr(rows), y, weight, self._loss, order[part], Vectors(masks[part]))
            calls.append((samples, self._blocks(copy), optimizer, self._workspaces[thread]))
        if self._train is None:
            self._train = entry_point(MODELS[self._model].train, calls[0])
        summed_loss = sum(in_parallel(lambda args: self._train(*args), calls, threads))

        for name in shared:
            for position, array in enumerate(self._arrays[name]):
                array[...] = np.mean([copy[name][position] for copy in copies], axis=0)
        return summed_loss

    def _blocks(self, replaced: dict[str, tuple[Array, ...]]) -> tuple[Any, ...]:
        def block(name: str, view: Callable[[str, Array], Any]) -> Block:
            theta, *state = (view(name, array) for array in (self._arrays | replaced)[name])
            G, m = (state[-1], state[0]) if state else (theta, theta)
            unit, l2 = (np.atleast_1d(per[name]) for per in (self._rule.unit, self._rule.l2))
            return Block(theta, G, m, unit, l2)

        blocks = [block(name, _view) for name in self._arrays]
        if self._model == "ffm":
            blocks.append(block("V", lambda _, array: Vectors(as_lines(array))))
        return (*blocks, self._paired) if self._model == "afm" else tuple(blocks)


def _names(model: str) -> tuple[str, ...]:
    return ("w0", "w", "V", "W", "b", "h", "p") if model == "afm" else ("w0", "w", "V")


def _view(name: str, array: Array) -> Any:
    return np.atleast_1d(array) if name in ("w0", "w") else Vectors(np.atleast_2d(array))


def _private_copy(array: Array) -> Array:
    """A copy that shares no cache line with another thread's."""
    return aligned_copy(np.atleast_2d(array)).reshape(array.shape)


def _csr(rows: Rows, start: int = 0) -> Csr:
    fields = rows.indices if rows.fields is None else rows.fields  # only FFM reads them
    return rows.indptr[start:], rows.indices, fields, rows.values
