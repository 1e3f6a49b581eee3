"""Write a table as libffm or libsvm text."""

import argparse
import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from handfm.cli import flags, inputs, outputs
from handfm.encoding import targets
from handfm.encoding.encoder import Encoder
from handfm.encoding.frames import candidates
from handfm.estimators.evaluating import schema_of
from handfm.estimators.loading import load
from handfm.estimators.reading import Stream
from handfm.io.cells import numeric_columns
from handfm.io.data_file import DataFile
from handfm.io.opening import starts_with
from handfm.io.sparse_writing import write_chunk
from handfm.storage.encoders import Vocabulary, read_vocabulary, write_vocabulary

_LIBSVM_NAME = re.compile(r"\.(svm|libsvm|libfm|svmlight)(\.gz|\.bz2|\.xz)?$", re.IGNORECASE)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    outputs.add_output(parser)
    add("--to", choices=["libffm", "libsvm"], help="Default: libsvm for a name like x.libsvm.")
    add("--task", choices=inputs.TASKS, help="Classes are written as 0, 1, 2 and so on.")
    add("--save-vocabulary", **outputs.FILE, help="Save the vocabulary.")
    add("--vocabulary", metavar="FILE", help="Number the features as this file or model does.")
    add("-q", "--quiet", action="store_true", help="Do not show the columns' kinds.")
    inputs.add_target(parser, has_weights=False)
    inputs.add_data(parser)
    flags.add_encoder_options(parser)


def run(args: argparse.Namespace) -> None:
    outputs.check_outputs([args.output, args.save_vocabulary], [args.data, args.vocabulary])
    vocabulary, earlier = (None, {}) if args.vocabulary is None else _load_vocabulary(args)
    file = inputs.data_file(args, args.data, earlier)
    if file.format != "table":
        raise ValueError(f"{file.path} is {file.format} text already. Give a CSV or TSV table.")
    given = flags.given_encoder(args, file)
    if vocabulary is None:
        if args.save_vocabulary is None:
            raise ValueError(
                "Two files number their features alike only if they share a vocabulary. For the "
                "training file, give --save-vocabulary FILE. For any other, give --vocabulary FILE."
            )
        file = replace(file, is_numeric=numeric_columns(given))
        vocabulary = _fit_vocabulary(args, file, given or Encoder())
    else:
        flags.require_same_encoder(given, vocabulary.encoder, args.vocabulary)
        file = replace(file, is_numeric=numeric_columns(vocabulary.encoder))
        name = vocabulary.target  # a test file may come without this column
        if file.target is None and name and candidates([name], file.names(), ())[name]:
            file = replace(file, target=name)
    if file.target is None:
        outputs.progress(args, "There is no target, so every label is written as 0.")
        file = replace(file, keeps_empty_rows=True)

    has_fields = args.to == "libffm" if args.to else not _LIBSVM_NAME.search(args.output or "")
    encoder, _, classes = vocabulary
    with outputs.result(args.output) as output:
        for chunk in file.chunks(args.chunk_rows):
            with file.naming_errors(chunk.first_row):
                rows = encoder.transform(chunk.X)
                if file.target is None:  # libffm would take a row's first entry for its label
                    y = np.zeros(len(rows))
                else:
                    y = targets.numbers(chunk.y, len(rows), classes)
                    y = y if classes is None else np.maximum(y, 0)
            write_chunk(output, rows, y, has_fields=has_fields)
        if args.save_vocabulary is not None:
            write_vocabulary(args.save_vocabulary, vocabulary)


def _fit_vocabulary(args: argparse.Namespace, file: DataFile, encoder: Encoder) -> Vocabulary:
    classes = None
    with file.naming_errors():
        counts = Stream(partial(inputs.training_chunks, file, args.chunk_rows), encoder).labels
        if file.target is not None:
            if inputs.choose_task(args.task, counts) != "regression":
                classes = counts.classes()
            outputs.progress(args, targets.describe(classes))
    outputs.progress(args, encoder.summary())
    return Vocabulary(encoder, file.target, classes)


def _load_vocabulary(args: argparse.Namespace) -> tuple[Vocabulary, dict[str, Any]]:
    """Return the vocabulary and, if it is a model's, how the training file was read."""
    path = inputs.rereadable(args.vocabulary)
    if not starts_with(path, inputs.ZIP_SIGNATURE):
        return read_vocabulary(path), {}
    model = load(path)
    if getattr(model, "encoder_", None) is None:
        raise ValueError(f"{path} was not trained on a table, so it has no vocabulary.")
    schema, classes = schema_of(model), getattr(model, "classes_", None)
    return Vocabulary(model.encoder_, schema.target_name, classes), schema.source
