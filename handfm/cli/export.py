"""Write a model as ONNX if FILE ends in .onnx, and otherwise for libffm's ffm-predict."""

import argparse

from handfm.cli import inputs, outputs
from handfm.estimators.loading import save_libffm_model
from handfm.export import save_onnx


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_model(parser)
    parser.add_argument("-o", "--output", required=True, **outputs.FILE)


def run(args: argparse.Namespace) -> None:
    outputs.check_outputs([args.output], [args.model])
    model = inputs.read_model(args.model)
    if args.output.lower().endswith(".onnx"):
        print(save_onnx(args.output, model))
    else:
        save_libffm_model(args.output, model)
