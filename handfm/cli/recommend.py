"""Print each user's best items, as CSV: user, rank, item, score."""

import argparse
from collections.abc import Iterator
from functools import cache

from handfm.cli import flags, outputs, recommender

ROWS = 2**20  # of the result, in memory at a time


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="A file from `handfm train --model recommender`.")
    add("ids", nargs="*", metavar="USER", help="Default: every user.")
    recommender.add_lists(parser)
    add(
        "--taken",
        action="append",
        metavar="ITEM",
        help="Repeat it, oldest first, for the items of a new user, or of one USER since training.",
    )
    add("--exclude", action="append", metavar="ITEM", help="Leave it out. Repeat it for more.")
    outputs.add_output(parser)
    flags.add_settings(parser, ["backend"])


def run(args: argparse.Namespace) -> None:
    model = recommender.read(args.model)
    settings = recommender.list_settings(args, model)
    settings |= {"history": args.taken, "exclude": args.exclude}
    if args.ids or args.taken:
        groups = [args.ids or None]
    else:
        users, size = model.users_, ROWS // settings["n"] + 1
        groups = [users[start : start + size] for start in range(0, len(users), size)]

    @cache
    def cell(id: object) -> str:
        return "" if id is None else outputs.csv_line([id])

    def lines() -> Iterator[str]:
        yield "user,rank,item,score"
        for group in groups:
            columns = (column.tolist() for column in model.recommend(group, **settings).values())
            for user, rank, item, score in zip(*columns, strict=True):
                yield f"{cell(user)},{rank},{cell(item)},{score:.7g}"

    outputs.write_lines(args.output, lines())
