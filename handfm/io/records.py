"""Splitting a table's lines into the cells of each row."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, TextIO

from handfm.data.messages import option
from handfm.io.opening import MAX_LINE, FilePath, line_too_long

Record = tuple[int, list[str]]  # the line on which a row starts, and its cells if any is filled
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
    """Yield the rows, but no blank line. `line` is the number of the first of `lines`."""
    lines = chain(lines, ["\n"])  # so that a quote left open at the end spans lines too
    source: list[str] = []  # the lines of the current row
    unread: list[str] = []  # lines that a stray quote had absorbed, last first
    width = 0

    def next_line() -> str:
        source.append(unread.pop() if unread else next(lines, ""))
        return source[-1]

    while text := next_line():
        cells = text.split() if separator == " " else text.rstrip("\n").split(separator)
        if '"' in text:
            quoted = _quoted_cells(source, iter(next_line, ""), separator)
            # Text between tabs is often written with no quoting. So if each line is a whole row
            # as it stands, a quote that would join cells or lines is an ordinary character.
            joins = len(source) > 1 or len(quoted) < len(cells)
            if joins and _are_whole_rows(source, separator, width or len(cells)):
                unread += reversed(source[1:])
                del source[1:]
            elif not (cells := quoted):
                raise ValueError(
                    f"{path}, line {line}: a quote opens here and is not closed, or a cell is over "
                    f"the limit of {csv.field_size_limit():,} characters. Close the quote, and "
                    'write any quote inside a quoted cell twice ("").'
                )
        if any(map(str.strip, cells)):
            yield line, cells
            width = len(cells)
        elif len(cells) > 1 or '"' in text:
            yield line, []
        line += len(source)
        source.clear()


def _are_whole_rows(lines: list[str], separator: str, width: int) -> bool:
    widths = [text.count(separator) + 1 for text in lines if text.strip()]
    return separator not in ",; " and width > 1 and set(widths[:2]) == {width}


def _quoted_cells(source: list[str], more: Iterator[str], separator: str) -> list[str]:
    """Split the row that `source` begins, to which `more` adds. A bad quote gives no cells."""
    if '\\"' in source[0]:  # Spark and R write a quote inside a quoted cell in this way
        with suppress(csv.Error):
            return _split(source, separator, strict=True, escapechar="\\")
    with suppress(csv.Error):
        cells = _split(chain(source[:1], more), separator)
        if len(source) > 1:
            # An unclosed quote absorbs the rows below it. Strict mode detects that, but it also
            # refuses a space after a closing quote, so remove those spaces first.
            unspaced = source if " " in separator else [re.sub('" +', '"', t) for t in source]
            _split(unspaced, separator, strict=True)
        return cells
    return []


def _split(lines: Iterable[str], separator: str, **dialect: Any) -> list[str]:
    if len(separator) > 1:
        shortened = (line.replace(separator, _PLACEHOLDER) for line in lines)
        cells = _split(shortened, _PLACEHOLDER, **dialect)
        return [cell.replace(_PLACEHOLDER, separator) for cell in cells]
    if separator == " ":  # skipping the spaces that start a cell makes any run of them one
        lines = (line.replace("\t", " ").rstrip() + "\n" for line in lines)
    return next(csv.reader(lines, delimiter=separator, skipinitialspace=True, **dialect))


def find_separator(head: list[str], earlier: str | None, path: FilePath) -> str:
    """Return the separator that splits the most rows into an equal number of cells, over one.

    That of an `earlier` file is tried too, and wins a tie.
    """
    scores = {}
    for separator in (earlier or ",", *SEPARATORS):
        widths = _widths(head, separator)
        n_alike = max((count for width, count in widths.items() if width > 1), default=0)
        # A separator that leaves most rows whole is more likely part of a one-column text.
        scores[separator] = n_alike if n_alike >= widths[1] or n_alike > 1 else 0
    best, second = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    for separator in _RARER_SEPARATORS:  # these must split all rows alike, and score far higher
        widths = _widths(head, separator)
        widest = max(widths, default=0)
        n_alike = widths[widest] + (widths[widest - 1] == 1)  # R's header is one name short
        if 1 not in widths and n_alike == widths.total() > 2 * scores[best]:
            return separator
    if scores[best] == scores[second] > 0 and best != earlier:
        raise ValueError(
            f"{path}: both {best!r} and {second!r} split the rows evenly. Say which of them is "
            f"between the columns, with {option('separator')}."
        )
    return best


def _widths(lines: list[str], separator: str) -> Counter[int]:
    """Count the rows that have each number of cells."""
    widths: Counter[int] = Counter()
    with suppress(ValueError):  # it is reported later, if this is the separator
        widths.update(len(cells) for _, cells in records(lines, separator, "", 1) if cells)
    return widths
