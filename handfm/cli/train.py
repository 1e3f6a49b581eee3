"""Train a model on a file, and save it."""

import argparse
import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from handfm.cli import console, flags, history, inputs, labels, outputs, recommender, training_file
from handfm.data.rows import Array
from handfm.encoding.encoder import Encoder
from handfm.estimators.classes import ESTIMATORS
from handfm.estimators.evaluating import has_trained, trained_on
from handfm.estimators.settings import check_settings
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
    add("--task", choices=labels.TASKS, help="Default: binary if there are two labels.")
    add("--target", metavar="COLUMN", help="The column of a table that is to be predicted.")
    add("--weight", metavar="COLUMN", help="A column of a table that weighs each row's loss.")
    add("--valid", metavar="FILE", help="Validation rows, in the format of DATA.")
    add("--stream", action="store_true", help="Hold only one chunk of DATA in memory.")
    add("--history", type=to_file, metavar="FILE", help="Each epoch's losses: .csv, or an image.")
    add("--checkpoint", type=to_file, metavar="FILE", help="Save the run here after each epoch.")
    add("--resume", metavar="FILE", help="Finish a checkpoint's run, or train a model further.")
    add("-q", "--quiet", action="store_true", help="Report no progress.")
    recommender.add_training(parser)
    inputs.add_skipping(parser)
    inputs.add_data(parser)
    flags.add_encoder_settings(parser)
    flags.add_settings(parser)


def run(args: argparse.Namespace) -> None:
    _check_paths(args)
    if args.model == "recommender":
        return _fit_and_save(args, *recommender.prepare(args), lambda m: hasattr(m, "history_"))
    recommender.refuse(args, recommender.TRAINING, "needs --model recommender")
    args.task = args.task or (args.loss and "regression")  # only regressors choose their loss
    model = None if args.resume is None else inputs.read_model(args.resume)
    file = inputs.with_target(inputs.data_file(args, args.data), model and trained_on(model).target)
    asked = flags.given_encoder(args, file)
    if model is None:
        encoder = (copy.deepcopy(asked) or Encoder()) if file.format == "table" else None
        file = inputs.for_encoder(replace(file, dtype=_early_check(args, file).dtype), encoder)
    else:
        _check_resumable(args, model, asked)
        encoder, file = None, inputs.for_model(file, model)
    valid_file = None if args.valid is None else _valid_file(args, file)

    source, classes = training_file.source(file, args, encoder, model)
    if model is None:
        task = "regression" if classes is None else "binary"
        model = ESTIMATORS[_family(args, file), task](encoder=asked)
    else:
        encoder = model.encoder_
    _configure(model, args, file, classes)
    eval_set = None if valid_file is None else _eval_set(valid_file, encoder, classes)
    outputs.say(args, f"{type(model).__name__}. {labels.describe(classes)}")
    if encoder is not None:
        outputs.say(args, encoder.summary())

    def fit(callbacks: list[Any]) -> None:
        with file.naming_errors():
            model.fit(source, None, eval_set=eval_set, callbacks=callbacks)

    _fit_and_save(args, model, fit, has_trained)


def _fit_and_save(
    args: argparse.Namespace, model: Any, fit: Callable[..., Any], has_learnt: Callable[..., bool]
) -> None:
    def save(path: str, training_state: bool = False) -> None:
        # The file gets the settings that Python would have, for a `fit` on other data later.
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
        if has_learnt(model):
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
    """Refuse bad settings before a long file is read, all but those that its labels decide."""
    model = ESTIMATORS[_family(args, file), args.task or "binary"]()
    model.set_params(**flags.given_settings(args, type(model)) | {"metric": None})
    vars(model).update(class_weight=None)
    check_settings(model)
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


def _configure(model: Any, args: argparse.Namespace, file: DataFile, classes: Array | None) -> None:
    settings = flags.given_settings(args, type(model))
    if "class_weight" in settings and classes is not None:
        settings["class_weight"] = labels.class_weight(settings["class_weight"], classes)
    if "linear_only" in settings and file.format != "table":
        settings["linear_only"] = [int(j) if j.isdecimal() else j for j in settings["linear_only"]]
    check_settings(model.set_params(**settings))


def _valid_file(args: argparse.Namespace, file: DataFile) -> DataFile:
    unlabelled = argparse.Namespace(**vars(args) | {"target": None, "weight": None})
    valid = inputs.data_file(unlabelled, args.valid)
    inputs.require_format(valid, [file.format])
    return replace(valid, target=file.target, dtype=file.dtype, per_field=False)


def _eval_set(file: DataFile, encoder: Encoder | None, classes: Array | None) -> tuple[Any, Any]:
    file = inputs.for_encoder(file, encoder)
    whole = file.read()
    if encoder is not None:
        with file.naming_errors():  # so that a bad cell is traced to this file, and not to DATA
            encoder.transform(whole.X)
    return whole.X, labels.targets(file, whole, classes)
