"""Print a model's metrics on a labelled file, or a recommender's on a later log."""

import argparse
from collections.abc import Iterator

import numpy as np

from handfm.cli import inputs, outputs, recommender
from handfm.data.rows import Array
from handfm.encoding import targets
from handfm.estimators.evaluating import evaluate, raw_scores, trained_on


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_model_and_data(parser)
    outputs.add_output(parser)
    parser.add_argument("--target", metavar="COLUMN", help="Default: the one used in training.")
    parser.add_argument("--weight", metavar="COLUMN", help="A column that weighs each row.")
    inputs.add_skipping(parser)
    recommender.add_lists(parser.add_argument_group("for a recommender"))


def run(args: argparse.Namespace) -> None:
    outputs.check_outputs([args.output], [args.model, args.data])
    if isinstance(model := inputs.read_any_model(args.model), recommender.FMRecommender):
        return recommender.evaluate(args, model)
    recommender.refuse(args, recommender.LISTS, "is for a recommender")
    model, file = inputs.model_and_data(args, model)
    file = inputs.with_target(file, trained_on(model).target)

    def scored() -> Iterator[tuple[Array, Array, Array]]:
        for X, y, weight, first_row in file.chunks(args.chunk_rows):
            with file.naming_errors(first_row):
                y = targets.numbers(y, len(X if y is None else y), getattr(model, "classes_", None))
                scores = raw_scores(model, X)
            yield scores, y, np.ones(len(scores)) if weight is None else weight

    with file.naming_errors():
        figures = evaluate(model, scored())
    lines = (
        f"{name}\t{value:{'d' if name == 'rows' else '.7g'}}" for name, value in figures.items()
    )
    outputs.write_lines(args.output, lines)
