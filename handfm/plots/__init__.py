"""Plots of training, of what a model learnt, and of gradient checks.

Each function draws on `ax`, or on a new pyplot figure, and returns the Axes. They need
matplotlib, which `handfm[plot]` installs.
"""

from handfm.plots._curves import chain, gradcheck_errors, learning_curves
from handfm.plots._embeddings import embedding_map
from handfm.plots._scores import column_effect, column_importance, field_pairs, row_contributions

__all__ = [
    "chain",
    "column_effect",
    "column_importance",
    "embedding_map",
    "field_pairs",
    "gradcheck_errors",
    "learning_curves",
    "row_contributions",
]
