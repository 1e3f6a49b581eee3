"""From a graph's inputs to the entries of its rows, as `Schema` and the encoder make them."""

from itertools import groupby
from typing import Any

import numpy as np

from handfm.encoding.amounts import NEGLIGIBLE, SCALED_LIMIT, Binned, Numeric, Scaled, Vector
from handfm.encoding.categories import Hashed
from handfm.encoding.notation import HOURS, MINUTES
from handfm.encoding.schema import Schema
from handfm.encoding.smooth import NOISE, Smooth
from handfm.encoding.values import MISSING
from handfm.export import text
from handfm.export.graph import DOUBLE, FLOAT, INT64, TINY, Graph, Tensor
from handfm.export.spellings import TIME_RULE

END = 2**31  # above every index and field. A key is field × END + index, as in `Numbering`


def of_inputs(g: Graph, schema: Schema) -> tuple[Tensor, Tensor, Tensor]:
    """Declare the inputs, and return the entries' features j, fields f and values x: (B, n)."""
    j, f, x = _table(g, schema.encoder._columns) if schema.encoder else _sparse_rows(g, schema)
    if schema.normalize:  # first, so that an unknown feature still counts in the length
        x = x / g.Max(g.ReduceMax(g.Abs(x), [1]), TINY)  # so that x² can't overflow
        x = x / g.Max(g.Sqrt(g.sum(x * x, 1))[:, None], TINY)
    if schema.encoder is None:
        is_known = (j < schema.n_features) & (f < (schema.shape[1] if schema.field_aware else END))
        j, x = g.Where(is_known, j, 0), g.Where(is_known, x, 0.0)
    if schema.column_fields is not None:
        f = g.constant(schema.column_fields, "column_fields")[j]
    return j, f, x.to(FLOAT).to(DOUBLE) if schema.dtype == "float32" else x


def _sparse_rows(g: Graph, schema: Schema) -> tuple[Tensor, Tensor, Tensor]:
    has_fields = schema.n_fields > 0 and schema.column_fields is None
    end = schema.n_features if "matrix" in schema.source else END
    j = g.input("indices", INT64, f"Each entry's index, from 0 to {end - 1}.", "entries")
    x = g.input("values", DOUBLE, "Each entry's finite value. Pad short rows with 0.", "entries")
    meaning = "Each entry's field, from 0." if has_fields else "Zeros. This model ignores them."
    f = g.input("fields", INT64, meaning, "entries")
    is_entry = (~g.Equal(x, 0.0)).to(INT64)
    j, f = j * is_entry, f * (is_entry if has_fields else 0)
    j = g.checked(j, (j >= 0) & (j < end), g.refusal("indices"))
    f = g.checked(f, (f >= 0) & (f < END), g.refusal("fields"))
    x, keys = g.finite(x, g.refusal("values")), f * END + j
    if schema.numbering is not None:
        j = g.lookup(keys, {key: j for j, key in enumerate(schema.numbering.keys)}, END - 1)
    if (centres := schema.centres) is not None:  # append minus the centres to each row
        fields = 0 if centres.fields is None else centres.fields
        more = centres.indices, fields, -centres.values.astype(float)
        shape = g.Shape(x) * [1, 0] + [0, len(centres.indices)]  # (B, centres)
        j, f, x = (g.joined([a, g.Expand(b, shape)]) for a, b in zip((j, f, x), more, strict=True))
        keys = j if centres.fields is None else f * END + j
    return j, f, g.summed_repeats(keys, x)


def _table(g: Graph, columns: list[Any]) -> tuple[Tensor, ...]:
    encoders: Any = {"categorical": text.category, "tags": text.tags}
    encoders |= {"hashed": _bucket, "vector": _vector}
    fields: list[Any] = []  # the j and x of each field, where x is None if all values are 1
    for _, (column, *other_parts) in groupby(columns, lambda column: column.name):
        if column.kind == "timestamp":
            fields += text.time_parts(g, [column, *other_parts])
        else:
            fields.append(encoders.get(column.kind, _amount)(g, column))
    entries = []
    for field, (j, x) in enumerate(fields):
        shape = g.Shape(j if x is None else x)  # (B, the field's entries)
        entries.append([g.Expand(part, shape) for part in (j, field, 1.0 if x is None else x)])
    return tuple(map(g.joined, zip(*entries, strict=True)))


def _amount(g: Graph, column: Numeric) -> tuple[Tensor, Tensor]:
    unit = column.notation.unit
    meaning = f"A finite number, without its unit {unit!r}" if unit else "A finite number"
    if unit in (HOURS, MINUTES):
        meaning = "A time of day or a duration as a number of hours, such as 9.5 for 9:30:00"
    if column.notation.words:
        number, j_without_number = text.number_or_word(g, column, meaning)
    else:
        number = g.input(column.name, DOUBLE, f"{meaning}. NaN is a missing cell.")[:, None]
        j_without_number = g.constant(column.start)
    is_missing = g.IsNaN(number)
    number = g.finite(g.Where(is_missing, 0.0, number), g.refusal(column.name))
    if isinstance(column, Smooth):
        (j, x), x_without_number = _interpolated(g, column, number), [1.0, 0.0, 0.0]
    elif isinstance(column, Scaled):
        j, x_without_number = column.start + 1, [1.0]
        x = _standardized(g, number, column.centre, column.scale)
    else:
        assert isinstance(column, Binned)
        j, x, x_without_number = g.count(number >= column.edges) + (column.start + 1), 1.0, [1.0]
    return g.Where(is_missing, j_without_number, j), g.Where(is_missing, x_without_number, x)


def _interpolated(g: Graph, column: Smooth, number: Tensor) -> tuple[Any, Any]:
    knots, distances = g.constant(column.knots, "knots"), g.constant(column.distances, "distances")
    number = g.Clip(number, column.knots[0], column.knots[-1])
    left = g.count(number >= knots) - 1
    right = g.Min(left + 1, len(column.knots) - 1)
    gap = g.Where(left < right, knots[right] / 2.0 - knots[left] / 2.0, 1.0)
    t = (number / 2.0 - knots[left] / 2.0) / gap  # NUM.1
    distance = (1.0 - t) * distances[left] + t * distances[right]
    side = (distance > 0.0).to(INT64) + (column.start + 1)
    j = g.joined([side, left + column.first_knot, right + column.first_knot])
    x = g.joined([distance, 1.0 - t, t])  # (B, 3)  NUM.2 NUM.3
    return j, g.Where(g.Abs(x) > NOISE, x, 0.0)


def _vector(g: Graph, column: Vector) -> tuple[Tensor, Tensor]:
    size = len(column.centres)
    numbers = g.input(column.name, DOUBLE, "A vector of finite numbers. NaN is missing.", size)
    numbers = g.checked(numbers, ~g.IsInf(numbers), g.refusal(column.name))
    is_given = ~g.IsNaN(numbers)
    x = _standardized(g, g.Where(is_given, numbers, column.centres), column.centres, column.scales)
    j = g.constant(column.start + np.arange(1 + size))  # <missing> is first
    return j, g.joined([(g.count(is_given) < 1).to(DOUBLE), x / np.sqrt(size or 1)])


def _standardized(g: Graph, numbers: Tensor, centre: Any, scale: Any) -> Any:
    x = g.Clip((numbers - centre) / scale, -SCALED_LIMIT, SCALED_LIMIT)
    return g.Where(g.Abs(x) > NEGLIGIBLE, x, 0.0)


def _bucket(g: Graph, column: Hashed) -> tuple[Tensor, None]:
    meaning = (
        "The BLAKE2b hash of the prepared text in UTF-8, with a digest size of 8 bytes, as an "
        f"unsigned little-endian integer, modulo {column.size}. First write true and false as 1 "
        "and 0, a whole number such as 007 or 7.0 as 7, and any other number that has a point or "
        "a signed exponent as Python prints that float. Do the following only to a date type or "
        f"to ISO 8601 text, in which midnight counts as a date. {TIME_RULE} Pass -1 for the "
        f"missing cells {sorted(MISSING[column.notation.among])}."
    )
    bucket = g.input(column.name, INT64, meaning)[:, None]
    is_valid = (bucket >= -1) & (bucket < column.size)
    return g.checked(bucket, is_valid, g.refusal(column.name)) + (column.start + 1), None
