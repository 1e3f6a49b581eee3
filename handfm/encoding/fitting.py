"""An `Encoder`'s first fit: choose the kinds, count the cells, then number the features."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from handfm.data.configurable import Check, either_of, one_of, require_valid, whole
from handfm.data.messages import setting
from handfm.data.rows import MAX_INDEX
from handfm.encoding import frames, guards, kinds
from handfm.encoding.amounts import Binned, Scaled, Vector
from handfm.encoding.categories import Categorical, Hashed, Tags, TimePart
from handfm.encoding.cells import Cells, as_list, cells_of, digest
from handfm.encoding.column import Column
from handfm.encoding.kinds import Choice
from handfm.encoding.smooth import Smooth

KINDS: dict[str, type[Column]] = {
    column.kind: column
    for column in (Categorical, Smooth, Scaled, Binned, Tags, Hashed, TimePart, Vector)
}
STREAM_SAMPLE = 50_000  # a stream's kinds are chosen from at least this many rows
MAX_BINS = 2**16
_CHECKS: dict[str, Check] = {
    "min_count": either_of(one_of("auto"), whole(1)),
    "n_bins": either_of(one_of("auto"), whole(2, MAX_BINS)),
    "hash_size": whole(1, Hashed.MAX_SIZE),
    "separator": ("text such as '|'", lambda v: isinstance(v, str) and v != ""),
}


def fields_of(name: str, choice: Choice) -> list[Column]:
    """Return an unfitted `Column` for each field that a table's column makes."""
    if choice.kind == "drop":
        return []
    if choice.kind == "timestamp":
        return [TimePart(name, choice.notation, part) for part in TimePart.PARTS]
    return [KINDS[choice.kind](name, choice.notation)]


def fit(
    encoder: Any, table: Any, later: Iterable[Any] = (), more_to_come: bool = False
) -> dict[str, Cells]:
    """Fit the encoder on a table and any later ones, and return the first table's cells."""
    check_settings(encoder)
    given = cells_of(frames.columns_of(table))
    if not any(map(len, given.values())):
        raise ValueError("The table is empty. Fitting needs at least one row and one column.")
    asked = encoder.kinds or {}
    asked = dict(zip(frames.match_all(map(str, asked), given), asked.values(), strict=True))
    choices = {
        name: kinds.choose(cells, asked.get(name), encoder.separator, more_to_come)
        for name, cells in given.items()
    }
    columns = [field for name, choice in choices.items() for field in fields_of(name, choice)]
    if not columns:
        why = "; ".join(f"{name!r}: {choice.reason}" for name, choice in choices.items())
        raise ValueError(f"Every column is dropped ({why}). To keep one, give it another kind.")
    guards.warn_of_guesses(choices)
    first = {column.name: given[column.name] for column in columns}
    n_rows = _count(columns, first)
    for chunk in later:
        cells = cells_of(frames.select(chunk, first, choices))
        with frames.rows_from(n_rows):
            n_rows += _count(columns, cells)
    min_count = None if encoder.min_count == "auto" else int(encoder.min_count)
    n_features = _number(encoder, columns, n_rows, min_count)
    if more_to_come:
        guards.warn_of_tiny_start(columns, n_rows)
    for column in columns:
        guards.note_habits(column, first[column.name].column)
    last = None if later else checksum(columns, first)
    encoder._set_columns(choices, columns, n_features, min_count, last)
    return first


def checksum(columns: list[Column], cells: dict[str, Cells]) -> int | None:
    """Hash the table that was counted last. That matters only while some category is rare."""
    has_rare = any(isinstance(column, Categorical) and column.rare for column in columns)
    return digest(cells.values()) if has_rare else None


def check_settings(encoder: Any) -> None:
    if not isinstance(encoder.kinds, Mapping | None):
        raise TypeError(f"kinds must be a dict of column to kind, got {encoder.kinds!r}.")
    for name, kind in (encoder.kinds or {}).items():
        if kind not in (*KINDS, "drop"):
            raise ValueError(
                f"The column {name!r} can't have the kind {kind!r}. "
                f"The kinds are: {', '.join(KINDS)}, drop."
            )
    require_valid(vars(encoder), _CHECKS)


def _count(columns: list[Column], cells: Mapping[str, Cells]) -> int:
    """Count a table into the columns, and return its number of rows."""
    for column in columns:
        column.count(column.read(cells[column.name]))
    return len(cells[columns[0].name])


def _number(encoder: Any, columns: list[Column], n_rows: int, min_count: int | None) -> int:
    """Number the features, column by column, and return how many there are."""
    n_bins = kinds.default_n_bins(n_rows) if encoder.n_bins == "auto" else int(encoder.n_bins)
    n_features = 0
    for column in columns:
        column.finish_fit(n_bins, int(encoder.hash_size))
        column.start = n_features
        n_features += column.width()
        if isinstance(column, Categorical):
            n_features, _ = column.grow(n_features, min_count)
    if n_features > MAX_INDEX:
        raise ValueError(
            f"{n_features:,} features are past {MAX_INDEX:,}. Lower {setting('hash_size')}."
        )
    return n_features


def head(stream: Iterator[Any]) -> Any:
    """Join the stream's first chunks into a table with enough rows to choose the kinds from."""
    chunks, n_rows = [], 0
    for chunk in stream:
        chunks.append(chunk)
        n_rows += frames.n_rows(chunk)
        if n_rows >= STREAM_SAMPLE:
            break
    if len(chunks) < 2:
        return chunks[0] if chunks else {}  # with its columns' own types
    joined: dict[str, list[Any]] = {name: [] for name in frames.columns_of(chunks[0])}
    for given in chunks:
        for name, column in frames.select(given, joined, joined).items():
            joined[name] += as_list(column)
    return joined
