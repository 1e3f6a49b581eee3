"""`Notation`: how one column writes its cells. Training finds it, and later rows are read by it."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from handfm.encoding import values

NEARLY_ALL = 0.9
WORDS = ""  # the separator of a text, which is split into words
HOURS, MINUTES = "h:mm", "m:ss"  # the units of a time, named by what "3:45" means in each
_CLOCK = re.compile(
    r"(?=.*[:m])(?:(-?\d{1,9}) days?,? \+?)?"  # Python and pandas print a long duration so
    r"(\d{1,9})(?::([0-5]\d))?(?::([0-5]\d))?(\.\d+)? ?(?:([ap])\.?m\.?)?"
)
_AMOUNT = re.compile(
    r"(-?)([$€£¥₹]?) ?(-?(?:[1-9]\d{0,2}(?:,\d{3}){1,5}|[1-9]\d{0,17}|0)(?:\.\d+)?) ?"
    r"((?:[^\W\d]|[%°/ $€£¥₹]){0,12})\.?"
)
_DATE_LIKE = re.compile(r"[\w, ]{1,14}[-/. ]\w+,?[-/. ]\d{1,4}(,? \d+:.*)?")
_DAYS = ["%Y/%m/%d", "%Y-%m-%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%a, %d %b %Y"]
_DAYS += ["%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y"]
_DAYS += ["%b %d, %Y", "%B %d, %Y"]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", ", %I:%M:%S %p", " %H:%M:%S %z"]
DATE_FORMATS = [day + time for day in _DAYS for time in [*_TIMES, " %H:%M:%S GMT"]]


class Notation(NamedTuple):
    separator: str = "|"
    among: str = "words"  # which text is missing: a key of `values.MISSING`
    unit: str = ""  # of numbers that are written like "109 min" or "09:30"
    date_format: str = ""  # of dates that are not in ISO 8601
    only_numbers: bool = False  # categories that are all numbers, where a word is a mistake
    is_amount: bool = False  # such categories, where the nearest can stand in for a new one
    times: str = ""  # "local" or "zoned" if the cells are times, or "either" if that is not known
    missing_share: float = 0.5
    version: int = 3  # of the saved format. An encoder keeps the rules that it was fitted with

    def category(self, value: Any, as_written: bool = False) -> str | None:
        """Return a cell's category, or None if it is missing."""
        text = values.category(value, self.among, as_written)
        if text is None or self.version == 1:
            return text
        if not text.isascii():
            text = values.with_plain_spaces(text)
        if self.date_format:
            return values.category(_parsed(text, self.date_format)) or text
        return values.without_float32_noise(text) if "." in text and self.version > 2 else text

    def number(self, value: Any) -> float:
        """Return a cell's number, or NaN if it is missing. A time is a number of hours."""
        if not self.unit or values.is_missing(value, "numbers"):
            return values.number(value)
        number, unit = _quantity(value, self.unit)
        if unit == self.unit:
            return number
        if unit or self.unit in (HOURS, MINUTES):  # is a plain 930 a time of day, or seconds?
            raise ValueError(
                f"{values.shown(value)} is not in the column's unit, {self.unit!r}. Write it in "
                "that unit, leave the cell empty, or make the column's kind 'categorical'."
            )
        return values.number(value)


def unit_of(sample: list[Any]) -> str:
    """Return the unit that nearly all of these cells have, or "" if there is none."""
    units = [_quantity(value, HOURS)[1] for value in sample]
    unit = max(dict.fromkeys(units), key=units.count, default="")
    if units.count(unit) < NEARLY_ALL * len(units):
        return ""
    has_minutes = any(re.fullmatch(r"[3-5]\d:[\d.]+", str(value)) for value in sample)
    return MINUTES if unit == HOURS and has_minutes else unit  # "45:10" is less than "1:02:10"


def date_format_of(sample: list[Any]) -> str:
    """Return the format in which nearly all cells are dates, or "" for ISO 8601 and other text."""
    texts = [values.with_plain_spaces(str(value)).strip() for value in sample]
    odd = [t for t in texts if _DATE_LIKE.fullmatch(t) and not values.moment(values.category(t))]
    example = max(odd, key=len, default="")
    possible = [f for f in DATE_FORMATS if example and _parsed(example, f)]
    n_read = {f: sum(_parsed(text, f) is not None for text in texts) for f in possible}
    best = [f for f in possible if n_read[f] == max(*n_read.values(), NEARLY_ALL * len(texts))]
    if len({f[:2].lower() for f in best}) < 2:
        return best[0] if best else ""
    if ":" not in example:
        return ""  # a plain date is one category, whichever way round it is read
    raise ValueError(
        f"{values.shown(example)} may start with the day or with the month, and no other cell "
        "shows which. Give the column a date type, write it as 2024-01-31 17:45, or drop it."
    )


def _quantity(value: Any, clock: str) -> tuple[float, str]:
    """Return the number and the unit of a cell such as "$1,200" or "9:30 PM". Others have none."""
    text = values.with_plain_spaces(values.category(value) or "").lower()
    clock = MINUTES if clock == MINUTES else HOURS
    if text and isinstance(value, timedelta | np.timedelta64):
        return float(text) / 3600, clock
    if found := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds, fraction, half = found.groups("")
        if clock == MINUTES and not seconds:
            hours, minutes, seconds = "0", hours, minutes
        hour = int(hours) % 12 + 12 * (half == "p") if half else int(hours) + 24 * int(days or 0)
        return (3600 * hour + 60 * int(minutes or 0) + float(seconds + fraction or 0)) / 3600, clock
    if found := _AMOUNT.fullmatch(text):
        sign, currency, digits, unit = found.groups()
        singular = unit.removesuffix("s") if len(unit) > 2 else unit
        return float(digits.replace(",", "")) * (-1 if sign else 1), currency + singular
    return 0.0, ""


def _parsed(text: str, date_format: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.strptime(text, date_format)
    return None
