"""The rules that choose a column's kind, and the defaults that depend on a table's size."""

import re
from contextlib import suppress
from datetime import time, timedelta
from typing import NamedTuple

import numpy as np

from handfm.data.messages import warn
from handfm.data.rows import Array
from handfm.encoding import values
from handfm.encoding.cells import Cells, sample_of
from handfm.encoding.frames import CellError
from handfm.encoding.names import are_row_numbers, named_as, names_an_hour
from handfm.encoding.notation import (
    FEW_VALUES,
    NEARLY_ALL,
    OFTEN,
    Notation,
    date_order_of,
    unit_of,
)
from handfm.encoding.splitting import (
    FORMATTED_NUMBER,
    are_vectors,
    are_whole,
    separator_of,
    why_several,
)

MISTAKE_SHARE = 0.02  # among few numbers, words in no more than this share of rows are mistakes
_AMOUNTS = Notation(only_numbers=True, is_amount=True)
_WRITTEN = (str, time, timedelta, np.timedelta64)  # cells that may have a unit or a format

_HAS_CLOCK = re.compile(r"(?<![\w:])[012]?\d(:[0-5]\d){1,2}(?![\da-f:])")
_FORMATTING = re.compile(r"[$€£¥₹%,]")


def default_n_bins(n_rows: int) -> int:
    """More rows can fill more bins or knots: 8 for 500 rows, and 32 from about 31,000."""
    return min(max(round(n_rows ** (1 / 3)), 4), 32)


class Choice(NamedTuple):
    kind: str
    reason: str
    is_guess: bool = False  # the user is warned
    notation: Notation = Notation()


def choose(cells: Cells, asked: str | None, separator: str, more_to_come: bool) -> Choice:
    """Return the kind that was asked for, or else the one that the column shows."""
    written = sample_of(cells.distinct) if cells.array is None else []
    sample = [v for v in written if isinstance(v, _WRITTEN) and not values.is_missing(v, "numbers")]
    date_order = date_order_of(sample, cells.name) if asked in (None, "timestamp") else ""
    unit = unit_of(sample) if asked in (None, "smooth", "binned", "scaled") else ""
    notation, mark = Notation(unit=unit, date_order=date_order), None
    if written and asked in (None, "tags", "vector") and not (unit or date_order):
        mark = separator_of(cells, separator, asked is not None)
    choice = Choice(asked, "as asked") if asked else _infer(cells, notation, mark)
    is_tiny_start = more_to_come and len(cells) <= FEW_VALUES
    if is_tiny_start and choice.kind == "smooth" and not (asked or unit):
        choice = Choice("categorical", "amounts, in too few rows for knots", notation=_AMOUNTS)
    n_clocks = sum(bool(_HAS_CLOCK.search(str(value))) for value in sample)
    is_unread = not (asked or unit or date_order) and n_clocks >= NEARLY_ALL * len(sample)
    if is_unread and n_clocks > FEW_VALUES and _seldom_repeat(cells.counts()):
        warn(
            f"The column {cells.name!r} has times in a format that handfm can't read, such as "
            f"{values.shown(sample[0])}. Write them as 2024-01-31 17:45 or 17:45, or set its kind."
        )
    notation = choice.notation._replace(
        separator=separator if mark is None else mark,
        among=cells.sort if choice.kind in ("categorical", "hashed") else "words",
        unit=unit,
        words=_common_words(cells, notation, choice.kind) if unit else (),
        date_order=date_order,
    )
    return choice._replace(notation=notation)


def _common_words(cells: Cells, notation: Notation, kind: str) -> tuple[str, ...]:
    """Return the cells without the column's unit that get a feature beside its numbers."""
    words, counts = cells.read(notation.word), cells.counts()
    if kind == "scaled" and (odd := [code for code, word in enumerate(words) if word]):
        problem = f"the cell is not in the column's unit, {notation.unit!r}. Use the kind 'smooth'."
        raise CellError(cells.name, cells.first_row(odd), problem)
    common = {word: n for word, n in zip(words, counts, strict=True) if word and n > 1}
    return tuple(sorted(common, key=lambda word: (-common[word], word))[:FEW_VALUES])


def _seldom_repeat(counts: Array) -> bool:
    """Whether a notable share of the rows hold values that are too rare to be learnt one by one."""
    return bool(counts[counts < OFTEN].sum() > (1 - NEARLY_ALL) * counts.sum())


def _infer(cells: Cells, notation: Notation, mark: str | None) -> Choice:
    """Choose a kind from the name, the type and the values. Numeric text counts as numbers."""
    if cells.name.rstrip().endswith(":token"):  # as RecBole's headers do
        return Choice("categorical", "named as a token")
    if cells.name.rstrip().endswith(":token_seq"):
        return Choice("tags", "named as tokens")
    if cells.array is None and (reason := why_several(cells, mark)):
        return Choice("vector" if are_vectors(cells, mark or "|") else "tags", reason)
    if cells.is_declared_categorical:
        return Choice("categorical", "declared so by its type")
    if cells.array is not None:
        return _of_number_column(cells)
    if _are_timestamps(cells, notation):
        return Choice("timestamp", "times, as hour, weekday and day")
    if notation.unit:
        return _of_quantities(cells, notation)

    meanings = cells.read(lambda value: values.number_or_word(value, cells.sort))
    counts = cells.counts()
    words = [code for code, meaning in enumerate(meanings) if meaning is None]
    numbers = np.array(meanings, np.float64)  # a word becomes NaN, as a missing cell is
    found = np.isfinite(numbers)
    distinct, place = np.unique(numbers[found], return_inverse=True)
    repeats = np.bincount(place, counts[found], len(distinct))
    if words:
        return _of_words(cells, words, distinct, repeats)
    choice = _of_number_column(cells)
    written = "\n".join(value for value in cells.distinct if isinstance(value, str))
    if choice.is_guess and re.search(r"(?m)^ *0\d+ *$", written):
        return Choice("categorical", "codes with leading zeros")
    # Versions have both 3.1 and 3.10. So may prices that were typed, but those have 3.05 too.
    are_versions = re.search(r"\.[1-9]0", written) and not re.search(r"\.0\d", written)
    if are_versions and len(distinct) < found.sum() and not named_as(cells.name):
        return Choice("categorical", "codes such as 3.1 and 3.10")
    return choice


def _are_timestamps(cells: Cells, notation: Notation) -> bool:
    """Whether nearly all cells are dates or times, and some have a time of day."""
    with suppress(ValueError):  # a cell that is no category is reported by the other rules
        if any(values.moment(notation.category(value)) for value in sample_of(cells.distinct)):
            hours, codes = cells.whole_hours(notation)
            counts = np.bincount(codes, minlength=len(hours))
            is_time = [values.moment(hour) is not None for hour in hours]
            filled = counts[[hour is not None for hour in hours]].sum()
            has_clock = any(hour and "T" in hour and values.moment(hour) for hour in hours)
            return has_clock and bool(counts[is_time].sum() >= NEARLY_ALL * filled)
    return False


def _of_quantities(cells: Cells, notation: Notation) -> Choice:
    """Return the kind of cells like "109 min". Those like "320i" or "3:17" may be codes."""
    numbers, named = cells.numbers(notation), named_as(cells.name)
    _, repeats = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    is_amount = named == "amount" or _FORMATTING.search(notation.unit) or _seldom_repeat(repeats)
    if is_amount and named != "id" and len(repeats) > min(FEW_VALUES, max(len(cells) / 2, 4)):
        return Choice(
            "smooth", "times, in hours" if ":" in notation.unit else "numbers with a unit"
        )
    return Choice("categorical", "not plain numbers")


def _of_words(cells: Cells, words: list[int], numbers: Array, repeats: Array) -> Choice:
    """Return the kind of a column with words in it, unless they are mistakes among numbers."""
    counts = cells.counts()
    texts = {code: text for code in words if isinstance(text := cells.distinct[code], str)}
    word_rows, number_rows = counts[words].sum(), repeats.sum()
    if named_as(cells.name) == "id":
        return Choice("categorical", "named like an id")

    is_continuous = len(numbers) > min(FEW_VALUES, max(number_rows / 2, 2))
    marked = (text.strip() for text in texts.values() if _FORMATTING.search(text))
    if sum(map(bool, map(FORMATTED_NUMBER.fullmatch, marked))) > max(FEW_VALUES, len(words) / 2):
        is_mistake = True  # amounts with separators, or in several currencies
    elif not len(numbers):
        return Choice("categorical", "not numbers")
    elif is_continuous and _of_numbers(cells.name, numbers, repeats).kind == "smooth":
        # The words would change the kind. Only many of them, as in ticket codes, may do so.
        is_mistake = len(words) <= max(min(3, len(numbers) - 1), len(numbers) // 20) or (
            number_rows > word_rows and not are_whole(numbers)
        )
    else:
        # "5+" or a common "never" is one more level of a scale. A rare plain word is a mistake.
        is_rare = word_rows <= MISTAKE_SHARE * number_rows or (word_rows == 1 and number_rows >= 4)
        is_mistake = is_rare and any(map(values.is_plain_word, texts.values()))
    if is_mistake:
        row = cells.first_row(words)
        raise CellError(cells.name, row, values.not_a_number(cells.distinct[cells.codes[row]]))
    return Choice("categorical", "words and numbers")


def _of_number_column(cells: Cells) -> Choice:
    column = cells.numbers()
    numbers, repeats = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(numbers) and are_whole(numbers) and are_row_numbers(cells, numbers, repeats):
        return Choice("drop", "it only numbers the rows")
    return _of_numbers(cells.name, numbers, repeats)


def _of_numbers(name: str, numbers: Array, repeats: Array) -> Choice:
    """Return the kind of a numeric column, from its sorted distinct values and their counts."""
    if not len(numbers):
        return Choice("categorical", "empty")
    named, whole = named_as(name), are_whole(numbers)
    if named == "id":
        return Choice("categorical", "named like an id", not whole and len(numbers) > FEW_VALUES)
    is_amount = named == "amount" or not whole
    if not is_amount and 2**53 <= np.abs(numbers).max() <= 2**64:
        return Choice("categorical", "integers too long for a float", True)
    if whole and names_an_hour(name) and 0 <= numbers[0] <= numbers[-1] <= 24:
        return Choice("categorical", "hours of the day", notation=_AMOUNTS)  # as in a timestamp
    if is_amount and len(numbers) > 2:
        return Choice("smooth", "named like an amount" if whole else "numbers with fractions")
    if len(numbers) <= FEW_VALUES:
        if _rise_and_fall(numbers, repeats):  # each gets a knot, so even a code would lose nothing
            return Choice("smooth", "few integers, which thin out as counts do")
        notation = _AMOUNTS._replace(is_amount=is_amount)
        return Choice("categorical", "few distinct numbers", notation=notation)
    return _of_integers(numbers, repeats)


def _rise_and_fall(numbers: Array, repeats: Array) -> bool:
    """Whether the counts of a few integers form one hill. Those of codes are level, or jagged."""
    if len(numbers) < 5 or np.median(np.diff(numbers)) > 1:
        return False
    heights = np.sqrt(repeats)  # chance moves each of these by about a half
    climb = np.abs(np.diff(heights, prepend=0, append=0)).sum() / 2
    return bool(
        heights.max() > 3 * heights.min() and climb < 1.1 * heights.max() + len(heights) / 4
    )


def _of_integers(numbers: Array, repeats: Array) -> Choice:
    """Guess the kind of many distinct integers from their distribution, as the name is no help."""
    low, high = float(numbers[0]), float(numbers[-1])
    filled = len(numbers) / (high - low + 1)  # the share of the range that occurs
    if np.mean(numbers < 0) > 0.05 and max(-low, high) < 1e8:  # hashes are signed too, but huge
        return Choice("smooth", "integers of both signs")
    thins_out = filled < 0.9 and repeats[:5].sum() > repeats.sum() / 2
    if len(numbers) <= 100 and low <= 1 and thins_out:
        return Choice("smooth", "counts: mostly small, with a thin tail")
    if repeats.sum() >= 2 * len(numbers):
        if high in (100, 255) and repeats[-1] > 5 + 3 * np.median(repeats[-10:]):
            return Choice("smooth", "integers that heap at the top of a scale", True)
        if filled >= 0.9 and low in (0, 1):
            return Choice("categorical", f"integers that number things from {low:.0f}", True)
        # An amount repeats where its values are crowded or round. A code repeats anywhere.
        if np.median(np.diff(numbers / 2)) > 1 and not _are_round(numbers):
            return Choice("categorical", "scattered integers that repeat", True)
        # An amount is about as common as the next one, unless it is round. A code need not be.
        # Rescaled measurements are jagged too, but unlike codes they thin out at the top.
        is_peak = repeats[1:-1] >= 5 + 3 * np.maximum(repeats[:-2], repeats[2:])
        peaks = numbers[1:-1][is_peak]
        has_tail = repeats[-max(len(numbers) // 10, 8) :].max() < np.median(repeats) / 2
        if len(peaks) >= max(3, 0.03 * len(numbers)) and not (_are_round(peaks) or has_tail):
            return Choice("categorical", "integers far commoner than their neighbours", True)
    return Choice("smooth", "many distinct integers", True)


def _are_round(numbers: Array) -> bool:
    return bool(np.mean(np.isin(numbers % 10, (0, 5, 9))) > 0.6)
