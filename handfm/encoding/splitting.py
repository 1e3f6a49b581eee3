"""Whether a column's cells each hold several values, and at which mark they are split."""

import re
from contextlib import suppress

import numpy as np

from handfm.data.rows import Array
from handfm.encoding import lists, values
from handfm.encoding.cells import Cells, sample_of
from handfm.encoding.names import named_as
from handfm.encoding.notation import (
    FEW_VALUES,
    NEARLY_ALL,
    OFTEN,
    WORDS,
)

TAGGED_SHARE = 0.1  # a mark separates nothing unless this share of the rows holds it
_THREE_DIGIT_IDS = re.compile(r"[1-9]\d\d([, ][1-9]\d\d)*")
FORMATTED_NUMBER = re.compile(r"[-+(]?[$€£¥₹]? ?-?\d+([,.' \xa0]\d{3})*([,.]\d+)? ?[$€£¥₹%)]?")


def separator_of(cells: Cells, setting: str, is_asked: bool) -> str | None:
    """Return the mark at which a column's text is split, or None if its cells stay whole.

    The setting and "^" are there to separate. Other marks occur in names too, so they separate
    only where whole cells seldom repeat and their pieces do.
    """
    texts = [v.strip() for v in sample_of(cells.distinct, 5000) if isinstance(v, str)]
    texts = [text for text in texts if not (values.is_missing(text) or lists.printed(text))]
    may_guess = len(texts) > FEW_VALUES and not cells.is_declared_categorical
    for mark in (setting, "^", ";", ",") if is_asked else (setting, "^"):
        share = _share(cells, [isinstance(v, str) and mark in v for v in cells.distinct])
        is_there = share >= TAGGED_SHARE or (share and is_asked and mark == setting)
        if is_there and (is_asked or not may_guess or not lists.Pieces(texts, mark).are_prose):
            return mark
    if cells.name.rstrip().endswith((":token_seq", ":float_seq")):
        return " "
    # 1,200 and 1 200 are numbers. But among many, some group would be short or start with 0.
    are_numbers = sum(map(bool, map(FORMATTED_NUMBER.fullmatch, texts))) >= NEARLY_ALL * len(texts)
    if not may_guess or (are_numbers and not all(map(_THREE_DIGIT_IDS.fullmatch, texts))):
        return None
    counts = cells.counts()[[isinstance(value, str) for value in cells.distinct]]
    for mark in (*lists.MARKS, WORDS):
        marks = mark or " ,;|\n"
        if sum(any(m in text for m in marks) for text in texts) < TAGGED_SHARE * len(texts):
            continue
        if mark not in ("/", "+") and are_vectors(cells, mark or " "):
            return mark or " "
        pieces = lists.Pieces(texts, mark)
        if mark and (pieces.are_prose or not pieces.are_lists):
            continue
        if pieces.are_pairs and (mark in ("/", "+") or (not mark and named_as(cells.name) == "id")):
            continue  # such as EUR/USD, or a customer's name
        # Oversampling or a join may have copied every row.
        copies = 1 if pieces.are_pairs else min(np.quantile(counts, 0.05), OFTEN - 1)
        lone_share = counts[counts <= copies].sum() / counts.sum()
        if pieces.repeat and lone_share > (0.05 if pieces.are_lists else 0.5):
            return mark
    return None


def _share(cells: Cells, chosen: list[bool]) -> float:
    """Return the share of the filled rows that hold the chosen distinct values."""
    if not any(chosen):
        return 0.0
    counts = cells.counts()
    is_filled = [not values.is_missing(value) for value in cells.distinct]
    return float(counts[chosen].sum() / max(counts[is_filled].sum(), 1))


def why_several(cells: Cells, mark: str | None) -> str | None:
    """Return the reason to think that each cell holds several values, if there is one."""
    if any(isinstance(value, values.COLLECTIONS) for value in cells.distinct):
        return "lists"
    if any(isinstance(value, str) and lists.printed(value) for value in sample_of(cells.distinct)):
        found = [lists.printed(v) if isinstance(v, str) else None for v in cells.distinct]
        is_list = [items is not None for items in found]
        # Brackets alone make no list: "(not set)" is a category.
        if _share(cells, is_list) > 0.5 and any(len(items or ()) > 1 for items in found):
            return "printed lists"
    if mark is None:
        return None
    return "the words of a text" if mark == WORDS else f"text separated by {mark!r}"


def are_vectors(cells: Cells, separator: str) -> bool:
    """Whether lists are of one length, and hold measurements or flags rather than ids."""
    with suppress(ValueError):
        found = [lists.vector(value, separator) for value in sample_of(cells.distinct)]
        sizes, numbers = set(map(len, found)) - {0}, np.concatenate(found)
        numbers = numbers[~np.isnan(numbers)]
        are_measured = ":float_seq" in cells.name or not are_whole(numbers)
        if len(sizes) == 1 and (are_measured or (min(sizes) > 2 and set(numbers) == {0, 1})):
            cells.vectors(separator, None)  # the rest must be vectors too
            return True
    return False


def are_whole(numbers: Array) -> bool:
    return bool(np.all(numbers == np.floor(numbers)))
