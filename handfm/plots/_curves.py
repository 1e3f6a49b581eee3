"""Learning curves, the trace plot of a Gibbs sampler, and the error curves of gradient checks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from handfm.estimators.supervised import Estimator
from handfm.plots._drawing import GREY, add_legend, new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_METRICS = {"log_loss": "log loss", "rmse": "RMSE", "mae": "MAE", "auc": "AUC"}


def learning_curves(model: Any, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """A metric after each epoch, on the training set and the validation set.

    `model` is a fitted model, whose best epoch is then marked, or a `history_`. `metric` is the
    log loss or the RMSE, unless you name another that was recorded.
    """
    if isinstance(model, Estimator):
        _ = model.history_  # an unfitted model raises its own error
    history = getattr(model, "history_", model)
    if not isinstance(history, Sequence) or not all(isinstance(r, Mapping) for r in history):
        raise TypeError(f"Expected a fitted model or its history_, got {type(model).__name__}.")
    keys = [key.partition("_") for record in history for key in record]
    recorded = list(dict.fromkeys(name for part, _, name in keys if part in ("train", "valid")))
    if not recorded:
        raise ValueError("The history is empty. Train for an epoch first.")
    metric = metric or next((name for part, _, name in keys if part == "valid"), recorded[0])
    if metric not in recorded:
        raise ValueError(f"The history has no {metric!r}. It has: {', '.join(recorded)}.")

    from_epoch = {record["epoch"]: record for record in history}
    ax = new_axes(ax)
    for part, label in (("train", "training"), ("valid", "validation")):
        key = f"{part}_{metric}"
        if curve := {epoch: record[key] for epoch, record in from_epoch.items() if key in record}:
            ax.plot(list(curve), list(curve.values()), marker=".", label=label)
    best = getattr(model, "best_epoch_", None)
    is_chosen = getattr(model, "early_stopping", False) and getattr(model, "solver", "") != "gibbs"
    if is_chosen and best is not None and f"valid_{metric}" in from_epoch.get(best, ()):
        ax.axvline(best, color=GREY, linestyle=":", label=f"best epoch, {best}")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set(xlabel="epoch", ylabel=_METRICS.get(metric, metric))
    ax.legend(frameon=True, framealpha=1, edgecolor="none")  # it may lie over the dotted line
    return ax


def chain(model: Any, *, ax: Axes | None = None) -> Axes:
    """The training error of each sweep's draw, with a dot on those that the model keeps.

    The burn-in is over once the line is level. If most dots come before that, raise `max_epochs`.
    With an `eval_set`, a second line shows the error of the kept draws together.
    """
    if not isinstance(model, Estimator):
        raise TypeError(f"Expected a fitted handfm model, got {type(model).__name__}.")
    draws, drawn_before = model._sampled_weights("chain").draws, 0 if ax is None else len(ax.lines)
    ax = learning_curves(model, list(model.history_[0])[1].removeprefix("train_"), ax=ax)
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


def gradcheck_errors(
    curves: Mapping[str, Mapping[float, float]], *, ax: Axes | None = None
) -> Axes:
    """Error against step size, from `gradcheck.error_curves`.

    A log scale cannot show an error of exactly 0, so that is a triangle on the lower edge.
    """
    if not isinstance(curves, Mapping) or not all(isinstance(c, Mapping) for c in curves.values()):
        raise TypeError("Expected {method: {step: error}}, as gradcheck.error_curves returns it.")
    if not curves or not all(curves.values()):
        raise ValueError("There is nothing to draw: each curve needs at least one step.")
    positive = [error for curve in curves.values() for error in curve.values() if error > 0]
    floor = min([1e-16, *positive]) / 10
    ax = new_axes(ax)
    if not positive:  # a flat line gives matplotlib no range to work from
        ax.set(yscale="log", ylim=(floor, 1))
    lines, labels, has_zero = [], list(curves), False
    for curve in curves.values():
        steps, errors = np.array(sorted(curve.items())).T
        lines += ax.loglog(steps, np.maximum(errors, floor), marker=".")
        if np.any(exact := errors == 0):
            has_zero, colour = True, lines[-1].get_color()
            ax.plot(steps[exact], errors[exact] + floor, "v", color=colour, clip_on=False)
    if has_zero:
        ax.set_ylim(bottom=floor)
        lines += ax.plot([], [], "v", color=GREY)
        labels.append("exactly 0")
    ax.set(xlabel="step", ylabel="relative error")
    add_legend(ax, lines, labels)
    return ax
