"""Finite differences with an estimate of their own error, and with the detection of kinks."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from handfm.data.rows import Array
from handfm.gradcheck.inputs import Blocks

EPS = float(np.finfo(np.float64).eps)
STEPS = 2.0 ** np.arange(-13, -45, -4)  # powers of two, so that adding a step seldom rounds
LONG_STEPS = 2.0 ** np.arange(-5, -17, -2)  # for a function that is computed in low precision
STRAIGHT = 1e-7  # a side that bends less than this, relative to its derivative, has no kink


class Differences(NamedTuple):
    """The numerical derivatives for each entry of a block. All have the block's shape."""

    left: Array  # the one-sided derivatives, which are equal except on a kink
    right: Array
    uncertainty: Array  # a bound on their rounding error and truncation error
    response: Array  # the largest change of the function, divided by the step
    curvature: Array  # the second derivative times the size of the entry


def differentiate(f: Callable[[Array], Any], block: Array, coarse: float = 0.0) -> Differences:
    """Differentiate f(block) with respect to each entry. `coarse` is f's `coarse_rounding`."""

    def value(perturbed: Array) -> float:
        try:
            return float(f(perturbed))
        except (ValueError, ArithmeticError):  # the step left the domain, for example of math.log
            return np.nan

    def along(i: int, h: float) -> float:
        perturbed = block.copy()
        perturbed.flat[i] += h
        return value(perturbed)

    centre = value(block)
    noise, steps = (coarse, LONG_STEPS) if coarse else (_rounding_noise(value, block), STEPS)
    entries = [
        _measure(partial(along, i), centre, x, noise, steps) for i, x in enumerate(block.flat)
    ]
    return Differences(*np.array(entries).T.reshape(len(Differences._fields), *block.shape))


def largest(values: Any) -> float:
    """The largest finite magnitude."""
    return float(np.max(np.abs(values), initial=0, where=np.isfinite(values)))


def ratio(values: Array, to: Array) -> float:
    """The least-squares factor c for which c × `to` is nearest to `values`."""
    return float(np.sum(values * to) / np.sum(to**2))


def random_direction(rng: np.random.Generator, block: Array) -> Array:
    """A random perturbation of each entry, up or down, by about the entry's own size."""
    size = np.where(block == 0, largest(block) or 1, block)
    return size * rng.uniform(0.5, 1, block.shape) * rng.choice([-1, 1], block.shape)


def coarse_rounding(f: Callable[[dict[str, Array]], Any], point: Blocks) -> float:
    """The rounding error in f's result if that is far above float64's, and otherwise 0.

    One float32 operation inside f makes f a fine step function, whatever type it returns. So this
    evaluates f along a short line, and measures the residual from a cubic fit. A kink also leaves
    a residual, but it is unlikely to lie on all three of the lines that are tried.
    """
    rng = np.random.default_rng(0)
    direction = {name: random_direction(rng, block) for name, block in point.items()}
    t = np.sort(rng.random((12, 1)), axis=0)
    distances = 1e-2 * np.arange(3) + 1e-4 * t  # (12, lines)
    try:
        results = [
            f({name: np.array(block + d * direction[name]) for name, block in point.items()})
            for d in distances.flat
        ]
        values = np.array(results, np.float64).reshape(*distances.shape, -1)  # (12, lines, outputs)
    except Exception:  # f ran at the point itself, so a line must have left its domain
        return 0.0
    if not np.isfinite(values).all():
        return 0.0
    # A loss that is rounded at the end may be constant along a whole line.
    is_one_loss = values.shape[2] == 1 and 0 < np.ptp(values) < largest(values) / 2
    for dtype in (np.float16, np.float32):
        if is_one_loss and np.all(values == values.astype(dtype)):
            return float(np.finfo(dtype).eps) * largest(values) / 2
    rise, cubic = (values - values[0]).reshape(len(t), -1), np.vander(t[:, 0], 4)
    fitted = cubic @ np.linalg.lstsq(cubic, rise, rcond=None)[0]
    by_line = np.abs(rise - fitted).reshape(values.shape).max(axis=(0, 2), initial=0)
    size = max(largest(values), largest(values - values[0, 0]) / distances.max())
    return float(np.median(by_line)) if 1e-11 * size < by_line.min() < 1e-3 * size else 0.0


def _rounding_noise(f: Callable[[Array], float], block: Array) -> float:
    """Estimate f's rounding error as its residual from a cubic over a very short distance.

    EPS × |f| would underestimate it when f is a small difference of large terms.
    """
    rng = np.random.default_rng(0)
    direction = random_direction(rng, block)
    t = np.sort(rng.random(12))
    for distance in 10.0 ** np.arange(-13, -2, 2):
        values = np.array([f(block + distance * t_i * direction) for t_i in t])
        values -= values[0]
        if not np.isfinite(values).all():
            return 0.0
        if len(set(values)) > len(t) // 2:  # the distance is long enough to change f
            break
    return float(np.max(np.abs(values - np.polyval(np.polyfit(t, values, 3), t))))


def _measure(
    f: Callable[[float], float], centre: float, x: float, noise: float, steps: Array
) -> tuple[float, ...]:
    """Differentiate one entry by three steps each way, shortened until they span no kink."""
    size = 2.0 ** np.floor(np.log2(max(abs(x), 1)))
    one_sided = []  # (uncertainty, derivative) from a straight side, if the other has a kink
    on_kink: tuple[float, ...] = ()
    response = 0.0
    for h in size * steps:
        rise = np.array([[f(side * n * h) - centre for n in (1, 2, 3)] for side in (-1, 1)]) / h
        reach = np.max(np.abs(rise), initial=0, where=np.isfinite(rise))
        response = response or reach
        rounding = 8 * (max(noise, EPS * abs(centre)) / h + EPS * reach)

        # Fit a cubic to the centre and each side's three points, for its derivative and its bend.
        sides = rise @ [3, -3 / 2, 1 / 3] * [-1, 1]
        bend = np.abs(rise @ [3, -3, 1])
        straight = bend <= 4 * rounding + STRAIGHT * reach
        gap = abs(sides[1] - sides[0])
        # Richardson extrapolation: combining the steps h and 2h cancels the h² error.
        central = (rise[1] - rise[0]) @ [2 / 3, -1 / 12, 0]

        # Two straight sides that differ indicate a kink at this point. A nearby kink can look the
        # same at one step size, so this must be seen at two.
        if straight.all() and gap > 8 * rounding + 10 * STRAIGHT * reach:
            if on_kink:
                return on_kink
            on_kink = sides[0], sides[1], 4 * rounding + bend.max(), response, 0.0
            continue
        one_sided += [(4 * rounding + bend[s], sides[s]) for s in np.flatnonzero(straight)]
        if straight.all():
            uncertainty = rounding + gap + 1e-3 * bend.max()
            curvature = max(abs(rise[0, 0] + rise[1, 0]) - rounding, 0) / h * abs(x)
            if uncertainty <= min(one_sided)[0] or h == size * steps[0]:
                return central, central, uncertainty, response, curvature
            break
    uncertainty, derivative = min(one_sided, default=(rounding + gap + bend.max(), central))
    return derivative, derivative, uncertainty, response, 0.0
