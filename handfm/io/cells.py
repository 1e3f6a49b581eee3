"""What the text in a table's cells means: a missing value, or a number in a local format."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from handfm.data.messages import option
from handfm.encoding import values
from handfm.encoding.encoder import Encoder
from handfm.io.opening import FilePath

MISSING, MISSING_NUMBER = values.MISSING["words"], values.MISSING["numbers"]
_GAPS = " \u00a0\u202f\u2009'\u2019"  # these set thousands apart with either decimal mark


def _number_pattern(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{other}{_GAPS}]\d{{3}})+"
    digits = rf"(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+"
    return re.compile(rf"[-+\u2212]?(?:{digits})(?:[eE][-+]?\d+)?", re.ASCII)


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_LIST = re.compile(r"\d+(?:,\d+){2,}")
_ACCOUNTING = re.compile(r"\(([0-9][^()]*)\)|([0-9][^-]*)-")  # (12) and 12- are negative
_TO_PLAIN = {
    ".": str.maketrans("\u2212", "-", "," + _GAPS),
    ",": str.maketrans("\u2212,", "-.", "." + _GAPS),
}


def possible_marks(cell: str) -> str:
    """The decimal marks with which a cell is a number: "", ".", "," or ".,"."""
    if cell.isdecimal():
        return ".,"
    cell = _minus_first(cell)
    return "." * bool(_NUMBER["."].fullmatch(cell)) + "," * bool(_NUMBER[","].fullmatch(cell))


def numeric_columns(encoder: Encoder | None) -> dict[str, bool]:
    """Return whether each column holds numbers, for the columns that the encoder knows."""
    encoder = encoder or Encoder()
    is_fitted = encoder.__sklearn_is_fitted__()
    kinds = encoder.kinds_ if is_fitted else encoder.kinds or {}
    known = {
        name: kind in ("binned", "scaled")
        for name, kind in kinds.items()
        if kind not in ("categorical", "hashed")  # these may be either
    }
    for column in encoder._columns if is_fitted else ():
        if column.kind == "categorical":
            known[column.name] = column.among == "numbers"
    return known


def _minus_first(cell: str) -> str:
    found = cell.endswith((")", "-")) and _ACCOUNTING.fullmatch(cell)
    return "-" + (found[1] or found[2]) if found else cell


def _either_mark() -> str:
    return f"{option('decimal', '.')} or {option('decimal', ',')}"


class CellReader:
    """Cleans batches of columns, and holds each column to what its first cells showed."""

    def __init__(self, path: FilePath, separator: str, decimal: str | None) -> None:
        self.path, self.separator, self.decimal = path, separator, decimal
        self.is_numeric: dict[str, bool] = {}
        self.marks: dict[str, str] = {}  # each column's decimal mark, once it is known

    def clean(
        self, columns: Mapping[str, Sequence[str]], lines: list[int]
    ) -> dict[str, list[str | None]]:
        # Survey every column first: "1,5" in one of them says what "1,234" means in another.
        surveys = {name: self._survey(name, cells, lines) for name, cells in columns.items()}
        cleaned = {}
        for name, cells in columns.items():
            meaning: dict[str, str | None] = {}
            numeric = self.is_numeric.get(name)
            for raw, marks in surveys[name].items():
                cell = raw.strip()
                if cell in MISSING or (numeric and not marks and cell in MISSING_NUMBER):
                    meaning[raw] = None
                elif numeric and marks and not cell.isdecimal():
                    mark = self.decimal or self.marks.get(name)
                    if mark is None and ("," in cell or "." in cell):
                        mark = self._infer_mark(name, cell, lines[cells.index(raw)])
                    mark = mark or "."
                    plain = _minus_first(cell).translate(_TO_PLAIN[mark])
                    meaning[raw] = plain if mark in marks else cell
                else:
                    meaning[raw] = cell
            cleaned[name] = list(map(meaning.__getitem__, cells))
        return cleaned

    def _survey(self, name: str, cells: Sequence[str], lines: list[int]) -> dict[str, str]:
        """The possible marks of each distinct cell. Also learns what kind of column this is."""
        if self.is_numeric.get(name) is False:
            return dict.fromkeys(cells, "")
        counts = Counter(cells)
        survey = {raw: possible_marks(raw.strip()) for raw in counts}
        if name not in self.is_numeric:
            told = [raw for raw in counts if raw.strip() not in MISSING_NUMBER]
            if told:
                lead = sum(counts[raw] if survey[raw] else -counts[raw] for raw in told)
                # Beside 1,2,3 a cell such as 1,2 is a list of ids, not one and a fifth.
                lists = any(_LIST.fullmatch(raw.strip()) for raw in told if not survey[raw])
                self.is_numeric[name] = lead >= 0 and not lists
        if self.is_numeric.get(name) and self.decimal is None:
            for raw, mark in survey.items():
                if mark == "," and raw.count(".") == 3 and "," not in raw:
                    survey[raw] = "," * (self.marks.get(name) == ",")  # or an IP address
                elif len(mark) == 1 and self.marks.setdefault(name, mark) != mark:
                    raise ValueError(
                        f"{self.path}, line {lines[cells.index(raw)]}: {raw.strip()!r} in column "
                        f"{name!r} does not fit the decimal mark {self.marks[name]!r} of the "
                        f"numbers above it. Correct it, or give {_either_mark()}"
                    )
        return survey

    def _infer_mark(self, name: str, cell: str, line: int) -> str:
        """Settle 1,234 or 1.234, in a column with no clearer number, by the other columns."""
        seen = set(self.marks.values())
        european = self.separator == ";"  # what spreadsheets write where the comma is decimal
        if "," not in cell and not european:
            seen.add(".")  # elsewhere, 1.234 is never taken for a thousand unasked
        if len(seen) != 1:
            raise ValueError(
                f"{self.path}, line {line}: {cell!r} in column {name!r} is ambiguous: its mark "
                f"may set off decimals or thousands. Give {_either_mark()}"
            )
        return self.marks.setdefault(name, seen.pop())
