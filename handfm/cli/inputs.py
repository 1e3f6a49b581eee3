"""From the paths on a command line to data files and models."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from handfm.cli import flags
from handfm.data.configurable import require_valid
from handfm.data.messages import ArgumentError
from handfm.encoding.encoder import Encoder
from handfm.encoding.frames import listed
from handfm.estimators.evaluating import trained_on
from handfm.estimators.hyperparameters import CHECKS
from handfm.estimators.loading import load, load_libffm_model
from handfm.estimators.recommender import FMRecommender
from handfm.io.cells import holds_numbers
from handfm.io.data_file import CHUNK_ROWS, FORMATS, DataFile, find_format
from handfm.io.opening import Copy, FilePath
from handfm.storage.libffm import NotLibffmError

ZIP_MAGIC = b"PK\x03\x04"  # how an .npz file starts


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        help="A table, as text or Parquet, or libsvm or libffm text. Text may be compressed. "
        "- is stdin.",
    )
    add = parser.add_argument_group("how to read DATA; a message says when these are needed")
    add.add_argument("--format", choices=FORMATS)
    add.add_argument(
        "--columns",
        metavar="A,B",
        help="The names of a table that has no header, as in label,I1..I13. _ leaves a column out.",
    )
    add.add_argument("--separator", metavar="X", help="The text between columns, tab or space.")
    add.add_argument("--decimal", metavar="X", help="The decimal mark: . or ,")
    add.add_argument("--header-line", type=flags.positive, metavar="N", help="Counting from 1.")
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


def add_skipping(parser: argparse.ArgumentParser) -> None:
    """For the commands that need targets. `predict` must keep a line for every row."""
    parser.add_argument(
        "--skip-unlabelled", action="store_true", help="Leave out the rows that have no target."
    )


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="A handfm model, or libffm's binary one.")


def add_model_and_data(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_data(parser)
    flags.add_settings(parser, ["backend", "n_jobs"])


def model_and_data(args: argparse.Namespace, model: Any = None) -> tuple[Any, DataFile]:
    """What `add_model_and_data` asked for. `model` is MODEL, if that has been read."""
    model = model or read_model(args.model)
    require_valid(settings := flags.given_settings(args, type(model)), CHECKS)
    model.set_params(**settings)
    return model, for_model(data_file(args, args.data), model)


def read_model(name: str) -> Any:
    """A classifier or a regressor."""
    if isinstance(model := read_any_model(name), FMRecommender):
        raise ValueError(
            f"{name} is a recommender, which is for `handfm recommend`, `handfm evaluate` and "
            "`handfm train --model recommender`."
        )
    return model


def read_any_model(name: str) -> Any:
    path = rereadable(name)
    try:
        return load(path) if is_archive(path) else load_libffm_model(path)
    except NotLibffmError:
        raise ValueError(
            f"{path} is not a model of handfm or of libffm. Give a file that `handfm train` "
            "wrote. MODEL comes before DATA."
        ) from None


def is_archive(path: FilePath) -> bool:
    with open(path, "rb") as file:
        return file.read(len(ZIP_MAGIC)) == ZIP_MAGIC


def data_file(args: argparse.Namespace, name: str) -> DataFile:
    path = rereadable(name)
    if is_archive(path):
        raise ValueError(
            f"{path} is a model, a spreadsheet or another zip archive, where text is needed. Save "
            "a spreadsheet as CSV, and unpack an archive."
        )
    return DataFile(
        path,
        args.format or find_format(path, args.encoding, args.columns),
        getattr(args, "target", None),
        getattr(args, "weight", None),
        *(args.separator, args.decimal, args.header_line, args.encoding),
        names=args.columns,
        per_field=args.per_field,
        skip_unlabelled=getattr(args, "skip_unlabelled", False),
    )


def for_model(file: DataFile, model: Any) -> DataFile:
    """The file, to be read as the model's training file was."""
    require_format(file, trained_on(model).formats)
    # The model knows whether its indices restart in each field, so nobody need be asked.
    file = replace(file, dtype=trained_on(model).dtype, per_field=bool(file.per_field))
    return for_encoder(file, model.encoder_)


def require_format(file: DataFile, wanted: list[str]) -> None:
    if file.format not in wanted:
        if file.format == "table":
            file.columns()  # a file that is empty, or no table either, has a better message
        raise ValueError(
            f"{file.path} reads as the format {file.format!r}, but the model's data has the "
            f"format {' or '.join(map(repr, wanted))}. Give a file like the training file or, if "
            "this one was misread, --format."
        )


def for_encoder(file: DataFile, encoder: Encoder | None) -> DataFile:
    """The file, told which columns hold numbers: that decides whether "?" is a missing cell."""
    return file if encoder is None else replace(file, holds_numbers=holds_numbers(encoder))


def with_target(file: DataFile, saved_name: str | None) -> DataFile:
    """The file with its target column settled, from --target or else from the model."""
    if file.format != "table" or file.target is not None:
        return file
    if saved_name is not None:
        return replace(file, target=saved_name)
    raise ValueError(
        f"Say which column of {file.path} is to be predicted, with --target. It reads as a table "
        f"with the columns {listed(file.columns())}."
    )


@contextmanager
def naming_errors(main: DataFile, **others: DataFile) -> Iterator[None]:
    """Name the file and the line in any error. `others` are the files of further arguments."""
    try:
        with main.naming_errors():
            yield
    except ArgumentError as error:
        name, cause = error.args
        with others[name].naming_errors():
            raise cause from None


def rereadable(name: str) -> FilePath:
    """The path itself or, for stdin and pipes, which can be read only once, a temporary copy."""
    if name != "-" and os.path.isfile(name):
        return name
    if name != "-":
        with open(name, "rb") as pipe:
            return Copy(pipe, name)
    if sys.stdin is None or sys.stdin.isatty():
        raise ValueError("- stands for stdin, but nothing is piped in. Give a file.")
    return Copy(sys.stdin.buffer, "stdin")
