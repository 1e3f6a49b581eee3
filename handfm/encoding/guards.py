"""Warnings about columns from which a model would learn little, or the wrong thing.

Each names all its columns at once, and is silent where the table is too small to tell.
"""

import math
import re
from collections.abc import Callable, Collection, Mapping
from itertools import islice
from typing import Any

import numpy as np

from handfm.data.messages import either, warn
from handfm.data.rows import Rows
from handfm.encoding import kinds, values
from handfm.encoding.categories import Categorical, TimePart
from handfm.encoding.cells import Cells
from handfm.encoding.column import Column
from handfm.encoding.frames import listed

FITTED_ROWS = 100  # in fewer, it is no surprise that nothing repeats
FIRST_PIECE_ROWS = 10  # fewer can't show what a column's numbers are like
PREDICTED_ROWS = 5  # fewer are never checked, so that one-row prediction stays quick
_SAMPLE_ROWS = 1000

_CLOCK = re.compile(r"[^:]*\d[^:]*[ T:]\d\d?:\d\d")  # a date, then a time: not 09:00 - 10:00
_FIT_A_SAMPLE = "Fit an Encoder on a fair sample of the rows, and give it to the model as encoder=."


def warn_of_guesses(choices: Mapping[str, kinds.Choice]) -> None:
    guessed = {name: choice.kind for name, choice in choices.items() if choice.is_guess}
    if guessed:
        (name, kind), by_kind = next(iter(guessed.items())), _grouped(guessed)
        read_as = " and ".join(f"{listed(names)} as {kind}" for kind, names in by_kind.items())
        if len(by_kind) == 1:
            read_as = f"{'it' if len(guessed) == 1 else 'them'} as {kind}"
        example = either(f"Encoder(kinds={{{name!r}: {kind!r}}})", f"--kind {name!r}={kind}")
        warn(
            f"{_the_columns(list(guessed))} could hold ids or amounts. Going by the numbers alone, "
            f"handfm reads {read_as}. Set the kind to "
            f"'categorical' for ids or 'binned' for amounts, as in {example}."
        )


def warn_of_rare(columns: list[Column], min_count: int) -> None:
    """Name the columns in which hardly anything repeats. Call it before they grow."""
    cures, examples = {}, {}
    for column in _with_vocabulary(columns):
        n_rare = sum(count for count in column.rare.values() if count < min_count)
        if column.n_counted >= FITTED_ROWS and n_rare >= kinds.NEARLY_ALL * column.n_counted:
            examples[column.name] = list(islice(column.rare, 50))
            cures[column.name] = _likely_cure(column, examples[column.name])
    for cure, names in _grouped(cures).items():
        warn(
            f"{_the_columns(names)} will be of almost no use to a model: nearly every value, "
            f"such as {values.shown(examples[names[0]][0])}, is too rare to learn, and in new "
            f"rows will be <other>. {cure}"
        )


def warn_of_unread_times(columns: list[Column], asked: Collection[str]) -> list[Column]:
    """Name the columns of times that were taken for plain categories. Return the others."""
    unread = {}
    for column in columns:
        if type(column) is Categorical and column.name not in asked:
            examples = list(islice(column.rare, 50))
            times = [text for text in examples if _CLOCK.match(text[:40])]
            if len(times) > max(len(examples) / 2, FIRST_PIECE_ROWS):
                unread[column.name] = times[0]
    if unread:
        example = values.shown(next(iter(unread.values())))
        warn(
            f"{_the_columns(list(unread))} will have later times as <other>: one such as {example} "
            "is read as a plain category. To learn from the hour and the weekday, give them a "
            "date type, or write them as 2013-01-31 17:45."
        )
    return [column for column in columns if column.name not in unread]


def warn_of_unseen(columns: list[Column], rows: Rows, cells: Mapping[str, Cells]) -> None:
    """Name the columns whose cells are mostly new, and far more so than in training."""
    # Counting <other> in a sample is quick, and rules out most columns.
    sample = rows[:: len(rows) // _SAMPLE_ROWS] if len(rows) > 2 * _SAMPLE_ROWS else rows
    starts = np.array([column.start for column in columns])[sample.fields]
    missing, other = (
        np.bincount(
            np.asarray(sample.fields),
            sample.values * (sample.indices == starts + place),
            len(columns),
        )
        for place in (0, 1)
    )
    suspects = [columns[field] for field in np.flatnonzero(other > (len(sample) - missing) / 2)]
    examples = {
        column.name: next(iter(column.features))
        for column in _with_vocabulary(suspects)
        if column.features
        and _is_mostly_unseen(column, column.merge_spellings(column.read(cells[column.name])))
    }
    if examples:
        # Nothing of these rows is quoted, so Python shows this once, and not for every batch.
        name, example = next(iter(examples.items()))
        warn(
            f"{_the_columns(list(examples))}: most cells hold values that training never saw, "
            f"which are read as <other>. In training, {name!r} had values such as "
            f"{values.shown(example)}. Check that both tables write them alike, or train on newer "
            "rows."
        )


def warn_of_small_first_piece(
    columns: list[Column], reasons: Mapping[str, str], n_rows: int
) -> None:
    names = [
        column.name
        for column in columns
        if column.kind in ("binned", "scaled", "vector")
        or reasons[column.name] == kinds.FEW_NUMBERS
    ]
    if names and n_rows < FIRST_PIECE_ROWS:
        warn(
            f"{_the_columns(names)} may hold amounts, but the first partial_fit decides kinds, "
            f"bins and scales for good, and {n_rows} row(s) are too few for that. {_FIT_A_SAMPLE}"
        )


def warn_of_many_new_numbers(
    columns: list[Any], rare_before: Mapping[int, dict[str, int]], reasons: Mapping[str, str]
) -> None:
    """Name the columns of few numbers that are about to become columns of many."""
    names = []
    for field, counts in rare_before.items():
        column = columns[field]
        if reasons[column.name] in (kinds.FEW_NUMBERS, kinds.EMPTY):
            n_known = len(column.features) + len(column.rare)
            new = [values.number_or_word(c) for c, count in counts.items() if not count]
            if n_known <= kinds.FEW_VALUES < n_known + len(new) and None not in new:
                names.append(column.name)
    if names:
        warn(
            f"{_the_columns(names)} had few numbers in the first rows, and became categorical "
            f"for good. There are now many, which may be amounts. {_FIT_A_SAMPLE}"
        )


def _with_vocabulary(columns: list[Column]) -> list[Categorical]:
    """Return the columns of categories, except timestamps' days, which are always new later."""
    return [
        column
        for column in columns
        if isinstance(column, Categorical) and getattr(column, "part", None) != "day"
    ]


def _is_mostly_unseen(column: Categorical, reading: dict[str, int]) -> bool:
    n_cells = sum(reading.values())
    unseen = [n for c, n in reading.items() if not column.knows(c)]
    n_known = len(column.features) + len(column.rare)
    if n_cells < PREDICTED_ROWS or (n_known > kinds.FEW_VALUES and len(unseen) < PREDICTED_ROWS):
        return False  # such as one new user, with a row for each item on offer
    # Ids are often new. In training, this share of the cells held a value that had come before.
    usual = 1 - n_known / max(column.n_counted, n_known)
    n_seen, n_expected = n_cells - sum(unseen), usual * n_cells
    deviation = math.sqrt(n_expected * (1 - usual))  # the binomial's standard deviation
    return n_seen < min(n_expected / 2, n_expected - 4 * deviation)


def _likely_cure(column: Categorical, examples: list[str]) -> str:
    def most(holds: Callable[[str], Any]) -> bool:
        return sum(bool(holds(example)) for example in examples) > len(examples) / 2

    if most(values.moment) and not isinstance(column, TimePart):
        return "Make the kind 'timestamp', which learns from the hour and the weekday."
    if isinstance(column, TimePart):
        return "If these are times, give them a date type, or write them as 2013-01-31 17:45."
    if most(lambda text: "." in text and values.number_or_word(text) is not None):
        return "If these are amounts, make the kind 'binned'. A vector's cells need one length."
    for mark in "|^;, ":
        if sum(mark in example for example in examples) > len(examples) / 2:
            separator = either(f"separator={mark!r}", f"--tag-separator {mark!r}")
            return (
                f"If a cell holds several values, give {separator}, and make the kind 'tags', or "
                "'vector' for measurements. Otherwise make it 'drop'."
            )
    return "If it only tells the rows apart, make the kind 'drop'. Otherwise it needs more rows."


def _grouped(labels: Mapping[str, str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, label in labels.items():
        groups.setdefault(label, []).append(name)
    return groups


def _the_columns(names: list[str]) -> str:
    return f"The column{'s' * (len(names) > 1)} {listed(names)}"
