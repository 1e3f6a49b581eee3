"""Print each user's top items, as CSV or JSON Lines: user, rank, item, score."""

import argparse
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from handfm.cli import flags, inputs, outputs
from handfm.data.messages import warn
from handfm.encoding.filters import column_among
from handfm.encoding.frames import match
from handfm.estimators.recommender import FMRecommender

ROWS = 2**20  # of the result, in memory at a time


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="A file from `handfm train --model recommender`.")
    add("ids", nargs="*", metavar="USER", help="Default: every user, or those of --history.")
    add_list_options(parser)
    add_history = parser.add_mutually_exclusive_group().add_argument
    taken = "Repeat it, oldest first, for the items of a new user, or of one USER since training."
    add_history("--taken", action="append", metavar="ITEM", help=taken)
    add_history("--history", metavar="FILE", help="A table of such items, for any number of users.")
    add_history("--visitor", action="store_true", help="List what is popular now.")
    add("--jsonl", action="store_true", help="Write JSON Lines, as -o does for a .jsonl file.")
    outputs.add_output(parser)
    flags.add_hyperparameters(parser, ["backend"])


def add_list_options(parser: Any) -> None:
    """Add the flags that `evaluate` shares with this command."""
    add = parser.add_argument
    add("-n", **flags.COUNT, help="The length of a list. Default: 10.")
    add("--among", metavar="FILE", help="A table of the candidates, for all users or for each.")
    exclude = "Leave out an item, and repeat this for more. Or give one FILE, as for --among."
    add("--exclude", action="append", metavar="ITEM", help=exclude)
    seen = "Leave out a user's past items. Default: on, unless the model has --repeats."
    add("--exclude-seen", **flags.ON_OR_OFF, help=seen)


@contextmanager
def list_options(args: argparse.Namespace, model: FMRecommender) -> Iterator[dict[str, Any]]:
    """Yield the keywords that the flags stand for, and name a filter's file in any error."""
    options = {"n": args.n or 10, "exclude": args.exclude, "exclude_seen": args.exclude_seen}
    paths = flags.given_values(args, ["among", "history"])
    items = set(map(str, model.items_)) if args.exclude else ()
    for name in args.exclude or ():
        if name not in items and (name == "-" or os.path.exists(name)):
            if len(args.exclude) > 1:
                raise ValueError(f"--exclude {name} is a file, so it must be the only --exclude.")
            paths["exclude"] = name
    outputs.check_outputs([args.output], paths.values())
    ids = model.user, model.item, "user", "item"
    files = {name: inputs.id_table(path, ids, args) for name, path in paths.items()}
    for name, file in files.items():
        options[name] = table = file.read().X
        if name != "history" and not column_among(table, model.user, "user"):
            with file.naming_errors():
                column = column_among(table, model.item, "item") or match(model.item, table)
            if len(set(table[column])) == len(table[column]):  # a catalogue, with any features
                options[name] = {column: table[column]}
    with inputs.naming_arguments(files):
        yield options


def run(args: argparse.Namespace) -> None:
    outputs.check_outputs([args.output], [args.model])
    model = inputs.read_model(args.model, FMRecommender)
    model.set_params(**flags.given_hyperparameters(args, FMRecommender))
    is_json = args.jsonl or re.search(r"\.(jsonl|ndjson)(\.\w+)?$", args.output or "", re.I)
    altered = set()

    @cache
    def cell(id: object) -> str:
        if id is not None and outputs.spreadsheet_text(id) != str(id):
            altered.add(id)
        return "" if id is None else outputs.csv_line([id])

    def line(user: object, rank: int, item: object, score: float) -> str:
        if is_json:
            return json.dumps(
                {"user": user, "rank": rank, "item": item, "score": float(f"{score:.7g}")}
            )
        return f"{cell(user)},{rank},{cell(item)},{score:.7g}"

    with list_options(args, model) as options, outputs.result(args.output) as output:
        options.setdefault("history", [] if args.visitor else args.taken)
        groups = [args.ids or None]
        if not args.ids and options["history"] is None:
            users, size = model.users_, ROWS // options["n"] + 1
            groups = [users[start : start + size] for start in range(0, len(users), size)]
        output.write(b"" if is_json else b"user,rank,item,score\n")
        for group in groups:
            columns = (column.tolist() for column in model.recommend(group, **options).values())
            output.writelines(f"{text}\n".encode() for text in map(line, *columns))
    if altered:
        warn(
            f"{len(altered):,} of the ids, such as {cell(min(altered, key=str))}, were marked or "
            "escaped, so that a spreadsheet does not run them. Give --jsonl for the exact ids."
        )
