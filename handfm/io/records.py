"""Splitting a table's lines into the cells of each row."""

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
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_PLACEHOLDER = "\uffff"  # replaces a long separator for csv. It never occurs in text


def checked_separator(separator: str) -> str:
    separator = _NAMED_SEPARATORS.get(separator, separator)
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
                f"{path}, line {number}: this has NUL bytes, so it is not text. Save the "
                f"table as UTF-8 CSV, or name its encoding: {option('encoding', 'utf-16-le')}."
            )
        if len(line) > MAX_LINE and not line.endswith("\n"):
            raise line_too_long(path, number)
        yield line.removeprefix("\ufeff")


def records(lines: Iterable[str], separator: str, path: FilePath, line: int) -> Iterator[Record]:
    """Yield the rows that are not blank. `line` is the number of the first of `lines`."""
    source: list[str] = []  # the lines of the current row

    def recorded_lines() -> Iterator[str]:
        for text in chain(lines, ["\n"]):  # so that a quote left open at the end spans lines too
            source.append(text)
            yield text

    try:
        for cells in _split(recorded_lines(), separator):
            if len(source) > 1:
                # An unclosed quote absorbs the rows below it. Strict mode detects that, but it
                # also refuses a space after a closing quote, so remove those spaces first.
                unspaced = source if " " in separator else [re.sub('" +', '"', t) for t in source]
                list(_split(unspaced, separator, strict=True))
            if any(map(str.strip, cells)):
                yield line, cells
            line += len(source)
            source.clear()
    except csv.Error:
        raise ValueError(
            f"{path}, line {line}: a quote opens here and is not closed, or a cell is over the "
            f"limit of {csv.field_size_limit():,} characters. Close the quote, and write any "
            'quote inside a quoted cell twice ("").'
        ) from None


def _split(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    if len(separator) > 1:
        shortened = (line.replace(separator, _PLACEHOLDER) for line in lines)
        rows = _split(shortened, _PLACEHOLDER, strict)
        return ([cell.replace(_PLACEHOLDER, separator) for cell in cells] for cells in rows)
    if separator == " ":  # skipping the spaces that start a cell makes any run of them one
        lines = (line.replace("\t", " ").rstrip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def find_separator(head: list[str], path: FilePath) -> str:
    """Return the separator that splits the most rows into an equal number of cells, over one."""
    scores = {}
    for separator in SEPARATORS:
        widths = _widths(head, separator)
        n_alike = max((count for width, count in widths.items() if width > 1), default=0)
        # A separator that leaves most rows whole is more likely part of a one-column text.
        scores[separator] = n_alike if n_alike >= widths[1] or n_alike > 1 else 0
    best, second = sorted(SEPARATORS, key=scores.__getitem__, reverse=True)[:2]
    for separator in _RARER_SEPARATORS:  # these must split all rows alike, and score far higher
        widths = _widths(head, separator)
        if len(widths) == 1 and 1 not in widths and widths.total() > 2 * scores[best]:
            return separator
    if scores[best] == scores[second] > 0:
        raise ValueError(
            f"{path}: both {best!r} and {second!r} split the rows evenly. Say which of them is "
            f"between the columns, with {option('separator')}."
        )
    return best


def _widths(lines: list[str], separator: str) -> Counter[int]:
    """Count the rows that have each number of cells."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):  # `records` reports it later, with its line
        widths.update(len(cells) for cells in _split(lines, separator) if "".join(cells).strip())
    return widths
