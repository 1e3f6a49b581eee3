"""How a caller of an exported model may spell a category.

ONNX can match, split and look up text, but not rewrite it. So the graph stores what the encoder
makes of each common spelling. For other spellings the caller gets a rule, which the graph checks.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from handfm.data.messages import setting
from handfm.encoding import values
from handfm.encoding.categories import Categorical, stable_hash

EXPONENT = "[0-9]{1,2}"  # a longer one may be beyond float64
NUMBER = rf"[+-]?([0-9]+([eE][+-]{EXPONENT})?|([0-9]+\.[0-9]*|\.[0-9]+)([eE][+-]?{EXPONENT})?)"
HAS_DIGIT = r".*\d.*"
DATE, CLOCK = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[1-3]\d)", r"[T ]([01]\d|2[0-3]):[0-5]\d"
BREAKS = "\t-\r\x1c-\x1f\x85\u1680\u2028\u2029"  # the whitespace that is not a kind of space
HAS_ODD_SPACE = f"[ {BREAKS}].*|.*[ {BREAKS}]|.*{values.SPACES.pattern}.*"
EXACT_LIMIT = 2.0**53  # two whole numbers from here on can be the same float64
TEXT_RULES = (
    "Prepare each text cell and each tag: normalize it to Unicode NFC, replace every kind of "
    "Unicode space by an ordinary one, and strip whitespace from both ends. If training had a "
    "duration type in a column of categories, write its seconds. An empty string is a missing cell."
)
TIME_RULE = (
    "Write a date as 2024-01-31 and a time as 2024-01-31T17:45:00, in UTC if it has a zone, and "
    "with six decimals if it has any."
)


class Rule(NamedTuple):
    """A cell that is not known is refused if it matches `suspect`, but not `accepted`."""

    sentence: str
    suspect: str
    accepted: str


def rules_of(column: Categorical) -> Iterator[Rule]:
    notation = column.notation
    if notation.only_numbers:
        sentence = "It must be a number, true or false."
        yield Rule(sentence, ".*", NUMBER if notation.is_amount else HAS_DIGIT)
    if notation.among == "numbers":  # reading a file converts these
        sentence = "Write a number with no decimal comma and no thousands separator."
        yield Rule(sentence, "[-+\u2212(]?[0-9.,' \u2019]*[0-9][)-]?", NUMBER)
    if long := [s for s in column.features if re.fullmatch("[+-]?[0-9]{16,}", s)]:
        sentence = "Write a number of over 15 digits with no leading zero, point or exponent"
        odd = [s for s in long if s != values.category(s)]
        suspect = r"[+-]?[0-9]{16,}(\.[0-9]*)?|[-+0-9.]+[eE]\+[0-9]+|[-+0-9]*\.[0-9]*[eE][0-9]+"
        yield Rule(sentence + (f", except {odd}." if odd else "."), suspect, "-?[1-9][0-9]*")
    if notation.date_order or any(map(values.moment, column.features)):
        suspect = HAS_DIGIT if notation.date_order else r"\d+[-/.]\d+[-/.]\d+.*"
        yield Rule(TIME_RULE, suspect, rf"{DATE}({CLOCK}:\d\d(\.\d{{6}})?)?")


def described(what: str, column: Categorical, rules: list[Rule]) -> str:
    has_example = column.features and not column.is_mostly_unique()  # an email may be private
    example = f", such as {values.shown(next(iter(column.features)))}" if has_example else ""
    return " ".join([f"{what}{example}.", *(rule.sentence for rule in rules)])


def tables(column: Categorical) -> tuple[dict[str, int], dict[float, int]]:
    """Return the features by text, and by number. A number matches all of its spellings."""
    by_text, by_number = {s: column._feature(column._category(s)) for s in _rare(column)}, {}
    for s in usual(column.features, column.notation.among):
        feature = column._feature(column._category(s))
        if re.fullmatch(NUMBER, s) and values.category(s) == s and abs(float(s)) < EXACT_LIMIT:
            by_number[float(s)] = feature
        else:
            by_text[s] = feature
    return by_text, by_number


def usual(categories: Iterable[str], among: str) -> Iterator[str]:
    """Yield the categories, the missing cells and the booleans, in all their usual spellings."""
    yield from sorted(values.MISSING[among])
    for word in ("true", "false"):
        yield from map("".join, product(*zip(word, word.upper(), strict=True)))
    for text in categories:
        if not re.search("[\ud800-\udfff]", text):  # UTF-8 can't hold a lone surrogate
            yield from {text: None, normalize("NFD", text): None}
        if time := values.moment(text):
            yield from (time.isoformat(*form) for form in product("T ", ["auto", "microseconds"]))
        elif re.fullmatch(r"[+-]?0[0-9]+|\+[0-9]+", text):
            yield text + ".0"
        elif "." in text and re.fullmatch(NUMBER, text) and abs(float(text)) < 2**23:
            yield repr(float(np.float32(text)))


def _rare(column: Categorical) -> list[str]:
    """Return the rare numbers that must stay `<other>`, and not be taken for a known number.

    Only their hashes are kept. So try the hours, and other spellings of known codes, such as 007.
    """
    tried = list(map(str, range(25 if column.notation.is_amount else 0)))
    found = [text for text in tried if stable_hash(text) in column.rare]
    for code in filter(re.compile(NUMBER).fullmatch, column.features if column.rare else ()):
        decimal = code if "." in code else code + ".0"
        tried = ["+" + code, decimal + "0", decimal + "00", *map(code.zfill, range(len(code), 17))]
        found += [text for text in tried if stable_hash(text) in column.rare]
    if column.notation.is_amount and len(set(found)) < len(column.rare):
        raise ValueError(
            f"The column {column.name!r} has rare amounts, which ONNX can't tell from new ones. "
            f"Fit again with {setting('min_count', 1)}, or give the column the kind 'smooth'."
        )
    return found + [text + ".0" for text in found if "." not in text]
