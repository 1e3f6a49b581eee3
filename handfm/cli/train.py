"""Train a model on a file, and save it."""

import argparse
import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from handfm.cli import console, flags, history, inputs, outputs, recommender, tasks
from handfm.encoding import targets
from handfm.encoding.encoder import Encoder
from handfm.encoding.targets import LabelCounts
from handfm.estimators.classes import ESTIMATORS
from handfm.estimators.evaluating import check_hyperparameters, remember_target, trained_on
from handfm.estimators.reading import Stream
from handfm.io.data_file import DataFile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, to_file = parser.add_argument, outputs.file_name
    add("-o", "--output", required=True, type=to_file, metavar="MODEL", help="The .npz to write.")
    add(
        "--model",
        type=str.lower,
        choices=[*dict.fromkeys(model for model, _ in ESTIMATORS), "recommender"],
        help="Default: ffm for libffm text, and otherwise fm.",
    )
    add("--task", choices=tasks.TASKS, help="Default: binary if there are two labels.")
    add("--target", metavar="COLUMN", help="The column of a table that is to be predicted.")
    add("--weight", metavar="COLUMN", help="A column of a table that weighs each row's loss.")
    add("--valid", metavar="FILE", help="The validation set, in the format of DATA.")
    add("--stream", action="store_true", help="Hold only one chunk of DATA in memory.")
    add("--history", type=to_file, metavar="FILE", help="Each epoch's losses: .csv, or an image.")
    add(
        "--checkpoint",
        type=to_file,
        metavar="FILE",
        help="Save a checkpoint here after each epoch.",
    )
    add("--resume", metavar="FILE", help="Finish a checkpoint's fit, or train a model further.")
    add("-q", "--quiet", action="store_true", help="Report no progress.")
    recommender.add_training(parser)
    inputs.add_skipping(parser)
    inputs.add_data(parser)
    flags.add_encoder_settings(parser)
    flags.add_settings(parser)


def run(args: argparse.Namespace) -> None:
    _check_paths(args)
    if args.model == "recommender":
        return _fit_and_save(args, *recommender.prepare(args))
    recommender.refuse(args, recommender.TRAINING, "needs --model recommender")
    args.task = args.task or (args.loss and "regression")  # only regressors choose their loss
    model = None if args.resume is None else inputs.read_model(args.resume)
    file = inputs.with_target(inputs.data_file(args, args.data), model and trained_on(model).target)
    asked = flags.given_encoder(args, file)
    if model is None:
        file = inputs.for_encoder(replace(file, dtype=_early_check(args, file).dtype), asked)
    else:
        _check_resumable(args, model, asked)
        file = inputs.for_model(file, model)
    others = {} if args.valid is None else {"eval_set": _valid_file(args, file)}
    eval_set = next(tasks.chunks(others["eval_set"], None))[:2] if others else None

    y = weight = None
    with file.naming_errors():
        if args.stream:
            is_new_table = model is None and file.format == "table"
            encoder = (copy.deepcopy(asked) or Encoder()) if is_new_table else None
            X = Stream(partial(tasks.chunks, file, args.chunk_rows), encoder)
            labels = X.labels
        else:
            X, y, weight, _ = next(tasks.chunks(file, None))
            labels = LabelCounts(targets.flat_target(y, len(X if y is None else y)))
    if model is None:
        model = ESTIMATORS[_family(args, file), tasks.choose(args.task, labels)](encoder=asked)
    check_hyperparameters(model.set_params(**_settings(args, file, type(model))))

    def fit(callbacks: list[Any]) -> None:
        with inputs.naming_errors(file, **others):
            model.fit(X, y, weight, eval_set, callbacks)

    _fit_and_save(args, model, fit, file.target)


def _fit_and_save(
    args: argparse.Namespace, model: Any, fit: Callable[..., Any], target: str | None = None
) -> None:
    def save(path: str, training_state: bool = False) -> None:
        if target is not None:
            remember_target(model, target)
        # The file gets the hyperparameters that Python would have, for a `fit` on other data later.
        model.set_params(warm_start=False, verbose=False)
        model.save(path, training_state=training_state)
        model.verbose = not args.quiet

    callbacks = [lambda *_: save(args.checkpoint, True)] if args.checkpoint else []
    model.set_params(warm_start=args.resume is not None, verbose=not args.quiet)
    try:
        fit(callbacks)
        save(args.output)
    except KeyboardInterrupt:
        # A model that has taken no step must not replace an older file.
        if hasattr(model, "history_"):
            with console.uninterrupted():
                save(args.output)
            outputs.say(args, f"\nInterrupted. Saved the model so far as {args.output}.")
            history.write(args.history, model)
        raise
    history.write(args.history, model)
    best = [record for record in model.history_ if record["epoch"] == model.best_epoch_]
    outputs.write_lines(None, (f"{n}\t{v:.7g}" for record in best for n, v in record.items()))


def _check_paths(args: argparse.Namespace) -> None:
    # A resumed run goes on writing the checkpoint that it started from.
    is_own = args.resume and args.checkpoint and outputs.is_same_file(args.resume, args.checkpoint)
    read = [args.data, args.valid, args.users, args.items, None if is_own else args.resume]
    outputs.check_outputs([args.output, args.history, args.checkpoint], read)
    history.check(args.history)


def _family(args: argparse.Namespace, file: DataFile) -> str:
    return args.model or ("ffm" if file.format == "libffm" else "fm")


def _early_check(args: argparse.Namespace, file: DataFile) -> Any:
    """Refuse bad flags before a long file is read, except the metric, which the task decides."""
    model = ESTIMATORS[_family(args, file), args.task or "binary"]()
    check_hyperparameters(model.set_params(**_settings(args, file, type(model)) | {"metric": None}))
    return model


def _check_resumable(args: argparse.Namespace, model: Any, asked: Encoder | None) -> None:
    family, task = next(key for key, kind in ESTIMATORS.items() if isinstance(model, kind))
    if args.model not in (None, family) or args.task not in (None, task):
        raise ValueError(
            f"{args.resume} has --model {family} and --task {task}, which can't change. Leave "
            "those flags out, or --resume."
        )
    if asked is not None and (model.encoder_ or Encoder()).get_params() != asked.get_params():
        raise ValueError(
            f"{args.resume} has its own encoding of the columns, which can't change. Give --kind, "
            "--drop and the like as they were, or leave them out."
        )


def _settings(args: argparse.Namespace, file: DataFile, kind: type) -> dict[str, Any]:
    settings = flags.given_settings(args, kind)
    if "linear_only" in settings and file.format != "table":
        settings["linear_only"] = [int(j) if j.isdecimal() else j for j in settings["linear_only"]]
    return settings


def _valid_file(args: argparse.Namespace, file: DataFile) -> DataFile:
    unlabelled = argparse.Namespace(**vars(args) | {"target": None, "weight": None})
    valid = inputs.data_file(unlabelled, args.valid)
    inputs.require_format(valid, [file.format])
    same = {name: getattr(file, name) for name in ("target", "dtype", "holds_numbers")}
    return replace(valid, **same, per_field=False)
