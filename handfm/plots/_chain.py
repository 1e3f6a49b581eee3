"""The trace plot of a Gibbs sampler."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from handfm.estimators.supervised import Estimator
from handfm.plots._curves import learning_curves

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def chain(model: Any, *, ax: Axes | None = None) -> Axes:
    """The training error of each sweep's draw, with a dot on those that the model keeps.

    The burn-in is over once the line is level. If most dots come before that, raise `max_epochs`.
    With an `eval_set`, a second line shows the error of the kept draws together.
    """
    if not isinstance(model, Estimator):
        raise TypeError(f"Expected a fitted handfm model, got {type(model).__name__}.")
    draws, drawn_before = model._sampled_weights("chain").draws, 0 if ax is None else len(ax.lines)
    ax = learning_curves(model, ax=ax)
    training, *validation = ax.lines[drawn_before:]
    training.set(marker="", linewidth=1, label="each draw, on the training rows")
    for line in validation:
        line.set(marker="", label="the kept draws together, on the validation rows")
    # The chain on these rows may have been preceded by sweeps over other rows.
    kept = [draw.sweep - draws[-1].sweep - 1 for draw in draws if draw.sweep]
    sweeps, errors = (values[kept] for values in training.get_data(orig=False))  # type: ignore[index]
    ax.plot(sweeps, errors, ".", color=training.get_color(), label=f"{len(kept):,} kept draws")
    ax.set_xlabel("sweep")
    ax.legend()
    return ax
