"""Finding a table's header, or detecting that it has none."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from handfm.data.messages import option
from handfm.io.cells import MISSING_NUMBER, possible_marks
from handfm.io.opening import FilePath
from handfm.io.records import Record

MAX_NAMES = 100_000  # in one range, such as C1..C26
SKIPPED, OWN_NAMES = "_", "..."  # in `columns`: a column to leave out, and the file's own header
_RANGE = re.compile(r"(.*?)([0-9]{1,18})\.\.\1([0-9]{1,18})")


class Header(NamedTuple):
    positions: dict[str, int]  # each name's position in a row
    width: int  # how many cells a row has
    unnamed: list[int]  # the positions that have no name, and so must stay empty
    own: list[str]  # the header as the file would repeat it
    source: str  # where the names came from, for messages
    line: int  # the rows start below this line


def comma_list(text: str) -> list[str]:
    """Split text at its commas. An item that contains a comma goes in double quotes."""
    try:
        items = next(csv.reader([text], skipinitialspace=True), [])
    except csv.Error as error:
        raise ValueError(f"Can't read the list {text!r}: {error}") from None
    return [item.strip() for item in items if item.strip()]


def expand_ranges(names: str | Iterable[str]) -> list[str]:
    """Return the names in a list, or in text such as "label,C1..C3", with ranges expanded."""
    result = []
    for name in comma_list(names) if isinstance(names, str) else map(str, names):
        if not (found := _RANGE.fullmatch(name)):
            result.append(name.strip())
            continue
        stem, first, last = found.groups()
        if not 0 <= int(last) - int(first) < MAX_NAMES:
            raise ValueError(f"The range {name!r} must count up, to at most {MAX_NAMES:,} names.")
        result += [f"{stem}{n:0{len(first)}}" for n in range(int(first), int(last) + 1)]
    return result


def find_header(
    sample: list[Record], columns: list[str] | None, header_line: int | None, path: FilePath
) -> Header:
    """Find the names of the columns, from `columns` and the file's first filled records."""
    (line, own), *rows = sample
    source = option("columns")
    if columns is None or OWN_NAMES in columns:
        if header_line is None:
            (line, own), *rows = sample = sample[_title_length(sample) :]
            _require_names(sample, path)
        names = [name.strip() for name in own[: _filled_width(own)]]
        if columns is None:
            names = [""] * _has_row_names(rows, len(own)) + names
            return _header(names, own, rows, f"the header on line {line}", line, path)
        columns = [new for old in columns for new in (names if old == OWN_NAMES else [old])]
    elif _folded(own) != _folded(columns):  # one command may read files with and without a header
        if header_line is None and len(sample) > 2 and _classify_first_record(sample)["name"]:
            raise ValueError(
                f"{path}, line {line}: this looks like a header, and {source} is for a table "
                f"without one. Leave it out, or give {option('header_line', line)} too, to "
                "replace the names. If the line is data, correct the words among its numbers."
            )
        line, own, rows = 0, columns, sample
    if not set(columns) - {SKIPPED}:
        raise ValueError(f"{source} names no column. Give names, as in user,item,rating.")
    wanted = [None if name == SKIPPED else name for name in columns]
    return _header(wanted, own, rows, source, line, path)


def later_columns(sample: list[Record], names: list[str], targets: list[str]) -> list[str] | None:
    """Return the `names` that an earlier file was given, unless this one has them in a header.

    A file to predict may lack the columns of the `targets`.
    """
    first, last = sample[_title_length(sample)][1], sample[-1][1]
    if OWN_NAMES in names:
        return names if len(last) > len(first) else None
    shared = set(_folded(first)) & set(_folded(names)) - set(_folded(last))
    if 2 * len(shared) >= min(len(first), len(set(names) - {SKIPPED})):
        return None
    return [name for name in names if len(last) >= len(names) or name not in targets]


def _folded(names: list[str]) -> list[str]:
    return [name.strip().casefold() for name in names]


def _has_row_names(rows: list[Record], n_names: int) -> bool:
    """Whether each row starts with a number of its own that the header leaves out, as R's does."""
    numbers = {cells[0] for _, cells in rows if len(cells) == n_names + 1 and cells[0].isdecimal()}
    return len(numbers) == len(rows) > 2 and any(cells[-1].strip() for _, cells in rows)


def _title_length(sample: list[Record]) -> int:
    """Count the records above the header, which are comments or have too few cells."""
    counts = Counter(len(cells) for _, cells in sample)
    usual = max(counts, key=lambda width: (counts[width], width))
    width = max(_filled_width(cells) for _, cells in sample if len(cells) == usual)
    for position, (_, cells) in enumerate(sample):  # noqa: B007
        names = [cell.strip() for cell in cells if cell.strip()]
        is_comment = names[0].startswith("#") and len(cells) != usual
        if not is_comment and (_filled_width(cells) >= width or 2 * len(names) > width):
            break
    return position


def _require_names(sample: list[Record], path: FilePath) -> None:
    """Refuse a first record that is data. As a header, that row would be silently lost."""
    line, cells = sample[0]
    evidence = _classify_first_record(sample)
    only_numbers = all(possible_marks(cell.strip()) for cell in cells if cell.strip())
    if only_numbers or (not evidence["name"] and evidence["data"] > evidence["likely name"]):
        start = ", ".join(repr(cell.strip()[:20]) for cell in cells[:4])
        example = f"y,x1..x{len(cells) - 1}" if len(cells) > 3 else "a,b,c"[: 2 * len(cells) - 1]
        raise ValueError(
            f"{path}, line {line}: expected column names, but this looks like data: {start}. If "
            f"the table has no header, name its {len(cells)} columns, as in "
            f"{option('columns', example)}. If it has one, give "
            f"{option('header_line', line)}, and {option('separator')} if the columns are "
            "split wrongly."
        )


def _classify_first_record(sample: list[Record]) -> Counter[str | None]:
    """Count the cells of the first record in each class of `_classify_cell`."""
    (_, first), *rest = sample
    rows = [cells for _, cells in rest if cells != first and len(cells) >= len(first)]
    # Columns may be named 0, 1, 2 or 2023, 2024. Such numbers are not evidence of data.
    numbers = [cell.strip() for cell in first if possible_marks(cell.strip())]
    steps = [int(n) - i if n.isdecimal() and len(n) < 9 else -i for i, n in enumerate(numbers)]
    are_consecutive = len(numbers) > 1 and len(set(steps)) == 1
    return Counter(
        _classify_cell(cell.strip(), [text.strip() for text in below])
        for cell, *below in zip(first, *rows, strict=False)
        if not (are_consecutive and possible_marks(cell.strip()))
    )


def _classify_cell(cell: str, below: list[str]) -> str | None:
    """Compare a cell with those below: it is "data", a "likely name", a "name", or unclear."""
    counts = Counter(text for text in below if text not in MISSING_NUMBER)
    if cell in MISSING_NUMBER or not counts:
        return None
    if all(map(possible_marks, counts)):
        return "data" if possible_marks(cell) else "name"
    if cell in counts or (_pattern(cell) != cell and _pattern(cell) in map(_pattern, counts)):
        return "data"
    return "likely name" if 2 * len(counts) <= counts.total() else None  # the others repeat


def _pattern(cell: str) -> str:
    """Mask the digits, so that u7 matches u123, a date any date, and a hash any hash."""
    return re.sub(r"[0-9a-f]{6,}(?<![a-f]{6})|[0-9A-Z]{8,}(?<![A-Z]{8})|[0-9]+", "\0", cell)


def _filled_width(cells: list[str]) -> int:
    """Count the cells, without the empty ones at the end."""
    return max(i for i, cell in enumerate(cells, 1) if cell.strip())


def _header(
    names: Sequence[Any], own: list[str], rows: list[Record], source: str, line: int, path: FilePath
) -> Header:
    positions: dict[str, int] = {}
    unnamed = []
    for i, name in enumerate(names):
        if name == "" and not any(i < len(cells) and cells[i].strip() for _, cells in rows):
            unnamed.append(i)
        elif name is not None and positions.setdefault(name := name or f"column {i + 1}", i) != i:
            raise ValueError(
                f"{path}: columns {positions[name] + 1} and {i + 1} are both named {name!r} in "
                f"{source}. Rename one. If those are not the names, give {option('header_line')} "
                f"or {option('columns')}."
            )
    return Header(positions, len(names), unnamed, own, source, line)
