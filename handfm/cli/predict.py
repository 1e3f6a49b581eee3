"""Print each row's prediction, the probability of the positive class, or that of each class."""

import argparse
from collections.abc import Iterator
from typing import Any

from handfm.cli import flags, inputs, outputs
from handfm.estimators.evaluating import raw_scores
from handfm.estimators.tasks import Classification


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_model(parser)
    inputs.add_data(parser)
    flags.add_hyperparameters(parser, ["backend", "n_jobs"])
    outputs.add_output(parser)
    parser.add_argument("--raw", action="store_true", help="Print scores before the link function.")
    parser.add_argument("--labels", action="store_true", help="Print the most probable class.")


def run(args: argparse.Namespace) -> None:
    outputs.check_outputs([args.output], [args.model, args.data])
    model = inputs.read_model(args.model)
    file = inputs.data_for_model(args, model, keeps_empty_rows=True)
    classes = model.classes_.tolist() if isinstance(model, Classification) else []
    if args.labels and (args.raw or not classes):
        raise ValueError("--labels is for a classifier, and not with --raw. Leave it out.")

    def lines() -> Iterator[str]:
        if len(classes) > 2 and not args.labels:
            yield outputs.csv_line(classes)
        for X, _, _, first_row in file.chunks(args.chunk_rows):
            with file.naming_errors(first_row):
                if args.raw:
                    result = raw_scores(model, X)
                elif args.labels or not classes:
                    result = model.predict(X)
                else:
                    result = model.predict_proba(X)[:, 1 if len(classes) == 2 else slice(None)]
            if len(result):
                yield "\n".join(map(as_text, result.tolist()))

    names = {label: outputs.csv_line([label]) for label in classes}
    as_text: Any = names.get if args.labels else _numbers if len(classes) > 2 else repr
    outputs.write_lines(args.output, lines())


def _numbers(row: list[float]) -> str:
    return ",".join(map(repr, row))
