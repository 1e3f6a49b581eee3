"""`Notation`: how one column writes its cells. Training finds it, and later rows are read by it."""

import math
import re
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from handfm.encoding import values

FEW_VALUES = 32  # up to this many distinct numbers can each have a feature
OFTEN = 10  # a category in this many rows can be learnt by itself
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
DATE_ORDERS = ("dmy", "mdy", "ymd")
_TIME = re.compile(
    r"(?<!\d)(\d\d?):(\d\d)(:\d\d(?:\.\d+)?)? ?(?:([ap])\.?m\.?)? ?(?:z|utc|gmt)?([+-][\d:]{2,5})?"
)
_COMPACT_TIME = re.compile(r"^(\d{4})(\d\d)(\d\d)[t ](\d\d):?(\d\d):?(\d\d)")
_PLAIN_DATE = re.compile(r"\d+/\d+/\d+|\d{4}([-.])\d+\1\d+|\d+([-.])\d+\2\d{4}|.*[a-z]{3}.*")
# Weekdays, the endings of ordinals and the names of time zones add nothing to a date.
_FILLER = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)\w*|at|t|st|nd|rd|th|\w\w?[sd]t|[cew]et|utc")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


class Notation(NamedTuple):
    separator: str = "|"
    among: str = "words"  # which text is missing: a key of `values.MISSING`
    unit: str = ""  # of numbers that are written like "109 min" or "09:30"
    words: tuple[str, ...] = ()  # the common cells that lack this unit, such as "TBD"
    date_order: str = ""  # one of `DATE_ORDERS`, if the cells are dates written as text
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
        if self.date_order and not values.moment(text):
            return standard_date(text, self.date_order) or text
        return values.without_float32_noise(text) if "." in text and self.version > 2 else text

    def number(self, value: Any) -> float:
        """Return a cell's number, or NaN if it is missing or a `word`. A time is in hours."""
        if not self.unit:
            return values.number(value)
        number, unit = _quantity(value, self.unit)
        if unit == self.unit:
            return number
        is_clock = self.unit in (HOURS, MINUTES)  # is a plain 930 a time of day, or seconds?
        is_word = is_clock or values.number_or_word(value) is None
        return math.nan if is_word else values.number(value)

    def word(self, value: Any) -> str | None:
        """Return the category of a cell that is neither missing nor a number in the unit."""
        is_word = self.unit and math.isnan(self.number(value))
        return values.category(value, "numbers") if is_word else None


def unit_of(sample: list[Any]) -> str:
    """Return the unit that three quarters of these cells have, or "" if there is none."""
    units = [_quantity(value, HOURS)[1] for value in sample]
    unit = max(dict.fromkeys(units), key=units.count, default="")
    if units.count(unit) < 0.75 * len(units):
        return ""
    has_minutes = any(re.fullmatch(r"[3-5]\d:[\d.]+", str(value)) for value in sample)
    return MINUTES if unit == HOURS and has_minutes else unit  # "45:10" is less than "1:02:10"


def date_order_of(sample: list[Any], name: str) -> str:
    """Return the order in which nearly all cells are dates, or "" if there is none."""
    texts = [values.with_plain_spaces(str(value)).strip() for value in sample]
    if len(orders := date_orders(texts, NEARLY_ALL)) < 2:
        return "".join(orders)
    if ":" not in (example := max(texts, key=len)):
        return ""  # a plain date is one category, whichever way round it is read
    raise ambiguous_date(name, example)


def date_orders(texts: list[str], least_share: float) -> list[str]:
    """Return the order that makes dates of the most texts, or two if days and months could swap."""
    read = {
        order: [d for text in texts if (d := standard_date(text, order))] for order in DATE_ORDERS
    }
    most = max(*map(len, read.values()), least_share * len(texts), 1)
    best = [order for order in DATE_ORDERS if len(read[order]) == most]
    if best[:2] == ["dmy", "mdy"]:
        return best[:2]
    # 25.01.23 may start with its year, but years vary least.
    return sorted(best, key=lambda order: len({date[:4] for date in read[order]}))[:1]


def ambiguous_date(name: str, example: str) -> ValueError:
    return ValueError(
        f"Column {name!r}: {values.shown(example)} may start with the day or with the month, and "
        "no other cell shows which. Give the column a date type, or write it as 2024-01-31 17:45."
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


def standard_date(text: str, order: str) -> str | None:
    """Return a date or a time, such as "Wed 25 Jan 23, 3:40 PM", in its standard spelling."""
    text = _COMPACT_TIME.sub(r"\1-\2-\3 \4:\5:\6", text.lower())
    time, text = _TIME.search(text), _TIME.sub(" ", text, count=1)
    parts = [part for part in re.findall(r"\d+|[^\W\d]+", text) if not _FILLER.fullmatch(part)]
    if len(parts) != 3 or not (time or _PLAIN_DATE.fullmatch(text)):  # 1.2.10 is a version
        return None
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    if month[:3] in _MONTHS:
        month = str(_MONTHS.index(month[:3]) + 1)
    elif order == "mdy" and "." in text:  # those who write dots put the day first
        return None
    if len(year) == 2:
        year = ("20" if year < "69" else "19") + year  # as POSIX has it
    hour, minute, seconds, half, zone = time.groups("") if time else ("0", "00", "", "", "")
    hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
    standard = values.category(f"{year}-{month:0>2}-{day:0>2} {hours:02}:{minute}{seconds}{zone}")
    return standard if values.moment(standard) else None
