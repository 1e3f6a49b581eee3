"""Bin edges and scales, from a tally of a column's numbers."""

from typing import NamedTuple

import numpy as np

from handfm.data.rows import Array

TALLY_SIZE = 2**16  # a stream's tally is thinned to about this many values between chunks
TRIMMED_SHARE = 0.01  # this much of each tail is pulled in before a scale is measured


class Tally(NamedTuple):
    numbers: Array  # distinct and rising
    counts: Array


EMPTY = Tally(np.empty(0), np.empty(0))


def added(tally: Tally, column: Array) -> Tally:
    """The tally with a column's numbers counted in. NaN is left out."""
    new = Tally(*np.unique(column[~np.isnan(column)], return_counts=True))
    if not len(tally.numbers):
        return new
    if len(tally.numbers) > TALLY_SIZE:
        # Merge neighbours into groups of equal weight. A value heavier than that stays alone.
        after = np.cumsum(tally.counts) * (TALLY_SIZE / 2 / tally.counts.sum())
        crosses = np.diff(np.floor(after), prepend=0) > 0
        starts = np.flatnonzero(crosses | np.concatenate(([True], crosses[:-1])))
        tally = Tally(tally.numbers[starts], np.add.reduceat(tally.counts, starts))
    numbers, place = np.unique(np.concatenate((tally.numbers, new.numbers)), return_inverse=True)
    return Tally(numbers, np.bincount(place, np.concatenate((tally.counts, new.counts))))


def edges(tally: Tally, n_bins: int) -> list[float]:
    """Edges for about `n_bins` equally full bins. A value that fills a bin has it alone."""
    numbers, counts = tally
    if len(numbers) <= n_bins:
        group = np.arange(len(numbers))
    else:
        heavy = counts >= counts.sum() / n_bins
        light = np.where(heavy, 0, counts)
        middle = (np.cumsum(light) - light / 2) / light.sum()  # each value's quantile
        group = np.floor(middle * (n_bins - heavy.sum()))
        group[heavy] = -1 - np.flatnonzero(heavy)
    cuts = np.flatnonzero(np.diff(group))
    return [_between(float(numbers[cut]), float(numbers[cut + 1])) for cut in cuts]


def centre_and_scale(tally: Tally) -> tuple[float, float]:
    """The mean and standard deviation, with the tails pulled in so that outliers don't rule."""
    numbers, counts = tally
    if len(numbers) < 2:
        return (float(numbers[0]) if len(numbers) else 0.0), 1.0
    shares = counts / counts.sum()
    low, high = numbers[np.searchsorted(np.cumsum(shares), (TRIMMED_SHARE, 1 - TRIMMED_SHARE))]
    if low < high:  # otherwise the tails are all that varies
        numbers = np.clip(numbers, low, high)
    unit = float(np.abs(numbers).max())  # in this unit no square can overflow
    mean = float(np.clip(np.sum(shares * (numbers / unit)), -1, 1))
    deviation = min(float(np.sqrt(np.sum(shares * (numbers / unit - mean) ** 2))), 1.0)
    return mean * unit, deviation * unit or 1.0


def _between(low: float, high: float) -> float:
    """A short decimal well inside the gap: it reads well, and float32 rounding won't cross it."""
    middle, gap = low / 2 + high / 2, high / 2 - low / 2
    for digits in range(1, 18):
        edge = float(f"{middle:.{digits}g}")
        if low < edge <= high and abs(edge - middle) <= gap / 2:
            return edge
    return high
