"""The kinds of column, by name."""

from handfm.encoding.amounts import Binned, Scaled, Vector
from handfm.encoding.categories import Categorical, Hashed, Tags, TimePart
from handfm.encoding.column import Column
from handfm.encoding.kinds import Choice

KINDS: dict[str, type[Column]] = {
    column.kind: column for column in (Categorical, Scaled, Binned, Tags, Hashed, TimePart, Vector)
}


def fields_of(name: str, choice: Choice) -> list[Column]:
    """An unfitted `Column` for each field that a table's column makes."""
    if choice.kind == "drop":
        return []
    if choice.kind == "timestamp":
        return [TimePart(name, choice.separator, part) for part in TimePart.PARTS]
    column = KINDS[choice.kind](name, choice.separator)
    column.among = choice.among
    if isinstance(column, Categorical):
        column.only_numbers = choice.only_numbers
    return [column]
