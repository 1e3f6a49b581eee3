"""Property-based testing of an assignment: random inputs, and shrinking of one that fails."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from handfm.course.assignments import Assignment
from handfm.data.rows import Array
from handfm.reference.batch import Arrays, Batch

N_CASES = 20  # the number of random inputs that a stage must pass
SHRINK_TRIES = 12  # a simpler kind of input counts as passing after this many draws

# The properties that can make an input hard, each with the hint for code that fails only on it.
TRAITS = {
    "d_score": "d_score is 1. The chain rule starts from each row's d_score.",
    "negative": "no value is negative.",
    "values": "every value is 1 in size. Count the times that x enters each term.",
    "padded": "all rows are full. Padding is no entry, and a row may have no pair.",
    "repeats": "no row has a feature twice. Each entry counts on its own.",
    "fields": "entry a is in field a. A field may hold several entries, or none, in any order.",
}
ONE_ROW = "there is one row, so look at the batch's axis. What do rows share, and what not?"
Spec = dict[str, int]  # the sizes B, n, k and t, and 1 or 0 for each trait


class Case(NamedTuple):
    """The arguments of one check."""

    params: Arrays
    batch: Batch
    d_score: Array  # (B,)


def draw(assignment: Assignment, rng: np.random.Generator, spec: Spec, tidy: bool = False) -> Case:
    """Draw a random case. `tidy` rounds to one decimal, so that it can be worked on paper."""

    def numbers(*shape: int) -> Array:  # never near 0, which would hide a missing term
        drawn = rng.uniform(0.2, 1.5, shape) * rng.choice([-1, 1], shape)
        return np.array(np.round(drawn, 1) if tidy else drawn)

    B, n = spec["B"], spec["n"]
    D, F = n + 1, spec.get("F", int(rng.integers(2, 5))) if spec["fields"] else n
    j = rng.permuted(np.tile(np.arange(D), (B, 1)), axis=1)[:, :n]
    if spec["repeats"]:
        j[:, rng.integers(n)] = j[:, 0]
    f = rng.integers(F, size=(B, n)) if spec["fields"] else np.tile(np.arange(n), (B, 1))
    x = numbers(B, n)
    x = x if spec["values"] else np.sign(x)
    x = x if spec["negative"] else np.abs(x)
    is_entry = np.arange(n) < (rng.integers(n + 1, size=(B, 1)) if spec["padded"] else [[n]] * B)
    batch = Batch(j * is_entry, f * is_entry, np.where(is_entry, x, 0), is_entry)

    shapes = assignment.shapes(D=D, F=F, k=spec["k"], t=spec["t"])
    params = {name: numbers(*shape) for name, shape in shapes.items()}
    return Case(params, batch, numbers(B) if spec["d_score"] else np.ones(B))


def hardest(B: int, n: int, k: int, t: int, **others: int) -> Spec:
    """Specify a case with these sizes and every trait that `others` does not turn off."""
    return {"B": B, "n": n, "k": k, "t": t} | dict.fromkeys(TRAITS, 1) | others


def smallest_failure(
    assignment: Assignment,
    rng: np.random.Generator,
    error_in: Callable[[Case], str | None],
    fewest_entries: int = 2,
    **fixed: int,
) -> tuple[Case, str, list[str]] | None:
    """Try random cases. If one fails, shrink it to the smallest and simplest that still fails.

    Return that case, its error message, and the hints that its traits suggest.
    """
    least = {"B": 1, "n": fewest_entries, "k": 1, "t": 1} | dict.fromkeys(TRAITS, 0) | fixed

    def first_failure(spec: Spec, tries: int, tidy: bool) -> tuple[Case, str] | None:
        for _ in range(tries):
            case = draw(assignment, rng, spec, tidy)
            if message := error_in(case):
                return case, message
        return None

    for number in range(N_CASES):
        k, t = rng.integers(1, 5, 2).tolist()
        spec = hardest(6 - number % 6, fewest_entries + 4 - number % 5, k, t) | fixed
        spec["padded"] *= number % 4 > 0  # full rows have the most pairs
        # Only unrounded numbers decide the marks, because rounded ones can land on ReLU's kink.
        if found := first_failure(spec, 1, tidy=False):
            break
    else:
        return None

    found = first_failure(spec, SHRINK_TRIES, tidy=True) or found
    for name in [*TRAITS, "B", "n", "k", "t"] * 2:  # twice, as one reduction may allow another
        for value in range(least[name], spec[name]):
            if smaller := first_failure(spec | {name: value}, SHRINK_TRIES, tidy=True):
                spec, found = spec | {name: value}, smaller
                break
    causes = [TRAITS[name] for name in TRAITS if spec[name]] + [ONE_ROW] * (spec["B"] > 1)
    return *found, [f"Your code passes when {cause}" for cause in causes]


def as_code(case: Case, function: str) -> str:
    """Write the failing call as code to paste into the assignment. The grader will skip it."""

    def array(values: Array) -> str:
        return f"np.array({values.tolist()})"

    lines = ["params = {", *(f'    "{k}": {array(v)},' for k, v in case.params.items()), "}"]
    if function == "score_by_loops":
        lines += [f"{name} = {array(getattr(case.batch, name)[0])}" for name in "jfx"]
    else:
        parts = (f"    {name}={array(values)}," for name, values in case.batch._asdict().items())
        lines += ["batch = Batch(", *parts, ")"]
    if function == "backward":
        lines += ["cache = forward(params, batch)[1]", f"d_score = {array(case.d_score)}"]
    arguments = {"forward": "batch", "backward": "batch, cache, d_score"}.get(function, "j, f, x")
    lines.append(f"print({function}(params, {arguments}))")
    return "\n    ".join(['if __name__ == "__main__":', *lines])
