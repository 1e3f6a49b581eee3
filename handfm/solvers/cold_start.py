"""Cold start: an id that training never saw is scored as an average id, and not as a rare one."""

from collections.abc import Callable

import numpy as np

from handfm.data.dataset import Dataset
from handfm.data.rows import Array, Rows
from handfm.solvers.weights import Weights

SAMPLE_ROWS = 2000
NEWTON_STEPS = 8


def calibrate_unseen(
    weights: Weights, data: Dataset, score: Callable[[Rows], Array], if_trained: bool
) -> None:
    """Set each column's w for `<other>`, so that hiding its ids keeps the mean prediction.

    w = 0 is the average over ids, where a prediction needs the average over rows. That differs if
    popular ids have larger effects, or if the link is curved, as exp is. An `<other>` that rare
    categories have trained is set only `if_trained`, since more epochs may follow.
    """
    w, link, unit = weights.params["w"], weights.loss.inverse_link, weights.scales.target
    rows, _, weight = data.sample(SAMPLE_ROWS)
    row_of_entry = np.repeat(np.arange(len(rows)), np.diff(rows.indptr))
    with_ids, h = weight @ link(score(rows)), 1e-3 * unit  # h is a finite difference's step
    for field, other in data.other_features.items():
        is_hidden = (rows.fields == field) & (rows.indices != other - 1)  # but not `<missing>`
        if (weights.counts[other] and not if_trained) or not is_hidden.any():
            continue
        x = np.bincount(row_of_entry, rows.values * is_hidden, len(rows))  # (rows,) `<other>`'s x
        scores = score(rows._replace(indices=np.where(is_hidden, other, rows.indices)))
        scores, w_other = scores - w[other] * x, 0.0
        for _ in range(NEWTON_STEPS):
            here, near = (weight @ link(scores + (w_other + d) * x) for d in (0, h))
            if near > here:  # otherwise every prediction is certain
                w_other += np.clip((with_ids - here) / (near - here) * h, -unit, unit)
        w[other] = w_other
