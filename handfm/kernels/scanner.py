"""A fast parser of libsvm and libffm text, which scans one byte at a time.

The scanner accepts only well-formed lines. On any other line it gives up, and `io.sparse_lines`
parses the block again, either to read it or to report the error.
"""

from typing import Any

import numpy as np

from handfm.data.rows import MAX_INDEX, Array
from handfm.kernels.jit import compiled, inlined

# Positions are unsigned, which avoids a check for a negative index on every read. Numba makes
# unsigned + signed a float, so the constants are unsigned too.
ZERO, ONE, TEN = np.uint64(0), np.uint64(1), np.uint64(10)
TAB, NEWLINE, SPACE, HASH, PLUS, MINUS, POINT, COLON, DIGIT_0 = map(np.uint64, b"\t\n #+-.:0")
SMALL_E, BIG_E, Q, I, D = map(np.uint64, b"eEqid")  # noqa: E741
PERCENT, QUESTION, A, Z = map(np.uint64, b"%?az")
HIGHEST = np.uint64(MAX_INDEX)
FULL = np.uint64(10**18)  # one more digit still fits in 64 bits, but two may not
EXACT = np.uint64(2**53)  # a float64 holds every whole number up to here
POWERS = np.array([float(10**n) for n in range(100)])  # exact up to 10^22
ERROR = 2.0**-50  # a bound on the relative error of three float64 roundings and dropped digits


@inlined
def _parse_integer(text: Array, at: Any) -> tuple[Any, Any]:
    """Return the integer at `at` and its end. A missing or oversized integer is above HIGHEST."""
    number = np.uint64(text[at]) - DIGIT_0  # bytes below "0" wrap around to large numbers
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
def _parse_float(text: Array, at: Any, single: bool) -> tuple[float, Any, bool]:
    """Return the value at `at`, its end, and whether the text is a valid number.

    The value is NaN unless it is certain to round correctly, to float32 if `single` or to float64.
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
        is_negative_power = text[at] == MINUS
        if is_negative_power or text[at] == PLUS:
            at += ONE
        power, at = _parse_integer(text, at)
        valid &= power <= HIGHEST
        exponent += -int(np.int64(power)) if is_negative_power else int(np.int64(power))
    if abs(exponent) >= len(POWERS):
        return np.nan, at, valid
    value = float(digits) / POWERS[-exponent] if exponent < 0 else float(digits) * POWERS[exponent]
    if single:  # certain if both ends of the error interval round to the same float32
        sure = np.float32(value * (1 - ERROR)) == np.float32(value * (1 + ERROR)) and value < 3e38
    else:  # certain if the value came from one operation on two exact numbers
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
    slow: Array,  # (tokens, 3) start, end, and entry or -1 - row, of the numbers that Python parses
) -> tuple[int, int, int, bool]:
    """Count the rows (-1 on failure), slow-path numbers and lines; say if rows are canonical."""
    at, entry, row, n_slow, n_lines, canonical = ZERO, ZERO, 0, 0, 0, True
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
            label, end, valid = _parse_float(text, at, False)
            if not (valid and _ends_token(text[end])):
                return -1, 0, 0, False
            if label != label:
                slow[n_slow, 0], slow[n_slow, 1], slow[n_slow, 2] = at, end, -1 - row
                n_slow += 1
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
                field, at = _parse_integer(text, at)
                if field > HIGHEST or text[at] != COLON:
                    return -1, 0, 0, False
                at += ONE
            index, at = _parse_integer(text, at)
            if index > HIGHEST or text[at] != COLON:
                return -1, 0, 0, False
            at += ONE
            if text[at] == DIGIT_0 + ONE and text[at + ONE] == SPACE:  # one-hot: most entries
                value = 1.0
                at += ONE + ONE
            else:
                value, end, valid = _parse_float(text, at, single)
                # A note may follow at once. Setting the bit of SPACE makes a letter lower case.
                starts_note = text[end] == PERCENT and A <= (text[end + ONE] | SPACE) <= Z
                if not (valid and (_ends_token(text[end]) or starts_note)):
                    return -1, 0, 0, False
                if value != value:
                    slow[n_slow, 0], slow[n_slow, 1], slow[n_slow, 2] = at, end, entry
                    n_slow += 1
                canonical &= not abs(value) < 1e-44  # it is zero, or may round to zero
                at = end
            fields[entry], indices[entry], values[entry] = field, index, value
            key = int(np.int64(field) << 31 | np.int64(index))
            canonical &= key > last_key
            in_row, last_key = True, key
            entry += ONE
    return row, n_slow, n_lines, canonical
