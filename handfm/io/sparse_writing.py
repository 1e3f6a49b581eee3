"""Writing libsvm and libffm text."""

from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from handfm.data.rows import Array, Rows, canonical, from_matrix
from handfm.encoding.targets import flat_target
from handfm.io.opening import MAX_LINE, FilePath, atomic_write_compressed

_ENTRIES_PER_WRITE = 2**16


def write_libsvm(path: FilePath, X: Any, y: ArrayLike | None = None) -> None:
    """Write `Rows`, an array or a sparse matrix as lines of `label index:value ...`.

    Numbers get the fewest digits that read back exactly in their own type. A name that ends
    in .gz, .bz2 or .xz is compressed. The file is written completely or not at all. Fields are
    lost, so a feature that is in two of them is summed.
    """
    with atomic_write_compressed(path) as file:
        write_chunk(file, X, y, has_fields=False)


def write_libffm(path: FilePath, X: Rows, y: ArrayLike | None = None) -> None:
    """Write `Rows` with fields as lines of `label field:index:value ...`. See `write_libsvm`."""
    with atomic_write_compressed(path) as file:
        write_chunk(file, X, y, has_fields=True)


def write_chunk(file: BinaryIO, X: Any, y: ArrayLike | None, *, has_fields: bool) -> None:
    """Add rows to an open file, as libffm text if `has_fields`, or else as libsvm."""
    if has_fields and getattr(X, "fields", None) is None:
        raise ValueError(
            "libffm text needs a field for each entry. Pass Rows that have fields, such as an "
            "Encoder's output, or use write_libsvm."
        )
    rows = X if isinstance(X, Rows) else from_matrix(X)
    labels = None if y is None else _checked_labels(y, len(rows))
    start = 0
    while start < len(rows):
        fits = np.searchsorted(rows.indptr, rows.indptr[start] + _ENTRIES_PER_WRITE)
        part = slice(start, min(int(fits), start + _ENTRIES_PER_WRITE))
        text = _as_text(rows[part], None if labels is None else labels[part], has_fields)
        if len(text) > MAX_LINE and max(map(len, text.split("\n"))) > MAX_LINE:
            raise ValueError(f"A row is over the limit of {MAX_LINE:,} characters. Shorten it.")
        file.write(text.encode())
        start = part.stop


def _checked_labels(y: Any, n_rows: int) -> Array:
    labels = flat_target(y, n_rows)
    try:
        labels = labels.astype(np.float64)
    except ValueError as error:
        raise ValueError(
            f"Labels in this format are real numbers ({error}). For two classes, pass "
            "y == positive_class."
        ) from None
    return flat_target(labels, n_rows)  # text such as "nan" has only now become a number


def _as_text(rows: Rows, labels: Array | None, has_fields: bool) -> str:
    indptr, indices, values = rows.indptr, rows.indices, rows.values
    if rows.fields is not None and not has_fields:
        indptr, indices, values, _ = canonical(indptr, indices, values, None)
    columns = [rows.fields] * has_fields + [indices, _shortest(values)]
    entry = " %d:%d:%s" if has_fields else " %d:%s"
    lengths = np.diff(indptr).tolist()
    if labels is None:  # a blank line is no row, so an empty row gets an entry of zero
        lines = [(entry * n)[1:] or ("0:0:0" if has_fields else "0:0") for n in lengths]
    else:
        lines = [label + entry * n for label, n in zip(_shortest(labels), lengths, strict=True)]
    # One template for all the rows keeps the loop over entries out of Python.
    return ("\n".join(lines) + "\n") % tuple(np.array(columns, object).T.ravel())


def _shortest(numbers: Array) -> Array:
    distinct, which = np.unique(numbers, return_inverse=True)
    with np.printoptions(legacy=False):  # the legacy mode, if the caller has set it, drops digits
        return np.array([str(number).removesuffix(".0") for number in distinct], object)[which]
