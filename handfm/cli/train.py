"""Train a model on a file, and save it."""

import argparse
import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from handfm import plots
from handfm.cli import console, flags, inputs, outputs
from handfm.encoding import targets
from handfm.encoding.encoder import Encoder
from handfm.estimators.classes import ESTIMATORS
from handfm.estimators.evaluating import check_hyperparameters, remember_target, trained_on
from handfm.estimators.reading import Stream
from handfm.estimators.recommender import FMRecommender
from handfm.io.cells import numeric_columns
from handfm.io.chunking import ALL_ROWS
from handfm.io.data_file import DataFile

_RECOMMENDER_ONLY = ("user", "item", "time", "users", "items", "n_negatives")
_SUPERVISED_ONLY = ("task", "target", "weight", "valid", "stream", "skip_unlabelled")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, to_file = parser.add_argument, outputs.file_name
    add("-o", "--output", required=True, type=to_file, metavar="MODEL", help="The .npz to write.")
    add(
        "--model",
        type=str.lower,
        choices=[*dict.fromkeys(model for model, _ in ESTIMATORS), "recommender"],
        help="Default: ffm for libffm text, and otherwise fm.",
    )
    add("--task", choices=inputs.TASKS, help="Default: binary if there are two labels.")
    add("--valid", metavar="FILE", help="The validation set, in the format of DATA.")
    add("--stream", action="store_true", help="Keep only one chunk of DATA in memory.")
    add("--history", type=to_file, metavar="FILE", help="Write the losses as .csv or as an image.")
    add("--checkpoint", type=to_file, metavar="FILE", help="Save a checkpoint after each epoch.")
    add("--resume", metavar="FILE", help="Finish a checkpoint's fit, or train a model further.")
    add("-q", "--quiet", action="store_true", help="Report no progress.")
    add = parser.add_argument_group("for --model recommender, where DATA is a log").add_argument
    add("--user", metavar="COLUMN", help="The users' ids. Default: user.")
    add("--item", metavar="COLUMN", help="The items' ids. Default: item.")
    add("--time", metavar="COLUMN", help="The interactions' times: dates, ISO text or numbers.")
    for name in ("users", "items"):
        add(f"--{name}", metavar="FILE", help=f"A table with a header: {name}' ids and features.")
    add("--n-negatives", type=flags.positive, metavar="N", help="Negative samples in each step.")
    inputs.add_target(parser)
    inputs.add_data(parser)
    flags.add_encoder_options(parser)
    flags.add_hyperparameters(parser, flags.OF_MODELS)


def run(args: argparse.Namespace) -> None:
    # A resumed run continues to write the checkpoint that it started from.
    is_same = args.resume and args.checkpoint and outputs.is_same_file(args.resume, args.checkpoint)
    read = [args.data, args.valid, args.users, args.items, None if is_same else args.resume]
    outputs.check_outputs([args.output, args.history, args.checkpoint], read)
    outputs.prepare_plot(args.history, "--history", (".csv",))
    (_train_recommender if args.model == "recommender" else _train_supervised)(args)


def _train_supervised(args: argparse.Namespace) -> None:
    flags.refuse(args, _RECOMMENDER_ONLY, "needs --model recommender")
    args.task = args.task or (args.loss and "regression")  # only regressors choose their loss
    if args.resume is None:
        file = inputs.with_target(inputs.data_file(args, args.data), None)
        encoder = flags.given_encoder(args, file)
        # Refuse bad flags before a long file is read, except the metric, which depends on the task.
        model = _new_model(args, file, args.task or "binary")
        check_hyperparameters(model.set_params(metric=None))
        file = replace(file, dtype=model.dtype, is_numeric=numeric_columns(encoder))
    else:
        model, file = _resume(args)
    others, eval_set = {}, None
    if args.valid is not None:
        valid = inputs.data_file(args, args.valid, target=None, weight=None)
        inputs.require_format(valid, [file.format])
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
    if args.resume is None:
        model = _new_model(args, file, inputs.choose_task(args.task, labels))
        model.encoder = encoder
    if model.linear_only and file.format != "table":  # sparse text has numbers, and no names
        model.linear_only = [int(j) if str(j).isdecimal() else j for j in model.linear_only]
    check_hyperparameters(model)
    with _saving(args, model, file.target) as callbacks, file.naming_errors(others=others):
        model.fit(X, y, weight, eval_set, callbacks)


def _new_model(args: argparse.Namespace, file: DataFile, task: str) -> Any:
    estimator = ESTIMATORS[args.model or ("ffm" if file.format == "libffm" else "fm"), task]
    return estimator(**flags.given_hyperparameters(args, estimator))


def _resume(args: argparse.Namespace) -> tuple[Any, DataFile]:
    """Return the model of --resume and DATA. `fit` refuses any other change of the model."""
    model = inputs.read_model(args.resume)
    family, task = next(key for key, kind in ESTIMATORS.items() if isinstance(model, kind))
    if args.model not in (None, family) or args.task not in (None, task):
        raise ValueError(
            f"{args.resume} has --model {family} and --task {task}, which can't change. Leave out "
            "those flags, or leave out --resume."
        )
    file = inputs.with_target(inputs.data_for_model(args, model), trained_on(model).target)
    flags.require_same_encoder(flags.given_encoder(args, file), model.encoder_, args.resume)
    return model, file


def _train_recommender(args: argparse.Namespace) -> None:
    flags.refuse(args, _SUPERVISED_ONLY, "is not for a recommender, which learns from a whole log")
    model = inputs.read_model(args.resume, FMRecommender) if args.resume else FMRecommender()
    file = inputs.data_for_model(args, model)
    check_hyperparameters(model)
    ids = {"users": model.user, "items": model.item}
    paths = flags.given_values(args, ids)
    others = {name: inputs.id_table(paths[name], ids[name], args.encoding) for name in paths}
    model.encoder = flags.given_encoder(args, *others.values() or [file]) or model.encoder
    tables = {name: other.read().X for name, other in others.items()}
    with _saving(args, model) as callbacks, file.naming_errors(others=others):
        model.fit(file.read().X, **tables, callbacks=callbacks)
        if model.time is not None:
            weights = ", ".join(f"{name} {x:g}" for name, x in model.time_weights_.items())
            outputs.progress(args, f"Weights of the time features: {weights}.")


@contextmanager
def _saving(args: argparse.Namespace, model: Any, target: str | None = None) -> Iterator[list[Any]]:
    """Yield the callbacks for `fit`, and save the model when it ends or is interrupted."""

    def save(path: str, training_state: bool = False) -> None:
        if target is not None:
            remember_target(model, target)
        # Save Python's defaults for these two, so that a later `fit` starts a new model.
        model.set_params(warm_start=False, verbose=False)
        model.save(path, training_state=training_state)
        model.verbose = not args.quiet

    model.set_params(warm_start=args.resume is not None, verbose=not args.quiet)
    try:
        yield [lambda *_: save(args.checkpoint, True)] if args.checkpoint else []
        save(args.output)
    except KeyboardInterrupt:
        # A model that has taken no step must not replace an older file.
        if hasattr(model, "history_"):
            with console.uninterrupted():
                save(args.output)
            outputs.progress(args, f"\nInterrupted. Saved the model so far as {args.output}.")
            _write_history(args.history, model)
        raise
    _write_history(args.history, model)
    best = (record for record in model.history_ if record["epoch"] == model.best_epoch_)
    outputs.write_metrics(None, next(best, {}))


def _write_history(path: str | None, model: Any) -> None:
    if path is None or not model.history_:
        return
    if path.lower().endswith(".csv"):
        names = list(dict.fromkeys(name for record in model.history_ for name in record))
        rows = ([str(record.get(name, "")) for name in names] for record in model.history_)
        outputs.write_lines(path, map(",".join, [names, *rows]))
    else:
        outputs.write_plot(path, plots.learning_curves(model))
