"""Print a model's metrics on a labelled file, or a recommender's on a later log."""

import argparse
from collections.abc import Iterator

import numpy as np

from handfm.cli import flags, inputs, outputs, recommend
from handfm.data.rows import Array
from handfm.encoding import targets
from handfm.encoding.values import printable
from handfm.estimators.evaluating import drift, evaluate, raw_scores, schema_of
from handfm.estimators.recommender import FMRecommender


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_model(parser)
    inputs.add_data(parser)
    flags.add_hyperparameters(parser, ["backend", "n_jobs"])
    outputs.add_output(parser)
    parser.add_argument("-q", "--quiet", action="store_true", help="Do not show a table's drift.")
    inputs.add_target(parser)
    recommend.add_list_options(parser.add_argument_group("for a recommender"))


def run(args: argparse.Namespace) -> None:
    outputs.check_outputs([args.output], [args.model, args.data])
    model = inputs.read_model(args.model, object)
    if isinstance(model, FMRecommender):
        flags.refuse(args, ("target", "skip_unlabelled"), "is not for a recommender")
        file = inputs.data_for_model(args, model)
        with recommend.list_options(args, model) as options, file.naming_errors():
            outputs.write_metrics(args.output, model.evaluate(file.read().X, **options))
        return
    flags.refuse(args, ("n", "among", "exclude", "exclude_seen"), "is for a recommender")
    file = inputs.with_target(inputs.data_for_model(args, model), schema_of(model).target_name)
    encoder = model.encoder_
    counts = np.zeros(encoder.n_features_ if encoder else 0)  # of the rows with each feature

    def scored() -> Iterator[tuple[Array, Array, Array]]:
        for X, y, weight, first_row in file.chunks(args.chunk_rows):
            with file.naming_errors(first_row):
                if encoder is not None:
                    np.add.at(counts, (X := encoder.transform(X)).indices, 1.0)
                y = targets.numbers(y, len(X), getattr(model, "classes_", None))
                scores = raw_scores(model, X)
            yield scores, y, np.ones(len(scores)) if weight is None else weight

    with file.naming_errors():
        outputs.write_metrics(args.output, metrics := evaluate(model, scored()))
    if encoder is not None:
        table = [["column", "missing", "in training", "unseen", "in training"]]
        for name, shares in drift(model, counts, metrics["rows"]).items():
            table.append([printable(name), *("-" if x is None else f"{x:.1%}" for x in shares)])
        width = max(len(name) for name, *_ in table)
        for name, *cells in table:  # on stderr, so that stdout stays a list of metrics
            outputs.progress(args, name.ljust(width) + "{:>9}{:>13}{:>9}{:>13}".format(*cells))
