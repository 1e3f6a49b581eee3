"""Print a model's metrics on a labelled file, or a recommender's on a later log."""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np

from handfm.cli import flags, inputs, outputs, recommend
from handfm.data.rows import Array
from handfm.encoding import targets
from handfm.estimators.evaluating import evaluate, raw_scores, trained_on
from handfm.estimators.recommender import FMRecommender
from handfm.io.data_file import DataFile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_model(parser)
    inputs.add_data(parser)
    flags.add_hyperparameters(parser, ["backend", "n_jobs"])
    outputs.add_output(parser)
    inputs.add_target(parser)
    recommend.add_list_options(parser.add_argument_group("for a recommender"))


def run(args: argparse.Namespace) -> None:
    outputs.check_outputs([args.output], [args.model, args.data, args.among])
    model = inputs.read_model(args.model, object)
    if isinstance(model, FMRecommender):
        flags.refuse(args, ("target", "weight", "skip_unlabelled"), "is not for a recommender")
        options, file = recommend.list_options(args, model), inputs.data_for_model(args, model)
        with file.naming_errors():
            metrics = model.evaluate(file.read().X, **options)
    else:
        flags.refuse(args, ("n", "among", "exclude_seen"), "is for a recommender")
        file = inputs.with_target(inputs.data_for_model(args, model), trained_on(model).target)
        with file.naming_errors():
            metrics = evaluate(model, _score(model, file, args.chunk_rows))
    outputs.write_metrics(args.output, metrics)


def _score(model: Any, file: DataFile, chunk_rows: int) -> Iterator[tuple[Array, Array, Array]]:
    for X, y, weight, first_row in file.chunks(chunk_rows):
        with file.naming_errors(first_row):
            y = targets.numbers(y, len(X if y is None else y), getattr(model, "classes_", None))
            scores = raw_scores(model, X)
        yield scores, y, np.ones(len(scores)) if weight is None else weight
