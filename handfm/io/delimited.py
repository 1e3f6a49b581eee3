"""Reading CSV and TSV files, as people and spreadsheets save them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

from handfm.data.messages import option
from handfm.encoding.frames import candidates
from handfm.io.cells import CellReader, possible_marks
from handfm.io.chunking import regroup
from handfm.io.header import OWN_NAMES, SKIPPED, Header, expand_ranges, take_header
from handfm.io.opening import FilePath, open_text
from handfm.io.records import Record, checked_lines, checked_separator, find_separator, records

_TOTALS = {"total", "total:", "totals", "grand total", "sum"}
# Detection uses these fixed amounts of the file, so that the chunk size can't change the result.
_HEAD_LINES = 200  # these show the separator and the header
_BATCH_CELLS = 200_000  # the first batch shows which columns hold numbers, and in what format


class Table(dict[str, Any]):
    """A dict of columns. Those of a text file are lists of text, with None for a missing cell.

    `lines` holds the line of the file on which each row starts.
    """

    def __init__(self, columns: Mapping[str, Any], lines: Iterable[int]) -> None:
        super().__init__(columns)
        self.lines = list(lines)


class Layout(NamedTuple):
    """The options of `read_chunks` that describe a table's text. None means to detect it."""

    separator: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    columns: str | Iterable[str] | None = None


def iter_table(
    path: FilePath, chunk_rows: int, layout: Layout, encoding: str, is_numeric: Mapping[str, bool]
) -> Iterator[Table]:
    """Read a table's text as dicts of columns with `chunk_rows` rows, or fewer in the last.

    Cells are stripped text, or None if missing. In a column of numbers, decimal commas and
    thousands separators are rewritten: "1.234,5" becomes "1234.5". Blank rows, a title above the
    header and repeats of the header are skipped. A nameless column before the last named one,
    such as the row numbers that pandas writes, is called "column 1", "column 2" and so on.

    `is_numeric` says which columns hold numbers, where that is known. A few rows may not show it.
    """
    for parts in regroup(_batches(path, layout, encoding, is_numeric), chunk_rows):
        chunk = Table({}, [])
        for batch, part in parts:
            for name, cells in batch.items():
                chunk.setdefault(name, []).extend(cells[part])
            chunk.lines += batch.lines[part]
        yield chunk


def _batches(
    path: FilePath, layout: Layout, encoding: str, is_numeric: Mapping[str, bool]
) -> Iterator[tuple[Table, int]]:
    separator, decimal, header_line, columns = layout
    names = None if columns is None else expand_ranges(columns)
    separator = None if separator is None else checked_separator(separator)
    if decimal not in (None, ".", ","):
        raise ValueError(f"{option('decimal')} must be '.' or ',', got {decimal!r}.")
    if header_line is not None and header_line < 1:
        raise ValueError(f"{option('header_line')} counts from 1, got {header_line}.")
    with open_text(path, encoding) as file:
        lines = checked_lines(file, path)
        first = next(lines, "")
        if declared := re.fullmatch(r'"?sep=([^"\n])"?[,;\s]*', first, re.IGNORECASE):
            separator, first = separator or declared[1], "\n"  # Excel writes this line
        reads_header = names is None or OWN_NAMES in names
        skipped = 0 if header_line is None else min(header_line - reads_header, 2**62)
        lines = islice(chain([first], lines), skipped, None)
        head = list(islice(lines, _HEAD_LINES))
        separator = separator or find_separator(head, path)
        rest = records(chain(head, lines), separator, path, skipped + 1)
        if not (sample := list(islice(rest, _HEAD_LINES))):
            where = f" below {option('header_line', header_line)}" if header_line else ""
            raise ValueError(f"{path} is empty{where}. It needs a line of column names, then rows.")
        header = take_header(sample, names, header_line, path)
        rows = _checked_rows(sample, rest, header, path)
        reader, starts = CellReader(path, separator, decimal), []
        # An absent or ambiguous column is reported later, by the code that needs it.
        for name, alike in candidates(is_numeric, header.positions, is_numeric).items():
            if len(alike) == 1:
                reader.is_numeric[alike[0]] = is_numeric[name]
        while batch := list(islice(rows, max(1, _BATCH_CELLS // header.width))):
            by_position = list(zip(*(cells for _, cells in batch), strict=False))
            starts = [line for line, _ in batch]
            by_name = {name: by_position[i] for name, i in header.positions.items()}
            yield Table(reader.clean(by_name, starts), starts), len(starts)
        if not starts:
            raise ValueError(f"{path} has column names, in {header.source}, but no rows.")


def _checked_rows(
    sample: list[Record], rest: Iterator[Record], header: Header, path: FilePath
) -> Iterator[Record]:
    width, first, n_rows, totals = header.width, min(header.positions.values()), 0, 0
    for line, cells in chain(sample, rest):
        if cells == header.own and width > 1:  # joining files repeats the header
            continue
        if len(cells) < width or (len(cells) > width and "".join(cells[width:]).strip()):
            raise ValueError(
                f"{path}, line {line}: {len(cells)} cells, but {header.source} names {width} "
                f"columns. {_advice_on_width(sample, header)}"
            )
        for i in header.unnamed:
            if cells[i].strip():
                raise ValueError(
                    f"{path}, line {line}: column {i + 1} holds {cells[i]!r} but has no name. "
                    f"Name it, in {header.source}."
                )
        yield line, cells
        n_rows += 1
        totals += cells[first].strip().lower() in _TOTALS
    if totals != 1 or n_rows < 3:
        return
    # "Total" can be a category, so suspect it only in a single last row of numbers.
    label, *others = (cell.strip() for cell in cells[first:])
    only_numbers = any(others) and all(possible_marks(cell) for cell in others if cell)
    if label.lower() in _TOTALS and only_numbers:
        raise ValueError(
            f"{path}, line {line}: the last row, {label!r}, looks like a row of totals. Delete "
            "it or, if it is data, move it up."
        )


def _advice_on_width(sample: list[Record], header: Header) -> str:
    widths = {len(cells) for _, cells in sample}
    if len(widths) > 1 or len(sample) < 2 or header.width in widths:
        advice = "Complete the row, or quote any cell that holds the separator."
    elif header.source == option("columns"):
        advice = f"Give a name for every column, or {SKIPPED} for one to leave out."
    elif widths == {header.width + 1}:
        advice = (
            "All rows are like this. If the first cell is a row number, as from R or pandas, "
            f"{option('columns', f'{SKIPPED},{OWN_NAMES}')} leaves it out."
        )
    else:
        advice = f"All rows are like this. Correct the header, or give {option('columns')}."
    return (
        f"{advice} If the file was misread, give {option('separator')} or {option('header_line')}."
    )
