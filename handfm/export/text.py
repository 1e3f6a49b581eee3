"""The features of a graph's text inputs: categories, times and tags."""

import calendar
import re
from itertools import product
from unicodedata import normalize

import numpy as np

from handfm.encoding import lists, values
from handfm.encoding.amounts import Numeric
from handfm.encoding.categories import WEEKDAYS, Categorical, Tags, TimePart
from handfm.encoding.notation import WORDS
from handfm.export import spellings
from handfm.export.graph import DOUBLE, INT64, STRING, Graph, Tensor
from handfm.export.spellings import BREAKS, CLOCK, DATE, HAS_DIGIT, HAS_ODD_SPACE, NUMBER, Rule


def category(g: Graph, column: Categorical) -> tuple[Tensor, None]:
    rules = list(spellings.rules_of(column))
    cell = g.input(column.name, STRING, spellings.described("A category", column, rules))
    text = _stripped(g, cell[:, None])
    return _features(g, column, text, _breaks_a_rule(g, text, rules)), None


def time_parts(g: Graph, parts: list[TimePart]) -> list[tuple[Tensor, None]]:
    """Parse a timestamp once, and return the feature of each of its fields."""
    zones = {"zoned": "in UTC", "local": "in the local time of the training rows"}
    zone = zones.get(parts[0].notation.times, "in UTC if the times of training had a zone")
    meaning = f"A time, written as 2024-01-31T17:45:00, {zone}."
    text = _stripped(g, g.input(parts[0].name, STRING, meaning)[:, None])
    is_time = g.matches(text, rf"{DATE}({CLOCK}(:[0-5]\d(\.\d+)?)?(Z|\+00:00)?)?")
    date, after_space = g.split(g.Where(is_time, text, "2000-01-01"), " ", 2)
    date, after_t = g.split(date, "T", 2)
    clock = g.StringConcat(after_space, after_t)  # one of the two is empty, or both are
    hour, _ = g.split(g.StringConcat("0", clock), ":", 2)  # so a date alone has the hour 0
    year, month, day = (part.to(INT64) for part in g.split(date, "-", 3))
    # The calendar repeats every 400 years. This table has each month's first weekday and length.
    months = [calendar.monthrange(*one) for one in product(range(2000, 2400), range(1, 13))]
    found = g.constant(np.array(months, np.uint8))[g.Mod(year, 400) * 12 + month - 1].to(INT64)
    weekday = g.constant(WEEKDAYS)[g.Mod(found[:, :, 0] + day - 1, 7)]
    is_time &= (year > 0) & (found[:, :, 1] >= day)
    read = {"hour": hour.to(INT64).to(STRING), "weekday": weekday, "day": date}
    is_word = g.matches(text, r"\D*|0000-00-00.*") & ~g.matches(text, HAS_ODD_SPACE)
    suspect = ~(is_time | is_word)
    return [(_features(g, p, g.Where(is_time, read[p.part], text), suspect), None) for p in parts]


def tags(g: Graph, column: Tags) -> tuple[Tensor, Tensor]:
    notation, has_words = column.notation, column.notation.separator == WORDS
    separator = " " if has_words else notation.separator
    if clash := next((tag for tag in column.features if separator in tag), None):
        raise ValueError(
            f"The column {column.name!r} has the tag {values.shown(clash)}, so {separator!r} can't "
            "separate its tags. Fit again, with an Encoder that has another separator."
        )
    rules, unprepared = list(spellings.rules_of(column)), r"\s*(\[.*\]|\(.*\)|\{.*\})\s*"
    meaning = spellings.described(f"Tags with {separator!r} between them", column, rules) + (
        " Of a printed list, such as [a, b] or (a), pass the items. If the tags have brackets of "
        f"their own, add {separator!r} after the last."
    )
    if has_words:
        meaning = spellings.described("Words with a space between them", column, rules) + (
            " Unless the cell is missing, case-fold it, split it at whitespace, commas, semicolons "
            f"and |, and strip {lists.PUNCTUATION} from the ends of each piece. Then keep the "
            f"first {lists.MOST_WORDS} distinct pieces."
        )
        capitals = (c for c in map(chr, range(0x20000)) if c != c.casefold())
        folded = "".join(c for c in capitals if normalize("NFC", c.casefold()) != c)
        mark = f"[{re.escape(lists.PUNCTUATION)}]"
        unprepared = f".*[{folded},;|{BREAKS}].*|(.* )?{mark}.*|.*{mark}( .*)?"
    cell = g.input(column.name, STRING, meaning)
    missing = "|".join(map(re.escape, sorted(values.MISSING["words"])))
    # "N/A" is no list, even where "/" separates. Before format version 3, it was one.
    blank = rf"\s*({missing}|(?i:[+-]?nan))\s*" if has_words or notation.version > 2 else ""
    cell = g.Where(g.matches(cell, blank), "nan", cell)
    text = _stripped(g, g.StringSplit(cell, delimiter=separator, n_outputs=2)[0])  # (B, tags)
    j = _features(g, column, text, _breaks_a_rule(g, text, rules))
    # A tag counts once, and 1, 1.0 and true are one tag.
    key = g.Where(g.matches(text, "[+-]?[0-9]+"), g.StringConcat(text, ".0"), text)
    for word, number in ("(?i:true)", "1.0"), ("(?i:false)", "0.0"):
        key = g.Where(g.matches(text, word), number, key)
    is_tag = g.summed_repeats(key, (j > column.start).to(DOUBLE)) > 0.0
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
    j = g.lookup(text, {s: column.not_a_number(s) for s in spellings.usual(words, "numbers")}, -1)
    is_number = g.matches(text, NUMBER) & (j < 0)
    is_word = (j >= 0) | ~g.matches(text, f"{HAS_DIGIT}|{HAS_ODD_SPACE}|(?i:[+-]?inf(inity)?)")
    j = g.checked(j, is_number | is_word, g.refusal(column.name))
    return g.Where(is_number, text, "nan").to(DOUBLE), g.Max(j, column.start)


def _stripped(g: Graph, text: Tensor) -> Tensor:
    """Remove the spaces around each cell, which is all that splitting it zero times does."""
    text = g.Where(g.matches(text, r"\s*"), "nan", text)  # a blank cell would give no piece at all
    return g.Reshape(g.StringSplit(text, maxsplit=0, n_outputs=2)[0], g.Shape(text), allowzero=1)


def _breaks_a_rule(g: Graph, text: Tensor, rules: list[Rule]) -> Tensor:
    result = g.matches(text, HAS_ODD_SPACE)
    for rule in rules:
        result |= g.matches(text, rule.suspect) & ~g.matches(text, rule.accepted)
    return result


def _features(g: Graph, column: Categorical, text: Tensor, is_suspect: Tensor) -> Tensor:
    """Look each cell up as text, and then as a number. Refuse a suspect one that is not found."""
    by_text, by_number = spellings.tables(column)
    j, x = g.lookup(text, by_text, -1), g.Where(g.matches(text, NUMBER), text, "nan").to(DOUBLE)
    j = g.Where(j < 0, g.lookup(x, by_number, -1), j) if by_number else j
    new = column.other
    if column.notation.is_amount and column.features:
        nearest = g.ArgMin(g.Abs(x - list(map(float, column.features))), axis=1)
        new = g.constant(list(column.features.values()))[nearest]
    return g.checked(g.Where(j < 0, new, j), (j >= 0) | ~is_suspect, g.refusal(column.name))
