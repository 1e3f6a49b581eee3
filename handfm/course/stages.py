"""The stages of an assignment. A check returns if its stage passes, and raises if it fails."""

import copy
import tracemalloc
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

import handfm
from handfm import datasets, metrics
from handfm.course import cases
from handfm.course.assignments import HIDDEN_UNITS, Assignment
from handfm.course.cases import Case
from handfm.course.exercises import NotAttempted, Wrong, require
from handfm.course.submission import Refused, Submission
from handfm.data.rows import Array
from handfm.encoding import frames
from handfm.reference import linear
from handfm.reference.batch import PER_FEATURE

TOLERANCE = 1e-5  # loose enough for float32, or for a small number added to a divisor
SPARE_LINES = 15  # a larger batch may take another branch, but a loop would run more extra lines
LONG_ROW = 2000
TRAINING: Any = {"n_factors": 8, "max_epochs": 3, "early_stopping": False, "random_state": 0}
TARGET_AUC = 0.8


class _WrongNumbers(Wrong):
    """A result has the right shape but wrong values. The arguments are a message and advice."""


def functions_in(stage: str) -> tuple[str, ...]:
    """The student's functions that a stage calls. The last is the one under test."""
    if stage.startswith(("gradient", "backward")):
        return "forward", "backward"
    others = {"loops": ("score_by_loops",), "start": ("start",)}
    return (others | {"training": ("start", "forward", "backward")}).get(stage, ("forward",))


class Grader:
    """Checks one submission against one assignment."""

    def __init__(self, assignment: Assignment, submission: Submission, seed: int) -> None:
        self.assignment, self.submission, self.seed = assignment, submission, seed
        self.first_stage: dict[str, str] = {}  # the stage at which each error first occurred

    def mark(self, stage: str, earlier: dict[str, str]) -> dict[str, str]:
        """A stage's verdict, given the earlier ones, with a hint and an input if it failed."""
        self.rng, self.earlier = np.random.default_rng([self.seed, *stage.encode()]), earlier
        checks: dict[str, Callable[[], str | None]] = {
            "loops": partial(self.search, self.check_loops, "score_by_loops", 1, B=1, padded=0),
            "forward": partial(self.search, self.check_forward, "forward"),
            "forward, vectorised": partial(self.check_vectorised, "forward"),
            "forward, long rows": self.check_long_rows,
            "forward, large logits": self.check_large_logits,
            "backward, vectorised": partial(self.check_vectorised, "backward"),
            "start": self.check_start,
            "training": self.check_training,
        }
        for name in self.assignment.blocks:
            check = partial(self.check_gradient, name)
            checks[f"gradient of {name}"] = partial(self.search, check, "backward")
        try:
            with np.errstate(all="ignore"):
                return {"verdict": "correct", "hint": checks[stage]() or ""}
        except NotAttempted:
            return {"verdict": "not attempted"}
        except Wrong as wrong:
            message = wrong.args[0].partition("`: ")[0]  # an exception is identified by its line
            first = self.first_stage.setdefault(message, stage)
            if first != stage and not message.startswith("This waits"):
                return {"verdict": "not yet", "hint": f'This is the same error as in "{first}".'}
            return {"verdict": "not yet", **dict(zip(("hint", "input"), wrong.args, strict=False))}

    def search(
        self, check: Callable[[Case], None], function: str, *least: int, **fixed: int
    ) -> None:
        """Pass fresh random cases through a check, and report the smallest that fails."""
        diagnoses: list[tuple[str, ...]] = []

        def error_in(case: Case) -> str | None:
            try:
                check(case)
            except Refused:
                raise
            except _WrongNumbers as wrong:
                diagnoses.append(wrong.args)
                return diagnoses[0][0]  # on a tiny, rounded case, one bug can look like another
            except Wrong as wrong:
                return str(wrong)
            return None

        if failure := cases.smallest_failure(self.assignment, self.rng, error_in, *least, **fixed):
            case, message, causes = failure
            advice = next((rest for said, *rest in diagnoses if said == message), [])
            hint = " ".join([message, *causes, *advice])  # the evidence comes first
            raise Wrong(hint, cases.as_code(case, function))

    def call(self, name: str, *args: Any) -> Any:
        """Call a function on copies of its arguments, and require that it does not change them."""
        copies = copy.deepcopy(args)
        result = self.submission.call(name, *copies)
        _require_unchanged(name, args, copies)
        return result

    def check_loops(self, case: Case) -> None:
        j, f, x, _ = (array[0] for array in case.batch)
        score = _numbers(self.call("score_by_loops", case.params, j, f, x), (), "The score")
        self.compare_scores(score[None], case)

    def check_forward(self, case: Case) -> None:
        scores, _ = _scores_and_cache(self.call("forward", case.params, case.batch))
        self.compare_scores(_numbers(scores, case.d_score.shape, "The scores"), case)

    def compare_scores(self, got: Array, case: Case) -> None:
        wanted = self.assignment.forward(case.params, case.batch)[0]
        linear_part = linear.forward(case.params, case.batch)
        interactions = wanted - linear_part
        mistakes = [
            (linear_part, "The interactions are never added to the score."),
            (wanted - case.params["w0"], "The bias is missing."),
            (interactions, "The bias and the linear term are missing."),
            (interactions + case.params["w0"], "The linear term is missing."),
            (linear_part + 2 * interactions, "Each pair is counted twice."),
            (linear_part + interactions / 2, "The interaction term is half what it should be."),
        ]
        _compare(got, wanted, mistakes, "The score", self.assignment.hints["score"])

    def run_backward(self, case: Case, most_lines: int | None = None) -> Any:
        # `forward` gets separate copies, so that changing its arguments is not penalised twice.
        result = self.submission.call("forward", *copy.deepcopy(case[:2]))
        params, batch, d_score = copies = copy.deepcopy(case)
        args = params, batch, _scores_and_cache(result)[1], d_score
        gradients = self.submission.call("backward", *args, most_lines=most_lines)
        if self.submission.forward_passes > len(d_score) + 1:
            raise Refused("`backward` runs the model again and again. Derive, and do not measure.")
        _require_unchanged("backward", case, copies)
        if not isinstance(gradients, Mapping):
            raise Wrong("`backward` must return a dict, with a gradient for each block's name.")
        return gradients

    def check_gradient(self, name: str, case: Case) -> None:
        got = self.run_backward(case).get(name, ...)
        if got is ... or got is None:
            raise NotAttempted
        params, batch, d_score = case
        cache = self.assignment.forward(params, batch)[1]
        wanted = self.assignment.backward(params, batch, cache, d_score)[name]
        advice = " Give one for each entry, and not for each feature." * (name in PER_FEATURE)
        got = _numbers(got, wanted.shape, f"The gradient of {name}", advice)
        mistakes = [
            (-wanted, "The sign is wrong. Return the gradient, and not the step."),
            (2 * wanted, "The gradient is twice what it should be."),
            (wanted / len(d_score), "That is a mean over the rows. Their losses are summed."),
            (wanted / 2, "The gradient is half what it should be."),
        ]
        hint = self.assignment.hints[name]
        if self.earlier["forward"] != "correct" and name not in ("w0", "w"):
            hint = "This may come from `forward`. Fix that first."
        _compare(got, wanted, mistakes, f"The gradient of {name}", hint)

    def require_passed(self, *stages: str) -> None:
        """Require earlier stages: a function must be correct before more is asked of it."""
        for stage in stages:
            if self.earlier[stage] == "not attempted":
                raise NotAttempted
            require(self.earlier[stage] == "correct", f'This waits for the stage "{stage}".')

    def check_vectorised(self, function: str) -> None:
        """Vectorised code runs the same lines however many rows and entries there are."""
        blocks = [f"gradient of {name}" for name in self.assignment.blocks]
        self.require_passed(*(["forward"] if function == "forward" else blocks))
        most_lines = 10**9
        for B, n in (8, 6), (40, 30):
            case = cases.draw(self.assignment, self.rng, cases.hardest(B, n, 2, 3, F=3, padded=0))
            if function == "forward":
                self.submission.call("forward", *case[:2], most_lines=most_lines)
            else:
                self.run_backward(case, most_lines)
            most_lines = self.submission.lines_run + SPARE_LINES

    def check_long_rows(self) -> None:
        """Test for O(nk) by peak memory, which unlike time is the same on every machine."""
        self.require_passed("forward, vectorised")
        case = cases.draw(self.assignment, self.rng, cases.hardest(1, LONG_ROW, 2, 1, padded=0))
        tracemalloc.start()
        try:
            self.submission.call("forward", *case[:2])
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        if peak_bytes > LONG_ROW**2:
            raise Wrong(
                f"A row of {LONG_ROW} entries took {peak_bytes / 1e6:.0f} MB, so there is a number "
                "for each pair. Lesson 2 gets their sum without visiting them."
            )

    def check_large_logits(self) -> None:
        def check(case: Case) -> None:
            case.params["h"] = np.round(case.params["h"] * 1000)
            try:
                self.check_forward(case)
            except Wrong:
                raise Wrong(
                    "With logits in the thousands, exp overflows or gives only zeros. What can be "
                    "taken from a row's real logits without changing its attention (lesson 8)?"
                ) from None

        self.require_passed("forward")
        self.search(check, "forward")

    def check_start(self) -> None:
        D, F, k = map(int, self.rng.permutation([5, 6, 7]))
        shapes = self.assignment.shapes(D=D, F=F, k=k, t=HIDDEN_UNITS)
        call = f"start(np.random.default_rng(0), {D}, {F}, {k})"
        seeds = [0, *range(100)]  # enough draws to judge the smallest block's spread
        inits = [self.submission.call("start", np.random.default_rng(s), D, F, k) for s in seeds]
        if not all(isinstance(one, Mapping) and set(one) == set(shapes) for one in inits):
            raise Wrong(f"`start` must return a dict with the keys {', '.join(shapes)}.", call)
        if all(block is ... for block in inits[0].values()):
            raise NotAttempted
        for name, (_, mean, std) in self.assignment.blocks.items():
            drawn = np.array([_numbers(one[name], shapes[name], name) for one in inits])
            if not np.array_equal(drawn[0], drawn[1]):
                raise Wrong(f"One seed gave two different {name}. Draw from `rng` alone.", call)
            spreads = drawn.std(axis=0).mean(), drawn.reshape(len(seeds), -1).std(axis=1).mean()
            if not np.allclose([drawn.mean() - mean, *spreads], [0, std, std], 0, std / 4 + 1e-6):
                asked = f"from `rng` with mean {mean} and standard deviation {std}"
                raise Wrong(f"{name} must be initialized {asked if std else f'to {mean}'}.", call)

    def check_training(self) -> str:
        self.require_passed("start")
        case = cases.draw(self.assignment, self.rng, cases.hardest(2, 3, 2, 2, padded=0))
        gradients = self.run_backward(case)
        if any(gradients.get(name, ...) is ... for name in self.assignment.blocks):
            raise NotAttempted
        names = functions_in("training")
        model = SimpleNamespace(**{name: partial(self.submission.call, name) for name in names})
        try:
            auc = trained_auc(model)
        except (NotAttempted, Wrong):
            raise
        except Exception as error:
            raise Wrong(f"Training stopped. {self.submission.describe(error)}") from None
        outcome = f"The test AUC is {auc:.3f}, and {TARGET_AUC} is asked for."
        if not auc >= TARGET_AUC:
            failed = [stage for stage, verdict in self.earlier.items() if verdict != "correct"]
            numbers = [s for s in failed if s == "forward" or s.startswith("gradient")]
            raise Wrong(outcome + "".join(f' Fix "{stage}" first.' for stage in numbers[:1]))
        return outcome


def trained_auc(model: Any) -> float:
    """Train a model as the last cell of each assignment does, and test it."""
    table, late = datasets.load_flights()
    july = np.flatnonzero(table["date"].astype("datetime64[M]") == np.datetime64("2013-07"))
    seen, unseen = july[july % 4 > 0], july[july % 4 == 0]
    trained = handfm.Classifier(model=model, **TRAINING)
    trained.fit(frames.take(table, seen), late[seen])
    return metrics.auc(late[unseen], trained.decision_function(frames.take(table, unseen)))


def _scores_and_cache(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise Wrong("`forward` must return two things: the scores, and a cache for `backward`.")
    return result[0], result[1]


def _numbers(value: Any, shape: tuple[int, ...], what: str, advice: str = "") -> Array:
    """Convert a result to an array, and require finite numbers and the right shape."""
    try:
        array = np.asarray(np.real_if_close(value), dtype=float)
    except (TypeError, ValueError):
        raise Wrong(f"{what} must be numbers, and not this {type(value).__name__}.") from None
    if array.shape != shape:
        raise Wrong(f"{what} must have the shape {shape} here, and not {array.shape}.{advice}")
    if not np.isfinite(array).all():
        raise Wrong(f"{what} came out as NaN or infinity. Look for 0 / 0, or inf - inf.")
    return array


def _compare(
    got: Array, wanted: Array, mistakes: list[tuple[Array, str]], what: str, hint: str
) -> None:
    """Reject wrong values and name the mistake if it is known, without revealing the answer."""

    def matches(other: Array) -> bool:
        return np.allclose(got, other, 0, TOLERANCE * max(1, np.abs(other).max()))

    if not matches(wanted):
        for result, message in mistakes:
            if got.any() and matches(result):
                raise _WrongNumbers(message)
        raise _WrongNumbers(f"{what} is {'wrong' if got.any() else 'all zeros'}.", hint)


def _require_unchanged(function: str, before: Any, after: Any) -> None:
    try:
        np.testing.assert_equal(after, before)
    except (AssertionError, TypeError, ValueError):
        raise Wrong(
            f"`{function}` changed its arguments, which would spoil training. After "
            '`s = params["w0"]`, for one, `s += ...` writes into the parameters themselves.'
        ) from None
