"""Cleaning a table's cells: missing values, and numbers in local formats."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from handfm.data.messages import option
from handfm.encoding import values
from handfm.encoding.encoder import Encoder
from handfm.io.opening import FilePath

MISSING, MISSING_NUMBER = values.MISSING["words"], values.MISSING["numbers"]
_SPACERS = " \u00a0\u202f\u2009'\u2019"  # thousands separators for either decimal mark


def _number_pattern(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{other}{_SPACERS}]\d{{3}})+"
    digits = rf"(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+"
    return re.compile(rf"[-+\u2212]?(?:{digits})(?:[eE][-+]?\d+)?", re.ASCII)


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_LIST = re.compile(r"\d+(?:,\d+){2,}")
_ACCOUNTING = re.compile(r"\(([0-9][^()]*)\)|([0-9][^-]*)-")  # (12) and 12- are negative
_TO_PLAIN = {
    ".": str.maketrans("\u2212", "-", "," + _SPACERS),
    ",": str.maketrans("\u2212,", "-.", "." + _SPACERS),
}


def possible_marks(cell: str) -> str:
    """Return the decimal marks with which a cell is a number: "", ".", "," or ".,"."""
    if cell.isdecimal():
        return ".,"
    cell = _with_minus_sign(cell)
    return "." * bool(_NUMBER["."].fullmatch(cell)) + "," * bool(_NUMBER[","].fullmatch(cell))


def numeric_columns(encoder: Encoder | None) -> dict[str, bool]:
    """Return whether each column holds numbers, for the columns that the encoder knows."""
    encoder = encoder or Encoder()
    is_fitted = encoder.__sklearn_is_fitted__()
    kinds = encoder.kinds_ if is_fitted else encoder.kinds or {}
    known = {
        name: kind in ("smooth", "binned", "scaled")
        for name, kind in kinds.items()
        if kind not in ("categorical", "hashed")  # these may be either
    }
    for column in encoder._columns if is_fitted else ():
        if column.kind == "categorical":
            known[column.name] = column.notation.among == "numbers"
    return known


def _with_minus_sign(cell: str) -> str:
    found = cell.endswith((")", "-")) and _ACCOUNTING.fullmatch(cell)
    return "-" + (found[1] or found[2]) if found else cell


def _either_mark() -> str:
    return f"{option('decimal', '.')} or {option('decimal', ',')}"


class CellReader:
    """Cleans batches of columns, in the number format that each column's first cells show."""

    path: FilePath  # of the current batch, as is the separator
    separator: str

    def __init__(self, decimal: str | None, earlier: Mapping[str, Any]) -> None:
        self.decimal, self.earlier = decimal, earlier
        self.readings: dict[str, str] = {}  # for "." and ",": the decimal mark of numbers with it
        self.is_numeric: dict[str, bool] = {}
        self.marks: dict[str, str] = {}  # each column's decimal mark, once it is known

    def clean(
        self, columns: Mapping[str, Sequence[str]], lines: list[int]
    ) -> dict[str, list[str | None]]:
        # Inspect every column first: "1,5" in one of them shows what "1,234" means in another.
        possible = {name: self._inspect(name, cells, lines) for name, cells in columns.items()}
        cleaned = {}
        for name, cells in columns.items():
            cleaned_as: dict[str, str | None] = {}
            numeric = self.is_numeric.get(name)
            for raw, marks in possible[name].items():
                cell = raw.strip()
                if cell in MISSING or (numeric and not marks and cell in MISSING_NUMBER):
                    cleaned_as[raw] = None
                elif numeric and marks and not cell.isdecimal():
                    mark = self.decimal or self.marks.get(name)
                    if sign := "," if "," in cell else "." * ("." in cell):
                        mark = mark or self._infer_mark(name, cell, sign, lines[cells.index(raw)])
                        self.readings[sign] = mark
                    mark = mark or "."
                    plain = _with_minus_sign(cell).translate(_TO_PLAIN[mark])
                    cleaned_as[raw] = plain if mark in marks else cell
                else:
                    cleaned_as[raw] = cell
            cleaned[name] = list(map(cleaned_as.__getitem__, cells))
        return cleaned

    def _inspect(self, name: str, cells: Sequence[str], lines: list[int]) -> dict[str, str]:
        """Return each distinct cell's possible marks, and detect the column's type and mark."""
        if self.is_numeric.get(name) is False:
            return dict.fromkeys(cells, "")
        counts = Counter(cells)
        marks = {raw: possible_marks(raw.strip()) for raw in counts}
        if name not in self.is_numeric:
            present = [raw for raw in counts if raw.strip() not in MISSING_NUMBER]
            if present:
                majority = sum(counts[raw] if marks[raw] else -counts[raw] for raw in present)
                # In a column that has 1,2,3, a cell such as 1,2 is a list of ids, and not 1.2.
                has_lists = any(_LIST.fullmatch(raw.strip()) for raw in present if not marks[raw])
                self.is_numeric[name] = majority >= 0 and not has_lists
        if self.is_numeric.get(name) and self.decimal is None:
            for raw, mark in marks.items():
                if mark == "," and raw.count(".") == 3 and "," not in raw:
                    marks[raw] = "," * (self.marks.get(name) == ",")  # it may be an IP address
                elif len(mark) == 1 and self.marks.setdefault(name, mark) != mark:
                    raise ValueError(
                        f"{self.path}, line {lines[cells.index(raw)]}: {raw.strip()!r} in column "
                        f"{name!r} does not match the decimal mark {self.marks[name]!r} of the "
                        f"numbers above it. Correct it, or give {_either_mark()}"
                    )
        return marks

    def _infer_mark(self, name: str, cell: str, sign: str, line: int) -> str:
        """Decide what 1,234 or 1.234 means from the other columns, or else from an earlier file."""
        is_alike = self.earlier.get("separator") == self.separator
        before = self.earlier["readings"].get(sign, "") if is_alike else ""
        seen = set(self.marks.values()) or set(before)
        if sign == "." and self.separator != ";" and before != ",":
            seen.add(".")  # 1.234 may be 1234 only beside the ; of a European spreadsheet
        if len(seen) != 1:
            raise ValueError(
                f"{self.path}, line {line}: {cell!r} in column {name!r} is ambiguous: its mark "
                f"may separate decimals or thousands. Give {_either_mark()}"
            )
        return self.marks.setdefault(name, seen.pop())
