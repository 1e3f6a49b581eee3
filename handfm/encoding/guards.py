"""Warnings about columns that have two readings, or that have changed since training."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from handfm.data.messages import either, warn
from handfm.data.rows import Rows
from handfm.encoding import kinds, values
from handfm.encoding.categories import Categorical
from handfm.encoding.cells import sample_of
from handfm.encoding.column import Column
from handfm.encoding.frames import listed
from handfm.encoding.names import named_as
from handfm.encoding.notation import FEW_VALUES

TELLING_ROWS = 5  # fewer say nothing about a whole column
_ZONE = re.compile(r"\d:\d\d[\d:.]* ?(Z|UTC|GMT|[+-]\d)")


def warn_of_guesses(choices: Mapping[str, kinds.Choice]) -> None:
    if guessed := {name: choice.kind for name, choice in choices.items() if choice.is_guess}:
        name, kind = next(iter(guessed.items()))
        example = either(f"Encoder(kinds={{{name!r}: {kind!r}}})", f"--kind {name!r}={kind}")
        warn(
            f"The column{'s' * (len(guessed) > 1)} {listed(guessed)} could hold ids or amounts, "
            "and the summary shows what handfm guessed. Set the kind to 'categorical' "
            f"for ids, 'smooth' for amounts or 'drop' for row numbers, as in {example}."
        )


def warn_of_tiny_start(columns: list[Column], n_rows: int) -> None:
    """Name the columns of which the first `partial_fit` has seen too little."""

    def is_undecided(column: Column) -> bool:
        notation = column.notation
        n_values = len(column.features) + len(column.rare) if isinstance(column, Categorical) else 0
        if notation.only_numbers:  # few numbers that seldom repeat may be the first of many
            return not notation.is_amount and 2 * n_values > n_rows
        needs_rows = column.kind != "hashed" and (not n_values or bool(notation.unit))
        return needs_rows and n_rows < 2 * TELLING_ROWS

    if names := [column.name for column in columns if is_undecided(column)]:
        warn(
            f"{n_rows} row(s) are too few to show whether {listed(names)} hold ids or amounts, or "
            "of what size. Fit an Encoder on a fair sample, and give it to the model as encoder=."
        )


def note_habits(column: Column, cells: Any) -> None:
    """Record what `warn_of_changes` compares later cells with."""
    sample = sample_of(cells)
    n_missing = sum(column.encode_one(value) == [(column.start, 1.0)] for value in sample)
    form = _form(column, sample) if isinstance(column, Categorical) else ""
    column.notation = column.notation._replace(
        missing_share=(n_missing + 1) / (len(sample) + 2),  # Laplace's rule, which is never 0
        times=form if form in ("local", "zoned") else "",
    )


def warn_of_changes(columns: list[Column], given: Mapping[str, Any], rows: Rows) -> None:
    """Name each column whose cells would give worse predictions than those of training."""
    n_rows, problems = len(rows), {}
    suspects = set(rows.indices[: rows.indptr[1]].tolist()) if n_rows >= TELLING_ROWS else ()

    def fills_every_row(feature: int) -> bool:
        return feature in suspects and np.count_nonzero(rows.indices == feature) == n_rows

    for column in columns:
        name, times = column.name, column.notation.times
        if fills_every_row(column.start) and column.notation.missing_share**n_rows < 1e-5:
            cause = "empty, or in another unit," if column.notation.unit else "empty"
            problems[name] = f"is {cause} in every row, unlike in training. Check how it is filled."
        elif not isinstance(column, Categorical):
            continue
        elif times and (form := _form(column, sample_of(given[name]))) not in ("", times):
            if form not in ("local", "zoned"):
                problems[name] = f"has {form} that training never saw. {_as_before(column)}"
            elif times != "either":
                problems[name] = (
                    f"has {form} times, and had {times} times in training. Zoned times are read in "
                    "UTC, so the hours may be shifted. Write the times as they were in training."
                )
        elif fills_every_row(column.other) and _is_respelt(column, given[name]):
            problems[name] = f"has only values that training never saw. {_as_before(column)}"
    for name, problem in problems.items():
        warn(f"The column {name!r} {problem}")


def _form(column: Categorical, sample: list[Any]) -> str:
    """Return how most cells are written, if they have digits as a time does."""
    forms = []
    for value in sample:
        category = column.kind != "tags" and column.notation.category(value)
        if category and values.moment(category):
            forms.append("zoned" if _ZONE.search(str(value)) else "local")
        elif category and values.number_or_word(category) is not None:
            forms.append("numbers, such as a spreadsheet's serial numbers for dates,")
        elif category and not values.is_plain_word(category):
            forms.append("dates in a format")
    return max(dict.fromkeys(forms), key=forms.count, default="")


def _is_respelt(column: Categorical, cells: Any) -> bool:
    """Whether a short list of categories has several new ones. New ids and dates are normal."""
    is_short = 1 < len(column.features) <= min(FEW_VALUES, column.n_counted / 10)
    is_open = column.notation.times or column.is_mostly_unique()
    is_open = is_open or named_as(column.name) == "id"
    return is_short and not is_open and len(set(map(str, sample_of(cells)))) > 1


def _as_before(column: Categorical) -> str:
    example = values.shown(next(iter(column.features), "2024-01-31"))
    return f"Write its cells as they were in training, where it had values such as {example}."
