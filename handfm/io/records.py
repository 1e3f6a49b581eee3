"""From a table's lines to the cells of each row."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import TextIO

from handfm.data.messages import option
from handfm.io.opening import MAX_LINE, FilePath, line_too_long

Record = tuple[int, list[str]]  # the line on which a row starts, and its cells
SEPARATORS = ",;\t"
_RARER_SEPARATORS = ("::", "|", " ")  # these are common inside cells too
_SPELLED_OUT = {"tab": "\t", "\\t": "\t", "space": " "}
_STAND_IN = "\uffff"  # for a longer separator, as csv takes one character. No text holds this one


def checked_separator(separator: str) -> str:
    separator = _SPELLED_OUT.get(separator, separator)
    if not separator or set(separator) & set('"\r\n\0'):
        raise ValueError(
            f"{option('separator')} must be the text between two cells, 'tab' or 'space', got "
            f"{separator!r}."
        )
    return separator


def checked_lines(file: TextIO, path: FilePath) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
        if "\0" in line:
            raise ValueError(
                f"{path}, line {number}: this holds NUL bytes, which text does not. Save the "
                f"table as UTF-8 CSV, or name its encoding: {option('encoding', 'utf-16-le')}."
            )
        if len(line) > MAX_LINE and not line.endswith("\n"):
            raise line_too_long(path, number)
        yield line.removeprefix("\ufeff")


def records(lines: Iterable[str], separator: str, path: FilePath, line: int) -> Iterator[Record]:
    """The rows that are not blank. `line` is the number of the first of `lines`."""
    source: list[str] = []  # the lines of the row in hand

    def remembered() -> Iterator[str]:
        for text in chain(lines, ["\n"]):  # so that a quote left open at the end spans lines too
            source.append(text)
            yield text

    try:
        for cells in _cut(remembered(), separator):
            if len(source) > 1:
                # An open quote swallows the rows below it. Strict mode would notice, but it
                # also refuses a space after a closing quote, so use it here only, without them.
                tight = source if " " in separator else [re.sub('" +', '"', t) for t in source]
                list(_cut(tight, separator, strict=True))
            if any(map(str.strip, cells)):
                yield line, cells
            line += len(source)
            source.clear()
    except csv.Error:
        raise ValueError(
            f"{path}, line {line}: a quote opens here and is not closed, or a cell is past the "
            f"limit of {csv.field_size_limit():,} characters. Close the quote, and write any "
            'quote inside a quoted cell twice ("").'
        ) from None


def _cut(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    if len(separator) > 1:
        rows = _cut((line.replace(separator, _STAND_IN) for line in lines), _STAND_IN, strict)
        return ([cell.replace(_STAND_IN, separator) for cell in cells] for cells in rows)
    if separator == " ":  # skipping the spaces that start a cell makes any run of them one
        lines = (line.replace("\t", " ").rstrip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def find_separator(head: list[str], path: FilePath) -> str:
    """The separator that cuts the most rows into one same number of cells, two or more."""
    votes = {}
    for separator in SEPARATORS:
        widths = _widths(head, separator)
        agreeing = max((count for width, count in widths.items() if width > 1), default=0)
        # A separator that leaves most rows whole is more likely part of a one-column text.
        votes[separator] = agreeing if agreeing >= widths[1] or agreeing > 1 else 0
    best, second = sorted(SEPARATORS, key=votes.__getitem__, reverse=True)[:2]
    for separator in _RARER_SEPARATORS:  # one of these must cut every row alike, and win clearly
        widths = _widths(head, separator)
        if len(widths) == 1 and 1 not in widths and widths.total() > 2 * votes[best]:
            return separator
    if votes[best] == votes[second] > 0:
        raise ValueError(
            f"{path}: both {best!r} and {second!r} cut the rows evenly. Say which of them is "
            f"between the columns, with {option('separator')}."
        )
    return best


def _widths(lines: list[str], separator: str) -> Counter[int]:
    """How many rows have each number of cells."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):  # reported, with its line, once the separator is known
        widths.update(len(cells) for cells in _cut(lines, separator) if "".join(cells).strip())
    return widths
