"""The gradient check for any function: differentiate numerically, compare, and diagnose."""

from collections.abc import Callable

import numpy as np

from handfm.data.rows import Array
from handfm.gradcheck import inputs
from handfm.gradcheck.diagnosis import diagnose
from handfm.gradcheck.differences import coarse_rounding, differentiate
from handfm.gradcheck.inputs import Blocks, Function, Gradient, gradient_at, of_block, read_number
from handfm.gradcheck.methods import try_complex_step
from handfm.gradcheck.report import Report
from handfm.gradcheck.verdict import CENTRAL_TOLERANCE, COMPLEX_TOLERANCE, compare


def check(
    function: Function,
    gradient: Gradient,
    params: Blocks,
    *,
    central_tolerance: float = CENTRAL_TOLERANCE,
    complex_tolerance: float = COMPLEX_TOLERANCE,
) -> Report:
    """Compare a gradient with central differences and the complex step, block by block.

    Parameters
    ----------
    function : callable
        Takes a dict like `params`, in float64, and returns one number. If it does not support
        complex numbers, the report says so and central differences decide alone.
    gradient : dict, or callable that takes `params` and returns one
        The derivative of `function` with respect to each block, in the shape of that block. A
        callable can be evaluated at other points, which allows a better diagnosis.
    params : dict of arrays or numbers
        Where to check. Each entry costs about seven calls of `function`, so keep it small.
    central_tolerance, complex_tolerance : float
        The largest error that passes, relative to the largest derivative in the block.

    Returns
    -------
    Report
        True if every block passed. Print it to see where a gradient is wrong, and why.
    """
    if not (0 < central_tolerance < 1 and 0 < complex_tolerance < 1):
        raise ValueError("Tolerances are relative errors, and must lie between 0 and 1.")
    return run_check(function, gradient, params, (central_tolerance, complex_tolerance))


def run_check(
    function: Function,
    gradient: Gradient,
    params: Blocks,
    tolerances: tuple[float, float] = (CENTRAL_TOLERANCE, COMPLEX_TOLERANCE),
    try_other_rows: Callable[[str], str] | None = None,
) -> Report:
    """Run `check`. The caller may supply `try_other_rows` to help diagnose a wrong block."""
    point = inputs.read_blocks(params, np.float64)
    given = gradient_at(gradient, point)
    inputs.require_deterministic(function, point)
    with inputs.quiet():
        noise = coarse_rounding(lambda at: read_number(function(at)), point)
        diffs = {n: differentiate(of_block(function, point, n), point[n], noise) for n in point}
        exact = {name: try_complex_step(function, point, name) for name in point}

        # A precomputed gradient was computed from the caller's arrays, in their precision.
        sources = [*given.values(), *(() if callable(gradient) else params.values())]
        in_float32 = any(np.asarray(source).dtype == np.float32 for source in sources)
        report, wrong = compare(point, given, diffs, exact, tolerances, in_float32, bool(noise))
        if wrong and callable(gradient) and _rounds_coarsely(gradient, point):
            report, wrong = compare(point, given, diffs, exact, tolerances, True, bool(noise))
        return diagnose(report, wrong, function, gradient, point, try_other_rows)


def _rounds_coarsely(gradient: Gradient, point: Blocks) -> bool:
    def flat(at: Blocks) -> Array:
        return np.concatenate([block.ravel() for block in gradient_at(gradient, at).values()])

    return coarse_rounding(flat, point) > 0
