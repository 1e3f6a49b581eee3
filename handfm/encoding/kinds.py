"""The rules that choose a column's kind, and the defaults that depend on a table's size."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from handfm.data.rows import Array
from handfm.encoding import lists, values
from handfm.encoding.cells import Cells
from handfm.encoding.frames import CellError

FEW_VALUES = 32  # up to this many distinct numbers can each have a feature
MISTAKE_SHARE = 0.02  # among few numbers, words in no more than this share of rows are mistakes
TAGGED_SHARE = 0.1  # text is tags when this share of its rows holds the separator
NEARLY_ALL = 0.9
SAMPLE = 200  # distinct values that are looked at before a costly rule is tried on them all
FEW_NUMBERS, EMPTY = "few distinct numbers", "empty"  # reasons that later rows may overturn

_DECLARED = re.compile(r".+:(token|float|token_seq|float_seq)\s*")  # as RecBole's headers do
_ID_WORDS = re.compile(r"id|ids|uid|uuid|guid|zip|zipcode|postcode|postal|sku|isbn|fips")
_THINGS = (
    "user|item|movie|song|book|product|customer|client|account|member|store|shop|seller|ad|app|"
    "site|device|session|order|category|brand|city|country|region|flight|phone|artist|author"
)
_ID_ENDINGS = re.compile(rf"({_THINGS})(id)?|code|key|idx|no|nr|number|hash")
_AMOUNT_WORDS = re.compile(
    r"age|(price|cost|amount|count|total|score|point|fee|sale|view|click|visit)s?|"
    r"balance|income|salary|revenue|profit|spend|value|quantity|qty|sum|mean|avg|min|max|rate|"
    r"ratio|percent|pct|duration|delay|tenure|time|timestamp|\w*days|(year|hour|minute|second)s?|"
    r"weeks|months|distance|length|width|height|weight|size|area|volume|speed|temperature|temp"
)
_FORMATTED_NUMBER = re.compile(r"[-+(]?[$€£¥₹]? ?-?\d[\d,.' \xa0]{0,30}[$€£¥₹%)]?")
_FORMATTING = re.compile(r"[$€£¥₹%,]")


def default_n_bins(n_rows: int) -> int:
    """More rows can fill more bins: 8 for 500 rows, and 32 from about 31,000."""
    return min(max(round(n_rows ** (1 / 3)), 4), 32)


def default_min_count(n_rows: int) -> int:
    """A category seen once can only be memorized, but a small table has little else."""
    return 1 if n_rows < 1000 else 2


class Choice(NamedTuple):
    kind: str
    reason: str
    is_guess: bool = False  # the user is warned
    only_numbers: bool = False  # categories that are all numbers, where a later word is a mistake
    separator: str = "|"
    among: str = "words"  # which text is missing: a key of `values.MISSING`


def choose(cells: Cells, asked: str | None, separator: str) -> Choice:
    """Return the kind that was asked for, or else the one that the column shows."""
    if asked in (None, "tags", "vector"):
        separator = _separator_of(cells, separator)
    choice = _infer(cells, separator) if asked is None else Choice(asked, "as asked")
    among = cells.sort if choice.kind in ("categorical", "hashed") else "words"
    return choice._replace(separator=separator, among=among)


def _separator_of(cells: Cells, setting: str) -> str:
    """Return what separates a column's tags: the setting, unless the column shows another."""
    if cells.array is not None or _share_with(cells, setting) >= TAGGED_SHARE:
        return setting
    if _share_with(cells, "^") > 0.5:
        return "^"
    return " " if _declared(cells.name).endswith("_seq") else setting


def _infer(cells: Cells, separator: str) -> Choice:
    """Choose a kind from the name, the type and the values. Numeric text counts as numbers."""
    if _declared(cells.name) == "token":
        return Choice("categorical", "named as a token")
    if _declared(cells.name) == "token_seq":
        return Choice("tags", "named as tokens")
    if cells.array is None and (reason := _why_several(cells, separator)):
        return Choice("vector" if _are_vectors(cells, separator) else "tags", reason)
    if cells.is_declared_categorical:
        return Choice("categorical", "declared so by its type")
    if cells.array is not None:
        numbers = cells.numbers()
        return _of_numbers(cells.name, *np.unique(numbers[~np.isnan(numbers)], return_counts=True))
    if _are_timestamps(cells):
        return Choice("timestamp", "times, as hour, weekday and day")

    meanings = cells.read(lambda value: values.number_or_word(value, cells.sort))
    counts = cells.counts()
    words = [code for code, meaning in enumerate(meanings) if meaning is None]
    numbers = np.array(meanings, np.float64)  # a word becomes NaN, as a missing cell is
    found = np.isfinite(numbers)
    distinct, place = np.unique(numbers[found], return_inverse=True)
    repeats = np.bincount(place, counts[found], len(distinct))
    if words:
        return _of_words(cells, words, distinct, repeats)
    cells.numbers()  # refuses infinity
    choice = _of_numbers(cells.name, distinct, repeats)
    if choice.is_guess and any(re.fullmatch(r"\s*0\d+\s*", str(v)) for v in cells.distinct):
        return Choice("categorical", "codes with leading zeros")
    return choice


def _declared(name: str) -> str:
    found = _DECLARED.fullmatch(name)
    return found[1] if found else ""


def _share(cells: Cells, chosen: list[bool]) -> float:
    """Return the share of the filled rows that hold the chosen distinct values."""
    if not any(chosen):
        return 0.0
    counts = cells.counts()
    is_filled = [not values.is_missing(value) for value in cells.distinct]
    return float(counts[chosen].sum() / max(counts[is_filled].sum(), 1))


def _share_with(cells: Cells, mark: str) -> float:
    return _share(cells, [isinstance(value, str) and mark in value for value in cells.distinct])


def _why_several(cells: Cells, separator: str) -> str | None:
    """Return the reason to think that each cell holds several values, if there is one."""
    if any(isinstance(value, values.COLLECTIONS) for value in cells.distinct):
        return "lists"
    if any(isinstance(value, str) and lists.printed(value) for value in cells.distinct[:SAMPLE]):
        found = [lists.printed(v) if isinstance(v, str) else None for v in cells.distinct]
        is_list = [items is not None for items in found]
        # Brackets alone make no list: "(not set)" is a category.
        if _share(cells, is_list) > 0.5 and any(len(items or ()) > 1 for items in found):
            return "printed lists"
    if _share_with(cells, separator) >= TAGGED_SHARE:
        return f"text separated by {separator!r}"
    return None


def _are_vectors(cells: Cells, separator: str) -> bool:
    """Whether lists are of one length, and hold measurements or flags rather than ids."""
    with suppress(ValueError):
        found = [lists.vector(value, separator) for value in cells.distinct[:SAMPLE]]
        sizes, numbers = set(map(len, found)) - {0}, np.concatenate(found)
        numbers = numbers[~np.isnan(numbers)]
        are_measured = _declared(cells.name) == "float_seq" or not _are_whole(numbers)
        if len(sizes) == 1 and (are_measured or (min(sizes) > 2 and set(numbers) == {0, 1})):
            cells.vectors(separator, None)  # the rest must be vectors too
            return True
    return False


def _are_timestamps(cells: Cells) -> bool:
    """Whether nearly all cells are dates or times, and some have a time of day."""
    with suppress(ValueError):  # a cell that is no category is reported by the other rules
        if any(values.moment(values.category(value)) for value in cells.distinct[:SAMPLE]):
            hours, codes = cells.whole_hours()
            counts = np.bincount(codes, minlength=len(hours))
            is_time = [values.moment(hour) is not None for hour in hours]
            filled = counts[[hour is not None for hour in hours]].sum()
            has_clock = any(hour and "T" in hour and values.moment(hour) for hour in hours)
            return has_clock and bool(counts[is_time].sum() >= NEARLY_ALL * filled)
    return False


def _of_words(cells: Cells, words: list[int], numbers: Array, repeats: Array) -> Choice:
    """Return the kind of a column with words in it, unless they are mistakes among numbers."""
    counts = cells.counts()
    texts = {code: text for code in words if isinstance(text := cells.distinct[code], str)}
    word_rows, number_rows = counts[words].sum(), repeats.sum()
    if _named_as(cells.name) == "id":
        return Choice("categorical", "named like an id")

    n_formatted = sum(
        bool(_FORMATTING.search(text) and _FORMATTED_NUMBER.fullmatch(text.strip()))
        for text in texts.values()
    )
    if n_formatted > FEW_VALUES and 2 * n_formatted > len(words):
        row = cells.first_row(words)
        raise CellError(
            cells.name,
            row,
            f"{values.shown(cells.distinct[cells.codes[row]])} is not a plain number. Remove the "
            "units and thousands separators, or make the column's kind 'categorical'.",
        )
    if not len(numbers):
        return Choice("categorical", "not numbers")
    if _of_numbers(cells.name, numbers, repeats).kind == "binned":
        # The words would change the kind. Only many of them, as in ticket codes, may do so.
        is_mistake = len(words) <= max(min(3, len(numbers) - 1), len(numbers) // 20) or (
            number_rows > word_rows and not _are_whole(numbers)
        )
    else:
        # "5+" or a common "never" is one more level of a scale. A rare plain word is a mistake.
        is_rare = word_rows <= MISTAKE_SHARE * number_rows or (word_rows == 1 and number_rows >= 4)
        is_mistake = is_rare and any(map(values.is_plain_word, texts.values()))
    if is_mistake:
        row = cells.first_row(words)
        raise CellError(cells.name, row, values.not_a_number(cells.distinct[cells.codes[row]]))
    return Choice("categorical", "words and numbers")


def _of_numbers(name: str, numbers: Array, repeats: Array) -> Choice:
    """Return the kind of a numeric column, from its sorted distinct values and their counts."""
    if not len(numbers):
        return Choice("categorical", EMPTY)
    named_as, whole = _named_as(name), _are_whole(numbers)
    if named_as == "id":
        return Choice("categorical", "named like an id", not whole and len(numbers) > FEW_VALUES)
    is_amount = named_as == "amount" or not whole
    # In a small table every column has few values. Amounts show there by seldom repeating.
    seldom_repeat = len(numbers) > max(repeats.sum() / 2, 2)
    if not is_amount and 2**53 <= np.abs(numbers).max() <= 2**64:
        return Choice("categorical", "integers too long for a float", True)
    if len(numbers) <= FEW_VALUES and not (is_amount and seldom_repeat):
        return Choice("categorical", FEW_NUMBERS, only_numbers=True)
    if is_amount:
        return Choice("binned", "named like an amount" if whole else "numbers with fractions")
    return _of_integers(numbers, repeats)


def _of_integers(numbers: Array, repeats: Array) -> Choice:
    """Guess the kind of many distinct integers from their distribution, as the name is no help."""
    low, high = float(numbers[0]), float(numbers[-1])
    filled = len(numbers) / (high - low + 1)  # the share of the range that occurs
    if np.mean(numbers < 0) > 0.05 and max(-low, high) < 1e8:  # hashes are signed too, but huge
        return Choice("binned", "integers of both signs")
    thins_out = filled < 0.9 and repeats[:5].sum() > repeats.sum() / 2
    if len(numbers) <= 100 and low <= 1 and thins_out:
        return Choice("binned", "counts: mostly small, with a thin tail")
    if repeats.sum() >= 2 * len(numbers):
        if filled >= 0.9 and low in (0, 1):
            return Choice("categorical", f"integers that number things from {low:.0f}", True)
        # An amount repeats where its values are crowded or round. A code repeats anywhere.
        if np.median(np.diff(numbers / 2)) > 1 and not _are_round(numbers):
            return Choice("categorical", "scattered integers that repeat", True)
        # An amount is about as common as the next one, unless it is round. A code need not be.
        is_peak = repeats[1:-1] >= 5 + 3 * np.maximum(repeats[:-2], repeats[2:])
        peaks = numbers[1:-1][is_peak]
        if len(peaks) >= max(3, 0.03 * len(numbers)) and not _are_round(peaks):
            return Choice("categorical", "integers far commoner than their neighbours", True)
    return Choice("binned", "many distinct integers", True)


def _are_round(numbers: Array) -> bool:
    return bool(np.mean(np.isin(numbers % 10, (0, 5, 9))) > 0.6)


def _are_whole(numbers: Array) -> bool:
    return bool(np.all(numbers == np.floor(numbers)))


def _named_as(name: str) -> str | None:
    """Whether a name such as userId or unit_price says "id" or "amount"."""
    if _declared(name) == "float":
        return "amount"
    words = [word.lower() for word in re.findall(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+", name)]
    if not words:
        return None
    if _ID_WORDS.fullmatch(words[-1]) or words[0] == "id" or words[-1] == "code":
        return "id"
    if words[0] in ("n", "num") or "per" in words or words[:2] == ["number", "of"]:
        return "amount"
    is_amount = any(map(_AMOUNT_WORDS.fullmatch, words))
    if _ID_ENDINGS.fullmatch(words[-1]):
        return None if is_amount else "id"  # clicked_item is an id, but total_item may not be
    return "amount" if is_amount else None
