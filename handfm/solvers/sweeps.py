"""What ALS and Gibbs sampling share: their requirements, and a sweep on either backend."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from handfm import reference
from handfm.data.examples import Examples
from handfm.data.layout import aligned_copy, aligned_zeros, padded
from handfm.data.limits import require_memory
from handfm.data.messages import setting
from handfm.data.rows import Array, Rows
from handfm.losses import Loss
from handfm.models.base import Model
from handfm.reference import coordinates
from handfm.reference.coordinates import Prior
from handfm.solvers import scoring
from handfm.solvers.base import DivergenceError
from handfm.solvers.weights import Weights

BLOCKS = ("w", "V")
ONLY_FOR_SGD = ("optimizer", "learning_rate", "shuffle", "n_jobs")


def require_closed_form(name: str, model: Model, loss: Loss) -> None:
    """Refuse a model or a loss in which one parameter has no best value in closed form."""
    solver, cure = setting("solver", name), f"Use {setting('solver', 'sgd')}"
    if not model.is_multilinear:
        raise ValueError(
            f"{solver} needs a score that is linear in each parameter, as FM's and FFM's are. "
            f"AFM's and DeepFM's are not, and a model of your own may not be. {cure}, or FM or FFM."
        )
    if loss.curvature is None:
        raise ValueError(f"{solver} can't take {setting('loss', loss.name)}. {cure}.")


def overflow(name: str) -> DivergenceError:
    """Without a learning rate, training can fail only by leaving the range of a float."""
    return DivergenceError(
        f"The scores overflow with {setting('solver', name)}. Scale the columns and the "
        f"target to about 1, or use {setting('dtype', 'float64')}."
    )


class Sweeps:
    """Holds all the rows, and for each parameter a prior and a noise that the solver fills in."""

    def __init__(self, weights: Weights, chunks: Iterable[Examples], backend: str) -> None:
        ((self.rows, self.y, self.weight),) = chunks
        self.params, V = weights.params, weights.params["V"]
        _require_each_feature_once(self.rows)
        require_memory(
            (len(self.y) + 4 * len(V)) * padded(V[0].size) * V.itemsize,
            f"A sweep over {len(self.y):,} rows",
            f"Reduce {setting('n_factors')}, or use {setting('solver', 'sgd')}.",
        )

        def zeros(name: str) -> Array:
            return aligned_zeros(self.params[name].shape, V.dtype)

        # A parameter that is given no other prior is held where it is.
        self.priors = {name: Prior(aligned_copy(self.params[name]), zeros(name)) for name in BLOCKS}
        self.noise = {name: zeros(name) for name in BLOCKS}
        self.scores = partial(scoring.scores, weights, self.rows, backend)
        if backend == "numpy":
            batch = reference.pad(self.rows)
            self._sweep = partial(coordinates.sweep, weights.model.reference, self.params, batch)
        else:
            self._sweep = sweeper = scoring.kernels("coordinates").Sweeper(self.params, self.rows)
            if sweeper.has_one_field:
                self.scores = sweeper.scores

    def run(
        self, e: Array, precision: Array, w0: Prior | None, w0_noise: float, rho: float
    ) -> Array:
        """Update w0, if it has a prior, and then every other parameter. Return the new residuals.

        `e` must come from a call of `scores()`, made since the last run.
        """
        old, dtype = float(self.params["w0"]), self.params["V"].dtype
        e, precision = e.astype(dtype), precision.astype(dtype, copy=False)
        if w0 is not None:
            # The score's derivative by w0 is 1, so the rows act as one, with their mean residual.
            total, pull = float(precision.sum()), float(precision @ e)
            mean, variance = coordinates.conditional(old, 1.0, np.array(pull / total), total, w0)
            self.params["w0"][...] = coordinates.move(old, mean, variance, w0_noise, rho)
            e -= float(self.params["w0"]) - old
        self._sweep(e, precision, self.priors, self.noise, rho)
        return e


def _require_each_feature_once(rows: Rows) -> None:
    """A feature that is paired with itself is squared, and the score is no longer linear in it."""
    if rows.fields is None:
        return
    matrix = rows.tocsr()
    if matrix.nnz < len(rows.indices):
        row = rows[int(np.argmax(np.diff(matrix.indptr) < np.diff(rows.indptr)))]
        features, counts = np.unique(row.indices, return_counts=True)
        feature = features[counts.argmax()]
        fields = " and ".join(map(str, np.asarray(row.fields)[row.indices == feature][:2]))
        raise ValueError(
            f"Feature {feature} is in fields {fields} of one row, which ALS and Gibbs sampling "
            "can't take. Give each field feature numbers of its own, or use "
            f"{setting('solver', 'sgd')}."
        )
