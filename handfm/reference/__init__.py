"""The models in plain NumPy. The lessons show this code, and the kernels are tested against it.

`fm`, `ffm`, `afm` and `deepfm` have the same four functions:

- `start(rng, n_features, n_fields, n_factors)` returns the initial parameters.
- `score_by_loops(params, j, f, x)` is the definition, for one row.
- `forward(params, batch)` returns the scores and a cache of what `backward` needs.
- `backward(params, batch, cache, d_score)` returns a gradient for each parameter block.

`d_name` is always the derivative of the loss with respect to `name`. A comment such as
`FM.3` is the id of the equation that the line computes.
"""

from handfm.reference import (
    afm,
    coordinates,
    deepfm,
    ffm,
    fm,
    gibbs,
    linear,
    losses,
    optimizers,
    ranking,
    training,
)
from handfm.reference.batch import Batch, dense_gradients, pad

__all__ = [
    "Batch",
    "afm",
    "coordinates",
    "deepfm",
    "dense_gradients",
    "ffm",
    "fm",
    "gibbs",
    "linear",
    "losses",
    "optimizers",
    "pad",
    "ranking",
    "training",
]
