"""Print each user's top items, as CSV: user, rank, item, score."""

import argparse
from functools import cache
from typing import Any

from handfm.cli import flags, inputs, outputs
from handfm.encoding.frames import match
from handfm.estimators.recommender import FMRecommender

ROWS = 2**20  # of the result, in memory at a time


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="A file from `handfm train --model recommender`.")
    add("ids", nargs="*", metavar="USER", help="Default: every user.")
    add_list_options(parser)
    taken = "Repeat it, oldest first, for the items of a new user, or of one USER since training."
    add("--taken", action="append", metavar="ITEM", help=taken)
    add("--exclude", action="append", metavar="ITEM", help="Leave it out. Repeat it for more.")
    outputs.add_output(parser)
    flags.add_hyperparameters(parser, ["backend"])


def add_list_options(parser: Any) -> None:
    """Add the flags that `evaluate` shares with this command."""
    add = parser.add_argument
    add("-n", **flags.COUNT, help="The length of a list. Default: 10.")
    add("--among", metavar="FILE", help="A table whose column of items lists the candidates.")
    add("--exclude-seen", **flags.ON_OR_OFF, help="Leave out a user's past items. Default: on.")


def list_options(args: argparse.Namespace, model: FMRecommender) -> dict[str, Any]:
    among = None
    if args.among is not None:
        file = inputs.id_table(args.among, model.item, args)
        table = file.read().X
        with file.naming_errors():
            among = table[match(model.item, table)]
    return {"n": args.n or 10, "among": among, "exclude_seen": args.exclude_seen is not False}


def run(args: argparse.Namespace) -> None:
    outputs.check_outputs([args.output], [args.model, args.among])
    model = inputs.read_model(args.model, FMRecommender)
    model.set_params(**flags.given_hyperparameters(args, FMRecommender))
    options = list_options(args, model) | {"history": args.taken, "exclude": args.exclude}
    if args.ids or args.taken:
        groups = [args.ids or None]
    else:
        users, size = model.users_, ROWS // options["n"] + 1
        groups = [users[start : start + size] for start in range(0, len(users), size)]

    @cache
    def cell(id: object) -> str:
        return "" if id is None else outputs.csv_line([id])

    with outputs.result(args.output) as output:
        output.write(b"user,rank,item,score\n")
        for group in groups:
            columns = (column.tolist() for column in model.recommend(group, **options).values())
            for user, rank, item, score in zip(*columns, strict=True):
                output.write(f"{cell(user)},{rank},{cell(item)},{score:.7g}\n".encode())
