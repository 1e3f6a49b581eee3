"""A table's column names: which line holds them, or that none does."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from handfm.data.messages import option
from handfm.io.cells import MISSING_NUMBER, possible_marks
from handfm.io.opening import FilePath
from handfm.io.records import Record

MAX_NAMES = 100_000  # in one range, such as C1..C26
SKIPPED, OWN_NAMES = "_", "..."  # in `columns`: a column to leave out, and the file's own header
_RANGE = re.compile(r"(.*?)([0-9]{1,18})\.\.\1([0-9]{1,18})")


class Header(NamedTuple):
    places: dict[str, int]  # each name's position in a row
    width: int  # how many cells a row has
    margins: list[int]  # the positions that have no name, and so must stay empty
    own: list[str]  # the header as the file would repeat it
    source: str  # where the names came from, for messages


def comma_list(text: str) -> list[str]:
    """Items between commas. One that holds a comma goes in double quotes."""
    try:
        items = next(csv.reader([text], skipinitialspace=True), [])
    except csv.Error as error:
        raise ValueError(f"Can't read the list {text!r}: {error}") from None
    return [item.strip() for item in items if item.strip()]


def expanded(names: str | Iterable[str]) -> list[str]:
    """A list of names, or text such as "label,C1..C3", with each range written out."""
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


def take_header(
    sample: list[Record], columns: list[str] | None, header_line: int | None, path: FilePath
) -> Header:
    """Settle the names, and leave in `sample`, the file's first records, only the rows."""
    if columns is None or OWN_NAMES in columns:
        if header_line is None:
            del sample[: _title_length(sample)]
            _require_names(sample, path)
        line, own = sample.pop(0)
        names = [name.strip() for name in own[: _extent(own)]]
        if columns is None:
            return _header(names, own, sample, f"the header on line {line}", path)
        columns = [new for old in columns for new in (names if old == OWN_NAMES else [old])]
    else:
        line, own = sample[0]
        if [cell.strip().casefold() for cell in own] == [name.casefold() for name in columns]:
            del sample[0]  # one command may read a file that has the header, and one that has not
        elif header_line is None and len(sample) > 2 and _votes(sample)["sure"]:
            raise ValueError(
                f"{path}, line {line}: this looks like a header, and {option('columns')} is for a "
                f"table without one. Leave it out, or give {option('header_line', line)} too, to "
                "replace the names. If the line is data, correct the words among its numbers."
            )
        else:
            own = columns
    wanted = [None if name == SKIPPED else name for name in columns]
    header = _header(wanted, own, sample, option("columns"), path)
    if not header.places:
        raise ValueError(
            f"{option('columns')} names no column. Give names, as in user,item,rating."
        )
    return header


def _title_length(sample: list[Record]) -> int:
    """How many records come first that are narrow, or comments."""
    counts = Counter(len(cells) for _, cells in sample)
    usual = max(counts, key=lambda width: (counts[width], width))
    width = max(_extent(cells) for _, cells in sample if len(cells) == usual)
    for position, (_, cells) in enumerate(sample):  # noqa: B007
        names = [cell.strip() for cell in cells if cell.strip()]
        is_comment = names[0].startswith("#") and len(cells) != usual
        if not is_comment and (_extent(cells) >= width or 2 * len(names) > width):
            break
    return position


def _require_names(sample: list[Record], path: FilePath) -> None:
    """Refuse a first record that is data. A row that is taken for names is lost in silence."""
    line, cells = sample[0]
    votes = _votes(sample)
    only_numbers = all(possible_marks(cell.strip()) for cell in cells if cell.strip())
    if only_numbers or (not votes["sure"] and votes["data"] > votes["name"]):
        start = ", ".join(repr(cell.strip()[:20]) for cell in cells[:4]) + ", ..." * (
            len(cells) > 4
        )
        example = f"y,x1..x{len(cells) - 1}" if len(cells) > 3 else "a,b,c"[: 2 * len(cells) - 1]
        raise ValueError(
            f"{path}, line {line}: expected column names, but this looks like data: {start}. If "
            f"the table has no header, name its {len(cells)} columns, as in "
            f"{option('columns', example)}. If it has one, give "
            f"{option('header_line', line)}, and {option('separator')} if the columns are cut "
            "wrongly."
        )


def _votes(sample: list[Record]) -> Counter[str | None]:
    """What each cell of the first record seems to be, beside the cells below it."""
    (_, first), *rest = sample
    rows = [cells for _, cells in rest if cells != first and len(cells) >= len(first)]
    # Columns may be named 0, 1, 2 or 2023, 2024. Such numbers say nothing.
    numbers = [cell.strip() for cell in first if possible_marks(cell.strip())]
    steps = [int(n) - i if n.isdecimal() and len(n) < 9 else -i for i, n in enumerate(numbers)]
    are_counting = len(numbers) > 1 and len(set(steps)) == 1
    return Counter(
        _vote(cell.strip(), [text.strip() for text in below])
        for cell, *below in zip(first, *rows, strict=False)
        if not (are_counting and possible_marks(cell.strip()))
    )


def _vote(cell: str, below: list[str]) -> str | None:
    """Whether a cell is "data", a "name", or "sure" to be a name. None if nothing shows."""
    counts = Counter(text for text in below if text not in MISSING_NUMBER)
    if cell in MISSING_NUMBER or not counts:
        return None
    if all(map(possible_marks, counts)):
        return "data" if possible_marks(cell) else "sure"
    if cell in counts or (_shape(cell) != cell and _shape(cell) in map(_shape, counts)):
        return "data"
    return "name" if 2 * len(counts) <= counts.total() else None  # the others mostly repeat


def _shape(cell: str) -> str:
    """One text for u7 and u123, for any two dates, and for any two hashes."""
    return re.sub(r"[0-9a-f]{6,}(?<![a-f]{6})|[0-9A-Z]{8,}(?<![A-Z]{8})|[0-9]+", "\0", cell)


def _extent(cells: list[str]) -> int:
    """How many cells there are, without the empty ones at the end."""
    return max(i for i, cell in enumerate(cells, 1) if cell.strip())


def _header(
    names: Sequence[str | None], own: list[str], rows: list[Record], source: str, path: FilePath
) -> Header:
    places: dict[str, int] = {}
    margins = []
    for i, name in enumerate(names):
        if name == "" and not any(i < len(cells) and cells[i].strip() for _, cells in rows):
            margins.append(i)
        elif name is not None and places.setdefault(name := name or f"column {i + 1}", i) != i:
            raise ValueError(
                f"{path}: columns {places[name] + 1} and {i + 1} are both named {name!r} in "
                f"{source}. Rename one. If those are not the names, give {option('header_line')} "
                f"or {option('columns')}."
            )
    return Header(places, len(names), margins, own, source)
