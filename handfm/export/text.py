"""The features of a graph's text inputs: categories, times and tags.

ONNX can match, split and look up text, but not rewrite it. So the graph stores what the encoder
makes of each common spelling, and it refuses a cell that the encoder might read in another way.
"""

import calendar
import math
import re
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any
from unicodedata import normalize

import numpy as np

from handfm.encoding import lists, values
from handfm.encoding.amounts import Numeric
from handfm.encoding.categories import WEEKDAYS, Categorical, Tags, TimePart, stable_hash
from handfm.encoding.notation import WORDS
from handfm.export.graph import DOUBLE, INT64, STRING, Graph, Tensor

NUMBER = r"[+-]?([0-9]+|([0-9]+\.[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|[0-9]+[eE][+-][0-9]+)"
HAS_DIGIT = r".*\d.*"
DATE, CLOCK = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[1-3]\d)", r"[T ]([01]\d|2[0-3]):[0-5]\d"
BREAKS = "\t-\r\x1c-\x1f\x85\u1680\u2028\u2029"  # the whitespace that is not a kind of space
HAS_ODD_SPACE = f"[ {BREAKS}].*|.*[ {BREAKS}]|.*{values.SPACES.pattern}.*"
TIME_RULE = " Write a date as 2024-01-31, and a time as 2024-01-31T17:45:00."
EXACT_LIMIT = 2.0**53  # two whole numbers from here on can be the same float64


def category(g: Graph, column: Categorical) -> tuple[Tensor, None]:
    meaning = "A number, as text." if column.notation.only_numbers else "A category."
    if column.notation.is_amount and column.rare:  # it takes a hash to tell rare from new amounts
        meaning = f"A whole number from 0 to 24, or one of {list(column.features)}, as text."
    cell = g.input(column.name, STRING, meaning + TIME_RULE * _has_times(column))
    return _features(g, column, _stripped(g, cell[:, None])), None


def time_part(g: Graph, column: TimePart) -> tuple[Tensor, None]:
    zones = {"zoned": "in UTC", "local": "in the local time of the training rows"}
    zone = zones.get(column.notation.times, "in UTC if the times of training had a zone")
    meaning = f"A time, written as 2024-01-31T17:45:00, {zone}."
    text = _stripped(g, g.input(column.name, STRING, meaning)[:, None])
    is_time = g.matches(text, rf"{DATE}({CLOCK}(:[0-5]\d(\.\d+)?)?(Z|\+00:00)?)?")
    date, after_space = g.split(g.Where(is_time, text, "2000-01-01"), " ", 2)
    date, after_t = g.split(date, "T", 2)
    hour, _ = g.split(g.StringConcat("0", g.StringConcat(after_space, after_t)), ":", 2)
    year, month, day = (part.to(INT64) for part in g.split(date, "-", 3))
    # The calendar repeats every 400 years. This table has each month's first weekday and length.
    months = [calendar.monthrange(*one) for one in product(range(2000, 2400), range(1, 13))]
    found = g.constant(np.array(months, np.uint8))[g.Mod(year, 400) * 12 + month - 1].to(INT64)
    weekday = g.constant(WEEKDAYS)[g.Mod(found[:, :, 0] + day - 1, 7)]
    is_time &= (year > 0) & (found[:, :, 1] >= day)
    part = {"hour": hour.to(INT64).to(STRING), "weekday": weekday, "day": date}[column.part]
    is_valid = is_time | ~g.matches(text, HAS_DIGIT)
    return _features(g, column, g.Where(is_time, part, text), is_valid), None


def tags(g: Graph, column: Tags) -> tuple[Tensor, Tensor]:
    notation, has_words = column.notation, column.notation.separator == WORDS
    separator = " " if has_words else notation.separator
    if clash := next((tag for tag in column.features if separator in tag), None):
        raise ValueError(
            f"The column {column.name!r} has the tag {values.shown(clash)}, so {separator!r} can't "
            "separate its tags. Fit again, with an Encoder that has another separator."
        )
    meaning = f"Tags with {separator!r} between them, each once, and no brackets around the cell."
    unprepared = r"\s*(\[.*\]|\(.*\)|\{.*\})\s*"
    if has_words:
        meaning = (
            "Words with a space between them. Case-fold the text, split it at whitespace, commas, "
            f"semicolons and |, and strip {lists.PUNCTUATION} from the ends of each piece. Then "
            f"keep the first {lists.MOST_WORDS} distinct pieces."
        )
        capitals = (c for c in map(chr, range(0x20000)) if c != c.casefold())
        folded = "".join(c for c in capitals if normalize("NFC", c.casefold()) != c)
        mark = f"[{re.escape(lists.PUNCTUATION)}]"
        unprepared = f".*[{folded},;|{BREAKS}].*|(.* )?{mark}.*|.*{mark}( .*)?"
    cell = g.input(column.name, STRING, meaning + TIME_RULE * _has_times(column))
    missing = "|".join(map(re.escape, sorted(values.MISSING["words"])))
    # "N/A" is no list, even where "/" separates. Before format version 3, it was one.
    blank = rf"\s*({missing}|(?i:[+-]?nan))\s*" if has_words or notation.version > 2 else ""
    cell = g.Where(g.matches(cell, blank), "nan", cell)
    text = _stripped(g, g.StringSplit(cell, delimiter=separator, n_outputs=2)[0])  # (B, tags)
    j = _features(g, column, text)
    is_tag = g.summed_repeats(text, (j > column.start).to(DOUBLE)) > 0.0
    n = g.count(is_tag)  # (B, 1)
    if notation.version > 1:  # the first format took brackets literally
        n = g.checked(n, ~g.matches(cell, unprepared), g.refusal(column.name))
    if has_words:
        n = g.checked(n, n < lists.MOST_WORDS + 1, g.refusal(column.name))
    x = g.Where(n > 0, is_tag.to(DOUBLE), 1.0)  # without a tag, every j is <missing>
    return j, g.summed_repeats(j, x) / g.sum(x, 1)[:, None]  # several tags may be <other>


def number_or_word(g: Graph, column: Numeric, meaning: str) -> tuple[Tensor, Tensor]:
    """Return each cell's number or NaN, and the feature that it has if it is no number."""
    words = column.notation.words
    meaning += f", as text with a decimal point, or one of {list(words)}. Leave other cells empty."
    text = _stripped(g, g.input(column.name, STRING, meaning)[:, None])
    j = g.lookup(text, {s: column.not_a_number(s) for s in _spellings(words, "numbers")}, -1)
    is_number = g.matches(text, NUMBER) & (j < 0)
    is_word = (j >= 0) | ~g.matches(text, f"{HAS_DIGIT}|{HAS_ODD_SPACE}|(?i:[+-]?inf(inity)?)")
    j = g.checked(j, is_number | is_word, g.refusal(column.name))
    return g.Where(is_number, text, "nan").to(DOUBLE), g.Max(j, column.start)


def _stripped(g: Graph, text: Tensor) -> Tensor:
    """Remove the spaces around each cell. A blank cell would split into nothing."""
    text = g.Where(g.matches(text, r"\s*"), "nan", text)
    return g.Reshape(g.StringSplit(text, maxsplit=0, n_outputs=2)[0], g.Shape(text), allowzero=1)


def _features(g: Graph, column: Categorical, text: Tensor, is_valid: Any = True) -> Tensor:
    """Look each cell up as text, and then as a number, which matches all of its spellings."""
    notation, by_number = column.notation, {}
    by_text = {s: column._feature(column._category(s)) for s in _rare_spellings(column)}
    for s in _spellings(column.features, notation.among):
        feature = column._feature(column._category(s))
        number = float(s) if re.fullmatch(NUMBER, s) and values.category(s) == s else math.inf
        if abs(number) < EXACT_LIMIT:
            by_number[number] = feature
        else:
            by_text[s] = feature
    is_number = g.matches(text, NUMBER)
    x, j = g.Where(is_number, text, "nan").to(DOUBLE), g.lookup(text, by_text, -1)
    j = g.Where(j < 0, g.lookup(x, by_number, -1), j) if by_number else j

    # Any other cell is new, unless it may be a known category that was not prepared.
    new, is_valid = column.other, ~g.matches(text, HAS_ODD_SPACE) & is_valid
    is_valid &= ~(g.Abs(x) >= EXACT_LIMIT) | g.matches(text, r"-?[1-9]\d*")
    if _has_times(column):
        may_be_time = g.matches(text, HAS_DIGIT if notation.date_order else rf"{DATE}[T ].*")
        is_valid &= ~may_be_time | g.matches(text, rf"{DATE}({CLOCK}:\d\d)?")
    if notation.is_amount and column.features:
        is_valid &= is_number & (not column.rare)
        nearest = g.ArgMin(g.Abs(x - list(map(float, column.features))), axis=1)
        new = g.constant(list(column.features.values()))[nearest]
    elif notation.only_numbers:
        is_valid &= g.matches(text, HAS_DIGIT)
    return g.checked(g.Where(j < 0, new, j), (j >= 0) | is_valid, g.refusal(column.name))


def _has_times(column: Categorical) -> bool:
    """Whether whole dates or times are among the column's categories."""
    has_times = column.notation.date_order or any(map(values.moment, column.features))
    return bool(has_times) and not isinstance(column, TimePart)


def _spellings(categories: Iterable[str], among: str) -> Iterator[str]:
    """Yield the categories, the missing cells and the booleans, in all their usual spellings."""
    yield from sorted(values.MISSING[among])
    for word in ("true", "false"):
        yield from map("".join, product(*zip(word, word.upper(), strict=True)))
    for text in categories:
        if not re.search("[\ud800-\udfff]", text):  # UTF-8 can't hold a lone surrogate
            yield from {text: None, normalize("NFD", text): None}
        if time := values.moment(text):
            yield from (time.isoformat("T"), time.isoformat(" "))
        elif re.fullmatch(r"[+-]?0[0-9]+|\+[0-9]+", text):
            yield text + ".0"
        elif "." in text and re.fullmatch(NUMBER, text) and abs(float(text)) < 2**23:
            yield repr(float(np.float32(text)))


def _rare_spellings(column: Categorical) -> Iterator[str]:
    """Yield the rare numbers that must not be taken for a known one, as 007 might be for 7."""
    if column.rare and column.notation.is_amount:
        yield from map(str, range(25))  # the hours
    for code in filter(re.compile(NUMBER).fullmatch, column.features if column.rare else ()):
        decimal = code if "." in code else code + ".0"
        odd = ["+" + code, decimal + "0", decimal + "00", *map(code.zfill, range(len(code), 17))]
        odd += [text + ".0" for text in odd if "." not in text]
        yield from (text for text in odd if stable_hash(text.removesuffix(".0")) in column.rare)
