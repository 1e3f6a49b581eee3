"""Print one number for each row: for a classifier, the probability of the positive class."""

import argparse

from handfm.cli import flags, inputs, outputs
from handfm.estimators.evaluating import raw_scores
from handfm.estimators.tasks import Classification


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_model(parser)
    inputs.add_data(parser)
    flags.add_hyperparameters(parser, ["backend", "n_jobs"])
    outputs.add_output(parser)
    parser.add_argument("--raw", action="store_true", help="Print scores before the link function.")


def run(args: argparse.Namespace) -> None:
    outputs.check_outputs([args.output], [args.model, args.data])
    model = inputs.read_model(args.model)
    file = inputs.data_for_model(args, model, keeps_empty_rows=True)
    with outputs.result(args.output) as output:
        for X, _, _, first_row in file.chunks(args.chunk_rows):
            with file.naming_errors(first_row):
                if args.raw:
                    numbers = raw_scores(model, X)
                elif isinstance(model, Classification):
                    numbers = model.predict_proba(X)[:, 1]
                else:
                    numbers = model.predict(X)
            output.write("".join(map("{!r}\n".format, numbers.tolist())).encode())
