"""Checks a lesson's exercises on random inputs. A wrong answer gets a hint, not the solution."""

import functools
import sys
import textwrap
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import numpy as np

Function = Callable[..., Any]

TRIALS = 20
CHECKS: dict[str, Function] = {}  # each exercise's check, by the name of the reader's function
VERDICTS: dict[str, str] = {}

# Common mistakes in any formula: the result is the right answer times one of these numbers.
_MULTIPLES = {
    2.0: "That is twice too large. Is a half missing, or is something counted twice?",
    0.5: "That is half of what it should be. Is there a half too many, or a 2 too few?",
    -1.0: "The size is right, and the sign is wrong.",
}


class NotAttempted(Exception):
    """The reader's function, or a block of its result, is still `...`."""


class Wrong(Exception):
    """An answer is wrong. The arguments are a hint and, optionally, the failing input as code."""


def exercise(answer: Function) -> Callable[[Function], Function]:
    """Decorate the check of the reader's function `answer`. It runs at once and prints a verdict.

    `check(answer, rng)` draws its inputs and their sizes from `rng`, calls the function, and
    judges the result with `expect` or `require`. It must pass `TRIALS` times in a row.
    """

    def run(check: Function) -> Function:
        name = answer.__name__
        CHECKS[name] = check
        VERDICTS[name], hint = grade(check, answer)
        print(f"Exercise {name}: {VERDICTS[name]}.")
        if hint:
            print(textwrap.fill(hint, 88, initial_indent="  ", subsequent_indent="  "))
        return check

    return run


def solved(*names: str) -> bool:
    """Whether the reader's functions with these names have all passed their checks."""
    return all(VERDICTS.get(name) == "correct" for name in names)


def grade(check: Function, answer: Function, seed: int | None = None) -> tuple[str, str]:
    """The verdict ("correct", "not attempted", "not yet" or "failed to run") and a hint."""

    @functools.wraps(answer)
    def attempt(*args: Any, **kwargs: Any) -> Any:
        result = answer(*map(_copy, args), **kwargs)
        if result is ...:
            raise NotAttempted
        require(result is not None, "Your function returned nothing. Is a `return` missing?")
        return result

    rng = np.random.default_rng(seed)
    try:
        with np.errstate(all="ignore"):  # an overflow shows as a wrong number, which has a hint
            for _ in range(TRIALS):
                check(attempt, rng)
    except NotAttempted:
        return "not attempted", ""
    except Wrong as wrong:
        return "not yet", str(wrong)
    except Exception as error:  # a bug in an exercise must not end the lesson
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.line for frame in frames if frame.name == answer.__name__]
        where = f"at `{lines[-1]}`" if lines else "while checking what you returned"
        return "failed to run", f"{type(error).__name__} {where}: {error}"
    return "correct", ""


def _copy(given: Any) -> Any:
    """Copy an argument, so that in-place changes by the reader cannot affect the check."""
    if isinstance(given, dict):
        return {name: _copy(value) for name, value in given.items()}
    return given.copy() if isinstance(given, np.ndarray | list) else given


def require(condition: Any, hint: str) -> None:
    """In a check: reject the answer, with this hint, unless the condition holds."""
    if not condition:
        raise Wrong(hint)


def expect(
    got: Any,
    wanted: Any,
    hint: str,
    mistakes: Sequence[tuple[Any, str]] = (),
    tolerance: float = 1e-6,
) -> None:
    """In an exercise's check: reject numbers that differ from `wanted` in shape or value.

    `mistakes` pairs the result of each likely mistake with its own hint. A wrong sign or factor
    of 2 is detected without being listed. `hint` is for everything else.
    """

    def matches(other: Any) -> bool:
        return np.shape(got) == np.shape(other) and np.allclose(got, other, tolerance, tolerance)

    if matches(wanted):
        return
    for result, advice in mistakes:
        require(not matches(result), advice)
    if np.shape(got) != np.shape(wanted):
        raise Wrong(f"The shape is {np.shape(got)}, and should be {np.shape(wanted)}. {hint}")
    if np.asarray(wanted).dtype.kind == "f":  # a count or an index is often double by chance
        for multiple, advice in _MULTIPLES.items():
            require(not matches(multiple * np.asarray(wanted)), advice)
    raise Wrong(hint)


def require_no_loop(answer: Function, *args: Any, hint: str) -> None:
    """In an exercise's check: reject an answer that runs one line of Python 20 times or more.

    `args` must therefore be at least that long, along the axis that must not be looped over.
    """
    runs: Counter[tuple[Any, int]] = Counter()

    def count(frame: FrameType, event: str, _: Any) -> Any:
        runs[frame.f_code, frame.f_lineno] += event == "line"
        return count

    debugger = sys.gettrace()
    sys.settrace(count)
    try:
        answer(*args)
    finally:
        sys.settrace(debugger)
    require(max(runs.values()) < 20, hint)
