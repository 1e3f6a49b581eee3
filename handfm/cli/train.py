"""Train a model on a file, and save it."""

import argparse
import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from handfm import plots
from handfm.cli import console, flags, inputs, outputs
from handfm.data.messages import warn
from handfm.encoding import targets
from handfm.encoding.encoder import Encoder
from handfm.encoding.numbering import is_marked
from handfm.estimators.classes import ESTIMATORS
from handfm.estimators.evaluating import (
    check_hyperparameters,
    is_checkpoint,
    n_draws,
    remember,
    schema_of,
)
from handfm.estimators.reading import Stream
from handfm.estimators.recommender import FMRecommender
from handfm.estimators.supervised import Estimator
from handfm.io.cells import numeric_columns
from handfm.io.chunking import ALL_ROWS
from handfm.io.data_file import DataFile

_RECOMMENDER_ONLY = ("user", "item", "time", "users", "items", "n_negatives", "repeats")
_SUPERVISED_ONLY = ("task", "target", "valid", "stream", "skip_unlabelled")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, **outputs.FILE, help="The .npz to write.")
    models = [*dict.fromkeys(model for model, _ in ESTIMATORS), "recommender"]
    add("--model", type=str.lower, choices=models, help="Default: ffm for libffm text, or else fm.")
    add("--task", choices=inputs.TASKS, help="Default: regression for three or more numbers.")
    add("--valid", metavar="FILE", help="The validation set, in the format of DATA.")
    add("--stream", action="store_true", help="Keep only one chunk of DATA in memory.")
    add("--history", **outputs.FILE, help="Write the losses as .csv or as an image.")
    add("--checkpoint", **outputs.FILE, help="Save checkpoints as training goes on.")
    add("--resume", metavar="FILE", help="Finish a checkpoint's fit, or train a model further.")
    add("-q", "--quiet", action="store_true", help="Report no progress.")
    add = parser.add_argument_group("for --model recommender, where DATA is a log").add_argument
    add("--user", metavar="COLUMN", help="The users' ids. Default: user.")
    add("--item", metavar="COLUMN", help="The items' ids. Default: item.")
    add("--time", metavar="COLUMN", help="The interactions' times: dates or numbers.")
    for name in ("users", "items"):
        add(f"--{name}", metavar="FILE", help=f"A table with a header: {name}' ids and features.")
    add("--repeats", **flags.ON_OR_OFF, help="Learn that users take items again. Default: off.")
    add("--n-negatives", **flags.COUNT, help="Negative samples in each step.")
    inputs.add_target(parser)
    inputs.add_data(parser)
    flags.add_encoder_options(parser)
    flags.add_hyperparameters(parser, flags.OF_MODELS)


def run(args: argparse.Namespace) -> None:
    read = [args.data, args.valid, args.users, args.items]
    # A model may replace the one that it continues, as a file is written completely or not at all.
    outputs.check_outputs([args.output, args.history, args.checkpoint], read)
    outputs.check_outputs([args.history], [args.resume])
    outputs.prepare_plot(args.history, "--history", (".csv",))
    resumed = args.resume and inputs.read_model(args.resume, _kind_of(args.model))
    is_recommender = args.model == "recommender" or isinstance(resumed, FMRecommender)
    (_train_recommender if is_recommender else _train_supervised)(args, resumed)


def _kind_of(model: str | None) -> type:
    return {None: object, "recommender": FMRecommender}.get(model, Estimator)


def _train_supervised(args: argparse.Namespace, resumed: Any) -> None:
    flags.refuse(args, _RECOMMENDER_ONLY, "needs --model recommender")
    args.task = args.task or (args.loss and "regression")  # only regressors choose their loss
    if args.resume is None:
        file = inputs.with_target(inputs.data_file(args, args.data), None)
        encoder = flags.given_encoder(args, file)
        # Refuse bad flags before a long file is read, except the metric, which depends on the task.
        model = _new_model(args, file, args.task or "binary")
        check_hyperparameters(model.set_params(metric=None))
        file = replace(file, dtype=model.dtype, is_numeric=numeric_columns(encoder))
        if file.format == "libffm" and is_marked(next(file.chunks(1)).X):
            outputs.progress(args, "The indices restart in each field, so they are kept apart.")
            file = replace(file, per_field=True)  # so that a stream's first pass numbers them all
    else:
        model, file = resumed, _data_to_resume(args, resumed)
    others, eval_set = {}, None
    if args.valid is not None:
        valid = inputs.data_file(args, args.valid, file.earlier, target=None, weight=None)
        inputs.require_format(valid, file.format)
        others["eval_set"] = replace(file, path=valid.path, weight=None, per_field=False)
        [eval_set] = (chunk[:2] for chunk in inputs.training_chunks(others["eval_set"], ALL_ROWS))

    y = weight = None
    with file.naming_errors():
        if args.stream:
            is_new_table = args.resume is None and file.format == "table"
            to_fit = (copy.deepcopy(encoder) or Encoder()) if is_new_table else None
            X = Stream(partial(inputs.training_chunks, file, args.chunk_rows), to_fit)
            labels = X.labels
        else:
            [(X, y, weight, _)] = inputs.training_chunks(file, ALL_ROWS)
            labels = targets.LabelCounts(targets.flat_target(y, len(X if y is None else y)))
        task = inputs.choose_task(args.task, labels) if args.resume is None else ""
    if args.resume is None:
        model = _new_model(args, file, task)
        model.encoder = encoder
    if model.linear_only and file.format != "table":  # sparse text has numbers, and no names
        model.linear_only = [int(j) if str(j).isdecimal() else j for j in model.linear_only]
    check_hyperparameters(model)
    how = file.target, inputs.how_it_was_read(args, file)
    with (
        _saving(args, model, how) as callbacks,
        inputs.naming_arguments(others),
        file.naming_errors(),
    ):
        model.fit(X, y, weight, eval_set, callbacks)


def _new_model(args: argparse.Namespace, file: DataFile, task: str) -> Any:
    family = args.model or ("ffm" if file.format == "libffm" else "fm")
    estimator = ESTIMATORS[family, "binary" if task == "multiclass" else task]
    return estimator(**flags.given_hyperparameters(args, estimator))


def _data_to_resume(args: argparse.Namespace, model: Any) -> DataFile:
    """Return DATA for the model of --resume. `fit` refuses any other change of the model."""
    family, task = next(key for key, kind in ESTIMATORS.items() if isinstance(model, kind))
    task = "multiclass" if schema_of(model).n_classes > 2 else task
    if args.model not in (None, family) or args.task not in (None, task):
        raise ValueError(
            f"{args.resume} has --model {family} and --task {task}, which can't change. Leave out "
            "those flags, or leave out --resume."
        )
    file = inputs.with_target(inputs.data_for_model(args, model), schema_of(model).target_name)
    flags.require_same_encoder(flags.given_encoder(args, file), model.encoder_, args.resume)
    return file


def _train_recommender(args: argparse.Namespace, resumed: Any) -> None:
    flags.refuse(args, _SUPERVISED_ONLY, "is not for a recommender, which learns from a whole log")
    model = resumed or FMRecommender()
    file = inputs.data_for_model(args, model)
    check_hyperparameters(model)
    ids = {"users": model.user, "items": model.item}
    paths = flags.given_values(args, ids)
    others = {name: inputs.id_table(paths[name], [ids[name]], args) for name in paths}
    model.encoder = flags.given_encoder(args, *others.values() or [file]) or model.encoder
    tables = {name: other.read().X for name, other in others.items()}
    with _saving(args, model) as callbacks, inputs.naming_arguments(others), file.naming_errors():
        if resumed and not is_checkpoint(model):
            model.partial_fit(file.read().X, **tables)
            return
        model.fit(file.read().X, **tables, callbacks=callbacks)
        if model.time is not None:
            weights = ", ".join(f"{name} {x:g}" for name, x in model.time_weights_.items())
            outputs.progress(args, f"Weights of the time features: {weights}.")


@contextmanager
def _saving(args: argparse.Namespace, model: Any, how_read: Any = None) -> Iterator[list[Any]]:
    """Yield the callbacks for `fit`, and save the model when it ends or is interrupted."""
    next_checkpoint = 0

    def save(path: str, training_state: bool = False) -> None:
        if how_read is not None:
            remember(model, *how_read)
        # Save Python's defaults for these two, so that a later `fit` starts a new model.
        model.set_params(warm_start=False, verbose=False)
        try:
            model.save(path, training_state=training_state)
        finally:
            model.verbose = not args.quiet

    def checkpoint(_: Any, record: dict[str, Any]) -> None:
        nonlocal next_checkpoint
        if record["epoch"] < next_checkpoint:
            return
        try:
            save(args.checkpoint, True)
            # A sampler's checkpoint holds every draw so far. Waiting for as many sweeps as that
            # keeps the bytes written in proportion to the run.
            next_checkpoint = record["epoch"] + n_draws(model)
        except OSError as error:
            warn(f"Can't write {args.checkpoint}: {error.strerror}. Training goes on without it.")

    model.set_params(warm_start=args.resume is not None, verbose=not args.quiet)
    try:
        yield [checkpoint] if args.checkpoint else []
    except KeyboardInterrupt:
        if hasattr(model, "history_"):  # otherwise it has taken no step
            with console.uninterrupted():
                save(path := _free_name(args.output))
                outputs.progress(args, "")  # this ends the epoch's line
                warn(f"Interrupted. The model so far is saved as {path}.")
            _write_history(args.history, model)
        raise
    with console.uninterrupted():
        save(args.output)
    _write_history(args.history, model)
    best = (record for record in model.history_ if record["epoch"] == model.best_epoch_)
    outputs.write_metrics(None, next(best, {}))


def _free_name(path: str) -> str:
    """Return `path` or, if a file has that name, one beside it: m.interrupted-1.npz for m.npz."""
    stem, extension = os.path.splitext(path)
    beside = (f"{stem}.interrupted-{n}{extension}" for n in count(1))
    while os.path.isfile(path):
        path = next(beside)
    return path


def _write_history(path: str | None, model: Any) -> None:
    if path is None or not model.history_:
        return
    if path.lower().endswith(".csv"):
        names = list(dict.fromkeys(name for record in model.history_ for name in record))
        rows = ([str(record.get(name, "")) for name in names] for record in model.history_)
        outputs.write_lines(path, map(",".join, [names, *rows]))
    else:
        outputs.write_plot(path, plots.learning_curves(model))
