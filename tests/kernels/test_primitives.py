"""The vector primitives against NumPy, and the memory layout that they rely on."""

import numba
import numpy as np
import pytest
import toys

from handfm.data import layout
from handfm.kernels.primitives import (
    Vectors,
    prefetch,
    sqrt,
    total,
    transposed,
    where_positive,
    width,
    zero,
)

CANARY = 12345.0
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])
each_width = pytest.mark.parametrize("k", [1, 3, 5, 16, 20])


@numba.njit(error_model="numpy")
def every_operation(given, out, cube):
    for far in (-(2**40), 2**40):
        prefetch(given, far)
        prefetch(cube, far)
    a, b = given[0], given[1]
    out[0], out[1], out[2], out[3] = a + b, a - b, a * b, a / b
    out[4], out[5], out[6] = 2 - a, 0.5 * a + 1, 3 / b
    out[7], out[8], out[9] = sqrt(b), where_positive(a, b), zero(given)
    out[10] = total(a)
    out[11] = a
    out[11] += b
    out[12] = width(given)
    out[12, 0] = given[0, 0]
    cube[1, 1] = a + cube[0, 2]


def run(a, b):
    """The results and NumPy's. Each is stored between canaries, off the vector alignment."""
    k = len(a)
    fenced, cube = np.full((15, k + 2), CANARY, a.dtype), np.full((3, 3, k), CANARY, a.dtype)
    every_operation(Vectors(fenced_copy([a, b])), Vectors(fenced[1:-1, 1:-1]), Vectors(cube))
    results = np.vstack([fenced[1:-1, 1:-1], cube[1, 1]])
    fenced[1:-1, 1:-1] = cube[1, 1] = CANARY
    assert (fenced == CANARY).all() and (cube == CANARY).all()
    expected = [a + b, a - b, a * b, a / b, 2 - a, 0.5 * a + 1, 3 / b, np.sqrt(b)]
    expected += [np.where(a <= 0, 0, b), np.zeros(k), np.full(k, a.sum()), a + b]
    return results, [*expected, [a[0]] + [k] * (k - 1), a + CANARY]


def fenced_copy(vectors):
    """With NaN on each side, which a load of too many numbers would spread."""
    return np.pad(vectors, 1, constant_values=np.nan)[1:-1, 1:-1]


@each_dtype
@each_width
def test_operations_agree_with_numpy_and_write_nothing_else(dtype, k):
    rng = np.random.default_rng(k)
    a, b = rng.normal(size=k).astype(dtype), rng.uniform(0.5, 2, k).astype(dtype)
    tolerance = 16 * np.finfo(dtype).eps
    np.testing.assert_allclose(*run(a, b), tolerance, tolerance)


@each_dtype
@each_width
def test_nan_propagates_and_sqrt_of_zero_is_zero(dtype, k):
    a, b = np.zeros(k, dtype), np.ones(k, dtype)
    a[-1] = np.nan
    np.testing.assert_allclose(*run(a, b), 1e-6, equal_nan=True)
    np.testing.assert_allclose(*run(b, b * np.nan), 1e-6, equal_nan=True)
    with np.errstate(all="ignore"):
        assert not run(b, b * 0)[0][7].any()


@numba.njit
def transpose_tile(V, J, out):
    out[J[0], 0] = transposed(V[J[0], 1], J[0])


@pytest.mark.parametrize("J", [[3], [2, 0], [4, 1, 3, 0], [2, 4, 4, 4]])
def test_a_tile_is_gathered_transposed_and_scattered(J):
    L = len(J)
    V, out = np.arange(5 * 2 * 16.0).reshape(5, 2, 16), np.zeros((5, 2, 16))
    transpose_tile(Vectors(V), Vectors(np.array([J], np.uint32)), Vectors(out))
    expected, tile = np.zeros_like(out), V[J, 1].reshape(L, L, -1).swapaxes(0, 1).reshape(L, 16)
    for j in set(J):
        expected[j, 0] = tile[J.index(j)]  # the first of a repeated index is stored
    np.testing.assert_array_equal(out, expected)


def test_boundscheck_catches_a_bad_index_but_lets_a_prefetch_pass():
    code = """
        import numba, numpy as np
        from handfm.kernels.primitives import Vectors, prefetch

        @numba.njit
        def copy(V, j, f, to):
            prefetch(V, 10**9)
            V[to, 0] = V[j, f]

        for indices in [(1, 2, 1), (2, 0, 0), (0, 3, 0), (-1, 0, 0), (0, 0, 2)]:
            try:
                copy(Vectors(np.zeros((2, 3, 5))), *indices)
                print("fine")
            except IndexError:
                print("caught")
    """
    assert toys.python(code, NUMBA_BOUNDSCHECK="1").split() == ["fine"] + ["caught"] * 4


def test_padded_size_is_the_smallest_that_tiles_cache_lines():
    rooms = [1, 2, 4, 8, *range(16, 300, 16)]
    for count in range(1, 200):
        assert layout.padded(count) == min(room for room in rooms if room >= count)


@each_dtype
@pytest.mark.parametrize("shape", [(1, 1), (4, 3), (3, 16), (2, 20), (3, 2, 3), (2, 7, 5)])
def test_aligned_arrays_hide_their_padding(dtype, shape):
    numbers = np.arange(1, np.prod(shape) + 1, dtype=dtype).reshape(shape)
    array, count = layout.aligned_copy(numbers), numbers[0].size
    assert array.ctypes.data % layout.CACHE_LINE == 0 and array[-1].flags.c_contiguous
    for padding in (0, CANARY):
        np.testing.assert_array_equal(array, numbers, strict=True)
        memory = layout.as_lines(array).reshape(len(array), layout.padded(count))
        np.testing.assert_array_equal(memory[:, :count], numbers.reshape(len(array), count))
        assert (memory[:, count:] == padding).all()
        layout.fill_padding(array, CANARY)


@each_dtype
@pytest.mark.parametrize("shape", [(1, 1), (4, 3), (3, 16), (3, 2, 3), (2, 7, 5)])
def test_interleaved_arrays_do_not_overlap(dtype, shape):
    spare = layout.spare_rows(shape[0])
    arrays = layout.side_by_side(3, shape, dtype, spare)
    arrays = [layout.lengthened(array, shape[0] + spare) for array in arrays]
    for value, array in enumerate(arrays):
        layout.as_lines(array)[...] = value
    for value, array in enumerate(arrays):
        assert (layout.as_lines(array) == value).all()
    starts = [array[row:].ctypes.data for row in (0, 1) for array in arrays]
    assert set(np.diff(starts)) == {layout.as_lines(arrays[0])[0].nbytes}
