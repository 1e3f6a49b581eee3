"""Turning the paths and flags on a command line into data files and models."""

import argparse
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from handfm.cli import flags
from handfm.data.configurable import require_valid
from handfm.data.messages import warn
from handfm.encoding.frames import listed
from handfm.encoding.targets import MANY, LabelCounts
from handfm.estimators.evaluating import trained_on
from handfm.estimators.hyperparameters import CHECKS
from handfm.estimators.loading import load, load_libffm_model
from handfm.estimators.recommender import FMRecommender
from handfm.estimators.supervised import Estimator
from handfm.io.cells import numeric_columns
from handfm.io.data_file import CHUNK_ROWS, FORMATS, Chunk, DataFile, find_format
from handfm.io.delimited import Layout
from handfm.io.opening import Copy, FilePath, starts_with
from handfm.storage.libffm import NotLibffmError

TASKS = ("binary", "regression")
ZIP_SIGNATURE = b"PK\x03\x04"  # the first bytes of an .npz file


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        help="A table, as text or Parquet, or libsvm or libffm text. Text may be compressed. "
        "- is stdin.",
    )
    add = parser.add_argument_group("how to read DATA; an error says when these are needed")
    add.add_argument("--format", choices=FORMATS)
    add.add_argument(
        "--columns",
        metavar="A,B",
        help="The names of a table that has no header, as in label,I1..I13. _ leaves a column out.",
    )
    add.add_argument("--separator", metavar="X", help="The text between columns, tab or space.")
    add.add_argument("--decimal", metavar="X", help="The decimal mark: . or ,")
    add.add_argument("--header-line", type=flags.positive, metavar="N", help="The first line is 1.")
    add.add_argument("--encoding", default="utf-8", metavar="X", help="Default: utf-8.")
    add.add_argument(
        "--per-field",
        action=argparse.BooleanOptionalAction,
        help="Whether the indices of libffm text restart in each field.",
    )
    add.add_argument(
        "--chunk-rows",
        type=flags.positive,
        default=CHUNK_ROWS,
        metavar="N",
        help=f"Rows in memory at a time, when streaming. Default: {CHUNK_ROWS}.",
    )


def add_target(parser: argparse.ArgumentParser, has_weights: bool = True) -> None:
    """Add the flags of the commands that need targets. `predict` keeps every row."""
    add = parser.add_argument
    add("--target", metavar="COLUMN", help="The column to predict. Default: a saved model's own.")
    if has_weights:
        add("--weight", metavar="COLUMN", help="A table's column of sample weights.")
    add("--skip-unlabelled", action="store_true", help="Leave out the rows that have no target.")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="A handfm model, or a binary libffm model.")


def read_model(name: str, kind: Any = Estimator) -> Any:
    """Read a model of handfm or libffm, which must be an instance of `kind`."""
    path = rereadable(name)
    try:
        model = load(path) if starts_with(path, ZIP_SIGNATURE) else load_libffm_model(path)
    except NotLibffmError:
        raise ValueError(
            f"{path} is not a model of handfm or of libffm. Give a file that `handfm train` "
            "wrote. MODEL comes before DATA."
        ) from None
    if isinstance(model, kind):
        return model
    training = "`handfm train --model recommender`"
    if kind is FMRecommender:
        raise ValueError(f"{name} is not a recommender. Make one with {training}.")
    raise ValueError(
        f"{name} is a recommender, which is for `handfm recommend`, `handfm evaluate` and "
        f"{training}."
    )


def data_file(args: argparse.Namespace, name: str, **options: Any) -> DataFile:
    """Describe a file by the flags of `add_data`. The `options` of `DataFile` override them."""
    if starts_with(path := rereadable(name), ZIP_SIGNATURE):
        raise ValueError(
            f"{path} is a model, a spreadsheet or another zip archive, where text is needed. Save "
            "a spreadsheet as CSV, and extract the files from an archive."
        )
    names = "format", "target", "weight", "encoding", "per_field", "skip_unlabelled"
    options = flags.given_values(args, names) | options
    options["format"] = options.get("format") or find_format(path, args.encoding, args.columns)
    layout = Layout(args.separator, args.decimal, args.header_line, args.columns)
    return DataFile(path, layout=layout, **options)


def data_for_model(args: argparse.Namespace, model: Any) -> DataFile:
    """Set the model's hyperparameters from the flags, and return DATA as that model reads it."""
    model.set_params(**(given := flags.given_hyperparameters(args, type(model))))
    if isinstance(model, FMRecommender):
        ids = dict.fromkeys((model.user, model.item), False)
        return data_file(args, args.data, format=args.format or "table", is_numeric=ids)
    require_valid(given, CHECKS)
    trained = trained_on(model)
    # The model knows whether its indices restart in each field, so the reader need not warn.
    known = {"per_field": bool(args.per_field), "is_numeric": numeric_columns(model.encoder_)}
    file = data_file(args, args.data, dtype=trained.dtype, **known)
    require_format(file, trained.formats)
    return file


def id_table(name: str, ids: str, encoding: str) -> DataFile:
    """Describe a table of users or items, whose column `ids` is read as text."""
    return DataFile(rereadable(name), "table", encoding=encoding, is_numeric={ids: False})


def require_format(file: DataFile, wanted: list[str]) -> None:
    if file.format not in wanted:
        if file.format == "table":
            file.columns()  # a file that is empty, or is not a table either, gets a better message
        raise ValueError(
            f"{file.path} reads as the format {file.format!r}, but the model's data has the "
            f"format {' or '.join(map(repr, wanted))}. Give a file like the training file or, if "
            "this one was misread, --format."
        )


def with_target(file: DataFile, saved_name: str | None) -> DataFile:
    """Return the file with a target column, from --target or else from the model."""
    if file.format != "table" or file.target is not None:
        return file
    if saved_name is not None:
        return replace(file, target=saved_name)
    raise ValueError(
        f"Say which column of {file.path} is to be predicted, with --target. It reads as a table "
        f"with the columns {listed(file.columns())}."
    )


def choose_task(given: str | None, labels: LabelCounts) -> str:
    """Return the task that was given. Otherwise more than two numbers mean a regression."""
    numbers = labels.numbers or []
    if given is None and 2 < len(numbers) <= MANY and all(y.is_integer() for y in numbers):
        warn(
            f"The target takes {len(numbers)} integer values, so the task is taken to be "
            "regression. Give --task regression to confirm that. A classifier needs two classes."
        )
    return given or ("regression" if len(numbers) > 2 else "binary")


def training_chunks(file: DataFile, chunk_rows: int) -> Iterator[Chunk]:
    """Read chunks in which whole numbers in y are integers, as class labels should be."""
    for chunk in file.chunks(chunk_rows):
        y = chunk.y
        if y is not None and y.dtype.kind == "f" and np.all((y == np.floor(y)) & (abs(y) < 2**53)):
            chunk = chunk._replace(y=y.astype(np.int64))
        yield chunk


def rereadable(name: str) -> FilePath:
    """Return the path, or a temporary copy of stdin or a pipe, which can be read only once."""
    if name != "-" and os.path.isfile(name):
        return name
    if name != "-":
        with open(name, "rb") as pipe:
            return Copy(pipe, name)
    if sys.stdin is None or sys.stdin.isatty():
        raise ValueError("- means stdin, but nothing is piped in. Give a file.")
    return Copy(sys.stdin.buffer, "stdin")
