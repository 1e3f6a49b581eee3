"""Parsing lines of libsvm or libffm text in plain Python, with a message for each mistake.

libsvm:  [label] [qid:n] index:value ...        [# comment]
libffm:  [label] [qid:n] field:index:value ...  [# comment]

A label that is not known is written ?. A note, such as %ID_87, may end a line.
"""

import math
import re
from decimal import Decimal
from typing import Any

import numpy as np

from handfm.data.messages import either, option
from handfm.data.rows import MAX_INDEX, Array, Rows
from handfm.io.opening import FilePath

NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
FLOAT64 = np.dtype(np.float64)
NO_LABEL = {"?", "NA", "NaN", "nan"}
_NOTE = re.compile(r"(?<!\S)%|(?<=[\d.])%\w")  # the % of 2:50% starts no note, and is a mistake
_QUERY = re.compile(r"qid:[0-9]+")
Block = tuple[Rows, Array | None, int]  # the rows of some lines, their labels, and how many lines


def tokens_of(line: str) -> list[str]:
    """Split a line into its label and its entries."""
    # Joining files leaves byte-order marks at the start of lines other than the first.
    text = line.partition("#")[0].lstrip("\ufeff")
    tokens = (_NOTE.split(text)[0] if "%" in text else text).split()
    # Words after the last entry are a note. A number there may be an entry that was cut short.
    end = len(tokens)
    while end and ":" not in tokens[end - 1]:
        end -= 1
    return tokens[:end] if 0 < end < len(tokens) and tokens[end][0].isalpha() else tokens


def parse_lines(
    text: str,
    has_fields: bool,
    has_labels: bool,
    dtype: np.dtype[Any],
    path: FilePath,
    first_line: int,
) -> Block:
    """Parse whole lines, the first of which is number `first_line` of the file."""
    indptr = [0]
    labels: list[str] = []
    fields: list[int] = []
    indices: list[int] = []
    values: list[str] = []
    lines = text.removesuffix("\n").split("\n")
    for number, line in enumerate(lines, first_line):
        if not (tokens := tokens_of(line)):
            continue
        try:
            if (":" not in tokens[0]) != has_labels:
                raise ValueError(
                    f"this row has {'no' if has_labels else 'a'} label, unlike the first: it "
                    f"starts with {_quoted(tokens[0])}. Give every row a label, which may be ?, "
                    "or none."
                )
            if has_labels:
                label = tokens.pop(0)
                labels.append("nan" if label in NO_LABEL else _checked_number(label, "label"))
            for token in tokens:
                parts = token.split(":")
                if parts[0] == "qid" and _QUERY.fullmatch(token):
                    continue
                if len(parts) != 2 + has_fields:
                    raise ValueError(_describe_malformed_entry(token, has_fields))
                if has_fields:
                    fields.append(_checked_index(parts[0], "field"))
                indices.append(_checked_index(parts[-2], "feature"))
                values.append(_checked_number(parts[-1], "value", dtype))
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {_fault_of_line(line) or error}") from None
        indptr.append(len(indices))
    try:
        rows = Rows(indptr, indices, parse_floats(values, dtype), fields if has_fields else None)
    except ValueError:  # every value is finite, so a sum of repeats has overflowed
        for number, line in enumerate(lines if len(lines) > 1 else [], first_line):
            parse_lines(line, has_fields, has_labels, dtype, path, number)  # to find the line
        raise ValueError(
            f"{path}, line {first_line}: the repeats of a feature add up to more than {dtype} can "
            "hold. Scale them down."
        ) from None
    return rows, parse_floats(labels, FLOAT64) if has_labels else None, len(lines)


def width(indices: Array | None) -> int:
    return 0 if indices is None else int(indices.max(initial=-1)) + 1


def parse_floats(tokens: list[str], dtype: np.dtype[Any]) -> Array:
    """Return the float32 or float64 nearest to each decimal number."""
    wide = np.array([float(token) for token in tokens], np.float64)
    if dtype == np.float64:
        return wide
    # Rounding twice goes wrong if the first rounding lands halfway between two float32s. Such
    # a float64 ends in 28 zero bits, and a step towards the true number breaks the false tie.
    with np.errstate(over="ignore", under="ignore"):
        narrow = wide.astype(np.float32)
        maybe_tied = (wide.view(np.int64) % 2**28 == 0) & (narrow != wide)
        for i in np.flatnonzero(maybe_tied):
            true, near = Decimal(tokens[i]), Decimal.from_float(wide[i])
            if true != near:
                narrow[i] = np.float32(np.nextafter(wide[i], np.inf if true > near else -np.inf))
    return narrow


def _fault_of_line(line: str) -> str:
    """Name a fault of the whole line, which says more than the error in one of its tokens."""
    if "\0" in line:
        return f"this holds NUL bytes. If it is UTF-16 text, give {option('encoding', 'utf-16')}."
    if re.search(r",[0-9]+:", " ".join(tokens_of(line))):
        return "this row has commas between its entries. Put spaces there."
    return ""


def _checked_number(token: str, what: str, dtype: np.dtype[Any] = FLOAT64) -> str:
    if NUMBER.fullmatch(token):
        if abs(float(token)) < 3e38 or math.isfinite(parse_floats([token], dtype)[0]):
            return token
        raise ValueError(f"the {what} {_quoted(token)} is too large for {dtype}. Scale it down.")
    if token.lower().lstrip("+-") in ("nan", "inf", "infinity", "na", "null", "none", "?", ""):
        advice = f"Fill it in, or leave the {'row' if what == 'label' else 'entry'} out."
    elif what == "value":
        advice = "Write decimals with a point, as in 0.5, and put spaces between entries."
    else:
        advice = (
            "A row takes one label, such as 1, -1 or 0.5, with a decimal point. Write two classes "
            "as 0 and 1, and for several labels, train a model for each. There is no header. If "
            "this is a CSV table, give it to `handfm convert`."
        )
    raise ValueError(f"the {what} {_quoted(token)} is not a finite number. {advice}")


def _checked_index(token: str, what: str) -> int:
    digits = token.lstrip("0") or token[:1]
    if digits.isascii() and digits.isdigit() and len(digits) <= 10 and int(digits) <= MAX_INDEX:
        return int(digits)
    raise ValueError(
        f"the {what} index {_quoted(token)} is not a whole number from 0 to {MAX_INDEX:,}. "
        f"Renumber or hash the {what}s."
    )


def _describe_malformed_entry(token: str, has_fields: bool) -> str:
    expected = "field:index:value" if has_fields else "index:value"
    if re.fullmatch(r"\d+:" * (1 if has_fields else 2) + NUMBER.pattern, token):
        other = "libsvm" if has_fields else "libffm"
        reader = either(f"use read_{other}", f"give --format {other}")
        advice = f"This looks like {other}: if the whole file does, {reader}."
    else:
        advice = "Put spaces only between entries, and check that the line is complete."
    return f"expected {expected}, got {_quoted(token)}. {advice}"


def _quoted(token: str) -> str:
    return repr(token if len(token) <= 40 else token[:40] + "...")
