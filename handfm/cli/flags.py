"""A flag for each setting, made from the estimators' and the encoder's own declarations."""

import argparse
import dataclasses
import inspect
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, cast

from handfm.encoding import fitting
from handfm.encoding.encoder import Encoder
from handfm.encoding.fitting import KINDS
from handfm.encoding.frames import match_all
from handfm.estimators.classes import ESTIMATORS
from handfm.io.data_file import DataFile
from handfm.io.header import comma_list

SETTINGS = {
    field.name: field
    for estimator in ESTIMATORS.values()
    for field in dataclasses.fields(cast(Any, estimator))
    if field.name not in ("encoder", "warm_start", "verbose")  # see --kind, --resume and --quiet
}
ENCODER_SETTINGS = {
    name: parameter.default
    for name, parameter in inspect.signature(Encoder).parameters.items()
    if name != "kinds"
}
_RENAMED = {"random_state": "--seed", "separator": "--tag-separator"}
_ALIASES = {"n_factors": ["-k"], "max_epochs": ["--epochs"], "random_state": ["--random-state"]}
_HELP = {
    "learning_rate": "The size of a step, or auto.",
    "patience": "Epochs without improvement, after which training stops.",
    "use_attention": "Without it, AFM is exactly FM.",
    "random_state": "Makes the run repeatable.",
    "class_weight": "'balanced', or LABEL=WEIGHT,LABEL=WEIGHT. It shifts the probabilities.",
    "linear_only": "Columns of a table, or feature numbers, to keep out of the interactions.",
    "fields": "For FFM on libsvm text: the field of feature 0, of feature 1, and so on.",
    "validation_fraction": "The share of rows in the validation set, without --valid.",
    "refit": "End by training on the validation set too. auto: only without --valid.",
}


def flag(name: str) -> str:
    return _RENAMED.get(name, "--" + name.replace("_", "-"))


def add_settings(parser: argparse.ArgumentParser, names: Iterable[str] = SETTINGS) -> None:
    group = parser.add_argument_group("hyperparameters")
    described = _descriptions(*ESTIMATORS.values())
    for name in names:
        annotation, default = str(SETTINGS[name].type), SETTINGS[name].default
        how: dict[str, Any] = {"type": _number_or_text, "metavar": "X"}
        if "bool" in annotation:
            how = {"action": argparse.BooleanOptionalAction}
        elif "Sequence" in annotation:
            how = {"type": comma_list, "action": "extend", "metavar": "A,B"}
        text = _help(described.get(name, ""), default if names is SETTINGS else None)
        group.add_argument(flag(name), *_ALIASES.get(name, []), dest=name, help=text, **how)


def add_encoder_settings(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("how a table's columns become features")
    group.add_argument(
        "--kind",
        action="append",
        type=_column_and_kind,
        metavar="COLUMN=KIND",
        help=f"One of {', '.join(KINDS)}. Repeat it for more columns. The rest are inferred.",
    )
    group.add_argument(
        "--drop", action="extend", type=comma_list, metavar="A,B", help="Columns to leave out."
    )
    described = _descriptions(Encoder)
    for name, default in ENCODER_SETTINGS.items():
        group.add_argument(
            flag(name),
            dest=f"encoder_{name}",
            type=str if name == "separator" else _number_or_text,
            metavar="X",
            help=_help(described.get(name, ""), default),
        )


def given_settings(args: argparse.Namespace, estimator: type) -> dict[str, Any]:
    """The settings that were typed. The others keep their defaults, or their saved values."""
    given = {name: v for name in SETTINGS if (v := getattr(args, name, None)) is not None}
    own = inspect.signature(estimator).parameters
    for name in given:
        if name not in own:
            raise ValueError(
                f"{flag(name)} is not a hyperparameter of an {estimator.__name__}. Leave it out, "
                "or choose another --model or --task."
            )
    if all(item.isdecimal() for item in given.get("fields", "-")):
        given["fields"] = [int(item) for item in given["fields"]]
    if given.get("class_weight", "balanced") != "balanced":
        given["class_weight"] = dict(map(_label_and_weight, comma_list(str(given["class_weight"]))))
    return given


def given_encoder(args: argparse.Namespace, file: DataFile, *more: DataFile) -> Encoder | None:
    """An unfitted encoder as the flags describe it, or None if they say nothing of one."""
    given = {n: v for n in ENCODER_SETTINGS if (v := getattr(args, f"encoder_{n}")) is not None}
    kinds = dict(args.kind or ()) | dict.fromkeys(args.drop or (), "drop")
    if not (given or kinds):
        return None
    if file.format != "table":
        raise file.not_a_table("--drop" if args.drop else "--kind" if kinds else flag(min(given)))
    for name in kinds:
        for taken in filter(None, (file.target, file.weight)):
            if name.strip().casefold() == taken.strip().casefold():
                raise ValueError(
                    f"{name!r} is the target or the weight, which is never a feature. Take it out "
                    "of --kind and --drop."
                )
    encoder = Encoder(kinds or None, **given)
    fitting.check_settings(encoder)
    if kinds:
        columns = [name for table in (file, *more) for name in table.columns()]
        with file.naming_errors():
            encoder.kinds = dict(zip(match_all(kinds, columns), kinds.values(), strict=True))
    return encoder


def positive(text: str) -> int:
    """The type of a flag that counts something."""
    if not (text.isdecimal() and 0 < int(text) < 2**62):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, got {text!r}")
    return int(text)


def spelled(name: str, value: Any) -> str:
    """A setting, and perhaps its value, as a message should give it on the command line."""
    if isinstance(value, bool):
        return flag(name) if value else "--no-" + flag(name)[2:]
    shown = f"{value:g}" if isinstance(value, float) else value
    return flag(name) if value is ... else f"{flag(name)} {shown}"


def _number_or_text(text: str) -> int | float | str:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text


def _label_and_weight(text: str) -> tuple[int | float | str, int | float]:
    label, weight = map(_number_or_text, text.rpartition("=")[::2])
    if label == "" or isinstance(weight, str):
        raise ValueError(f"--class-weight must be 'balanced', or such as 'yes=5'. Got {text!r}.")
    return label, weight


def _column_and_kind(text: str) -> tuple[str, str]:
    column, _, kind = text.rpartition("=")
    if not column:
        raise argparse.ArgumentTypeError(f"expected COLUMN=KIND, got {text!r}")
    return column, kind.strip().lower()


def _descriptions(*classes: type) -> dict[str, str]:
    """What the classes' docstrings say of each setting."""
    found: dict[str, str] = {}
    for documented in classes:
        text = inspect.cleandoc(documented.__doc__ or "")
        for names, kind, lines in re.findall(r"^(\w[\w, ]*) : (.*)((?:\n +\S.*)*)", text, re.M):
            choices = f"{kind}. " if kind.startswith('"') else ""
            found |= dict.fromkeys(names.split(", "), choices + " ".join(lines.split()))
    return found | _HELP


def _help(description: str, default: Any) -> str:
    shown = {True: "on", False: "off"}[default] if isinstance(default, bool) else default
    text = description if default is None else f"{description} Default: {shown}."
    return re.sub(r"`(\w+)`", _flag_if_setting, text).replace("%", "%%").strip()


def _flag_if_setting(found: re.Match[str]) -> str:
    return flag(found[1]) if found[1] in SETTINGS else found[1]
