"""libsvm and libffm text, scanned a byte at a time.

The scanner knows well-formed lines only. At anything else it gives up, and
`io.sparse_lines` parses the block again, to read it or to say what is wrong.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from handfm.data.rows import MAX_INDEX, Array
from handfm.kernels.jit import compiled, inlined

# Positions are unsigned, which spares every read a test for a negative index. Numba makes a
# float of unsigned + signed, so the constants are unsigned too.
ZERO, ONE, TEN = np.uint64(0), np.uint64(1), np.uint64(10)
TAB, NEWLINE, SPACE, HASH, PLUS, MINUS, POINT, COLON, DIGIT_0 = map(np.uint64, b"\t\n #+-.:0")
SMALL_E, BIG_E, Q, I, D = map(np.uint64, b"eEqid")  # noqa: E741
PERCENT, QUESTION = map(np.uint64, b"%?")
HIGHEST = np.uint64(MAX_INDEX)
FULL = np.uint64(10**18)  # one more digit still fits in 64 bits, but two may not
EXACT = np.uint64(2**53)  # a float64 holds every whole number up to here
POWERS = np.array([float(10**n) for n in range(100)])  # exact up to 10^22
DOUBT = 2.0**-50  # more than the relative error of three float64 roundings and lost digits


@inlined
def _whole_number(text: Array, at: Any) -> tuple[Any, Any]:
    """The number at `at`, or one past HIGHEST if there is none in range, and where it ends."""
    number = np.uint64(text[at]) - DIGIT_0  # bytes below "0" wrap round, and are large too
    if number >= TEN:
        return HIGHEST + ONE, at
    at += ONE
    while True:
        digit = np.uint64(text[at]) - DIGIT_0
        if digit >= TEN or number > HIGHEST:
            break
        number = number * TEN + digit
        at += ONE
    return number, at


@inlined
def _real_number(text: Array, at: Any, single: bool) -> tuple[float, Any, bool]:
    """The value at `at`, where it ends, and whether it is a number at all.

    The value is NaN unless it is sure to round correctly: to float32 if `single`, or to float64.
    """
    negative = text[at] == MINUS
    if negative or text[at] == PLUS:
        at += ONE
    digits, exponent, valid, fraction = ZERO, 0, False, 0  # value = digits * 10^exponent
    while True:
        digit = np.uint64(text[at]) - DIGIT_0
        if digit < TEN:
            valid = True
            exponent -= fraction
            if digits < FULL:
                digits = digits * TEN + digit
            else:
                exponent += 1
        elif text[at] == POINT and fraction == 0:
            fraction = 1
        else:
            break
        at += ONE
    if text[at] == SMALL_E or text[at] == BIG_E:
        at += ONE
        down = text[at] == MINUS
        if down or text[at] == PLUS:
            at += ONE
        power, at = _whole_number(text, at)
        valid &= power <= HIGHEST
        exponent += -int(np.int64(power)) if down else int(np.int64(power))
    if abs(exponent) >= len(POWERS):
        return np.nan, at, valid
    value = float(digits) / POWERS[-exponent] if exponent < 0 else float(digits) * POWERS[exponent]
    if single:  # sure if the whole range of doubt rounds to one float32
        sure = np.float32(value * (1 - DOUBT)) == np.float32(value * (1 + DOUBT)) and value < 3e38
    else:  # sure if it came from one operation on two exact numbers
        sure = digits <= EXACT and abs(exponent) <= 22
    return (-value if negative else value) if sure else np.nan, at, valid


@inlined
def _ends_token(byte: Any) -> bool:
    return (byte == SPACE) | (byte == NEWLINE) | (byte == TAB) | (byte == HASH)


@compiled
def scan(
    text: Array,  # (bytes,) ending in a newline, at which every loop below stops
    has_fields: bool,
    has_labels: bool,
    labels: Array,  # (rows,)
    indptr: Array,  # (rows + 1,)
    fields: Array,  # (entries,)
    indices: Array,  # (entries,)
    values: Array,  # (entries,)
    hard: Array,  # (tokens, 3): start, end, and the entry or -1 - row of each unsure number
) -> tuple[int, int, int, bool]:
    """Count rows (-1 on giving up), hard numbers and newlines; say if the rows are canonical."""
    at, entry, row, n_hard, n_lines, tidy = ZERO, ZERO, 0, 0, 0, True
    single = values.itemsize == 4
    in_row, last_key = False, -1
    while at < np.uint64(len(text)):
        byte = text[at]
        if byte == NEWLINE:
            if in_row:
                row += 1
                indptr[row] = entry
            in_row, last_key = False, -1
            n_lines += 1
            at += ONE
        elif byte == SPACE or byte == TAB:  # noqa: SIM109
            at += ONE
        elif byte == HASH or byte == PERCENT:  # noqa: SIM109
            while text[at] != NEWLINE:
                at += ONE
        elif has_labels and not in_row and byte == QUESTION and _ends_token(text[at + ONE]):
            labels[row], in_row = np.nan, True
            at += ONE
        elif has_labels and not in_row:
            label, end, valid = _real_number(text, at, False)
            if not (valid and _ends_token(text[end])):
                return -1, 0, 0, False
            if label != label:
                hard[n_hard, 0], hard[n_hard, 1], hard[n_hard, 2] = at, end, -1 - row
                n_hard += 1
            labels[row], in_row, at = label, True, end
        elif byte == Q and text[at + ONE] == I and text[at + ONE + ONE] == D:
            at += np.uint64(3)
            if text[at] != COLON or np.uint64(text[at + ONE]) - DIGIT_0 >= TEN:
                return -1, 0, 0, False
            at += ONE
            while np.uint64(text[at]) - DIGIT_0 < TEN:
                at += ONE
            if not _ends_token(text[at]):
                return -1, 0, 0, False
            in_row = True
        else:
            field = ZERO
            if has_fields:
                field, at = _whole_number(text, at)
                if field > HIGHEST or text[at] != COLON:
                    return -1, 0, 0, False
                at += ONE
            index, at = _whole_number(text, at)
            if index > HIGHEST or text[at] != COLON:
                return -1, 0, 0, False
            at += ONE
            if text[at] == DIGIT_0 + ONE and text[at + ONE] == SPACE:  # one-hot: most entries
                value = 1.0
                at += ONE + ONE
            else:
                value, end, valid = _real_number(text, at, single)
                if not (valid and _ends_token(text[end])):
                    return -1, 0, 0, False
                if value != value:
                    hard[n_hard, 0], hard[n_hard, 1], hard[n_hard, 2] = at, end, entry
                    n_hard += 1
                tidy &= not abs(value) < 1e-44  # it is zero, or may round to zero
                at = end
            fields[entry], indices[entry], values[entry] = field, index, value
            key = int(np.int64(field) << 31 | np.int64(index))
            tidy &= key > last_key
            in_row, last_key = True, key
            entry += ONE
    return row, n_hard, n_lines, tidy
