"""The times of a log. Only their order matters, so a row keeps its time's rank."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np

from handfm.data.rows import Array
from handfm.encoding import frames, notation, values
from handfm.encoding.cells import Cells

_CLOCK = re.compile(r"\d\d?:\d\d[\d:.]*")


@dataclass(frozen=True)
class Times:
    """The time that each rank stands for. A negative rank is older than all of them."""

    distinct: Array = field(default_factory=lambda: np.zeros(0))  # sorted dates, or numbers
    date_order: str = ""  # of dates such as 04/03/2024, which one day's rows alone do not show

    def with_column(self, cells: Cells, ranks: Array) -> tuple[Times, Array]:
        """Add a column's times. Return the new ranks of these `ranks`, and then of its rows."""
        new, date_order = read_times(cells, self.date_order)
        old = self.distinct
        if not len(old):  # earlier rows whose times were not kept
            old, ranks = new[:0], ranks - ranks.max(initial=0) - 1
        if (old.dtype.kind == "M") != (new.dtype.kind == "M"):
            raise frames.CellError(cells.name, 0, f"{_ONE_ORDER} as in the log that was fitted.")
        distinct, rank = np.unique(np.concatenate([old, new]), return_inverse=True)
        ranks = np.r_[np.where(ranks < 0, ranks, rank[ranks.clip(0)]), rank[len(old) :]]
        return Times(distinct, date_order), ranks.astype(np.int32)


_ONE_ORDER = "dates and numbers can't be put in one order. Write all times"


def read_times(cells: Cells, date_order: str) -> tuple[Array, str]:
    """Return each row's date or number, and the order of any dates that are not ISO 8601."""
    times = cells.array
    if str(getattr(cells.column, "dtype", "")).lower().startswith("date"):
        times = np.asarray(cells.column, "datetime64[us]")  # too many to read one by one
    if times is None:
        date_order = _date_order(cells, date_order)
        found = cells.read(partial(_time, date_order=date_order))
        is_date = np.array([isinstance(time, datetime) for time in found], bool)[cells.codes]
        is_known = np.array([time is not None for time in found], bool)[cells.codes]
        if is_date.any() and (is_number := is_known & ~is_date).any():
            fewer = is_date if is_date.sum() < is_number.sum() else is_number
            raise frames.CellError(cells.name, int(fewer.argmax()), f"{_ONE_ORDER} one way.")
        if is_date.any():
            times = np.array(found, "datetime64[us]")[cells.codes]
        else:  # nanoseconds have more digits than a float, so integers stay integers
            times = np.array([0 if time is None else time for time in found])[cells.codes]
            times = times if is_known.all() else np.where(is_known, 0, np.nan)
    if times.dtype.kind != "M":
        times = times.astype(np.int64 if np.can_cast(times.dtype, np.int64) else np.float64)
    if not (is_known := np.isfinite(times)).all():
        problem = "the time is missing or infinite. Fill it in, or drop the row."
        raise frames.CellError(cells.name, int(is_known.argmin()), problem)
    return times, date_order


def _date_order(cells: Cells, remembered: str) -> str:
    """Return the one order that suits the whole column. The remembered one is tried first."""
    texts = (values.category(cell) for cell in cells.distinct if isinstance(cell, str))
    written = (t for t in texts if t and not values.moment(t) and values.number_or_word(t) is None)
    days = sorted({_CLOCK.sub("1:00", values.with_plain_spaces(text)) for text in written})
    if not days or (remembered and all(notation.standard_date(day, remembered) for day in days)):
        return remembered
    if len(orders := notation.date_orders(days, 0)) > 1:
        raise notation.ambiguous_date(cells.name, days[0])
    return "".join(orders)


def _time(value: Any, date_order: str) -> datetime | float | None:
    if (text := values.category(value)) is None:
        return None
    if text.lstrip("-").isdecimal():
        return int(text)
    if values.number_or_word(text) is not None:
        return values.number(text)
    if (moment := values.moment(notation.Notation(date_order=date_order).category(text))) is None:
        raise ValueError(
            f"{values.shown(value)} is not a time, or is not written as the others are. Give "
            "numbers, or dates such as 2024-03-14, 14/03/2024 or 2024-03-14T09:30."
        )
    return moment
