"""A recommender's fit: read the tables, search on held-out rows, then train on everything."""

from __future__ import annotations

import hashlib
import math
import warnings
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from handfm.data.limits import require_memory
from handfm.data.log import make_log
from handfm.data.messages import either, setting
from handfm.encoding import frames
from handfm.encoding.encoder import Encoder
from handfm.estimators.base import draw_seed
from handfm.estimators.epochs import Callback, Record, Run, run_epochs
from handfm.estimators.recommender import sides
from handfm.estimators.recommender.fitted import Fitted, blocks_for
from handfm.estimators.recommender.sides import Side
from handfm.solvers.progress import Progress
from handfm.solvers.ranking import backends
from handfm.solvers.ranking.steps import Steps, how_many_periods
from handfm.solvers.ranking.validation import Validation, hold_out
from handfm.solvers.ranking.weights import Weights

WORTHWHILE = 0.0015  # an epoch is an improvement if it raises NDCG by this share
LONGER = 1.5  # the refit averages its second half, so it must go past the best epoch


def read(model: Any, log: Any, tables: dict[str, Any]) -> Fitted:
    """An untrained state. `tables` holds "users" and "items", which may be None."""
    columns = require_table(log, "The log", model.user, model.item)
    named = [name for name in (model.user, model.item, model.time) if name is not None]
    used = frames.match_all(named, columns)
    if len(set(used)) < len(used):
        raise ValueError(f"The user, the item and the time need a column each, got {used}.")
    users, user = Side.of_log(sides.column(columns, model.user), model.user)
    items, item = Side.of_log(sides.column(columns, model.item), model.item)
    time = np.zeros_like(item) if model.time is None else sides.read_times(columns, model.time)
    if unused := [name for name in columns if name not in used]:
        warnings.warn(
            f"The log's {frames.listed(unused)} will not be used: every row counts as an item "
            f"that was taken. Name a column of times with {setting('time')}, and give features "
            f"in {setting('users')} and {setting('items')}.",
            stacklevel=3,
        )
    n_logged, encoders = len(items.ids), _encoders(model.encoder, tables)
    users = _with_features(users, "users", tables["users"], encoders)
    items = _with_features(items, "items", tables["items"], encoders)
    rows = make_log(user, item, time, len(users.ids))
    n_periods = how_many_periods(len(rows.time)) if rows.time.any() else 0
    blocks = blocks_for(n_logged, n_periods, items, users)
    require_memory(
        4 * model.n_factors * (2 * blocks.end + len(items.ids) + len(users.ids)),
        f"A recommender of {len(items.ids):,} items and {len(users.ids):,} users",
        f"Lower {setting('n_factors')}, or leave out the rarest items.",
    )
    weights = Weights.zeros(blocks, model.n_factors, draw_seed(model.random_state))
    fitted = Fitted(users, items, rows, weights)
    fitted.run = Run(0, digest=_digest(fitted))
    return fitted


def require_table(table: Any, what: str, *names: str) -> dict[str, Any]:
    if not frames.is_table(table):
        raise TypeError(
            f"{what} must be a table with the column{'s' * (len(names) > 1)} "
            f"{frames.listed(names)}: a DataFrame, an Arrow table, a dict of columns or a list of "
            f"dicts. Got {type(table).__name__}."
        )
    if frames.n_rows(table) == 0:
        raise ValueError(f"{what} has no rows.")
    return frames.columns_of(table)


def _encoders(given: Encoder | None, tables: dict[str, Any]) -> dict[str, Encoder]:
    """An unfitted encoder for each table, with the kinds that name its columns."""
    settings = (given or Encoder()).get_params()
    if settings["min_count"] == "auto":  # what only one item has would just be a second id
        settings["min_count"] = 2
    names = {side: frames.columns_of(t) for side, t in tables.items() if frames.is_table(t)}
    everywhere, kinds = (
        {name for own in names.values() for name in own},
        settings.pop("kinds") or {},
    )
    kinds = dict(zip(frames.match_all(map(str, kinds), everywhere), kinds.values(), strict=True))
    return {
        side: Encoder({name: kind for name, kind in kinds.items() if name in own}, **settings)
        for side, own in names.items()
    }


def _with_features(side: Side, name: str, table: Any, encoders: dict[str, Encoder]) -> Side:
    if table is None:
        return side
    columns = require_table(table, setting(name), side.column)
    try:
        ids = sides.column(columns, side.column)
        if len(columns) == 1:
            raise ValueError("there are ids and no features. Add some, or leave the table out.")
        if side.find(found := sides.read_ids(ids)[0]).max() < 0:
            raise ValueError(
                f"none of its ids is in the log. It has {sides.quoted(found)}, and the log has "
                f"{sides.quoted(side.ids.tolist())}. Write them alike in both."
            )
        encoder = encoders[name].fit({n: c for n, c in columns.items() if n != ids.name})
        return replace(side, encoder=encoder).with_table(columns)
    except ValueError as error:
        raise SideError(name, error) from error


class SideError(ValueError):
    """A fault in a table of features. Its `args` are "users" or "items", and the error."""

    def __str__(self) -> str:
        return f"In {setting(self.args[0])}: {self.args[1]}"


def _digest(fitted: Fitted) -> str:
    arrays = [*fitted.log, fitted.users.features.data, fitted.items.features.data]
    arrays += [side.features.indices.astype(np.int64) for side in (fitted.users, fitted.items)]
    digest = hashlib.sha256(repr(fitted.weights.mean["V"].shape).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def resumed(saved: Fitted, fresh: Fitted) -> Fitted:
    """A copy of a checkpoint's state, if the tables that gave `fresh` are those of its run."""
    cure = either("Fit with warm_start=False.", "Train without --resume.")
    if saved.run is None:
        raise ValueError(f"This recommender has no run to finish: only a checkpoint has. {cure}")
    if fresh.run is None or saved.run.digest != fresh.run.digest:
        raise ValueError(f"The checkpoint's run had other tables, or other factors. {cure}")
    run, weights, history = deepcopy((saved.run, saved.weights, saved.history))
    return replace(saved, run=run, weights=weights, history=history)


def train(model: Any, fitted: Fitted, callbacks: Sequence[Callback]) -> None:
    """Take `fitted.run` to its end. The model keeps `fitted` once that has weights to serve."""
    run, weights = fitted.run, fitted.weights
    assert run is not None
    try:
        if not fitted.search:
            held = np.zeros(len(fitted.log.item), bool)
            if model.early_stopping:
                rng = np.random.default_rng([weights.seed, 0])
                held = hold_out(fitted.log, model.validation_fraction, rng)
            if not _epochs(model, fitted, held, model.max_epochs, callbacks) or not held.any():
                return
            fitted.search, fitted.history = fitted.history, []
            fitted.run = Run(0, digest=run.digest, best_epoch=fitted.best_epoch)
            weights.moving.clear()
        assert fitted.run is not None
        n_epochs = math.ceil(LONGER * fitted.best_epoch)
        _epochs(model, fitted, np.zeros(len(fitted.log.item), bool), n_epochs, callbacks)
    finally:
        fitted.history, fitted.search, fitted.run = fitted.search or fitted.history, [], None
        weights.moving.clear()
        fitted.forget_vectors()


def _epochs(
    model: Any, fitted: Fitted, held: Any, n_epochs: int, callbacks: Sequence[Callback]
) -> bool:
    """One run, on the rows that are not held out. False if a callback stopped it."""
    weights, blocks = fitted.weights, fitted.weights.blocks
    items, users = fitted.item_rows, fitted.user_rows(fitted.users.features)
    validation = Validation(fitted.log, held, blocks, users) if held.any() else None
    # As in dropout, a part that is multiplied by a half in use is in half of the rows in training.
    log, chance = fitted.log, weights.params["use"].copy()
    if validation is not None:
        log, chance = log.where(~held), validation.chance
    steps = Steps(log, blocks, items, users, model)
    if not weights.moving:
        weights.start(steps.counts)
    trainer = backends.trainer(model.backend)(weights.moving, blocks, items, users, steps.room)

    def epoch(progress: Progress, label: str) -> tuple[Record, float | None]:
        t, loss = weights.epochs + 1, 0.0
        if t == 1 and fitted.search:
            progress.say(f"Training again on all rows, for {n_epochs} epochs.")
        with np.errstate(all="ignore"):
            for step in steps.epoch(np.random.default_rng([weights.seed, t]), chance):
                rates = float(model.learning_rate), float(model.l2_factors)
                loss += trainer.step(step, weights.moving["G"], *rates)
                progress.advance(label, len(step.log.item))
        V = weights.moving["V"]
        if not max(V.max(), -V.min()) < 1e6:
            raise ValueError(f"Training diverged. Lower {setting('learning_rate')}.")
        fitted.forget_vectors()
        if not fitted.search:
            weights.average(3 / (t + 2))  # later epochs count for more
        elif t > n_epochs // 2:  # until then, Ctrl-C leaves the weights of the search
            weights.average(1 / (t - n_epochs // 2))
        record = {"train_loss": loss / len(log.item)}
        if validation is None:
            return record, None
        vectors, top = fitted.item_vectors[: blocks.history], backends.top(model.backend)
        ndcg, weights.params["use"][:] = validation.best_use(weights.mean["V"], vectors, top)
        return {"valid_ndcg": ndcg} | record, -ndcg * (1 - WORTHWHILE) ** t

    before = vars(model).get("_fitted")
    model._fitted = fitted
    try:
        return run_epochs(model, epoch, n_epochs, len(log.item), validation is not None, callbacks)
    finally:
        if not (fitted.history or fitted.search):  # Ctrl-C came before there were any weights
            model._fitted = before
