"""Turning the paths and flags on a command line into data files and models."""

import argparse
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from handfm.cli import flags
from handfm.data.configurable import require_valid
from handfm.data.messages import ArgumentError, warn
from handfm.encoding.frames import listed
from handfm.encoding.targets import LabelCounts
from handfm.estimators.evaluating import schema_of
from handfm.estimators.hyperparameters import CHECKS
from handfm.estimators.loading import load, load_libffm_model
from handfm.estimators.recommender import FMRecommender
from handfm.estimators.supervised import Estimator
from handfm.io import opening
from handfm.io.cells import numeric_columns
from handfm.io.data_file import CHUNK_ROWS, FORMATS, Chunk, DataFile, find_format
from handfm.io.delimited import LAYOUT
from handfm.io.opening import Copy, FilePath, parts_of, starts_with, undecodable_line
from handfm.storage.libffm import NotLibffmError

TASKS = ("binary", "multiclass", "regression")
FEW_LABELS = 30  # integers, which may as well be classes
ZIP_SIGNATURE = b"PK\x03\x04"  # the first bytes of an .npz file


def add_data(parser: argparse.ArgumentParser) -> None:
    formats = "CSV, TSV, JSON Lines, Parquet, libsvm or libffm, or a folder of such parts."
    parser.add_argument("data", metavar="DATA", help=f"{formats} It may be compressed. - is stdin.")
    add = parser.add_argument_group("how to read DATA, if an error asks").add_argument
    add("--format", choices=FORMATS)
    names = "The names of a table that has no header, as in label,I1..I13. _ leaves a column out."
    add("--columns", metavar="A,B", help=names)
    add("--separator", metavar="X", help="The text between columns, tab or space.")
    add("--decimal", metavar="X", help="The decimal mark: . or ,")
    add("--header-line", **flags.COUNT, help="The first line is 1.")
    add("--encoding", metavar="X", help="Default: utf-8.")
    add("--per-field", **flags.ON_OR_OFF, help="Whether libffm's indices restart in each field.")
    rows = "Rows in memory at a time, when streaming. Default: %(default)s."
    add("--chunk-rows", **flags.COUNT, default=CHUNK_ROWS, help=rows)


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


def data_file(
    args: argparse.Namespace, name: str, earlier: Mapping[str, Any] = {}, **options: Any
) -> DataFile:
    """Describe a file by the flags of `add_data`. The `options` of `DataFile` override them.

    `earlier` is how a model's training file was read.
    """
    if starts_with(path := rereadable(name), ZIP_SIGNATURE):
        raise ValueError(
            f"{path} is a model, a spreadsheet or another zip archive, where text is needed. Save "
            "a spreadsheet as CSV, and extract the files from an archive."
        )
    names = "format", "target", "weight", "per_field", "skip_unlabelled"
    layout = {name: getattr(args, name) for name in LAYOUT}
    options = flags.given_values(args, names) | layout | options
    encoding = args.encoding or earlier.get("encoding") or "utf-8"
    # Text in another encoding is almost never valid UTF-8, unless it is plain ASCII.
    is_remembered = args.encoding is None and encoding != "utf-8"
    if is_remembered and not any(undecodable_line(part, "utf-8") for part in parts_of(path)):
        encoding = "utf-8"
    columns = args.columns or earlier.get("columns")
    format = options.pop("format", earlier.get("format")) or find_format(path, encoding, columns)
    return DataFile(path, format, encoding=encoding, earlier=earlier, **options)


def how_it_was_read(args: argparse.Namespace, file: DataFile) -> dict[str, Any]:
    """Return what a model keeps of its training file, so that later ones need no flags."""
    if file.earlier and not any(getattr(args, name) for name in ("format", "encoding", *LAYOUT)):
        return {}  # what the model has kept still holds
    source = {"encoding": file.encoding, "targets": [file.target, file.weight]}
    if file.format != "table":
        return source
    return source | {"format": args.format} | next(file.pieces()).found


def data_for_model(args: argparse.Namespace, model: Any, **options: Any) -> DataFile:
    """Set the model's hyperparameters from the flags, and return DATA as that model reads it."""
    model.set_params(**(given := flags.given_hyperparameters(args, type(model))))
    if isinstance(model, FMRecommender):
        ids = dict.fromkeys((model.user, model.item), False)
        return data_file(
            args, args.data, format=args.format or "table", is_numeric=ids, weight=None
        )
    require_valid(given, CHECKS)
    schema = schema_of(model)
    # The model knows whether its indices restart in each field, so the reader need not look.
    options |= {"per_field": bool(args.per_field), "is_numeric": numeric_columns(model.encoder_)}
    options["fitted_columns"] = schema.encoder.kinds_ if schema.encoder else ()
    file = data_file(args, args.data, schema.source, dtype=schema.dtype, **options)
    if schema.encoder is not None:
        require_format(file, "table")
    elif schema.field_aware:
        require_format(file, "libffm" if schema.column_fields is None else "libsvm")
    else:
        require_format(file, "libsvm", "libffm")
    return file


def id_table(name: str, ids: Iterable[str], args: argparse.Namespace) -> DataFile:
    """Describe a table of users or items, whose columns `ids` are read as text."""
    encoding = flags.given_values(args, ["encoding"])
    return DataFile(rereadable(name), "table", is_numeric=dict.fromkeys(ids, False), **encoding)


@contextmanager
def naming_arguments(files: Mapping[str, DataFile]) -> Iterator[None]:
    """Name the file, and the line, of any error in the argument that was read from it."""
    try:
        yield
    except ArgumentError as error:
        if error.args[0] not in files:
            raise
        with files[error.args[0]].naming_errors():
            raise error.args[1] from None


def require_format(file: DataFile, *wanted: str) -> None:
    if file.format not in wanted:
        if file.format == "table":
            file.names()  # a file that is empty, or is not a table either, gets a better message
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
        f"with the columns {listed(file.names())}."
    )


def choose_task(given: str | None, labels: LabelCounts) -> str:
    """Return the task that was given. Otherwise more than two numbers mean a regression."""
    numbers = labels.numbers or []
    if given is None and 2 < len(numbers) <= FEW_LABELS and all(y.is_integer() for y in numbers):
        warn(
            f"The target takes {len(numbers)} integer values, so the task is taken to be "
            "regression. Give --task regression to confirm that, or --task multiclass for classes."
        )
    # A word in a row or two, beside two common ones, is more often a typing error than a class.
    counts = sorted(labels.counts.values())
    is_stray = not numbers and sum(counts[:-2]) <= min(sum(counts) / 20, 2)
    if given == "binary" or (given is None and is_stray):
        labels.require_two()
    if given is None and len(labels.counts) > 2:
        return "regression" if numbers else "multiclass"
    return given or "binary"


def training_chunks(file: DataFile, chunk_rows: int) -> Iterator[Chunk]:
    """Read chunks in which whole numbers in y are integers, as class labels should be."""
    for chunk in file.chunks(chunk_rows):
        y = chunk.y
        if y is not None and y.dtype.kind == "f" and np.all((y == np.floor(y)) & (abs(y) < 2**53)):
            chunk = chunk._replace(y=y.astype(np.int64))
        yield chunk


def rereadable(name: str) -> FilePath:
    """Return the path, or a temporary copy of stdin or a pipe, which can be read only once."""
    if name != "-":
        return opening.rereadable(name)
    if sys.stdin is None or sys.stdin.isatty():
        raise ValueError("- means stdin, but nothing is piped in. Give a file.")
    return Copy(sys.stdin.buffer, "stdin")
