"""What `train`, `evaluate` and `recommend` do with a recommender."""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from handfm.cli import flags, inputs, outputs
from handfm.encoding.frames import match
from handfm.estimators.evaluating import check_hyperparameters
from handfm.estimators.recommender import FMRecommender
from handfm.io.data_file import DataFile

TRAINING = ("user", "item", "time", "users", "items", "n_negatives")
LISTS = ("n", "among", "exclude_seen")
_FOR_LABELS = ("task", "target", "weight", "valid", "stream", "skip_unlabelled")


def add_training(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for --model recommender, where DATA is a log").add_argument
    add("--user", metavar="COLUMN", help="The users' ids. Default: user.")
    add("--item", metavar="COLUMN", help="The items' ids. Default: item.")
    add("--time", metavar="COLUMN", help="When: dates, ISO text or numbers.")
    for side in ("users", "items"):
        add(f"--{side}", metavar="FILE", help=f"A table with a header: {side}' ids and features.")
    add("--n-negatives", type=flags.positive, metavar="N", help="Sampled negatives in each step.")


def add_lists(parser: Any) -> None:
    add = parser.add_argument
    add("-n", type=flags.positive, metavar="N", help="The length of a list. Default: 10.")
    add("--among", metavar="FILE", help="A table whose column of items lists the eligible ones.")
    add(
        "--exclude-seen",
        action=argparse.BooleanOptionalAction,
        help="Leave out the items that a user has interacted with. Default: on.",
    )


def refuse(args: argparse.Namespace, names: Iterable[str], why: str) -> None:
    for name in names:
        if getattr(args, name, None) not in (None, False):
            raise ValueError(f"{'-n' if name == 'n' else flags.flag(name)} {why}. Leave it out.")


def prepare(args: argparse.Namespace) -> tuple[FMRecommender, Callable[..., None]]:
    """The model that the flags of `train` describe, and a function of callbacks that fits it."""
    refuse(args, _FOR_LABELS, "is not for a recommender, which learns from a whole log")
    model = FMRecommender() if args.resume is None else read(args.resume)
    named = {name: getattr(args, name) for name in ("user", "item", "time", "n_negatives")}
    model.set_params(**{name: value for name, value in named.items() if value is not None})
    check_hyperparameters(model.set_params(**flags.given_settings(args, FMRecommender)))
    file = _log(args, model.user, model.item)
    paths = {"users": (args.users, model.user), "items": (args.items, model.item)}
    sides = {name: _table(*given, args.encoding) for name, given in paths.items() if given[0]}
    model.encoder = flags.given_encoder(args, *sides.values() or [file]) or model.encoder
    tables = {name: side.read().X for name, side in sides.items()}

    def fit(callbacks: list[Any]) -> None:
        with inputs.naming_errors(file, **sides):
            model.fit(file.read().X, **tables, callbacks=callbacks)
        if model.time is not None:
            uses = ", ".join(f"{name} {use:g}" for name, use in model.time_weights_.items())
            outputs.say(args, f"Weights of the uses of time: {uses}.")

    return model, fit


def read(name: str) -> FMRecommender:
    if not isinstance(model := inputs.read_any_model(name), FMRecommender):
        raise ValueError(
            f"{name} is not a recommender. Make one with `handfm train --model recommender`."
        )
    return model


def list_settings(args: argparse.Namespace, model: FMRecommender) -> dict[str, Any]:
    """What `add_lists` asked for."""
    outputs.check_outputs([args.output], [args.model, args.among])
    model.set_params(**flags.given_settings(args, FMRecommender))
    among = None
    if args.among is not None:
        file = _table(args.among, model.item, getattr(args, "encoding", "utf-8"))
        table = file.read().X
        with file.naming_errors():
            among = table[match(model.item, table)]
    return {"n": args.n or 10, "among": among, "exclude_seen": args.exclude_seen is not False}


def evaluate(args: argparse.Namespace, model: FMRecommender) -> None:
    refuse(args, _FOR_LABELS, "is not for a recommender")
    settings, file = list_settings(args, model), _log(args, model.user, model.item)
    with file.naming_errors():
        figures = model.evaluate(file.read().X, **settings)
    lines = (f"{n}\t{v:{'d' if isinstance(v, int) else '.7g'}}" for n, v in figures.items())
    outputs.write_lines(args.output, lines)


def _log(args: argparse.Namespace, *ids: str) -> DataFile:
    args.format = args.format or "table"
    return replace(inputs.data_file(args, args.data), holds_numbers=dict.fromkeys(ids, False))


def _table(name: str, ids: str, encoding: str) -> DataFile:
    return DataFile(inputs.rereadable(name), "table", encoding=encoding, holds_numbers={ids: False})
