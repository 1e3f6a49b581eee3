"""What the encoder's tests share."""

import json
import sys
import tracemalloc
import warnings
from datetime import datetime, timedelta

import numpy as np

from handfm.encoding.notation import Notation
from handfm.storage import encoders

N = 1200
_rng = np.random.default_rng(0)
TIMES = [datetime(2024, 2, 20) + timedelta(seconds=s) for s in _rng.integers(2e6, size=N).tolist()]
VECTORS = _rng.normal([0, 5, -300, 0], [1, 2, 50, 1e-3], (N, 4))
BASKETS = [_rng.choice(500, _rng.integers(2, 6), replace=False).tolist() for _ in range(N)]


def warnings_of(function, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*arguments)
    assert all(warning.filename == __file__ for warning in caught)
    return [str(warning.message) for warning in caught]


def reloaded(fitted):
    return encoders.read(json.loads(json.dumps(encoders.write(fitted))))


def as_first_released(fitted):
    """The encoder as it loads from a file that lacks what later releases save."""
    state = encoders.write(fitted)
    for column in state["fitted"]["columns"]:
        for key in {*Notation._fields, "n_counted"} - {"separator", "only_numbers"}:
            column.pop(key, None)
    return encoders.read(state)


def calls(function, *arguments):
    """A cost that is the same on any machine: how many lines of Python run."""
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function(*arguments)
    finally:
        sys.settrace(before)
    return count


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
