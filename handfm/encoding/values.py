"""What one cell means, whichever library or file it came from.

Here are the one rule for missing cells and the one rule for ids. Each function raises ValueError
with the problem and its cure, and the caller adds the place.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)
_LONG_LABEL = 32  # characters
_MISSING_TYPES = ("NoneType", "NAType", "NaTType", "MaskedConstant")
# Programs write these for a missing value. The case matters, as "Nan" and "Null" are names.
_NOT_AVAILABLE = {
    "",
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "#NA",
    "<NA>",
    "NaN",
    "nan",
    "NULL",
    "null",
    "\\N",
}
# People write these among numbers. Among words, each may be a category of its own.
_PLACEHOLDERS = {"none", "nil", "missing", "n.a.", "?", ".", "-", "--", "\u2013", "\u2014"}
_CASES = (str, str.lower, str.upper, str.title)
MISSING = {  # the text that means "missing" in each sort of column. A saved encoder names its own
    "words": _NOT_AVAILABLE,
    "numbers": {case(text) for text in _NOT_AVAILABLE | _PLACEHOLDERS for case in _CASES},
    "literal": {"", "nan", "NaN"},
}
_NUMBER_STARTS = "0123456789+-."
_BOOLEANS = {"true": "1", "false": "0"}
_WHOLE = re.compile(r"([+-]?)([0-9]+)(?:\.0*)?")
# An exponent needs a point or a sign with it, or the hexadecimal id 12e45 would be a number.
_FRACTION = re.compile(r"[+-]?(?:(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][+-]?\d+)?|[0-9]+[eE][+-]\d+)")
_MOMENT = re.compile(
    r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d)(:\d\d)?(?:\.(\d+))? ?(?:Z|UTC|([+-]\d\d):?(\d\d)?)?"
)
_STANDARD_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d{6})?)?")
SPACES = re.compile("[\xa0\u2000-\u200a\u202f\u205f\u3000]")
# Control characters, line breaks, changes of writing direction, and what XML can't hold.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def category(value: Any, among: str = "words", as_written: bool = False) -> str | None:
    """Return the standard spelling of a value, or None if it is missing `among` such cells.

    7, 7.0, " 7" and "007" all give "7". But text may be a code, so `as_written` keeps the
    zeros of "007" and "3.10". `lone_spellings` then decides whether they matter.
    """
    if isinstance(value, str):
        text = value.strip()
        return None if text in MISSING[among] else _text_category(text, as_written)
    if isinstance(value, np.datetime64):
        return category(value.astype("datetime64[us]").item())
    if isinstance(value, np.timedelta64):
        return category(value.astype("timedelta64[us]").item())
    if isinstance(value, (int, np.integer, np.bool_)):
        return str(int(value))  # never through a float, where long ids would collide
    if isinstance(value, float):
        return _float_category(float(value))
    if isinstance(value, np.floating):
        # A float32 prints as the 0.1 that was meant, but widens to 0.10000000149.
        return _float_category(float(value if float(value).is_integer() else str(value)))
    if type(value).__name__ in _MISSING_TYPES:
        return None
    if isinstance(value, datetime):
        return _moment_category(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return _float_category(value.total_seconds())
    if isinstance(value, bytes):
        return category(value.decode(errors="backslashreplace"), among, as_written)
    if isinstance(value, COLLECTIONS):
        raise ValueError(
            f"{shown(value)} holds several values. Give one, or make the column's kind 'tags'."
        )
    if isinstance(value, (dict, complex, np.complexfloating)):
        raise ValueError(f"{shown(value)} is not text, a real number or a date. Convert it.")
    return category(str(value))


def lone_spellings(written: Collection[str]) -> dict[str, str]:
    """Map each code that is written in only one way, and not the standard way, to its category.

    Such a code matches its other spellings. Codes that differ only as text, as "0123" and "123"
    do, stay apart if both occur.
    """
    odd = (t for t in written if t[0] in _NUMBER_STARTS and (t[0] == "0" or not t.isdecimal()))
    standard = {text: plain for text in odd if (plain := _text_category(text, False)) != text}
    n_ways = Counter(standard.values())
    return {
        t: plain for t, plain in standard.items() if n_ways[plain] == 1 and plain not in written
    }


def number_or_word(value: Any, among: str = "words") -> float | None:
    """Return a value as a number, NaN if it is missing, or None if it is neither."""
    if isinstance(value, str):
        try:
            return None if "_" in value else float(value)  # Python would read 1_2 as 12
        except ValueError:
            return math.nan if value.strip() in MISSING[among] else None
    if isinstance(value, (Real, Decimal)) and not isinstance(value, np.timedelta64):
        try:
            return float(value)
        except OverflowError:
            return math.inf
    if isinstance(value, COLLECTIONS):
        return None
    return number_or_word(category(value) or "")


def number(value: Any) -> float:
    """Return a finite number, or NaN for a missing cell."""
    result = number_or_word(value, "numbers")
    if result is None:
        raise ValueError(not_a_number(value))
    if math.isinf(result):
        raise ValueError(infinite(value))
    return result


def is_missing(value: Any, among: str = "words") -> bool:
    number = number_or_word(value, among)
    return number is not None and math.isnan(number)


def with_plain_spaces(text: str) -> str:
    """Replace no-break and thin spaces by ordinary ones, which look the same."""
    return SPACES.sub(" ", text)


def without_float32_noise(text: str) -> str:
    """Return "0.1" for "0.10000000149011612", which is a float32's 0.1 as Python widens it."""
    x = float(text) if _FRACTION.fullmatch(text) else 0.0
    is_widened = repr(x) == text and abs(x) < 2**23 and float(np.float32(x)) == x
    return repr(float(str(np.float32(x)))) if is_widened else text


def moment(category: str | None) -> datetime | None:
    """Return the time that a category means, or None. A date is its midnight."""
    if category is not None and _STANDARD_MOMENT.fullmatch(category):
        with suppress(ValueError):
            return datetime.fromisoformat(category)
    return None


def is_plain_word(text: str) -> bool:
    """Whether text has no digit at all, unlike "5+" or "below21"."""
    return not any(map(str.isdigit, text))


def compact(labels: Any) -> Any:
    """Return labels as an array. Long ones are objects, as text is padded to the longest."""
    is_long = any(isinstance(label, str) and len(label) > _LONG_LABEL for label in labels)
    return np.array(labels, object if is_long else None)


def not_a_number(value: Any) -> str:
    return (
        f"{shown(value)} is not a plain number, in a column of numbers. Write it like 1234.5, "
        "leave the cell empty, or make the column's kind 'categorical'."
    )


def infinite(value: Any) -> str:
    return f"{shown(value)} is infinite. Give a finite number, or leave the cell empty."


def shown(value: Any) -> str:
    """Return a value as a message quotes it."""
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return printable(text if len(text) <= 60 else text[:57] + "...")


def printable(text: str) -> str:
    """Escape the control characters in a user's text, as repr does, so that it can be shown."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def _text_category(text: str, as_written: bool) -> Any:
    text = unicodedata.normalize("NFC", text)  # é is one character, or on a Mac often two
    if text[0] not in _NUMBER_STARTS:
        return _BOOLEANS.get(text.lower(), text)
    if whole := _WHOLE.fullmatch(text):
        if as_written:  # but without the ".0" that pandas adds to ids once a column has had a gap
            return text.removesuffix(".0")
        digits = whole[2].lstrip("0")
        return ("-" + digits if whole[1] == "-" else digits) if digits else "0"
    if _FRACTION.fullmatch(text) and math.isfinite(float(text)):
        return text if as_written else _float_category(float(text))
    if moment := _MOMENT.fullmatch(text):
        day, clock, seconds, fraction, zone_hours, zone_minutes = moment.groups("")
        zone = zone_hours and f"{zone_hours}:{zone_minutes or '00'}"
        try:  # in the one form that Python 3.10 reads
            full = f"{day}T{clock}{seconds or ':00'}.{fraction[:6]:0<6}{zone}"
            return _moment_category(datetime.fromisoformat(full))
        except (ValueError, OverflowError):
            pass  # it only looked like a time, so it stays text
    return text


def _float_category(value: float) -> str | None:
    if math.isinf(value):
        raise ValueError(infinite(value))
    if math.isnan(value):
        return None
    return str(int(value)) if value.is_integer() else repr(value)


def _moment_category(moment: datetime) -> str:
    if moment.tzinfo is not None:
        moment = moment.astimezone(timezone.utc).replace(tzinfo=None)
    # pandas keeps a date as its midnight, so the two must be one category.
    return datetime.isoformat(moment).removesuffix("T00:00:00")
