"""The mean of each column's totals over the training rows, by which explanations are centred.

Measuring them can cost more than an epoch. So training only keeps a sample of its rows in memory,
and they are measured when the model is first explained or saved. The sample itself is never saved.
"""

from dataclasses import replace

import numpy as np

from handfm.data.dataset import Dataset
from handfm.data.examples import Examples, concatenate
from handfm.estimators.explaining import MAX_STRENGTH_FIELDS
from handfm.estimators.terms import Terms
from handfm.training import FittedState

FEW_ROWS, MOST_ROWS = 200, 10_000  # in the sample
MOST_WORK = 2 * 10**7  # numbers. Between those two limits, this decides


def sample_rows(state: FittedState, data: Dataset, earlier: Examples | None) -> Examples | None:
    """Return a sample of these rows, with some of the earlier sample if they are only a few."""
    weights, n = state.weights, data.statistics.longest
    if not weights.model.has_kernel or data.shape[1] > MAX_STRENGTH_FIELDS:
        return None
    n_models = _n_scores(state) * max(len(weights.draws), 1)
    work = n_models * weights.model.memory(weights.parts[0].params, n)
    sample = data.sample(min(max(MOST_WORK // work, FEW_ROWS), MOST_ROWS))
    if earlier is None or data.statistics.n_rows >= FEW_ROWS:
        return sample
    return concatenate([earlier.take(slice(-FEW_ROWS, None)), sample])


def measure(state: FittedState) -> None:
    """Turn the state's sample, if it has one, into `mean_totals`."""
    if (sample := state.sample) is None:
        return
    rows, schema, totals = sample.rows, state.schema, []
    for c in range(_n_scores(state)):
        terms = Terms(state.weights, schema, rows, rows, np.full(len(rows), c))
        totals.append(sum(np.bincount(at, x, len(terms._parts)) for _, at, x in terms._totals()))
    means = np.array(totals) / len(rows)
    if schema.mean_totals is not None and schema.mean_totals.shape == means.shape:
        means += max(1 - len(rows) / FEW_ROWS, 0) * (schema.mean_totals - means)
    state.schema, state.sample = replace(schema, mean_totals=means), None


def _n_scores(state: FittedState) -> int:
    return state.schema.n_classes if state.schema.n_classes > 2 else 1
