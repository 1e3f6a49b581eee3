"""Reading CSV and TSV files, as people and spreadsheets save them."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, dropwhile, islice, tee
from typing import Any

from handfm.data.messages import option, warn
from handfm.encoding.frames import candidates, listed
from handfm.io.cells import CellReader, possible_marks
from handfm.io.chunking import Piece
from handfm.io.header import OWN_NAMES, Header, expand_ranges, find_header, later_columns
from handfm.io.opening import FilePath, open_text
from handfm.io.records import Record, checked_lines, checked_separator, find_separator, records

LAYOUT = ("separator", "decimal", "header_line", "columns")  # None means to detect it
_TOTALS = {"total", "total:", "totals", "grand total", "sum"}
# Detection uses these fixed amounts of the file, so that the chunk size can't change the result.
_HEAD_LINES = 200  # these show the separator and the header
_BATCH_CELLS = 200_000  # the first batch shows which columns hold numbers, and in what format


@dataclass(frozen=True, kw_only=True)
class TextOptions:
    """The options of `read_chunks` that describe a table's text, and what a model knows of it."""

    separator: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    columns: str | Iterable[str] | None = None
    encoding: str = "utf-8"
    is_numeric: Mapping[str, bool] = field(default_factory=dict)  # a few rows may not show it
    fitted_columns: Collection[str] = ()  # those that a model has
    # How the training file was read. It settles only what this file and the options leave open.
    earlier: Mapping[str, Any] = field(default_factory=dict)
    keeps_empty_rows: bool = False  # a line such as ",," is a row to predict, but none to learn


def delimited_pieces(parts: list[FilePath], options: TextOptions) -> Iterator[Piece]:
    """Read the parts of a table's text as dicts of columns.

    Cells are stripped text, or None if missing. In a column of numbers, decimal commas and
    thousands separators are rewritten: "1.234,5" becomes "1234.5". Blank lines, a title above the
    header and repeats of the header are skipped. A nameless column before the last named one,
    such as the row numbers that pandas writes, is called "column 1", "column 2" and so on.
    """
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"{option('decimal')} must be '.' or ',', got {options.decimal!r}.")
    if options.header_line is not None and options.header_line < 1:
        raise ValueError(f"{option('header_line')} counts from 1, got {options.header_line}.")
    reader, known = CellReader(options.decimal, options.earlier), options.is_numeric
    for path in parts:
        with open_text(path, options.encoding) as file:
            header, rows, found = _begin(checked_lines(file, path), options, path)
            if header is None:
                continue
            reader.path, reader.separator = path, found["separator"]
            # An absent or ambiguous column is reported later, by the code that needs it.
            for name, alike in candidates(known, header.positions, known).items():
                if len(alike) == 1:
                    reader.is_numeric[alike[0]] = known[name]
            rows = _checked_rows(rows, header, options.keeps_empty_rows, path)
            while batch := list(islice(rows, max(1, _BATCH_CELLS // header.width))):
                by_position = list(zip(*(cells for _, cells in batch), strict=False))
                starts = [line for line, _ in batch]
                X = reader.clean({n: by_position[i] for n, i in header.positions.items()}, starts)
                found["readings"] = reader.readings
                yield Piece(X, None, len(batch), path, starts, found)


def _begin(
    lines: Iterator[str], options: TextOptions, path: FilePath
) -> tuple[Header | None, Iterator[Record], dict[str, Any]]:
    """Return the header of a file that is not empty, its records, and what they were read with."""
    separator, header_line, earlier = options.separator, options.header_line, options.earlier
    names = None if options.columns is None else expand_ranges(options.columns)
    n_above = min(header_line or earlier.get("header_line") or 0, 2**62)
    head = list(islice(lines, n_above + _HEAD_LINES))
    if re.match(r"(\s*%.*\n)*\s*@relation\s", "".join(head), re.IGNORECASE):
        raise ValueError(f"{path} is in Weka's ARFF format, which is not read. Save it as CSV.")
    if head and (declared := re.fullmatch(r'"?sep=([^"\n])"?[,;\s]*', head[0], re.IGNORECASE)):
        separator, head[0] = separator or declared[1], "\n"  # Excel writes this line
    columns = names
    if header_line is None and names is None:
        columns = earlier.get("columns")
        if 0 < n_above <= len(head) and _is_same_header(head[n_above - 1], earlier["header"]):
            header_line = n_above
    is_replaced = columns is not None and OWN_NAMES not in columns  # then the header is skipped
    skipped = header_line - (not is_replaced) if header_line else 0
    if separator is None:
        separator = find_separator(head[skipped:][:_HEAD_LINES], earlier.get("separator"), path)
    separator = checked_separator(separator)
    ahead, rows = tee(records(chain(head[skipped:], lines), separator, path, skipped + 1))
    if not (sample := list(islice((row for row in ahead if row[1]), _HEAD_LINES))):
        return None, rows, {}
    if names is None and columns is not None:
        names = later_columns(sample, columns, earlier["targets"])
    header = find_header(sample, names, header_line, path)
    found = {"separator": separator, "columns": names, "header_line": header_line}
    found["header"] = header_line and head[header_line - 1]
    return header, dropwhile(lambda row: row[0] <= header.line, rows), found


def _is_same_header(line: str, earlier: str) -> bool:
    """Whether a line holds the words of an earlier header. It may lack some, such as the target."""
    old, new = re.findall(r"\w+", earlier), re.findall(r"\w+", line)
    remaining = iter(old)  # `in` consumes it, so the words must come in the same order
    return 2 * len(new) >= len(old) and all(word in remaining for word in new)


def _checked_rows(
    rows: Iterator[Record], header: Header, keeps_empty_rows: bool, path: FilePath
) -> Iterator[Record]:
    width, first, n_rows, totals = header.width, min(header.positions.values()), 0, 0
    empty: list[Any] = []  # the lines of the empty rows, which count only if another row follows
    n_empty = 0  # how many of them have been yielded
    for line, cells in rows:
        if not cells and keeps_empty_rows:
            empty.append(line)
        if not cells or (cells == header.own and width > 1):  # joining files repeats the header
            continue
        while n_empty < len(empty):
            yield empty[n_empty], [""] * width
            n_empty += 1
        if len(cells) < width or (len(cells) > width and "".join(cells[width:]).strip()):
            raise ValueError(
                f"{path}, line {line}: {len(cells)} cells, but {header.source} names {width} "
                "columns. Complete the row, or quote any cell that holds the separator. If all "
                f"rows are like this, name every column with {option('columns')}, or give "
                f"{option('separator')} or {option('header_line')}. If they start with a row name, "
                f"{option('columns', '_,...')} leaves it out."
            )
        for i in header.unnamed:
            if cells[i].strip():
                raise ValueError(
                    f"{path}, line {line}: column {i + 1} holds {cells[i]!r} but has no name. "
                    f"Name it, in {header.source}."
                )
        yield line, cells
        n_rows, last = n_rows + 1, (line, cells)
        totals += cells[first].strip().lower() in _TOTALS
    if n_empty:
        warn(
            f"{path}, line {listed(empty[:n_empty])}: a row of empty cells is read as missing "
            "values, so that results line up with the rows. If it is only a gap, delete it."
        )
    if totals != 1 or n_rows < 3:
        return
    # "Total" can be a category, so suspect it only in a single last row of numbers.
    label, *others = (cell.strip() for cell in last[1][first:])
    only_numbers = any(others) and all(possible_marks(cell) for cell in others if cell)
    if label.lower() in _TOTALS and only_numbers:
        raise ValueError(
            f"{path}, line {last[0]}: the last row, {label!r}, looks like a row of totals. Delete "
            "it or, if it is data, move it up."
        )
