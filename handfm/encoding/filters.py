"""Reading `among`, `exclude` and `history`. One that would do nothing by mistake is refused."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from handfm.data.messages import in_argument, setting, warn
from handfm.data.rows import Array
from handfm.encoding import entities, frames, values
from handfm.encoding.catalogue import Catalogue
from handfm.encoding.cells import Cells, cells_of
from handfm.encoding.entities import Entities, Id

_FILE_NAME = re.compile(r".*\.(csv|tsv|txt|jsonl?|ndjson|parquet|xlsx?)(\.\w+)?", re.I)


class Filter(NamedTuple):
    """Rows that each name an item, and perhaps the user whom it is for."""

    item: Array  # (rows,) places, or -1 for an item that the model does not have
    users: list[Id] | None = None  # the distinct users, unless the items are for everyone
    user: Any = None  # (rows,) each row's place in `users`
    columns: dict[str, Cells] = {}


def read(catalogue: Catalogue, given: Any, name: str, others: Collection[str] = ()) -> Filter:
    """Read a list of items, or a table of items, users and any of the `others` columns."""
    if not frames.is_table(given):
        return Filter(_places(catalogue.items, _without_masks(given, catalogue.items, name), name))
    with in_argument(name):
        columns = cells_of(frames.columns_of(given))
        # A table from `recommend` has the columns user and item, whatever the log's are called.
        user = column_among(columns, catalogue.users.column, "user")
        item = column_among(columns, catalogue.items.column, "item")
        item = item or frames.match(catalogue.items.column, columns)
        ids, codes = entities.read_ids(columns[item], "literal")
        places = _places(catalogue.items, ids, name)[codes]
        # The lists for a visitor have the user None, and are for whoever asks next.
        if user is not None and any(cell is not None for cell in columns[user].distinct):
            return Filter(places, *entities.read_ids(columns[user], "literal"), columns)
        if user is not None and not len(places):
            return Filter(places, [], places, columns)
        expected = frames.candidates([item, "rank", "score", *others], columns, ()).values()
        if unused := [n for n in columns if n != user and [n] not in expected]:
            raise ValueError(
                f"the table has {frames.listed(unused)}, and no column {catalogue.users.column!r}. "
                "Give the users' column that name or, if it has no users, give only its items."
            )
    return Filter(places, columns=columns)


def column_among(names: Collection[str], *wanted: str | None) -> str | None:
    """Return the first of the wanted columns that is present."""
    alike = frames.candidates(filter(None, wanted), names, ())
    return next((frames.match(name, names) for name, found in alike.items() if found), None)


def _without_masks(given: Any, items: Entities, name: str) -> Any:
    """Return a list or an array of ids, and refuse a mask or a row of a users-by-items matrix."""
    ids: Any = None if hasattr(given, "tocsr") else entities.ids_in(given, name)
    # A row of a matrix has a number for each item. As ids, it would name the item 0 many times.
    is_row = ids is not None and len(ids) == len(items.ids) and not isinstance(ids[0], str)
    is_row = is_row and np.isin(ids, (0, 1)).sum() > 2
    if ids is None or is_row or (len(ids) and isinstance(ids[0], bool | np.bool_)):
        raise TypeError(
            f"{name} must hold the ids of items, and looks like a mask or a row of a matrix. "
            "Give model.items_[mask], or model.items_[row.nonzero()[-1]]."
        )
    return ids


def _places(items: Entities, ids: Any, name: str) -> Array:
    places = items.find(ids, name)
    if len(missing := np.flatnonzero(places < 0)):
        unknown = [entities.as_id(ids[i]) for i in missing[:1000]]
        for id in unknown if name == "exclude" else ():
            if reason := _why_it_is_no_new_id(id, items):
                raise ValueError(
                    f"{setting(name)} has {values.shown(id)}, which is not the id of an item. "
                    f"It {reason}. Give each id by itself, as in {entities.quoted(items.ids[:2])}."
                )
        names = entities.quoted(unknown, len(missing))
        warn(f"The model has no items {names}, so they are left out of {setting(name)}.")
    return places


def _why_it_is_no_new_id(id: Id, items: Entities) -> str | None:
    """An unknown id may be a new product. Say why this one is more likely a mistake."""
    text, known = str(id).strip().casefold(), items.folded_ids
    prefixes = [text[: separator.start()] for separator in re.finditer("[,;|]", text)]
    pieces = [text, *re.split(r"[,;|\n\t]", text), *prefixes]
    words = text.strip("[](){}").split()
    if not known.isdisjoint(piece.strip("[](){}'\" ") for piece in pieces):
        return "contains one, but with other text, quotes or capitals"
    if known.issuperset(word.strip("'\"") for word in words):
        return "looks like several ids"
    if _FILE_NAME.fullmatch(text):
        return "looks like the name of a file that can't be read"
    if items.kinds_of_id == {not text.lstrip("-").isdecimal()}:
        return "is a number among words, or a word among numbers"
    return None
