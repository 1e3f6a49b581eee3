"""Write an FFM as a binary model for libffm's ffm-predict."""

import argparse

from handfm.cli import inputs, outputs
from handfm.estimators.loading import save_libffm_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_model(parser)
    parser.add_argument("-o", "--output", required=True, **outputs.FILE)


def run(args: argparse.Namespace) -> None:
    outputs.check_outputs([args.output], [args.model])
    save_libffm_model(args.output, inputs.read_model(args.model))
