"""What a column's name says of it: that it holds ids or amounts, or only numbers the rows."""

import re

import numpy as np

from handfm.data.rows import Array
from handfm.encoding.cells import Cells
from handfm.encoding.notation import FEW_VALUES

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
_TIME_WORDS = re.compile(r"t|ts|at|date|day|week|month|epoch|elapsed|step|rank|position")
_UNNAMED_INDEX = re.compile(r"|column 1|Unnamed: 0(\.\d+)?|__index_level_0__|\.\.\.1|_c0")
_ROW_NUMBER = re.compile(r"(row|record|line|index|idx|level_0|no|nr)[ _.]?(id|no|nr|num\w*|names)?")
_COUNTER = re.compile(r"id|n|num|number|#|pk|seq|obs|serial|s[lr]?\W*no\.?")


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+", name)]


def named_as(name: str) -> str | None:
    """Whether a name such as userId or unit_price says "id" or "amount"."""
    if name.rstrip().endswith(":float"):
        return "amount"
    if not (words := _words(name)):
        return None
    if _ID_WORDS.fullmatch(words[-1]) or words[0] == "id" or words[-1] == "code":
        return "id"
    if words[0] in ("n", "num") or "per" in words or words[:2] == ["number", "of"]:
        return "amount"
    is_amount = any(map(_AMOUNT_WORDS.fullmatch, words))
    if _ID_ENDINGS.fullmatch(words[-1]):
        return None if is_amount else "id"  # clicked_item is an id, but total_item may not be
    return "amount" if is_amount else None


def names_an_hour(name: str) -> bool:
    return "hour" in (words := _words(name)) and "per" not in words


def are_row_numbers(cells: Cells, numbers: Array, repeats: Array) -> bool:
    """Whether whole numbers count the rows. Once shuffled or filtered, only a name shows that."""
    n, name = len(numbers), cells.name.strip()
    if _UNNAMED_INDEX.fullmatch(name):
        return n > FEW_VALUES or repeats.max() == 1  # joined frames repeat their index
    if repeats.max() > 1 or n < 3 or numbers[0] < 0:
        return False
    if _ROW_NUMBER.fullmatch(name.lower()):
        return True
    if _COUNTER.fullmatch(name.lower()):
        return n > FEW_VALUES and n >= 0.1 * np.ptp(numbers)
    is_named = named_as(name) or any(map(_TIME_WORDS.fullmatch, _words(name)))
    counts_up = numbers[0] <= 1 and bool(np.all(np.diff(cells.numbers()) == 1))
    return n > FEW_VALUES and counts_up and not is_named
