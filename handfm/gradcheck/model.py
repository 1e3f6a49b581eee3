"""The gradient check for a whole model, on edge cases, and the search for the case that fails."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from handfm.data.rows import Array, Rows
from handfm.gradcheck.diagnosis import ADD_AT, JACOBIAN, spot_check
from handfm.gradcheck.function import run_check
from handfm.gradcheck.inputs import Function, Gradient, copy_blocks
from handfm.gradcheck.report import Report
from handfm.models.own import OwnModel
from handfm.reference.batch import Arrays, Batch, dense_gradients, pad

N_FEATURES, N_FIELDS, N_FACTORS = 9, 3, 4  # all differ, so that a wrong axis is a shape error
N_TRIALS = 8  # a single point can hide a bug by chance, for example behind an inactive ReLU

# Each row is a list of entries (feature j, field f, value x).
Row = list[tuple[int, int, float]]
EDGE_CASES: list[Row] = [
    [(0, 0, 1.3), (3, 1, -0.7), (4, 1, 0.6), (7, 2, 1.1), (8, 2, -1.4)],  # entries share fields
    [(1, 0, -0.9), (3, 1, 1.6), (1, 2, 0.8)],  # a feature in two fields
    [(0, 0, -1.1), (2, 0, 1.2), (5, 1, 1.5), (8, 2, 0.5)],
    [(0, 0, 1.0), (6, 2, -1.7)],  # a field with no entry
    [(5, 1, 0.4)],
    [],
    [(2, 0, -1.2), (4, 1, -0.8), (6, 2, 0.9), (7, 2, 1.4)],
]
PLAIN: Row = [(1, 0, 1.0), (3, 1, 1.0), (6, 2, 1.0)]


def check_model(model: Any) -> Report:
    """Check a model's `backward` against its `forward`, at random parameters, on edge cases.

    The rows have real and negative values, repeated features, several entries in a field, and
    padding. They are the same on every call.

    Parameters
    ----------
    model : module, or any object
        It has `start`, `forward`, `backward` and optionally `PER_FEATURE`, as a model for
        `handfm.Classifier` does. `handfm.reference.fm` is one.

    Returns
    -------
    Report
        True if every block passed. Print it to see where a gradient is wrong, and why.
    """
    own, batch = OwnModel(model), _batch(EDGE_CASES)
    d_score = np.array([0.9, -1.3, 0.7, 1.2, -0.6, 0.8, -1.1])
    point = _random_point(own, 0)
    problem = _problem(own, batch, d_score)
    report = run_check(*problem, point, try_other_rows=partial(_try_other_rows, own))

    # A gradient can be correct for a forward pass that is itself wrong.
    together = own.forward(copy_blocks(point), batch)[0][:4]
    alone = [own.forward(copy_blocks(point), _batch([row]))[0][0] for row in EDGE_CASES[:4]]
    if np.allclose(together, alone, 1e-4, 1e-5):
        return report
    note = (
        "A row scores differently alone and in a batch. Look in forward for padding that counts, "
        "or for a sum or a softmax over the wrong axis."
    )
    return replace(report, notes=(*report.notes, note))


def _random_point(own: OwnModel, seed: int) -> Arrays:
    """Draw parameters of ordinary size. Zeros or tiny initial values would hide most bugs."""
    rng = np.random.default_rng(seed)
    point = {}
    for name, block in own.start(rng, N_FEATURES, N_FIELDS, N_FACTORS).items():
        # Signs are kept, in case a block has to be positive. A wide layer must not saturate.
        sign = np.where(block == 0, rng.choice([-1, 1], block.shape), np.sign(block))
        width = len(block) if block.ndim and name not in own.per_feature else 1
        point[name] = sign * rng.uniform(0.2, 1.2, block.shape) * min(1, 2 / max(width, 1) ** 0.5)
    return point


def as_rows(rows: list[Row]) -> Rows:
    j, f, x = zip(*(entry for row in rows for entry in row), strict=True)
    return Rows(np.cumsum([0, *map(len, rows)]), j, np.array(x), fields=f)


def _batch(rows: list[Row], padding: int = 0) -> Batch:
    return Batch(*(np.pad(part, [(0, 0), (0, padding)]) for part in pad(as_rows(rows))))


def _problem(own: OwnModel, batch: Batch, d_score: Array) -> tuple[Function, Gradient]:
    """Return a loss whose gradient for the scores is `d_score`, and the model's gradient of it."""

    def fresh() -> Batch:
        return Batch(*map(np.copy, batch))

    def loss(params: Arrays) -> Any:
        return d_score @ own.forward(params, fresh())[0]

    def gradient(params: Arrays) -> Arrays:
        rows = fresh()
        gradients = own.backward(params, rows, own.forward(params, rows)[1], d_score.copy())
        return dense_gradients(params, batch, gradients, per_feature=own.per_feature)

    return loss, gradient


def _try_other_rows(own: OwnModel, name: str) -> str:
    """Begin with one plain row, add one edge case at a time, and find which breaks a block."""
    points = [_random_point(own, seed) for seed in range(N_TRIALS)]

    def verdicts(batch: Batch, d_score: float = 1.0, row: int | None = None) -> list[str]:
        problem = _problem(own, batch, np.full(len(batch.x), d_score))
        return [spot_check(*problem, point, name, row) for point in points]

    plain = _batch([PLAIN])
    if not _passes(verdicts(plain)):
        return _try_one_pair(verdicts, name in own.per_feature)

    if _fails(verdicts(plain, d_score=-1.7)):
        return "The gradient is right only while d_score is 1. Look for a missing factor d_score."
    for when, (batch, advice) in _edge_cases().items():
        if _fails(verdicts(batch)):
            return f"The gradient is right on one plain row, but wrong when {when}. {advice}."
    return ""


def _edge_cases() -> dict[str, tuple[Batch, str]]:
    """Batches that each differ from the plain row in one way, with advice for a failure on each."""

    def with_values(*values: float) -> Batch:
        return _batch([[(j, f, x) for (j, f, _), x in zip(PLAIN, values, strict=True)]])

    return {
        "its values are not 1": (
            with_values(0.6, 1.7, 1.3),
            "Look for a missing factor x, or one too many",
        ),
        "a value is negative": (
            with_values(-1, 1, -1),
            "Look for a lost sign, or `x > 0` in place of `x != 0`",
        ),
        "a feature is repeated": (_batch([[*PLAIN[:2], (1, 2, 1.0)]]), ADD_AT),
        "a field has no entry": (
            _batch([PLAIN[1:]]),
            "Look for an entry's position used as its field",
        ),
        "entries share a field": (
            _batch([[*PLAIN[:2], (6, 1, 1.0)]]),
            f"Look at the pairs within a field. Also, {ADD_AT}",
        ),
        "there is a second row": (
            _batch([PLAIN, [(j + 1, f, x) for j, f, x in PLAIN]]),
            f"Look for a sum over rows that is missing, or is a mean. Also, {ADD_AT}",
        ),
        # This comes last, because padding also repeats feature 0 and field 0.
        "it is padded": (_batch([PLAIN], padding=2), "Padding has x = 0, and adds to no gradient"),
    }


def _try_one_pair(verdicts: Callable[..., list[str]], per_feature: bool) -> str:
    """Diagnose a block that is wrong even on the plain row, by trying simpler rows."""
    one_pair = verdicts(_batch([PLAIN[:2]]))
    equal_pairs = verdicts(_batch([[(1, field, 1.0) for field in range(N_FIELDS)]]))
    if any(set(found) - {"flat"} == {"spurious"} for found in (one_pair, equal_pairs)):
        return (
            "On a row with one pair, or with equal pairs, the score does not depend on this block, "
            "but the gradient does. If it feeds a softmax, which gives such pairs fixed weights, "
            f"look for a Jacobian that is dropped, in whole or in part: {JACOBIAN}."
        )
    if per_feature and _passes(one_pair):
        by_entry = [verdicts(_batch([PLAIN]), row=j) for j, _, _ in PLAIN]
        if any(map(_passes, by_entry)) and any(map(_fails, by_entry)):
            return (
                "The gradient is right on a row with one pair. With three pairs it is right for "
                f"only some of the entries. Each entry is then in two pairs, and {ADD_AT}."
            )
    return ""


def _passes(verdicts: list[str]) -> bool:
    return "right" in verdicts and set(verdicts) <= {"right", "flat"}


def _fails(verdicts: list[str]) -> bool:
    return verdicts.count("wrong") + verdicts.count("spurious") > len(verdicts) / 2
