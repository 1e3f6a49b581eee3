"""Centring the columns of a matrix that are far from zero, as years are.

Such a column is nearly constant, so training can hardly tell its w from the bias, or its
interactions from the other columns' w. The centres are one row, which is subtracted from each row.
"""

import numpy as np

from handfm.data.rows import Array, Rows, canonical

SAMPLE_ROWS = 2000
# Standard deviations from zero. Centres that can't be folded change the formula, so they are rarer.
OFF_CENTRE, FAR_OFF_CENTRE = 1, 3


def find_centres(rows: Rows, off_centre: float) -> Rows | None:
    """Return the means that are over `off_centre` standard deviations from zero, if any are."""
    sample = rows[:: len(rows) // SAMPLE_ROWS + 1]
    off_centre += 10 / len(sample)  # a few rows may be on one side of zero by chance
    if np.all(sample.values == 1):
        return None
    features, first, which = np.unique(sample.indices, return_index=True, return_inverse=True)
    unit = np.abs(sample.values[first], dtype=float)  # in which x² is unlikely to overflow
    with np.errstate(over="ignore", invalid="ignore"):
        x = sample.values / unit[which]
        mean, square = (np.bincount(which, x**power) / len(sample) for power in (1, 2))
        is_amount = np.bincount(which, x != x[first][which]) > 0  # not a constant, nor a flag
        chosen = is_amount & (off_centre**2 * (square - mean**2) < mean**2)
    fields = None
    if sample.fields is not None:  # a feature in two fields has no one centre
        chosen &= np.bincount(which, sample.fields != sample.fields[first][which]) == 0
        fields = sample.fields[first[chosen]]
    centres = Rows([0, chosen.sum()], features[chosen], (mean * unit)[chosen], fields)
    return centres if chosen.any() else None


def centred(rows: Rows, centres: Rows) -> Rows:
    """Append minus the centres to each row, and sum the repeats of each feature."""
    ends = np.repeat(rows.indptr[1:], len(centres.indices))

    def appended(own: Array, more: Array) -> Array:
        return np.insert(own.astype(more.dtype), ends, np.tile(more, len(rows)))

    fields = None
    if rows.fields is not None and centres.fields is not None:
        fields = appended(rows.fields, centres.fields)
    indptr = rows.indptr + len(centres.indices) * np.arange(len(rows) + 1)
    entries = appended(rows.indices, centres.indices), appended(rows.values, -centres.values)
    sizes = max(rows.n_features, centres.n_features), max(rows.n_fields, centres.n_fields)
    names = rows.feature_names, rows.field_names
    return Rows._trusted(*canonical(indptr, *entries, fields), *sizes, *names)


def folded(params: dict[str, Array], c: Array, fields: Array | None) -> dict[str, Array]:
    """Return the FM or FFM that scores x as this one scores x - c. Only w0 and w differ.

    (x_i - c_i)(x_j - c_j) = x_i x_j - c_i x_j - c_j x_i + c_i c_j, and only the first is a pair.
    """
    V = params["V"].reshape(len(c), -1, params["V"].shape[-1])  # FM is an FFM with one field
    f = np.zeros(len(c), np.intp) if fields is None else fields
    slopes = np.zeros(len(c))  # for each feature j, Σ c_i ⟨V[j, f_i], V[i, f_j]⟩ over i ≠ j
    for i in np.flatnonzero(c):
        dots = np.einsum("jk,jk->j", V[:, f[i]], V[i, f], dtype=float)
        slopes += c[i] * dots * (np.arange(len(c)) != i)
    w0 = params["w0"] - c @ params["w"] + c @ slopes / 2
    return params | {"w0": np.array(w0), "w": params["w"] - slopes}
